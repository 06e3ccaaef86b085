//! Times the core beside amq-protocol. `core [SHAPE]` runs only the shapes whose name has SHAPE.

use std::hint::black_box;
use std::time::Instant;

use bench_core::ours::Pair;
use bench_core::peer::Codec;
use bench_core::{Flow, Shape};

const ROUNDS: usize = 3000;

fn main() {
    let filter = std::env::args().nth(1).unwrap_or_default();
    let mut decoding = String::new();
    println!(
        "| Encode | Role | Ours, ns | amq-protocol into a `Vec` | Into a slice | `memcpy`, ns |"
    );
    println!("|---|---|--:|--:|--:|--:|");
    for shape in Shape::all().iter().filter(|shape| shape.name.contains(&filter)) {
        for (flow, encoder, decoder) in
            [(Flow::Publish, "client", "server"), (Flow::Deliver, "server", "client")]
        {
            let [encode, decode, into_vec, into_slice, parse, copy] = measure(shape, flow);
            let (name, ratio) =
                (shape.name, |peer: f64, ours| format!("{peer:.0} ns, {:.1}x", peer / ours));
            let (into_vec, into_slice) = (ratio(into_vec, encode), ratio(into_slice, encode));
            println!(
                "| {name} | {encoder} | {encode:.0} | {into_vec} | {into_slice} | {copy:.0} |"
            );
            decoding +=
                &format!("| {name} | {decoder} | {decode:.0} | {} |\n", ratio(parse, decode));
        }
    }
    print!("\n| Decode | Role | Ours, ns | amq-protocol |\n|---|---|--:|--:|\n{decoding}");
}

/// Median nanoseconds a message. The contenders take turns, so that noise falls on all alike.
fn measure(shape: &Shape, flow: Flow) -> [f64; 6] {
    let (mut pair, mut peer, mut wire) = (Pair::new(shape), Codec::new(shape, flow), Vec::new());
    let count = shape.batch();
    let mut samples = [const { Vec::new() }; 6];

    pair.encode(flow, &shape.body, 1);
    pair.transmit(flow, &mut wire);
    assert_eq!(wire, peer.encode(1), "both must write the same bytes");
    pair.decode(flow, &wire);
    let (message, mut copies) = (wire.clone(), Vec::new());

    for _ in 0..ROUNDS {
        timed(&mut samples[0], || pair.encode(flow, &shape.body, count));
        pair.transmit(flow, &mut wire);
        let ours = timed(&mut samples[1], || pair.decode(flow, &wire));
        timed(&mut samples[2], || peer.encode_into_vec(count));
        timed(&mut samples[3], || peer.encode(count).len());
        let theirs = timed(&mut samples[4], || Codec::decode(&wire));
        copies.clear();
        timed(&mut samples[5], || {
            (0..count).for_each(|_| copies.extend_from_slice(black_box(&message)))
        });
        assert_eq!(
            (ours, black_box(&copies).len()),
            (theirs, wire.len()),
            "all must do the same work"
        );
        pair.settle(flow, &mut wire);
    }
    samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2] / count as f64
    })
}

fn timed<T>(samples: &mut Vec<f64>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    samples.push(start.elapsed().as_nanos() as f64);
    result
}

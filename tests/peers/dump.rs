use std::fs;
use std::path::{Path, PathBuf};

use crate::examples::{example, failure, stdout};

fn capture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures").join(name)
}

fn dump(name: &str) -> String {
    stdout(example("dump").arg(capture(name)))
}

/// Dumps a capture after `damage` to its last frame, a connection.close-ok of 12 bytes.
fn dump_damaged(file: &str, damage: fn(&mut Vec<u8>)) -> (usize, String) {
    let mut bytes = fs::read(capture("pika-topology.s2c")).unwrap();
    let offset = bytes.len() - 12;
    damage(&mut bytes);
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file);
    fs::write(&path, bytes).unwrap();

    let (shown, error) = failure(example("dump").arg(path));
    assert_eq!(shown + "channel 0 connection.close-ok\n", dump("pika-topology.s2c"));
    (offset, error)
}

#[test]
fn each_frame_is_one_line() {
    for name in ["pika-messages", "pika-heartbeats", "go-channels", "go-nowait", "amqplib-types"] {
        let records = fs::read_to_string(capture(&format!("{name}.jsonl"))).unwrap();
        for direction in ["c2s", "s2c"] {
            let frames = records.matches(&format!(r#""dir":"{direction}""#)).count();
            assert_eq!(dump(&format!("{name}.{direction}")).lines().count(), frames, "{name}");
        }
    }
}

#[test]
fn methods_are_spelled_as_in_the_specification_with_their_fields() {
    assert!(dump("pika-topology.c2s").starts_with("protocol header AMQP 0 0 9 1\n"));
    let line = "\nchannel 1 basic.get-ok delivery_tag=1 redelivered=false exchange=\"\" \
                routing_key=\"first\" message_count=0\n";
    assert!(dump("amqplib-dead-letter.s2c").contains(line));
}

#[test]
fn the_password_is_hidden_wherever_it_is_sent() {
    for (name, method) in [
        ("pika-heartbeats.c2s", "connection.start-ok"),
        ("pyamqp-tx.c2s", "connection.start-ok"),
        ("java-challenge.c2s", "connection.secure-ok"),
        ("amqplib-types.c2s", "connection.update-secret"),
    ] {
        assert!(String::from_utf8_lossy(&fs::read(capture(name)).unwrap()).contains("guest"));
        let shown = dump(name);
        assert!(shown.contains(method) && !shown.contains("guest"), "{shown}");
    }
}

#[test]
fn a_truncated_file_is_shown_up_to_the_cut_and_then_fails() {
    let (offset, error) = dump_damaged("truncated.s2c", |bytes| bytes.truncate(bytes.len() - 1));
    assert_eq!(error, format!("dump: the frame at byte {offset} is cut short\n"));
}

#[test]
fn a_bad_frame_is_reported_with_its_place_and_cause() {
    let (offset, error) = dump_damaged("bad-end.s2c", |bytes| *bytes.last_mut().unwrap() = 0);
    assert!(error.contains(&format!("byte {offset}")) && error.contains("0xce"), "{error}");
}

#[test]
fn a_missing_file_or_argument_is_explained() {
    assert!(failure(&mut example("dump")).1.contains("usage"));
    assert!(failure(example("dump").arg(capture("absent"))).1.contains("absent"));
}

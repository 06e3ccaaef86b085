//! Channel ids and the matching of replies, each against a plain model of what should happen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::properties::check;
use crate::support::*;

#[test]
fn a_channel_number_has_one_generation_at_a_time_and_an_id_is_never_reused() {
    const MOST: usize = 4;
    fn property(steps: Vec<(u8, u8)>) {
        let config = ClientConfig::new().channel_max(MOST as u16);
        let mut client = Pair::open(&config, &ServerConfig::new()).client;
        let (mut issued, mut open, mut closing) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for (action, choice) in steps {
            let any = |ids: &BTreeSet<ChannelId>| {
                ids.iter().nth(usize::from(choice) % ids.len().max(1)).copied()
            };
            match (action % 6, any(&open), any(&closing)) {
                (0, Some(id), _) => {
                    client.close_channel(id).unwrap();
                    closing.extend(open.take(&id));
                }
                (1, Some(id), _) => {
                    client.hear(id.number(), channel_close(404));
                    open.remove(&id);
                }
                (2, _, Some(id)) => {
                    client.hear(id.number(), ChannelCloseOk {});
                    closing.remove(&id);
                }
                // Closes cross, and the number stays taken until ours is answered.
                (3, _, Some(id)) => drop(client.hear(id.number(), channel_close(404)).events()),
                _ if open.len() + closing.len() == MOST => {
                    assert_eq!(misuse(client.open_channel()), Fault::TooManyChannels(MOST as u16));
                }
                _ => {
                    let id = client.open_channel().unwrap();
                    assert!((1..=MOST).contains(&id.number().into()) && !issued.contains(&id));
                    assert!(open.union(&closing).all(|other| other.number() != id.number()));
                    client.hear(id.number(), ChannelOpenOk {});
                    issued.push(id);
                    open.insert(id);
                }
            }
            for id in &issued {
                assert_eq!(client.check_channel(*id).is_ok(), open.contains(id), "{id:?}");
            }
        }
        assert_eq!(client.failure(), None);
    }
    check(property as fn(_));
}

#[test]
fn each_reply_reaches_the_request_that_it_answers_and_a_refusal_fails_the_rest() {
    fn property(steps: Vec<(u8, u8)>) {
        let mut pair = Pair::open(&ClientConfig::new(), &ServerConfig::new());
        let mut channels = [(); 3].map(|()| (pair.channel().0, VecDeque::new()));
        let mut at_server = BTreeMap::<_, VecDeque<_>>::new();
        for (step, (action, choice)) in steps.into_iter().enumerate() {
            let (channel, asked) = &mut channels[usize::from(choice % 3)];
            let mut meant = Vec::new();
            let waiting = at_server.entry(channel.number()).or_default();
            match (action % 8, waiting.front().copied()) {
                (0..3, Some(request)) => {
                    waiting.pop_front();
                    pair.server.accept(request).unwrap();
                    meant.extend(asked.pop_front().map(|(id, name)| (id, Some(name))));
                }
                (3, Some(request)) => {
                    pair.server.refuse(request, ReplyCode::NOT_FOUND, "no", T0).unwrap();
                    waiting.clear();
                    meant.extend(asked.drain(..).map(|(id, _)| (id, None)));
                }
                _ => {
                    let name = step.to_string();
                    let id = pair.client.request(*channel, QueueDeclare::new(&name)).unwrap();
                    asked.push_back((id, name));
                }
            }
            for event in pair.exchange().server.events() {
                if let ServerEvent::Request { id, .. } = event {
                    at_server.entry(id.channel().number()).or_default().push_back(id);
                }
            }
            let mut answered = Vec::new();
            for event in pair.client.events() {
                match event {
                    ClientEvent::Reply { request, method: Method::QueueDeclareOk(ok) } => {
                        answered.push((request, Some(ok.queue.to_string())));
                    }
                    ClientEvent::Failed { request, .. } => answered.push((request, None)),
                    _ => *channel = pair.channel().0,
                }
            }
            assert_eq!(answered, meant);
            assert_eq!(at_server.get(&channel.number()).map_or(0, VecDeque::len), asked.len());
        }
    }
    check(property as fn(_));
}

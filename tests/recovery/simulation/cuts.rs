//! One realistic session with a recovery in it, cut once more at every byte of both connections.

use super::application::Application;
use super::messages::JOBS;
use super::{cut_everywhere, seeds};
use crate::support::*;

struct Channels {
    plain: ChannelId,
    confirming: ChannelId,
    consuming: ChannelId,
    transactional: ChannelId,
}

fn build(app: &mut Application) -> Channels {
    let plain = app.set_up();
    let [confirming, consuming, transactional] =
        [(); 3].map(|()| app.insist(Application::open_channel));
    app.achieve(&[
        (confirming, ConfirmSelect::default().into()),
        (transactional, TxSelect {}.into()),
        (consuming, BasicQos::new(2).into()),
        (plain, QueueDeclare::new("own").exclusive(true).into()),
        (plain, QueueDeclare::new("old").into()),
    ]);
    app.achieve(&[(plain, QueueDeclare::temporary().into())]);
    let named = app.intent.queues.keys().find(|name| name.starts_with("amq.")).unwrap().clone();
    app.achieve(&[
        (plain, exchange("x").durable(false).auto_delete(true).into()),
        (plain, exchange("y").into()),
        (plain, ExchangeBind::new("x", "y", "k").into()),
        (plain, QueueBind::new(named.clone(), "x", "k").into()),
        (plain, QueueDelete::new("old").into()),
    ]);
    for consume in [consume(JOBS, "c"), BasicConsume::new(named), consume("own", "o")] {
        app.achieve(&[(consuming, consume.into())]);
    }
    Channels { plain, confirming, consuming, transactional }
}

fn publish(app: &mut Application, channels: &Channels) {
    for channel in [channels.confirming, channels.plain, channels.confirming] {
        app.insist(|app| app.publish(channel));
    }
    // An aborted transaction refuses it.
    let _ = app.publish(channels.transactional);
}

fn commit(app: &mut Application, channels: &Channels) {
    let _ = app.request(channels.transactional, TxCommit {}.into());
    app.wait();
}

/// Gives how many bytes had gone that way at the session's own loss, and at its end.
fn session(republishes: bool, direction: Direction, loss: Loss, at: Option<usize>) -> [usize; 2] {
    let mut app = Application::new(republishes, 1);
    app.world.cut = at.map(|offset| Cut { direction, offset, loss });
    let channels = build(&mut app);
    publish(&mut app, &channels);
    commit(&mut app, &channels);
    app.ack_all();
    app.wait();

    // This loss meets unacked deliveries, unconfirmed publishes and an open transaction.
    publish(&mut app, &channels);
    app.world.carry(Direction::ToPeer, 60);
    app.world.lose(Loss::BothSides);
    let first = app.world.carried(direction);
    app.wait();

    commit(&mut app, &channels);
    publish(&mut app, &channels);
    commit(&mut app, &channels);
    while !app.held.is_empty() {
        app.ack_all();
        app.wait();
        assert!(app.world.peer.queue(JOBS).unwrap().unsettled <= 4, "the prefetch is lost");
    }
    assert!(app.world.cut.is_none(), "the session ended before its cut");
    let total = app.world.carried(direction);
    assert!(app.channels.contains_key(&channels.consuming) && app.channels.len() == 4);
    assert_eq!(app.intent.size(), 14, "the session's requests have not all had their effect");
    app.finish();
    [first, total]
}

#[test]
fn a_cut_at_any_byte_that_the_client_sends_breaks_no_promise() {
    cut_everywhere(Direction::ToPeer, seeds().is_some(), session);
}

#[test]
fn a_cut_at_any_byte_that_the_broker_sends_breaks_no_promise() {
    cut_everywhere(Direction::ToClient, seeds().is_some(), session);
}

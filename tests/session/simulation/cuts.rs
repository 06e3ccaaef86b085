//! One realistic history with a recovery in it, cut once more at every byte of both connections.

use amqp_sansio::method::*;
use amqp_sansio::recovery::Policy;
use amqp_sansio::session::Config;
use amqp_sansio::{ChannelId, ChannelMode};

use super::steps::*;
use super::{cut_everywhere, variable};
use crate::careless::*;

struct Channels {
    confirming: ChannelId,
    consuming: ChannelId,
    transactional: ChannelId,
    rpc: ChannelId,
}

/// More than the confirm window takes, with confirms that are kept and dropped.
fn send_work(app: &mut Application, channels: &Channels) {
    app.start_and_drop(publish(channels.confirming, MISSING));
    app.start_and_drop(publish(channels.confirming, JOBS));
    app.start(publish(channels.confirming, JOBS));
    app.start(publish(channels.confirming, FEED));
    app.start(publish(channels.transactional, JOBS));
    app.start(Call::Request(channels.transactional, TxCommit {}.into()));
    app.start(Call::Remote(channels.rpc, SERVICE));
    app.start(Call::Flush(channels.confirming));
}

fn before_the_loss(app: &mut Application) -> Channels {
    let channels = Channels {
        confirming: open_in(app, ChannelMode::Confirm),
        consuming: open_in(app, ChannelMode::Confirm),
        transactional: open_in(app, ChannelMode::Transactional),
        rpc: open(app, || Call::OpenRpc),
    };
    let Channels { confirming, consuming, .. } = channels;
    send_work(app, &channels);
    app.wait();

    // Each of these is sent messages that the application never sees.
    app.start_and_drop(Call::Get(consuming, BasicGet::new(JOBS).no_ack(true)));
    app.start_and_drop(consume(consuming, JOBS, "worker"));
    app.start(consume(consuming, JOBS, "worker"));
    app.start(consume(consuming, FEED, ""));
    app.start(Call::Confirms(app.world.client.last_publish(confirming)));
    app.wait();

    app.receive_all();
    if !app.held.is_empty() {
        app.drop_delivery(0);
    }
    app.start(Call::Get(confirming, BasicGet::new(JOBS)));
    app.wait();
    channels
}

fn after_the_loss(app: &mut Application, channels: &Channels) {
    app.ack_all();
    app.receive_all();
    drop_consumer(app, JOBS);
    let again = BasicConsume::new(JOBS).consumer_tag("worker").no_wait(true);
    app.start(Call::Consume(channels.consuming, again));
    consumer_of(app, FEED).into_iter().for_each(|id| app.start(Call::Cancel(id)));
    app.start_and_drop(Call::Remote(channels.rpc, SERVICE));
    app.wait();

    let plain = open_in(app, ChannelMode::Plain);
    app.start(publish(plain, JOBS));
    app.drop_channel(plain);
    let missing = QueueDeclare::new(MISSING).passive(true);
    app.start(Call::Request(channels.transactional, missing.into()));
    app.world.peer.nack_publishes(1);
    app.start_and_drop(publish(channels.confirming, JOBS));
    app.start(Call::CloseChannel(channels.confirming));
    app.wait();

    app.check_at_rest();
    // The close has this confirm to wait for.
    app.start_and_drop(publish(channels.consuming, JOBS));
    app.start(Call::Close);
}

/// Gives how many bytes had gone that way at the history's own loss, and at its end.
fn history(republishes: bool, direction: Direction, loss: Loss, at: Option<usize>) -> [usize; 2] {
    let recovery = Policy::new().retry_first_connect(true).republish(republishes);
    let config = Config::new().recovery(recovery).prefetch(2).confirm_window(3).send_buffer(200);
    let mut app = Application::new(config);
    app.world.cut = at.map(|offset| Cut { direction, offset, loss });
    let channels = before_the_loss(&mut app);

    // This loss meets waiting and unsettled deliveries, and calls of every kind.
    send_work(&mut app, &channels);
    app.carry(Direction::ToPeer, 100);
    app.world.lose(Loss::BothSides);
    let first = app.world.carried(direction);
    app.wait();

    after_the_loss(&mut app, &channels);
    app.finish();
    assert!(app.world.cut.is_none(), "the history ended before its cut");
    assert!(at.is_some() || app.messages.handled.len() >= 5, "the history has lost its traffic");
    [first, app.world.carried(direction)]
}

#[test]
fn a_cut_at_any_byte_that_the_client_sends_breaks_no_promise() {
    cut_everywhere(Direction::ToPeer, variable("SESSION_SEEDS").is_some(), history);
}

#[test]
fn a_cut_at_any_byte_that_the_broker_sends_breaks_no_promise() {
    cut_everywhere(Direction::ToClient, variable("SESSION_SEEDS").is_some(), history);
}

//! The session keeps nothing for what the application has let go of.

use amqp_sansio::ChannelMode;
use amqp_sansio::method::*;
use amqp_sansio::recovery::Policy;
use amqp_sansio::session::Config;

use super::Dice;
use super::steps::*;
use crate::careless::*;

/// The session's bytes. The channels stay open, since their end would clear what had piled up on them.
fn size_after_rounds(rounds: usize, has_losses: bool) -> i64 {
    let mut app = Application::new(Config::new().recovery(Policy::new().republish(true)));
    let (channel, rpc) =
        (open_in(&mut app, ChannelMode::Confirm), open(&mut app, || Call::OpenRpc));
    for _ in 0..rounds {
        app.world.peer.nack_publishes(1);
        for queue in [JOBS, JOBS, MISSING, FEED] {
            app.start_and_drop(publish(channel, queue));
        }
        app.start(publish(channel, MISSING));
        app.start_and_drop(Call::Request(channel, QueueDeclare::new(SCRATCH).into()));
        app.start_and_drop(Call::Get(channel, BasicGet::new(JOBS)));
        app.start_and_drop(consume(channel, JOBS, ""));
        app.start_and_drop(Call::Remote(rpc, SERVICE));
        app.start_and_drop(Call::Open(settings(ChannelMode::Confirm)));
        app.start(Call::Request(channel, QueueDeclare::new(SCRATCH).into()));
        // These are dropped when their answers have come.
        app.exchange();
        while !app.tasks.is_empty() {
            app.drop_task(0);
        }

        app.start(consume(channel, JOBS, ""));
        app.start(consume(channel, FEED, ""));
        app.start(publish(channel, JOBS));
        if has_losses {
            app.carry(Direction::ToPeer, usize::MAX);
            app.world.lose(Loss::BothSides);
        }
        app.check_at_rest();
        drop_consumer(&mut app, JOBS);
        drop_consumer(&mut app, FEED);
    }
    app.check_at_rest();
    let session = app.world.client;
    -allocation_counter::measure(|| drop(session)).bytes_current
}

#[test]
fn nothing_piles_up_on_channels_that_stay_open() {
    for has_losses in [false, true] {
        let [early, late] = [20, 120].map(|rounds| size_after_rounds(rounds, has_losses));
        assert!(late < early + 100, "{early} bytes have grown to {late}");
    }
}

/// The allocations that are left once everything is released. Bytes would vary with the buffers.
fn allocations_after_steps(seed: u64, steps: usize, has_losses: bool) -> i64 {
    let mut history = History::new(Dice::new(seed));
    (history.has_losses, history.may_end) = (has_losses, false);
    (0..steps).for_each(|_| history.step());

    let mut app = history.app;
    app.world.cut = None;
    app.check_at_rest();
    Vec::from_iter(app.consumers.keys().copied()).into_iter().for_each(|id| app.drop_consumer(id));
    Vec::from_iter(app.channels.keys().copied()).into_iter().for_each(|id| app.drop_channel(id));
    app.check_at_rest();
    let session = app.world.client;
    -allocation_counter::measure(|| drop(session)).count_current
}

#[test]
fn nothing_piles_up_in_a_long_history() {
    for seed in 0..6 {
        let [early, late] =
            [2_000, 30_000].map(|steps| allocations_after_steps(seed, steps, seed % 2 == 1));
        assert!(late < early + 25, "{early} allocations have grown to {late}, with seed {seed}");
    }
}

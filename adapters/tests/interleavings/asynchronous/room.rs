//! The driver offers room to a few callers at a time.

use std::task::{Context, Waker};

use super::{connect, wait};
use crate::support::{Sockets, body, explore, options};

#[test]
fn callers_that_never_use_their_turn_do_not_hold_up_the_rest() {
    explore(Sockets::Narrow, |broker| {
        broker.declare(&["a"]);
        let connection = connect(options().send_buffer(1));
        let channel = wait(connection.open_channel_without_confirms()).unwrap();
        wait(channel.publish("", "a", body(0, 20_000))).unwrap();
        let mut neglected = Vec::from_iter((0..40).map(|_| Box::pin(channel.publish("", "a", ""))));
        let cx = &mut Context::from_waker(Waker::noop());
        neglected.retain_mut(|publish| publish.as_mut().poll(cx).is_pending());
        wait(channel.publish("", "a", "last")).unwrap();
    });
}

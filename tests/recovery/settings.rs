//! A channel's mode and prefetch: what is known of them, and when.

use amqp_sansio::ChannelMode;
use amqp_sansio::recovery::ChannelSettings;

use crate::support::*;

fn settings(mode: ChannelMode, prefetch: Option<u16>, global: Option<u16>) -> ChannelSettings {
    let mut settings = ChannelSettings::default();
    settings.mode = mode;
    settings.prefetch = prefetch;
    settings.global_prefetch = global;
    settings
}

#[test]
fn a_setting_counts_from_its_request_even_with_the_policy_off() {
    for policy in [Policy::new(), Policy::off()] {
        let (World { mut client, .. }, channel) = start_with(broker(), policy);
        assert_eq!(client.channel_settings(ChannelId::CONNECTION), None);
        assert_eq!(
            client.channel_settings(channel),
            Some(settings(ChannelMode::Plain, None, None))
        );
        client.request(channel, ConfirmSelect::default()).unwrap();
        client.request(channel, BasicQos::new(0)).unwrap();
        client.request(channel, BasicQos::new(9).global(true)).unwrap();
        client.request(channel, TxSelect {}).unwrap_err();
        let asked = settings(ChannelMode::Confirm, Some(0), Some(9));
        assert_eq!(client.channel_settings(channel), Some(asked));
    }
}

#[test]
fn a_channel_that_ends_gives_its_settings() {
    let (mut world, channel) = start();
    world.call(channel, TxSelect {});
    world.client.request(channel, QueueDeclare::new("missing").passive(true)).unwrap();
    world.client.request(channel, BasicQos::new(3)).unwrap();
    let Some(Event::ChannelClosed { reason, settings: last, .. }) = world.settle().pop() else {
        panic!("the channel is still open")
    };
    assert_eq!(reason.code, ReplyCode::NOT_FOUND);
    assert_eq!(last, settings(ChannelMode::Transactional, Some(3), None));
    assert_eq!(world.client.channel_settings(channel), None);
}

#[test]
fn a_consumer_keeps_its_prefetch_though_another_was_asked_for_before_its_reply() {
    let (mut world, channel) = start();
    for _ in 0..9 {
        world.peer.seed("q", "job").unwrap();
    }
    world.client.request(channel, BasicQos::new(2)).unwrap();
    world.client.request(channel, consume("q", "c")).unwrap();
    world.client.request(channel, BasicQos::new(5)).unwrap();
    assert_eq!(deliveries(&world.settle()).len(), 2);
    assert_eq!(deliveries(&world.bounce()).len(), 2);
    world.client.request(channel, consume("q", "later")).unwrap();
    assert_eq!(deliveries(&world.settle()).len(), 5);
}

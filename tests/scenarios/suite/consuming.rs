//! Gets, consumers, settling, and how consumers end.

use amqp_sansio_adapters::Verdict;

use super::*;

pub async fn get_takes_one_message_and_counts_the_rest(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    assert!(ok!(channel.get(&queue)).is_none());
    fill(&channel, &queue, ["unsettled", "no-ack", "left"]).await;
    let first = ok!(channel.get(&queue)).unwrap();
    assert_eq!((first.body(), first.remaining()), (&b"unsettled"[..], Some(2)));
    assert_eq!(ok!(channel.get(BasicGet::new(&queue).no_ack(true))).unwrap().remaining(), Some(1));

    ok!(channel.close());
    assert_closed_here(&first.ack().unwrap_err());
    let channel = ok!(connection.open_channel());
    expect_counts(&channel, &queue, 2, 0).await;
    assert_eq!(drain(&channel, &queue).await, ["unsettled", "left"]);
}

pub async fn each_verdict_removes_or_requeues_its_message(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..6).await;
    let mut consumer = ok!(channel.consume(&queue));
    let mut held = Vec::new();
    for _ in 0..6 {
        held.push(receive(&mut consumer).await);
    }
    held[5].ack().unwrap();
    held[4].reject().unwrap();
    channel.settle(held[3].tag(), Verdict::Nack { requeue: false }).unwrap();
    held[1].requeue().unwrap();
    held[2].settle(Verdict::Reject { requeue: true }).unwrap();
    // The broker would close the channel over this one.
    assert_matches!(held[5].ack(), Err(Error::NotSettleable));
    for body in ["1", "2"] {
        let again = receive(&mut consumer).await;
        assert_eq!((again.body(), again.redelivered()), (body.as_bytes(), true));
        again.ack().unwrap();
    }

    ok!(channel.close());
    let channel = ok!(connection.open_channel());
    expect_counts(&channel, &queue, 1, 0).await;
    assert_eq!(drain(&channel, &queue).await, ["0"]);
}

pub async fn a_dropped_delivery_stays_unsettled_until_acked_by_tag(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..4).await;
    let mut consumer = ok!(channel.consume(&queue));
    let mut tags = Vec::new();
    for _ in 0..4 {
        tags.push(receive(&mut consumer).await.tag());
    }
    assert_idle(&mut consumer).await;
    channel.ack(tags[3]).unwrap();
    channel.send(BasicAck { delivery_tag: tags[1].number, multiple: true }).unwrap();

    ok!(channel.close());
    let channel = ok!(connection.open_channel());
    expect_counts(&channel, &queue, 1, 0).await;
    assert_eq!(drain(&channel, &queue).await, ["2"]);
}

pub async fn recover_delivers_each_unsettled_message_once_more(target: Target) {
    let (_, channel, queue) = start(&target).await;
    fill(&channel, &queue, ["seen", "unseen"]).await;
    let mut consumer = ok!(channel.consume(&queue));
    let stale = receive(&mut consumer).await;
    expect_counts(&channel, &queue, 0, 1).await;
    ok!(channel.recover());
    assert_matches!(stale.ack(), Err(Error::NotSettleable));
    for body in ["seen", "unseen"] {
        let again = receive(&mut consumer).await;
        assert_eq!((again.body(), again.redelivered()), (body.as_bytes(), true));
        again.ack().unwrap();
    }
    assert_idle(&mut consumer).await;
}

pub async fn a_consumer_has_a_finite_prefetch_by_default(target: Target) {
    let (_, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..300).await;
    let mut consumer = ok!(channel.consume(&queue));
    let mut held = Vec::new();
    for _ in 0..256 {
        held.push(receive(&mut consumer).await);
    }
    assert_idle(&mut consumer).await;
    expect_counts(&channel, &queue, 44, 1).await;
}

pub async fn a_chosen_prefetch_holds_until_an_ack(target: Target) {
    let (connection, channel, queue) = start_with(target.options().prefetch(3)).await;
    fill(&channel, &queue, 0..10).await;
    let _by_option = ok!(channel.consume(&queue));
    expect_counts(&channel, &queue, 7, 1).await;

    let channel = ok!(connection.open_channel());
    ok!(channel.set_prefetch(1));
    let mut consumer = ok!(channel.consume(&queue));
    let first = receive(&mut consumer).await;
    assert_idle(&mut consumer).await;
    first.ack().unwrap();
    assert_eq!(receive(&mut consumer).await.display_body(), "4");
}

pub async fn calls_are_answered_behind_a_backlog_of_no_ack_deliveries(target: Target) {
    let (_, channel, queue) = start_with(target.options().receive_buffer(4096)).await;
    fill(&channel, &queue, 0..2000).await;
    let mut consumer = ok!(channel.consume(BasicConsume::new(&queue).no_ack(true)));
    expect_counts(&channel, &queue, 0, 1).await;
    for number in 0..2000 {
        let delivery = receive(&mut consumer).await;
        assert_eq!(delivery.display_body(), number.to_string());
        delivery.ack().unwrap();
    }
    ok!(channel.close());
}

pub async fn a_consumer_goes_on_after_a_timed_receive(target: Target) {
    let (_, channel, queue) = start(&target).await;
    let mut consumer = ok!(channel.consume(&queue));
    let began = Instant::now();
    assert_idle(&mut consumer).await;
    assert!(began.elapsed() >= MOMENT);
    assert!(consumer.end_reason().is_none());
    fill(&channel, &queue, ["late"]).await;
    assert_eq!(wait!(consumer.next()).unwrap().unwrap().display_body(), "late");
}

pub async fn a_cancelled_consumer_gives_what_has_arrived_and_ends(target: Target) {
    let (_, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..3).await;
    let mut consumer = ok!(channel.consume(&queue));
    expect_counts(&channel, &queue, 0, 1).await;
    ok!(consumer.cancel());
    ok!(consumer.cancel());
    assert_matches!(consumer.end_reason(), Some(ConsumerEnd::Cancelled));
    fill(&channel, &queue, ["after"]).await;

    for body in ["0", "1", "2"] {
        let delivery = wait!(consumer.next()).unwrap().unwrap();
        assert_eq!(delivery.display_body(), body);
        delivery.ack().unwrap();
    }
    assert!(wait!(consumer.next()).is_none());
    assert_eq!(drain(&channel, &queue).await, ["after"]);
}

pub async fn deleting_its_queue_ends_a_consumer_with_one_error(target: Target) {
    let (_, channel, queue) = start(&target).await;
    let mut consumer = ok!(channel.consume(&queue));
    ok!(channel.delete_queue(&queue));
    assert_matches!(wait!(consumer.recv_timeout(PATIENCE)), Err(Error::ConsumerCancelled));
    assert!(wait!(consumer.next()).is_none());
    assert_matches!(consumer.end_reason(), Some(ConsumerEnd::CancelledByBroker));
    ok!(channel.close());
}

pub async fn a_consumer_ends_with_the_reason_of_its_channel(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let mut consumer = ok!(channel.consume(&queue));
    let waiting = spawn(async move { (err!(consumer.recv()), consumer) });
    err!(channel.purge_queue("absent"));
    let (error, mut consumer) = waiting.await;
    assert_closed_by_broker(&error, 404, "absent");
    assert!(ok!(consumer.recv()).is_none());

    let mut consumer = ok!(ok!(connection.open_channel()).consume(&queue));
    ok!(consumer.channel().close());
    assert!(ok!(consumer.recv()).is_none());
    let Some(ConsumerEnd::Closed(reason)) = consumer.end_reason() else { panic!("no reason") };
    assert_closed_here(&reason);
}

pub async fn a_dropped_consumer_requeues_only_what_it_never_gave_out(target: Target) {
    let (_, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..4).await;
    let mut consumer = ok!(channel.consume(&queue));
    let seen = receive(&mut consumer).await;
    drop(consumer);
    expect_counts(&channel, &queue, 3, 0).await;
    seen.ack().unwrap();
    assert_eq!(drain(&channel, &queue).await, ["1", "2", "3"]);
}

pub async fn consumers_dropped_in_mid_flow_lose_nothing(target: Target) {
    let (_, channel, queue) = start(&target).await;
    fill(&channel, &queue, 0..400).await;
    for _ in 0..10 {
        drop(ok!(channel.consume(&queue)));
    }
    expect_counts(&channel, &queue, 400, 0).await;
}

pub async fn the_consumer_with_the_higher_priority_is_served(target: Target) {
    let (_, channel, queue) = start(&target).await;
    let mut low = ok!(channel.consume(&queue));
    let mut high = ok!(channel.consume(BasicConsume::new(&queue).priority(5)));
    fill(&channel, &queue, 0..2).await;
    for body in ["0", "1"] {
        assert_eq!(receive(&mut high).await.display_body(), body);
    }
    assert_idle(&mut low).await;
}

pub async fn a_single_active_consumer_fails_over(target: Target) {
    let (_, channel, _) = start(&target).await;
    let queue = ok!(channel.declare_queue(QueueDeclare::temporary().single_active_consumer()));
    let (mut active, mut standby) = (ok!(channel.consume(&queue)), ok!(channel.consume(&queue)));
    fill(&channel, &queue, 0..2).await;
    assert_idle(&mut standby).await;
    receive(&mut active).await.ack().unwrap();
    drop(active);
    assert_eq!(receive(&mut standby).await.display_body(), "1");
}

//! Opening and closing connections and channels.

use amqp_sansio_adapters::Uri;

use super::*;

pub async fn hello_world_is_published_confirmed_and_consumed(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let exchange = exchange(&channel, ExchangeKind::Direct).await;
    ok!(channel.bind_queue(&queue, &exchange, "greeting"));
    outcome(ok!(channel.publish(&exchange, "greeting", "Hello World!"))).await.unwrap();

    let mut consumer = ok!(channel.consume(&queue));
    let delivery = ok!(consumer.recv()).unwrap();
    assert_eq!(delivery.display_body(), "Hello World!");
    assert_eq!(delivery.exchange(), exchange);
    assert_eq!(delivery.routing_key(), "greeting");
    assert_eq!(delivery.consumer_tag(), consumer.tag());
    assert!(!delivery.redelivered());
    delivery.ack().unwrap();

    ok!(consumer.cancel());
    ok!(channel.close());
    assert_eq!(inspect(&ok!(connection.open_channel()), &queue).await.message_count, 0);
    ok!(connection.close());
}

pub async fn the_connection_shows_what_was_agreed(target: Target) {
    let url = format!("{}?heartbeat=7&channel_max=9&frame_max=8192", target.url());
    let connection = ok!(connect(target.options_at(&url)));
    let tuning = connection.tuning();
    assert_eq!((tuning.heartbeat.as_secs(), tuning.channel_max, tuning.frame_max), (7, 9, 8192));

    let properties = connection.server_properties();
    let capabilities = properties.get("capabilities").unwrap().as_table().unwrap();
    assert_eq!(capabilities.get("publisher_confirms").unwrap().as_bool(), Some(true));
    assert_eq!(connection.blocked(), None);
}

pub async fn a_stream_of_the_callers_own_carries_a_connection(target: Target) {
    let uri: Uri = target.url().parse().unwrap();
    let socket = ok!(TcpStream::connect((uri.host.as_str(), uri.port)));
    let connection = ok!(connect_stream(socket, target.options()));
    let channel = ok!(connection.open_channel());
    let queue = ok!(channel.declare_queue(QueueDeclare::temporary()));
    fill(&channel, &queue, ["tunnelled"]).await;
    assert_eq!(drain(&channel, &queue).await, ["tunnelled"]);
    ok!(connection.close());
}

pub async fn a_wrong_password_is_refused_with_403(target: Target) {
    let error = err!(connect(target.options().credentials("guest", "not the password")));
    assert_closed_by_broker(&error, 403, "ACCESS_REFUSED");
    assert!(!error.to_string().contains("not the password"));
}

pub async fn a_refused_virtual_host_is_named(target: Target) {
    let error = err!(connect(target.options().virtual_host("no-such-vhost")));
    assert_closed_by_broker(&error, 530, "no-such-vhost");
}

pub async fn the_connection_goes_on_after_its_secret_is_updated(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let uri: Uri = target.url().parse().unwrap();
    ok!(connection.update_secret(uri.config.password.expose(), "renewed"));
    fill(&channel, &queue, ["later"]).await;
    assert_eq!(drain(&channel, &queue).await, ["later"]);
}

pub async fn a_close_reaches_every_handle_and_listener(target: Target) {
    let (connection, channel, queue) = start(&target).await;
    let (mut consumer, mut events) = (ok!(channel.consume(&queue)), connection.events());
    let (watched, watched_channel) = (connection.clone(), channel.clone());
    let listener = spawn(async move { [wait!(watched.closed()), wait!(watched_channel.closed())] });
    assert!(connection.is_open() && channel.is_open());

    ok!(channel.connection().close());
    assert!(!connection.is_open() && !channel.is_open());
    listener.await.iter().for_each(assert_closed_here);
    assert!(ok!(consumer.recv()).is_none());
    assert!(wait!(events.recv()).is_none());
    assert_closed_here(&wait!(connection.closed()));
    assert_closed_here(&err!(connection.open_channel()));
    assert_closed_here(&err!(channel.publish("", &queue, "late")));
    ok!(connection.close());
}

pub async fn a_refusal_closes_its_channel_only_and_names_the_method(target: Target) {
    let (connection, bystander, queue) = start(&target).await;
    let channel = ok!(connection.open_channel());
    assert_ne!(channel.id(), bystander.id());

    let refusal = err!(channel.purge_queue("absent"));
    for error in
        [refusal, wait!(channel.closed()), err!(channel.get(&queue)), err!(channel.close())]
    {
        assert_closed_by_broker(&error, 404, "absent");
        assert_matches!(&error, Error::ChannelClosed(reason) if reason.method == Some(MethodKind::QueuePurge.id()));
    }
    assert!(!channel.is_open());
    fill(&bystander, &queue, ["unharmed"]).await;
    ok!(connection.close());
}

pub async fn a_hard_error_ends_the_connection_with_its_reason(target: Target) {
    let (connection, channel, _) = start_with(target.options_without_recovery()).await;
    let refusal = err!(channel.call(BasicQos::new(1).prefetch_size(1)));
    for error in [refusal, wait!(connection.closed()), err!(connection.close())] {
        assert_closed_by_broker(&error, 540, "NOT_IMPLEMENTED");
    }
}

pub async fn channel_numbers_are_reused_after_every_kind_of_close(target: Target) {
    let options = target.options().configure(|config| config.channel_max(2));
    let (connection, _first, queue) = start_with(options).await;
    for _ in 0..10 {
        let refused = ok!(connection.open_channel());
        assert_matches!(wait!(connection.open_channel()), Err(Error::Misuse(_)));
        err!(refused.purge_queue("absent"));

        let closed = ok!(connection.open_channel());
        // The old handle must not reach the channel that now has its number.
        assert_closed_by_broker(&err!(refused.purge_queue(&queue)), 404, "absent");
        drop(refused);
        fill(&closed, &queue, ["x"]).await;
        ok!(closed.close());
    }
}

pub async fn heartbeats_flow_while_the_application_is_busy(target: Target) {
    let (connection, channel, queue) =
        start_with(target.options().heartbeat(Duration::from_secs(1))).await;
    fill(&channel, &queue, ["slow job"]).await;
    let mut consumer = ok!(channel.consume(&queue));
    let delivery = receive(&mut consumer).await;
    // RabbitMQ drops a peer that is silent for up to three periods.
    std::thread::sleep(Duration::from_millis(3300));
    delivery.ack().unwrap();
    ok!(channel.close());
    ok!(connection.close());
}

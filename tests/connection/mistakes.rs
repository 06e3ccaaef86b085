//! A caller's mistake fails that call alone: it writes nothing and changes nothing.

use amqp_sansio::wire::{EncodeError, TableError};

use crate::support::*;

/// 256 bytes in fewer characters.
fn too_long() -> String {
    "é".repeat(128)
}

fn long(field: &'static str) -> Fault {
    EncodeError::TooLong(field).into()
}

#[test]
fn settings_that_cannot_be_sent_fail_at_once() {
    let client = |config: ClientConfig| misuse(Client::new(&config, T0));
    let server = |config: ServerConfig| misuse(Server::new(&config, T0));
    let is_long_key = |fault| {
        matches!(fault, Fault::Encode(EncodeError::Entry { cause: TableError::KeyTooLong, .. }))
    };
    assert_eq!(client(ClientConfig::new().virtual_host(too_long())), long("virtual_host"));
    assert_eq!(client(ClientConfig::new().frame_max(4095)), Fault::BadTuning("frame_max"));
    assert!(is_long_key(client(ClientConfig::new().property(&too_long(), 1))));
    assert_eq!(server(ServerConfig::new().frame_max(4095)), Fault::BadTuning("frame_max"));
    assert!(is_long_key(server(ServerConfig::new().property(&too_long(), 1))));
}

#[test]
fn a_refused_publish_takes_no_number() {
    let (mut client, channel) = client_with(ClientConfig::new().frame_max(4096));
    client.call(channel, ConfirmSelect::default(), ConfirmSelectOk {});
    let mut refuse = |key: &str, properties: Properties| {
        let content = Content::new("m").properties(&properties);
        misuse(client.publish(channel, &BasicPublish::new("", key).mandatory(true), content))
    };
    assert_eq!(refuse(&too_long(), Properties::new()), long("routing_key"));
    assert_eq!(refuse("q", Properties::new().with_app_id(too_long())), long("app_id"));
    must_match!(refuse("q", Properties::new().with_header(too_long(), 1)), Fault::Encode(_));
    must_match!(refuse("q", padding(4096)), Fault::FrameTooLarge { kind: FrameKind::Header, .. });
    assert_eq!(client.buffered(), 0);

    let longest = "k".repeat(255);
    let id = client.publish(channel, &BasicPublish::new("", &longest), "m");
    assert_eq!(id, Ok(Some(PublishId { channel, number: 1 })));
}

#[test]
fn a_refused_request_claims_no_tag_and_awaits_no_reply() {
    let (mut client, channel) = client_with(ClientConfig::new().frame_max(4096));
    assert_eq!(misuse(client.request(channel, consume("c").queue(too_long()))), long("queue"));
    let bulky = consume("c").argument("padding", "x".repeat(4096).as_str());
    must_match!(misuse(client.request(channel, bulky)), Fault::FrameTooLarge { .. });
    assert_eq!(misuse(client.send(channel, consume("").no_wait(true))), Fault::ConsumerTagRequired);
    assert_eq!(misuse(client.request(channel, TxCommit {})), Fault::NotTransactional);
    assert_eq!(misuse(client.request(channel, TxRollback {})), Fault::NotTransactional);
    assert_eq!(client.buffered(), 0);
    client.start_consumer(channel, consume("c"));
}

#[test]
fn confirms_and_transactions_exclude_each_other() {
    let (confirm, tx) = (Method::from(ConfirmSelect::default()), Method::from(TxSelect {}));
    for (first, second, is_numbered) in [(confirm.clone(), tx.clone(), true), (tx, confirm, false)]
    {
        let (mut client, channel) = client();
        client.request(channel, first).unwrap();
        assert_eq!(misuse(client.request(channel, second)), Fault::ModeConflict);
        assert_eq!(client.publish(channel, &to_queue(), "m").unwrap().is_some(), is_numbered);
    }
}

#[test]
fn a_client_cannot_send_what_is_not_its_to_send() {
    use MethodKind::*;
    let (mut client, channel) = client();
    let is_foreign = |kind: &&MethodKind| !kind.is_sent_by(Side::Client);
    let reserved = [ChannelOpen, ChannelClose, ChannelCloseOk, ChannelFlowOk, BasicCancelOk];
    let misplaced = [BasicPublish, ConnectionOpen, ConnectionClose, ConnectionUpdateSecret];
    for &kind in MethodKind::ALL.iter().filter(is_foreign).chain(&reserved).chain(&misplaced) {
        assert_eq!(misuse(client.send(channel, kind.blank())), Fault::UnexpectedMethod(kind));
    }
    for kind in MethodKind::ALL.iter().filter(|kind| **kind != ConnectionUpdateSecret) {
        misuse(client.send(ChannelId::CONNECTION, kind.blank()));
    }
    misuse(client.publish(ChannelId::CONNECTION, &to_queue(), "m"));
    misuse(client.close_channel(ChannelId::CONNECTION));
    assert!(client.buffered() == 0 && client.is_open());
}

#[test]
fn a_server_can_send_only_notices_unasked() {
    let (mut server, served) = server();
    for channel in [ChannelId::CONNECTION, served] {
        for kind in MethodKind::ALL {
            let _ = server.send(channel, kind.blank());
        }
    }
    misuse(server.send_return(ChannelId::CONNECTION, &BasicReturn::default(), "m"));
    assert_eq!(server.said(), "connection.blocked, connection.unblocked, channel.flow");
}

#[test]
fn a_refused_reply_leaves_the_request_to_be_answered() {
    let (mut server, _) = server();
    let id = server.hear(1, QueueDeclare::new("q")).asked();
    assert_eq!(misuse(server.reply(id, QueueDeclareOk::new(too_long()))), long("queue"));
    must_match!(misuse(server.reply(id, BasicQosOk {})), Fault::UnexpectedMethod(_));
    let fetched = server.reply_with_message(id, BasicGetOk::default(), "m");
    must_match!(misuse(fetched), Fault::UnexpectedMethod(_));
    server.accept(id).unwrap();
    assert_eq!(server.methods(), [QueueDeclareOk::new("q").into()]);
}

#[test]
fn a_refused_delivery_takes_no_tag() {
    let (mut server, served) = server();
    server.grant(consume("c"));
    let refused = server.deliver(served, deliver("c", 0).exchange(too_long()), "m");
    assert_eq!(misuse(refused), long("exchange"));
    let huge = padding(2 << 20);
    let refused = server.deliver(served, deliver("c", 0), Content::new("m").properties(&huge));
    must_match!(misuse(refused), Fault::FrameTooLarge { .. });
    assert_eq!((server.buffered(), server.unsettled(served)), (0, 0));
    assert_eq!(server.deliver(served, deliver("c", 0), "m").unwrap().number, 1);
}

#[test]
fn an_error_names_the_header_or_the_argument_that_cannot_be_encoded() {
    let (mut client, channel) = client();
    let nested = Table::new().with("inner", f64::NAN);
    for (properties, name) in [
        (Properties::new().with_header("fine", 1).with_header("ratio", f64::NAN), "'ratio'"),
        (Properties::new().with_header("id", u64::MAX).with_header("later", f64::NAN), "'id'"),
        (Properties::new().with_header("trace", &nested), "'trace'"),
        (Properties::new().with_headers(&nested), "'inner'"),
        (Properties::new().with_headers(&Table::from_iter([("id", u64::MAX)])), "'id'"),
        (Properties::new().with_header("k".repeat(300), 1), "kkk...'"),
        (Properties::new().with_header("a\nb", f64::NAN), r"'a\nb'"),
    ] {
        let refused = client.publish(channel, &to_queue(), Content::new("").properties(properties));
        let said = refused.unwrap_err().to_string();
        assert!(said.contains(name), "{said}");
    }
    let refused = client.request(channel, QueueDeclare::new("q").max_length(u64::MAX));
    assert!(refused.unwrap_err().to_string().contains("'x-max-length'"));
}

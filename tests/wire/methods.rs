//! Every method with its public fields, beside the same method in amq-protocol and in pamqp.

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, exchange, queue, tx};
use amqp_sansio::method::*;
use quickcheck::{Arbitrary, Gen};
use serde_json::{Map, Value as Json};

use crate::arbitrary::Twin;
use crate::captures::ToJson;

/// One of each method, with random fields, as ours and as amq-protocol's.
#[derive(Clone, Debug)]
pub struct EveryMethod(pub Vec<(Method<'static>, AMQPClass)>);

macro_rules! fill {
    // amq-protocol has no such field: it writes zero, the only value that RabbitMQ takes.
    ($g:ident, $ours:ident, $theirs:ident, prefetch_size) => {};
    ($g:ident, $ours:ident, $theirs:ident, no_wait) => {
        ($ours.no_wait, $theirs.nowait) = Twin::twin($g)
    };
    ($g:ident, $ours:ident, $theirs:ident, $field:ident) => {
        ($ours.$field, $theirs.$field) = Twin::twin($g)
    };
}

macro_rules! methods {
    ($($class:ident $module:ident { $($ours:ident = $theirs:ident($($field:ident),*);)* })*) => {
        impl Arbitrary for EveryMethod {
            #[allow(unused_mut)]
            fn arbitrary(g: &mut Gen) -> Self {
                Self(vec![$($({
                    let (mut ours, mut theirs) = ($ours::default(), $module::$theirs::default());
                    $(fill!(g, ours, theirs, $field);)*
                    (ours.into(), AMQPClass::$class($module::AMQPMethod::$theirs(theirs)))
                },)*)*])
            }
        }

        /// The method's name and fields, as pamqp gives them.
        pub fn as_pamqp(method: &Method<'_>) -> (String, Map<String, Json>) {
            match method {
                $($(Method::$ours($ours { $($field),* }) => (
                    format!("{}.{}", stringify!($class), stringify!($theirs)),
                    Map::from_iter([$((pamqp_field(stringify!($field)), $field.to_json())),*]),
                ),)*)*
                other => panic!("{other} is not in the list"),
            }
        }
    };
}

fn pamqp_field(ours: &str) -> String {
    String::from(match ours {
        "no_wait" => "nowait",
        "kind" => "exchange_type",
        "global" => "global_",
        same => same,
    })
}

methods! {
    Connection connection {
        ConnectionStart = Start(version_major, version_minor, server_properties, mechanisms, locales);
        ConnectionStartOk = StartOk(client_properties, mechanism, response, locale);
        ConnectionSecure = Secure(challenge);
        ConnectionSecureOk = SecureOk(response);
        ConnectionTune = Tune(channel_max, frame_max, heartbeat);
        ConnectionTuneOk = TuneOk(channel_max, frame_max, heartbeat);
        ConnectionOpen = Open(virtual_host);
        ConnectionOpenOk = OpenOk();
        ConnectionClose = Close(reply_code, reply_text, class_id, method_id);
        ConnectionCloseOk = CloseOk();
        ConnectionBlocked = Blocked(reason);
        ConnectionUnblocked = Unblocked();
        ConnectionUpdateSecret = UpdateSecret(new_secret, reason);
        ConnectionUpdateSecretOk = UpdateSecretOk();
    }
    Channel channel {
        ChannelOpen = Open();
        ChannelOpenOk = OpenOk();
        ChannelFlow = Flow(active);
        ChannelFlowOk = FlowOk(active);
        ChannelClose = Close(reply_code, reply_text, class_id, method_id);
        ChannelCloseOk = CloseOk();
    }
    Exchange exchange {
        ExchangeDeclare =
            Declare(exchange, kind, passive, durable, auto_delete, internal, no_wait, arguments);
        ExchangeDeclareOk = DeclareOk();
        ExchangeDelete = Delete(exchange, if_unused, no_wait);
        ExchangeDeleteOk = DeleteOk();
        ExchangeBind = Bind(destination, source, routing_key, no_wait, arguments);
        ExchangeBindOk = BindOk();
        ExchangeUnbind = Unbind(destination, source, routing_key, no_wait, arguments);
        ExchangeUnbindOk = UnbindOk();
    }
    Queue queue {
        QueueDeclare = Declare(queue, passive, durable, exclusive, auto_delete, no_wait, arguments);
        QueueDeclareOk = DeclareOk(queue, message_count, consumer_count);
        QueueBind = Bind(queue, exchange, routing_key, no_wait, arguments);
        QueueBindOk = BindOk();
        QueuePurge = Purge(queue, no_wait);
        QueuePurgeOk = PurgeOk(message_count);
        QueueDelete = Delete(queue, if_unused, if_empty, no_wait);
        QueueDeleteOk = DeleteOk(message_count);
        QueueUnbind = Unbind(queue, exchange, routing_key, arguments);
        QueueUnbindOk = UnbindOk();
    }
    Basic basic {
        BasicQos = Qos(prefetch_size, prefetch_count, global);
        BasicQosOk = QosOk();
        BasicConsume = Consume(queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments);
        BasicConsumeOk = ConsumeOk(consumer_tag);
        BasicCancel = Cancel(consumer_tag, no_wait);
        BasicCancelOk = CancelOk(consumer_tag);
        BasicPublish = Publish(exchange, routing_key, mandatory, immediate);
        BasicReturn = Return(reply_code, reply_text, exchange, routing_key);
        BasicDeliver = Deliver(consumer_tag, delivery_tag, redelivered, exchange, routing_key);
        BasicGet = Get(queue, no_ack);
        BasicGetOk = GetOk(delivery_tag, redelivered, exchange, routing_key, message_count);
        BasicGetEmpty = GetEmpty();
        BasicAck = Ack(delivery_tag, multiple);
        BasicReject = Reject(delivery_tag, requeue);
        BasicRecoverAsync = RecoverAsync(requeue);
        BasicRecover = Recover(requeue);
        BasicRecoverOk = RecoverOk();
        BasicNack = Nack(delivery_tag, multiple, requeue);
    }
    Confirm confirm {
        ConfirmSelect = Select(no_wait);
        ConfirmSelectOk = SelectOk();
    }
    Tx tx {
        TxSelect = Select();
        TxSelectOk = SelectOk();
        TxCommit = Commit();
        TxCommitOk = CommitOk();
        TxRollback = Rollback();
        TxRollbackOk = RollbackOk();
    }
}

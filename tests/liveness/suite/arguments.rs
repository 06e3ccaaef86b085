//! An argument's `Display`, `AsRef`, `Into` and `Drop` are the application's code.

use std::fmt;

use amqp_sansio::method::{BasicQos, QueueDeclareOk};
use amqp_sansio::{Method, MethodKind};

use super::*;

scenarios! {
    a_clients_arguments_may_call_a_handle: on_a_client(Act::CallAHandle);
    a_clients_argument_that_panics_leaves_the_channel_working: on_a_client(Act::Panic);
    a_servers_arguments_may_call_a_handle: on_a_server(Act::CallAHandle);
    a_servers_argument_that_panics_leaves_the_connection_working: on_a_server(Act::Panic);
    a_challenge_may_call_a_handle: challenges();
    the_text_of_a_refused_login_may_call_a_handle: refuses(Refused::Login, Act::CallAHandle);
    the_text_of_a_refused_login_may_panic: refuses(Refused::Login, Act::Panic);
    the_text_of_a_refused_virtual_host_may_call_a_handle:
        refuses(Refused::VirtualHost, Act::CallAHandle);
    the_text_of_a_refused_virtual_host_may_panic: refuses(Refused::VirtualHost, Act::Panic);
    the_text_of_a_refused_request_may_call_a_handle: refuses(Refused::Request, Act::CallAHandle);
    the_text_of_a_refused_request_may_panic: refuses(Refused::Request, Act::Panic);
    the_text_of_a_refused_method_may_call_a_handle: refuses(Refused::Method, Act::CallAHandle);
    the_text_of_a_refused_method_may_panic: refuses(Refused::Method, Act::Panic);
}

const TEXT: &str = "an argument";

#[derive(Clone, Copy, PartialEq)]
enum Act {
    CallAHandle,
    Panic,
}

impl Act {
    fn hook(self, call_a_handle: impl Fn() -> bool + Send + Sync + 'static) -> Hook {
        match self {
            Self::CallAHandle => Hook::new(call_a_handle),
            Self::Panic => Hook::panicking(),
        }
    }
}

/// Runs its hook whenever it is looked at, converted or dropped.
struct Argument(Hook);

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.run();
        f.write_str(TEXT)
    }
}

impl AsRef<[u8]> for Argument {
    fn as_ref(&self) -> &[u8] {
        self.0.run();
        TEXT.as_bytes()
    }
}

impl Drop for Argument {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.run();
        }
    }
}

/// Runs its hook when it is converted to its value.
struct Converted<T>(Hook, T);

macro_rules! conversions {
    ($($type:ty),*) => {$(
        impl<'a, T: Into<$type>> From<Converted<T>> for $type {
            fn from(Converted(hook, value): Converted<T>) -> Self {
                hook.run();
                value.into()
            }
        }
    )*};
}

conversions!(Content<'a>, Method<'a>, QueueDeclare<'a>, BasicConsume<'a>);

/// Makes each call, which must succeed, or with [`Act::Panic`] must unwind.
macro_rules! each {
    ($act:expr, $($call:expr;)*) => {$(
        eprintln!("calling {}", stringify!($call));
        let has_panicked = panics(async { let _result = $call; }).await;
        assert_eq!(has_panicked, $act == Act::Panic);
    )*};
}

async fn on_a_client(act: Act) {
    let peer = Peer::start();
    // With so small a buffer, a publish is made while another still waits to be written.
    let (connection, channel) = open(peer.options().send_buffer(1)).await;
    let handle = channel.clone();
    let hook = act.hook(move || handle.is_open());
    let name = || Argument(hook.clone());
    each! { act,
        ok!(channel.publish(name(), "jobs", "a body"));
        ok!(channel.publish("", name(), "a body"));
        ok!(channel.publish_mandatory("", "jobs", Converted(hook.clone(), "a body")));
        ok!(channel.declare_queue(Converted(hook.clone(), "jobs")));
        ok!(channel.bind_queue(name(), name(), name()));
        ok!(channel.unbind_queue(name(), name(), name()));
        ok!(channel.purge_queue(name()));
        ok!(channel.call(Converted(hook.clone(), BasicQos::new(1))));
        channel.send(Converted(hook.clone(), QueueDeclare::new("jobs").no_wait(true))).unwrap();
        ok!(channel.consume(Converted(hook.clone(), "jobs")));
        ok!(connection.update_secret(name(), "a test"));
    }
    outcome(ok!(channel.publish("", "jobs", "the last"))).await.unwrap();
    assert_eq!(peer.heard().publishes, if act == Act::Panic { 1 } else { 4 });
}

async fn on_a_server(act: Act) {
    let (server, client) = accept_from(|options| {
        let channel = blocking::connect(options).unwrap().open_channel_without_confirms().unwrap();
        let _consumer = channel.consume(BasicConsume::new("jobs").consumer_tag(TEXT)).unwrap();
        channel.declare_queue("jobs").unwrap();
        channel.declare_queue("jobs").unwrap();
    });
    admit(&server).await;
    let (channel, deliver) = accept_consumer(&server).await;
    let (first, _) = next_request(&server).await;
    let handle = server.clone();
    let hook = act.hook(move || handle.is_open());
    let declared = QueueDeclareOk { queue: "jobs".into(), message_count: 0, consumer_count: 0 };
    let unblocked = amqp_sansio::method::ConnectionUnblocked {};
    each! { act,
        ok!(server.deliver(channel, deliver.clone(), Converted(hook.clone(), "a body")));
        server.send(amqp_sansio::ChannelId::CONNECTION, Converted(hook.clone(), unblocked)).unwrap();
        server.cancel(channel, Argument(hook.clone())).unwrap();
        ok!(server.reply(first, Converted(hook.clone(), declared)));
    }
    if act == Act::Panic {
        ok!(server.accept(first));
    }
    // The client answers a cancel with one of its own, ahead of its second declaration.
    loop {
        let (id, method) = next_request(&server).await;
        ok!(server.accept(id));
        if method.kind() == MethodKind::QueueDeclare {
            break;
        }
    }
    join(client).await;
}

async fn challenges() {
    let (server, client) = accept_from(blocking::connect);
    assert!(matches!(ok!(server.recv()), Some(Event::Login(_))));
    let handle = server.clone();
    server.challenge(Argument(Hook::new(move || handle.is_open()))).unwrap();
    // PLAIN has no answer to it.
    let error = join(client).await.unwrap_err();
    assert!(error.to_string().contains("challenge"), "{error}");
}

#[derive(Clone, Copy)]
enum Refused {
    Login,
    VirtualHost,
    Request,
    Method,
}

async fn refuses(what: Refused, act: Act) {
    let (server, client) = accept_from(|options| {
        blocking::connect(options)?.open_channel_without_confirms()?.declare_queue("jobs")
    });
    let mut request = None;
    match what {
        Refused::Login => assert!(matches!(ok!(server.recv()), Some(Event::Login(_)))),
        Refused::VirtualHost => drop(ok!(server.authenticate(|_| true))),
        Refused::Request | Refused::Method => {
            admit(&server).await;
            request = Some(next_request(&server).await.0);
        }
    }
    let code = ReplyCode::NOT_FOUND;
    let refuse = |text: Argument| match what {
        Refused::Login => server.refuse_login(text),
        Refused::VirtualHost => server.refuse_virtual_host(text),
        Refused::Request => server.refuse(request.unwrap(), code, text),
        Refused::Method => {
            server.refuse_method(request.unwrap().channel(), MethodKind::QueueDeclare, code, text)
        }
    };
    let handle = server.clone();
    let hook = act.hook(move || handle.is_open());
    each! { act,
        refuse(Argument(hook.clone())).unwrap();
    }
    if act == Act::Panic {
        refuse(Argument(Hook::default())).unwrap();
    }
    let error = join(client).await.unwrap_err();
    assert!(error.to_string().contains(TEXT), "{error}");
}

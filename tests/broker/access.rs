//! Users, virtual hosts and permissions.

use amqp_sansio::ExchangeKind::Fanout;

use crate::support::*;

fn login(user: &str, virtual_host: &str) -> ClientConfig {
    ClientConfig::new().credentials(user, "secret").virtual_host(virtual_host)
}

/// Whether a user with these patterns may do `act` to the queue `q` and the exchanges `x` and `y`.
fn is_allowed(
    [configure, write, read]: [&str; 3],
    act: &dyn Fn(&mut Peer) -> Result<(), Ending>,
) -> bool {
    let user =
        User::new("u", "secret").allow("/", Permissions::new(configure, write, read).unwrap());
    let simulation = Simulation::with_config(Config::new().user(user));
    let mut admin = simulation.connect();
    admin.declare("q".into());
    ["x", "y"].into_iter().for_each(|name| drop(admin.call(ExchangeDeclare::new(name, Fanout))));
    let outcome = act(&mut simulation.dial(None, login("u", "/")).open().unwrap());
    assert!(matches!(outcome, Ok(()) | Err(Soft(403))), "{outcome:?}");
    outcome.is_ok()
}

/// Asserts that these patterns are enough, and that none of them can be spared.
#[track_caller]
fn assert_needs(patterns: [&str; 3], act: &dyn Fn(&mut Peer) -> Result<(), Ending>) {
    assert!(is_allowed(patterns, act), "{patterns:?} is not enough");
    for index in (0..3).filter(|index| !patterns[*index].is_empty()) {
        let mut fewer = [".*"; 3];
        fewer[index] = "^other$";
        assert!(!is_allowed(fewer, act), "{fewer:?} is enough");
    }
}

#[track_caller]
fn request_needs(request: impl Into<Method<'static>>, patterns: [&str; 3]) {
    let request = request.into();
    assert_needs(patterns, &|peer| peer.ask(request.clone()).map(drop));
}

#[test]
fn declaring_and_deleting_need_configure() {
    request_needs(QueueDeclare::new("q"), ["^q$", "", ""]);
    request_needs(QueueDeclare::new("new"), ["^new$", "", ""]);
    request_needs(QueueDeclare::temporary(), [r"^amq\.gen-", "", ""]);
    request_needs(QueueDelete::new("q"), ["^q$", "", ""]);
    request_needs(ExchangeDeclare::new("x", Fanout), ["^x$", "", ""]);
    request_needs(ExchangeDelete::new("x"), ["^x$", "", ""]);
}

#[test]
fn passive_declarations_need_no_permission() {
    request_needs(passive("q"), [""; 3]);
    request_needs(passive_exchange("x"), [""; 3]);
}

#[test]
fn naming_an_onward_exchange_needs_write_on_it_and_read_on_the_source() {
    request_needs(QueueDeclare::new("n").dead_letter_exchange("x"), ["^n$", "^x$", "^n$"]);
    request_needs(ExchangeDeclare::new("n", Fanout).alternate_exchange("x"), ["^n$", "^x$", "^n$"]);
}

#[test]
fn bindings_need_write_on_the_destination_and_read_on_the_source() {
    request_needs(QueueBind::new("q", "x", ""), ["", "^q$", "^x$"]);
    request_needs(QueueUnbind::new("q", "x", ""), ["", "^q$", "^x$"]);
    request_needs(ExchangeBind::new("y", "x", ""), ["", "^y$", "^x$"]);
    request_needs(ExchangeUnbind::new("y", "x", ""), ["", "^y$", "^x$"]);
}

#[test]
fn taking_messages_needs_read() {
    request_needs(BasicGet::new("q"), ["", "", "^q$"]);
    request_needs(BasicConsume::new("q"), ["", "", "^q$"]);
    request_needs(QueuePurge::new("q"), ["", "", "^q$"]);
}

#[test]
fn publishing_needs_write_on_the_exchange() {
    for (exchange, pattern) in [("x", "^x$"), ("", r"^amq\.default$")] {
        assert_needs(["", pattern, ""], &|peer| {
            peer.publish(exchange, "q", "a");
            peer.probe()
        });
    }
}

#[test]
fn an_empty_pattern_allows_nothing() {
    assert!(!is_allowed([".*", ".*", ""], &|peer| peer.ask(BasicGet::new("q")).map(drop)));
}

#[test]
fn a_confined_user_enters_only_the_named_virtual_hosts() {
    let user = User::new("u", "secret").allow("shop", Permissions::all());
    let simulation = Simulation::with_config(Config::new().user(user));
    assert_eq!(simulation.dial(None, login("u", "shop")).open().err(), None);
    assert_eq!(simulation.dial(None, login("u", "/")).open().err(), Some(Hard(530)));
}

#[test]
fn virtual_hosts_share_nothing() {
    let simulation = Simulation::with_config(Config::new().virtual_host("shop"));
    let mut root = simulation.connect();
    let mut shop = simulation.dial(None, ClientConfig::new().virtual_host("shop")).open().unwrap();
    let (queue, exchange) = (root.bound("amq.fanout", ""), root.exchange(passing(Fanout)));
    assert_eq!(shop.refused(passive_exchange(&exchange)), Soft(404));
    shop.declare(private().queue(&queue));
    shop.put(&queue, "a");
    shop.publish("amq.fanout", "", "b");
    assert_eq!([root.drain(&queue), shop.drain(&queue)], ["", "a"]);
}

#[test]
fn guest_logs_in_from_loopback_only() {
    let simulation = Simulation::with_config(Config::new().user(User::new("u", "secret")));
    let try_from = |address: &str, login| simulation.dial(address.parse().ok(), login).open().err();
    for address in ["127.0.0.1:9", "[::1]:9", "[::ffff:127.0.0.1]:9"] {
        assert_eq!(try_from(address, ClientConfig::new()), None);
    }
    assert_eq!(try_from("192.0.2.1:9", ClientConfig::new()), Some(Hard(403)));
    assert_eq!(try_from("192.0.2.1:9", login("u", "/")), None);
}

#[test]
fn anonymous_is_guest_for_as_long_as_guest_may_log_in() {
    let try_with = |config, address: &str| {
        let mut peer =
            Simulation::with_config(config).dial(address.parse().ok(), ClientConfig::new());
        peer.log_in(peer.plain().mechanism("ANONYMOUS").response("")).err()
    };
    assert_eq!(try_with(Config::new(), "127.0.0.1:9"), None);
    assert_eq!(try_with(Config::new(), "192.0.2.1:9"), Some(Hard(403)));
    assert_eq!(try_with(Config::new().without_user("guest"), "127.0.0.1:9"), Some(Hard(403)));
    assert_eq!(
        try_with(Config::new().user(User::new("guest", "new")), "127.0.0.1:9"),
        Some(Hard(403))
    );
}

//! What an error tells its holder: its cause, and whether to try again.

use std::error::Error as _;
use std::panic::{RefUnwindSafe, UnwindSafe};

use amqp_sansio::client::AuthError;
use amqp_sansio::wire::EncodeError;

use crate::support::*;

#[derive(Clone, Debug, PartialEq)]
struct Unplugged(&'static str);

impl std::fmt::Display for Unplugged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is unplugged", self.0)
    }
}

impl std::error::Error for Unplugged {}

fn unplugged() -> TransportError {
    TransportError::new(Unplugged("eth0"))
}

fn closed_with(code: ReplyCode) -> Box<CloseReason> {
    let mut reason = CloseReason::normal(Side::Server);
    reason.code = code;
    reason.into()
}

#[test]
fn only_what_time_can_mend_is_retryable() {
    let timeouts = [Error::Timeout(Stage::Login), Error::HeartbeatMissed];
    let passing = [
        Error::Full(Limit::Output),
        Error::TryLater(Fault::Paused),
        Error::Recovering,
        Error::MessagesMayBeLost,
        Error::TransactionAborted,
        Error::Disconnected { peer: Side::Server, stage: Stage::Open },
        Error::Transport(unplugged()),
        Error::ConnectionClosed(closed_with(ReplyCode::CONNECTION_FORCED)),
    ];
    let lasting = [
        Error::Misuse(Fault::ModeConflict),
        Error::Violation(Fault::NotOpenYet),
        Error::ChannelClosed(closed_with(ReplyCode::NOT_FOUND)),
        Error::ConnectionClosed(closed_with(ReplyCode::ACCESS_REFUSED)),
        Error::ConnectionClosed(closed_with(ReplyCode::SUCCESS)),
        Error::WrongProtocol(ProtocolHeader(*b"HTTP/1.1")),
        Error::Auth(AuthError::UnexpectedChallenge.into()),
        Error::Aborted,
    ];
    for (errors, is_timeout, is_retryable) in
        [(&timeouts[..], true, true), (&passing, false, true), (&lasting, false, false)]
    {
        for error in errors {
            assert_eq!(
                (error.is_timeout(), error.is_retryable()),
                (is_timeout, is_retryable),
                "{error}"
            );
        }
    }
}

#[test]
fn the_source_of_an_error_is_its_inner_cause() {
    let (mut client, channel) = client();
    let error = client.request(channel, QueueDeclare::new("q".repeat(256))).unwrap_err();
    let fault = error.source().unwrap();
    assert!(matches!(fault.downcast_ref(), Some(Fault::Encode(_))));
    assert!(matches!(fault.source().unwrap().downcast_ref(), Some(EncodeError::TooLong(_))));

    let error = Error::Auth(AuthError::NulInCredentials.into());
    assert_eq!(error.source().unwrap().downcast_ref(), Some(&AuthError::NulInCredentials));
    let error = Error::Transport(unplugged());
    assert_eq!(error.source().unwrap().downcast_ref(), Some(&Unplugged("eth0")));
    assert!(Error::Aborted.source().is_none());
}

#[test]
fn a_transport_error_stands_for_the_error_in_it() {
    fn crosses_threads_and_panics<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    crosses_threads_and_panics::<Error>();

    let cause = unplugged();
    assert_eq!(Error::Transport(cause.clone()).to_string(), "eth0 is unplugged");
    assert_eq!(cause.clone().downcast_ref(), Some(&Unplugged("eth0")));
    assert_eq!(cause.downcast_ref::<Fault>(), None);
    assert_eq!(cause, unplugged());
    assert_ne!(cause, TransportError::new(Unplugged("eth1")));
}

#[test]
fn a_failed_transport_gives_its_cause_to_all_that_was_outstanding() {
    let (mut client, channel) = client();
    let request = client.request(channel, QueueDeclare::new("q")).unwrap();
    let error = Error::Transport(unplugged());
    assert_eq!(client.handle_transport_error(unplugged()), Err(error.clone()));
    assert!(client.is_finished());
    let failed = ClientEvent::Failed { request, error: error.clone() };
    assert_eq!(client.receive(&mut &[][..], T0), Ok(Some(failed)));
    assert_eq!(client.receive(&mut &[][..], T0), Err(error));
}

#[test]
fn a_transport_that_fails_after_a_close_changes_nothing() {
    let (mut pair, ..) = pair();
    pair.client.close(T0);
    assert_eq!(pair.exchange().client.handle_transport_error(unplugged()), Ok(()));
}

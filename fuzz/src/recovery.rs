//! A recovering client against the test broker, with the connection cut at any point.

use std::time::Duration;

use amqp_sansio::recovery::{Credentials, Event, Policy, RecoveringClient};
use amqp_sansio::{ChannelId, Error};
use arbitrary::{Result, Unstructured};

use crate::script::{self, TAGS, pick};
use crate::site::{Site, client_config};

type Recovery = Site<RecoveringClient>;

pub fn recovery(data: &[u8]) -> Result<()> {
    let source = &mut Unstructured::new(data);
    let policy = Policy::new()
        .republish(source.arbitrary()?)
        .retry_first_connect(source.arbitrary()?)
        .enabled(source.choose_index(16)? != 15)
        .max_attempts(pick(source, &[None, None, None, Some(2)])?);
    let endpoints = vec![client_config(); source.int_in_range(1..=2)?];
    let mut site = Site::new(false);
    site.failing_dials = usize::from(source.choose_index(8)? == 7);
    site.join(RecoveringClient::new(endpoints, policy, 0, site.now).unwrap());
    site.flush();
    while !source.is_empty() && step(&mut site, source).is_ok() {}

    if come_back(&mut site) {
        site.parties[0].user.accounts.assert_settled();
        check_restoration(&mut site);
    }
    check_steps(&site.parties[0].steps);
    site.finish();
    Ok(())
}

fn client(site: &mut Recovery) -> &mut RecoveringClient {
    &mut site.parties[0].user.client
}

fn step(site: &mut Recovery, source: &mut Unstructured<'_>) -> Result<()> {
    let (choice, now) = (source.choose_index(64)?, site.now);
    match choice {
        51 => {
            let entities = client(site).entities();
            if let Ok(entity) = source.choose(&entities) {
                crate::trace(format_args!("user: forget {entity}"));
                client(site).forget(entity);
            }
        }
        52..=54 => site.cut(0, choice != 54),
        55..=57 => {
            let due = client(site).deadline().unwrap_or(now);
            site.tick(due.max(now));
        }
        58 => _ = come_back(site),
        59 => site.failing_dials = source.choose_index(4)?,
        60 => {
            let secret = pick(source, &["guest", "guest", "wrong"])?;
            let credentials = Credentials::new(secret).expires_in(script::pause(source)?);
            client(site).set_credentials(&credentials, now);
        }
        61 => {
            let user = &mut site.parties[0].user;
            let channels = Vec::from_iter(user.accounts.channels.iter().copied());
            let channel = script::recent(source, &channels)?.unwrap_or(ChannelId::CONNECTION);
            let tag = pick(source, &TAGS)?;
            crate::trace(format_args!("user: {channel:?} cancel {tag}"));
            if let Ok(Some(request)) = user.client.cancel(channel, tag.as_bytes()) {
                user.accounts.requested(request);
            }
        }
        62 if source.arbitrary()? => client(site).abort(Error::Aborted),
        62 => client(site).close(now),
        _ => site.step(source, 0)?,
    }
    Ok(())
}

/// Once the faults have ended, the client is soon either open or finished. Tells whether it is open.
fn come_back(site: &mut Recovery) -> bool {
    site.heal();
    let now = site.now;
    client(site).set_credentials(&Credentials::new("guest"), now);
    site.flush();
    let patience = site.now + Duration::from_secs(600);
    for _ in 0..2000 {
        if client(site).is_open() || client(site).is_finished() {
            break;
        }
        let due = client(site).deadline().expect("the client waits for nothing").max(site.now);
        assert!(due < patience, "the client does not come back");
        site.tick(due);
        site.flush();
    }
    let user = &site.parties[0].user;
    assert!(user.client.is_open() || user.client.is_finished(), "the client spins");
    for channel in user.accounts.channels.iter().filter(|_| user.client.is_open()) {
        assert_eq!(user.client.unconfirmed(*channel), user.accounts.unconfirmed(*channel));
    }
    user.client.is_open()
}

/// One more loss leaves the broker with the consumers that it had, unless the client says otherwise.
fn check_restoration(site: &mut Recovery) {
    let consumers =
        |site: &Recovery| site.model.queues().iter().map(|q| q.consumers).sum::<usize>();
    // A connection that the broker has yet to miss has consumers too.
    if site.model.connection_count() > 1 {
        return;
    }
    let (before, seen) = (consumers(site), site.parties[0].steps.len());
    let channels = site.parties[0].user.accounts.channels.clone();
    let was_whole = client(site).waiting().is_empty();
    site.cut(0, true);
    if come_back(site) {
        let party = &site.parties[0];
        let is_casualty =
            |step: &Event<'_>| matches!(step, Event::NotRestored { .. } | Event::Waiting { .. });
        if was_whole && !party.steps[seen..].iter().any(is_casualty) {
            assert_eq!(party.user.accounts.channels, channels);
            assert_eq!(consumers(site), before, "consumers were lost or revived");
        }
    }
}

/// `Lost` and `Recovered` alternate, and nothing follows `GaveUp`.
fn check_steps(steps: &[Event<'_>]) {
    let mut is_lost = false;
    for (index, step) in steps.iter().enumerate() {
        match step {
            Event::Lost(_) => assert!(!std::mem::replace(&mut is_lost, true), "{steps:?}"),
            Event::Recovered => assert!(std::mem::take(&mut is_lost), "{steps:?}"),
            Event::GaveUp => assert_eq!(index + 1, steps.len(), "{steps:?}"),
            _ => {}
        }
    }
}

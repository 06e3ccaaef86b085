//! Exchanges, their bindings, and routing.

use std::collections::{BTreeMap, BTreeSet};

use amqp_sansio::{ExchangeKind, Table, TableRef, Value};

use super::publishing::sorted;
use super::refusal::{Outcome, refuse};
use super::topic::Patterns;
use super::{Name, QueueId, VirtualHost};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Destination {
    Queue(QueueId),
    Exchange(Name),
}

/// A binding as its destination remembers it, to remove it when the destination goes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Inbound {
    pub(super) source: Name,
    pub(super) key: Name,
    /// The encoded arguments, sorted, since their order does not tell bindings apart.
    pub(super) arguments: Vec<u8>,
}

impl Inbound {
    pub(super) fn new(source: &[u8], key: &[u8], arguments: &Table<'_>) -> Self {
        Self {
            source: source.to_vec().into(),
            key: key.to_vec().into(),
            arguments: sorted(arguments.view()).view().as_bytes().to_vec(),
        }
    }
}

pub(super) struct Exchange {
    pub(super) kind: ExchangeKind,
    pub(super) durable: bool,
    pub(super) auto_delete: bool,
    pub(super) internal: bool,
    pub(super) alternate: Option<Name>,
    /// By key: each destination, with the arguments of its binding.
    pub(super) bindings: BTreeMap<Name, BTreeSet<(Destination, Vec<u8>)>>,
    patterns: Patterns,
    pub(super) inbound: BTreeSet<Inbound>,
}

pub(super) fn predeclared() -> BTreeMap<Name, Exchange> {
    use ExchangeKind::*;
    let standard = [
        ("amq.direct", Direct),
        ("amq.fanout", Fanout),
        ("amq.topic", Topic),
        ("amq.headers", Headers),
        ("amq.match", Headers),
    ];
    standard.into_iter().map(|(name, kind)| (name.into(), Exchange::new(kind))).collect()
}

pub(super) fn parse_kind(name: &[u8]) -> Option<ExchangeKind> {
    use ExchangeKind::*;
    [Direct, Fanout, Topic, Headers].into_iter().find(|kind| Name::from(*kind) == name)
}

impl Exchange {
    pub(super) fn new(kind: ExchangeKind) -> Self {
        Self {
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            alternate: None,
            bindings: BTreeMap::new(),
            patterns: Patterns::default(),
            inbound: BTreeSet::new(),
        }
    }

    pub(super) fn bind(&mut self, binding: &Inbound, destination: Destination) {
        if self.kind == ExchangeKind::Topic {
            self.patterns.insert(&binding.key);
        }
        self.bindings
            .entry(binding.key.clone())
            .or_default()
            .insert((destination, binding.arguments.clone()));
    }

    /// Tells whether there was such a binding.
    pub(super) fn unbind(&mut self, binding: &Inbound, destination: Destination) -> bool {
        let Some(bound) = self.bindings.get_mut(&binding.key) else { return false };
        let was_bound = bound.remove(&(destination, binding.arguments.clone()));
        if bound.is_empty() {
            self.bindings.remove(&binding.key);
            self.patterns.remove(&binding.key);
        }
        was_bound
    }

    fn for_each_match<'a>(
        &'a self,
        keys: &[&[u8]],
        headers: TableRef<'_>,
        mut each: impl FnMut(&'a Destination),
    ) {
        let all = self.bindings.values().flatten();
        let mut under =
            |key: &[u8]| self.bindings.get(key).into_iter().flatten().for_each(|(to, _)| each(to));
        match self.kind {
            ExchangeKind::Direct => keys.iter().for_each(|key| under(key)),
            ExchangeKind::Topic => {
                keys.iter().flat_map(|key| self.patterns.matching(key)).for_each(|key| under(key))
            }
            ExchangeKind::Headers => {
                let is_match = |arguments| {
                    TableRef::decode(arguments).is_ok_and(|wanted| headers_match(wanted, headers))
                };
                all.filter(|(_, arguments)| is_match(arguments)).for_each(|(to, _)| each(to));
            }
            _ => all.for_each(|(to, _)| each(to)),
        }
    }
}

/// Whether any condition will do, and whether keys that begin with `x-` are conditions.
pub(super) fn match_mode(arguments: TableRef<'_>) -> Outcome<(bool, bool)> {
    match arguments.get("x-match").map(Value::as_str) {
        None | Some(Some("all")) => Ok((false, false)),
        Some(Some("any")) => Ok((true, false)),
        Some(Some("all-with-x")) => Ok((false, true)),
        Some(Some("any-with-x")) => Ok((true, true)),
        _ => refuse!(
            PRECONDITION_FAILED,
            "Invalid x-match field value; expected all, any, all-with-x, or any-with-x"
        ),
    }
}

fn headers_match(wanted: TableRef<'_>, headers: TableRef<'_>) -> bool {
    let (any, with_x) = match_mode(wanted).unwrap_or_default();
    let conditions =
        wanted.iter().filter(|(key, _)| *key != "x-match" && (with_x || !key.starts_with(b"x-")));
    let mut met = conditions.map(|(key, wanted)| match (wanted, headers.get(key)) {
        (_, None) => false,
        (Value::Void, _) => true,
        (wanted, Some(value)) => same_value(wanted, value),
    });
    if any { met.any(|is_met| is_met) } else { met.all(|is_met| is_met) }
}

/// Widths do not matter, but a number never equals a string.
fn same_value(a: Value<'_>, b: Value<'_>) -> bool {
    let loosely = |value: Value<'_>| (value.as_i64(), value.as_f64());
    a == b
        || (loosely(a) != (None, None) && loosely(a) == loosely(b))
        || (a.as_bytes().is_some() && a.as_bytes() == b.as_bytes())
}

impl VirtualHost {
    /// Puts in `queues` each queue that a message reaches, once. A missing exchange routes nowhere.
    pub(super) fn route(
        &self,
        exchange: &[u8],
        keys: &[&[u8]],
        headers: TableRef<'_>,
        queues: &mut Vec<QueueId>,
    ) {
        queues.clear();
        let (mut next, mut onward, mut seen) = (Some(exchange), Vec::new(), BTreeSet::new());
        while let Some(name) = next {
            // As an alternate, the default exchange is just one with no bindings.
            if exchange.is_empty() {
                queues.extend(keys.iter().filter_map(|key| self.queues.get(*key)));
            } else if let Some(found) = self.exchanges.get(name) {
                let mut is_routed = false;
                let mut pass_to =
                    |to: &'_ Name| to.as_bytes() != exchange && seen.insert(to.clone());
                found.for_each_match(keys, headers, |destination| {
                    is_routed = true;
                    match destination {
                        Destination::Queue(queue) => queues.push(*queue),
                        Destination::Exchange(to) => {
                            onward.extend(pass_to(to).then_some(to.as_bytes()))
                        }
                    }
                });
                onward.extend(
                    found
                        .alternate
                        .as_ref()
                        .filter(|to| !is_routed && pass_to(to))
                        .map(Name::as_bytes),
                );
            }
            next = onward.pop();
        }
        queues.sort_unstable();
        queues.dedup();
    }
}

//! Turns OSV's events, which come in any order, into spans of affected versions.

use crate::version::compare;
use rackshare_findings::Manager;
use std::cmp::Ordering;

/// In `introduced`, it comes before every version.
pub(crate) const BEGINNING: &str = "0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum End {
    Open,
    Fixed,
    LastAffected,
    /// The range says nothing from here on.
    Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span<Text> {
    pub(crate) introduced: Text,
    pub(crate) end: End,
    /// Empty if the end is open.
    pub(crate) until: Text,
}

impl<Text> Span<Text> {
    pub(crate) fn map<'a, New>(&'a self, mut convert: impl FnMut(&'a Text) -> New) -> Span<New> {
        Span { introduced: convert(&self.introduced), end: self.end, until: convert(&self.until) }
    }
}

impl Span<&str> {
    /// `against` says how the version compares with a bound.
    pub(crate) fn holds(&self, against: impl Fn(&str) -> Ordering) -> bool {
        let is_before_end = match self.end {
            End::Open => true,
            End::Fixed | End::Limit => against(self.until).is_lt(),
            End::LastAffected => against(self.until).is_le(),
        };
        is_before_end && (self.introduced == BEGINNING || against(self.introduced).is_ge())
    }
}

/// An event is a version, with the end that it is, or None where a span begins.
pub(crate) fn spans(manager: Manager, mut events: Vec<(&str, Option<End>)>) -> Vec<Span<&str>> {
    let order = |a: &str, b: &str| (a != BEGINNING).cmp(&(b != BEGINNING)).then_with(|| compare(manager, a, b));
    let limits: Vec<&str> = events.extract_if(.., |event| event.1 == Some(End::Limit)).map(|event| event.0).collect();
    if !events.is_empty() && events.iter().all(|event| event.1.is_some()) {
        events.push((BEGINNING, None));
    }
    events.sort_by(|a, b| order(a.0, b.0));

    let (mut spans, mut open) = (Vec::new(), None);
    for same in events.chunk_by(|a, b| order(a.0, b.0).is_eq()) {
        let find = |end| same.iter().find(|event| event.1 == end).map(|event| event.0);
        match (open, find(Some(End::Fixed))) {
            (Some(introduced), Some(until)) => {
                spans.push(Span { introduced, end: End::Fixed, until });
                open = find(None);
            }
            // Fixed where it begins, which is how Alpine says that a release never had it.
            (None, Some(_)) => {}
            (_, None) => open = open.or(find(None)),
        }
        if let (Some(introduced), Some(until)) = (open, find(Some(End::LastAffected))) {
            spans.push(Span { introduced, end: End::LastAffected, until });
            open = None;
        }
    }
    spans.extend(open.map(|introduced| Span { introduced, end: End::Open, until: "" }));

    if let Some(limit) = limits.iter().copied().max_by(|a, b| order(a, b)).filter(|_| !limits.contains(&"*")) {
        for span in spans.iter_mut().filter(|span| span.holds(|bound| order(limit, bound))) {
            (span.end, span.until) = (End::Limit, limit);
        }
        spans.retain(|span| order(span.introduced, limit).is_lt());
    }
    spans
}

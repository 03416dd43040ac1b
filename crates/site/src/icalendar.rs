//! A caller's leases, and maintenance, as an iCalendar feed (RFC 5545).

use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::LeasePhase;
use rackshare_core::{Actor, State};
use uuid::Uuid;

/// The most octets on a line, without its ending.
const WIDTH: usize = 75;

struct Feed(String);

fn text(value: &str) -> String {
    value.replace('\\', "\\\\").replace(';', "\\;").replace(',', "\\,").replace('\n', "\\n")
}

fn time(instant: Timestamp) -> String {
    instant.strftime("%Y%m%dT%H%M%SZ").to_string()
}

impl Feed {
    fn line(&mut self, name: &str, value: &str) {
        let line = format!("{name}:{value}");
        let (mut rest, mut width) = (line.as_str(), WIDTH);
        while rest.len() > width {
            let (part, more) = rest.split_at(rest.floor_char_boundary(width));
            self.0.extend([part, "\r\n "]);
            (rest, width) = (more, WIDTH - 1);
        }
        self.0.extend([rest, "\r\n"]);
    }

    fn event(&mut self, id: Uuid, [now, start, end]: [Timestamp; 3], summary: &str, description: &str) {
        self.line("BEGIN", "VEVENT");
        self.line("UID", &id.to_string());
        [("DTSTAMP", now), ("DTSTART", start), ("DTEND", end)]
            .into_iter()
            .for_each(|(name, at)| self.line(name, &time(at)));
        self.line("SUMMARY", &text(summary));
        self.line("DESCRIPTION", &text(description));
        self.line("END", "VEVENT");
    }
}

pub(crate) fn feed(state: &State, actor: &Actor, now: Timestamp) -> String {
    let mut feed = Feed(String::new());
    for (name, value) in [
        ("BEGIN", "VCALENDAR"),
        ("VERSION", "2.0"),
        ("PRODID", "-//Rackshare//Leases//EN"),
        ("X-WR-CALNAME", "Rackshare"),
    ] {
        feed.line(name, value);
    }
    for lease in state.leases.iter().filter(|lease| lease.phase != LeasePhase::Ended && actor.acts_in(lease.project)) {
        let nodes: Vec<_> = lease.nodes().map(|node| node.name.as_str()).collect();
        let held: Vec<_> = nodes.iter().copied().chain(lease.resources().map(|(_, unit)| unit.name.as_str())).collect();
        let size = match nodes[..] {
            [] => String::new(),
            [only] => format!(" ({only})"),
            _ => format!(" ({} nodes)", nodes.len()),
        };
        let summary = format!("{}/{}{size}", lease.project_name, lease.name);
        feed.event(lease.id.0, [now, lease.start, lease.end], &summary, &held.join(", "));
    }
    for window in state.maintenance.iter() {
        // An event needs an end, so one that has none is shown up to the next day.
        let end = window.end.unwrap_or(now.max(window.start) + SignedDuration::from_hours(24));
        let summary = format!(
            "Maintenance of {}{}",
            state.nodes[window.node].name,
            if window.end.is_none() { ", until further notice" } else { "" }
        );
        feed.event(window.id.0, [now, window.start, end], &summary, &window.reason);
    }
    feed.line("END", "VCALENDAR");
    feed.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_and_long_lines_fold_between_characters() {
        let mut feed = Feed(String::new());
        feed.line("DESCRIPTION", &text(&"é;a,b\\".repeat(30)));
        assert!(feed.0.split("\r\n").all(|line| line.len() <= WIDTH));
        assert_eq!(feed.0.replace("\r\n ", ""), format!("DESCRIPTION:{}\r\n", r"é\;a\,b\\".repeat(30)));
    }
}

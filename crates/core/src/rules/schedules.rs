//! From weekly hours in a time zone, and their exceptions, to stretches of time.

use crate::model::{Offer, Weekly};
use crate::refusal::{Result, quoted, refuse};
use crate::request::Window;
use crate::{Span, Txn};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

const DAY: i64 = 86_400;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MOST_HOURS: usize = 14;
const MOST_EXCEPTIONS: usize = 500;
/// They are stored again with each change to their offer.
const MOST_STRETCHES: usize = 4000;
const MOST_STRETCHES_OF_A_PROJECT: usize = 50_000;
const LONGEST_RECURRING_DAYS: i64 = 5 * 366;

/// Some days of the week, counted from Monday, and the seconds from each one's midnight.
struct Hours {
    days: Vec<i64>,
    time: Span,
}

fn days(text: &str) -> Option<Vec<i64>> {
    let day = |word: &str| (0..).zip(DAYS).find(|(_, day)| word.len() >= 3 && day.starts_with(word)).map(|(n, _)| n);
    let (first, last) = match text {
        "daily" => (0, 6),
        "weekdays" => (0, 4),
        "weekends" => (5, 6),
        _ => {
            text.split_once('-').map_or_else(|| day(text).zip(day(text)), |(first, last)| day(first).zip(day(last)))?
        }
    };
    Some((0..=(last - first + 7) % 7).map(|n| (first + n) % 7).collect())
}

fn time_of_day(text: &str) -> Option<i64> {
    let (hour, minute) = text.split_once(':')?;
    let (hour, minute) = (i64::from(hour.parse::<u8>().ok()?), i64::from(minute.parse::<u8>().ok()?));
    Some(hour * 3600 + minute * 60).filter(|second| minute < 60 && *second <= DAY)
}

/// Like `mon-fri 19:00-07:00` or `sat,sun`. An end that is not after the start is on the next day.
fn hours(text: &str) -> Option<Hours> {
    let text = text.trim().to_lowercase();
    let (list, time) = text.split_once(' ').unwrap_or((&text, "00:00-24:00"));
    let (start, end) = time.trim().split_once('-')?;
    let (start, end) = (time_of_day(start).filter(|start| *start < DAY)?, time_of_day(end)?);
    let days = list.split(',').map(days).collect::<Option<Vec<_>>>()?.concat();
    Some(Hours { days, time: Span { start, end: if end <= start { end + DAY } else { end } } })
}

/// Where a clock change skips a time or repeats it, the reading that lends less is taken.
fn stretches(all: &[Hours], zone: &TimeZone, within: Span) -> Vec<Span> {
    // These seconds are the wall clock's, counted as if it were UTC. The first day of 1970 was a Thursday.
    let on_the_clock = (within.start / DAY - 3..within.end / DAY + 3).flat_map(|day| {
        let today = all.iter().filter(move |hours| hours.days.contains(&(day + 3).rem_euclid(7)));
        today.map(move |hours| hours.time.moved_to(day * DAY + hours.time.start))
    });
    let read =
        |second| Some(zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(Timestamp::from_second(second).ok()?)));
    let real = |span: Span| Some(Span::between(read(span.start)?.later().ok()?, read(span.end)?.earlier().ok()?));
    Span::merged(Span::merged(on_the_clock).into_iter().filter_map(real).filter_map(|span| span.shared_with(within)))
}

impl Txn<'_> {
    fn zone(&self, name: &str) -> Result<TimeZone> {
        match self.zones.and_then(|zones| zones.get(name).ok()).filter(|zone| !zone.is_unknown()) {
            Some(zone) => Ok(zone),
            None if name.eq_ignore_ascii_case("utc") => Ok(TimeZone::UTC),
            None => refuse!(Invalid, "the site knows no time zone {}; write it like Europe/Paris", quoted(name)),
        }
    }

    /// Adds exceptions, and works out the stretches afresh.
    pub(super) fn work_out_schedule(&self, offer: &mut Offer, except: &[Window]) -> Result<()> {
        let schedule = &mut offer.schedule;
        if except.iter().any(|window| window.end <= window.start) {
            refuse!(Invalid, "an exception must end after its start");
        }
        let further = except.iter().map(|window| Span::between(window.start, window.end));
        let ahead = schedule.except.iter().copied().chain(further).filter(|span| self.now.as_second() < span.end);
        schedule.except = Span::merged(ahead);
        if schedule.except.len() > MOST_EXCEPTIONS {
            refuse!(Invalid, "an offer has at most {MOST_EXCEPTIONS} exceptions");
        }
        let whole = Span::between(schedule.start, schedule.end);
        let all = schedule.weekly.as_ref().map_or(Ok(vec![whole]), |weekly| self.recurring(weekly, whole))?;
        schedule.stretches = all.into_iter().flat_map(|stretch| stretch.without(&schedule.except)).collect();
        if schedule.after(self.now.as_second()).is_empty() {
            refuse!(Invalid, "its hours and exceptions leave no time between its start and its end");
        }
        let others = self.offers_by(offer.project).filter(|other| other.id != offer.id);
        let (own, others) =
            (schedule.stretches.len(), others.map(|other| other.schedule.stretches.len()).sum::<usize>());
        if own > MOST_STRETCHES || own + others > MOST_STRETCHES_OF_A_PROJECT {
            refuse!(
                Invalid,
                "that comes to {own} stretches of time; an offer has at most {MOST_STRETCHES}, and a project's offers \
                 {MOST_STRETCHES_OF_A_PROJECT} together, so end it sooner"
            );
        }
        Ok(())
    }

    fn recurring(&self, weekly: &Weekly, whole: Span) -> Result<Vec<Span>> {
        if weekly.hours.len() > MOST_HOURS || whole.length() > LONGEST_RECURRING_DAYS * DAY {
            refuse!(Invalid, "a recurring offer has at most {MOST_HOURS} sets of hours, and lasts at most five years");
        }
        let parsed = |text: &String| match Some(text).filter(|text| text.len() <= 100).and_then(|text| hours(text)) {
            Some(hours) => Ok(hours),
            None => refuse!(
                Invalid,
                "{} is not a time of the week; write it like 'mon-fri 19:00-07:00', 'sat,sun' or 'daily 00:00-06:00'",
                quoted(text)
            ),
        };
        let all: Vec<_> = weekly.hours.iter().map(parsed).collect::<Result<_>>()?;
        Ok(stretches(&all, &self.zone(&weekly.zone)?, whole))
    }
}

//! Times, durations and sizes, as flags take them.

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Span, SpanRelativeTo, Timestamp};
use std::str::FromStr;
use std::time::Duration;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadValue {
    #[error("write a duration like 90s, 90m, 4h, 7d or 1h30m")]
    Duration,
    #[error("that is too long; the most is {0}")]
    TooLong(&'static str),
    #[error("write a time like now, +2h, \"2027-03-01 09:00\" (in your time zone) or 2027-03-01T09:00:00Z")]
    Time,
    #[error("write a size like 512M, 20G or 1T")]
    Size,
}

/// Like `90m`, `4h`, `7d` or `1h30m`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, BadValue> {
    let span: Span = text.parse().map_err(|_| BadValue::Duration)?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| BadValue::Duration)?;
    signed.try_into().map_err(|_| BadValue::Duration)
}

pub(crate) fn parse_seconds(text: &str) -> Result<u32, BadValue> {
    parse_duration(text)?.as_secs().try_into().map_err(|_| BadValue::TooLong("49710d"))
}

pub(crate) fn parse_milliseconds(text: &str) -> Result<u32, BadValue> {
    parse_duration(text)?.as_millis().try_into().map_err(|_| BadValue::TooLong("49d"))
}

/// A bare `G` is a GiB, as it is to `qemu-img`.
pub(crate) fn parse_size(text: &str) -> Result<u64, BadValue> {
    let binary = if text.to_lowercase().ends_with(['k', 'm', 'g', 't']) { "iB" } else { "" };
    format!("{text}{binary}").parse::<bytesize::ByteSize>().map(|size| size.0).map_err(|_| BadValue::Size)
}

pub(crate) fn parse_percent(text: &str) -> Result<u8, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| *percent <= 100)
        .ok_or("write a whole percentage, like 25 or 25%")
}

pub(crate) fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

/// One of the API's closed sets of words, which help and completion then list.
pub(crate) fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum When {
    Now,
    After(Duration),
    Before(Duration),
    Local(DateTime),
    At(Timestamp),
}

impl FromStr for When {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("now") {
            Ok(Self::Now)
        } else if let Some(duration) = text.strip_prefix('+') {
            parse_duration(duration).map(Self::After)
        } else if let Some(duration) = text.strip_prefix('-') {
            parse_duration(duration).map(Self::Before)
        } else if text.contains('[') {
            // A local time would be read with its named zone ignored.
            Err(BadValue::Time)
        } else {
            text.parse().map(Self::At).or_else(|_| text.parse().map(Self::Local)).map_err(|_| BadValue::Time)
        }
    }
}

impl When {
    pub(crate) fn resolve(self, now: Timestamp) -> Result<Timestamp> {
        match self {
            Self::Now => Ok(now),
            Self::After(duration) => now.checked_add(duration).context("that time is too far ahead"),
            Self::Before(duration) => now.checked_sub(duration).context("that time is too long ago"),
            Self::Local(time) => in_zone(time, &own_zone()?),
            Self::At(time) => Ok(time),
        }
    }

    /// With a local time in another zone than the user's.
    pub(crate) fn resolve_in(self, now: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
        if let Self::Local(time) = self { in_zone(time, zone) } else { self.resolve(now) }
    }

    /// For a start. The site's own clock says when now is.
    pub(crate) fn unless_now(self, now: Timestamp) -> Result<Option<Timestamp>> {
        (self != Self::Now).then(|| self.resolve(now)).transpose()
    }
}

// The time that a report is about.
#[derive(clap::Args, Debug)]
pub(crate) struct Period {
    /// The period's start; -7d is a week ago
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, visible_alias = "start")]
    from: Option<When>,
    /// Its end
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, visible_alias = "end")]
    to: Option<When>,
}

impl Period {
    pub(crate) fn resolve(&self) -> Result<[Option<Timestamp>; 2]> {
        let now = Timestamp::now();
        let [from, to] = [self.from, self.to].map(|when| when.map(|when| when.resolve(now)).transpose());
        Ok([from?, to?])
    }
}

/// A machine with no zone set is on UTC, but a zone that was asked for must not silently become UTC.
pub(crate) fn own_zone() -> Result<TimeZone> {
    match std::env::var("TZ") {
        Ok(name) => TimeZone::try_system().ok().with_context(|| {
            format!("the time zone TZ={name} is not known here; correct it, install tzdata, or give an offset")
        }),
        Err(_) => Ok(TimeZone::system()),
    }
}

fn in_zone(time: DateTime, zone: &TimeZone) -> Result<Timestamp> {
    let name = zone.iana_name().unwrap_or("your time zone");
    let instant = zone.to_ambiguous_timestamp(time);
    match instant.offset() {
        AmbiguousOffset::Unambiguous { .. } => Ok(instant.unambiguous()?),
        AmbiguousOffset::Gap { .. } => bail!(
            "{time} does not exist in {name}: it is skipped by a clock change (daylight saving time); choose another"
        ),
        AmbiguousOffset::Fold { before, after } => bail!(
            "{time} is ambiguous in {name}: a clock change (daylight saving time) makes it happen twice; write {} or {}",
            before.to_timestamp(time)?.display_with_offset(before),
            after.to_timestamp(time)?.display_with_offset(after),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, seconds) in [("90m", 5400), ("4h", 14_400), ("7d", 604_800), ("1h30m", 5400), ("1w", 604_800)] {
            assert_eq!(parse_seconds(text), Ok(seconds), "{text}");
        }
        for text in ["", "5", "-1h", "1mo", "1y", "soon"] {
            assert_eq!(parse_duration(text), Err(BadValue::Duration), "{text}");
        }
        assert!(matches!(parse_seconds("50000d"), Err(BadValue::TooLong(_))));
    }

    #[test]
    fn sizes() {
        assert_eq!(parse_size("20G"), Ok(20 << 30));
        assert_eq!(parse_size("512MiB"), Ok(512 << 20));
        assert_eq!(parse_size("1GB"), Ok(1_000_000_000));
        assert_eq!(parse_size("big"), Err(BadValue::Size));
    }

    #[test]
    fn times() {
        let now: Timestamp = "2027-03-01T07:00:00Z".parse().unwrap();
        for text in ["+2h", "2027-03-01T09:00:00Z", "2027-03-01T11:00:00+02:00", "2027-03-01 04:00-05:00"] {
            assert_eq!(text.parse::<When>().unwrap().resolve(now).unwrap().to_string(), "2027-03-01T09:00:00Z");
        }
        for text in ["2h", "tomorrow", "01/03/2027", "2027-02-30 09:00", "2027-03-01T09:00[Asia/Tokyo]"] {
            assert_eq!(text.parse::<When>(), Err(BadValue::Time), "{text}");
        }
    }

    #[test]
    fn a_local_time_at_a_clock_change_is_refused() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let read = |text: &str| in_zone(text.parse().unwrap(), &zone).map_err(|error| error.to_string());
        assert_eq!(read("2027-03-01 09:00").unwrap().to_string(), "2027-03-01T08:00:00Z");
        assert!(read("2027-03-28 02:30").unwrap_err().contains("skipped"));
        assert!(read("2027-10-31 02:30").unwrap_err().contains("02:30:00+02:00 or 2027-10-31T02:30:00+01:00"));
    }
}

//! Durations and amounts, as people write them in a file.

use jiff::{Span, SpanRelativeTo};
use rackshare_core::Credits;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use std::fmt;

/// Written like `90s`, `5m`, `4h` or `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Seconds(pub u32);

impl Seconds {
    pub const fn minutes(count: u32) -> Self {
        Self(count * 60)
    }

    pub const fn hours(count: u32) -> Self {
        Self::minutes(count * 60)
    }

    pub const fn days(count: u32) -> Self {
        Self::hours(count * 24)
    }

    pub fn get(self) -> i64 {
        self.0.into()
    }
}

impl TryFrom<String> for Seconds {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let span = if text == "0" { Ok(Span::new()) } else { text.parse::<Span>() };
        let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())).ok();
        let seconds = duration.and_then(|duration| duration.as_secs().try_into().ok());
        seconds.map(Self).ok_or_else(|| format!("{text:?} is not a duration; write it like 90s, 5m, 4h or 7d"))
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
        let whole = units.into_iter().find(|(size, _)| self.0 >= *size && self.0.is_multiple_of(*size));
        let (size, unit) = whole.unwrap_or((1, 's'));
        write!(f, "{}{unit}", self.0 / size)
    }
}

/// For `deserialize_with`: credits as a number or a string, and not negative.
pub fn amount<'de, D: Deserializer<'de>>(from: D) -> Result<Credits, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected an amount of credits, like 12 or 0.25")]
    enum Written {
        Number(f64),
        Text(String),
    }
    let text = match Written::deserialize(from)? {
        Written::Number(number) => number.to_string(),
        Written::Text(text) => text,
    };
    match text.parse().map_err(D::Error::custom)? {
        credits if (Credits::ZERO..=Credits::MOST).contains(&credits) => Ok(credits),
        _ => Err(D::Error::custom(format!("an amount is from 0 to {} credits", Credits::MOST))),
    }
}

pub fn optional_amount<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Credits>, D::Error> {
    amount(from).map(Some)
}

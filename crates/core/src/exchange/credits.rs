//! Amounts of credit: integers, written as decimal strings.

use crate::refusal::{Result, quoted, refuse};
use serde::{Deserialize, Serialize};

const ONE: i64 = 1_000_000;

/// Millionths of a credit. Sums saturate, at more than anybody can have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, description = "A decimal number of credits with at most six places, like \"12.5\".")]
pub struct Credits(pub i64);

impl Credits {
    pub const ZERO: Self = Self(0);
    /// In all of a site's accounts together.
    pub const MOST: Self = Self::whole(1_000_000_000_000);
    pub const HIGHEST_PRICE: Self = Self::whole(1_000_000_000);

    pub const fn whole(credits: i64) -> Self {
        Self(credits * ONE)
    }

    /// Rounds toward zero.
    pub fn share(self, part: i64, whole: i64) -> Self {
        Self((i128::from(self.0) * i128::from(part) / i128::from(whole)).try_into().unwrap_or(i64::MAX))
    }

    /// What one node costs for so long, at this price an hour.
    pub fn rent(self, seconds: i64) -> Self {
        self.share(seconds, 3600)
    }

    pub fn times(self, count: usize) -> Self {
        Self(self.0.saturating_mul(count.try_into().unwrap_or(i64::MAX)))
    }

    pub fn checked_price(self) -> Result<Self> {
        if !(Self::ZERO..=Self::HIGHEST_PRICE).contains(&self) {
            refuse!(Invalid, "a price is from 0 to {} credits for a node and an hour", Self::HIGHEST_PRICE);
        }
        Ok(self)
    }

    pub(crate) fn checked_amount(self) -> Result<Self> {
        if self <= Self::ZERO || self > Self::MOST {
            refuse!(Invalid, "an amount is more than 0 and at most {} credits", Self::MOST);
        }
        Ok(self)
    }
}

impl std::ops::Add for Credits {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::ops::AddAssign for Credits {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::ops::Sub for Credits {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::ops::Neg for Credits {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl std::iter::Sum for Credits {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, std::ops::Add::add)
    }
}

impl std::fmt::Display for Credits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let text = format!("{sign}{}.{:06}", (self.0 / ONE).abs(), (self.0 % ONE).abs());
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl std::str::FromStr for Credits {
    type Err = crate::Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let (sign, number) = text.strip_prefix('-').map_or((1, text), |number| (-1, number));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let is_decimal = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        let places = fraction.trim_end_matches('0');
        if !is_decimal || whole.len() + fraction.len() == 0 || places.len() > 6 {
            refuse!(Invalid, "{} is not an amount; write it like 12 or 0.25, with at most six places", quoted(text));
        }
        match format!("{whole}{places:0<6}").parse::<i64>() {
            Ok(millionths) => Ok(Self(sign * millionths)),
            Err(_) => refuse!(Invalid, "{} is too much; a site has at most {} credits", quoted(text), Self::MOST),
        }
    }
}

impl TryFrom<String> for Credits {
    type Error = crate::Refusal;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Credits> for String {
    fn from(amount: Credits) -> Self {
        amount.to_string()
    }
}

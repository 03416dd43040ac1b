//! The order of versions, as each package manager has it. Any two texts compare, even those that it would refuse.

mod apk;
mod dpkg;
mod rpm;

use rackshare_findings::Manager;
use std::cmp::Ordering;

pub fn compare(manager: Manager, a: &str, b: &str) -> Ordering {
    match manager {
        Manager::Dpkg => dpkg::compare(a, b),
        Manager::Rpm => rpm::compare(a, b),
        Manager::Apk => apk::compare(a, b),
    }
}

/// The epoch, which is empty if there is none, and the rest.
pub fn split_epoch(version: &str) -> (&str, &str) {
    let split = version.split_once(':').filter(|(epoch, _)| epoch.bytes().all(|byte| byte.is_ascii_digit()));
    split.unwrap_or(("", version))
}

/// A number of any length. No digits at all are zero.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Number<'a> {
    length: usize,
    digits: &'a [u8],
}

impl<'a> Number<'a> {
    fn of(mut digits: &'a [u8]) -> Self {
        take(&mut digits, |byte| *byte == b'0');
        Self { length: digits.len(), digits }
    }

    fn take(text: &mut &'a [u8]) -> Self {
        Self::of(take(text, u8::is_ascii_digit))
    }
}

fn take<'a>(text: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (run, rest) = text.split_at(text.iter().take_while(|byte| belongs(byte)).count());
    *text = rest;
    run
}

/// Compares token by token, until both have given their `last`.
fn by_tokens<T: Ord>(mut a: impl FnMut() -> T, mut b: impl FnMut() -> T, last: impl Fn(&T) -> bool) -> Ordering {
    loop {
        let token = a();
        let order = token.cmp(&b());
        if order.is_ne() || last(&token) {
            return order;
        }
    }
}

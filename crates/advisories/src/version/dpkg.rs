//! `[epoch:]upstream[-revision]`, of deb-version(7).

use super::{Number, split_epoch, take};
use std::cmp::Ordering;

pub(super) fn compare(a: &str, b: &str) -> Ordering {
    let (a, b) = (parts(a), parts(b));
    a.0.cmp(&b.0).then_with(|| compare_part(a.1, b.1)).then_with(|| compare_part(a.2, b.2))
}

fn parts(version: &str) -> (Number<'_>, &[u8], &[u8]) {
    let (epoch, rest) = split_epoch(version);
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    (Number::of(epoch.as_bytes()), upstream.as_bytes(), revision.as_bytes())
}

/// A tilde comes before the end, and letters before all other signs.
fn weights(text: &[u8]) -> impl Iterator<Item = i16> {
    let weight = |&byte: &u8| match byte {
        b'~' => -1,
        _ if byte.is_ascii_alphabetic() => i16::from(byte),
        _ => i16::from(byte) + 256,
    };
    text.iter().map(weight).chain([0])
}

fn compare_part<'a>(mut a: &'a [u8], mut b: &'a [u8]) -> Ordering {
    while !a.is_empty() || !b.is_empty() {
        let [text_a, text_b] = [&mut a, &mut b].map(|part| take(part, |byte| !byte.is_ascii_digit()));
        let order = weights(text_a).cmp(weights(text_b)).then_with(|| Number::take(&mut a).cmp(&Number::take(&mut b)));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

//! `[epoch:]version[-release]`, of rpm-version(7).

use super::{Number, by_tokens, split_epoch, take};
use std::cmp::Ordering;

/// In rising order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Token<'a> {
    Tilde,
    End,
    Caret,
    Letters(&'a [u8]),
    Number(Number<'a>),
}

pub(super) fn compare(a: &str, b: &str) -> Ordering {
    let (a, b) = (parts(a), parts(b));
    a.0.cmp(&b.0).then_with(|| compare_part(a.1, b.1)).then_with(|| match (a.2, b.2) {
        (Some(a), Some(b)) => compare_part(a, b),
        (a, b) => a.is_some().cmp(&b.is_some()),
    })
}

fn parts(version: &str) -> (Number<'_>, &str, Option<&str>) {
    let (epoch, rest) = split_epoch(version);
    let (version, release) = rest.rsplit_once('-').map_or((rest, None), |(version, release)| (version, Some(release)));
    (Number::of(epoch.as_bytes()), version, release)
}

fn compare_part(a: &str, b: &str) -> Ordering {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    by_tokens(|| next(&mut a), || next(&mut b), |token| *token == Token::End)
}

fn next<'a>(text: &mut &'a [u8]) -> Token<'a> {
    take(text, |byte| !byte.is_ascii_alphanumeric() && !b"~^".contains(byte));
    match *text {
        [] => Token::End,
        [sign @ (b'~' | b'^'), rest @ ..] => {
            *text = rest;
            if *sign == b'~' { Token::Tilde } else { Token::Caret }
        }
        [b'0'..=b'9', ..] => Token::Number(Number::take(text)),
        _ => Token::Letters(take(text, u8::is_ascii_alphabetic)),
    }
}

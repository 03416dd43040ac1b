//! `number{.number}[letter]{_suffix[number]}[~hash][-rnumber]`, of apk-package(5).
//!
//! Alpine's advisories also hold versions such as `6.6.2p1`, so the order of the parts is not enforced.

use super::{Number, by_tokens, take};
use std::cmp::Ordering;

const BEFORE_RELEASE: [&[u8]; 4] = [b"alpha", b"beta", b"pre", b"rc"];
const AFTER_RELEASE: [&[u8]; 5] = [b"cvs", b"svn", b"git", b"hg", b"p"];

/// In rising order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Token<'a> {
    /// Nothing after it counts.
    Invalid,
    Before(usize, Option<Number<'a>>),
    End,
    Revision(Number<'a>),
    Hash(&'a [u8]),
    After(usize, Option<Number<'a>>),
    /// No digits where a number is due.
    Missing,
    Letter(u8),
    /// Digits after a dot that begin with a zero compare as text.
    Fraction(&'a [u8]),
    Number(Number<'a>),
}

pub(super) fn compare(a: &str, b: &str) -> Ordering {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    let first = Number::take(&mut a).cmp(&Number::take(&mut b));
    first.then_with(|| by_tokens(|| next(&mut a), || next(&mut b), |it| matches!(it, Token::End | Token::Invalid)))
}

fn next<'a>(text: &mut &'a [u8]) -> Token<'a> {
    if text.first().is_some_and(u8::is_ascii_digit) {
        return Token::Number(Number::take(text));
    }
    match text.split_off_first() {
        None => Token::End,
        Some(b'.') => match take(text, u8::is_ascii_digit) {
            [] => Token::Missing,
            digits @ [b'0', ..] => Token::Fraction(digits),
            digits => Token::Number(Number::of(digits)),
        },
        Some(letter @ b'a'..=b'z') => Token::Letter(*letter),
        Some(b'_') => suffix(text),
        Some(b'~') => Token::Hash(take(text, u8::is_ascii_hexdigit)),
        Some(b'-') if take(text, u8::is_ascii_lowercase) == b"r" => Token::Revision(Number::take(text)),
        Some(_) => Token::Invalid,
    }
}

fn suffix<'a>(text: &mut &'a [u8]) -> Token<'a> {
    let word = take(text, u8::is_ascii_lowercase);
    let number = text.first().is_some_and(u8::is_ascii_digit).then(|| Number::take(text));
    let rank = |words: &[&[u8]]| words.iter().position(|known| *known == word);
    match (rank(&BEFORE_RELEASE), rank(&AFTER_RELEASE)) {
        (Some(rank), _) => Token::Before(rank, number),
        (_, Some(rank)) => Token::After(rank, number),
        _ => Token::Invalid,
    }
}

//! Versions and patterns.

use std::cmp::Ordering;

/// Runs of digits compare as numbers and beat letters, and punctuation only parts them, as in RPM.
pub(crate) fn compare_versions(a: &str, b: &str) -> Ordering {
    fn runs(version: &str) -> impl Iterator<Item = (bool, usize, &[u8])> {
        let kind = |c: &u8| (c.is_ascii_digit(), c.is_ascii_alphabetic());
        let runs = version.as_bytes().chunk_by(move |a, b| kind(a) == kind(b));
        runs.filter(|run| run[0].is_ascii_alphanumeric()).map(|run| {
            let digits = &run[run.iter().take_while(|&&c| c == b'0').count()..];
            if run[0].is_ascii_digit() { (true, digits.len(), digits) } else { (false, 0, run) }
        })
    }
    runs(a).cmp(runs(b))
}

/// What follows each occurrence.
pub(crate) fn after_each<'b, const N: usize>(bytes: &'b [u8], sought: &[u8; N]) -> impl Iterator<Item = &'b [u8]> {
    bytes.windows(N).enumerate().filter(move |(_, window)| window == sought).map(|(at, _)| &bytes[at + N..])
}

/// With `*`, `?` and `[0-9A]`, as in `modules.alias`.
pub(crate) fn matches_glob(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.as_bytes(), text.as_bytes());
    let mut after_star: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, after_star) = (rest, Some((rest, text)));
            continue;
        }
        let Some((&next, more)) = text.split_first() else { return pattern.is_empty() };
        if let Some(rest) = past(pattern, next) {
            (pattern, text) = (rest, more);
        } else if let Some((rest, [_, more @ ..])) = after_star {
            (pattern, text, after_star) = (rest, more, Some((rest, more)));
        } else {
            return false;
        }
    }
}

/// The rest of the pattern, if it starts with something that matches `c`.
fn past(pattern: &[u8], c: u8) -> Option<&[u8]> {
    let (&first, rest) = pattern.split_first()?;
    if first != b'[' {
        return (first == c || first == b'?').then_some(rest);
    }
    let set = &rest[..rest.iter().position(|&c| c == b']')?];
    let in_range = set.windows(3).any(|range| range[1] == b'-' && (range[0]..=range[2]).contains(&c));
    (in_range || c != b'-' && set.contains(&c)).then_some(&rest[set.len() + 1..])
}

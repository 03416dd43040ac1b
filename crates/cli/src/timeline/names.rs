//! Node names in the order that people count in, and many of them in few characters.

fn stem_and_number(name: &str) -> (&str, Option<u64>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name[stem.len()..].parse().ok())
}

/// A key by which n2 comes before n10.
pub(super) fn counting_order(name: &str) -> Vec<(String, Option<u64>)> {
    let letters: Vec<_> = name.chars().collect();
    let pieces = letters.chunk_by(|a, b| !a.is_ascii_digit() || b.is_ascii_digit()).map(String::from_iter);
    pieces.map(|piece| (stem_and_number(&piece).0.into(), stem_and_number(&piece).1)).collect()
}

/// Like `n1..n4,n7`, from names in counting order.
pub(super) fn abridged(names: &[&str]) -> String {
    let follows = |a: &&str, b: &&str| match (stem_and_number(a), stem_and_number(b)) {
        ((stem, Some(a)), (other, Some(b))) => stem == other && a.checked_add(1) == Some(b),
        _ => false,
    };
    let run = |run: &[&str]| if let [first, _, .., last] = run { format!("{first}..{last}") } else { run.join(",") };
    names.chunk_by(follows).map(run).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_abridged_in_counting_order() {
        let mut names = ["r10n1", "n10", "n9", "gpu", "n2", "r2n1", "n1", "n8"];
        names.sort_by_key(|name| counting_order(name));
        assert_eq!(abridged(&names), "gpu,n1,n2,n8..n10,r2n1,r10n1");
    }
}

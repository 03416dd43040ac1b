//! The kernel's command line: words, with spaces only between double quotes. What follows `--` is for init.

use crate::text::matches_glob;

/// Both architectures take 2,047 bytes, and the rest is kept for what is added.
const MAX_BYTES: usize = 1800;

pub(crate) fn words(line: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let parts = line.split(move |c| {
        quoted ^= c == '"';
        c == ' ' && !quoted
    });
    parts.filter(|word| !word.is_empty())
}

/// The last one counts.
pub(crate) fn value<'l>(line: &'l str, key: &str) -> Option<&'l str> {
    let own = words(line).take_while(|word| *word != "--");
    own.filter_map(|word| word.trim_matches('"').strip_prefix(key)?.strip_prefix('=')).last()
}

/// Drops the kernel's arguments whose keys match a pattern. An added one replaces any with its key but `console`, of
/// which there can be several.
pub(crate) fn edited(line: &str, dropped: &[&str], added: &[&str]) -> String {
    fn key(word: &str) -> &str {
        word.trim_start_matches('"').split('=').next().unwrap_or_default()
    }
    let is_dropped = |word| dropped.iter().any(|pattern| matches_glob(pattern, key(word)));
    let is_replaced = |word| key(word) != "console" && added.iter().any(|added| key(added) == key(word));
    let own = words(line).take_while(|word| *word != "--").filter(|&word| !is_dropped(word) && !is_replaced(word));
    let for_init = words(line).skip_while(|word| *word != "--");
    own.chain(added.iter().copied()).chain(for_init).collect::<Vec<_>>().join(" ")
}

/// Why it cannot be used. It will stand in a loader's script, and more will be appended to it.
pub(crate) fn lack(line: &str) -> Option<String> {
    let flaw = if line.contains(char::is_control) {
        "without control characters".to_owned()
    } else if line.len() > MAX_BYTES {
        format!("of at most {MAX_BYTES} bytes")
    } else if line.matches('"').count() % 2 == 1 {
        "whose quotes are closed".to_owned()
    } else {
        return None;
    };
    Some(format!("a kernel command line {flaw}"))
}

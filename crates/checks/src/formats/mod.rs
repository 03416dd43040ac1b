//! A system's configuration files, each read as the program that owns it does.

pub(crate) mod accounts;
pub(crate) mod cron;
pub(crate) mod keys;
pub(crate) mod settings;
pub(crate) mod sshd;
pub(crate) mod sudoers;

/// Splits at blanks, minding quotes and backslashes, up to a word that starts with `#`. None if a quote is left open.
pub(crate) fn words(line: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = line.chars().peekable();
    while let Some(c) = characters.next() {
        match c {
            '#' if word.is_none() => break,
            ' ' | '\t' if quote.is_none() => words.extend(word.take()),
            '\\' => {
                let escaped = characters.next_if(|&c| matches!(c, '"' | '\'' | '\\') || c == ' ' && quote.is_none());
                word.get_or_insert_default().push(escaped.unwrap_or(c));
            }
            '"' | '\'' if quote.is_none() => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            _ if quote == Some(c) => quote = None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// The first word, and what follows its blanks.
pub(crate) fn first_word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

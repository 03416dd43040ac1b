//! The log. What is said in every round, such as that the site is down, is written only when it begins.

use std::collections::BTreeSet;
use std::fmt::Display;

pub(crate) struct Journal {
    prefix: String,
    last_round: BTreeSet<String>,
    this_round: BTreeSet<String>,
}

impl Journal {
    pub(crate) fn new(cluster: &str, dry_run: bool) -> Self {
        let prefix = format!("{cluster}{}", if dry_run { " (dry run)" } else { "" });
        Self { prefix, last_round: BTreeSet::new(), this_round: BTreeSet::new() }
    }

    pub(crate) fn turn(&mut self) {
        self.last_round = std::mem::take(&mut self.this_round);
    }

    fn if_new(&mut self, text: impl Display) -> Option<String> {
        let line = format!("{}: {text}", self.prefix).replace(char::is_control, " ");
        (self.this_round.insert(line.clone()) && !self.last_round.contains(&line)).then_some(line)
    }

    pub(crate) fn note(&mut self, text: impl Display) {
        self.if_new(text).inspect(|line| tracing::info!("{line}"));
    }

    pub(crate) fn warn(&mut self, text: impl Display) {
        self.if_new(text).inspect(|line| tracing::warn!("{line}"));
    }
}

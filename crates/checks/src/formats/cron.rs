//! Cron's tables.

use super::first_word;
use crate::paths;

pub(crate) const TABLES: &[&str] =
    &["/etc/crontab", "/etc/cron.d/*", "/etc/crontabs/*", "/var/spool/cron/*", "/var/spool/cron/*tabs/*"];

/// Every program in these is run.
pub(crate) const SCRIPTS: &[&str] = &["/etc/cron.*ly/*", "/etc/periodic/*/*"];

pub(crate) struct Job<'l> {
    pub(crate) schedule: &'l str,
    pub(crate) user: &'l str,
    pub(crate) command: &'l str,
}

impl<'l> Job<'l> {
    /// None for a line that is no job, such as one that sets a variable.
    pub(crate) fn parse(table: &'l str, line: &'l str) -> Option<Self> {
        let line = line.strip_prefix('-').unwrap_or(line);
        let fields = match line.chars().next()? {
            '@' => 1,
            '*' | '~' | '0'..='9' => 5,
            _ => return None,
        };
        let rest = (0..fields).fold(line, |rest, _| first_word(rest).1);
        let names_user = table == "/etc/crontab" || paths::parent(table) == "/etc/cron.d";
        let (user, command) = if names_user { first_word(rest) } else { (paths::name(table), rest) };
        Some(Self { schedule: line[..line.len() - rest.len()].trim_end(), user, command })
    }
}

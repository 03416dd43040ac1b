//! Results on standard output, as tables or JSON, and remarks on standard error.

use anyhow::{Context, Result};
use console::{Alignment, Style, Term, measure_text_width, pad_str, truncate_str};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use std::fmt::Display;
use std::io::{ErrorKind, Write};

pub type Fields = Vec<(&'static str, String)>;

/// How one of the API's answers looks to people.
pub trait View: Serialize {
    /// The fields that a list shows.
    const COLUMNS: &[&str];

    /// Empty ones are not shown.
    fn fields(&self) -> Fields;

    /// A table of its parts, to go below the fields.
    fn parts(&self) -> String {
        String::new()
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Prints `value` as JSON, or else the text for people.
    pub fn either(self, value: &(impl Serialize + ?Sized), text: impl FnOnce() -> String) -> Result<()> {
        print(if self.json { serde_json::to_string_pretty(value)? + "\n" } else { text() }.as_bytes())
    }

    pub fn say(self, value: &impl Serialize, line: impl Display) -> Result<()> {
        self.either(value, || harmless(&line.to_string()) + "\n")
    }

    pub(crate) fn show(self, view: &impl View) -> Result<()> {
        self.either(view, || match view.parts() {
            parts if parts.is_empty() => details(view.fields()),
            parts => format!("{}\n{parts}", details(view.fields())),
        })
    }

    /// `if_none` is a remark that says how to get some.
    pub(crate) fn list(self, views: &[impl View], if_none: &str) -> Result<()> {
        if views.is_empty() && !self.json {
            note(if_none);
        }
        self.either(views, || table(views))
    }

    pub(crate) fn deleted(self, noun: &str, name: &str) -> Result<()> {
        self.say(&serde_json::json!({"name": name, "deleted": true}), format_args!("Deleted the {noun} {name}."))
    }
}

/// A reader that has left, as `head` does, is no failure.
pub(crate) fn unless_closed<T>(written: std::io::Result<T>) -> Result<()> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        _ => Ok(()),
    }
}

pub(crate) fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    unless_closed(stdout.write_all(bytes).and_then(|()| stdout.flush()))
}

pub fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(std::io::stderr(), "{}", harmless(&text.to_string()));
}

/// Spells out what a terminal would obey: control characters, and those that reorder a line.
pub(crate) fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

pub(crate) fn harmless_lines(text: &str) -> String {
    text.lines().map(harmless).collect::<Vec<_>>().join("\n")
}

/// "1 node", "2 nodes".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// It draws only on a terminal, and is wiped when it is dropped.
pub(crate) fn transfer_bar(bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left");
    ProgressBar::new(bytes).with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear)
}

fn style_of(field: &str, value: &str) -> Style {
    match (field, value) {
        ("state", "free" | "active" | "ready" | "open" | "running" | "won") => Style::new().green(),
        ("state", "leased" | "held") => Style::new().cyan(),
        ("state", "unmanaged" | "ended" | "closed" | "settled" | "lost" | "withdrawn") => Style::new().dim(),
        ("state", "quarantined" | "degraded" | "failed") | ("problem" | "not scanned", _) => Style::new().red(),
        ("state" | "flags" | "warning", _) => Style::new().yellow(),
        _ => Style::new(),
    }
}

pub(crate) fn details(mut fields: Fields) -> String {
    fields.retain(|(_, value)| !value.is_empty());
    let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    let line = |(name, value): &(&str, String)| {
        let name_shown = console::style(format!("{name:width$}")).bold();
        format!("{name_shown}  {}\n", style_of(name, value).apply_to(harmless(value)))
    };
    fields.iter().map(line).collect()
}

/// A column that is empty throughout is left out. On a terminal, properties and warnings are cut at its edge.
pub fn table<V: View>(views: &[V]) -> String {
    let records: Vec<Fields> = views.iter().map(View::fields).collect();
    let edge = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    let mut lines = vec![String::new(); records.len() + 1];
    let mut used = 0;
    for column in V::COLUMNS {
        let cell = |fields: &Fields| {
            let (_, value) = fields.iter().find(|(name, value)| name == column && !value.is_empty())?;
            Some(style_of(column, value).apply_to(harmless(value)).to_string())
        };
        let cells: Vec<Option<String>> = records.iter().map(cell).collect();
        let Some(widest) = cells.iter().flatten().map(|cell| measure_text_width(cell)).max() else { continue };
        let room = edge
            .filter(|_| matches!(*column, "properties" | "warning"))
            .map_or(widest, |edge| edge.saturating_sub(used));
        let width = widest.min(room).max(column.len());
        let heading = console::style(column.to_uppercase()).bold().to_string();
        for (line, cell) in lines.iter_mut().zip([Some(heading)].iter().chain(&cells)) {
            let cell = cell.as_deref().unwrap_or("-");
            let cell = if width < widest { truncate_str(cell, width, "…") } else { cell.into() };
            line.push_str(&pad_str(&cell, width + 2, Alignment::Left, None));
        }
        used += width + 2;
    }
    lines.iter().filter(|line| !line.is_empty()).map(|line| format!("{}\n", line.trim_end())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_obey_is_spelled_out() {
        assert_eq!(harmless("a\x1b[2J\r\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}é");
        assert_eq!(harmless_lines("a\x07\n  b"), "a\\u{7}\n  b");
    }
}

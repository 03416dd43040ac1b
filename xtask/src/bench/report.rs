//! Samples, goals, and the table that shows them.

use anyhow::Context;

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Seconds,
    Milliseconds,
    Megabytes,
    Percent,
    PerSecond,
    Times,
}

impl Unit {
    fn symbol_and_decimals(self) -> (&'static str, usize) {
        match self {
            Self::Seconds => ("s", 2),
            Self::Milliseconds => ("ms", 1),
            Self::Megabytes => ("MB", 1),
            Self::Percent => ("%", 1),
            Self::PerSecond => ("a second", 0),
            Self::Times => ("times", 1),
        }
    }
}

/// What the median must be.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    None,
    Under(f64),
    AtLeast(f64),
    /// At most the median of another row.
    NoWorseThan(f64),
}

pub(super) struct Row {
    what: String,
    unit: Unit,
    /// Sorted, and never empty.
    samples: Vec<f64>,
    goal: Goal,
}

impl Row {
    pub(super) fn new(what: impl Into<String>, unit: Unit, mut samples: Vec<f64>, goal: Goal) -> Self {
        assert!(!samples.is_empty());
        samples.sort_by(f64::total_cmp);
        Self { what: what.into(), unit, samples, goal }
    }

    pub(super) fn median(&self) -> f64 {
        let count = self.samples.len();
        self.samples[(count - 1) / 2].midpoint(self.samples[count / 2])
    }

    pub(super) fn p99(&self) -> f64 {
        self.samples[(self.samples.len() * 99).div_ceil(100) - 1]
    }

    fn line(&self) -> String {
        let ((unit, decimals), median, count) = (self.unit.symbol_and_decimals(), self.median(), self.samples.len());
        let (goal, verdict) = match self.goal {
            Goal::None => (String::new(), ""),
            Goal::Under(limit) => (format!("under {limit} {unit}"), verdict(median < limit)),
            Goal::AtLeast(limit) => (format!("at least {limit} {unit}"), verdict(median >= limit)),
            Goal::NoWorseThan(other) => (format!("at most {other:.decimals$} {unit}"), verdict(median <= other)),
        };
        let range = format!("{:.decimals$}–{:.decimals$}", self.samples[0], self.samples[count - 1]);
        format!("| {} | {median:.decimals$} {unit} | {range} | {count} | {goal} | {verdict} |", self.what)
    }
}

pub(super) fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

pub(super) fn table(rows: &[Row]) -> String {
    let head = ["| Measure | Median | Range | Samples | Goal | Verdict |", "| --- | ---: | ---: | ---: | --- | --- |"];
    head.map(String::from).into_iter().chain(rows.iter().map(Row::line)).collect::<Vec<_>>().join("\n")
}

/// The value of a `name: value` line in a file of /proc.
pub(super) fn proc_field(file: &str, name: &str) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let field = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(field.with_context(|| format!("{file} has no {name}"))?.1.trim().into())
}

pub(super) fn machine() -> anyhow::Result<String> {
    let processor = proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    Ok(format!("On {} cores of {processor}.", std::thread::available_parallelism()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_decides_the_verdict() {
        let line = |samples: &[f64], goal| Row::new("x", Unit::Milliseconds, samples.into(), goal).line();
        assert_eq!(line(&[90.0, 1.0, 2.0], Goal::Under(30.0)), "| x | 2.0 ms | 1.0–90.0 | 3 | under 30 ms | met |");
        assert!(
            line(&[20.0, 40.0], Goal::Under(30.0)).ends_with("| 30.0 ms | 20.0–40.0 | 2 | under 30 ms | **missed** |")
        );
        assert!(line(&[20.0, 40.0], Goal::NoWorseThan(30.0)).ends_with("| at most 30.0 ms | met |"));
    }
}

//! Cutting a period into columns that begin at round local times, and labelling them.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::ops::Range;

const HOUR: i64 = 60;
const DAY: i64 = 24 * HOUR;
/// In minutes. Each divides a day, and longer steps are whole days.
const STEPS: [i64; 15] =
    [1, 2, 3, 5, 10, 15, 20, 30, HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 6 * HOUR, 8 * HOUR, 12 * HOUR];
const CLOCK_WIDTH: i64 = 6;

pub(super) struct Axis {
    /// When each column begins, and then when the last ends.
    edges: Vec<Timestamp>,
    step_minutes: i64,
    zone: TimeZone,
}

fn minute_of_day(time: DateTime) -> i64 {
    i64::from(time.hour()) * HOUR + i64::from(time.minute())
}

/// Writes each label at its column, unless the one before reaches there or it would pass `width`.
fn spread(labels: impl Iterator<Item = (usize, String)>, width: usize) -> String {
    let mut line = String::new();
    for (column, label) in labels {
        if (line.is_empty() || line.len() < column) && column + label.len() <= width {
            line = format!("{line:column$}{label}");
        }
    }
    line
}

impl Axis {
    /// With the shortest step that needs no more than `most` columns.
    pub(super) fn new(period: &Range<Timestamp>, zone: &TimeZone, most: usize) -> Self {
        let most = i32::try_from(most).unwrap_or(i32::MAX);
        // Rounding the start down can cost a column.
        let least = period.end.duration_since(period.start).as_mins() / i64::from(most - 1) + 1;
        let step_minutes = STEPS.into_iter().find(|step| *step >= least).unwrap_or((least + DAY - 1) / DAY * DAY);
        let (step, start) = (SignedDuration::from_mins(step_minutes), zone.to_datetime(period.start));
        let excess = SignedDuration::from_mins(minute_of_day(start) % step_minutes)
            + SignedDuration::new(start.second().into(), start.subsec_nanosecond());
        let edge = |column: i32| match step_minutes {
            ..=HOUR => period.start.checked_add(step * column - excess).ok(),
            // By the wall clock, so that columns still begin at midnight after a clock change.
            _ => zone.to_timestamp(start.checked_add(step * column - excess).ok()?).ok(),
        };
        let mut edges = vec![edge(0).unwrap_or(period.start)];
        for column in 1..=most {
            edges.push(edge(column).unwrap_or(period.end));
            if edges.last() >= Some(&period.end) {
                break;
            }
        }
        Self { edges, step_minutes, zone: zone.clone() }
    }

    pub(super) fn len(&self) -> usize {
        self.edges.len() - 1
    }

    pub(super) fn step_seconds(&self) -> u64 {
        self.step_minutes.unsigned_abs() * 60
    }

    /// The columns that any part of a time falls in.
    pub(super) fn columns(&self, start: Timestamp, end: Option<Timestamp>) -> Range<usize> {
        let first = self.edges[1..].partition_point(|edge| *edge <= start);
        first..self.edges[..self.len()].partition_point(|edge| end.is_none_or(|end| *edge < end)).max(first)
    }

    /// A line of dates and, unless it would say nothing, one of times of day.
    pub(super) fn labels(&self, width: usize) -> Vec<String> {
        let local: Vec<_> = self.edges[..self.len()].iter().map(|edge| self.zone.to_datetime(*edge)).collect();
        let by_day = (DAY..=3 * DAY).contains(&self.step_minutes);
        let format = match self.step_minutes {
            ..=120 => "|%a %-d %b",
            121..=180 => "|%a %-d",
            181..DAY => "|%-d %b",
            _ => "|%b %Y",
        };
        let heading = |column: usize| local[column].strftime(format).to_string();
        let changes: Vec<_> = (1..local.len()).filter(|column| heading(*column) != heading(column - 1)).collect();
        // The first column's date gives way to the next, which marks a true beginning.
        let first = Some(heading(0)[1..].to_owned()).filter(|it| changes.first().is_none_or(|next| it.len() < *next));
        let dates = first.map(|it| (0, it)).into_iter().chain(changes.iter().map(|column| (*column, heading(*column))));
        let mut lines = vec![spread(dates, width)];

        let every = STEPS.into_iter().find(|it| it % self.step_minutes == 0 && it / self.step_minutes >= CLOCK_WIDTH);
        let ticks = local.iter().enumerate().filter_map(|(column, time)| match every {
            Some(every) if minute_of_day(*time) % every == 0 => Some((column, time.strftime("%H:%M").to_string())),
            None if by_day && column % 4 == 0 => Some((column, time.day().to_string())),
            _ => None,
        });
        lines.extend(Some(spread(ticks, width)).filter(|line| !line.is_empty()));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_period_is_covered_within_the_width_also_across_a_clock_change() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        for start in ["2027-03-27T22:17:05Z", "2027-10-30T23:59:59Z"].map(|text| text.parse::<Timestamp>().unwrap()) {
            for seconds in (0..38).map(|power| 1 << power) {
                let end = start + SignedDuration::from_secs(seconds);
                let axis = Axis::new(&(start..end), &zone, 60);
                assert!(axis.len() <= 60 && axis.edges.is_sorted(), "{seconds}");
                assert!(axis.edges[0] <= start && end <= axis.edges[axis.len()], "{seconds}");
                assert!(axis.labels(60).iter().all(|line| line.len() <= 60));
                assert_eq!(axis.columns(start, None), 0..axis.len());
            }
        }
    }
}

//! Jobs, virtual machines or a demand, from a table with a header: CSV, and what `sacct` writes.

use super::cells::{self, MILLISECONDS_FROM, is_blank, shown};
use super::columns::{Column, JobColumns, Layout, Size};
use super::rows::Rows;
use super::{Content, Hints, Job, NO_CORES, NO_TIME, Skip, Tally, Trace};
use crate::{MOST_JOBS, rounded};
use anyhow::ensure;
use csv::StringRecord;

/// The rows from which the decimal mark and the unit of time are found.
const SAMPLE: usize = 2000;
/// From 1990 to 2064.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 32_874.0..60_000.0;

fn cell<'a>(row: &'a StringRecord, column: &Column) -> &'a str {
    row.get(column.index).unwrap_or_default().trim()
}

struct Notation {
    decimal: Option<char>,
    /// The seconds in a number whose heading names no unit.
    scale: f64,
    width: Option<usize>,
}

impl Notation {
    fn of(rows: &Rows, hints: &Hints) -> anyhow::Result<Self> {
        let (sample, columns): (Vec<_>, _) = (rows.iter().take(SAMPLE).collect(), rows.layout.columns());
        let mut used = sample.iter().flat_map(|(_, row)| columns.iter().map(|column| cell(row, column)));
        let decimal = hints.decimal.or_else(|| used.find_map(cells::decimal_mark)).or(rows.usual_decimal());
        let times = sample.iter().filter_map(|(_, row)| cells::number(cell(row, columns[0]), decimal).ok());
        let times = Vec::from_iter(times.filter(|_| columns.len() > 1));
        let are_days =
            times.iter().all(|time| SPREADSHEET_DAYS.contains(time)) && times.iter().any(|it| it.fract() > 0.0);
        ensure!(
            !are_days || columns[0].scale.is_some(),
            "{0} looks like a spreadsheet's count of days; save it as dates with the year first, or if it is seconds \
             name it {0}_s",
            columns[0].heading
        );
        let scale = if times.iter().any(|time| *time >= MILLISECONDS_FROM) { 0.001 } else { 1.0 };
        Ok(Self { decimal, scale, width: rows.width() })
    }

    /// A separator inside a cell has pushed the others along.
    fn check_width(&self, row: &StringRecord) -> Result<(), Skip> {
        match self.width.filter(|width| row.iter().skip(*width).any(|cell| !cell.trim().is_empty())) {
            Some(width) => Err(Skip::Unreadable(format!("it has {} cells and the header has {width}", row.len()))),
            None => Ok(()),
        }
    }

    fn number(&self, row: &StringRecord, column: &Column) -> Result<Option<f64>, Skip> {
        let text = cell(row, column);
        (!is_blank(text)).then(|| cells::number(text, self.decimal)).transpose()
    }

    fn seconds(
        &self,
        row: &StringRecord,
        column: &Column,
        written: Option<f64>,
        like: &str,
    ) -> Result<Option<i64>, Skip> {
        let scaled = |number: f64| rounded(number * column.scale.unwrap_or(self.scale)).clamp(-(1 << 50), 1 << 50);
        match (self.number(row, column), written) {
            (Ok(number), _) => Ok(number.map(scaled)),
            (Err(Skip::Unreadable(_)), Some(seconds)) => Ok(Some(rounded(seconds))),
            (Err(Skip::Unreadable(_)), None) => {
                let text = shown(cell(row, column));
                Err(Skip::Unreadable(format!("{} is {text}; write it in seconds, or like {like}", column.heading)))
            }
            (Err(other), _) => Err(other),
        }
    }

    fn time(&self, row: &StringRecord, column: &Column) -> Result<Option<i64>, Skip> {
        match cells::date(cell(row, column)) {
            Some(second) => Ok(Some(second)),
            None => self.seconds(row, column, None, "2027-03-01T09:00:00"),
        }
    }

    fn duration(&self, row: &StringRecord, column: &Column) -> Result<Option<i64>, Skip> {
        let text = cell(row, column);
        let written = text.contains(|it: char| it == ':' || it.is_alphabetic()).then(|| cells::duration(text));
        self.seconds(row, column, written.flatten(), "1-02:30:00")
    }
}

/// A virtual machine may have begun before the trace, or outlive it.
struct Record {
    submit: Option<i64>,
    start: Option<i64>,
    end: Option<i64>,
    run: Option<i64>,
    limit: Option<i64>,
    cores: i64,
    tasks: usize,
}

fn record(row: &StringRecord, columns: &JobColumns, notation: &Notation, hints: &Hints) -> Result<Record, Skip> {
    notation.check_width(row)?;
    let id = columns.id.as_ref().map_or("", |column| cell(row, column));
    if id.starts_with(|it: char| it.is_ascii_digit()) && id.contains('.') {
        return Err(Skip::Because("a step of another job"));
    }
    let time = |column: &Option<Column>| column.as_ref().map(|column| notation.time(row, column)).transpose();
    let (submit, start, end) = (notation.time(row, &columns.submit)?, time(&columns.start)?, time(&columns.end)?);
    let run = columns.duration.as_ref().map(|column| notation.duration(row, column)?.ok_or(NO_TIME)).transpose()?;
    let size = notation.number(row, &columns.size)?.ok_or(NO_CORES)?;
    let cores = match columns.size_in {
        Size::Cores => size,
        Size::Millicores => size / 1000.0,
        Size::Nodes => size * f64::from(hints.cores_per_node),
    };
    match (submit, start, end) {
        (Some(_), Some(None), _) => return Err(Skip::Because("never started")),
        (_, _, Some(None)) if columns.id.is_some() => return Err(Skip::Because("still running")),
        (None, ..) if run.is_some() || columns.id.is_some() => return Err(Skip::Because("no submit time")),
        _ => {}
    }
    // Slurm writes UNLIMITED and Partition_Limit there.
    let limit = columns.limit.as_ref().and_then(|column| notation.duration(row, column).ok().flatten());
    let tasks = cells::tasks(id).ok_or_else(|| Skip::Unreadable(format!("{} is no job array", shown(id))))?;
    Ok(Record { submit, start: start.flatten(), end: end.flatten(), run, limit, cores: rounded(cores.ceil()), tasks })
}

fn jobs(
    rows: &Rows,
    columns: &JobColumns,
    notation: &Notation,
    hints: &Hints,
    tally: &mut Tally,
) -> anyhow::Result<Vec<Job>> {
    let records: Vec<_> = rows.iter().map(|(line, row)| (line, record(&row, columns, notation, hints))).collect();
    let known = records.iter().filter_map(|(_, record)| record.as_ref().ok());
    let times = || known.clone().flat_map(|record| [record.submit, record.end]).flatten();
    let (first, last) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
    let mut jobs = Vec::new();
    for (line, record) in records {
        let job = record.and_then(|it| {
            let submit = it.submit.unwrap_or(first);
            let run = it.run.unwrap_or_else(|| it.end.unwrap_or(last) - it.start.unwrap_or(submit));
            Ok((Job::checked(submit, run, it.limit, it.cores)?, it.tasks))
        });
        if let Some((job, tasks)) = tally.record(line, job)? {
            ensure!(jobs.len() + tasks <= MOST_JOBS, "it has over {MOST_JOBS} jobs; cut out the time to simulate");
            jobs.extend(std::iter::repeat_n(job, tasks));
        }
    }
    Ok(jobs)
}

pub(super) fn read(text: &str, hints: &Hints) -> anyhow::Result<Trace> {
    let rows = Rows::find(text, hints.column.as_deref())?;
    let notation = Notation::of(&rows, hints)?;
    let headings: Vec<_> = rows.layout.columns().iter().map(|column| column.heading.as_str()).collect();
    let unit = if notation.scale < 1.0 { ", in milliseconds" } else { "" };
    let mut tally = Tally { format: format!("columns {}{unit}", headings.join(", ")), ..Tally::default() };
    let content = match &rows.layout {
        Layout::Jobs(columns) => Content::Jobs(jobs(&rows, columns, &notation, hints, &mut tally)?),
        Layout::Demand { time, value, unit } => {
            let mut points = Vec::new();
            for (step, (line, row)) in (0..).zip(rows.iter()) {
                let point = || {
                    notation.check_width(&row)?;
                    let at =
                        time.as_ref().map_or(Ok(Some(step * hints.step.get())), |time| notation.time(&row, time))?;
                    let demand = notation.number(&row, value)?.filter(|demand| *demand >= 0.0);
                    at.zip(demand).ok_or(Skip::Because("no time or demand"))
                };
                points.extend(tally.record(line, point())?);
            }
            Content::Demand { points, unit: *unit }
        }
    };
    Ok(Trace { content, machine: None, tally })
}

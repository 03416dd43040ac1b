//! The Standard Workload Format: a job a line in 18 fields, with -1 for what is not known.

use super::cells::{self, shown};
use super::{Content, Job, Skip, Tally, Trace};

const SUBMIT: usize = 1;
const RUN: usize = 3;
const ALLOCATED: usize = 4;
const REQUESTED: usize = 7;
const LIMIT: usize = 8;
const STATUS: usize = 10;

fn is_record(line: &str) -> bool {
    !line.is_empty() && !line.starts_with([';', '#'])
}

pub(super) fn is_swf(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| is_record(line)).unwrap_or_default();
    let fields = || first.split_ascii_whitespace();
    fields().count() > ALLOCATED && fields().all(|field| field.parse::<f64>().is_ok())
}

fn job(line: &str) -> Result<Job, Skip> {
    let mut fields = [None; STATUS + 1];
    fields.iter_mut().zip(line.split_ascii_whitespace()).for_each(|(field, text)| *field = Some(text));
    let field = |index: usize| match fields[index] {
        None if index > ALLOCATED => Ok(-1),
        None => Err(Skip::Unreadable(format!("it has no field {}", index + 1))),
        Some(text) => (text.parse::<i32>().map(i64::from).ok())
            .or_else(|| cells::plain(text).map(crate::rounded))
            .ok_or_else(|| Skip::Unreadable(format!("field {} is {}, which is no number", index + 1, shown(text)))),
    };
    let cores = if field(ALLOCATED)? == -1 { field(REQUESTED)? } else { field(ALLOCATED)? };
    match (field(SUBMIT)?, field(STATUS)?) {
        (..0, _) => Err(Skip::Because("no submit time")),
        // Another line has the whole of a job that was swapped out.
        (_, 2..=4) => Err(Skip::Because("a part of another job")),
        (submit, _) => Job::checked(submit, field(RUN)?, Some(field(LIMIT)?), cores),
    }
}

pub(super) fn read(text: &str) -> anyhow::Result<Trace> {
    let mut tally = Tally { format: "Standard Workload Format".into(), ..Tally::default() };
    let (mut jobs, mut nodes, mut processors) = (Vec::new(), None, None);
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if is_record(line) {
            jobs.extend(tally.record(number, job(line))?);
        } else if let Some((label, value)) = line.trim_start_matches([';', ' ']).split_once(':') {
            let value = value.split_whitespace().next().and_then(|value| value.parse().ok()).filter(|value| *value > 0);
            match label {
                "MaxNodes" => nodes = value,
                "MaxProcs" => processors = value,
                _ => {}
            }
        }
    }
    Ok(Trace { content: Content::Jobs(jobs), machine: nodes.zip(processors), tally })
}

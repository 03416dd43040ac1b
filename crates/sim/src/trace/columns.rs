//! Which column of a table is which, by its heading.

use super::Unit;

// In each list the first that a table has is used. Case and punctuation do not count.
const SUBMIT: &str = "submit submittime submissiontime submitted submittedat arrival arrivaltime creationtime created createdat vmcreated";
const START: &str = "start starttime started startedat";
const END: &str = "end endtime ended endedat finish finishtime deletiontime deleted deletedat vmdeleted";
const DURATION: &str = "elapsedraw elapsed duration runtime run lifetime";
const LIMIT: &str = "timelimit timelimitraw walltime requestedtime";
const CORES: &str = "ncpus alloccpus cores cpus cpucount cpurequest vcpus vmvirtualcorecount processors reqcpus";
const NODES: &str = "nnodes allocnodes nodes servers hosts";
const TIME: &str = "timestamp time datetime date t";
const DEMAND: &str = "demand cpuusage cpuutilpercent cpupercent usage utilisation utilization load value";

const TIME_UNITS: [(&str, f64); 4] =
    [("s sec secs seconds", 1.0), ("ms milliseconds", 0.001), ("min mins minutes", 60.0), ("h hr hours", 3600.0)];

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub index: usize,
    pub heading: String,
    /// The seconds in one of its units, if the heading says.
    pub scale: Option<f64>,
}

#[derive(Debug)]
pub(super) struct JobColumns {
    pub id: Option<Column>,
    pub submit: Column,
    pub start: Option<Column>,
    pub end: Option<Column>,
    pub duration: Option<Column>,
    pub limit: Option<Column>,
    pub size: Column,
    pub size_in: Size,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Size {
    Cores,
    Millicores,
    Nodes,
}

#[derive(Debug)]
pub(super) enum Layout {
    Jobs(Box<JobColumns>),
    Demand { time: Option<Column>, value: Column, unit: Unit },
}

fn key(heading: &str) -> String {
    heading.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

struct Headings<'a>(&'a [String]);

impl Headings<'_> {
    fn named(&self, name: &str) -> Option<Column> {
        self.0.iter().enumerate().find_map(|(index, heading)| {
            let key = key(heading);
            let scale = match (name, key.strip_prefix(name)?) {
                ("timelimitraw", "") => Some(60.0),
                ("elapsedraw", "") => Some(1.0),
                (_, "") => None,
                (_, unit) if name.len() > 1 => {
                    Some(TIME_UNITS.iter().find(|(words, _)| words.split(' ').any(|word| word == unit))?.1)
                }
                _ => return None,
            };
            Some(Column { index, heading: heading.clone(), scale })
        })
    }

    fn any(&self, names: &str) -> Option<Column> {
        names.split(' ').find_map(|name| self.named(name))
    }

    fn jobs(&self) -> Option<Layout> {
        let sizes = [(CORES, Size::Cores), ("cpumilli", Size::Millicores), (NODES, Size::Nodes)];
        let (size, size_in) = sizes.into_iter().find_map(|(names, unit)| Some((self.any(names)?, unit)))?;
        let (start, end, duration) = (self.any(START), self.any(END), self.any(DURATION));
        let (submit, start) = match self.any(SUBMIT) {
            Some(submit) => (submit, start),
            None => (start.or_else(|| self.any(TIME))?, None),
        };
        let (id, limit) = (self.named("jobid").or_else(|| self.named("jobidraw")), self.any(LIMIT));
        (end.is_some() || duration.is_some())
            .then(|| Layout::Jobs(JobColumns { id, submit, start, end, duration, limit, size, size_in }.into()))
    }

    fn demand(&self, chosen: Option<&str>) -> Option<Layout> {
        let time = self.any(TIME);
        let value = match chosen {
            Some(heading) => self.named(&key(heading))?,
            // Jobs that lack a column must not pass for a demand.
            None if [SUBMIT, START, END, DURATION, "jobid"].iter().any(|names| self.any(names).is_some()) => {
                return None;
            }
            None => [NODES, CORES, DEMAND].into_iter().find_map(|names| self.any(names)).or_else(|| {
                let index = 1_usize.checked_sub(time.as_ref().filter(|_| self.0.len() == 2)?.index)?;
                let heading = self.0[index].clone();
                heading.starts_with(char::is_alphabetic).then_some(Column { index, heading, scale: None })
            })?,
        };
        let is_one_of = |names: &str| names.split(' ').any(|name| name == key(&value.heading));
        let unit = match () {
            () if value.heading.contains('%') || key(&value.heading).contains("percent") => Unit::Percent,
            () if is_one_of(NODES) => Unit::Nodes,
            () if is_one_of(CORES) => Unit::Cores,
            () => Unit::Relative,
        };
        Some(Layout::Demand { time, value, unit })
    }
}

impl Layout {
    /// None unless these cells are a header.
    pub(super) fn of(cells: &[String], demand_column: Option<&str>) -> Option<Self> {
        let headings = Headings(cells);
        headings.jobs().filter(|_| demand_column.is_none()).or_else(|| headings.demand(demand_column))
    }

    pub(super) fn columns(&self) -> Vec<&Column> {
        match self {
            Self::Demand { time, value, .. } => time.iter().chain([value]).collect(),
            Self::Jobs(it) => {
                let length = it.duration.as_ref().or(it.end.as_ref());
                [Some(&it.submit), length, Some(&it.size), it.limit.as_ref()].into_iter().flatten().collect()
            }
        }
    }
}

//! The calendar as a timeline of characters. Colour only repeats what they say.

mod axis;
mod names;

use crate::output::{counted, harmless};
use crate::views::duration;
use axis::Axis;
use console::{Alignment, Style, measure_text_width, pad_str, style, truncate_str};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use names::{abridged, counting_order};
use rackshare_api::view::{CalendarClaim, CalendarRow, ClaimKind};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// With more nodes than this, rows that look alike are folded into one, and no more are shown.
const MOST_ROWS: usize = 32;
const MOST_WINDOWS: usize = 8;
const WIDEST_LABEL: usize = 24;
const COLUMNS: std::ops::RangeInclusive<usize> = 40..=400;
const SHORTEST_PERIOD: SignedDuration = SignedDuration::from_hours(6);

pub(crate) struct Layout {
    pub period: Range<Timestamp>,
    pub zone: TimeZone,
    pub columns: usize,
    pub every_node: bool,
}

/// A later one hides an earlier one in a column that they share.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Free,
    Closed,
    Offered,
    Turnaround,
    Busy,
    Lease,
    Maintenance,
}

impl Mark {
    fn look(self) -> (char, &'static str, Style) {
        match self {
            Self::Free => ('.', "free", Style::new().dim()),
            Self::Closed => ('-', "not open to you", Style::new().dim()),
            Self::Offered => ('$', "on offer", Style::new().green()),
            Self::Turnaround => ('~', "turnaround", Style::new().cyan()),
            Self::Busy => ('#', "busy", Style::new().yellow()),
            Self::Lease => ('=', "lease", Style::new().green().bold()),
            Self::Maintenance => ('x', "maintenance", Style::new().red()),
        }
    }
}

type Cells = Vec<(Mark, char)>;

/// A little after the last start or end within `period`: from then on the picture stays the same.
pub(crate) fn end_of_changes(rows: &[CalendarRow], period: Range<Timestamp>) -> Timestamp {
    let claims = rows.iter().flat_map(|row| &row.claims).map(|claim| claim.end.unwrap_or(claim.start));
    let last = claims.chain(rows.iter().flat_map(|row| &row.offers).map(|offer| offer.end)).max();
    let Some(last) = last else { return period.end };
    let length = (last.duration_since(period.start) * 11 / 10).max(SHORTEST_PERIOD);
    period.start + length.min(period.end.duration_since(period.start))
}

/// A lease or a maintenance window, the same on each of its nodes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    start: Timestamp,
    end: Option<Timestamp>,
    title: String,
}

struct Picture<'a> {
    layout: &'a Layout,
    axis: Axis,
    several_projects: bool,
    /// For leases whose names do not fit in their bars.
    letters: BTreeMap<Entry, char>,
}

impl Picture<'_> {
    fn entry(&self, claim: &CalendarClaim) -> Entry {
        let project = claim.project.iter().filter(|_| self.several_projects);
        let title = harmless(&project.chain(&claim.label).cloned().collect::<Vec<_>>().join("/"));
        Entry { start: claim.start, end: claim.end, title }
    }

    /// A lease's name is not written yet, and each of its columns has its place among the row's claims.
    fn marks(&self, row: &CalendarRow) -> Vec<(Mark, usize)> {
        let mut marks = vec![(if row.bookable { Mark::Free } else { Mark::Closed }, 0); self.axis.len()];
        for offer in &row.offers {
            marks[self.axis.columns(offer.start, Some(offer.end))].fill((Mark::Offered, 0));
        }
        for (place, claim) in row.claims.iter().enumerate() {
            let mark = match claim.kind {
                ClaimKind::Lease => (Mark::Lease, place),
                ClaimKind::Turnaround => (Mark::Turnaround, 0),
                ClaimKind::Maintenance => (Mark::Maintenance, 0),
                ClaimKind::Busy => (Mark::Busy, 0),
            };
            marks[self.axis.columns(claim.start, claim.end)].iter_mut().for_each(|cell| *cell = mark.max(*cell));
        }
        marks
    }

    fn cells(&mut self, row: &CalendarRow) -> Cells {
        let mut cells = Cells::new();
        for run in self.marks(row).chunk_by(|a, b| a == b) {
            let ((mark, place), width) = (run[0], run.len());
            let text = match (mark == Mark::Lease).then(|| self.entry(&row.claims[place])) {
                Some(Entry { title, .. }) if title.len() + 2 <= width => format!("[{title:=<0$}]", width - 2),
                Some(lease) => self.letter(lease).to_string().repeat(width),
                None => mark.look().0.to_string().repeat(width),
            };
            cells.extend(text.chars().map(|c| (mark, c)));
        }
        cells
    }

    fn letter(&mut self, lease: Entry) -> char {
        match ('A'..='W').nth(self.letters.len()) {
            Some(next) => *self.letters.entry(lease).or_insert(next),
            None => self.letters.get(&lease).copied().unwrap_or(Mark::Lease.look().0),
        }
    }

    fn local(&self, time: Timestamp) -> String {
        self.layout.zone.to_datetime(time).strftime("%a %-d %b %H:%M").to_string()
    }

    fn explained(&self, symbol: char, Entry { start, end, title }: &Entry) -> String {
        let until = end.map_or("until further notice".into(), |end| format!("to {}", self.local(end)));
        format!("{symbol}  {} {until}: {title}", self.local(*start))
    }

    /// What the symbols in `shown` mean.
    fn key(&self, shown: &[(String, Cells)], rows: &[&CalendarRow]) -> Vec<String> {
        let marks: BTreeSet<_> = shown.iter().flat_map(|(_, cells)| cells).map(|(mark, _)| *mark).collect();
        let symbols = marks.into_iter().map(Mark::look).map(|(c, word, look)| format!("{} {word}", look.apply_to(c)));
        let mut lines = vec![symbols.collect::<Vec<_>>().join("  ")];
        let lettered: BTreeMap<_, _> = self.letters.iter().map(|(lease, letter)| (*letter, lease)).collect();
        lines.extend(lettered.into_iter().map(|(letter, lease)| self.explained(letter, lease)));
        let windows = rows.iter().flat_map(|row| &row.claims).filter(|claim| claim.kind == ClaimKind::Maintenance);
        let windows: BTreeSet<_> = windows.map(|claim| self.entry(claim)).collect();
        lines.extend(windows.iter().take(MOST_WINDOWS).map(|it| self.explained(Mark::Maintenance.look().0, it)));
        lines.extend((windows.len() > MOST_WINDOWS).then(|| "   `rackshare maintenance list` has the rest.".into()));
        lines
    }

    /// The nodes that share each row, those with the caller's leases first.
    fn folded<'r>(&self, rows: &[&'r CalendarRow]) -> Vec<Vec<&'r CalendarRow>> {
        let (mut places, mut folds) = (BTreeMap::new(), Vec::<Vec<_>>::new());
        for &row in rows {
            let lease = |(mark, place): (Mark, usize)| (mark == Mark::Lease).then(|| self.entry(&row.claims[place]));
            let marks = self.marks(row);
            let look: Vec<_> = marks.chunk_by(|a, b| a == b).map(|run| (run[0].0, run.len(), lease(run[0]))).collect();
            let place = *places.entry(look).or_insert(folds.len());
            folds.resize_with(folds.len().max(place + 1), Vec::new);
            folds[place].push(row);
        }
        if folds.len() > MOST_ROWS {
            let has_lease = |row: &CalendarRow| row.claims.iter().any(|claim| claim.kind == ClaimKind::Lease);
            folds.sort_by_key(|fold| (!has_lease(fold[0]), std::cmp::Reverse(fold.len())));
        }
        folds
    }

    /// Each number is the least that are free or on offer from its column to the next number.
    fn free_line(&self, rows: &[&CalendarRow]) -> String {
        let mut free = vec![0_usize; self.axis.len()];
        for row in rows {
            free.iter_mut()
                .zip(self.marks(row))
                .for_each(|(count, (mark, _))| *count += usize::from(matches!(mark, Mark::Free | Mark::Offered)));
        }
        let (mut line, mut column) = (String::new(), 0);
        while column < free.len() {
            let room = free[column].to_string().len() + 1;
            let least = free[column..].iter().take(room).min().copied().unwrap_or_default();
            line = format!("{line:column$}{least}");
            column += room;
            column += free.iter().skip(column).take_while(|count| **count == least).count();
        }
        line
    }
}

fn label(fold: &[&CalendarRow], width: usize) -> String {
    let names = harmless(&abridged(&fold.iter().map(|row| row.node.as_str()).collect::<Vec<_>>()));
    let count = if fold.len() > 1 { format!(" ({})", fold.len()) } else { String::new() };
    let room = width.saturating_sub(count.len()).max(1);
    format!("{}{count}", if names.len() > room { truncate_str(&names, room, "…") } else { names.as_str().into() })
}

fn painted(cells: &Cells) -> String {
    let run = |run: &[(Mark, char)]| run[0].0.look().2.apply_to(String::from_iter(run.iter().map(|cell| cell.1)));
    cells.chunk_by(|a, b| a.0 == b.0).map(|cells| run(cells).to_string()).collect()
}

pub(crate) fn draw(rows: &[CalendarRow], layout: &Layout) -> String {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by_cached_key(|row| counting_order(&row.node));
    let columns = layout.columns.clamp(*COLUMNS.start(), *COLUMNS.end());
    let folding = rows.len() > MOST_ROWS && !layout.every_node;
    let longest = rows.iter().map(|row| row.node.len()).max().unwrap_or_default();
    let label_width = if folding { (2 * longest + 9).min(WIDEST_LABEL) } else { longest }.clamp(4, columns / 3);
    let width = columns - label_width - 2;
    let projects: BTreeSet<_> = rows.iter().flat_map(|row| &row.claims).flat_map(|claim| &claim.project).collect();
    // The last count of free nodes can reach past the last column.
    let axis = Axis::new(&layout.period, &layout.zone, width + 1 - rows.len().to_string().len());
    let mut picture = Picture { layout, axis, several_projects: projects.len() > 1, letters: BTreeMap::new() };

    let mut folds = if folding { picture.folded(&rows) } else { rows.iter().map(|row| vec![*row]).collect() };
    let hidden: usize =
        if folding { folds.drain(MOST_ROWS.min(folds.len())..).map(|fold| fold.len()).sum() } else { 0 };
    let shown: Vec<_> = folds.iter().map(|fold| (label(fold, label_width), picture.cells(fold[0]))).collect();

    let line = |label: &str, rest: String| format!("{}  {rest}", pad_str(label, label_width, Alignment::Left, None));
    let start = layout.period.start.to_zoned_datetime(layout.zone.clone());
    let step = duration(picture.axis.step_seconds());
    let mut lines =
        vec![format!("From {}; a column is {step}", start.strftime("%a %-d %b %Y %H:%M %Z")), String::new()];
    lines.extend(picture.axis.labels(width).into_iter().map(|labels| line("", style(labels).bold().to_string())));
    lines.extend(shown.iter().map(|(label, cells)| line(label, painted(cells))));
    lines.extend((hidden > 0).then(|| format!("… and {}; use --filter or --all", counted(hidden, "more node"))));
    lines.extend([line("free", style(picture.free_line(&rows)).bold().to_string()), String::new()]);
    lines.extend(picture.key(&shown, &rows));
    let fitted = |line: &String| match measure_text_width(line) > columns {
        true => format!("{}\n", truncate_str(line, columns, "…")),
        false => format!("{}\n", line.trim_end()),
    };
    lines.iter().map(fitted).collect()
}

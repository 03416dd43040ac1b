//! Finding a table's header, and cutting the lines below it into cells.

use super::cells;
use super::columns::Layout;
use anyhow::bail;
use csv::StringRecord;

/// The last wins a tie.
const SEPARATORS: [u8; 4] = *b"|\t;,";
/// Titles and remarks may stand above the header.
const HEADER_WITHIN: usize = 100;
/// What Open XDMoD has `sacct --parsable2 --noheader` write, which is how many sites keep their logs.
const XDMOD: &str = "jobid|jobidraw|cluster|partition|qos|account|group|gid|user|uid|submit|eligible|start|end|elapsed|\
    exitcode|state|nnodes|ncpus|reqcpus|reqmem|reqtres|alloctres|timelimit|nodelist|jobname";

enum Cut {
    At(u8),
    /// Plain `sacct` underlines each heading as wide as its column.
    Widths(Vec<usize>),
}

pub(super) struct Rows<'a> {
    pub layout: Layout,
    header: Vec<String>,
    cut: Cut,
    body: &'a str,
    lines_above: u64,
}

fn split(line: &str, separator: u8) -> Vec<String> {
    let line = line.replace('"', "");
    line.split(char::from(separator)).map(|cell| cell.trim().to_owned()).collect()
}

fn by_widths(line: &str, widths: &[usize]) -> Vec<String> {
    let mut rest = line.chars();
    widths.iter().map(|width| rest.by_ref().take(width + 1).collect::<String>().trim().to_owned()).collect()
}

impl<'a> Rows<'a> {
    pub(super) fn find(text: &'a str, column: Option<&str>) -> anyhow::Result<Self> {
        let mut rest = text;
        for above in 0..HEADER_WITHIN as u64 {
            let (line, below) = rest.split_once('\n').unwrap_or((rest, ""));
            let (next, further) = below.split_once('\n').unwrap_or((below, ""));
            let mut readings: Vec<_> = SEPARATORS.iter().map(|at| (split(line, *at), Cut::At(*at), below, 1)).collect();
            if next.starts_with("--") && next.bytes().all(|byte| b"- ".contains(&byte)) {
                let widths: Vec<_> = next.split_whitespace().map(str::len).collect();
                readings.push((by_widths(line, &widths), Cut::Widths(widths), further, 2));
            }
            let (fields, xdmod) = (&readings[0].0, split(XDMOD, b'|'));
            if fields.len() >= xdmod.len() && cells::date(&fields[10]).is_some() {
                readings.push((xdmod, Cut::At(b'|'), rest, 0));
            }
            // A title is one cell above rows of several.
            let is_title = |header: &[String]| {
                let is_word = |cell: &String| cell.starts_with(char::is_alphabetic) && !cells::is_blank(cell);
                let first_row = below.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
                header.iter().filter(|cell| !cell.is_empty()).count() == 1 && split(first_row, b',').iter().any(is_word)
            };
            let tables = readings.into_iter().filter_map(|(header, cut, body, lines)| {
                let layout = Layout::of(&header, column).filter(|_| !is_title(&header))?;
                Some(Self { layout, header, cut, body, lines_above: above + lines })
            });
            // Of two rows of headings, the upper only groups the lower.
            let has_header_below = || SEPARATORS.iter().any(|at| Layout::of(&split(next, *at), column).is_some());
            if let Some(rows) = tables.max_by_key(|rows| rows.header.len()).filter(|_| !has_header_below()) {
                return Ok(rows);
            }
            rest = below;
        }
        if let Some(column) = column {
            bail!("no line is a header with the column {column:?}");
        }
        bail!(
            "it is not in the Standard Workload Format, and no line is a header that names what is needed: for jobs or \
             virtual machines, submit, duration (or end) and cores; for a demand, nodes, cores or demand, unless \
             column = \"…\" names another. From Slurm, use \
             `sacct --allusers --parsable2 --format JobID,Submit,Start,End,Elapsed,NCPUS,Timelimit`"
        )
    }

    /// A file that commas divide has points for decimals, and so has what Slurm writes.
    pub(super) fn usual_decimal(&self) -> Option<char> {
        (!matches!(self.cut, Cut::At(b';' | b'\t'))).then_some('.')
    }

    pub(super) fn width(&self) -> Option<usize> {
        // A job's name may hold a bar, and Slurm does not quote it.
        (!matches!(self.cut, Cut::At(b'|'))).then_some(self.header.len())
    }

    /// With their line numbers. Empty rows, remarks, totals and repeated headers are no records.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, StringRecord)> {
        let lines: Box<dyn Iterator<Item = (u64, StringRecord)>> = match &self.cut {
            Cut::Widths(widths) => Box::new((1..).zip(self.body.lines().map(|line| by_widths(line, widths).into()))),
            Cut::At(separator) => {
                let quotes = *separator != b'|' || self.body.starts_with('"');
                let mut builder = csv::ReaderBuilder::new();
                builder.delimiter(*separator).has_headers(false).flexible(true).quoting(quotes).comment(Some(b'#'));
                // Text in memory cannot fail to be read.
                let records = builder.from_reader(self.body.as_bytes()).into_records().flatten();
                Box::new(records.map(|record| (record.position().map_or(0, csv::Position::line), record)))
            }
        };
        let is_record = |row: &StringRecord| {
            let first = row.iter().map(str::trim).find(|cell| !cell.is_empty());
            first.is_some_and(|cell| !["total", "totals", "sum"].iter().any(|word| cell.eq_ignore_ascii_case(word)))
                && !row.iter().map(str::trim).eq(&self.header)
        };
        lines.filter(move |(_, row)| is_record(row)).map(|(line, row)| (line + self.lines_above, row))
    }
}

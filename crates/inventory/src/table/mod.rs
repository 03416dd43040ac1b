//! Node lists in rows and columns, whichever kind of file the rows came from.

mod column;
pub(crate) mod csv;
pub(crate) mod property;
pub(crate) mod xlsx;

pub use self::csv::Dialect;
pub use column::{BadCell, Column};
pub use property::Numbers;

use crate::findings::{Findings, Origin, Place};
use crate::tools::{bifrost_csv, netbox_csv, tinkerbell_csv};
use rackshare_api::request::NodeSpec;

#[derive(Debug, Default)]
pub(crate) struct Row {
    pub(crate) number: u64,
    /// At least one is not empty.
    pub(crate) cells: Vec<String>,
    /// Why the row cannot be trusted.
    pub(crate) flaws: Vec<String>,
    /// The positions of the cells that a spreadsheet holds as dates or times.
    pub(crate) dates: Vec<usize>,
    /// And of those that it holds as numbers, whose point is no mark of thousands.
    pub(crate) numbers: Vec<usize>,
}

pub(crate) struct Table<'a> {
    pub(crate) file: &'a str,
    /// What a row is called in messages.
    pub(crate) unit: &'static str,
    pub(crate) numbers: Numbers,
    pub(crate) rows: Vec<Row>,
}

/// Why a table is not a node list at all.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoNodes {
    #[error("no row is a header with a `name` column")]
    NoHeader,
    #[error("no line is a header with a `name` column; if one is, give --separator or --encoding")]
    NoHeaderLine,
    #[error("it has a header and no rows")]
    OnlyHeader,
}

fn is_header(cells: &[impl AsRef<str>]) -> bool {
    cells.iter().any(|cell| Column::named(cell.as_ref()) == Column::Name || tinkerbell_csv::is_name(cell.as_ref()))
}

pub(crate) fn is_totals(name: &str) -> bool {
    ["total", "totals", "sum"].contains(&name.to_lowercase().as_str())
}

impl Table<'_> {
    pub(crate) fn place(&self, row: &Row) -> Place {
        Place::new(self.file, self.unit, row.number)
    }

    fn read(&self, findings: &mut Findings) -> Result<(), NoNodes> {
        if bifrost_csv::read(self, findings) {
            return Ok(());
        }
        let start = self.rows.iter().position(|row| is_header(&row.cells)).ok_or(NoNodes::NoHeader)?;
        let header = &self.rows[start];
        let mut columns: Vec<_> = header.cells.iter().map(|cell| Column::named(cell)).collect();
        let is_tinkerbell = tinkerbell_csv::claim(&mut columns);
        let is_netbox = netbox_csv::is_device_table(&columns);
        // No name starts with `#`, but a cell of another column may.
        let is_comment =
            |row: &Row| row.cells[0].starts_with('#') && (columns[0] == Column::Name || row.cells.len() == 1);
        let rows: Vec<_> =
            self.rows[start..].iter().filter(|row| row.cells != header.cells && !is_comment(row)).collect();
        if rows.is_empty() {
            return Err(NoNodes::OnlyHeader);
        }
        for (position, column) in columns.iter().enumerate().filter(|(_, column)| **column != Column::Unnamed) {
            if columns[..position].contains(column) {
                let heading = &header.cells[position];
                let what = format!("the column {heading:?} is there twice; further NICs are mac2, switch2, port2");
                findings.problem(self.place(header), what);
            }
        }
        if columns.contains(&Column::Bmc) && columns.contains(&Column::BmcHost) {
            findings.problem(self.place(header), "both bmc and bmc_ip give the BMC's address; keep one of them");
        }
        let says_total =
            |row: &Row| columns.iter().zip(&row.cells).any(|(c, cell)| *c == Column::Name && is_totals(cell));
        for row in rows {
            let place = self.place(row);
            match self.node(&columns, row) {
                Err(problems) => problems.iter().for_each(|problem| findings.problem(&place, problem)),
                Ok(node) if says_total(row) && node.bmc.as_ref().is_none_or(String::is_empty) => {
                    findings.skip(place, "it is a row of totals");
                }
                Ok(node) if is_netbox => netbox_csv::gather(place, node, findings),
                Ok(node) if is_tinkerbell => findings.add(&place, Origin::Tool, tinkerbell_csv::adapt(node)),
                Ok(node) => findings.add(&place, Origin::Table, node),
            }
        }
        Ok(())
    }

    fn node(&self, columns: &[Column], row: &Row) -> Result<NodeSpec, Vec<String>> {
        if !row.flaws.is_empty() {
            return Err(row.flaws.clone());
        }
        let counts = || format!("it has {} cells and the header has {}", row.cells.len(), columns.len());
        if row.cells.len() > columns.len() {
            return Err(vec![format!("{}; put quotes around a cell that holds the separator", counts())]);
        }
        let mut node = NodeSpec::default();
        // Some programs leave out the empty cells at the end of a row.
        let cells = row.cells.iter().map(String::as_str).chain(std::iter::repeat(""));
        let filled = columns.iter().zip(cells).enumerate().map(|(position, (column, cell))| {
            match row.dates.contains(&position) && !matches!(column, Column::Property(_)) {
                true => Err(BadCell::Date(xlsx::column_letters(position))),
                false if row.numbers.contains(&position) => column.fill(&mut node, cell, Numbers::DecimalPoint),
                false => column.fill(&mut node, cell, self.numbers),
            }
        });
        let problems: Vec<_> = filled.filter_map(Result::err).map(|bad| bad.to_string()).collect();
        // But if a cell is missing further left, the password has slid into a column that every project reads.
        if columns[row.cells.len()..].contains(&Column::BmcPassword)
            && node.bmc_user.as_ref().is_some_and(|user| !user.is_empty())
        {
            return Err(vec![format!("{}; add the missing ones, even if they are empty", counts())]);
        }
        if problems.is_empty() { Ok(node) } else { Err(problems) }
    }
}

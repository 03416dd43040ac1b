//! A node list in CSV, as spreadsheets and people save it.

use super::{Column, Inventory, NoNodes, Numbers};
use encoding_rs::{Encoding, UTF_8};
use rackshare_api::request::NodeSpec;

/// The sniffer also considers spaces and slashes, which the cells of a node list are full of.
const SEPARATORS: &[u8] = b",;\t|";
const SAMPLE_LINES: usize = 100;

/// What is None is found from the file.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[command(about = None, long_about = None)]
pub(crate) struct Dialect {
    /// What stands between cells, like ';' or tab [default: found from the file]
    #[arg(long, value_name = "CHAR", value_parser = parse_separator)]
    separator: Option<u8>,
    /// The text's encoding, like windows-1252 [default: found from the file]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

fn parse_separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        [separator] => Ok(*separator),
        _ => Err("give one ASCII character, or tab"),
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label(label.as_bytes()).ok_or("give a name like utf-8, utf-16le or windows-1252")
}

struct Row {
    line: u64,
    cells: Vec<String>,
    /// A quote that is never closed swallows the lines after it, with their passwords.
    unclosed_quote: bool,
}

pub(super) fn read(file: &str, bytes: &[u8], dialect: Dialect) -> Result<Inventory, NoNodes> {
    if bytes.starts_with(b"PK\x03\x04") {
        return Err(NoNodes::Workbook);
    }
    let detected = || parse_encoding(csv_nose::detect_encoding(bytes).name).unwrap_or(UTF_8);
    let (text, encoding, _) = dialect.encoding.unwrap_or_else(detected).decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let separator = dialect.separator.or_else(|| sniff_separator(&text)).unwrap_or(b',');
    let numbers = if separator == b',' { Numbers::DecimalPoint } else { Numbers::PointOrComma };

    let mut rows = rows(&text, separator);
    let header = rows
        .find(|row| row.cells.iter().any(|cell| Column::named(cell) == Column::Name))
        .ok_or(NoNodes::NoHeader { encoding: encoding.name(), separator: separator.into() })?;
    let columns: Vec<_> = header.cells.iter().map(|cell| Column::named(cell)).collect();
    let mut inventory = Inventory::default();
    for (position, column) in columns.iter().enumerate().filter(|(_, column)| **column != Column::Unnamed) {
        if columns[..position].contains(column) {
            let heading = &header.cells[position];
            inventory.problems.push(format!(
                "{file} line {}: the column {heading:?} is there twice; further NICs are mac2, switch2, port2",
                header.line
            ));
        }
    }
    // No name starts with `#`, but a cell of another column may.
    let is_comment = |row: &Row| row.cells[0].starts_with('#') && (columns[0] == Column::Name || row.cells.len() == 1);
    for row in rows.filter(|row| row.cells != header.cells && !is_comment(row)) {
        let source = format!("{file} line {}", row.line);
        match node(&columns, &row, numbers) {
            Ok(node) if is_totals(&node) => inventory.remarks.push(format!("Skipped {source}: it is a row of totals.")),
            Ok(node) => inventory.nodes.push(NodeSpec { source: Some(source), ..node }),
            Err(problems) => inventory.problems.extend(problems.iter().map(|problem| format!("{source}: {problem}"))),
        }
    }
    if inventory.nodes.is_empty() && inventory.problems.is_empty() {
        return Err(NoNodes::NoRows);
    }
    Ok(inventory)
}

fn sniff_separator(text: &str) -> Option<u8> {
    let is_separator = |c: char| u8::try_from(c).is_ok_and(|byte| SEPARATORS.contains(&byte));
    let is_header =
        |line: &str| line.split(is_separator).any(|cell| Column::named(&cell.replace('"', "")) == Column::Name);
    // A title would mislead the sniffer.
    let table: String = text.split_inclusive('\n').skip_while(|line| !is_header(line)).take(SAMPLE_LINES).collect();
    let found = csv_nose::Sniffer::new().sniff_bytes(table.as_bytes()).ok()?.dialect.delimiter;
    SEPARATORS.contains(&found).then_some(found)
}

fn is_totals(node: &NodeSpec) -> bool {
    ["total", "totals", "sum"].contains(&node.name.to_lowercase().as_str())
        && node.bmc.as_ref().is_none_or(String::is_empty)
}

/// Without empty rows.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let all = std::iter::from_fn(move || {
        let (start, mut record) = (reader.position().clone(), csv::StringRecord::new());
        // Valid text in memory, with rows of any length, has no way to fail.
        reader.read_record(&mut record).ok().filter(|more| *more)?;
        let raw = text.get(usize::try_from(start.byte()).ok()?..usize::try_from(reader.position().byte()).ok()?)?;
        let empty_lines = raw.bytes().take_while(|byte| *byte == b'\n').count();
        Some(Row {
            line: start.line() + empty_lines as u64,
            cells: record.iter().map(|cell| cell.trim().into()).collect(),
            unclosed_quote: record.as_slice().contains('\n') && raw.matches('"').count() % 2 == 1,
        })
    });
    all.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

fn node(columns: &[Column], row: &Row, numbers: Numbers) -> Result<NodeSpec, Vec<String>> {
    if row.unclosed_quote {
        return Err(vec!["a quote is opened and not closed; inside a quoted cell, write a quote twice".into()]);
    }
    let counts = || format!("it has {} cells and the header has {}", row.cells.len(), columns.len());
    if row.cells.len() > columns.len() {
        return Err(vec![format!("{}; put quotes around a cell that holds the separator", counts())]);
    }
    let mut node = NodeSpec::default();
    // Some programs leave out the empty cells at the end of a row.
    let cells = row.cells.iter().map(String::as_str).chain(std::iter::repeat(""));
    let filled = columns.iter().zip(cells).map(|(column, cell)| column.fill(&mut node, cell, numbers));
    let mut problems: Vec<_> = filled.filter_map(Result::err).map(|bad| bad.to_string()).collect();
    // But if a cell is missing further left, the password has slid into a column that every project reads.
    if columns[row.cells.len()..].contains(&Column::BmcPassword)
        && node.bmc_user.as_ref().is_some_and(|user| !user.is_empty())
    {
        return Err(vec![format!("{}; add the missing ones, even if they are empty", counts())]);
    }
    if node.name.is_empty() {
        problems.push("it has no name".into());
    }
    if problems.is_empty() { Ok(node) } else { Err(problems) }
}

#[cfg(test)]
mod tests;

//! Rows from CSV, as spreadsheets and people save it.

use super::{NoNodes, Numbers, Row, Table, is_header};
use crate::findings::Findings;
use encoding_rs::{Encoding, UTF_8};

/// The last wins a tie.
const SEPARATORS: [u8; 4] = *b"|\t;,";

/// What is None is found from the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    pub separator: Option<u8>,
    pub encoding: Option<&'static Encoding>,
}

impl Dialect {
    pub(crate) fn decode(self, bytes: &[u8]) -> String {
        let detected = || Encoding::for_label(csv_nose::detect_encoding(bytes).name.as_bytes());
        self.encoding.or_else(detected).unwrap_or(UTF_8).decode(bytes).0.into_owned()
    }
}

pub(crate) fn read(file: &str, text: &str, dialect: Dialect, findings: &mut Findings) -> Result<(), NoNodes> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let separator = dialect.separator.or_else(|| text.lines().find_map(separator_of_header)).unwrap_or(b',');
    let numbers = if separator == b',' { Numbers::DecimalPoint } else { Numbers::PointOrComma };
    let table = Table { file, unit: "line", numbers, rows: rows(&text, separator).collect() };
    table.read(findings).map_err(|why| if matches!(why, NoNodes::NoHeader) { NoNodes::NoHeaderLine } else { why })
}

/// The one that makes a header of the line. The rows below say less, for their cells may hold JSON.
fn separator_of_header(line: &str) -> Option<u8> {
    let line = line.replace('"', "");
    let splits = SEPARATORS.map(|separator| (separator, line.split(char::from(separator)).collect::<Vec<_>>()));
    let headers = splits.into_iter().filter(|(_, cells)| is_header(cells));
    headers.max_by_key(|(_, cells)| cells.len()).map(|(separator, _)| separator)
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
        let cells = record.iter().map(|cell| cell.trim().into()).collect();
        let mut row = Row { number: start.line() + empty_lines as u64, cells, ..Row::default() };
        // It swallows the lines after it, with their passwords.
        if record.as_slice().contains('\n') && raw.matches('"').count() % 2 == 1 {
            row.flaws.push("a quote is opened and not closed; inside a quoted cell, write a quote twice".into());
        }
        Some(row)
    });
    all.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

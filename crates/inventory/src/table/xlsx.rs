//! Rows from the sheets of a workbook. Each cell becomes the text that a person would have typed.

use super::{Numbers, Row, Table};
use crate::ReadError;
use crate::files::Allowance;
use crate::findings::Findings;
use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use std::collections::BTreeMap;
use std::io::Cursor;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// What a cell costs in memory besides its text, so that empty ones count toward the limit too.
const CELL_BYTES: usize = size_of::<String>();

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Limit(#[from] ReadError),
    #[error(transparent)]
    Zip(#[from] zip::result::ZipError),
    #[error(transparent)]
    Workbook(#[from] XlsxError),
}

pub(crate) fn read(
    file: &str,
    bytes: &[u8],
    allowance: &mut Allowance,
    findings: &mut Findings,
) -> Result<(), ReadError> {
    match read_sheets(file, bytes, allowance, findings) {
        Err(Failure::Limit(error)) => return Err(error),
        Err(why) => {
            findings.problem(file, format!("it is no readable workbook ({why}); save it as .xlsx, or unzip it"))
        }
        Ok(()) => {}
    }
    Ok(())
}

fn read_sheets(file: &str, bytes: &[u8], allowance: &mut Allowance, findings: &mut Findings) -> Result<(), Failure> {
    // The library unpacks without a limit, so the parts are measured first.
    let mut parts = zip::ZipArchive::new(Cursor::new(bytes))?;
    for position in 0..parts.len() {
        allowance.unpack(file, parts.by_index(position)?)?;
    }
    let mut workbook = Workbook::new(Cursor::new(bytes))?;
    for sheet in workbook.sheets_metadata().to_vec().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet) {
        let file = &format!("{file} sheet {:?}", sheet.name);
        if sheet.visible != SheetVisible::Visible {
            findings.skip(file, "it is hidden");
            continue;
        }
        let rows = rows(&mut workbook, &sheet.name, &mut |bytes| allowance.spend(file, bytes))?;
        if let Err(why) = (Table { file, unit: "row", numbers: Numbers::PointOrComma, rows }).read(findings) {
            findings.skip(file, why.to_string());
        }
    }
    Ok(())
}

type Spend<'a> = &'a mut dyn FnMut(usize) -> Result<(), ReadError>;

/// Cell by cell, since a range would be as large as the distance between the sheet's corners.
fn rows(workbook: &mut Workbook, sheet: &str, spend: Spend) -> Result<Vec<Row>, Failure> {
    let merges = workbook.merge_cells_by_sheet_name(sheet)?;
    let mut rows = BTreeMap::<u32, Row>::new();
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    while let Some(cell) = cells.next_cell_with_formula()? {
        let (line, position) = (cell.pos.0, cell.pos.1 as usize);
        let flaw = match cell.value {
            DataRef::Error(_) => Some("holds an error such as #N/A; mend its formula"),
            DataRef::Empty if cell.formula.is_some() => Some("holds a formula with no result; open and save the file"),
            _ => None,
        };
        let text = if flaw.is_some() { "?".into() } else { text(&cell.value) };
        if text.is_empty() {
            continue;
        }
        let row = rows.entry(line).or_insert_with(|| Row { number: u64::from(line) + 1, ..Row::default() });
        row.flaws.extend(flaw.map(|flaw| format!("column {} {flaw}", column_letters(position))));
        match cell.value {
            DataRef::DateTime(_) | DataRef::DateTimeIso(_) => row.dates.push(position),
            DataRef::Float(_) => row.numbers.push(position),
            _ => {}
        }
        put(row, position, text, spend)?;
    }
    // A cell that is merged down several rows, as a rack's name often is, holds for each of them.
    for merge in merges.iter().filter(|merge| merge.start.0 < merge.end.0) {
        let position = merge.start.1 as usize;
        let Some(text) = rows.get(&merge.start.0).and_then(|row| row.cells.get(position)).cloned() else { continue };
        let is_number = rows[&merge.start.0].numbers.contains(&position);
        for (_, row) in rows.range_mut(merge.start.0 + 1..=merge.end.0) {
            row.numbers.extend(is_number.then_some(position));
            put(row, position, text.clone(), spend)?;
        }
    }
    let width = rows.values().map(|row| row.cells.len()).max().unwrap_or_default();
    for row in rows.values_mut().filter(|row| row.cells.len() < width) {
        put(row, width - 1, String::new(), spend)?;
    }
    Ok(rows.into_values().collect())
}

fn put(row: &mut Row, position: usize, text: String, spend: Spend) -> Result<(), ReadError> {
    let width = row.cells.len().max(position + 1);
    spend(text.len() + (width - row.cells.len()).max(1) * CELL_BYTES)?;
    row.cells.resize(width, String::new());
    row.cells[position] = text;
    Ok(())
}

fn text(value: &DataRef) -> String {
    match value {
        DataRef::Int(number) => number.to_string(),
        // A spreadsheet shows 15 digits, and so 0.1 + 0.2 as 0.3.
        DataRef::Float(number) => format!("{number:.14e}").parse().unwrap_or(*number).to_string(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.trim().into(),
        DataRef::SharedString(text) => text.trim().into(),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::DateTime(moment) => date(moment),
        DataRef::Error(_) | DataRef::Empty => String::new(),
    }
}

fn date(moment: &ExcelDateTime) -> String {
    if moment.is_duration() || moment.as_f64() < 1.0 {
        let seconds = (moment.as_f64() * 86_400.0).round();
        return format!(
            "{:02}:{:02}:{:02}",
            (seconds / 3600.0).trunc(),
            (seconds / 60.0 % 60.0).trunc(),
            seconds % 60.0
        );
    }
    match moment.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, _) => {
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
    }
}

/// A, B, … Z, AA, for a position from 0.
pub(super) fn column_letters(position: usize) -> String {
    let before = (position / 26).checked_sub(1).map(column_letters).unwrap_or_default();
    before.chars().chain(('A'..='Z').nth(position % 26)).collect()
}

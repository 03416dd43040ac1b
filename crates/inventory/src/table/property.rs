//! Between a property and the text of its cell.

use crate::findings::Remarks;
use rackshare_api::request::NodeSpec;
use serde_json::Value;
use std::collections::BTreeSet;

/// More digits than this do not survive a reader of JSON that uses floats, and are a serial number anyway.
const MOST_DIGITS: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbers {
    DecimalPoint,
    /// Where commas do not separate the cells, they may mark decimals.
    PointOrComma,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Only a number in its plain spelling is one: `007` and `1e5` are text. None if it could be two numbers, as `1,024`.
pub(crate) fn value(text: &str, numbers: Numbers) -> Option<Value> {
    if text.is_empty() {
        return Some(Value::Null);
    }
    if text.starts_with(['"', '[', '{'])
        && let Ok(json) = serde_json::from_str(text)
    {
        return Some(json);
    }
    if let Ok(truth) = text.to_lowercase().parse::<bool>() {
        return Some(truth.into());
    }
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once(['.', ',']).map_or((unsigned, None), |(w, f)| (w, Some(f)));
    let is_plain = is_digits(whole) && (whole == "0" || !whole.starts_with('0')) && fraction.is_none_or(is_digits);
    if !is_plain || whole.len() > MOST_DIGITS {
        return Some(text.into());
    }
    let could_be_thousands = whole != "0" && whole.len() <= 3 && fraction.is_some_and(|digits| digits.len() == 3);
    match (text.contains(','), numbers) {
        (true, _) | (_, Numbers::PointOrComma) if could_be_thousands => None,
        (true, Numbers::DecimalPoint) => Some(text.into()),
        _ => {
            // Some programs write every number of a column with an empty cell as `64.0`.
            let needless = fraction.filter(|digits| digits.bytes().all(|digit| digit == b'0'));
            let number = &text[..text.len() - needless.map_or(0, |zeros| zeros.len() + 1)];
            Some(number.replace(',', ".").parse().map_or_else(|_| text.into(), Value::Number))
        }
    }
}

/// The text of a cell that is never a number.
pub(super) fn text(cell: &str) -> String {
    serde_json::from_str(cell).unwrap_or_else(|_| cell.into())
}

/// Whether a spreadsheet would run it, even one that splits our lines at semicolons.
fn could_be_formula(text: &str) -> bool {
    text.split(';').any(|part| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']))
}

pub(crate) fn json_cell(value: &Value) -> String {
    value.to_string().replace(';', r"\u003b")
}

/// The cell that [`text`] reads as `text`, and that a spreadsheet neither runs nor takes for a number.
pub(crate) fn text_cell(text: &str) -> String {
    let is_safe = text.trim() == text
        && !text.starts_with('"')
        && !text.contains(char::is_control)
        && !could_be_formula(text)
        && !text.parse().is_ok_and(f64::is_finite);
    if is_safe { text.into() } else { json_cell(&text.into()) }
}

/// The cell that [`value`] reads as `wanted`. None for a number that has no plain spelling.
pub(crate) fn cell(wanted: &Value) -> Option<String> {
    let mut spellings = wanted.as_str().map(text_cell).into_iter().chain([json_cell(wanted)]);
    spellings.find(|cell| value(cell, Numbers::DecimalPoint).as_ref() == Some(wanted))
}

/// Remarks on each property that is text where a number was probably meant, for a filter would pass that node over.
pub(crate) fn remark_on_text<'a>(nodes: impl Iterator<Item = &'a NodeSpec> + Clone, remarks: &mut Remarks) {
    let properties = nodes.flat_map(|node| node.properties.iter().map(move |(key, value)| (node, key, value)));
    let numeric: BTreeSet<_> =
        properties.clone().filter(|(.., value)| value.is_number()).map(|(_, key, _)| key).collect();
    // As `128 GB`, `1 024` and a spreadsheet's `3.2E+01`.
    let is_dressed_number =
        |text: &str| text.starts_with(char::is_numeric) && text.contains([' ', '\u{a0}', '\u{202f}', '+']);
    for (node, key, value) in properties {
        if value.as_str().is_some_and(|text| {
            (numeric.contains(key) && !text.parse().is_ok_and(f64::is_finite)) || is_dressed_number(text)
        }) {
            let place = node.source.as_ref().unwrap_or(&node.name);
            remarks.add(place, format!("{key} is kept as text; if it is a number, write just its digits"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_plain_numbers_are_numbers() {
        let typed =
            [("64", json!(64)), ("-3", json!(-3)), ("0", json!(0)), ("2.45", json!(2.45)), ("1.024", json!(1.024))];
        for (text, expected) in typed.into_iter().chain([("64.0", json!(64)), ("TRUE", json!(true)), ("", json!(null))])
        {
            assert_eq!(value(text, Numbers::DecimalPoint), Some(expected), "{text}");
        }
        for text in ["007", "1e5", "12E345", "1.2.3", "10.0.0.1", "+1", "1.", "NaN", "0,1", "1234567890123456789012"] {
            assert_eq!(value(text, Numbers::DecimalPoint), Some(json!(text)), "{text}");
        }
    }

    #[test]
    fn a_decimal_comma_counts_unless_it_could_mark_thousands() {
        assert_eq!(value("2,45", Numbers::PointOrComma), Some(json!(2.45)));
        assert_eq!(value("0,125", Numbers::PointOrComma), Some(json!(0.125)));
        assert_eq!(value("1,024", Numbers::PointOrComma), None);
        assert_eq!(value("1.024", Numbers::PointOrComma), None);
        assert_eq!(value("1,024", Numbers::DecimalPoint), None);
    }
}

//! Numbers, times and durations, as programs and spreadsheets write them.

use super::Skip;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// As seconds since 1970 this is in the year 5138, and as milliseconds in 1973.
pub(super) const MILLISECONDS_FROM: f64 = 1e11;

pub(super) fn shown(cell: &str) -> String {
    format!("{:?}", cell.chars().take(40).collect::<String>())
}

pub(super) fn is_blank(cell: &str) -> bool {
    ["", "-", "unknown", "none", "null", "nan", "na", "n/a", "#n/a"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub(super) fn plain(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.abs() < 1e18)
}

/// The decimal mark, if this cell proves which it is.
pub(super) fn decimal_mark(cell: &str) -> Option<char> {
    if cell.contains(|it: char| !(it.is_ascii_digit() || it.is_whitespace() || ".,-%".contains(it))) {
        return None;
    }
    let at = cell.rfind(['.', ','])?;
    let (before, after) = (cell[..at].trim_start_matches('-'), cell[at + 1..].trim_end_matches(['%', ' ']));
    let (mark, other) = if cell[at..].starts_with('.') { ('.', ',') } else { (',', '.') };
    if before.contains(mark) {
        return (after.len() == 3).then_some(other);
    }
    let could_group = after.len() == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0');
    (!could_group).then_some(mark)
}

pub(super) fn number(cell: &str, decimal: Option<char>) -> Result<f64, Skip> {
    if let Some(number) = plain(cell).filter(|_| decimal == Some('.') || !cell.contains('.')) {
        return Ok(number);
    }
    let unreadable = || Skip::Unreadable(format!("{} is no number", shown(cell)));
    let is_spacing = |it: char| it.is_whitespace() || "'’".contains(it);
    let text = cell.trim_end_matches('%').replace(is_spacing, "").replace('−', "-");
    let mark = match decimal_mark(&text).or(decimal) {
        Some(mark) => mark,
        None if text.contains(['.', ',']) && !text.contains(['e', 'E']) && plain(&text.replace(',', ".")).is_some() => {
            let cure = "set decimal = \".\" or \",\" for the cluster";
            return Err(Skip::Ambiguous(format!("{} may have decimals or thousands; {cure}", shown(cell))));
        }
        None => {
            if text.contains(',') {
                ','
            } else {
                '.'
            }
        }
    };
    let thousands = if mark == '.' { ',' } else { '.' };
    let mut groups = text.split(mark).next().unwrap_or_default().split(thousands).skip(1);
    if !groups.all(|group| group.len() == 3) {
        return Err(unreadable());
    }
    plain(&text.replace(thousands, "").replace(mark, ".")).ok_or_else(unreadable)
}

/// With the year first. One with no offset is taken as UTC.
pub(super) fn date(cell: &str) -> Option<i64> {
    let separator = *cell.as_bytes().get(4).filter(|byte| b"-/".contains(byte))?;
    let text = cell.trim_end_matches(" UTC").replacen(char::from(separator), "-", 2);
    let civil = || text.parse::<DateTime>().or_else(|_| DateTime::strptime("%Y-%m-%d %H:%M:%S", &text)).ok();
    let instant = text.parse::<Timestamp>().ok().or_else(|| TimeZone::UTC.to_timestamp(civil()?).ok())?;
    Some(instant.as_second())
}

/// Slurm's `[days-][hours:]minutes:seconds`, or one like `1h 30m`.
pub(super) fn duration(cell: &str) -> Option<f64> {
    if !cell.contains(':') {
        return cell.parse::<SignedDuration>().ok().map(|duration| duration.as_secs_f64());
    }
    let (days, clock) = cell.split_once('-').map_or(Some((0.0, cell)), |(days, clock)| Some((plain(days)?, clock)))?;
    let parts: Vec<_> = clock.split(':').map(plain).collect::<Option<_>>()?;
    let seconds = match parts[..] {
        [hours, minutes] if cell.contains('-') => hours * 3600.0 + minutes * 60.0,
        [minutes, seconds] => minutes * 60.0 + seconds,
        [hours, minutes, seconds] => hours * 3600.0 + minutes * 60.0 + seconds,
        _ => return None,
    };
    Some(days * 86_400.0 + seconds)
}

/// How many tasks an id like `17_[1-3,8%2]` stands for.
pub(super) fn tasks(id: &str) -> Option<usize> {
    let Some((_, list)) = id.split_once("_[") else { return Some(1) };
    list.split([']', '%']).next()?.split(',').try_fold(0, |sum: usize, range| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [first, last, step] = [first, last, step].map(|number| number.parse::<u32>().ok());
        sum.checked_add(last?.checked_sub(first?)?.checked_div(step?)? as usize + 1)
    })
}

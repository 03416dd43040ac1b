//! Bifrost's older inventory: CSV with no header, whose columns are known by their position.

use super::ironic;
use crate::findings::Findings;
use crate::table::{Row, Table};
use rackshare_core::Mac;
use serde_json::json;

/// Up to the host's name, and with all the optional ones.
const COLUMNS: std::ops::RangeInclusive<usize> = 11..=17;

/// False if the table is something else.
pub(crate) fn read(table: &Table, findings: &mut Findings) -> bool {
    let mut rows = table.rows.iter().filter(|row| !row.cells[0].starts_with('#')).peekable();
    let is_host = |row: &&Row| {
        let are_sizes = |sizes: &[String]| sizes.iter().all(|size| size.bytes().all(|byte| byte.is_ascii_digit()));
        COLUMNS.contains(&row.cells.len()) && are_sizes(&row.cells[4..7])
    };
    if !rows.peek().is_some_and(|first| is_host(first) && Mac::parse(&first.cells[0]).is_ok()) {
        return false;
    }
    for row in rows {
        // In a shifted row, a part of the password would become a property.
        if !is_host(&row) || !row.flaws.is_empty() {
            let what = "a row of Bifrost's has 11 to 17 cells, of which the 5th to 7th are numbers; check its quotes";
            findings.problem(table.place(row), what);
            continue;
        }
        let cell = |position: usize| row.cells.get(position).filter(|cell| !cell.is_empty());
        let node = json!({
            "nics": [{"mac": cell(0)}],
            "driver_info": {
                "ipmi_username": cell(1),
                "ipmi_password": cell(2),
                "ipmi_address": cell(3),
                "ipmi_bridging": if cell(13).is_some() { "single" } else { "no" },
            },
            "properties": {"cpus": cell(4), "ram": cell(5), "disk_size": cell(6), "flavor": cell(7), "type": cell(8)},
            "uuid": cell(9),
            "name": cell(10),
            "ipv4_address": cell(11),
            "driver": cell(16),
        });
        ironic::gather(&table.place(row), &node, findings);
    }
    true
}

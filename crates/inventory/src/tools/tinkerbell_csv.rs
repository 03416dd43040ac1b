//! The `hardware.csv` of EKS Anywhere and Tinkerbell. It has our columns, but for `hostname` and `labels`.

use super::pairs;
use crate::table::Column;
use rackshare_api::request::NodeSpec;

pub(crate) fn is_name(heading: &str) -> bool {
    heading.trim().eq_ignore_ascii_case("hostname")
}

/// Makes `hostname` the name if no column is. False for a list of the operator's own that merely has that heading.
pub(crate) fn claim(columns: &mut [Column]) -> bool {
    if columns.contains(&Column::Name) {
        return false;
    }
    for column in columns.iter_mut().filter(|column| matches!(column, Column::Property(key) if is_name(key))) {
        *column = Column::Name;
    }
    ["ip_address", "netmask", "labels"].iter().all(|key| columns.contains(&Column::Property((*key).into())))
}

pub(crate) fn adapt(mut node: NodeSpec) -> NodeSpec {
    if let Some(labels) = node.properties.get_mut("labels")
        && let Some(nested) = labels.as_str().and_then(|text| pairs(text, '|', '='))
    {
        *labels = nested;
    }
    node
}

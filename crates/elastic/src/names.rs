//! The names by which a cluster's leases, bids, volumes and offers are known again.

use std::collections::BTreeSet;

/// Of a node's volume, and of its offer.
pub(crate) fn of_node(cluster: &str, node: &str) -> String {
    format!("elastic.{cluster}.{node}")
}

/// The lowest number that is not in use, which is added to those that are.
///
/// The name is a purchase's idempotency key. A controller that has not seen its purchase arrive, because it was killed
/// or the answer was lost, makes it again under the same name, and the site refuses one of the two.
pub(crate) fn of_purchase(cluster: &str, need: Option<&str>, in_use: &mut BTreeSet<String>) -> String {
    let stem = need.map_or_else(|| format!("elastic.{cluster}"), |need| format!("elastic.{cluster}.{need}"));
    (1_u32..).map(|number| format!("{stem}.{number}")).find(|name| in_use.insert(name.clone())).expect("one is free")
}

/// None unless it is the cluster's purchase, and then the need that it is for.
pub(crate) fn purpose<'a>(cluster: &str, name: &'a str) -> Option<Option<&'a str>> {
    let rest = name.strip_prefix("elastic.")?.strip_prefix(cluster)?.strip_prefix('.')?;
    Some(rest.split_once('.').map(|(need, _)| need))
}

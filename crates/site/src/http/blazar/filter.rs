//! Blazar's property filters, like `["and", [">=", "$vcpus", "4"], ["==", "$rack", "r1"]]`, in our filter language.

use super::invalid;
use rackshare_core::{Filter, Result, State};
use serde_json::Value;

/// Above what the core takes for all of a lease's filters, and a bound on the work done here.
const LONGEST: usize = 4096;
const OPERATORS: [&str; 6] = ["=", "!=", "<", "<=", ">", ">="];
const KEYWORDS: [&str; 6] = ["and", "or", "not", "in", "true", "false"];

/// Blazar's field, our property, and how many of the first are one of the second. A node with neither has 0.
pub(super) const SIZES: [(&str, &str, u32); 3] =
    [("vcpus", "cpus", 1), ("memory_mb", "memory_gb", 1024), ("local_gb", "disk_gb", 1)];
/// Fields that hold the node's name, unless it has such a property.
pub(super) const NAMES: [&str; 3] = ["hypervisor_hostname", "node_name", "uid"];

pub(super) struct Condition {
    pub key: String,
    pub operator: &'static str,
    pub value: String,
}

/// What must all hold for these filters to match.
pub(super) fn conditions(filters: [&str; 2]) -> Result<Vec<Condition>> {
    let mut found = Vec::new();
    for text in filters.into_iter().filter(|text| !text.trim().is_empty()) {
        if text.len() > LONGEST {
            return Err(invalid(format!("a property filter is at most {LONGEST} bytes")));
        }
        serde_json::from_str(text).ok().and_then(|filter| collect(&filter, &mut found)).ok_or_else(|| {
            invalid(format!(
                "{text:.200} is not a property filter; write JSON like [\">=\", \"$vcpus\", \"4\"] with one of {}, \
                 or [\"and\", FILTER, FILTER]",
                OPERATORS.join(" ")
            ))
        })?;
    }
    Ok(found)
}

fn collect(filter: &Value, found: &mut Vec<Condition>) -> Option<()> {
    match filter.as_array()?.as_slice() {
        [] => {}
        [and, parts @ ..] if and == "and" => parts.iter().try_for_each(|part| collect(part, found))?,
        [Value::String(operator), Value::String(key), value] => found.push(Condition {
            key: key.strip_prefix('$')?.into(),
            operator: if operator == "==" { "=" } else { OPERATORS.into_iter().find(|known| known == operator)? },
            value: spelled(value)?,
        }),
        _ => return None,
    }
    Some(())
}

/// Blazar keeps every property as text, in Python's spelling.
pub(super) fn spelled(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(truth) => Some(if *truth { "True" } else { "False" }.into()),
        _ => None,
    }
}

/// None matches every node.
pub(super) fn for_nodes(state: &State, filters: [&str; 2]) -> Result<Option<String>> {
    let tests = conditions(filters)?.iter().map(|condition| condition.for_nodes(state)).collect::<Result<Vec<_>>>()?;
    Ok((!tests.is_empty()).then(|| tests.join(" and ")))
}

/// Only a property that a node has is equal to itself.
fn has(property: &str) -> String {
    format!("{property} = {property}")
}

impl Condition {
    fn for_nodes(&self, state: &State) -> Result<String> {
        let key = self.property()?;
        let exists = |property: &str| Filter::new(Some(property), state).is_ok();
        // Each node is judged by the first of these that it has.
        let or_else = |property: &str, subject: &str, otherwise: String| {
            Ok(match exists(property) {
                true => format!("({} or not {} and {otherwise})", self.test(property, subject)?, has(property)),
                false => otherwise,
            })
        };
        if let Some((_, ours, scale)) = SIZES.into_iter().find(|(field, ..)| *field == key) {
            let scaled = if scale == 1 { ours.into() } else { format!("{ours} * {scale}") };
            return or_else(key, key, or_else(ours, &scaled, self.test("0", "0")?)?);
        }
        if !NAMES.contains(&key) {
            return self.test(key, key);
        }
        let by_name = or_else(key, key, self.test("name", "name")?)?;
        // Chameleon's hosts go by their uid.
        Ok(match key == "hypervisor_hostname" && self.operator == "=" && exists("uid") {
            true => format!("({by_name} or {})", self.test("uid", "uid")?),
            false => by_name,
        })
    }

    /// The key, if our language reads it as one property and nothing more.
    fn property(&self) -> Result<&str> {
        let key = self.key.as_str();
        let is_word = key.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && key.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
        if !is_word || KEYWORDS.contains(&key.to_lowercase().as_str()) {
            return Err(invalid(format!(
                "a filter cannot name the property {key:.100}: a name has letters, digits, `_` and `.`, starts with \
                 a letter, and is none of {}",
                KEYWORDS.join(", ")
            )));
        }
        Ok(key)
    }

    /// Compares `subject`, which is made from `property`. It never holds for a node that lacks that.
    fn test(&self, property: &str, subject: &str) -> Result<String> {
        let Self { operator, value, .. } = self;
        // Our quotes have no escapes.
        let Some(quote) = ['"', '\''].into_iter().find(|quote| !value.contains(*quote)) else {
            return Err(invalid("a filter's value cannot hold both kinds of quotation mark"));
        };
        let text = format!("{quote}{value}{quote}");
        let equal = match value.to_lowercase().as_str() {
            truth @ ("true" | "false") => format!("{subject} in [{truth}, {text}]"),
            _ => format!("{subject} = {text}"),
        };
        // Without quotes it is compared as a number even with a property that is text.
        let is_number = value.starts_with(|c: char| c.is_ascii_digit())
            && value.chars().all(|c| c.is_ascii_digit() || c == '.')
            && value.parse::<f64>().is_ok();
        Ok(match *operator {
            "=" => equal,
            "!=" => format!("{} and not {equal}", has(property)),
            _ => format!("{subject} {operator} {}", if is_number { value } else { &text }),
        })
    }
}

//! Choosing nodes by their properties: `cpus >= 32 and (gpu = "A100" or rack in ["r1", "r2"])`.

mod parse;

use crate::State;
use crate::model::Node;
use crate::refusal::{Result, quoted, refuse, suggestion};
use serde_json::Value;
use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeSet;

/// What every node has, beside its properties.
pub(crate) const BUILT_IN: [&str; 4] = ["name", "owner", "state", "attestable"];

#[derive(Clone, Debug, PartialEq)]
enum Expr {
    Literal(Value),
    Property(String),
    List(Vec<Expr>),
    Not(Box<Expr>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    /// Applied from left to right, so that a long sum does not nest.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Equal,
    Unequal,
    Less,
    AtMost,
    More,
    AtLeast,
    In,
}

/// The default matches every node.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    expr: Option<Expr>,
    properties: BTreeSet<String>,
}

impl Filter {
    /// Refuses a property that no node has, since that is nearly always a slip.
    pub fn new(text: Option<&str>, state: &State) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::default()) };
        let (expr, properties) = parse::parse(text)?;
        properties.iter().filter(|name| !BUILT_IN.contains(name)).try_for_each(|name| state.require_property(name))?;
        Ok(Self { expr: Some(expr), properties: properties.into_iter().map(Into::into).collect() })
    }

    /// All that its answer depends on.
    pub(crate) fn properties(&self) -> &BTreeSet<String> {
        &self.properties
    }

    pub fn matches(&self, node: &Node, state: &State) -> bool {
        let property = |path: &str| match path {
            "name" => Cow::Owned(node.name.as_str().into()),
            "owner" => Cow::Owned(node.owner.map(|owner| state.project_name(owner)).into()),
            "state" => Cow::Owned(state.machines[node.id].state().to_string().into()),
            "attestable" => Cow::Owned(state.is_attestable(node).into()),
            _ => lookup(node, path).map_or(Cow::Owned(Value::Null), Cow::Borrowed),
        };
        self.expr.as_ref().is_none_or(|expr| holds(&expr.value(&property)))
    }
}

impl State {
    pub(crate) fn require_property(&self, name: &str) -> Result<()> {
        if self.index.properties.contains_key(name) {
            return Ok(());
        }
        let mut cure = suggestion(name, self.index.properties.keys().map(|key| &**key).chain(BUILT_IN));
        if cure.is_empty() {
            cure = format!("; if it is a value, quote it: {}", quoted(name));
        }
        refuse!(Invalid, "no node has the property {name:.80}{cure}")
    }
}

/// A key may hold dots itself, as a spreadsheet's column does.
pub(crate) fn lookup<'a>(node: &'a Node, path: &str) -> Option<&'a Value> {
    node.properties.get(path).or_else(|| {
        let mut keys = path.split('.');
        let outer = node.properties.get(keys.next()?)?;
        keys.try_fold(outer, |value, key| value.get(key))
    })
}

pub(crate) fn holds(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false)) && value.as_f64() != Some(0.0)
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// None if they cannot be compared, as when one is missing.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ => number(left)?.partial_cmp(&number(right)?),
    }
}

impl Operator {
    fn apply(self, left: &Value, right: &Value) -> Value {
        let sum = |apply: fn(f64, f64) -> f64| number(left).zip(number(right)).map(|(a, b)| apply(a, b)).into();
        let compare = |right: &Value, test: fn(Ordering) -> bool| order(left, right).is_some_and(test);
        match self {
            Self::Add => sum(|a, b| a + b),
            Self::Subtract => sum(|a, b| a - b),
            Self::Multiply => sum(|a, b| a * b),
            Self::Divide => sum(|a, b| a / b),
            Self::Equal => compare(right, Ordering::is_eq).into(),
            Self::Unequal => (!compare(right, Ordering::is_eq)).into(),
            Self::Less => compare(right, Ordering::is_lt).into(),
            Self::AtMost => compare(right, Ordering::is_le).into(),
            Self::More => compare(right, Ordering::is_gt).into(),
            Self::AtLeast => compare(right, Ordering::is_ge).into(),
            Self::In => right.as_array().into_iter().flatten().any(|item| compare(item, Ordering::is_eq)).into(),
        }
    }
}

impl Expr {
    fn value<'a, 'n: 'a>(&'a self, property: &impl Fn(&str) -> Cow<'n, Value>) -> Cow<'a, Value> {
        let test = |expr: &Expr| holds(&expr.value(property));
        match self {
            Self::Literal(value) => Cow::Borrowed(value),
            Self::Property(path) => property(path),
            Self::List(items) => Cow::Owned(items.iter().map(|item| item.value(property).into_owned()).collect()),
            Self::Not(inner) => Cow::Owned((!test(inner)).into()),
            Self::All(parts) => Cow::Owned(parts.iter().all(test).into()),
            Self::Any(parts) => Cow::Owned(parts.iter().any(test).into()),
            Self::Chain(first, rest) => rest.iter().fold(first.value(property), |left, (operator, right)| {
                Cow::Owned(operator.apply(&left, &right.value(property)))
            }),
        }
    }
}

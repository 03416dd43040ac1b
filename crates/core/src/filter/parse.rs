//! The filter's grammar, loosest first: `or`, `and`, `not`, comparisons and `in`, `+ -`, `* /`, values.

use super::{Expr, Operator};
use crate::refusal::{Result, quoted, refuse};
use serde_json::Value;

const LONGEST: usize = 8192;
const DEEPEST: u32 = 32;

/// Longer signs stand first, so that `<=` is not read as `<`.
const COMPARISONS: [(&str, Operator); 8] = [
    ("==", Operator::Equal),
    ("!=", Operator::Unequal),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("=", Operator::Equal),
    ("<", Operator::Less),
    (">", Operator::More),
    ("in", Operator::In),
];

/// The expression, and the properties that it names.
pub(super) fn parse(text: &str) -> Result<(Expr, Vec<&str>)> {
    if text.len() > LONGEST {
        refuse!(Invalid, "the filter is longer than {LONGEST} bytes");
    }
    let mut parser = Parser { rest: text.trim(), depth: 0, properties: Vec::new() };
    let expr = parser.any()?;
    if !parser.rest.is_empty() {
        return parser.expected("`and`, `or` or the end");
    }
    Ok((expr, parser.properties))
}

struct Parser<'a> {
    /// Never starts with white space.
    rest: &'a str,
    depth: u32,
    properties: Vec<&'a str>,
}

impl<'a> Parser<'a> {
    fn expected<T>(&self, what: &str) -> Result<T> {
        if self.rest.is_empty() {
            refuse!(Invalid, "the filter ends where it needs {what}");
        }
        refuse!(Invalid, "the filter needs {what} at {}", quoted(self.rest))
    }

    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
    }

    fn word(&self) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    /// Takes a sign, or a whole keyword in any case.
    fn take(&mut self, token: &str) -> bool {
        let is_keyword = token.starts_with(char::is_alphabetic);
        let found = if is_keyword { self.word().eq_ignore_ascii_case(token) } else { self.rest.starts_with(token) };
        if found {
            self.advance(token.len());
        }
        found
    }

    fn operator(&mut self, among: &[(&str, Operator)]) -> Option<Operator> {
        among.iter().find(|(token, _)| self.take(token)).map(|(_, operator)| *operator)
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        self.depth += 1;
        if self.depth > DEEPEST {
            refuse!(Invalid, "the filter is nested more than {DEEPEST} deep");
        }
        let expr = inner(self);
        self.depth -= 1;
        expr
    }

    fn separated(&mut self, separator: &str, part: fn(&mut Self) -> Result<Expr>) -> Result<Vec<Expr>> {
        let mut parts = vec![part(self)?];
        while self.take(separator) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn any(&mut self) -> Result<Expr> {
        self.separated("or", Self::all).map(|parts| joined(parts, Expr::Any))
    }

    fn all(&mut self) -> Result<Expr> {
        self.separated("and", Self::negation).map(|parts| joined(parts, Expr::All))
    }

    fn negation(&mut self) -> Result<Expr> {
        if self.take("not") { Ok(Expr::Not(self.nested(Self::negation)?.into())) } else { self.comparison() }
    }

    fn comparison(&mut self) -> Result<Expr> {
        let left = self.sum()?;
        let negated = self.take("not");
        match (self.operator(&COMPARISONS), negated) {
            (None, false) => Ok(left),
            (Some(operator), false) => Ok(Expr::Chain(left.into(), vec![(operator, self.sum()?)])),
            (Some(Operator::In), true) => {
                Ok(Expr::Not(Expr::Chain(left.into(), vec![(Operator::In, self.sum()?)]).into()))
            }
            (_, true) => self.expected("`in` after `not`"),
        }
    }

    fn chain(&mut self, among: &[(&str, Operator)], operand: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.operator(among) {
            rest.push((operator, operand(self)?));
        }
        Ok(if rest.is_empty() { first } else { Expr::Chain(first.into(), rest) })
    }

    fn sum(&mut self) -> Result<Expr> {
        self.chain(&[("+", Operator::Add), ("-", Operator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Result<Expr> {
        self.chain(&[("*", Operator::Multiply), ("/", Operator::Divide)], Self::value)
    }

    fn closed(&mut self, inner: fn(&mut Self) -> Result<Expr>, bracket: &str) -> Result<Expr> {
        let expr = self.nested(inner)?;
        if self.take(bracket) { Ok(expr) } else { self.expected(&format!("`{bracket}`")) }
    }

    fn list(&mut self) -> Result<Expr> {
        let items = self.separated(",", Self::sum)?;
        // A list of constants is built once, not for each node.
        let constant = |item: &Expr| if let Expr::Literal(value) = item { Some(value.clone()) } else { None };
        Ok(items
            .iter()
            .map(constant)
            .collect::<Option<Value>>()
            .map_or_else(|| Expr::List(items.clone()), Expr::Literal))
    }

    fn value(&mut self) -> Result<Expr> {
        if self.take("(") {
            return self.closed(Self::any, ")");
        }
        if self.take("[") {
            return self.closed(Self::list, "]");
        }
        if self.take("-") {
            return Ok(Expr::Chain(
                Expr::Literal(0.into()).into(),
                vec![(Operator::Subtract, self.nested(Self::value)?)],
            ));
        }
        if let Some(quote) = self.rest.chars().next().filter(|c| matches!(c, '"' | '\'')) {
            let Some((text, _)) = self.rest[1..].split_once(quote) else { return self.expected("a closing quote") };
            self.advance(text.len() + 2);
            return Ok(Expr::Literal(text.into()));
        }
        let word = self.word();
        let expr = match word.to_lowercase().as_str() {
            "" | "and" | "or" | "in" | "not" => return self.expected("a property or a value"),
            "true" => Expr::Literal(true.into()),
            "false" => Expr::Literal(false.into()),
            _ if word.starts_with(|c: char| c.is_ascii_digit()) => match word.parse::<f64>() {
                Ok(number) => Expr::Literal(number.into()),
                Err(_) => return self.expected("a plain number, or text in quotes,"),
            },
            _ => {
                self.properties.push(word);
                Expr::Property(word.into())
            }
        };
        self.advance(word.len());
        Ok(expr)
    }
}

fn joined(mut parts: Vec<Expr>, join: fn(Vec<Expr>) -> Expr) -> Expr {
    if parts.len() == 1 { parts.remove(0) } else { join(parts) }
}

//! A file of rules, as it is written.

use crate::Kind;
use crate::paths::Glob;
use rackshare_findings::Severity;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use std::collections::BTreeMap;
use toml::Spanned;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RulesFile {
    pub(super) rule: Vec<Spanned<Rule>>,
    pub(super) severity: BTreeMap<String, Spanned<Level>>,
    pub(super) allow: Vec<Spanned<Allowance>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Level {
    #[serde(alias = "Off", alias = "OFF")]
    Off,
    #[serde(alias = "Low", alias = "LOW")]
    Low,
    #[serde(alias = "Medium", alias = "MEDIUM")]
    Medium,
    #[serde(alias = "High", alias = "HIGH")]
    High,
    #[serde(alias = "Critical", alias = "CRITICAL")]
    Critical,
}

impl Level {
    pub(super) fn severity(self) -> Option<Severity> {
        match self {
            Self::Off => None,
            Self::Low => Some(Severity::Low),
            Self::Medium => Some(Severity::Medium),
            Self::High => Some(Severity::High),
            Self::Critical => Some(Severity::Critical),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub(super) id: String,
    pub(super) severity: Level,
    pub(super) message: String,
    pub(super) when: Condition,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Condition {
    Sshd(Comparison),
    Sysctl(Comparison),
    Setting(Comparison),
    Sudo(Sudo),
    SudoOption(Vec<Glob>),
    Account(Account),
    File(File),
    Missing(Vec<Location>),
    Line(Line),
    NoLine(Line),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Comparison {
    pub(super) key: String,
    #[serde(default)]
    pub(super) paths: Vec<Location>,
    pub(super) default: Option<Value>,
    pub(super) is: Option<Vec<Value>>,
    pub(super) is_not: Option<Vec<Value>>,
    pub(super) has: Option<Vec<Glob>>,
    pub(super) above: Option<i64>,
    pub(super) below: Option<i64>,
}

#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct Value(pub(super) String);

impl TryFrom<toml::Value> for Value {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Integer(number) => Ok(Self(number.to_string())),
            _ => Err("a value is a text in quotes or a whole number"),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Sudo {
    pub(super) who: Option<Vec<Glob>>,
    pub(super) command: Option<Vec<Glob>>,
    pub(super) no_password: Option<bool>,
    pub(super) target_password: Option<bool>,
    pub(super) paths: Option<Vec<Glob>>,
    pub(super) except: Vec<Glob>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Account {
    SecondRoot,
    EmptyPassword,
    WeakHash,
    HashInPasswd,
    DuplicateName,
    DuplicateUid,
    DuplicateGroup,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub(super) paths: Vec<Location>,
    #[serde(default)]
    pub(super) except: Vec<Glob>,
    pub(super) kind: Option<Kind>,
    pub(super) mode_has: Option<Mode>,
    pub(super) mode_lacks: Option<Mode>,
    pub(super) owner_not: Option<u32>,
    pub(super) group_not: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Mode(pub(super) u32);

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bits = u32::from_str_radix(&text, 8).ok().filter(|bits| (1..=0o7777).contains(bits));
        bits.map(Self).ok_or_else(|| format!("`{text}` is not a mode: give octal bits, from \"0001\" to \"7777\""))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) enum Location {
    AuthorizedKeys,
    /// Has `**`, so it is matched against every path.
    Tree(Glob),
    Pattern(Glob),
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match (text.starts_with('/'), text.contains("**")) {
            _ if text == "@authorized_keys" => Ok(Self::AuthorizedKeys),
            (true, true) => text.try_into().map(Self::Tree),
            (absolute, false) if absolute || text.starts_with("~/") => text.try_into().map(Self::Pattern),
            _ => Err(format!("`{text}` must start with `/`, or with `~/` if it has no `**`, or be `@authorized_keys`")),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line {
    pub(super) paths: Vec<Location>,
    pub(super) matches: Expression,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Expression(pub(super) Regex);

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        RegexBuilder::new(&text).unicode(false).size_limit(1 << 20).build().map(Self).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("`{text}` is not a regular expression: {cause}")
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Allowance {
    pub(super) rule: Glob,
    pub(super) subject: Option<Glob>,
    pub(super) path: Option<Glob>,
    pub(super) sha256: Option<Sha256>,
    pub(super) reason: String,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Sha256(pub(super) [u8; 32]);

impl TryFrom<String> for Sha256 {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "a SHA-256 is 64 hexadecimal digits")
    }
}

impl Rule {
    /// What its types alone cannot refuse.
    pub(super) fn fault(&self) -> Option<&'static str> {
        if self.id.is_empty() || !self.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            return Some("an id has only letters, digits, `-`, `_` and `.`");
        }
        let no_paths = "it needs `paths`";
        match &self.when {
            _ if self.message.trim().is_empty() => Some("its message is empty"),
            Condition::Sshd(it) | Condition::Sysctl(it) if !it.paths.is_empty() => Some("only `setting` takes `paths`"),
            Condition::Setting(it) if it.paths.is_empty() => Some(no_paths),
            Condition::Sshd(it) | Condition::Sysctl(it) | Condition::Setting(it) => {
                let tests = [it.is.is_some(), it.is_not.is_some(), it.has.is_some(), it.above.or(it.below).is_some()];
                (!tests.contains(&true)).then_some("it needs `is`, `is_not`, `has`, `above` or `below`")
            }
            Condition::File(File { paths, .. })
            | Condition::Missing(paths)
            | Condition::Line(Line { paths, .. })
            | Condition::NoLine(Line { paths, .. }) => paths.is_empty().then_some(no_paths),
            Condition::Sudo(_) | Condition::SudoOption(_) | Condition::Account(_) => None,
        }
    }
}

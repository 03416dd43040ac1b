//! Why a command was not carried out. A refused command changes nothing.

pub type Result<T> = std::result::Result<T, Refusal>;

/// What a caller can match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    Invalid,
    Unauthenticated,
    Forbidden,
    /// Also for what exists but is another project's, which must look the same.
    NotFound,
    NameTaken,
    /// Not enough nodes, VLANs or resources.
    DoesNotFit,
    /// Over a limit that an operator set.
    Policy,
    /// Something is in the way for now; the message says what.
    Conflict,
    /// Past a limit of rate; the message says until when.
    TooOften,
}

/// The text is for the caller: it names the cause and the cure, and nothing of other projects.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub ground: Ground,
    pub message: String,
    /// Each problem by itself, when a request has several.
    pub problems: Vec<String>,
    /// When a lease that does not fit could start instead.
    pub earliest: Option<jiff::Timestamp>,
}

impl Refusal {
    pub fn new(ground: Ground, message: impl Into<String>) -> Self {
        Self { ground, message: message.into(), problems: Vec::new(), earliest: None }
    }
}

/// Returns a refusal on a [`Ground`], with a formatted message.
macro_rules! refuse {
    ($ground:ident, $($message:tt)*) => {
        return Err($crate::Refusal::new($crate::Ground::$ground, format!($($message)*)))
    };
}
pub(crate) use refuse;

/// A caller's text as it is shown in a message: quoted, escaped and cut short.
pub(crate) fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(80).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

/// "; did you mean x?", if one of the known names is close to `wrong`.
pub(crate) fn suggestion<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> String {
    let wrong = wrong.chars().take(80).collect::<String>().to_lowercase();
    known
        .map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| format!("; did you mean {name}?"))
        .unwrap_or_default()
}

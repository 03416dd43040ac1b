//! The records. Their JSON is what the database holds: a new field needs a default, any other change a migration.

/// Implements [`crate::Record`] for a struct with an `id` field.
macro_rules! record {
    ($kind:ident, $id:ident, $noun:literal $(, |$this:ident| $name:expr)?) => {
        impl $crate::Record for $kind {
            type Id = $id;
            const NOUN: &'static str = $noun;

            fn id(&self) -> $id {
                self.id
            }

            $(fn name(&self) -> Option<&$crate::Name> {
                let $this = self;
                $name
            })?
        }
    };
}

/// A closed set of words, spelled the same in the database, the API and the command line.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant),*
        }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),* })
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Refusal;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text.to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => $crate::refusal::refuse!(
                        Invalid, "{} is not one of {}", $crate::refusal::quoted(text), Self::WORDS.join(", ")
                    ),
                }
            }
        }
    };
}

mod access;
mod account;
mod bid;
mod bmc;
mod contract;
mod dialect;
mod disk;
mod guard;
mod inventory;
mod lease;
mod machine;
mod market;
mod network;
mod notice;
mod policy;
mod provisioner;
mod resource;
mod scan;
mod stage;
mod switch;
mod trust;

pub use access::*;
pub use account::*;
pub use bid::*;
pub use bmc::*;
pub use contract::*;
pub use dialect::*;
pub use disk::*;
pub use guard::*;
pub use inventory::*;
pub use lease::*;
pub use machine::*;
pub use market::*;
pub use network::*;
pub use notice::*;
pub use policy::*;
pub use provisioner::*;
pub use resource::*;
pub use scan::*;
pub use stage::*;
pub use switch::*;
pub use trust::*;

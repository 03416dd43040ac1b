//! All of a verifier's judgement. It has no I/O and no clock, and knows nothing of leases. `rackshare_tpm` is the node's
//! side, and has the messages.
//!
//! - [`Session::begin`] takes a node's identity and gives a challenge. [`Session::finish`] takes the answer and a
//!   [`Policy`], and gives [`Evidence`] to keep, and [`Attested`] or a [`Refusal`].
//! - A policy's [`Variant`]s are learned from known-good boots.
//! - [`ima::Monitor`] follows an attested node after it has left the stage.

mod certificate;
mod credential;
mod difference;
mod evidence;
mod hash;
pub mod ima;
pub mod log;
mod policy;
mod quote;
mod refusal;
mod session;
mod variant;

pub use certificate::{Authorities, certificate_pem};
pub use difference::Difference;
pub use evidence::{Evidence, ExpectedTpm, Makers};
pub use hash::Algorithm;
pub use policy::Policy;
pub use quote::verify_quote;
pub use refusal::{Reason, Refusal};
pub use session::{Attested, Outcome, Session};
pub use variant::{Measurement, Part, Variant};

use serde::{Deserialize, Serialize};

/// The version of what is stored or exported. A later release's is refused, since it may ask for more checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Format;

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        1
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        if number == u32::from(Self) { Ok(Self) } else { Err(format!("format {number} needs a later release")) }
    }
}

fn random() -> rackshare_tpm::Digest {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has random numbers");
    rackshare_tpm::Digest(bytes)
}

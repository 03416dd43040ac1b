use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use uuid::Uuid;

use crate::{BLOCK_SIZE, BlockDevice};

pub(crate) const MAX_NAME_BYTES: usize = 223;
/// RFC 7143 asks for 96 bits on a link that is not encrypted.
const MIN_SECRET_BYTES: usize = 12;

/// Disks behind one name and one set of CHAP credentials.
pub struct Target {
    /// The target's IQN, in lower case.
    pub name: String,
    pub chap_user: String,
    /// At least 12 bytes. Firmware that passes it on through the iBFT may allow no more than 16.
    pub chap_secret: SecretString,
    /// If set, the only initiator name that may log in.
    pub initiator: Option<String>,
    /// Targets with the same key share one fair part of the process's time and threads, through whichever portal.
    pub tenant: String,
    /// By number. Initiators look for LUN 0 first.
    pub luns: BTreeMap<u8, Lun>,
    /// How long writes wait for space in a full store before they fail.
    pub space_wait: Duration,
    pub on_login: Option<LoginCallback>,
}

/// Called on the runtime after each successful login other than for discovery. Must not block.
pub type LoginCallback = Box<dyn Fn(&Login) + Send + Sync>;

#[derive(Clone)]
pub struct Lun {
    /// The serial number and the NAA identifier come from this, so keep it for the life of the disk.
    pub id: Uuid,
    pub device: Arc<dyn BlockDevice>,
}

/// Who logged in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub initiator: String,
    pub peer: SocketAddr,
}

/// Why a portal refused a target.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("{0:?} is not an iSCSI name; use up to {MAX_NAME_BYTES} lower-case letters, digits, '.', '-' and ':'")]
    BadName(String),
    #[error("a target needs a CHAP user, and a secret of at least {MIN_SECRET_BYTES} bytes")]
    WeakCredentials,
    #[error("a target needs at least one LUN")]
    NoLuns,
    #[error("LUN 0 cannot be removed or replaced; remove its target")]
    FirstLun,
    #[error("this portal has no target {0}; add it first")]
    Unknown(String),
    #[error("a LUN of {0} bytes cannot be served; make it a positive multiple of {BLOCK_SIZE} bytes")]
    LunSize(u64),
    #[error("this portal already has a target {0}; remove that one first")]
    Duplicate(String),
    #[error("this portal was closed; open another")]
    PortalClosed,
}

impl Target {
    pub(crate) fn validate(&self) -> Result<(), TargetError> {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b':');
        if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) || !self.name.bytes().all(allowed) {
            return Err(TargetError::BadName(self.name.clone()));
        }
        if self.chap_user.is_empty() || self.chap_secret.expose_secret().len() < MIN_SECRET_BYTES {
            return Err(TargetError::WeakCredentials);
        }
        validate_luns(&self.luns)
    }
}

pub(crate) fn validate_luns(luns: &BTreeMap<u8, Lun>) -> Result<(), TargetError> {
    if luns.is_empty() {
        return Err(TargetError::NoLuns);
    }
    let mut sizes = luns.values().map(|lun| lun.device.size());
    sizes
        .find(|size| *size == 0 || !size.is_multiple_of(BLOCK_SIZE))
        .map_or(Ok(()), |size| Err(TargetError::LunSize(size)))
}

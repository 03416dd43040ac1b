use rackshare_core::Refusal;
use rackshare_store::StoreError;
use std::path::PathBuf;

/// Why a site does not start, or has stopped.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("another site is running on {}; stop it, or choose another --data", .0.display())]
    Locked(PathBuf),
    #[error("{} is missing or is not this database's, so its secrets cannot be read; restore it from a backup", .0.display())]
    KeyLost(PathBuf),
    #[error("cannot open the database: {0}")]
    Store(#[from] StoreError),
    #[error("{0}")]
    Setting(String),
    #[error("cannot set up HTTPS with {}: {cause}", path.display())]
    Tls { path: PathBuf, cause: String },
    #[error("cannot listen: {0}")]
    Listen(std::io::Error),
    #[error(transparent)]
    FirstWrite(#[from] Failure),
    #[error("a part of the site crashed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// Why a request was not carried out. The text is for the caller.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the site's database failed ({0}), so nothing was acknowledged; try again once an operator has mended it")]
    Database(String),
    #[error("this Idempotency-Key was used for another request; use a new one")]
    KeyReused,
    #[error("the request's body is over the limit of {0} MiB")]
    TooLarge(usize),
    #[error("the provisioner does not answer; try again, or tell an operator")]
    NoProvisioner,
    /// The provisioner's own words, or a device's.
    #[error("{0}")]
    Downstream(String),
    /// Another try may work.
    #[error("{0}")]
    Later(String),
    #[error("the site is stopping; try again in a moment")]
    Stopping,
    #[error("the site hit a bug, and changed nothing; its log has the details")]
    Bug,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Database(error.to_string())
    }
}

impl Failure {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Refusal::new(rackshare_core::Ground::Invalid, message).into()
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Refusal::new(rackshare_core::Ground::Conflict, message).into()
    }
}

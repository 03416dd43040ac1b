use std::io;
use std::path::{Path, PathBuf};

use crate::MAX_MACHINES;

#[derive(Debug, thiserror::Error)]
pub enum LabError {
    #[error("a lab has 1 to {MAX_MACHINES} machines, not {0}")]
    MachineCount(usize),
    #[error("a lab starts only in namespaces of its own; call `isolate` first")]
    NotIsolated,
    #[error("another lab is using {}; stop it or choose another directory", .0.display())]
    InUse(PathBuf),
    #[error("{} does not hold a BMC password; restore it, or start the lab in a new directory", .0.display())]
    DamagedPassword(PathBuf),
    #[error("there is no cache directory for the lab's image; set XDG_CACHE_HOME or HOME")]
    NoCacheDirectory,
    #[error(
        "building the lab's image without root needs a range of ids for you in /etc/subuid and /etc/subgid; \
         add one with `sudo usermod --add-subuids FIRST-LAST --add-subgids FIRST-LAST $USER`, or run as root"
    )]
    NoSubordinateIds,
    #[error("cannot build the lab's image, which needs deb.debian.org and 2 GB in /var/tmp; see {}", .log.display())]
    ImageBuild { log: PathBuf },
    #[error("`{command}` failed: {message}")]
    Command { command: String, message: String },
    #[error("{program} did not start; see {}", .log.display())]
    DidNotStart { program: String, log: PathBuf },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

/// Names the step in which an I/O error happened.
pub(crate) trait During<T>: Sized {
    fn during(self, action: &str) -> Result<T, LabError>;

    fn on_path(self, verb: &str, path: &Path) -> Result<T, LabError> {
        self.during(&format!("{verb} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &str) -> Result<T, LabError> {
        self.map_err(|cause| LabError::Io { action: action.to_owned(), cause: cause.into() })
    }
}

//! What the host must have before a lab can start.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;

use crate::{Firmware, LabError, LabSpec, process};

const PACKAGES: &str = include_str!("../packages.txt");
const AARCH64_PACKAGES: &str = "qemu-system-arm qemu-system-aarch64\nqemu-efi-aarch64 /usr/share/AAVMF/AAVMF_CODE.fd";
const TPM_PACKAGES: &str = "swtpm swtpm\nswtpm-tools swtpm_setup";

#[derive(Debug, thiserror::Error)]
pub enum RequirementsError {
    #[error(
        "the lab needs packages that are not installed; on Debian or Ubuntu, run: \
         sudo apt-get install --no-install-recommends {}",
        .0.join(" ")
    )]
    Packages(Vec<&'static str>),
    #[error("the lab needs root or user namespaces; run it with sudo, or in a container with --privileged ({0})")]
    Namespaces(LabError),
    #[error("the lab cannot open /dev/net/tun ({0}); run it with sudo, or in a container that has that device")]
    Tun(io::Error),
}

/// Checks that this host has the lab's packages, and lets this user make namespaces and tap devices.
pub fn check_requirements() -> Result<(), RequirementsError> {
    let missing = missing_packages(PACKAGES);
    if !missing.is_empty() {
        return Err(RequirementsError::Packages(missing));
    }

    // Kernel settings, AppArmor and containers can each forbid this, so the only sure test is to try.
    let mut unshare = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    process::run(unshare.args(["--net", "--pid", "--fork", "--mount-proc", "true"]))
        .map_err(RequirementsError::Namespaces)?;

    File::options().read(true).write(true).open("/dev/net/tun").map_err(RequirementsError::Tun)?;
    Ok(())
}

/// Checks that this host has the further packages that these machines need.
pub fn check_options(spec: &LabSpec) -> Result<(), RequirementsError> {
    let options = [(spec.firmware.contains(&Firmware::Aarch64), AARCH64_PACKAGES), (spec.tpm, TPM_PACKAGES)];
    let missing: Vec<_> =
        options.iter().filter(|(wanted, _)| *wanted).flat_map(|(_, list)| missing_packages(list)).collect();
    if missing.is_empty() { Ok(()) } else { Err(RequirementsError::Packages(missing)) }
}

/// `PATH`, and the administrator's directories, which Debian leaves out of other users' `PATH`.
pub(crate) fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    path
}

fn missing_packages(list: &str) -> Vec<&str> {
    let path = search_path();
    // Joining an absolute path replaces the directory, so this finds files as well as programs.
    let exists = |proof: &Path| env::split_paths(&path).any(|directory| directory.join(proof).exists());
    list.lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(' '))
        .filter(|(_, proof)| !exists(Path::new(proof.trim())))
        .map(|(package, _)| package)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_exactly_the_missing_packages() {
        let list = "# a comment\ndash  sh\nfirst  no-such-program\nbase-files /etc/os-release\nsecond /no/such/file\n";
        let message = RequirementsError::Packages(missing_packages(list)).to_string();
        assert!(message.ends_with("sudo apt-get install --no-install-recommends first second"), "{message}");
    }
}

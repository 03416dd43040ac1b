//! A machine's TPM 2.0: `swtpm`, with an endorsement key that the lab's own authority has certified.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::error::{During, LabError};
use crate::process::{self, Daemon, PATIENCE};
use crate::state::{STATE, link};

pub(crate) const SOCKET: &str = "tpm.sock";

/// Does nothing to a machine that has one. `authority` is made on first use.
pub(crate) fn manufacture(run: &Path, authority: &Path) -> Result<(), LabError> {
    let (finished, unfinished) = (run.join(STATE).join("tpm"), run.join(STATE).join("tpm.new"));
    if finished.exists() {
        return Ok(());
    }
    fs::create_dir_all(&unfinished).on_path("create", &unfinished)?;
    link(authority, &run.join("ca"))?;
    // Without these, swtpm_setup would use an authority that the whole host shares.
    let here = run.display();
    let setup = format!(
        "create_certs_tool = swtpm_localca\ncreate_certs_tool_config = {here}/ca.conf\n\
         create_certs_tool_options = /dev/null\n"
    );
    let ca = format!(
        "statedir = {here}/ca\nsigningkey = {here}/ca/signkey.pem\nissuercert = {here}/ca/issuercert.pem\n\
         certserial = {here}/ca/certserial\n"
    );
    for (name, text) in [("setup.conf", setup), ("ca.conf", ca)] {
        fs::write(run.join(name), text).on_path("write in", run)?;
    }
    let mut command = Command::new("swtpm_setup");
    command.args(["--tpm2", "--create-ek-cert", "--lock-nvram", "--overwrite", "--pcr-banks", "sha256"]);
    process::run(command.arg("--config").arg(run.join("setup.conf")).arg("--tpmstate").arg(&unfinished))?;
    fs::rename(&unfinished, &finished).on_path("create", &finished)
}

/// For one power-on.
pub(crate) fn start(run: &Path) -> Result<Daemon, LabError> {
    let socket = run.join(SOCKET);
    let _ = fs::remove_file(&socket); // The last power-on's, if there was one.
    let mut command = Command::new("swtpm");
    command.current_dir(run).args(["socket", "--tpm2", "--tpmstate", &format!("dir={STATE}/tpm")]);
    command.args(["--ctrl", &format!("type=unixio,path={SOCKET}")]);
    let mut tpm = Daemon::start(&mut command, &run.join(STATE).join("tpm.log"))?;
    tpm.wait_for(PATIENCE, || socket.exists().then_some(()))?;
    Ok(tpm)
}

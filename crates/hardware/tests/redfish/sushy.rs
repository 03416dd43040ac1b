//! OpenStack's `sushy-emulator`, which is installed once into a virtualenv in the target folder.

use crate::stand_in::PASSWORD;
use crate::{assert_fails, driver_among, skip};
use rackshare_core::model::{BootDevice, BootMode, PowerState};
use rackshare_hardware::Bmcs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

const EMULATOR: &str = "sushy-tools==2.2.0";
const HASH: &str =
    "import bcrypt, sys; print('admin:' + bcrypt.hashpw(sys.argv[1].encode(), bcrypt.gensalt(4)).decode())";

/// What it prints, or what it says when it fails.
async fn output(command: &mut Command) -> Result<Vec<u8>, String> {
    let output = command.output().await.map_err(|error| error.to_string())?;
    if output.status.success() { Ok(output.stdout) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

/// The folder of its programs.
async fn install() -> Result<PathBuf, String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(EMULATOR.replace("==", "-"));
    let (programs, done) = (folder.join("bin"), folder.join("installed"));
    if !done.exists() {
        output(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder)).await?;
        output(Command::new(programs.join("pip")).args(["install", "--quiet", "--retries", "1", EMULATOR])).await?;
        std::fs::write(done, "").unwrap();
    }
    Ok(programs)
}

/// It has no sessions, and takes up to eleven seconds to switch.
async fn check(encrypted: bool) {
    static PROGRAMS: tokio::sync::OnceCell<Result<PathBuf, String>> = tokio::sync::OnceCell::const_new();
    let programs = match PROGRAMS.get_or_init(install).await {
        Ok(programs) => programs,
        Err(why) => return skip(&format!("cannot install {EMULATOR}: {why}")),
    };
    let folder = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["bmc.invalid".into()]).unwrap();
    let config = format!(
        "SUSHY_EMULATOR_AUTH_FILE = 'users'\nSUSHY_EMULATOR_STATE_DIR = {:?}\nSUSHY_EMULATOR_LISTEN_PORT = 0\n",
        folder.path()
    );
    for (name, content) in [
        ("users", output(Command::new(programs.join("python")).args(["-c", HASH, PASSWORD])).await.unwrap()),
        ("certificate", made.cert.pem().into()),
        ("key", made.signing_key.serialize_pem().into()),
        ("config", config.into()),
    ] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let mut command = Command::new(programs.join("sushy-emulator"));
    command.args(["--fake", "--interface", "127.0.0.1", "--config"]).arg(folder.path().join("config"));
    command.args(["--ssl-certificate", "certificate", "--ssl-key", "key"].iter().filter(|_| encrypted));
    command.current_dir(&folder).env("TMPDIR", folder.path()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut emulator = command.kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(emulator.stderr.take().unwrap()).lines();
    let port: u16 = loop {
        if let Some((_, port)) = log.next_line().await.unwrap().expect("it ended").split_once("://127.0.0.1:") {
            break port.trim().parse().unwrap();
        }
    };
    tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
    let address = match encrypted {
        true => format!("redfish://127.0.0.1:{port}?fingerprint={}", rackshare_api::Fingerprint::of(made.cert.der())),
        false => format!("redfish+http://127.0.0.1:{port}"),
    };

    let bmcs = Bmcs::default();
    assert_fails(driver_among(&bmcs, &address, "bios", "wrong").unwrap().power().await, "the login was refused");
    let driver = driver_among(&bmcs, &address, "bios", PASSWORD).unwrap();
    driver.set_boot_device(BootDevice::Network, false).await.unwrap();
    let report = driver.inspect().await.unwrap();
    assert_eq!((report.boot_override, report.boot_mode), (Some(BootDevice::Network), Some(BootMode::Bios)));
    assert_eq!((report.power, report.macs), (Some(PowerState::Off), vec!["00:5c:52:31:3a:9c".into()]));
    driver.set_boot_device(BootDevice::Normal, false).await.unwrap();
    assert_eq!(driver.inspect().await.unwrap().boot_override, Some(BootDevice::Normal));
    for state in [PowerState::On, PowerState::Off].into_iter().filter(|_| encrypted) {
        driver.set_power(state).await.unwrap();
        let switched = async {
            while driver.power().await? != state {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        };
        driver.patience().limit(switched).await.unwrap();
    }
}

#[tokio::test]
async fn over_https() {
    check(true).await;
}

#[tokio::test]
async fn over_plain_http() {
    check(false).await;
}

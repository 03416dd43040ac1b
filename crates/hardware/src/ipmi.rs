//! IPMI 2.0, through `ipmitool`.

use crate::bmcs::Turn;
use crate::program::Program;
use crate::{Bmc, Console, DeviceError, Patience, Result};
use async_trait::async_trait;
use rackshare_core::Secret;
use rackshare_core::model::{BiosSettings, BmcReport, BootDevice, BootMode, HardwareHealth, PowerState};
use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

const IPMITOOL: Program = Program { name: "ipmitool", package: "ipmitool" };

/// In the order that they are tried. Suite 0, which has no password, never is.
const CIPHERS: [u8; 2] = [17, 3];

/// ipmitool obeys its escape character after a newline, and with it a tenant could end or suspend the session. No
/// UTF-8 text has this byte, so leaving it out of the input costs nothing.
const ESCAPE: u8 = 0xff;

/// ipmitool does not say when a console's login is done, so it is given this long without another call.
const SOL_LOGIN: Duration = Duration::from_millis(100);

/// As `chassis status` names them.
const FAULTS: [&str; 5] =
    ["Power Overload", "Main Power Fault", "Power Control Fault", "Drive Fault", "Cooling/Fan Fault"];

pub(crate) struct Ipmi {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Secret,
    pub mode: BootMode,
    /// The one that worked last comes first.
    pub ciphers: Mutex<Vec<u8>>,
    pub turn: Turn,
}

impl Ipmi {
    pub(crate) fn suites(pinned: Option<u8>) -> Mutex<Vec<u8>> {
        pinned.map_or(CIPHERS.to_vec(), |pinned| vec![pinned]).into()
    }

    fn ciphers(&self) -> std::sync::MutexGuard<'_, Vec<u8>> {
        self.ciphers.lock().expect("nothing panics with the lock")
    }

    fn command(&self, cipher: u8) -> Command {
        let mut command = IPMITOOL.command();
        command.args(["-I", "lanplus", "-N", "1", "-R", "2", "-H", &self.host, "-p", &self.port.to_string()]);
        command.args(["-C", &cipher.to_string(), "-U", &self.user, "-E"]);
        // ipmitool prefers this variable to IPMI_PASSWORD.
        command.env("IPMITOOL_PASSWORD", &self.password.0);
        command
    }

    async fn run(&self, arguments: &[&str]) -> Result<String> {
        let _turn = self.turn.lock().await;
        let ciphers = self.ciphers().clone();
        let mut failure = DeviceError::NoDriver;
        for cipher in ciphers {
            match IPMITOOL.run(self.command(cipher).args(arguments)).await {
                Ok(answer) => {
                    self.ciphers().sort_by_key(|other| *other != cipher);
                    return Ok(answer);
                }
                // Without a session the command was not sent, so it is safe to send it with another suite.
                Err(error) if error.to_string().contains("Unable to establish") => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }
}

/// The value in a line like `System Power : on`.
fn field<'a>(answer: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = answer.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
}

/// Boot parameter 5, in table 28-14 of the IPMI specification. Its mode means nothing unless the flags are valid.
fn boot_flags(answer: &str) -> Option<(Option<BootDevice>, Option<BootMode>)> {
    let [flags, device] = u16::from_str_radix(field(answer, "Boot parameter data")?.get(..4)?, 16).ok()?.to_be_bytes();
    let [valid, persistent, efi] = [0x80, 0x40, 0x20].map(|bit| flags & bit != 0);
    let device = match if valid && persistent { device >> 2 & 0xf } else { 0 } {
        0 => Some(BootDevice::Normal),
        1 => Some(BootDevice::Network),
        2 => Some(BootDevice::Disk),
        6 => Some(BootDevice::Setup),
        _ => None,
    };
    Some((device, valid.then_some(if efi { BootMode::Uefi } else { BootMode::Bios })))
}

/// From `number,name,callback,link,IPMI,privilege`, where the name can have commas. None for an empty slot.
fn account(line: &str) -> Option<String> {
    let (number, rest) = line.split_once(',')?;
    let [privilege, messaging, _, _, name] = rest.rsplitn(5, ',').collect::<Vec<_>>()[..] else { return None };
    (!name.is_empty() || messaging == "true")
        .then(|| format!("{name:?} (number {number}, {})", privilege.trim().to_lowercase()))
}

#[async_trait]
impl Bmc for Ipmi {
    fn patience(&self) -> Patience {
        Patience { timeout: Duration::from_secs(15), deadline: Duration::from_secs(20) }
    }

    async fn power(&self) -> Result<PowerState> {
        let answer = self.run(&["chassis", "power", "status"]).await?;
        let state = answer.lines().find_map(|line| line.strip_prefix("Chassis Power is ")?.trim().parse().ok());
        state.ok_or_else(|| IPMITOOL.garbled(&answer))
    }

    async fn set_power(&self, state: PowerState) -> Result<()> {
        self.run(&["chassis", "power", &state.to_string()]).await.map(drop)
    }

    async fn press_power_button(&self) -> Result<()> {
        self.run(&["chassis", "power", "soft"]).await.map(drop)
    }

    async fn set_boot_device(&self, device: BootDevice, once: bool) -> Result<()> {
        let device = match device {
            BootDevice::Network => "pxe",
            BootDevice::Disk => "disk",
            BootDevice::Setup => "bios",
            BootDevice::Normal => "none",
        };
        // Persistent unless asked otherwise, so that a reboot from inside the node comes back to the same disk.
        let options: &[&str] = match (self.mode, once) {
            (BootMode::Bios, false) => &["options=persistent"],
            (BootMode::Uefi, false) => &["options=persistent,efiboot"],
            (BootMode::Bios, true) => &[],
            (BootMode::Uefi, true) => &["options=efiboot"],
        };
        // Some releases exit with success after the BMC refused, and then leave out this line.
        let answer = self.run(&[&["chassis", "bootdev", device], options].concat()).await?;
        if answer.contains("Set Boot Device to") {
            Ok(())
        } else {
            Err(IPMITOOL.failed("the BMC refused the boot device"))
        }
    }

    async fn inspect(&self) -> Result<BmcReport> {
        let chassis = self.run(&["chassis", "status"]).await?;
        let power = field(&chassis, "System Power").and_then(|state| state.parse().ok());
        let faults: Vec<_> = FAULTS.into_iter().filter(|fault| field(&chassis, fault) == Some("true")).collect();
        // Many BMCs lack one or another of these.
        let controller = self.run(&["mc", "info"]).await.unwrap_or_default();
        let unit = self.run(&["fru", "print", "0"]).await.unwrap_or_default();
        let flags = self.run(&["chassis", "bootparam", "get", "5"]).await.unwrap_or_default();
        let (boot_override, boot_mode) = boot_flags(&flags).unwrap_or_default();
        let part = |names: [&str; 2]| names.into_iter().find_map(|name| field(&unit, name)).map(Into::into);
        Ok(BmcReport {
            protocol: format!("IPMI 2.0, cipher suite {}", self.ciphers()[0]),
            power: Some(power.ok_or_else(|| IPMITOOL.garbled(&chassis))?),
            boot_mode,
            boot_override,
            maker: part(["Product Manufacturer", "Board Mfg"]),
            model: part(["Product Name", "Board Product"]),
            serial: part(["Product Serial", "Board Serial"]),
            bmc_version: field(&controller, "Firmware Revision").map(Into::into),
            health: Some(if faults.is_empty() { HardwareHealth::Ok } else { HardwareHealth::Warning }),
            faults: faults.into_iter().map(str::to_lowercase).collect(),
            ..BmcReport::default()
        })
    }

    async fn bios(&self) -> Result<BiosSettings> {
        Ok(BiosSettings::new())
    }

    async fn set_bios(&self, _changes: &BiosSettings) -> Result<()> {
        Err(DeviceError::Unsupported("IPMI cannot change BIOS settings; give the node a redfish:// address"))
    }

    async fn accounts(&self) -> Result<BTreeSet<String>> {
        let answer = self.run(&["-c", "user", "list"]).await?;
        Some(answer.lines().filter_map(account).collect::<BTreeSet<_>>())
            .filter(|all| !all.is_empty())
            .ok_or_else(|| IPMITOOL.garbled(&answer))
    }

    async fn console(&self) -> Result<Box<dyn Console>> {
        use std::os::unix::ffi::OsStrExt;
        // Finds the cipher suite, and a BMC that is down, before a session is tried.
        self.power().await?;
        // It fails when no session is left over, which is as good.
        let _ = self.run(&["sol", "deactivate"]).await;
        let mut command = self.command(self.ciphers()[0]);
        command.arg("-e").arg(std::ffi::OsStr::from_bytes(&[ESCAPE])).args(["sol", "activate"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let turn = self.turn.lock().await;
        let mut child = command.spawn().map_err(|cause| IPMITOOL.cannot_run(cause))?;
        let mut keyboard = child.stdin.take().expect("it is piped");
        let mut screen = BufReader::new(child.stdout.take().expect("it is piped"));
        let (console, ours) = tokio::io::duplex(64 << 10);
        let (mut typed, mut shown) = tokio::io::split(ours);
        let output = async move {
            // ipmitool's own greeting. On a pipe it arrives only with the node's first output.
            screen.read_until(b'\n', &mut Vec::new()).await?;
            tokio::io::copy_buf(&mut screen, &mut shown).await
        };
        let input = async move {
            let mut keys = Vec::with_capacity(256);
            while typed.read_buf(&mut keys).await? > 0 {
                keys.retain(|key| *key != ESCAPE);
                keyboard.write_all(&keys).await?;
                keys.clear();
            }
            Ok::<_, std::io::Error>(0)
        };
        tokio::spawn(async move {
            let _ = tokio::select! { ended = output => ended, ended = input => ended };
            drop(child);
        });
        tokio::time::sleep(SOL_LOGIN).await;
        drop(turn);
        Ok(Box::new(console))
    }
}

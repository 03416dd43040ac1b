//! Debian's packages, fetched and verified by an apt that shares no state with the host's, and unpacked in a cache.

use crate::{Versions, cache, output};
use anyhow::{Context, Result, ensure};
use rackshare_facts::Architecture;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const SOURCES: &str = include_str!("../../lab/image/sources.list");
const KEYS: &str = include_str!("../../lab/image/debian-12-keys.asc");
const KERNEL_SERIES: &str = "6.12";
const NIC_FIRMWARE: [&str; 4] = ["firmware-bnx2", "firmware-bnx2x", "firmware-misc-nonfree", "firmware-qlogic"];

pub(crate) struct Packages {
    /// Holds a directory for each pin.
    cache: PathBuf,
    /// `NAME=VERSION`, in order.
    pins: Vec<String>,
}

pub(crate) struct Kernel {
    pub(crate) image: PathBuf,
    pub(crate) modules: PathBuf,
}

impl Packages {
    pub(crate) fn fetch(cache: &Path, architecture: Architecture, versions: &Versions) -> Result<Self> {
        let architecture = match architecture {
            Architecture::X86_64 => "amd64",
            Architecture::Aarch64 => "arm64",
        };
        let cache = cache.join("packages").join(architecture);
        let _lock = cache::lock(&cache)?;
        let (mut pins, apt) = match versions {
            Versions::Pinned(list) => (parse_pins(list)?, None),
            Versions::Newest { nic_firmware } => {
                let apt = Apt::new(&cache, architecture)?;
                let kernel = apt.field(&format!("linux-image-{KERNEL_SERIES}-{architecture}"), "Depends")?;
                let firmware = NIC_FIRMWARE.into_iter().filter(|_| *nic_firmware);
                let names = kernel.split(' ').take(1).chain(["pci.ids"]).chain(firmware);
                let pins = names.map(|name| Ok(format!("{name}={}", apt.field(name, "Version")?)));
                (pins.collect::<Result<Vec<_>>>()?, Some(apt))
            }
        };
        pins.sort();
        let lacking: Vec<_> = pins.iter().filter(|pin| !cache.join(pin).exists()).collect();
        if !lacking.is_empty() {
            let apt = apt.map_or_else(|| Apt::new(&cache, architecture), Ok)?;
            for pin in lacking {
                eprintln!("Fetching {pin}");
                apt.unpack(pin, &cache.join(pin)).with_context(|| format!("cannot fetch {pin}"))?;
            }
        }
        Ok(Self { cache, pins })
    }

    pub(crate) fn list(&self) -> String {
        self.pins.join("\n") + "\n"
    }

    pub(crate) fn find(&self, path: &str) -> Option<PathBuf> {
        let roots = self.pins.iter().flat_map(|pin| [self.cache.join(pin), self.cache.join(pin).join("usr")]);
        roots.map(|root| root.join(path)).find(|path| path.exists())
    }

    pub(crate) fn kernel(&self) -> Result<Kernel> {
        let kernel = |pin: &String| {
            let (release, _) = pin.strip_prefix("linux-image-")?.split_once('=')?;
            let image = self.find(&format!("boot/vmlinuz-{release}"))?;
            Some(Kernel { image, modules: self.find(&format!("lib/modules/{release}"))? })
        };
        self.pins.iter().find_map(kernel).context("the list of packages lacks a kernel")
    }
}

fn parse_pins(list: &str) -> Result<Vec<String>> {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric())
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.:~".contains(letter))
    };
    let pin = |line: &str| {
        let is_pin = line.split_once('=').is_some_and(|(name, version)| is_word(name) && is_word(version));
        ensure!(is_pin, "{line:?} is not NAME=VERSION; give the file `packages` of a built stage");
        Ok(line.to_owned())
    };
    list.split_whitespace().map(pin).collect()
}

struct Apt {
    root: TempDir,
    proxy: Option<String>,
}

impl Apt {
    fn new(cache: &Path, architecture: &str) -> Result<Self> {
        let root = tempfile::tempdir_in(cache)?;
        for directory in ["etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt"] {
            fs::create_dir_all(root.path().join(directory))?;
        }
        let path = root.path().display();
        let config = format!(
            r#"Dir "{path}/"; Dir::State::status "{path}/status";
            APT::Architecture "{architecture}"; APT::Architectures "{architecture}"; APT::Sandbox::User "root";
            Acquire::Languages "none"; Acquire::Retries "3"; APT::Update::Error-Mode "any";
            "#
        );
        let source = |line: &str| {
            Some(format!("deb [signed-by={path}/keys.asc] {} non-free-firmware\n", line.strip_prefix("deb ")?))
        };
        let sources: String = SOURCES.lines().filter_map(source).collect();
        for (name, text) in
            [("apt.conf", &*config), ("status", ""), ("keys.asc", KEYS), ("etc/apt/sources.list", &sources)]
        {
            fs::write(root.path().join(name), text)?;
        }
        // In the environment, the host's proxy serves the download and is written nowhere.
        let proxy =
            output(Command::new("apt-config").args(["dump", "--format", "%v%n", "Acquire::http::Proxy"]), "apt")?;
        let proxy = proxy.lines().next().filter(|proxy| proxy.contains("://")).map(str::to_owned);
        let apt = Self { root, proxy };
        output(apt.command("apt-get").arg("update"), "apt").context("cannot read Debian's lists of packages")?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("APT_CONFIG", self.root.path().join("apt.conf"));
        command.envs(self.proxy.iter().map(|proxy| ("http_proxy", proxy)));
        command
    }

    fn field(&self, package: &str, field: &str) -> Result<String> {
        let record = output(self.command("apt-cache").args(["show", "--no-all-versions", package]), "apt")?;
        let value = record.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(": "));
        Ok(value.with_context(|| format!("Debian does not offer {package}"))?.to_owned())
    }

    /// `directory` appears whole or not at all.
    fn unpack(&self, pin: &str, directory: &Path) -> Result<()> {
        let work = tempfile::tempdir_in(self.root.path())?;
        output(self.command("apt-get").args(["download", pin]).current_dir(&work), "apt")?;
        let file = fs::read_dir(&work)?.next().context("apt downloaded nothing")??.path();
        let tree = work.path().join("tree");
        output(Command::new("dpkg-deb").arg("--extract").args([&file, &tree]), "dpkg")?;
        Ok(fs::rename(tree, directory)?)
    }
}

#[cfg(test)]
mod tests {
    use super::parse_pins;

    #[test]
    fn a_pin_is_neither_a_path_nor_a_flag() {
        assert_eq!(parse_pins("a+b=1:2.3-4~5\n\npci.ids=1\n").unwrap(), ["a+b=1:2.3-4~5", "pci.ids=1"]);
        for bad in ["linux", "../x=1", "x=1/../..", "-o=x", "x="] {
            assert!(parse_pins(bad).is_err(), "{bad}");
        }
    }
}

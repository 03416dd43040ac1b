//! Builds the boot stage from Debian's packages and `rackshare-agent`. The same of both give the same bytes.

mod cache;
mod executable;
mod kernel;
mod modules;
mod packages;

pub use cache::cached;
pub use kernel::kernel;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use packages::Packages;
use rackshare_facts::Architecture;
use rackshare_stage::cpio::Archive;
use rackshare_stage::{files, guest, initrd};
use rackshare_tpm::Digest;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// NVIDIA, AMD, Intel and Habana.
const GPU_MAKERS: [&str; 4] = ["10de", "1002", "8086", "1da3"];

pub struct Recipe {
    pub architecture: Architecture,
    /// `rackshare-agent`, built for that architecture.
    pub agent: PathBuf,
    pub versions: Versions,
    /// By module name. Empty for all that the kernel has.
    pub nic_drivers: Vec<String>,
}

pub enum Versions {
    /// What Debian offers now.
    Newest { nic_firmware: bool },
    /// The text of an earlier stage's [`files::PACKAGES`].
    Pinned(String),
}

/// Writes the stage to `directory/ARCHITECTURE`, and returns its hash.
pub fn build(directory: &Path, recipe: &Recipe) -> Result<String> {
    let agent = executable::stripped(&read(&recipe.agent)?, recipe.architecture)
        .with_context(|| format!("cannot use {} as the agent", recipe.agent.display()))?;
    let packages = Packages::fetch(&cache::directory()?, recipe.architecture, &recipe.versions)?;
    let mut kit = Archive::default();
    kit.file(guest::AGENT, 0o755, &agent);
    let mut stage = vec![
        (files::COMMAND_LINE, command_line(recipe.architecture).into_bytes()),
        (files::GUEST_KIT, kit.finish()),
        (files::INITRD, initramfs(&agent, &packages, &recipe.nic_drivers)?),
        (files::PACKAGES, packages.list().into_bytes()),
        (files::KERNEL, read(&packages.kernel()?.image)?),
    ];
    let sums: String = stage.iter().map(|(name, bytes)| format!("{}  {name}\n", Digest::of(&[bytes]))).collect();
    let hash = Digest::of(&[sums.as_bytes()]).to_string();
    // Last, so that a stage that was left half written does not match its sums.
    stage.push((files::SUMS, sums.into_bytes()));

    let directory = directory.join(recipe.architecture.to_string());
    fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    for (name, bytes) in stage {
        let path = directory.join(name);
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(hash)
}

/// The agent that was built or installed with the running program.
pub fn find_agent(architecture: Architecture) -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let mut directory = program.parent().context("this program is in no directory")?;
    if directory.ends_with("deps") {
        directory = directory.parent().unwrap_or(directory);
    }
    let (path, flag) = if architecture.to_string() == std::env::consts::ARCH {
        (directory.join("rackshare-agent"), String::new())
    } else {
        let target = format!("{architecture}-unknown-linux-gnu");
        let profile = directory.file_name().unwrap_or_default();
        (directory.with_file_name(&target).join(profile).join("rackshare-agent"), format!(" --target {target}"))
    };
    ensure!(path.exists(), "{} is missing; `cargo build -p rackshare-agent{flag}` makes it", path.display());
    Ok(path)
}

fn command_line(architecture: Architecture) -> String {
    let own = match architecture {
        Architecture::X86_64 => " memtest=1 console=tty0 console=ttyS0,115200 no_timer_check",
        // Its firmware names the console, and Debian builds its kernel without `memtest`.
        Architecture::Aarch64 => "",
    };
    // The agent prints through the kernel's log, and looks in it for whether memory was cleared.
    format!("init_on_free=1 quiet panic=5 printk.devkmsg=on log_buf_len=1M ipv6.disable=1 cryptomgr.notests{own}\n")
}

/// Two archives: each byte is slow to fetch and to measure, but the modules are compressed already, and few are ever read.
fn initramfs(agent: &[u8], packages: &Packages, nic_drivers: &[String]) -> Result<Vec<u8>> {
    let mut archive = Archive::default();
    for mount_point in ["/dev", "/proc", "/sys"] {
        archive.directory(mount_point);
    }
    // Without a console, Rust's runtime opens this in its place.
    archive.character_device("/dev/null", 1, 3);
    archive.file(initrd::AGENT, 0o755, agent);
    archive.link(initrd::MODPROBE, initrd::AGENT);
    let pci_ids = packages.find("usr/share/misc/pci.ids").context("the list of packages lacks pci.ids")?;
    archive.file(initrd::GPU_NAMES, 0o644, gpu_names(&String::from_utf8_lossy(&read(&pci_ids)?)).as_bytes());

    let modules = modules::select(&packages.kernel()?.modules, nic_drivers)?;
    archive.file(initrd::MODULE_INDEX, 0o644, modules::index(&modules).as_bytes());
    for name in modules::firmware(&modules) {
        let path = format!("lib/firmware/{name}");
        if let Some(file) = packages.find(&path) {
            archive.file(&path, 0o644, &read(&file)?);
        }
    }
    let mut compressed = Archive::default();
    for (name, module) in &modules {
        compressed.file(&format!("{}/{name}.ko.xz", initrd::MODULES), 0o644, &read(&module.path)?);
    }
    let mut both = GzEncoder::new(compressed.finish(), Compression::best());
    both.write_all(&archive.finish())?;
    let mut both = both.finish()?;
    // An archive that somebody appends must be aligned.
    both.resize(both.len().next_multiple_of(4), 0);
    Ok(both)
}

fn gpu_names(pci_ids: &str) -> String {
    let (mut names, mut maker) = (String::new(), None);
    for (id, name) in pci_ids.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once("  ")) {
        match (id.strip_prefix('\t'), maker) {
            (None, _) => maker = GPU_MAKERS.contains(&id).then_some((id, name)),
            (Some(device), Some((vendor, maker))) if device.len() == 4 => {
                names += &format!("{vendor}:{device} {maker} {name}\n");
            }
            _ => {}
        }
    }
    names
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// What a program of Debian's `package` prints.
fn output(command: &mut Command, package: &str) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}; install the package {package}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_only_the_devices_of_gpu_makers() {
        let ids = "# a  comment\n10de  Green\n\t20f1  Big\n\t\t10de 145f  Variant\n10df  Other\n\t0720  Card\n";
        assert_eq!(super::gpu_names(ids), "10de:20f1 Green Big\n");
    }
}

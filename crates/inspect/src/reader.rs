//! The questions that the child answers.

use crate::diskless::gap_after;
use crate::image::{Boot, Image};
use crate::kernel::KernelFile;
use crate::modules::Modules;
use crate::programs::{self, Programs};
use crate::shelf::{Shelf, Spot};
use crate::{Needs, command_line, initramfs, loaders};
use rackshare_facts::{Architecture, Kernel, System};
use rackshare_filesystems::confined::Outbox;
use rackshare_filesystems::{Device, Disk, Fault, Tree, luks};
use rackshare_stage::guard::DiskKey;
use serde::{Deserialize, Serialize};
use std::rc::Rc;

const MAX_INITRD_BYTES: u64 = 768 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    System,
    BootFiles(Needs),
    Programs { passphrase: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    System(System),
    /// The files are the kernel, the initramfs, then one for each name here.
    BootFiles {
        architecture: Architecture,
        command_line: String,
        modules: Vec<String>,
        firmware: Vec<String>,
        disk_key: Option<DiskKey>,
    },
    /// The one file is the list.
    Programs,
}

/// A [`Fault`], or a sentence.
pub(crate) type Failure = Box<dyn std::error::Error>;

pub(crate) fn answer(question: Question, device: Device, outbox: &mut Outbox) -> Result<Answer, String> {
    let answer = match question {
        Question::System => system(device).map(Answer::System),
        Question::BootFiles(needs) => boot_files(device, &needs, outbox),
        Question::Programs { passphrase } => programs(device, passphrase.as_deref(), outbox),
    };
    answer.map_err(|failure| failure.to_string())
}

fn system(device: Device) -> Result<System, Failure> {
    let disk = Disk::open(device)?;
    let shelf = &Shelf::new(&disk);
    let mut system = loaders::find(shelf)?;
    match describe(shelf, &mut system) {
        // Its own loader may read what cannot be read here.
        Err(failure) if matches!(failure.downcast_ref(), Some(Fault::Unsupported { .. } | Fault::Encrypted { .. })) => {
            Ok(system)
        }
        described => described.map(|()| system),
    }
}

fn describe(shelf: &Shelf, system: &mut System) -> Result<(), Failure> {
    let Some(image) = Image::find(shelf)? else { return Ok(()) };
    system.name = image.name()?;
    let Some(boot) = &image.boot else { return Ok(()) };
    let kernel = KernelFile::open(&boot.kernel)?;
    let modules = Modules::read(&image.root, &kernel.version)?;
    let initrds = boot.initrds(&kernel.version)?;
    system.architecture = Some(kernel.architecture);
    system.kernel = Some(Kernel {
        lacks: lacks(&modules, &initrds, &boot.command_line),
        nic_drivers: modules.nic_drivers(),
        signed: kernel.signed,
        version: kernel.version,
    });
    Ok(())
}

/// The disk's root, and what it boots.
fn linux(device: Device) -> Result<(Rc<Tree>, Boot), Failure> {
    match Image::find(&Shelf::new(&Disk::open(device)?))? {
        Some(Image { root, boot: Some(boot) }) => Ok((root, boot)),
        _ => Err("no Linux kernel was found on the disk, so only its own boot loader can start it".into()),
    }
}

fn boot_files(device: Device, needs: &Needs, outbox: &mut Outbox) -> Result<Answer, Failure> {
    let (device, unlocked) = luks::open(device, needs.passphrase.as_deref())?;
    let (root, boot) = linux(device)?;
    let kernel = KernelFile::open(&boot.kernel)?;
    let modules = Modules::read(&root, &kernel.version)?;
    let initrds = boot.initrds(&kernel.version)?;
    let lacks = lacks(&modules, &initrds, &boot.command_line);
    if !lacks.is_empty() {
        return Err(lacking(&lacks).into());
    }
    let mut drivers = modules.for_nic(&needs.modaliases).map_err(|lack| lacking(&[lack]))?;
    drivers.extend(modules.for_encryption(unlocked.is_some(), needs.wireguard).map_err(|lacks| lacking(&lacks))?);

    let architecture = kernel.architecture;
    kernel.send(outbox)?;
    send_joined(&initrds, outbox)?;
    let (modules, firmware) = modules.send(&drivers, outbox)?;
    let disk_key = unlocked.map(|luks::Unlocked { volume_key, offset_bytes, sector_bytes, .. }| DiskKey {
        volume_key: volume_key[..].into(),
        offset_bytes,
        sector_bytes,
    });
    Ok(Answer::BootFiles { architecture, command_line: boot.command_line.clone(), modules, firmware, disk_key })
}

fn programs(device: Device, passphrase: Option<&str>, outbox: &mut Outbox) -> Result<Answer, Failure> {
    let (root, boot) = linux(luks::open(device, passphrase)?.0)?;
    let mut programs = Programs::new();
    for initrd in boot.initrds(&KernelFile::open(&boot.kernel)?.version)? {
        initramfs::read(&initrd.path, &initrd.open(MAX_INITRD_BYTES)?.into_bytes()?, &mut programs)?;
    }
    programs.add_tree(&root)?;
    outbox.send(&programs::encode(&programs.list));
    Ok(Answer::Programs)
}

fn lacks(modules: &Modules, initrds: &[Spot], command_line: &str) -> Vec<String> {
    let initramfs = initrds.is_empty().then(|| "an initramfs".to_owned());
    modules.lacks().into_iter().chain(initramfs).chain(command_line::lack(command_line)).collect()
}

pub(crate) fn lacking(lacks: &[String]) -> String {
    format!("the image cannot run from a network disk, since it lacks {}", lacks.join(", and "))
}

fn send_joined(initrds: &[Spot], outbox: &mut Outbox) -> Result<(), Fault> {
    let mut files = initrds.iter().map(|initrd| initrd.open(MAX_INITRD_BYTES)).collect::<Result<Vec<_>, _>>()?;
    outbox.begin(files.iter().map(|file| file.size + gap_after(file.size).len()).sum());
    for file in &mut files {
        outbox.copy(file)?;
        outbox.write(gap_after(file.size));
    }
    Ok(())
}

//! The two questions that the child answers.

use crate::diskless::gap_after;
use crate::image::Image;
use crate::kernel::KernelFile;
use crate::modules::Modules;
use crate::shelf::{Shelf, Spot};
use crate::{command_line, loaders};
use rackshare_facts::{Architecture, Kernel, System};
use rackshare_filesystems::confined::Outbox;
use rackshare_filesystems::{Device, Disk, Fault};
use serde::{Deserialize, Serialize};

const MAX_INITRD_BYTES: u64 = 768 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    System,
    BootFiles { modaliases: Vec<String> },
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
    },
}

/// A [`Fault`], or a sentence.
pub(crate) type Failure = Box<dyn std::error::Error>;

pub(crate) fn answer(question: Question, device: Device, outbox: &mut Outbox) -> Result<Answer, String> {
    let disk = Disk::open(device).map_err(|fault| fault.to_string())?;
    let answer = match question {
        Question::System => system(&Shelf::new(&disk)).map(Answer::System),
        Question::BootFiles { modaliases } => boot_files(&Shelf::new(&disk), &modaliases, outbox),
    };
    answer.map_err(|failure| failure.to_string())
}

fn system(shelf: &Shelf) -> Result<System, Failure> {
    let mut system = loaders::find(shelf)?;
    match describe(shelf, &mut system) {
        // Its own loader may read what cannot be read here.
        Err(failure) if matches!(failure.downcast_ref(), Some(Fault::Unsupported { .. })) => Ok(system),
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

fn boot_files(shelf: &Shelf, modaliases: &[String], outbox: &mut Outbox) -> Result<Answer, Failure> {
    let Some(Image { root, boot: Some(boot) }) = Image::find(shelf)? else {
        return Err("no Linux kernel was found on the disk, so only its own boot loader can start it".into());
    };
    let kernel = KernelFile::open(&boot.kernel)?;
    let modules = Modules::read(&root, &kernel.version)?;
    let initrds = boot.initrds(&kernel.version)?;
    let lacks = lacks(&modules, &initrds, &boot.command_line);
    if !lacks.is_empty() {
        return Err(lacking(&lacks).into());
    }
    let drivers = modules.for_nic(modaliases).map_err(|lack| lacking(&[lack]))?;

    let architecture = kernel.architecture;
    kernel.send(outbox)?;
    send_joined(&initrds, outbox)?;
    let (modules, firmware) = modules.send(&drivers, outbox)?;
    Ok(Answer::BootFiles { architecture, command_line: boot.command_line.clone(), modules, firmware })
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

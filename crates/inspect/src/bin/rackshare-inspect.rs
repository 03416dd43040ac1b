//! `rackshare-inspect [--key-file FILE] DISK [MODALIAS...]`: what a raw disk file boots, and how many programs it has.
//! It is also the reader of this crate's tests.

use rackshare_inspect::{Inspector, Needs};
use std::error::Error;
use std::fs::File;
use std::process::ExitCode;
use std::time::Instant;

const USAGE: &str = "usage: rackshare-inspect [--key-file FILE] DISK [MODALIAS...]";

fn main() -> ExitCode {
    rackshare_inspect::serve_if_child();
    show().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn show() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (passphrase, arguments) = match &arguments[..] {
        [flag, file, rest @ ..] if flag == "--key-file" => (Some(std::fs::read_to_string(file)?), rest),
        all => (None, all),
    };
    let (disk, modaliases) = arguments.split_first().ok_or(USAGE)?;
    let needs = Needs { modaliases: modaliases.to_vec(), passphrase, wireguard: false };
    let (disk, inspector) = (File::open(disk)?, Inspector::new(std::env::current_exe()?));
    println!("{}", serde_json::to_string(&inspector.system(&disk)?)?);
    let start = Instant::now();
    let files = inspector.boot_files(&disk, &needs)?;
    println!("read in {:.0?}\ncommand line: {}", start.elapsed(), files.command_line);
    println!("{:>10} kernel\n{:>10} initramfs", files.kernel.len(), files.initrd.len());
    for (name, bytes) in files.modules.iter().chain(&files.firmware) {
        println!("{:>10} {name}", bytes.len());
    }
    let start = Instant::now();
    let programs = inspector.programs(&disk, needs.passphrase.as_deref())?;
    println!("{} programs listed in {:.0?}", programs.len(), start.elapsed());
    Ok(())
}

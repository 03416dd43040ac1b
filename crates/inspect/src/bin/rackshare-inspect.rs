//! `rackshare-inspect DISK [MODALIAS...]`: what a raw disk file boots. It is also the reader of this crate's tests.

use rackshare_inspect::Inspector;
use std::error::Error;
use std::fs::File;
use std::process::ExitCode;
use std::time::Instant;

fn main() -> ExitCode {
    rackshare_inspect::serve_if_child();
    show().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn show() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (disk, modaliases) = arguments.split_first().ok_or("usage: rackshare-inspect DISK [MODALIAS...]")?;
    let (disk, inspector) = (File::open(disk)?, Inspector::new(std::env::current_exe()?));
    println!("{}", serde_json::to_string(&inspector.system(&disk)?)?);
    let start = Instant::now();
    let files = inspector.boot_files(&disk, modaliases)?;
    println!("read in {:.0?}\ncommand line: {}", start.elapsed(), files.command_line);
    println!("{:>10} kernel\n{:>10} initramfs", files.kernel.len(), files.initrd.len());
    for (name, bytes) in files.modules.iter().chain(&files.firmware) {
        println!("{:>10} {name}", bytes.len());
    }
    Ok(())
}

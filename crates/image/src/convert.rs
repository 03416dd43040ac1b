//! Converting a disk image to raw with `qemu-img`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::ChildStdout;

use serde::Deserialize;
use serde_json::json;

use crate::format::Container;
use crate::program::Program;
use crate::{Error, Step, Watcher, checked_size, vet};

/// Both files are in one folder.
pub(crate) fn convert(
    container: Container,
    from: &Path,
    to: &Path,
    max_size: u64,
    watcher: &dyn Watcher,
) -> Result<(), Error> {
    let file = File::open(from)?;
    vet::vet(container, &file)?;
    watcher.progress(Step::Converting, 0);
    let image = Image { container, path: from, length: file.metadata()?.len(), watcher };
    let size = checked_size(image.virtual_size()?, max_size)?;
    // Converting alone would read the missing end of a truncated file as zeros.
    match container {
        Container::Qcow2 | Container::Vhdx => image.check()?,
        Container::Vmdk | Container::Vdi => image.check().and_then(|()| image.check_extents())?,
        // Its footer is there, and opening it checks its blocks.
        Container::Vhd => {}
    }

    File::create(to)?.set_len(size)?;
    let mut program = image.qemu_img(&["convert", "-p", "-O", "raw", "-n", "--target-is-zero", "-W"]);
    program.command.arg(Path::new(".").join(to.file_name().unwrap_or_default()));
    program.file_limit = size;
    let (exit, ()) = program.run(watcher, |output| {
        // Each report is like "    (12.34/100%)\r".
        for report in BufReader::new(output).split(b'\r') {
            let report = String::from_utf8_lossy(&report?).into_owned();
            if let Some(Ok(percent)) = report.split(['(', '.']).nth(1).map(str::parse) {
                watcher.progress(Step::Converting, percent);
            }
        }
        Ok(())
    })?;
    exit.require_success(container.name())
}

struct Image<'a> {
    container: Container,
    path: &'a Path,
    length: u64,
    watcher: &'a dyn Watcher,
}

impl Image<'_> {
    /// The file is named without its folder, so that no message can quote a host path.
    fn qemu_img(&self, arguments: &[&str]) -> Program {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let (driver, source) = match self.container {
            Container::Qcow2 => ("qcow2", format!("./{name}")),
            Container::Vmdk => ("vmdk", format!("./{name}")),
            Container::Vhdx => ("vhdx", format!("./{name}")),
            Container::Vdi => ("vdi", format!("./{name}")),
            // By default some makers' disks are cut down to whole cylinders, which loses a GPT's second copy.
            Container::Vhd => {
                let options = json!({"force_size_calc": "current_size", "file": {"driver": "file", "filename": name}});
                ("vpc", format!("json:{options}"))
            }
        };
        let mut program = Program::new("qemu-img", "qemu-utils", self.length);
        program.command.current_dir(self.path.with_file_name(".")).args(arguments).args(["-f", driver, &source]);
        program
    }

    fn virtual_size(&self) -> Result<u64, Error> {
        #[derive(Deserialize)]
        struct Info {
            #[serde(rename = "virtual-size")]
            size: u64,
        }
        let read = |output| Ok(serde_json::from_reader::<_, Info>(BufReader::new(output)));
        let (exit, info) = self.qemu_img(&["info", "--output=json"]).run(self.watcher, read)?;
        exit.require_success(self.container.name())?;
        Ok(info.map_err(|error| self.container.damaged(error.to_string()))?.size)
    }

    fn check(&self) -> Result<(), Error> {
        const ONLY_LEAKS: i32 = 3;
        let discard = |mut output: ChildStdout| Ok(io::copy(&mut output, &mut io::sink())?);
        let (exit, _) = self.qemu_img(&["check"]).run(self.watcher, discard)?;
        if exit.status.code() == Some(ONLY_LEAKS) { Ok(()) } else { exit.require_success(self.container.name()) }
    }

    fn check_extents(&self) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Extent {
            length: u64,
            offset: Option<u64>,
        }
        let (exit, ()) = self.qemu_img(&["map", "--output=json"]).run(self.watcher, |output| {
            // An array with an extent on each line, which may be too long to hold.
            for line in BufReader::new(output).lines() {
                if let Ok(Extent { length, offset: Some(offset) }) =
                    serde_json::from_str(line?.trim_matches(['[', ']', ',']))
                    && offset.saturating_add(length) > self.length
                {
                    return Err(self.container.damaged("it has blocks past its end"));
                }
            }
            Ok(())
        })?;
        exit.require_success(self.container.name())
    }
}

//! Laying a kernel out in memory as Linux's boot protocol for arm64 asks, for the older `kexec_load`.

use super::device_tree;
use crate::memory;
use anyhow::{Context, Result, bail, ensure};
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::ops::Range;

/// The kernel's alignment, and the most that a device tree may take. Every part is given a multiple of it.
const SLOT: u64 = 2 << 20;
/// `ldr x0, tree; mov x1, xzr; mov x2, xzr; mov x3, xzr; ldr x4, kernel; br x4`, which those two addresses follow.
const JUMP: [u32; 6] = [0x5800_00c0, 0xaa1f_03e1, 0xaa1f_03e2, 0xaa1f_03e3, 0x5800_0084, 0xd61f_0080];

/// Linux's `kexec_segment`.
#[repr(C)]
struct Segment {
    bytes: *const u8,
    length: usize,
    address: u64,
    room: u64,
}

pub(super) fn load(kernel: File, initrd: File, command_line: &CStr) -> Result<()> {
    let (kernel, initrd) = (contents(kernel)?, contents(initrd)?);
    ensure!(kernel.get(56..60) == Some(b"ARM\x64"), "kexec cannot start a kernel of this format on aarch64");
    let field = |at: usize| kernel[at..].first_chunk().copied().map_or(0, u64::from_le_bytes);
    let (text_offset, image_bytes) = (field(8), field(16).max(kernel.len() as u64));
    ensure!(text_offset < SLOT && image_bytes <= super::MAX_BYTES, "the kernel's header is damaged");
    let kernel_room = (text_offset + image_bytes).next_multiple_of(SLOT);
    let initrd_room = (initrd.len() as u64).next_multiple_of(SLOT);
    let base = find_room(&fs::read_to_string("/proc/iomem")?, kernel_room + initrd_room + 2 * SLOT)
        .context("the kernel and its initramfs do not fit in memory")?;
    let (kernel_at, initrd_at) = (base + text_offset, base + kernel_room);
    let (tree_at, jump_at) = (initrd_at + initrd_room, initrd_at + initrd_room + SLOT);

    let mut seed = [0; 8];
    File::open("/dev/urandom")?.read_exact(&mut seed)?;
    let chosen = [
        ("bootargs", command_line.to_bytes_with_nul()),
        ("linux,initrd-start", &initrd_at.to_be_bytes()),
        ("linux,initrd-end", &(initrd_at + initrd.len() as u64).to_be_bytes()),
        ("kaslr-seed", &seed),
    ];
    // With ACPI too there is a small one, which tells where UEFI's tables are.
    let tree = fs::read("/sys/firmware/fdt").context("cannot read the device tree")?;
    let tree = device_tree::with_chosen(&tree, &chosen).context("the firmware's device tree is damaged")?;
    let jump = [JUMP.map(u32::to_le_bytes).as_flattened(), &tree_at.to_le_bytes(), &kernel_at.to_le_bytes()].concat();

    let parts = [
        (&kernel, kernel_at..initrd_at),
        (&initrd, initrd_at..tree_at),
        (&tree, tree_at..jump_at),
        (&jump, jump_at..jump_at + SLOT),
    ];
    let segments = parts.map(|(bytes, Range { start, end })| Segment {
        bytes: bytes.as_ptr(),
        length: bytes.len(),
        address: start,
        room: end - start,
    });
    // SAFETY: each segment's bytes outlive the call, and are given with their length.
    if unsafe { libc::syscall(libc::SYS_kexec_load, jump_at, segments.len(), segments.as_ptr(), 0_u64) } == 0 {
        return Ok(());
    }
    match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::EPERM) => {
            bail!("on aarch64 the stage cannot kexec under Secure Boot")
        }
        error => bail!("kexec refused the kernel: {error}"),
    }
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The first address in RAM with this many bytes after it that `/proc/iomem` lists as nothing else.
fn find_room(iomem: &str, bytes: u64) -> Option<u64> {
    let (ram, taken): (Vec<_>, Vec<_>) = memory::regions(iomem).partition(|(_, is_ram)| *is_ram);
    let starts = ram.iter().map(|(range, _)| range.start).chain(taken.iter().map(|(range, _)| range.end));
    let fits = |&start: &u64| {
        let end = start.saturating_add(bytes);
        ram.iter().any(|(range, _)| range.start <= start && end <= range.end)
            && taken.iter().all(|(range, _)| range.end <= start || end <= range.start)
    };
    starts.filter_map(|start| start.checked_next_multiple_of(SLOT)).filter(fits).min()
}

#[cfg(test)]
mod tests {
    use super::find_room;

    #[test]
    fn keeps_clear_of_what_is_reserved() {
        let iomem = "09000000-09000fff : serial\n40000000-4fffffff : System RAM\n  40800000-40800fff : reserved\n";
        let room = |mb: u64| find_room(iomem, mb << 20);
        assert_eq!([room(8), room(10), room(250)], [Some(0x4000_0000), Some(0x40a0_0000), None]);
    }
}

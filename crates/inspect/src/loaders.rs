//! Which firmwares start a disk by its own loaders.

use crate::pe::{HEAD_BYTES, Program};
use crate::shelf::Shelf;
use crate::text::after_each;
use rackshare_facts::{Architecture, Firmware, System};
use rackshare_filesystems::{Disk, Fault, Format};

const MAX_LOADER_BYTES: u64 = 1 << 30;
const MAX_SIGNATURE_BYTES: usize = 1 << 20;

/// All that can be told of a system without reading its root.
pub(crate) fn find(shelf: &Shelf) -> Result<System, Fault> {
    let mut system = System::default();
    if starts_on_bios(shelf.disk) {
        system.loaders.insert(Firmware::Bios);
        system.architecture = Some(Architecture::X86_64);
    }
    for esp in shelf.esps() {
        // A node has no boot entry for a tenant's loader, so only the path for removable media counts.
        for suffix in ["X64", "AA64"] {
            let Some((architecture, signatures)) = loader(shelf, esp, &format!("BOOT{suffix}"))? else { continue };
            system.architecture = Some(architecture);
            system.loaders.insert(Firmware::Uefi);
            // Servers come trusting Microsoft's authorities, which sign Windows and shim. Shim wants a signed GRUB.
            let grub = loader(shelf, esp, &format!("GRUB{suffix}"))?;
            if after_each(&signatures, b"Microsoft Corporation").next().is_some()
                && grub.is_none_or(|(_, signatures)| !signatures.is_empty())
            {
                system.loaders.insert(Firmware::SecureBoot);
            }
            break;
        }
        if shelf.file(esp, "/EFI/Microsoft/Boot/bootmgfw.efi")?.is_some() {
            system.name = "Windows".into();
        }
    }
    Ok(system)
}

fn loader(shelf: &Shelf, esp: usize, name: &str) -> Result<Option<(Architecture, Vec<u8>)>, Fault> {
    let Some(spot) = shelf.file(esp, &format!("/EFI/BOOT/{name}.EFI"))? else { return Ok(None) };
    let mut file = spot.open(MAX_LOADER_BYTES)?;
    let Some(program) = Program::parse(&file.part(0, HEAD_BYTES)?, file.size) else { return Ok(None) };
    let signatures = program.signatures.unwrap_or_default();
    Ok(Some((program.architecture, file.part(signatures.start, signatures.len().min(MAX_SIGNATURE_BYTES))?)))
}

/// Code alone says little: partitioning tools write some that looks for an active partition, and `mkfs.fat` some that
/// prints an excuse. GRUB's needs no active partition.
fn starts_on_bios(disk: &Disk) -> bool {
    let Some(sector) = disk.device.bytes::<512>(0).filter(|sector| sector.ends_with(&[0x55, 0xaa])) else {
        return false;
    };
    let code = &sector[..440];
    let has_something_to_start = disk.volumes.iter().any(|volume| match volume.partition() {
        Some(partition) => partition.is_active,
        None => disk.table.is_none() && volume.format != Some(Format::Fat),
    });
    after_each(code, b"GRUB").next().is_some() || code != [0; 440] && has_something_to_start
}

//! The parts of the firmware's SMBIOS tables (DMTF DSP0134) that the kernel does not spell out.

use crate::sysfs;
use rackshare_facts::Dimm;

const PROCESSOR: u8 = 4;
const MEMORY_ARRAY: u8 = 16;
const MEMORY_DEVICE: u8 = 17;
/// An array's use. Others are flash, cache and the like.
const SYSTEM_MEMORY: u8 = 3;

struct Structure<'a> {
    /// With its header: type, length and handle.
    fields: &'a [u8],
    strings: &'a [u8],
}

impl Structure<'_> {
    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.fields.get(at..)?.first_chunk().copied()
    }

    fn string(&self, at: usize) -> String {
        let index = self.bytes(at).and_then(|[number]| number.checked_sub(1));
        sysfs::printable(
            index.and_then(|index| self.strings.split(|&byte| byte == 0).nth(index.into())).unwrap_or_default(),
        )
    }
}

fn structures(mut table: &[u8], kind: u8) -> impl Iterator<Item = Structure<'_>> {
    let all = std::iter::from_fn(move || {
        let (fields, rest) = table.split_at_checked(usize::from(*table.get(1).filter(|&&length| length >= 4)?))?;
        let end = rest.windows(2).position(|pair| pair == [0, 0])?;
        table = &rest[end + 2..];
        Some(Structure { fields, strings: &rest[..end] })
    });
    all.filter(move |structure| structure.fields[0] == kind)
}

pub(super) fn cpu_model(table: &[u8]) -> String {
    structures(table, PROCESSOR).next().map(|processor| processor.string(0x10)).unwrap_or_default()
}

/// Empty slots are left out.
pub(super) fn dimms(table: &[u8]) -> Vec<Dimm> {
    let others = structures(table, MEMORY_ARRAY).filter(|array| array.bytes(5) != Some([SYSTEM_MEMORY]));
    let others: Vec<_> = others.map(|array| array.bytes::<2>(2)).collect();
    let dimm = |device: Structure| {
        let size_mb = match u16::from_le_bytes(device.bytes(0x0c)?) {
            0 | 0xffff => return None,
            0x7fff => u64::from(u32::from_le_bytes(device.bytes(0x1c)?) & 0x7fff_ffff),
            kb @ 0x8000.. => u64::from(kb & 0x7fff) / 1024,
            mb => mb.into(),
        };
        // Some boards number the slots of each bank alike.
        Some(Dimm { slot: format!("{} {}", device.string(0x11), device.string(0x10)).trim().to_owned(), size_mb })
    };
    structures(table, MEMORY_DEVICE).filter(|device| !others.contains(&device.bytes(4))).filter_map(dimm).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(array: u8, size: u16, extended_mb: u32, slot: &str) -> Vec<u8> {
        let mut fields = vec![0; 0x20];
        (fields[0], fields[1], fields[4], fields[0x10]) = (17, 0x20, array, 1);
        fields[0x0c..0x0e].copy_from_slice(&size.to_le_bytes());
        fields[0x1c..].copy_from_slice(&extended_mb.to_le_bytes());
        [&fields, slot.as_bytes(), &[0, 0]].concat()
    }

    #[test]
    fn lists_fitted_system_memory() {
        let table = [
            vec![16, 6, 1, 0, 3, 3, 0, 0, 16, 6, 2, 0, 3, 5, 0, 0],
            device(1, 16384, 0, "A1"),
            device(1, 0, 0, "A2"),
            device(1, 0x7fff, 131_072, "B1"),
            device(2, 0x8000 | 16384, 0, "ROM"),
        ]
        .concat();
        let dimm = |slot: &str, size_mb| Dimm { slot: slot.into(), size_mb };
        assert_eq!(dimms(&table), [dimm("A1", 16384), dimm("B1", 131_072)]);
        assert!((0..table.len()).all(|length| dimms(&table[..length]).len() <= 2));
    }
}

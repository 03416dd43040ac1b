//! Tells formats apart by their first blocks.

use crate::{Device, Format, luks};
use uuid::Uuid;

/// The format, UUID and label.
pub(crate) fn probe(device: &Device) -> Option<(Format, String, String)> {
    let head = device.bytes::<2048>(0)?;
    let has = |at: usize, magic: &[u8]| head[at..].starts_with(magic);
    let label = |bytes: &[u8]| text(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim_end().to_owned();
    let named =
        |format, uuid: &[u8], name: &[u8]| Some((format, Uuid::from_slice(uuid).ok()?.to_string(), label(name)));
    let nameless = |format| Some((format, String::new(), String::new()));
    let fat = |at: usize| {
        let serial = format!("{:02X}{:02X}-{:02X}{:02X}", head[at + 3], head[at + 2], head[at + 1], head[at]);
        Some((Format::Fat, serial, label(&head[at + 4..][..11])))
    };
    if has(0, b"XFSB") {
        named(Format::Xfs, &head[32..48], &head[108..120])
    } else if has(0, luks::MAGIC) {
        Some((Format::Luks, label(&head[168..208]), label(&head[24..72])))
    } else if (0..4).any(|sector| has(sector * 512, b"LABELONE")) {
        nameless(Format::Lvm)
    } else if has(3, b"NTFS    ") {
        nameless(Format::Ntfs)
    } else if has(82, b"FAT32") {
        fat(67)
    } else if has(54, b"FAT") {
        fat(39)
    } else if has(0x438, &[0x53, 0xef]) {
        named(Format::Ext, &head[0x468..0x478], &head[0x478..0x488])
    } else if let Some(btrfs) = device.bytes::<1024>(0x10000).filter(|block| block[0x40..].starts_with(b"_BHRfS_M")) {
        named(Format::Btrfs, &btrfs[0x20..0x30], &btrfs[0x12b..0x22b])
    } else {
        // Last, since swap is not read, and its mark fits into room that a Btrfs does not use.
        [4096, 65_536].iter().find(|&page| device.bytes(page - 10).as_ref() == Some(b"SWAPSPACE2"))?;
        nameless(Format::Swap)
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

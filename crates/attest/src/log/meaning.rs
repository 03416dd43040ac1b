//! What an event says it is, and whether its digest bears that out.

use super::{Event, kind};
use crate::refusal::quoted;
use rackshare_tpm::wire::Reader;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The tags of Linux's EFI stub.
const INITRD_TAG: u32 = 0x8f3b_22ec;
const LOAD_OPTIONS_TAG: u32 = 0x8f3b_22ed;

/// Policies store these, so an event keeps its subject from release to release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Note,
    Locality,
    FirmwareVersion,
    FirmwareBlob,
    Microcode,
    Coprocessor,
    Configuration,
    Tables,
    Variable,
    BootVariable,
    Authority,
    Separator,
    Failure,
    Action,
    Partitions,
    Driver,
    Application,
    GrubCommand,
    GrubFile,
    SectionName,
    Section,
    Initramfs,
    CommandLine,
    LoaderData,
    Other,
}

impl Subject {
    pub(crate) fn in_words(self, name: &str) -> String {
        let noun = match self {
            Self::Note => "note",
            Self::Locality => "startup locality",
            Self::FirmwareVersion => "firmware version",
            Self::FirmwareBlob => "firmware blob",
            Self::Microcode => "processor microcode",
            Self::Coprocessor => "firmware of another processor",
            Self::Configuration => "platform configuration",
            Self::Tables => "hardware tables",
            Self::Variable => "EFI variable",
            Self::BootVariable => "boot variable",
            Self::Authority => "Secure Boot authority",
            Self::Separator => "separator",
            Self::Failure => "firmware error",
            Self::Action => "action",
            Self::Partitions => "partition table",
            Self::Driver => "EFI driver or option ROM",
            Self::Application => "EFI application",
            Self::GrubCommand => "GRUB command",
            Self::GrubFile => "GRUB file",
            Self::SectionName => "name of the unified image's section",
            Self::Section => "unified image's section",
            Self::Initramfs => "initramfs",
            Self::CommandLine => "kernel command line",
            Self::LoaderData => "boot loader's data",
            Self::Other => "unknown event",
        };
        if name.is_empty() { noun.into() } else { format!("{noun} {}", quoted(name)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// The digest is of the description.
    Measured,
    /// The digest is of something that is not in the log, so the description is only the log's word.
    Unmeasured,
    /// The digest should be of the description, and is not.
    Contradicted,
}

/// It displays as plain words.
#[derive(Clone, Debug)]
pub struct Meaning {
    pub(crate) subject: Subject,
    /// A path, a variable's name, a command or the like. It may be empty.
    pub(crate) name: String,
    pub proof: Proof,
}

impl fmt::Display for Meaning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.subject.in_words(&self.name))?;
        f.write_str(if self.proof == Proof::Contradicted { ", which is not what was measured" } else { "" })
    }
}

fn utf8(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}

fn utf16(bytes: &[u8]) -> String {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
    String::from_utf16_lossy(&units).trim_end_matches('\0').into()
}

/// The data in either encoding, if it is plain ASCII. Otherwise nothing.
fn text(bytes: &[u8]) -> String {
    let text = if bytes.get(1) == Some(&0) { utf16(bytes) } else { utf8(bytes) };
    if text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') { text } else { String::new() }
}

/// The name and value in a UEFI_VARIABLE_DATA.
fn variable(data: &[u8]) -> Option<(String, &[u8])> {
    let mut reader = Reader(data);
    let (_vendor, name, value) = (reader.take(16)?, reader.le_size()?, reader.le_size()?);
    Some((utf16(reader.take(name.checked_mul(2)?)?), reader.take(value)?))
}

/// The file in a UEFI_IMAGE_LOAD_EVENT. The device and the server are left out, since they differ between alike nodes.
fn image_path(data: &[u8]) -> Option<String> {
    let mut reader = Reader(data);
    let (_addresses, size) = (reader.take(24)?, reader.le_size()?);
    let (mut nodes, mut path) = (Reader(reader.take(size)?), String::new());
    while let (Some(node), Some(size)) = (nodes.array(), nodes.le16()) {
        let body = nodes.take(usize::from(size).checked_sub(4)?)?;
        match node {
            [4, 4] => path += &utf16(body),
            [3, 24] => path += utf8(body).rsplit('/').next()?,
            _ => {}
        }
    }
    Some(path)
}

impl Event<'_> {
    fn is_of(&self, bytes: &[u8]) -> bool {
        !self.digests.is_empty() && self.digests.iter().all(|(hash, digest)| hash.digest(&[bytes]) == *digest)
    }

    /// For data that the specification says is what is measured.
    fn tied(&self, subject: Subject, name: String) -> Meaning {
        Meaning { subject, name, proof: if self.is_of(self.data) { Proof::Measured } else { Proof::Contradicted } }
    }

    /// For data that is measured by some firmware only.
    fn maybe_tied(&self, subject: Subject, name: String) -> Meaning {
        Meaning { subject, name, proof: if self.is_of(self.data) { Proof::Measured } else { Proof::Unmeasured } }
    }

    pub fn meaning(&self) -> Meaning {
        let data = self.data;
        let untied = |subject, name| Meaning { subject, name, proof: Proof::Unmeasured };
        let variable_name = || variable(data).unwrap_or_default().0;
        match self.kind {
            kind::NO_ACTION => match self.locality() {
                Some(locality) => untied(Subject::Locality, locality.to_string()),
                None => untied(Subject::Note, text(&data[..data.len().min(16)])),
            },
            // After an error the data is the maker's own.
            kind::SEPARATOR if self.is_of(&1_u32.to_le_bytes()) => untied(Subject::Failure, String::new()),
            kind::SEPARATOR => self.tied(Subject::Separator, String::new()),
            kind::ACTION | kind::EFI_ACTION => self.tied(Subject::Action, utf8(data)),
            kind::CRTM_VERSION => self.tied(Subject::FirmwareVersion, text(data)),
            kind::GPT => self.tied(Subject::Partitions, String::new()),
            kind::VARIABLE_DRIVER_CONFIG => self.tied(Subject::Variable, variable_name()),
            // Most firmware measures only the value, which leaves the name unmeasured.
            kind::VARIABLE_BOOT | kind::VARIABLE_BOOT2 => match variable(data) {
                Some((name, value)) if self.is_of(value) => untied(Subject::BootVariable, name),
                _ => self.tied(Subject::BootVariable, variable_name()),
            },
            // Some releases of shim log other bytes than they measure.
            kind::VARIABLE_AUTHORITY => self.maybe_tied(Subject::Authority, variable_name()),
            kind::POST_CODE | kind::CRTM_CONTENTS | kind::HCRTM => untied(Subject::FirmwareBlob, text(data)),
            kind::FIRMWARE_BLOB => {
                let size = data.get(8..).and_then(|rest| Reader(rest).le_size());
                untied(Subject::FirmwareBlob, size.map(|size| format!("{size} bytes")).unwrap_or_default())
            }
            kind::FIRMWARE_BLOB2 | kind::POST_CODE2 => {
                let description = data.split_first().and_then(|(size, rest)| rest.get(..usize::from(*size)));
                untied(Subject::FirmwareBlob, text(description.unwrap_or(data)))
            }
            kind::CPU_MICROCODE => untied(Subject::Microcode, String::new()),
            kind::NONHOST_CODE | kind::NONHOST_INFO => self.maybe_tied(Subject::Coprocessor, text(data)),
            kind::PLATFORM_CONFIG_FLAGS | kind::NONHOST_CONFIG => self.maybe_tied(Subject::Configuration, text(data)),
            kind::TABLE_OF_DEVICES | kind::HANDOFF_TABLES | kind::HANDOFF_TABLES2 => {
                untied(Subject::Tables, String::new())
            }
            kind::APPLICATION => untied(Subject::Application, image_path(data).unwrap_or_default()),
            kind::BOOT_DRIVER | kind::RUNTIME_DRIVER => untied(Subject::Driver, image_path(data).unwrap_or_default()),
            kind::EVENT_TAG => match Reader(data).le32() {
                Some(INITRD_TAG) => untied(Subject::Initramfs, String::new()),
                Some(LOAD_OPTIONS_TAG) => untied(Subject::CommandLine, String::new()),
                _ => untied(Subject::LoaderData, text(data.get(8..).unwrap_or_default())),
            },
            kind::IPL => self.grub_text().unwrap_or_else(|| self.loader_data()),
            _ => self.maybe_tied(Subject::Other, text(data)),
        }
    }

    /// GRUB measures the text without the label before it. Red Hat's has no colon, and may measure the final NUL.
    fn grub_text(&self) -> Option<Meaning> {
        let (label, rest) = self.data.split_at(self.data.iter().position(|byte| *byte == b' ')? + 1);
        let subject = match label {
            b"grub_cmd: " | b"grub_cmd " => Subject::GrubCommand,
            b"kernel_cmdline: " | b"grub_kernel_cmdline " => Subject::CommandLine,
            _ => return None,
        };
        let measured = self.is_of(rest.strip_suffix(b"\0").unwrap_or(rest)) || self.is_of(rest);
        Some(Meaning { subject, name: utf8(rest), proof: if measured { Proof::Measured } else { Proof::Contradicted } })
    }

    /// From GRUB, shim, or systemd's loader or stub.
    fn loader_data(&self) -> Meaning {
        let name = text(self.data);
        let (subject, proof) = match self.pcr {
            9 => (Subject::GrubFile, Proof::Unmeasured),
            11 if self.is_of(format!("{name}\0").as_bytes()) => (Subject::SectionName, Proof::Measured),
            11 => (Subject::Section, Proof::Unmeasured),
            // Older releases log one byte less than they measure.
            8 | 12 if self.is_of(self.data) || self.is_of(&[self.data, b"\0"].concat()) => {
                (Subject::CommandLine, Proof::Measured)
            }
            _ => (Subject::LoaderData, Proof::Unmeasured),
        };
        Meaning { subject, name, proof }
    }
}

//! One way of booting: what was measured, without what differs between alike nodes and between boots.
//!
//! An event's type and description are not measured, so hostile code could be logged as anything. Nothing is therefore
//! left out of a PCR that holds code on the log's word, but only by what its digest is of.

use crate::log::{Event, EventLog, Meaning, Proof, Subject};
use crate::{Reason, Refusal};
use rackshare_stage::NIC_ARGUMENT;
use rackshare_tpm::{Digest, IMA_PCR, STAGE_PCR};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// When several parts differ, the first of them here is the likeliest cause of the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Firmware,
    Settings,
    Kernel,
    Initramfs,
    CommandLine,
    /// A unified kernel image as a whole, which changes with each of the last three.
    Image,
    BootLoader,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Firmware => "firmware",
            Self::Settings => "firmware settings",
            Self::Kernel => "kernel",
            Self::Initramfs => "initramfs",
            Self::CommandLine => "command line",
            Self::Image => "unified kernel image",
            Self::BootLoader => "boot loader",
        })
    }
}

/// It displays as plain words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measurement {
    /// Its number in the log that it came from.
    pub event: usize,
    pub pcr: u32,
    pub part: Part,
    pub(crate) subject: Subject,
    pub(crate) name: String,
    /// None for the locality, and for GRUB's measured text when it names an address. These are compared by `name`.
    pub sha256: Option<Digest>,
}

impl Measurement {
    pub(crate) fn measures_same(&self, other: &Self) -> bool {
        self.sha256 == other.sha256 && (self.sha256.is_some() || self.reads_same(other))
    }

    pub(crate) fn reads_same(&self, other: &Self) -> bool {
        self.subject == other.subject && self.name == other.name
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.subject.in_words(&self.name))
    }
}

fn why_left_out(event: &Event, meaning: &Meaning) -> Option<&'static str> {
    const ATTEMPTS: [&str; 2] =
        ["Calling EFI Application from Boot Option", "Returning from EFI Application from Boot Option"];
    Some(match (event.pcr, meaning.subject) {
        (3, _) => "PCR 3: each card's own configuration, such as its MAC address",
        (5, _) => "PCR 5: the partition tables of disks, which tenants write",
        (6, _) => "PCR 6: the maker's own events, which are particular to a machine",
        // A false label here can hide one more setting, but not a change to an approved one, which would be missing.
        (1, Subject::BootVariable) => "boot order and boot entries, which hold MAC addresses",
        (1, Subject::Tables) => "SMBIOS and device tables, which hold serial numbers",
        (4, Subject::Action) if ATTEMPTS.contains(&meaning.name.as_str()) => {
            "how many boot entries were tried; every program that they ran is kept"
        }
        _ => return None,
    })
}

/// Where GRUB says `(tftp,10.0.0.1)`. Every file is compared by its contents, so the server does not matter.
fn without_servers(word: &str) -> String {
    let general = |piece: &str| {
        let (protocol, rest) = piece.split_once(',').filter(|(protocol, _)| matches!(*protocol, "tftp" | "http"))?;
        let (server, rest) = rest.split_once(')')?;
        server.bytes().all(|byte| b"0123456789.:".contains(&byte)).then(|| format!("{protocol},SERVER){rest}"))
    };
    word.split_inclusive('(').map(|piece| general(piece).unwrap_or_else(|| piece.into())).collect()
}

fn without_macs(mut text: String) -> String {
    let is_mac = |bytes: &[u8]| {
        let fits = |(at, byte): (usize, &u8)| if at % 3 == 2 { b":-".contains(byte) } else { byte.is_ascii_hexdigit() };
        bytes.iter().enumerate().all(fits)
    };
    // From the end, since PXE puts `01-` before one.
    let mut end = text.len();
    let mut pieces = Vec::new();
    while let Some(at) = text.as_bytes()[..end].windows(17).rposition(is_mac) {
        pieces.extend([&text[at + 17..end], "MAC"]);
        end = at;
    }
    if !pieces.is_empty() {
        text = [&text[..end]].into_iter().chain(pieces.into_iter().rev()).collect();
    }
    text
}

/// The one argument that differs between alike nodes: the NIC on which the stage waits for its orders.
fn without_nic(line: &str) -> String {
    let general = |word: &str| if word.starts_with(NIC_ARGUMENT) { without_macs(word.into()) } else { word.into() };
    line.split_inclusive(' ').map(general).collect()
}

/// The name, without the addresses that GRUB puts in it. A kernel's other arguments stay exactly as they are.
fn general_name(meaning: &Meaning) -> String {
    let name = meaning.name.as_str();
    match meaning.subject {
        Subject::GrubCommand | Subject::GrubFile => without_macs(without_servers(name)),
        Subject::CommandLine if name.starts_with('(') => {
            let (kernel, arguments) = name.split_at(name.find(' ').unwrap_or(name.len()));
            without_servers(kernel) + &without_nic(arguments)
        }
        Subject::CommandLine => without_nic(name),
        _ => name.into(),
    }
}

/// GRUB 2.12 passes its command line on to the kernel's EFI stub, which measures it again and logs no text.
fn is_load_options_of(event: &Event, line: &Meaning) -> bool {
    let options = || "BOOT_IMAGE=".encode_utf16().chain(line.name.encode_utf16()).flat_map(u16::to_le_bytes);
    event.pcr == 9 && event.sha256() == Some(Digest::of(&[&Vec::from_iter(options())]))
}

/// `command` is the name of the last GRUB command.
fn part_of(pcr: u32, meaning: &Meaning, command: &str) -> Part {
    let loads_kernel = matches!(command, "linux" | "linuxefi" | "linux16");
    match (pcr, meaning.subject, meaning.name.as_str()) {
        (0 | 2, ..) | (1, Subject::Microcode, _) => Part::Firmware,
        (7, Subject::Authority, _) => Part::BootLoader,
        (1 | 7, ..) => Part::Settings,
        (12, ..) | (_, Subject::CommandLine, _) | (_, Subject::Section, ".cmdline") => Part::CommandLine,
        (_, Subject::GrubCommand, _) if loads_kernel => Part::CommandLine,
        (_, Subject::GrubFile | Subject::Application, _) if loads_kernel => Part::Kernel,
        (_, Subject::Section, ".linux") => Part::Kernel,
        (_, Subject::GrubFile, _) if matches!(command, "initrd" | "initrdefi" | "initrd16") => Part::Initramfs,
        (_, Subject::Initramfs, _) | (_, Subject::Section, ".initrd") => Part::Initramfs,
        (11, ..) => Part::Image,
        _ => Part::BootLoader,
    }
}

/// Firmware does not know what an application is. A unified image, and then a kernel, show by what they measure next.
fn recognise_applications(measurements: &mut [Measurement]) {
    let by_stub = |one: &Measurement| one.pcr == 9 && matches!(one.subject, Subject::CommandLine | Subject::Initramfs);
    let signs = [
        (measurements.iter().position(|one| one.pcr == 11), Part::Image),
        (measurements.iter().position(by_stub), Part::Kernel),
    ];
    let by_grub = measurements.iter().any(|one| one.subject == Subject::GrubFile && one.part == Part::Kernel);
    for (sign, part) in signs.into_iter().filter(|_| !by_grub) {
        let last = measurements[..sign.unwrap_or(0)].iter().rfind(|one| one.subject == Subject::Application);
        let Some(digest) = last.filter(|one| one.part == Part::BootLoader).map(|one| one.sha256) else { continue };
        // iPXE loads a file twice.
        measurements.iter_mut().filter(|one| one.pcr == 4 && one.sha256 == digest).for_each(|one| one.part = part);
    }
}

/// An approved boot, or one to compare with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    measurements: Vec<Measurement>,
    /// How many events were left out, by reason. It is for the reviewer, and has no effect.
    left_out: BTreeMap<String, usize>,
}

impl Variant {
    /// From the log of a boot that is known to be good, such as [`crate::Evidence::event_log`] gives.
    pub fn learn(name: &str, log: &EventLog) -> Result<Self, Refusal> {
        let variant = Self { name: name.into(), ..Self::observe(log)? };
        variant.check_coverage()?;
        Ok(variant)
    }

    pub fn measurements(&self) -> &[Measurement] {
        &self.measurements
    }

    pub fn left_out(&self) -> &BTreeMap<String, usize> {
        &self.left_out
    }

    pub(crate) fn observe(log: &EventLog) -> Result<Self, Refusal> {
        let (mut measurements, mut left_out, mut command) = (Vec::new(), BTreeMap::new(), "");
        let (meanings, mut last_line): (_, Option<&Meaning>) = (log.meanings()?, None);
        for (event, meaning) in log.events().iter().zip(&meanings) {
            if meaning.subject == Subject::Note {
                continue;
            }
            if let Some(why) = why_left_out(event, meaning) {
                *left_out.entry(why).or_default() += 1;
                continue;
            }
            if meaning.subject == Subject::GrubCommand {
                command = meaning.name.split(' ').next().unwrap_or_default();
            }
            let repeated = last_line.filter(|line| is_load_options_of(event, line));
            if (meaning.subject, meaning.proof) == (Subject::CommandLine, Proof::Measured) {
                last_line = Some(meaning);
            }
            let meaning = repeated.unwrap_or(meaning);
            let name = general_name(meaning);
            // Text that was not UTF-8 has lost bytes, and cannot stand in for its digest.
            let by_text = meaning.proof == Proof::Measured && name != meaning.name && !name.contains('\u{fffd}');
            measurements.push(Measurement {
                event: event.number,
                pcr: event.pcr,
                part: part_of(event.pcr, meaning, command),
                subject: meaning.subject,
                name,
                sha256: event.sha256().filter(|_| event.extends() && !by_text),
            });
        }
        recognise_applications(&mut measurements);
        let left_out = left_out.into_iter().map(|(why, count)| (why.into(), count)).collect();
        Ok(Self { name: String::new(), measurements, left_out })
    }

    /// A policy that passed over one of these would pass a node on which it had been replaced.
    pub(crate) fn check_coverage(&self) -> Result<(), Refusal> {
        let has = |pcr, subject| self.measurements.iter().any(|one| one.pcr == pcr && one.subject == subject);
        let covers = |part| self.measurements.iter().any(|one| one.part == part);
        let needs = [
            (has(0, Subject::FirmwareBlob), "the firmware's code"),
            ([0, 1, 2, 4, 7].iter().all(|pcr| has(*pcr, Subject::Separator)), "the end of the firmware's work"),
            (has(4, Subject::Application), "the boot loader"),
            (covers(Part::Kernel), "the kernel"),
            (covers(Part::Initramfs), "the initramfs"),
            (covers(Part::CommandLine), "the command line"),
        ];
        let lacking: Vec<&str> = needs.iter().filter(|(met, _)| !met).map(|(_, what)| *what).collect();
        if !lacking.is_empty() {
            return Err(Reason::NotCovered.because(format!(
                "this boot does not measure {}; boot with UEFI, and through a unified kernel image or GRUB",
                lacking.join(", ")
            )));
        }
        match self
            .measurements
            .iter()
            .find(|one| one.pcr > 15 || [IMA_PCR, STAGE_PCR].map(u32::from).contains(&one.pcr))
        {
            Some(one) => Err(Reason::NotCovered
                .because(format!("event {}, {one}, is in PCR {}, which a policy cannot hold", one.event, one.pcr))),
            None => Ok(()),
        }
    }
}

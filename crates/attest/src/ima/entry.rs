//! The binary log, little-endian, in the templates `ima`, `ima-ng`, `ima-sig` and `ima-buf`.

use crate::refusal::quoted;
use crate::{Algorithm, Reason, Refusal};
use rackshare_tpm::wire::Reader;
use rackshare_tpm::{Blob, Digest, IMA_PCR};
use sha1::{Digest as _, Sha1};

/// The first template pads a name to this, for hashing only.
const NAME_FIELD: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// A file's path, or what a buffer is.
    pub name: &'a [u8],
    /// Of the file or the buffer.
    pub digest: &'a [u8],
    /// The file was being written. The PCR then covers none of this entry, so its name is only the log's word.
    pub violation: bool,
    /// What the PCR is extended with the hash of, in pieces.
    template: [&'a [u8]; 3],
}

impl<'a> Entry<'a> {
    /// In the SHA-256 bank.
    pub(crate) fn measurement(&self) -> Digest {
        if self.violation { Digest([0xff; 32]) } else { Digest::of(&self.template) }
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, Refusal> {
        let broken = || Reason::Malformed.because("is cut short or damaged");
        let mut head = || Some((reader.le32()?, reader.array::<20>()?, reader.le_sized()?));
        let (pcr, sha1, template) = head().ok_or_else(broken)?;
        if pcr != u32::from(IMA_PCR) {
            return Err(Reason::Malformed.because(format!("is in PCR {pcr}, and only PCR {IMA_PCR} is quoted")));
        }
        let (entry, buffer) = match template {
            b"ima" => Self::read_first_template(reader).map(|entry| (entry, None)),
            b"ima-ng" | b"ima-sig" | b"ima-buf" => Self::read_fields(reader, template),
            _ => {
                let template = quoted(&String::from_utf8_lossy(template));
                return Err(Reason::Malformed.because(format!("has the template {template}; use ima_template=ima-ng")));
            }
        }
        .ok_or_else(broken)?;
        if sha1 == [0; 20] {
            return Ok(Self { violation: true, ..entry });
        }
        let hashed = entry.template.iter().fold(Sha1::new(), |hasher, part| hasher.chain_update(part)).finalize();
        if hashed[..] != sha1 || buffer.is_some_and(|(hash, buffer)| hash.digest(&[buffer]) != entry.digest) {
            return Err(Reason::EditedLog.because(format!("was edited: it is logged as {}", entry.quoted_name())));
        }
        Ok(entry)
    }

    fn read_first_template(reader: &mut Reader<'a>) -> Option<Self> {
        // Without a NUL in the name, no entry of a later template can be passed off as one of these.
        let (digest, name) = (reader.take(20)?, reader.le_sized().filter(|name| !name.contains(&0))?);
        let padding = [0; NAME_FIELD].get(name.len()..)?;
        Some(Self { name, digest, violation: false, template: [digest, name, padding] })
    }

    /// Gives an `ima-buf` entry's buffer too, with the hash that its digest should be by.
    #[expect(clippy::type_complexity, reason = "it has one caller")]
    fn read_fields(reader: &mut Reader<'a>, template: &[u8]) -> Option<(Self, Option<(Algorithm, &'a [u8])>)> {
        let data = reader.le_sized()?;
        let mut fields = Reader(data);
        let (digest, name) = (fields.le_sized()?, fields.le_sized()?.strip_suffix(b"\0")?);
        let third = if template == b"ima-ng" { &[] } else { fields.le_sized()? };
        let (hash, digest) = digest.split_at(digest.iter().position(|byte| *byte == 0)? + 1);
        let is_named = |known: &Algorithm| hash.strip_suffix(b":\0") == Some(known.name().as_bytes());
        let buffer = (template == b"ima-buf").then(|| Algorithm::ALL.into_iter().find(is_named)).flatten();
        let entry = Self { name, digest, violation: false, template: [data, &[], &[]] };
        fields.end((entry, buffer.map(|hash| (hash, third))))
    }

    pub(crate) fn quoted_name(&self) -> String {
        quoted(&String::from_utf8_lossy(self.name))
    }
}

/// A binary log's entries. It ends after an error.
pub struct Entries<'a> {
    rest: Reader<'a>,
    /// How many came before the next.
    count: u64,
}

impl<'a> Entries<'a> {
    pub fn new(log: &'a [u8]) -> Self {
        Self::after(0, log)
    }

    pub(crate) fn after(count: u64, log: &'a [u8]) -> Self {
        Self { rest: Reader(log), count }
    }

    pub(crate) fn bytes_left(&self) -> usize {
        self.rest.0.len()
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Result<Entry<'a>, Refusal>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.0.is_empty() {
            return None;
        }
        self.count += 1;
        Some(Entry::read(&mut self.rest).map_err(|Refusal { reason, message }| {
            self.rest = Reader(&[]);
            reason.because(format!("entry {} of the IMA log {message}", self.count))
        }))
    }
}

/// The value of PCR 10 in one bank, after a whole binary log.
pub fn replay(log: &[u8], bank: Algorithm) -> Result<Blob, Refusal> {
    Entries::new(log).try_fold(Blob(vec![0; bank.size()]), |pcr, entry| {
        let entry = entry?;
        let measurement = if entry.violation { vec![0xff; bank.size()] } else { bank.digest(&entry.template) };
        Ok(Blob(bank.digest(&[&pcr, &measurement])))
    })
}

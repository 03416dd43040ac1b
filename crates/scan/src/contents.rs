//! Reads a file at most once, for its digests, YARA and ClamAV, and only if one of them has not seen these bytes.

use crate::baseline::Content;
use crate::calls::{Parent, Verdict};
use crate::checksum::{Algorithm, Checksum, Hasher};
use rackshare_checks::{Clamd, Outcome, Yara};
use rackshare_filesystems::{Fault, File};
use rackshare_findings::{Check, Document, Finding, Gap, Severity};
use ring::digest::{Context, SHA256};

/// A finding that becomes a gap, unless a package vouches for the file or an allow-list takes it out.
pub(crate) const TOO_LARGE: &str = "file-too-large";
const MAX_DIGESTED_BYTES: usize = 8 << 30;
/// Holes cost a disk nothing, so they are limited for the whole scan.
const MAX_HOLE_BYTES: usize = 4 << 30;
const PIECE_BYTES: usize = 256 << 10;

pub(crate) struct Wanted {
    pub(crate) sha256: bool,
    pub(crate) algorithms: Vec<Algorithm>,
}

pub(crate) struct Examiner<'a> {
    /// None if malware is not looked for.
    yara_sources: Option<&'a [Document]>,
    /// Compiled for the first file that needs it.
    yara: Option<Yara>,
    clamav: Option<Parent>,
    buffer: Vec<u8>,
    hole_bytes: usize,
    pub(crate) read_bytes: u64,
    pub(crate) outcome: Outcome,
}

impl<'a> Examiner<'a> {
    pub(crate) fn new(yara_sources: Option<&'a [Document]>, clamav: Option<Parent>) -> Self {
        let outcome = Outcome { findings: Vec::new(), gaps: Vec::new() };
        Self { yara_sources, yara: None, clamav, buffer: Vec::new(), hole_bytes: 0, read_bytes: 0, outcome }
    }

    /// Adds to `known` what it lacks.
    pub(crate) fn examine(
        &mut self,
        path: &str,
        file: &mut File,
        wanted: Wanted,
        known: &mut Content,
    ) -> Result<(), Fault> {
        let for_yara = self.yara_sources.is_some() && !known.passed_yara && self.fits(path, file, "YARA");
        let for_clamav = self.clamav.is_some() && !known.passed_clamav && self.fits(path, file, "ClamAV");
        let mut sha256 = (wanted.sha256 && known.sha256.is_none()).then(|| Context::new(&SHA256));
        // A package's SHA-256 comes with our own.
        let is_lacking = |&algorithm: &Algorithm| algorithm != Algorithm::Sha256 && known.checksum(algorithm).is_none();
        let mut hashers: Vec<_> = wanted.algorithms.into_iter().filter(is_lacking).map(Hasher::new).collect();
        let is_kept_whole = for_yara || for_clamav;
        if !is_kept_whole && sha256.is_none() && hashers.is_empty() {
            return Ok(());
        }
        self.admit(path, file)?;

        let step = if is_kept_whole { file.size.max(1) } else { PIECE_BYTES };
        if self.buffer.len() < step {
            self.buffer = vec![0; step];
        }
        for offset in (0..file.size).step_by(step) {
            let piece = &mut self.buffer[..step.min(file.size - offset)];
            file.read_at(piece, offset)?;
            sha256.iter_mut().for_each(|sha256| sha256.update(piece));
            hashers.iter_mut().for_each(|hasher| hasher.update(piece));
        }
        self.read_bytes += file.size as u64;
        known.sha256 = known.sha256.or(sha256.and_then(|sha256| sha256.finish().as_ref().try_into().ok()));
        known.checksums.extend(hashers.into_iter().map(Hasher::finish));
        known.passed_yara |= for_yara && self.passes_yara(path, file.size);
        known.passed_clamav |= for_clamav && self.passes_clamav(path, file.size);
        Ok(())
    }

    fn fits(&mut self, path: &str, file: &mut File, scanner: &str) -> bool {
        let limit = if scanner == "YARA" { Yara::FILE_LIMIT } else { Clamd::FILE_LIMIT };
        // One that is all holes has nothing to find.
        if file.size as u64 > Clamd::FILE_LIMIT && (file.data().is_empty() || is_swap_or_journal(file)) {
            return false;
        }
        if file.size as u64 > limit {
            self.too_large(path, &format!("the {} MiB that {scanner} reads", limit >> 20));
        }
        (1..=limit).contains(&(file.size as u64))
    }

    fn admit(&mut self, path: &str, file: &File) -> Result<(), Fault> {
        if file.size > MAX_DIGESTED_BYTES {
            return Err(Fault::TooLarge { what: path.to_owned(), limit: MAX_DIGESTED_BYTES as u64 });
        }
        let holes = file.size.saturating_sub(file.data().iter().map(ExactSizeIterator::len).sum());
        if self.hole_bytes + holes > MAX_HOLE_BYTES {
            return Err(Fault::unsupported(path, format!("more than {} GiB of holes in all", MAX_HOLE_BYTES >> 30)));
        }
        self.hole_bytes += holes;
        Ok(())
    }

    fn passes_yara(&mut self, path: &str, size: usize) -> bool {
        if let (None, Some(sources)) = (&self.yara, self.yara_sources) {
            match Yara::compile(sources) {
                Ok(yara) => self.yara = Some(yara),
                Err(reason) => {
                    self.outcome.gaps.push(Gap { check: Some(Check::Malware), reason });
                    self.yara_sources = None;
                }
            }
        }
        match self.yara.as_ref().map(|yara| yara.scan(path, &self.buffer[..size])) {
            Some(Ok(findings)) if findings.is_empty() => return true,
            Some(Ok(findings)) => self.outcome.findings.extend(findings),
            Some(Err(gap)) => self.outcome.gaps.push(gap),
            None => {}
        }
        false
    }

    fn passes_clamav(&mut self, path: &str, size: usize) -> bool {
        match self.clamav.map(|parent| parent.verdict(path, &self.buffer[..size])) {
            Some(Verdict::Clean) => return true,
            Some(Verdict::Found(finding)) => self.outcome.findings.push(finding),
            Some(Verdict::TooLarge) => self.too_large(path, "ClamAV's daemon is set to take"),
            Some(Verdict::DaemonFailed) | None => self.clamav = None,
        }
        false
    }

    fn too_large(&mut self, path: &str, limit: &str) {
        self.outcome.findings.push(Finding {
            check: Check::Malware,
            rule: TOO_LARGE.into(),
            subject: path.to_owned(),
            path: Some(path.to_owned()),
            severity: Severity::Low,
            message: format!("{path} is larger than {limit}; allow the rule {TOO_LARGE} for it to accept that"),
        });
    }
}

/// Every server has such large files, and one that starts like them cannot be run.
fn is_swap_or_journal(file: &mut File) -> bool {
    let is_swap = |page: &[u8]| page.starts_with(&[0; 1024]) && page.ends_with(b"SWAPSPACE2");
    file.part(0, 4096).is_ok_and(|page| is_swap(&page) || page.starts_with(b"LPKSHHRH"))
}

impl Content {
    pub(crate) fn checksum(&self, algorithm: Algorithm) -> Option<Checksum> {
        match algorithm {
            Algorithm::Sha256 => Checksum::new(algorithm, &self.sha256?),
            _ => self.checksums.iter().find(|checksum| checksum.algorithm == algorithm).copied(),
        }
    }
}

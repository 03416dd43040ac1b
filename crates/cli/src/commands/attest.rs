//! `attest`, for event logs, policies and evidence in files. What needs a site is in `attest_site`.

use crate::output::{Fields, Output, View, note, print, table};
use anyhow::{Context, Result, ensure};
use rackshare_attest::log::{EventLog, Proof};
use rackshare_attest::{Authorities, Evidence, ExpectedTpm, Makers, Policy, Variant};
use rackshare_tpm::{Blob, Digest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Room for evidence with the largest event log, in hexadecimal.
const MAX_FILE_BYTES: usize = 4 * rackshare_attest::log::MAX_BYTES;

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    #[command(flatten)]
    Site(super::attest_site::Command),
    /// List a firmware's event log in plain words, and the PCR values that it leads to
    #[command(after_help = "Example:\n  rackshare attest replay /sys/kernel/security/tpm0/binary_bios_measurements")]
    Replay {
        /// A binary TCG event log
        event_log: PathBuf,
    },
    /// Print a policy that approves a known-good boot
    #[command(after_help = "Example:\n  rackshare attest learn good.log --name bios-2.4 --model r650 > r650.json")]
    Learn(Learn),
    /// Check a node's evidence against a policy
    Check(Check),
}

#[derive(clap::Args, Debug)]
pub(crate) struct Learn {
    /// A binary TCG event log, or evidence
    boot: PathBuf,
    /// What to call this boot
    #[arg(long)]
    name: String,
    /// The hardware model that a new policy is for
    #[arg(long, required_unless_present = "policy", conflicts_with = "policy")]
    model: Option<String>,
    /// Add to this policy, and say how the boot differs from it; the file is not changed
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

#[derive(clap::Args, Debug)]
pub(crate) struct Check {
    /// What a verifier exported
    evidence: PathBuf,
    /// The approved boots
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The fingerprint that the node's TPM must have
    #[arg(long, value_name = "HEX")]
    tpm: Option<Digest>,
    /// Certificates of TPM makers, in PEM or DER, of which one must have certified the TPM
    #[arg(long, value_name = "FILE", num_args = 1..)]
    makers: Vec<PathBuf>,
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "{} is larger than {} MiB", path.display(), MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    serde_json::from_slice(&read(path)?).with_context(|| format!("{} is not {what}", path.display()))
}

#[derive(Serialize)]
struct Event {
    event: usize,
    pcr: u32,
    description: String,
    proof: Proof,
}

impl View for Event {
    const COLUMNS: &[&str] = &["event", "pcr", "words", "description"];

    fn fields(&self) -> Fields {
        let words = match self.proof {
            Proof::Measured => "measured",
            Proof::Unmeasured => "claimed",
            Proof::Contradicted => "FALSE",
        };
        vec![
            ("event", self.event.to_string()),
            ("pcr", self.pcr.to_string()),
            ("words", words.into()),
            ("description", self.description.clone()),
        ]
    }
}

#[derive(Serialize)]
struct Pcr<'a>(&'a str, u32, &'a Blob);

impl View for Pcr<'_> {
    const COLUMNS: &'static [&'static str] = &["bank", "pcr", "value"];

    fn fields(&self) -> Fields {
        vec![("bank", self.0.into()), ("pcr", self.1.to_string()), ("value", self.2.to_string())]
    }
}

fn replay(path: &Path, out: Output) -> Result<()> {
    let bytes = read(path)?;
    let log = EventLog::parse(&bytes).with_context(|| format!("cannot replay {}", path.display()))?;
    let describe = |event: &rackshare_attest::log::Event| {
        let meaning = event.meaning();
        Event { event: event.number, pcr: event.pcr, description: meaning.to_string(), proof: meaning.proof }
    };
    let (events, banks): (Vec<_>, _) = (log.events().iter().map(describe).collect(), log.replay());
    out.either(&json!({"pcrs": banks, "events": events}), || {
        let rows = banks.iter().flat_map(|(bank, pcrs)| pcrs.iter().map(|(pcr, value)| Pcr(bank.name(), *pcr, value)));
        format!("{}\n{}", table(&events), table(&rows.collect::<Vec<_>>()))
    })?;
    if let Some(event) = events.iter().find(|event| event.proof == Proof::Contradicted) {
        note(format_args!("warning: event {} contradicts its own digest, so this log was edited", event.event));
    }
    Ok(())
}

impl Learn {
    fn run(self) -> Result<()> {
        let bytes = read(&self.boot)?;
        let variant = if bytes.starts_with(b"{") {
            let evidence: Evidence = serde_json::from_slice(&bytes).context("the file is not evidence")?;
            Variant::learn(&self.name, &evidence.event_log()?)?
        } else {
            Variant::learn(&self.name, &EventLog::parse(&bytes)?)?
        };
        let mut policy = match &self.policy {
            Some(path) => read_json(path, "a policy")?,
            None => Policy::new(&self.model.unwrap_or_default(), Vec::new()),
        };
        let is_new = policy.variants.iter().all(|known| known.name != self.name);
        ensure!(is_new, "the policy already has a boot called {}; choose another name", self.name);
        if let Some((nearest, differences)) = policy.nearest(&variant) {
            ensure!(!differences.is_empty(), "the policy already approves this boot, as {}", nearest.name);
            note(format_args!("It differs from {} in:", nearest.name));
            differences.iter().for_each(|difference| note(format_args!("  {difference}")));
        }
        note("Left out:");
        variant.left_out().iter().for_each(|(why, count)| note(format_args!("  {why} ({count})")));
        policy.variants.push(variant);
        print((serde_json::to_string_pretty(&policy)? + "\n").as_bytes())
    }
}

impl Check {
    fn run(self, out: Output) -> Result<()> {
        let evidence: Evidence = read_json(&self.evidence, "evidence")?;
        let policy: Policy = read_json(&self.policy, "a policy")?;
        let mut authorities = Authorities::default();
        for path in &self.makers {
            authorities.add(&read(path)?).with_context(|| format!("cannot use {}", path.display()))?;
        }
        if self.tpm.is_none() {
            note("warning: without --tpm, this does not show which machine the evidence is from");
        }
        let fingerprint = self.tpm.unwrap_or(evidence.identity.fingerprint());
        let makers = if self.makers.is_empty() { Makers::Unchecked } else { Makers::Trusted(&authorities) };
        match evidence.check(ExpectedTpm { fingerprint, makers }, &policy) {
            Ok(Variant { name, .. }) => out.say(
                &json!({"passed": true, "variant": name, "tpm": fingerprint, "tpm_checked": self.tpm.is_some(), "maker_checked": !self.makers.is_empty()}),
                format_args!("Passed: the TPM {fingerprint} booted {name}."),
            ),
            Err(refusal) => {
                out.either(&json!({"passed": false, "reason": refusal.reason, "message": refusal.message}), String::new)?;
                Err(refusal.into())
            }
        }
    }
}

impl Command {
    pub(crate) async fn run(self, global: &crate::Global) -> Result<()> {
        let out = global.output();
        match self {
            Self::Site(command) => command.run(&global.client()?, out).await,
            Self::Replay { event_log } => replay(&event_log, out),
            Self::Learn(learn) => learn.run(),
            Self::Check(check) => check.run(out),
        }
    }
}

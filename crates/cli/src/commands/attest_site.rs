//! The part of `attest` that asks a site: verdicts, evidence, approved boots and TPM makers.

use super::attest::read;
use crate::output::{Output, note, print};
use crate::views::attestation::Status;
use anyhow::{Context, Result, ensure};
use rackshare_api::Client;
use rackshare_api::request::NewApproval;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// Show each node's TPM, and the verdict on its last boot or on what it runs
    Status {
        /// Only these [default: all that have a TPM and UEFI]
        #[arg(value_name = "NODE", value_delimiter = ',')]
        nodes: Vec<String>,
    },
    /// Print what a node proved of its last examined boot, for `attest check`
    Evidence {
        /// Its name or id
        node: String,
        /// Write it to this file
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Show what a node's last boot measured, or how that differs from the nearest approved boot
    Review {
        /// Its name or id
        node: String,
    },
    /// Approve a node's last boot for all nodes of its model (operators)
    #[command(
        after_help = "Example:\n  rackshare attest review n1\n  rackshare attest approve n1 --name bios-2.4 --reviewed DIGEST"
    )]
    Approve {
        /// A node whose boot you know to be good
        node: String,
        /// What to call this boot
        #[arg(long)]
        name: String,
        /// Refuse unless it is the boot for which `attest review` printed this digest
        #[arg(long, value_name = "DIGEST")]
        reviewed: Option<String>,
        /// Take this model's TPMs for real ones, although no trusted maker certifies them
        #[arg(long)]
        uncertified: bool,
    },
    /// Stop approving a boot; nodes that are leased run on (operators)
    Withdraw {
        /// As `attest policy` lists it
        model: String,
        /// The boot's name
        name: String,
    },
    /// List the approved boots, or print a model's policy for `attest check` or your own verifier
    Policy {
        /// As the list has it
        model: Option<String>,
    },
    /// Manage the TPM makers' authorities that the site trusts
    #[command(subcommand)]
    Maker(Maker),
}

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Maker {
    /// Trust the authorities that signed TPMs' certificates, which are usually intermediate ones (operators)
    Add {
        /// Certificates in PEM or DER
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// List them
    List {
        /// Print their certificates, for `attest check --makers` or your own verifier
        #[arg(long)]
        pem: bool,
    },
    /// Stop trusting one (operators)
    #[command(alias = "delete")]
    Remove {
        /// Its certificate's SHA-256, or at least 8 digits of that
        sha256: String,
    },
}

fn pretty(value: &Value) -> Vec<u8> {
    format!("{value:#}\n").into()
}

fn as_pem(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    rackshare_attest::Authorities::default().add(&bytes).with_context(|| format!("cannot use {}", path.display()))?;
    let text = String::from_utf8_lossy(&bytes);
    ensure!(!text.contains("PRIVATE KEY"), "{} holds a private key too; give only the certificate", path.display());
    Ok(match text.contains("-----BEGIN") {
        true => format!("{}\n", text.trim_start_matches('\u{feff}')),
        false => rackshare_attest::certificate_pem(&bytes),
    })
}

async fn status(client: &Client, names: &[String], out: Output) -> Result<()> {
    let mut nodes = Vec::new();
    for name in names {
        nodes.push(client.node(name).await?);
    }
    if names.is_empty() {
        nodes.extend(client.nodes(None).await?.into_iter().filter(|node| node.attestation.is_some()));
    }
    let rows: Vec<_> =
        nodes.into_iter().map(|node| Status { node: node.name, attestation: node.attestation }).collect();
    out.list(&rows, "The boot stage has found no node that has a TPM and UEFI.")
}

impl Maker {
    async fn run(self, client: &Client, out: Output) -> Result<()> {
        const NONE: &str = "No maker is trusted. An operator adds one with `rackshare attest maker add`.";
        match self {
            Self::Add { files } => {
                let pem = files.iter().map(|file| as_pem(file)).collect::<Result<String>>()?;
                out.list(&client.add_makers(&pem).await?, NONE)
            }
            Self::List { pem: false } => out.list(&client.makers().await?, NONE),
            Self::List { pem: true } => {
                print(client.makers().await?.into_iter().map(|maker| maker.pem).collect::<String>().as_bytes())
            }
            Self::Remove { sha256 } => {
                client.remove_maker(&sha256).await?;
                out.deleted("maker", &sha256)
            }
        }
    }
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Status { nodes } => status(client, &nodes, out).await,
            Self::Evidence { node, output: None } => print(&pretty(&client.evidence(&node).await?)),
            Self::Evidence { node, output: Some(path) } => {
                let evidence = pretty(&client.evidence(&node).await?);
                std::fs::write(&path, evidence).with_context(|| format!("cannot write {}", path.display()))?;
                out.say(&json!({"node": node, "file": path}), format_args!("Wrote {}.", path.display()))
            }
            Self::Review { node } => {
                let review = client.review_boot(&node).await?;
                out.show(&review)?;
                if !out.json && (review.nearest.is_none() || !review.differences.is_empty()) {
                    note(format_args!(
                        "An operator approves exactly this with `rackshare attest approve {} --name NAME --reviewed {}`.",
                        review.node, review.digest
                    ));
                }
                Ok(())
            }
            Self::Approve { node, name, reviewed, uncertified } => {
                out.show(&client.approve_boot(&NewApproval { node, name, uncertified, reviewed }).await?)
            }
            Self::Withdraw { model, name } => {
                client.withdraw_boot(&model, &name).await?;
                out.deleted("approved boot", &name)
            }
            Self::Policy { model: Some(model) } => print(&pretty(&client.boot_policy(&model).await?)),
            Self::Policy { model: None } => out.list(
                &client.approvals().await?,
                "No boot is approved. An operator approves one with `rackshare attest approve`.",
            ),
            Self::Maker(command) => command.run(client, out).await,
        }
    }
}

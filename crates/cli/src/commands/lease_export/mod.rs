//! `lease bmc` and `lease export`: what a tenant's own tools need to work a lease's nodes.

mod logins;
mod provisioners;

use crate::global::Site;
use crate::output::{Fields, Output, View, counted, note, print};
use anyhow::{Context, Result, bail, ensure};
use rackshare_api::view::{Lease, Node};
use rackshare_api::{Client, NodeState, Secret};
use rustix::fs::{FileType, Mode, fchmod, fstat};
use serde::Serialize;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub(super) struct Bmc {
    /// Without `/redfish/v1`, which clients add.
    url: String,
    user: String,
    password: Secret,
}

impl Bmc {
    pub(super) async fn fetch(client: &Client, lease: &str, rotate: bool) -> Result<Self> {
        let login = client.lease_bmc(lease, rotate).await?;
        Ok(Self { url: client.url().as_str().trim_end_matches('/').into(), user: login.user, password: login.password })
    }
}

impl View for Bmc {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        vec![("url", self.url.clone()), ("user", self.user.clone()), ("password", self.password.0.clone())]
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Format {
    /// JSON for `baremetal create`
    Ironic,
    /// A shell script that adds the machines with `maas`
    Maas,
    /// An inventory in YAML
    Ansible,
    /// For `ssh -F`, or an Include
    SshConfig,
}

#[derive(clap::Args, Debug)]
#[command(after_help = "\
Examples:
  rackshare lease export own --format ironic -o nodes.json && baremetal create nodes.json
  rackshare lease export own --format maas -o enlist.sh && sh enlist.sh PROFILE
  rackshare lease export run1 --format ansible -o hosts.yaml && ansible -i hosts.yaml all -m ping
  rackshare lease export run1 --format ssh-config -o run1.ssh && ssh -F run1.ssh n1")]
pub(crate) struct Export {
    /// Its name or id
    lease: String,
    /// The tool to write for
    #[arg(long)]
    format: Format,
    /// The file to write or replace, which only you can read [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For Ironic: a file on its conductors with the site's authority, or `false` to accept any certificate
    #[arg(long, value_name = "PATH|false")]
    verify_ca: Option<String>,
}

impl Export {
    pub(super) async fn run(self, client: &Client, site: &Site, out: Output) -> Result<()> {
        ensure!(self.verify_ca.is_none() || self.format == Format::Ironic, "--verify-ca is only for --format ironic");
        let lease = client.lease(&self.lease).await?;
        let nodes = held_nodes(client, &lease).await?;
        let bmc = async || Bmc::fetch(client, &lease.id.to_string(), false).await;
        if matches!(self.format, Format::Ironic | Format::Maas) && !lease.no_boot_service {
            note(
                "This lease has the site's boot service. To boot its nodes yourself, see `lease create --no-boot-service`.",
            );
        }
        if self.format == Format::Ironic && site.pin.is_some() && self.verify_ca.is_none() {
            note("The site's certificate is pinned here, so Ironic may not trust it; see --verify-ca.");
        }
        let (text, is_secret) = match self.format {
            Format::Ironic => (provisioners::ironic(&nodes, &bmc().await?, self.verify_ca.as_deref())?, true),
            Format::Maas => (provisioners::maas(&nodes, &bmc().await?)?, true),
            Format::Ansible if lease.no_boot_service => {
                (logins::ansible(site, &lease, &nodes, Some(&bmc().await?))?, true)
            }
            Format::Ansible => (logins::ansible(site, &lease, &nodes, None)?, false),
            Format::SshConfig => (logins::ssh_config(site, &lease, &nodes)?, false),
        };
        if let Some(path) = self.output {
            write_private(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
            let written = serde_json::json!({"name": lease.name, "file": path.to_string_lossy()});
            return out.say(&written, format_args!("Wrote {}.", path.display()));
        }
        if is_secret {
            keep_output_private().context("cannot make the output's file private; use --output")?;
        }
        if out.json && self.format != Format::Ironic {
            return out.either(&serde_json::json!({"name": lease.name, "content": text}), String::new);
        }
        print(text.as_bytes())
    }
}

async fn held_nodes(client: &Client, lease: &Lease) -> Result<Vec<Node>> {
    let is_held = |node: &Node| {
        let holder = node.status.as_ref().and_then(|status| status.lease.as_ref().zip(status.project.as_ref()));
        holder == Some((&lease.name, &lease.project)) && matches!(node.state, NodeState::Preparing | NodeState::Leased)
    };
    let mut nodes = Vec::new();
    for name in &lease.nodes {
        nodes.extend(Some(client.node(name).await?).filter(is_held));
    }
    match lease.nodes.len() - nodes.len() {
        _ if nodes.is_empty() => {
            bail!("the lease {} is {} and holds no node; `rackshare lease show` follows it", lease.name, lease.state)
        }
        0 => {}
        absent => note(format_args!("Left out {} that the lease has not been handed yet.", counted(absent, "node"))),
    }
    Ok(nodes)
}

/// A node's name as a host's, in which `@` and `+` mean other things or are refused.
fn host_name(node: &Node) -> String {
    node.name.replace(['@', '+'], "-")
}

/// The file appears whole, and only its owner can read it from its first byte on.
fn write_private(path: &Path, text: &str) -> Result<()> {
    // Renaming would put a file in the place of a device or a link.
    ensure!(path.symlink_metadata().ok().is_none_or(|existing| existing.is_file()), "it is not a plain file");
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

/// A shell's `> file` usually makes one that everybody can read.
fn keep_output_private() -> rustix::io::Result<()> {
    match FileType::from_raw_mode(fstat(std::io::stdout())?.st_mode) {
        FileType::RegularFile => fchmod(std::io::stdout(), Mode::RUSR | Mode::WUSR),
        _ => Ok(()),
    }
}

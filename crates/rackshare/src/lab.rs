//! `rackshare lab up`: a site whose nodes are virtual machines, enrolled through the API as real ones are.

use crate::config::Config;
use crate::serve::{self, Listeners};
use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rackshare_api::facts::Architecture;
use rackshare_api::request::{
    NewApproval, NewImage, NewSwitch, NicSpec, NodeImport, NodeSelection, NodeSpec, WarmPoolSetting,
};
use rackshare_api::view::{Node, Verdict};
use rackshare_api::{BootMode, Client, DiskKind, DiskState, NodeState, Secret};
use rackshare_lab::{DiskBus, Firmware, Lab, LabSpec, MAX_MACHINES, Machine};
use rackshare_provisioner::LegConfig;
use secrecy::ExposeSecret;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

const SWITCH: &str = "lab";
const WARM_POOL: &str = "lab";
const IMAGE: &str = "debian";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run it in the foreground, with machines node1… and a public image `debian`
    #[command(mut_arg("listen", |flag| flag.help("Any address but loopback gets HTTPS [default: a free port on 127.0.0.1]")))]
    Up(Up),
}

#[derive(clap::Args)]
pub(crate) struct Up {
    #[command(flatten)]
    site: serve::Flags,
    /// How many machines. Each takes 1 GiB while it is on
    #[arg(long, default_value_t = 2, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=MAX_MACHINES as u64))]
    nodes: usize,
    /// With `bios,uefi` the machines take turns [default: bios, or uefi with --tpm]
    #[arg(long, default_value = "bios", default_value_if("tpm", "true", "uefi"), hide_default_value = true)]
    #[arg(value_delimiter = ',', value_parser = one_of(FIRMWARE))]
    firmware: Vec<Firmware>,
    /// Keep this many free machines waiting in the boot stage
    #[arg(long, default_value_t = 0, value_name = "N")]
    warm: u32,
    /// Delay every power-on, as a real server's self-test does
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = rackshare_cli::parse_duration)]
    self_test: Duration,
    /// Give each machine a local disk of this many GiB
    #[arg(long, default_value_t = 0, value_name = "GB")]
    local_disk: u16,
    /// How local disks are attached
    #[arg(long, default_value = "virtio", value_parser = one_of(&[("virtio", DiskBus::Virtio), ("nvme", DiskBus::Nvme)]))]
    disk_bus: DiskBus,
    /// Give each machine a TPM 2.0, and approve how those with UEFI first boot
    #[arg(long)]
    tpm: bool,
    /// Keep each machine's RAM in a file, which outlasts a power cycle
    #[arg(long)]
    lasting_memory: bool,
    /// Enrol the last N machines by BMC address alone
    #[arg(long, default_value_t = 0, value_name = "N")]
    discover: usize,
}

const FIRMWARE: &[(&str, Firmware)] = &[
    ("bios", Firmware::Bios),
    ("uefi", Firmware::Uefi),
    ("secure-boot", Firmware::SecureBoot),
    ("aarch64", Firmware::Aarch64),
];

fn one_of<T: Copy + Send + Sync>(choices: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name))
        .map(|chosen| choices.iter().find(|(name, _)| *name == chosen).expect("clap has checked it").1)
}

fn bmc_only(machine: &Machine) -> NodeSpec {
    NodeSpec {
        name: machine.name.clone(),
        bmc: Some(format!("ipmi://{}", machine.bmc)),
        bmc_user: Some(machine.bmc_user.clone()),
        bmc_password: Some(Secret(machine.bmc_password.expose_secret().into())),
        ..NodeSpec::default()
    }
}

fn spec(machine: &Machine) -> NodeSpec {
    let boot_mode = if machine.firmware == Firmware::Bios { BootMode::Bios } else { BootMode::Uefi };
    let properties = [
        ("cpus", machine.cpus.into()),
        ("memory_gb", (machine.memory_mb / 1024).into()),
        ("firmware", boot_mode.to_string().into()),
    ];
    let (mac, port) = (Some(machine.mac.clone()), Some(machine.switch_port.clone()));
    NodeSpec {
        boot_mode: Some(boot_mode),
        nics: Some(vec![NicSpec { name: None, mac, switch: Some(SWITCH.into()), port }]),
        properties: properties.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        ..bmc_only(machine)
    }
}

/// One that the verifier has refused works as it should, and is for the user to look into.
fn is_broken(node: &Node) -> bool {
    node.state == NodeState::Quarantined && node.attestation.as_ref().is_none_or(|it| it.verdict != Verdict::Refused)
}

/// What an operator does for new hardware. A later change of firmware or stage is reviewed as on any site.
async fn approve_first_boots(client: &Client, lab: &Lab, maker: &Path) -> anyhow::Result<()> {
    client.add_makers(&tokio::fs::read_to_string(maker).await?).await?;
    for (name, firmware) in FIRMWARE.iter().filter(|(_, firmware)| *firmware != Firmware::Bios) {
        if let Some(machine) = lab.machines().iter().find(|machine| machine.firmware == *firmware) {
            let approval = NewApproval { node: machine.name.clone(), name: name.to_string(), ..NewApproval::default() };
            client.approve_boot(&approval).await?;
        }
    }
    Ok(())
}

async fn enrol(client: &Client, lab: &Lab, up: &Up) -> anyhow::Result<()> {
    match client.switches().await?.into_iter().find(|switch| switch.name == SWITCH) {
        Some(switch) => ensure!(
            switch.nodes <= lab.machines().len(),
            "this lab has {0} machines; start it with --nodes {0}",
            switch.nodes
        ),
        None => {
            let url = format!("ovs://{}?socket={}", lab.switch().bridge, lab.switch().socket.display());
            client
                .add_switch(&NewSwitch {
                    name: SWITCH.into(),
                    url,
                    vlans: Some("100-999".into()),
                    spare_ports: Some(lab.machines().iter().map(|machine| machine.switch_port.clone()).collect()),
                    ..Default::default()
                })
                .await?;
        }
    }
    let (described, unknown) = lab.machines().split_at(lab.machines().len() - up.discover);
    let specs = described.iter().map(spec).chain(unknown.iter().map(bmc_only)).collect();
    client.import_nodes(&NodeImport { nodes: specs, dry_run: false }).await?;
    client.set_warm_pool(WARM_POOL, &WarmPoolSetting { nodes: up.warm, filter: None }).await?;
    // The machines of an earlier run have lost their power since.
    for node in client.nodes(None).await?.iter().filter(|node| node.warm) {
        client.clean_node(&node.name, false).await?;
    }
    let nodes: Vec<_> = lab.machines().iter().map(|machine| machine.name.clone()).collect();
    client.enable_nodes(&NodeSelection { nodes: nodes.clone(), ..NodeSelection::default() }).await?;
    for name in nodes {
        let mut follower = client.follow_node(&name);
        loop {
            match follower.next().await? {
                node if node.state == NodeState::Cleaning => {}
                node if is_broken(&node) => {
                    bail!("{name} does not work: {}", node.quarantine.unwrap_or_default())
                }
                _ => break,
            }
        }
    }
    Ok(())
}

/// Leases of an earlier run may have the others.
async fn await_warmth(client: &Client, wanted: u32) -> anyhow::Result<()> {
    loop {
        let nodes = client.nodes(None).await?;
        if let Some(node) = nodes.iter().find(|node| is_broken(node) && wanted > 0) {
            bail!("{} does not work: {}", node.name, node.quarantine.as_deref().unwrap_or_default());
        }
        let idle = nodes.iter().filter(|node| matches!(node.state, NodeState::Free | NodeState::Cleaning));
        if nodes.iter().filter(|node| node.warm).count() >= idle.count().min(wanted as usize) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn publish(client: &Client, image: &Path) -> anyhow::Result<()> {
    let published = client.disks(DiskKind::Image).await?;
    if !published.iter().any(|image| image.name == IMAGE && image.public && image.state == DiskState::Ready) {
        let file = tokio::fs::File::open(image).await?;
        let bytes = file.metadata().await?.len();
        client.import_image(&NewImage { name: IMAGE.into(), public: true, ..NewImage::default() }, file, bytes).await?;
    }
    Ok(())
}

pub(crate) fn run(Command::Up(up): &Command) -> anyhow::Result<()> {
    let mut config = Config::read(up.site.config.as_deref())?;
    ensure!(!config.external_provisioner, "nothing outside can reach the lab's switch, so it runs its own provisioner");
    config.site.boot_timeout = config.site.boot_timeout.saturating_add(up.self_test.try_into()?);
    ensure!(up.discover <= up.nodes, "--discover {} is more than the {} machines of --nodes", up.discover, up.nodes);
    let hardware = LabSpec {
        dir: up.site.data.join("lab"),
        firmware: up.firmware.iter().copied().cycle().take(up.nodes).collect(),
        self_test: up.self_test,
        disk_gb: up.local_disk,
        disk_bus: up.disk_bus,
        tpm: up.tpm,
        lasting_memory: up.lasting_memory,
    };
    rackshare_lab::check_requirements()?;
    rackshare_lab::check_options(&hardware)?;
    let needs_shim =
        up.tpm || hardware.firmware.iter().any(|it| matches!(it, Firmware::SecureBoot | Firmware::Aarch64));
    if needs_shim && config.provisioner.ipxe_dir == rackshare_provisioner::Config::default().ipxe_dir {
        config.provisioner.ipxe_dir = rackshare_lab::debian_loaders()?;
    }
    let image = rackshare_lab::debian_image()?;
    if config.provisioner.stage.is_none() && !config.provisioner.without_stage {
        for firmware in &up.firmware {
            let architecture =
                if *firmware == Firmware::Aarch64 { Architecture::Aarch64 } else { Architecture::X86_64 };
            config.provisioner.stage = Some(rackshare_stage_build::cached(architecture)?);
        }
    }
    let mut listeners = Listeners::bind(&up.site, &config, 0)?;
    rackshare_lab::isolate()?;
    listeners.inner = Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);

    let lab = Lab::start(&hardware)?;
    config.provisioner.leg =
        Some(LegConfig::Ovs { bridge: lab.switch().bridge.clone(), socket: Some(lab.switch().socket.clone()) });
    let prepare = async |client: Client| {
        tracing::info!(
            "{} machines, {}",
            up.nodes,
            if lab.uses_kvm() { "on KVM" } else { "emulated: KVM does not work here" }
        );
        let (enrolled, published) = tokio::join!(enrol(&client, &lab, up), publish(&client, &image));
        enrolled.context("cannot enrol the machines").and(published.context("cannot import the image"))?;
        if up.tpm && client.makers().await?.is_empty() {
            approve_first_boots(&client, &lab, &hardware.tpm_maker())
                .await
                .context("cannot approve the first boots")?;
        }
        await_warmth(&client, up.warm).await
    };
    crate::daemon::run(async |stop| serve::serve(&up.site, config, listeners, stop, prepare).await)
}

//! `lease create`: from flags to the parts of a lease.

use crate::seed::{SeedFiles, read_exactly};
use crate::values::{BadValue, When, parse_seconds, parse_setting};
use anyhow::Result;
use clap::ArgGroup;
use jiff::Timestamp;
use rackshare_api::request::{NetworkLink, NewLease, NodeGroup, ResourcePart, VlanPart};
use rackshare_api::{ADDRESS, Credits, InstallTarget, Secret};
use std::path::PathBuf;

const NODES: &str = "Nodes";
const OTHER_PARTS: &str = "Other parts";
const TIME: &str = "Time";
const BORROWING: &str = "Borrowing";
const ATTESTATION: &str = "Attestation";
const HAND_OVER: &str = "At the hand-over";

#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("which").args(["nodes", "node", "like"]))]
#[command(group = ArgGroup::new("part").required(true).multiple(true)
    .args(["nodes", "node", "like", "group", "vlan", "addresses", "address", "resource"]))]
#[command(group = ArgGroup::new("counted").args(["max_nodes", "filter", "same"]).multiple(true)
    .requires("nodes").conflicts_with_all(["node", "like"]))]
#[command(group = ArgGroup::new("until").required(true), group = ArgGroup::new("disk").multiple(true))]
#[command(group = ArgGroup::new("seed").args(["ssh_key", "user_data"]).multiple(true).requires("disk"))]
#[command(after_help = "\
A time is now, +2h, '2027-03-01 09:00' in your time zone, or RFC 3339. A duration is like 90m, 4h or 7d.

Examples:
  rackshare lease create run1 --nodes 2 --for 4h --image debian --wait
  rackshare lease create big --nodes 4 --same model --start earliest --for 7d
  rackshare lease create mine --node n1 n2 --start '2027-03-01 09:00' --for 8h
  rackshare lease create again --like run1 --for 4h
  rackshare lease create mixed --group '1: gpu' --group '4-8 same rack' --for 1d
  rackshare lease create net --nodes 2 --vlan data --network data --for 1d
  rackshare lease create own --nodes 2 --no-boot-service --network pxe --for 7d
  rackshare lease create more --nodes 8 --for 4h --max-price 2.5 --recallable --dry-run
  rackshare lease create safe --nodes 2 --for 1d --image sealed --disk-key key.txt --cut-off
  rackshare lease create door --addresses 1 --for 30d")]
pub(crate) struct Create {
    /// A name for the lease
    name: String,
    /// A note of your own; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    label: Vec<(String, String)>,
    /// Snapshot each node's volume at the end, once the node has shut down
    #[arg(long)]
    snapshot: bool,
    /// Return when everything is handed over and, with an image or a volume, SSH answers
    #[arg(long)]
    pub(super) wait: bool,

    /// This many nodes, chosen by the site
    #[arg(long, value_name = "N", help_heading = NODES)]
    nodes: Option<u32>,
    /// And more if they are free, up to this many in all
    #[arg(long, value_name = "N", help_heading = NODES)]
    max_nodes: Option<u32>,
    /// Choose among the nodes that match, like 'cpus >= 32 and gpu = "A100"'
    #[arg(long, value_name = "EXPR", help_heading = NODES)]
    filter: Option<String>,
    /// Nodes that are alike in this property, like model
    #[arg(long, value_name = "PROPERTY", help_heading = NODES)]
    same: Option<String>,
    /// These very nodes
    #[arg(long, num_args = 1.., value_delimiter = ',', help_heading = NODES)]
    node: Vec<String>,
    /// The very nodes of an earlier lease, ended or not
    #[arg(long, value_name = "LEASE", help_heading = NODES)]
    like: Option<String>,
    /// A further group of nodes: 'COUNT[-MAX][ same PROPERTY][: FILTER]'; may be repeated
    #[arg(long, value_parser = parse_group, help_heading = NODES)]
    group: Vec<NodeGroup>,

    /// A VLAN, any or that one, as a network of this name for the lease's time; may be repeated
    #[arg(long, value_name = "NETWORK[=ID]", value_parser = parse_vlan, help_heading = OTHER_PARTS)]
    vlan: Vec<VlanPart>,
    /// This many public addresses
    #[arg(long, value_name = "N", help_heading = OTHER_PARTS)]
    addresses: Option<u32>,
    /// This very public address; may be repeated
    #[arg(long, value_name = "IP", value_delimiter = ',', help_heading = OTHER_PARTS)]
    address: Vec<String>,
    /// Resources of another kind: KIND, KIND=COUNT[-MAX] or KIND:NAME[,NAME]; may be repeated
    #[arg(long, value_parser = parse_resource, help_heading = OTHER_PARTS)]
    resource: Vec<ResourcePart>,

    /// When it starts; `earliest` is the first time at which it fits
    #[arg(long, value_name = "TIME|earliest", default_value = "now", value_parser = parse_start, help_heading = TIME)]
    start: Start,
    /// When it ends
    #[arg(long, group = "until", value_name = "TIME", help_heading = TIME)]
    end: Option<When>,
    /// How long it lasts
    #[arg(long = "for", group = "until", value_name = "DURATION", value_parser = parse_seconds, help_heading = TIME)]
    duration: Option<u32>,

    /// Boot each node from a volume of its own, cloned from this image
    #[arg(long, group = "disk", help_heading = HAND_OVER)]
    image: Option<String>,
    /// Boot the first node from this volume instead; repeat it for the next
    #[arg(long, group = "disk", value_delimiter = ',', help_heading = HAND_OVER)]
    volume: Vec<String>,
    /// Copy the system to a local disk, and run from that
    #[arg(long, value_name = "WHERE", value_parser = crate::values::one_of::<InstallTarget>(InstallTarget::WORDS), requires = "disk", help_heading = HAND_OVER)]
    install: Option<InstallTarget>,
    /// Give every node this volume as a further disk, read-only; may be repeated
    #[arg(long, value_name = "VOLUME", requires = "disk", value_delimiter = ',', help_heading = HAND_OVER)]
    data: Vec<String>,
    /// Put each node on this network, tagged unless it is NAME:native; may be repeated
    #[arg(long, value_name = "NAME[:native]", value_parser = parse_link, help_heading = HAND_OVER)]
    network: Vec<LinkChoice>,
    /// Boot the nodes yourself: they get no DHCP or disks from the site, and the first --network is their native one
    #[arg(long, requires = "network", conflicts_with = "disk", help_heading = HAND_OVER)]
    no_boot_service: bool,
    /// A BIOS setting for each node, from those that `node show` lists; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting, help_heading = HAND_OVER)]
    bios: Vec<(String, String)>,
    #[command(flatten, next_help_heading = HAND_OVER)]
    seed: SeedFiles,

    /// Take only attestable nodes, and verify every start of an image's or volume's kernel; implied by all below
    #[arg(long, help_heading = ATTESTATION)]
    attest: bool,
    /// Text that each node gets once it has proved its boot
    #[arg(long, value_name = "FILE", help_heading = ATTESTATION)]
    payload: Option<PathBuf>,
    /// The passphrase of the encrypted image or volumes: the file's exact bytes, in UTF-8
    #[arg(long, value_name = "FILE", help_heading = ATTESTATION)]
    disk_key: Option<PathBuf>,
    /// The nodes reach their disks and each other through WireGuard
    #[arg(long, help_heading = ATTESTATION)]
    wireguard: bool,
    /// Raise an alarm when a node runs a program that is not its image's; implies --wireguard
    #[arg(long, help_heading = ATTESTATION)]
    watch: bool,
    /// Further programs that may run, as sha256sum lists them; implies --watch
    #[arg(long, value_name = "FILE", help_heading = ATTESTATION)]
    allow: Option<PathBuf>,
    /// Shut a node's ports on an alarm, until you start it anew; implies --watch
    #[arg(long, help_heading = ATTESTATION)]
    cut_off: bool,
    /// Take attestable nodes without waiting for them to prove their boot, unless their lender requires that
    #[arg(long, conflicts_with_all = ["attest", "payload", "disk_key", "wireguard", "watch", "allow", "cut_off"], help_heading = ATTESTATION)]
    no_attest: bool,

    /// Accept nodes that cost up to this many credits an hour each; the cheapest are taken first
    #[arg(long, value_name = "PRICE", help_heading = BORROWING)]
    max_price: Option<Credits>,
    /// Refuse if all of it would cost more than this, such as a quote's cost
    #[arg(long, value_name = "AMOUNT", help_heading = BORROWING)]
    max_cost: Option<Credits>,
    /// Accept nodes that their lender can take back, with notice
    #[arg(long, help_heading = BORROWING)]
    recallable: bool,
    /// Take the nodes under this emergency right; the lease starts when its notice is over
    #[arg(long, value_name = "RIGHT", requires = "nodes", help_heading = BORROWING)]
    emergency: Option<String>,
    /// Book nothing, and show a quote: the nodes, the cost and the terms
    #[arg(long, visible_alias = "quote", conflicts_with = "wait", help_heading = BORROWING)]
    pub(super) dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    At(When),
    Earliest,
}

fn parse_start(text: &str) -> Result<Start, BadValue> {
    if text.trim().eq_ignore_ascii_case("earliest") { Ok(Start::Earliest) } else { text.parse().map(Start::At) }
}

/// `4` or `4-8`.
fn count_and_max(text: &str) -> Option<(Option<u32>, Option<u32>)> {
    let (count, max) = text.split_once('-').map_or((text, None), |(count, max)| (count, Some(max)));
    Some((Some(count.parse().ok()?), max.map(str::parse).transpose().ok()?))
}

fn parse_group(text: &str) -> Result<NodeGroup, &'static str> {
    const FORM: &str = "write a group like '2', '2: cpus >= 32' or '4-8 same model: not gpu'";
    let (head, filter) = text.split_once(':').map_or((text, None), |(head, filter)| (head, Some(filter.trim().into())));
    let (size, same) = match head.split_whitespace().collect::<Vec<_>>()[..] {
        [size] => (size, None),
        [size, "same", property] => (size, Some(property.into())),
        _ => return Err(FORM),
    };
    let (count, max) = count_and_max(size).ok_or(FORM)?;
    Ok(NodeGroup { count, max, filter, same, ..NodeGroup::default() })
}

fn parse_vlan(text: &str) -> Result<VlanPart, &'static str> {
    const FORM: &str = "name its network, like data for any VLAN or data=120 for that one";
    let (network, id) = text.split_once('=').map_or((text, None), |(network, id)| (network, Some(id)));
    // A bare number is surely meant as the VLAN, and would get any other.
    if id.is_none() && network.parse::<u16>().is_ok() {
        return Err(FORM);
    }
    Ok(VlanPart { network: network.into(), vlan: id.map(str::parse).transpose().map_err(|_| FORM)? })
}

fn parse_resource(text: &str) -> Result<ResourcePart, &'static str> {
    if let Some((kind, names)) = text.split_once(':') {
        let names = names.split(',').map(Into::into).collect();
        return Ok(ResourcePart { kind: kind.into(), names, ..ResourcePart::default() });
    }
    let (kind, size) = text.split_once('=').unwrap_or((text, "1"));
    let (count, max) =
        count_and_max(size).ok_or("write it like licence, licence=2 or, by name, licence:seat1,seat2")?;
    Ok(ResourcePart { kind: kind.into(), count, max, names: Vec::new() })
}

/// A network, and whether it is tagged if that was said.
type LinkChoice = (String, Option<bool>);

fn parse_link(text: &str) -> Result<LinkChoice, &'static str> {
    match text.split_once(':') {
        None => Ok((text.into(), None)),
        Some((network, mode @ ("tagged" | "native"))) => Ok((network.into(), Some(mode == "tagged"))),
        _ => Err("write it like data, data:tagged or data:native"),
    }
}

impl Create {
    pub(super) fn request(self) -> Result<NewLease> {
        let now = Timestamp::now();
        let Self { nodes: count, max_nodes: max, filter, same, node: names, like, .. } = self;
        let first = Some(NodeGroup { count, max, filter, same, names, like }).filter(|it| *it != NodeGroup::default());
        let address = |count, names| ResourcePart { kind: ADDRESS.into(), count, max: None, names };
        let named = (!self.address.is_empty()).then(|| address(None, self.address));
        let counted = self.addresses.map(|count| address(Some(count), Vec::new()));
        let link = |(index, (network, tagged)): (usize, LinkChoice)| NetworkLink {
            network,
            tagged: tagged.unwrap_or(index > 0 || !self.no_boot_service),
        };
        Ok(NewLease {
            name: self.name,
            project: None,
            start: match self.start {
                Start::At(when) => when.unless_now(now)?,
                Start::Earliest => None,
            },
            earliest: self.start == Start::Earliest,
            end: self.end.map(|end| end.resolve(now)).transpose()?,
            duration_s: self.duration,
            nodes: first.into_iter().chain(self.group).collect(),
            vlans: self.vlan,
            resources: named.into_iter().chain(counted).chain(self.resource).collect(),
            ssh_keys: self.seed.ssh_keys(self.image.is_some())?,
            user_data: self.seed.user_data()?,
            image: self.image,
            install: self.install,
            volumes: self.volume,
            data: self.data,
            networks: self.network.into_iter().enumerate().map(link).collect(),
            no_boot_service: self.no_boot_service,
            bios: self.bios.into_iter().collect(),
            snapshot: self.snapshot,
            labels: self.label.into_iter().collect(),
            attest: (self.attest || self.no_attest).then_some(self.attest),
            payload: self.payload.as_deref().map(read_exactly).transpose()?.map(Secret),
            disk_key: self.disk_key.as_deref().map(read_exactly).transpose()?.map(Secret),
            wireguard: self.wireguard,
            watch: self.watch,
            allow: self.allow.as_deref().map(read_exactly).transpose()?,
            cut_off: self.cut_off,
            max_price: self.max_price,
            max_cost: self.max_cost,
            recallable: self.recallable,
            emergency: self.emergency,
            dry_run: self.dry_run,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups() {
        let group = parse_group(r#"4-8 same gpu.model: mac = "a:b""#).unwrap();
        assert_eq!((group.count, group.max), (Some(4), Some(8)));
        assert_eq!((group.same.as_deref(), group.filter.as_deref()), (Some("gpu.model"), Some(r#"mac = "a:b""#)));
        assert_eq!(parse_group("2"), Ok(NodeGroup { count: Some(2), ..NodeGroup::default() }));
        for text in ["", "gpu", "2 gpu", "2-", "-2", "2 same", "2 same a b"] {
            assert!(parse_group(text).is_err(), "{text}");
        }
    }

    #[test]
    fn other_parts() {
        assert_eq!(parse_vlan("data=120"), Ok(VlanPart { network: "data".into(), vlan: Some(120) }));
        assert!(parse_vlan("120").is_err() && parse_vlan("data=many").is_err());
        assert_eq!(parse_resource("scope").unwrap().count, Some(1));
        assert_eq!(parse_resource("scope=2-3").unwrap().max, Some(3));
        assert_eq!(parse_resource("scope:a,b").unwrap().names, ["a", "b"]);
        assert!(parse_resource("scope=a").is_err());
        assert_eq!(["data", "data:native"].map(|text| parse_link(text).unwrap().1), [None, Some(false)]);
        assert!(parse_link("data:plain").is_err());
    }
}

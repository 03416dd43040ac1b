//! A kernel's modules, by the indexes that `depmod` writes.

use crate::reader::{Failure, lacking};
use crate::text::{after_each, matches_glob};
use crate::unpack::unpack;
use rackshare_filesystems::confined::Outbox;
use rackshare_filesystems::{Fault, Tree};
use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;

/// The seed is one more SCSI disk. Its file system is mounted after the root, which has the modules for that.
const REQUIRED: [&str; 2] = ["iscsi_tcp", "sd_mod"];
/// For iSCSI's digests. Older kernels ask for it by name, and newer ones have no such module.
const CHECKSUM: &str = "crc32c";
/// An encrypted disk is a loop device on dm-crypt. There is no `modprobe` yet, so `xts(aes)` needs its parts named.
const FOR_LUKS: [&str; 4] = ["ecb", "xts", "dm_crypt", "loop"];
/// Kernels differ in what they call it.
const PLAIN_AES: [&str; 2] = ["aes_generic", "aes"];
/// Taken where the image has them: AES in the processor's own instructions, and what puts `xts(aes)` together.
const AIDS_FOR_LUKS: [&str; 4] = ["cryptomgr", "aesni_intel", "aes_ce_blk", "aes_neon_bs"];
/// Drivers that leave their Ethernet ports to another module, which they ask `modprobe` for.
const COMPANIONS: [(&str, &str); 1] = [("mlx4_core", "mlx4_en")];
/// The Ethernet drivers that are outside `ethernet/` and `usb/`, and how their devices' modaliases start.
const PARAVIRTUAL: [(&str, &str); 4] =
    [("virtio_net", "virtio:"), ("xen_netfront", "xen:"), ("hv_netvsc", "vmbus:"), ("vmxnet3", "pci:v000015AD")];

const MAX_INDEX_BYTES: u64 = 16 << 20;
const MAX_FILE_BYTES: u64 = 128 << 20;
const MAX_MODULES: usize = 256;

pub(crate) struct Modules<'t> {
    root: &'t Tree,
    version: String,
    /// By name: its path, a colon, and the paths of all that it needs.
    loadable: HashMap<String, String>,
    /// By name: the path that it would have.
    built_in: HashMap<String, String>,
    aliases: String,
    soft_dependencies: String,
}

/// `kernel/drivers/net/xen-netfront.ko.xz` is `xen_netfront`.
fn name_of(path: &str) -> String {
    let file = path.rsplit_once('/').map_or(path, |(_, file)| file);
    file.split_once('.').map_or(file, |(name, _)| name).replace('-', "_")
}

fn path_in(line: &str) -> &str {
    line.split_once(':').map_or(line, |(path, _)| path)
}

/// Nothing says what a vendor's own module drives, so it may be one.
fn is_nic_driver(name: &str, line: &str) -> bool {
    match path_in(line).strip_prefix("kernel/") {
        Some(path) => {
            path.starts_with("drivers/net/ethernet/")
                || path.starts_with("drivers/net/usb/")
                || PARAVIRTUAL.iter().any(|(driver, _)| *driver == name)
        }
        None => true,
    }
}

impl<'t> Modules<'t> {
    pub(crate) fn read(root: &'t Tree, version: &str) -> Result<Self, Fault> {
        let index = |name| {
            root.text(&format!("/lib/modules/{version}/modules.{name}"), MAX_INDEX_BYTES).map(Option::unwrap_or_default)
        };
        let by_name = |text: String| text.lines().map(|line| (name_of(path_in(line)), line.to_owned())).collect();
        Ok(Self {
            root,
            version: version.to_owned(),
            loadable: by_name(index("dep")?),
            built_in: by_name(index("builtin")?),
            aliases: index("alias")?,
            soft_dependencies: index("softdep")?,
        })
    }

    pub(crate) fn nic_drivers(&self) -> BTreeSet<String> {
        let all = self.loadable.iter().chain(&self.built_in);
        all.filter(|(name, line)| is_nic_driver(name, line)).map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn lacks(&self) -> Vec<String> {
        if self.loadable.is_empty() && self.built_in.is_empty() {
            return vec![format!("its kernel's modules (there is no /lib/modules/{}/modules.dep)", self.version)];
        }
        let mut lacks = self.missing(&REQUIRED);
        if !self.loadable.iter().chain(&self.built_in).any(|(name, line)| is_nic_driver(name, line)) {
            lacks.push("an Ethernet driver".into());
        }
        lacks
    }

    fn has(&self, name: &str) -> bool {
        self.loadable.contains_key(name) || self.built_in.contains_key(name)
    }

    fn missing(&self, names: &[&str]) -> Vec<String> {
        names.iter().filter(|name| !self.has(name)).map(|name| format!("the module {name}")).collect()
    }

    /// The modules for an encrypted disk and an encrypted network, or what is lacking.
    pub(crate) fn for_encryption(&self, luks: bool, wireguard: bool) -> Result<Vec<&str>, Vec<String>> {
        let mut modules = Vec::new();
        if luks {
            modules.extend(AIDS_FOR_LUKS.into_iter().filter(|name| self.has(name)));
            modules.push(PLAIN_AES.into_iter().find(|name| self.has(name)).unwrap_or(PLAIN_AES[0]));
            modules.extend(FOR_LUKS);
        }
        modules.extend(wireguard.then_some("wireguard"));
        let lacks = self.missing(&modules);
        // The name of one that is built in would be taken for an alias of others.
        modules.retain(|&name| self.loadable.contains_key(name));
        if lacks.is_empty() { Ok(modules) } else { Err(lacks) }
    }

    /// The modules for these devices, or what is lacking.
    pub(crate) fn for_nic(&self, modaliases: &[String]) -> Result<Vec<&str>, String> {
        let mut modules: Vec<_> = modaliases.iter().flat_map(|modalias| self.by_alias(modalias)).collect();
        modules.extend(
            COMPANIONS.iter().filter(|(core, _)| modules.contains(core)).map(|(_, ports)| *ports).collect::<Vec<_>>(),
        );
        let is_loadable =
            modules.iter().any(|&name| self.loadable.get(name).is_some_and(|line| is_nic_driver(name, line)));
        // No index says which devices a built-in driver takes.
        let may_be_built_in = self.built_in.iter().filter(|(name, path)| is_nic_driver(name, path)).any(|(name, _)| {
            let bus = PARAVIRTUAL.iter().find(|(driver, _)| driver == name).map_or("", |(_, bus)| bus);
            modaliases.iter().any(|modalias| modalias.starts_with(bus))
        });
        match modaliases.first() {
            Some(nic) if !is_loadable && !may_be_built_in => {
                Err(format!("a driver for the node's network card ({nic}) in its kernel {}", self.version))
            }
            _ => Ok(modules),
        }
    }

    fn by_alias(&self, alias: &str) -> Vec<&str> {
        let pairs = self.aliases.lines().filter_map(|line| line.strip_prefix("alias ")?.rsplit_once(' '));
        pairs.filter(|(pattern, _)| matches_glob(pattern, alias)).map(|(_, name)| name).collect()
    }

    /// Adds a module, or all that have that alias, after what each needs.
    fn add(&self, wanted: &str, seen: &mut BTreeSet<String>, order: &mut Vec<String>) {
        let name = wanted.replace('-', "_");
        if seen.len() > 4 * MAX_MODULES || !seen.insert(name.clone()) {
            return;
        }
        let Some(line) = self.loadable.get(&name) else {
            return self.by_alias(wanted).into_iter().for_each(|name| self.add(name, seen, order));
        };
        let needed = line.split_once(':').unwrap_or_default().1.split_whitespace().rev().map(name_of);
        for before in needed.chain(self.soft(&name, "pre:")) {
            self.add(&before, seen, order);
        }
        order.push(name.clone());
        for after in self.soft(&name, "post:") {
            self.add(&after, seen, order);
        }
    }

    /// From lines like `softdep ext4 pre: crc32c post: other`.
    fn soft(&self, name: &str, when: &str) -> Vec<String> {
        let lines = self.soft_dependencies.lines().filter_map(|line| line.strip_prefix("softdep ")?.split_once(' '));
        let own = lines.filter(|(module, _)| module.replace('-', "_") == name);
        let lists = own.map(|(_, words)| words.split_whitespace().skip_while(|word| *word != when).skip(1));
        lists.flat_map(|list| list.take_while(|word| !word.ends_with(':'))).map(str::to_owned).collect()
    }

    /// Sends the drivers and iSCSI's modules in load order, then the firmware that they ask for. Returns both's names.
    pub(crate) fn send(&self, drivers: &[&str], outbox: &mut Outbox) -> Result<(Vec<String>, Vec<String>), Failure> {
        let (mut seen, mut order) = (BTreeSet::new(), Vec::new());
        for wanted in drivers.iter().chain(&[CHECKSUM]).chain(&REQUIRED) {
            self.add(wanted, &mut seen, &mut order);
        }
        if order.len() > MAX_MODULES || seen.len() > 4 * MAX_MODULES {
            return Err(Fault::unsupported("the kernel", format!("more than {MAX_MODULES} modules to load")).into());
        }
        let mut asked_for = BTreeSet::new();
        for name in &order {
            let path = format!("/lib/modules/{}/{}", self.version, path_in(&self.loadable[name]));
            let file = self.root.open(&path, MAX_FILE_BYTES)?.ok_or_else(|| lacking(&[format!("the file {path}")]))?;
            let module = unpack(&path, file.into_bytes()?, MAX_FILE_BYTES)?;
            asked_for.extend(firmware_of(&module).map(str::to_owned));
            outbox.send(&module);
        }
        let mut firmware = Vec::new();
        for path in asked_for {
            // A driver names the files of all its cards, and most cards need none.
            if let Some(bytes) = self.firmware(&path)? {
                outbox.send(&bytes);
                firmware.push(path);
            }
        }
        Ok((order, firmware))
    }

    /// In the order that the kernel searches.
    fn firmware(&self, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        for suffix in ["", ".zst", ".xz"] {
            for directory in [&format!("updates/{}", self.version), "updates", &self.version, "."] {
                let path = format!("/lib/firmware/{directory}/{name}{suffix}");
                if let Some(file) = self.root.open(&path, MAX_FILE_BYTES)? {
                    let bytes = file.into_bytes()?;
                    return if suffix.is_empty() { Ok(bytes) } else { unpack(&path, bytes, MAX_FILE_BYTES) }.map(Some);
                }
            }
        }
        Ok(None)
    }
}

/// Its `.modinfo` section is a run of `key=value` strings.
fn firmware_of(module: &[u8]) -> impl Iterator<Item = &str> {
    let values = after_each(module, b"firmware=").filter_map(|value| CStr::from_bytes_until_nul(value).ok());
    values.filter_map(|value| value.to_str().ok()).filter(|path| crate::is_path_below(path))
}

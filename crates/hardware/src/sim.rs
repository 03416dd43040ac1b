//! `sim://` switches and BMCs. They live in this process, outlast it in a file, and can be told to misbehave.

use crate::{Bmc, Console, DeviceError, Patience, Ports, Result, Switch};
use async_trait::async_trait;
use rackshare_core::model::{BiosSettings, BmcReport, BootDevice, HardwareHealth, Neighbours, PortState, PowerState};
use rackshare_core::{NodeId, PortName, SwitchId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

const PATIENCE: Patience = Patience { timeout: Duration::from_secs(2), deadline: Duration::from_secs(3) };
/// When a stalled device makes a change: after its caller gave up, and just within the deadline.
const LATE: Duration = Duration::from_millis(2900);

/// A simulated node's BIOS settings as it comes. Each takes any value.
const BIOS: [(&str, &str); 4] =
    [("HyperThreading", "Enabled"), ("SecureBoot", "Enabled"), ("Sriov", "Disabled"), ("Virtualization", "Enabled")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Device {
    Switch(SwitchId),
    Bmc(NodeId),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults {
    pub delay: Duration,
    pub fail: bool,
    /// Acknowledge changes without making them.
    pub ignore: bool,
    /// Never answer a change, and make it late. Readings are answered, and so are misleading. With `ignore`, the
    /// change is acknowledged at once, and still made late.
    pub stall: bool,
}

/// A line of the file. The last about each thing holds.
#[derive(Clone, Serialize, Deserialize)]
enum Fact {
    Port(SwitchId, PortName, PortState),
    Heard(SwitchId, PortName, Neighbours),
    Power(NodeId, PowerState),
    BootDevice(NodeId, BootDevice),
    /// In force, and waiting for the next power-on. Both are changes from [`BIOS`].
    Bios(NodeId, BiosSettings, BiosSettings),
    BiosWaits(NodeId, BiosSettings),
    Faults(Device, Faults),
}

#[derive(Default)]
struct World {
    ports: BTreeMap<(SwitchId, PortName), PortState>,
    heard: BTreeMap<(SwitchId, PortName), Neighbours>,
    power: BTreeMap<NodeId, watch::Sender<PowerState>>,
    boot_devices: BTreeMap<NodeId, BootDevice>,
    bios: BTreeMap<NodeId, (BiosSettings, BiosSettings)>,
    faults: BTreeMap<Device, Faults>,
    journal: Option<Journal>,
}

struct Journal {
    path: PathBuf,
    file: File,
    appended: usize,
}

fn lines(facts: impl Iterator<Item = Fact>) -> String {
    facts.map(|fact| serde_json::to_string(&fact).expect("facts are plain data") + "\n").collect()
}

impl World {
    fn power(&mut self, node: NodeId) -> &watch::Sender<PowerState> {
        self.power.entry(node).or_insert_with(|| watch::Sender::new(PowerState::Off))
    }

    fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::Port(switch, port, state) => drop(self.ports.insert((switch, port), state)),
            Fact::Heard(switch, port, heard) => drop(self.heard.insert((switch, port), heard)),
            Fact::Power(node, state) => drop(self.power(node).send_replace(state)),
            Fact::BootDevice(node, device) => drop(self.boot_devices.insert(node, device)),
            Fact::Bios(node, in_force, waiting) => drop(self.bios.insert(node, (in_force, waiting))),
            Fact::BiosWaits(node, settings) => self.bios.entry(node).or_default().1.extend(settings),
            Fact::Faults(device, faults) => drop(self.faults.insert(device, faults)),
        }
    }

    fn compact(&mut self, path: PathBuf) -> std::io::Result<()> {
        let ports = self.ports.iter().map(|((switch, port), state)| Fact::Port(*switch, port.clone(), state.clone()));
        let heard = self.heard.iter().map(|((switch, port), heard)| Fact::Heard(*switch, port.clone(), heard.clone()));
        let power = self.power.iter().map(|(node, state)| Fact::Power(*node, *state.borrow()));
        let faults = self.faults.iter().map(|(device, faults)| Fact::Faults(*device, *faults));
        let devices = self.boot_devices.iter().map(|(node, device)| Fact::BootDevice(*node, *device));
        let bios = self.bios.iter().map(|(node, (now, next))| Fact::Bios(*node, now.clone(), next.clone()));
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(lines(ports.chain(heard).chain(power).chain(devices).chain(bios).chain(faults)).as_bytes())?;
        std::fs::rename(draft, &path)?;
        self.journal = Some(Journal { path, file, appended: 0 });
        Ok(())
    }

    fn bios(&self, node: NodeId) -> BiosSettings {
        let changed = self.bios.get(&node).map(|(in_force, _)| in_force.clone()).unwrap_or_default();
        BIOS.into_iter().map(|(name, value)| (name.into(), value.into())).chain(changed).collect()
    }

    /// The firmware takes the settings that wait as it starts.
    fn bios_taken_by(&mut self, fact: &Fact) -> Option<Fact> {
        let &Fact::Power(node, PowerState::On) = fact else { return None };
        let (_, waiting) = self.bios.get(&node).filter(|(_, waiting)| !waiting.is_empty())?.clone();
        let starts = *self.power(node).borrow() == PowerState::Off;
        starts.then(|| Fact::Bios(node, self.bios(node).into_iter().chain(waiting).collect(), BiosSettings::new()))
    }

    /// Nothing is synced: what a power cut loses is drift, which the site repairs.
    fn change(&mut self, mut facts: Vec<Fact>) {
        facts.extend(facts.first().and_then(|fact| self.bios_taken_by(fact)));
        facts.iter().for_each(|fact| self.learn(fact.clone()));
        let Some(journal) = &mut self.journal else { return };
        journal.appended += facts.len();
        let saved = if journal.appended > 10_000 + self.ports.len() + self.power.len() {
            let path = journal.path.clone();
            self.compact(path)
        } else {
            journal.file.write_all(lines(facts.into_iter()).as_bytes())
        };
        if let Err(error) = saved {
            tracing::warn!("the simulated hardware's state was not saved: {error}");
        }
    }
}

/// All of a site's simulated hardware. The default is kept in memory only.
#[derive(Clone, Default)]
pub struct Simulator(Arc<Mutex<World>>);

impl Simulator {
    pub fn open(path: &Path) -> std::io::Result<Self> {
        let mut world = World::default();
        if path.try_exists()? {
            // A crash can tear a line.
            let text = std::fs::read(path)?;
            text.split(|byte| *byte == b'\n')
                .filter_map(|line| serde_json::from_slice(line).ok())
                .for_each(|fact| world.learn(fact));
        }
        world.compact(path.into())?;
        Ok(Self(Arc::new(Mutex::new(world))))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().expect("nothing panics with the lock")
    }

    pub fn set_faults(&self, device: Device, faults: Faults) {
        self.world().change(vec![Fact::Faults(device, faults)]);
    }

    /// Plugs something into a port. Until then nothing is heard on it.
    pub fn set_neighbours(&self, switch: SwitchId, port: PortName, neighbours: Neighbours) {
        self.world().change(vec![Fact::Heard(switch, port, neighbours)]);
    }

    /// The truth, whatever the switch would answer. A port that was never set is shut.
    pub fn ports(&self, switch: SwitchId, ports: &[PortName]) -> Ports {
        let world = self.world();
        ports
            .iter()
            .map(|port| (port.clone(), world.ports.get(&(switch, port.clone())).cloned().unwrap_or_default()))
            .collect()
    }

    /// The truth, whatever the BMC would answer.
    pub fn power(&self, node: NodeId) -> PowerState {
        *self.world().power(node).borrow()
    }

    /// The truth, whatever the BMC would answer.
    pub fn bios(&self, node: NodeId) -> BiosSettings {
        self.world().bios(node)
    }

    /// The truth, whatever the BMC would answer.
    pub fn boot_device(&self, node: NodeId) -> BootDevice {
        self.world().boot_devices.get(&node).copied().unwrap_or(BootDevice::Normal)
    }

    pub fn switch(&self, id: SwitchId) -> impl Switch + use<> {
        Simulated { simulator: self.clone(), id }
    }

    pub fn bmc(&self, id: NodeId) -> impl Bmc + use<> {
        Simulated { simulator: self.clone(), id }
    }

    /// One call to a device, which would make these changes.
    async fn call(&self, device: Device, changes: Vec<Fact>) -> Result<()> {
        let faults = self.world().faults.get(&device).copied().unwrap_or_default();
        if faults.stall && !changes.is_empty() {
            let simulator = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(LATE).await;
                simulator.world().change(changes);
            });
            return if faults.ignore { Ok(()) } else { std::future::pending().await };
        }
        if !faults.delay.is_zero() {
            tokio::time::sleep(faults.delay).await;
        }
        if faults.fail {
            return Err(DeviceError::Simulated);
        }
        if !faults.ignore && !changes.is_empty() {
            self.world().change(changes);
        }
        Ok(())
    }
}

struct Simulated<Id> {
    simulator: Simulator,
    id: Id,
}

#[async_trait]
impl Switch for Simulated<SwitchId> {
    fn patience(&self) -> Patience {
        PATIENCE
    }

    async fn read(&self, ports: &[PortName]) -> Result<Ports> {
        self.simulator.call(Device::Switch(self.id), Vec::new()).await?;
        Ok(self.simulator.ports(self.id, ports))
    }

    async fn write(&self, ports: &Ports) -> Result<()> {
        let had = self.simulator.ports(self.id, &ports.keys().cloned().collect::<Vec<_>>());
        let changes = ports.iter().map(|(port, state)| {
            Fact::Port(self.id, port.clone(), PortState { mtu: state.mtu.or(had[port].mtu), ..state.clone() })
        });
        self.simulator.call(Device::Switch(self.id), changes.collect()).await
    }

    async fn neighbours(&self, ports: &[PortName]) -> Result<BTreeMap<PortName, Neighbours>> {
        self.simulator.call(Device::Switch(self.id), Vec::new()).await?;
        let world = self.simulator.world();
        let heard = |port: &PortName| world.heard.get(&(self.id, port.clone())).cloned().unwrap_or_default();
        Ok(ports.iter().map(|port| (port.clone(), heard(port))).collect())
    }
}

#[async_trait]
impl Bmc for Simulated<NodeId> {
    fn patience(&self) -> Patience {
        PATIENCE
    }

    async fn power(&self) -> Result<PowerState> {
        self.simulator.call(Device::Bmc(self.id), Vec::new()).await?;
        Ok(self.simulator.power(self.id))
    }

    async fn set_power(&self, state: PowerState) -> Result<()> {
        self.simulator.call(Device::Bmc(self.id), vec![Fact::Power(self.id, state)]).await
    }

    async fn press_power_button(&self) -> Result<()> {
        self.set_power(PowerState::Off).await
    }

    /// Nothing boots on a simulated node, so only an outright failure applies to this.
    async fn set_boot_device(&self, device: BootDevice, _once: bool) -> Result<()> {
        self.simulator.call(Device::Bmc(self.id), Vec::new()).await?;
        if self.simulator.boot_device(self.id) != device {
            self.simulator.world().change(vec![Fact::BootDevice(self.id, device)]);
        }
        Ok(())
    }

    async fn inspect(&self) -> Result<BmcReport> {
        Ok(BmcReport {
            protocol: "simulated".into(),
            power: Some(self.power().await?),
            boot_override: Some(self.simulator.boot_device(self.id)),
            has_bios_settings: true,
            health: Some(HardwareHealth::Ok),
            ..BmcReport::default()
        })
    }

    async fn bios(&self) -> Result<BiosSettings> {
        self.simulator.call(Device::Bmc(self.id), Vec::new()).await?;
        Ok(self.simulator.bios(self.id))
    }

    async fn set_bios(&self, changes: &BiosSettings) -> Result<()> {
        let in_force = self.simulator.bios(self.id);
        if changes.keys().any(|name| !in_force.contains_key(name)) {
            return Err(DeviceError::Unsupported("a simulated BIOS has no such setting"));
        }
        self.simulator.call(Device::Bmc(self.id), vec![Fact::BiosWaits(self.id, changes.clone())]).await?;
        let waiting = self.simulator.world().bios.get(&self.id).map(|(_, waiting)| waiting.clone()).unwrap_or_default();
        let is_other = |name, value| waiting.get(name).is_some_and(|next| next != value);
        match changes.iter().any(|(name, value)| in_force[name] == *value && is_other(name, value)) {
            true => Err(DeviceError::Simulated),
            false => Ok(()),
        }
    }

    /// It tells of the power, and echoes what is typed.
    async fn accounts(&self) -> Result<std::collections::BTreeSet<String>> {
        Err(DeviceError::Unsupported("a simulated BMC has no accounts"))
    }

    async fn console(&self) -> Result<Box<dyn Console>> {
        self.simulator.call(Device::Bmc(self.id), Vec::new()).await?;
        let mut power = self.simulator.world().power(self.id).subscribe();
        power.mark_changed();
        let (console, mut ours) = tokio::io::duplex(4096);
        tokio::spawn(async move {
            loop {
                let mut output = Vec::new();
                tokio::select! {
                    biased;
                    Ok(()) = power.changed() => output = format!("[simulated node: the power is {}]\r\n", *power.borrow()).into(),
                    _ = ours.read_buf(&mut output) => {}
                }
                if output.is_empty() || ours.write_all(&output).await.is_err() {
                    break;
                }
            }
        });
        Ok(Box::new(console))
    }
}

//! Every switch driver: one suite for all, and for those that speak SSH, what a line and a command line add to it.

mod conformance;
mod faults;
mod guards;
mod production;
mod sessions;

// The Open vSwitch tests use the rest.
#[allow(dead_code)]
#[path = "../namespaces/mod.rs"]
mod namespaces;

use rackshare_core::model::{self, PortBond, PortState, SwitchSecret};
use rackshare_core::{Name, PortName, Sealed, Secret, Vlan, VlanPool};
use rackshare_hardware::{Applied, Batch, Ports, Simulator, Switch};
use rackshare_mock_switch::{Kind, MockSwitch, PASSWORD, Passing, USER};

fn name(port: &str) -> PortName {
    PortName::parse(port).unwrap()
}

fn carrying(native: Option<u16>, tagged: &[u16]) -> PortState {
    let tagged = tagged.iter().copied().map(Vlan).collect();
    PortState { enabled: true, native: native.map(Vlan), tagged, ..PortState::default() }
}

fn bonded(state: PortState, id: u16, across_pair: bool, boots: bool) -> PortState {
    PortState { bond: Some(PortBond { id, across_pair, boots }), ..state }
}

fn passing(state: &PortState) -> Passing {
    let tagged = state.tagged.iter().map(|vlan| vlan.0).collect();
    if state.enabled { Passing { untagged: state.native.map(|vlan| vlan.0), tagged } } else { Passing::default() }
}

fn record(url: &str) -> model::Switch {
    let id = serde_json::from_value("0".repeat(32).into()).unwrap();
    model::Switch::new(id, Name::parse("sw").unwrap(), url.into())
}

fn record_of(mock: &MockSwitch) -> model::Switch {
    let secret = Some(SwitchSecret::Password(Sealed(PASSWORD.into())));
    model::Switch { user: Name::parse(USER).ok(), secret, host_key: Some(mock.host_key()), ..record(&mock.url()) }
}

fn driver(record: &model::Switch, simulator: &Simulator) -> Box<dyn Switch> {
    rackshare_hardware::switch(record, |sealed| Some(Secret(sealed.0.clone())), simulator).unwrap()
}

/// A driver, and its switch's ports from 1.
struct Rig {
    switch: Box<dyn Switch>,
    ports: Vec<PortName>,
    mock: Option<MockSwitch>,
}

impl Rig {
    async fn of(kind: Kind, ports: usize) -> Self {
        let mock = MockSwitch::start(kind, ports).await;
        let ports = (1..=ports).map(|number| name(&kind.port(number))).collect();
        Self { switch: driver(&record_of(&mock), &Simulator::default()), ports, mock: Some(mock) }
    }

    fn mock(&self) -> &MockSwitch {
        self.mock.as_ref().unwrap()
    }

    fn port(&self, number: usize) -> &PortName {
        &self.ports[number - 1]
    }

    fn batch(&self, wanted: &[(usize, PortState)]) -> Batch {
        let ports = wanted.iter().map(|(number, state)| (self.port(*number).clone(), state.clone())).collect();
        Batch { ports, ours: VlanPool::parse("100-199").unwrap(), ..Batch::default() }
    }

    async fn attempt(&self, wanted: &[(usize, PortState)]) -> Applied {
        self.switch.apply(&self.batch(wanted)).await
    }

    /// It must succeed, by the driver's account and by the switch's.
    async fn set(&self, wanted: &[(usize, PortState)]) -> Applied {
        let applied = self.attempt(wanted).await;
        let story = format!("{:?}\n{}", applied.failures, applied.transcript.join("\n"));
        let seen: &Ports = applied.seen.as_ref().unwrap_or_else(|error| panic!("{error}\n{story}"));
        assert!(applied.failures.is_empty(), "{story}");
        for (number, wanted) in wanted {
            let port = self.port(*number);
            assert!(seen[port].fulfils(wanted), "{port} has {}, not {wanted}\n{story}", seen[port]);
            self.mock.iter().for_each(|mock| assert_eq!(mock.passing(port.as_str()), passing(wanted), "{story}"));
        }
        applied
    }

    async fn read(&self, number: usize) -> PortState {
        self.switch.read(&self.ports).await.unwrap().remove(self.port(number)).unwrap()
    }
}

/// Makes a test of each scenario for each dialect.
#[macro_export]
macro_rules! for_each_dialect {
    ($($scenario:ident),*) => {
        $(mod $scenario {
            $crate::for_each_dialect!(@ $scenario:
                dell_os9 DellOs9, dell_os10 DellOs10, nxos Nxos, eos Eos, junos Junos, cumulus Cumulus, sonic Sonic, brocade Brocade);
        })*
    };
    (@ $scenario:ident: $($test:ident $kind:ident),*) => {
        $(#[tokio::test]
        async fn $test() {
            super::$scenario(&$crate::Rig::of(rackshare_mock_switch::Kind::$kind, 3).await).await;
        })*
    };
}

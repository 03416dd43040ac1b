//! The Open vSwitch driver, against a real one.

mod namespaces;

use namespaces::{SWITCH_URL, add_bridge, in_namespaces, port_settings, run, start_switch};
use rackshare_core::model::PortState;
use rackshare_core::{PortName, Vlan};
use rackshare_hardware::{Ports, Simulator, Switch};

fn with_switch(scenario: impl AsyncFnOnce(&dyn Switch)) {
    in_namespaces(|| {
        start_switch(&["p1", "p2"]);
        let record = serde_json::json!({"id": "0".repeat(32), "name": "sw", "url": SWITCH_URL, "vlans": []});
        let driver =
            rackshare_hardware::switch(&serde_json::from_value(record).unwrap(), |_| None, &Simulator::default());
        tokio::runtime::Runtime::new().unwrap().block_on(scenario(&*driver.unwrap()));
    });
}

fn name(port: &str) -> PortName {
    PortName::parse(port).unwrap()
}

fn carrying(native: Option<u16>, tagged: &[u16]) -> PortState {
    PortState {
        enabled: true,
        native: native.map(Vlan),
        tagged: tagged.iter().copied().map(Vlan).collect(),
        ..PortState::default()
    }
}

async fn read(switch: &dyn Switch, port: &str) -> PortState {
    PortState { mtu: None, ..switch.read(&[name(port)]).await.unwrap().remove(&name(port)).unwrap() }
}

#[test]
fn sw2_every_shape_reads_back_whatever_the_port_had() {
    let shapes = [
        (PortState::default(), "trunk [] [4095]"),
        (carrying(Some(100), &[]), "access 100 []"),
        (carrying(None, &[100]), "trunk [] [100]"),
        (carrying(None, &[2, 4094]), "trunk [] [2, 4094]"),
        (carrying(Some(101), &[100, 102]), "native-untagged 101 [100, 102]"),
    ];
    with_switch(async |switch| {
        for (wanted, settings) in &shapes {
            for before in [None].into_iter().chain(shapes.iter().map(|(shape, _)| Some(shape))) {
                match before {
                    Some(shape) => switch.write(&Ports::from([(name("p1"), shape.clone())])).await.unwrap(),
                    None => drop(run("ovs-vsctl set Port p1 vlan_mode=[] tag=[] trunks=[] protected=false")),
                }
                switch.write(&Ports::from([(name("p1"), wanted.clone())])).await.unwrap();
                assert_eq!((&read(switch, "p1").await, &*port_settings("p1")), (wanted, *settings), "from {before:?}");
            }
        }
        assert_eq!(port_settings("p2"), "[] [] []");
    });
}

#[test]
fn a_port_that_was_set_by_hand_reads_as_what_it_carries() {
    with_switch(async |switch| {
        for (settings, native, tagged) in [
            ("vlan_mode=[] tag=[] trunks=[]", Some(0), 4095),
            ("vlan_mode=[] tag=7 trunks=[8]", Some(7), 0),
            ("vlan_mode=native-untagged tag=7 trunks=[]", Some(7), 4095),
            ("vlan_mode=native-tagged tag=7 trunks=[8]", Some(7), 2),
            // Not shut, since two such ports reach each other.
            ("vlan_mode=trunk tag=[] trunks=[4095]", None, 1),
        ] {
            run(&format!("ovs-vsctl set Port p1 {settings}"));
            let seen = read(switch, "p1").await;
            assert_eq!((seen.enabled, seen.native, seen.tagged.len()), (true, native.map(Vlan), tagged), "{settings}");
        }
    });
}

#[test]
fn a_port_on_another_bridge_is_neither_read_nor_touched() {
    with_switch(async |switch| {
        add_bridge("other", &["theirs"]);
        let seen = switch.read(&["p1", "theirs", "missing"].map(name)).await.unwrap();
        assert_eq!(seen.into_keys().collect::<Vec<_>>(), [name("p1")]);

        let batch = Ports::from(["p1", "theirs"].map(|port| (name(port), carrying(Some(100), &[]))));
        assert!(switch.write(&batch).await.unwrap_err().to_string().contains("sw0 has no port theirs"));
        assert_eq!([port_settings("p1"), port_settings("theirs")], ["[] [] []"; 2]);
    });
}

#[test]
fn what_the_switch_has_not_applied_is_not_read_back() {
    with_switch(async |switch| {
        run("ovs-appctl exit");
        // As a write that timed out leaves the database.
        run("ovs-vsctl --no-wait set Open_vSwitch . next_cfg=1000");
        let ports = [name("p1")];
        let reading = tokio::time::timeout(std::time::Duration::from_secs(1), switch.read(&ports));
        assert!(reading.await.is_err());
        run("ovs-vswitchd --disable-system --detach");
        assert_eq!(switch.read(&ports).await.unwrap().len(), 1);
    });
}

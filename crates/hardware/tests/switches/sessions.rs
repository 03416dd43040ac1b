//! Logging in, keeping the session, and what may be sent over it.

use crate::{Rig, carrying, driver, for_each_dialect, name, record_of};
use rackshare_core::model::{self, PortState, SwitchSecret};
use rackshare_core::{PortName, Sealed};
use rackshare_hardware::{Simulator, host_key};
use rackshare_mock_switch::{Faults, Kind, MockSwitch, PASSWORD, private_key};

async fn sw5_a_rack_moves_in_two_round_trips_of_one_session(rig: &Rig) {
    let rig = Rig::of(rig.mock().kind, 48).await;
    let mock = rig.mock();
    mock.set_faults(Faults { most_sessions: Some(2), ..Faults::default() });
    if mock.kind == Kind::DellOs9 {
        mock.by_hand("configure terminal; default-vlan disable");
    }
    let all = |state: PortState| Vec::from_iter((1..=48).map(|number| (number, state.clone())));
    // A port's first use can take more.
    rig.set(&all(carrying(Some(199), &[]))).await;
    rig.set(&all(PortState::default())).await;
    for wanted in [carrying(Some(100), &[]), carrying(Some(101), &[102]), PortState::default()] {
        mock.commands();
        // A free Junos port is an access port, which it becomes and stops being only while it is shut.
        let round_trips = if mock.kind == Kind::Junos && wanted.tagged.is_empty() { 3 } else { 2 };
        let wanted = all(wanted);
        let (applied, ..) = tokio::join!(rig.set(&wanted), rig.switch.neighbours(&[]), rig.switch.neighbours(&[]));
        assert_eq!((applied.written.len(), applied.seen.unwrap().len()), (48, 48));
        // Each round trip has one reading.
        assert_eq!(applied.transcript.iter().filter(|line| **line == applied.transcript[0]).count(), round_trips);
    }
    assert_eq!((mock.logins(), mock.peak_sessions()), (1, 1));
}

async fn a_session_that_the_switch_closed_is_opened_again(rig: &Rig) {
    rig.read(1).await;
    rig.mock().hang_up();
    rig.set(&[(1, carrying(Some(100), &[]))]).await;
    assert_eq!(rig.mock().logins(), 2);
}

async fn no_text_but_a_physical_ports_name_reaches_the_switch(rig: &Rig) {
    let port = rig.port(1);
    let tails = [
        "; reload",
        "\nreload",
        " reload",
        "$(reload)",
        "`reload`",
        "|reload",
        "-48",
        ",2",
        ".reload",
        "/1/1/1/1",
        "?",
        "é",
    ];
    let others =
        ["reload", "mgmt0", "eth0", "Management1", "Vlan1", "port-channel1", "ae1", "bond1", "peerlink", "all", ""];
    let mut batch = rig.batch(&[]);
    for text in tails.map(|tail| format!("{port}{tail}")).into_iter().chain(others.map(String::from)) {
        // As from a database that somebody has edited, past the checks on names.
        let unchecked: PortName = serde_json::from_value(text.into()).unwrap();
        batch.ports.insert(unchecked, carrying(Some(100), &[]));
    }
    let applied = rig.switch.apply(&batch).await;
    assert_eq!((applied.failures.len(), applied.written.len()), (batch.ports.len(), 0));
    let commands = rig.mock().commands();
    assert!(!commands.iter().any(|command| command.contains("reload") || command.contains(" 100")), "{commands:?}");
}

async fn a_transcript_holds_no_secret(rig: &Rig) {
    let transcript = rig.set(&[(1, carrying(Some(100), &[]))]).await.transcript.join("\n");
    assert!(transcript.contains("100") && !transcript.contains("SECRET") && !transcript.contains(PASSWORD));
}

for_each_dialect!(
    sw5_a_rack_moves_in_two_round_trips_of_one_session,
    a_session_that_the_switch_closed_is_opened_again,
    no_text_but_a_physical_ports_name_reaches_the_switch,
    a_transcript_holds_no_secret
);

#[tokio::test]
async fn two_spellings_of_one_port_are_not_both_written() {
    let rig = Rig::of(Kind::Nxos, 1).await;
    let mut batch = rig.batch(&[]);
    batch
        .ports
        .extend([("Eth1/1", 100), ("ethernet01/01", 101)].map(|(port, id)| (name(port), carrying(Some(id), &[]))));
    assert_eq!(rig.switch.apply(&batch).await.failures[&name("ethernet01/01")], "it is also given as Eth1/1");
    assert_eq!(rig.mock().passing("Ethernet1/1").untagged, Some(100));
}

async fn try_reading(record: model::Switch) -> Result<(), String> {
    driver(&record, &Simulator::default()).read(&[]).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn only_the_pinned_host_gets_the_password() {
    let (mock, other) = (MockSwitch::start(Kind::Eos, 1).await, MockSwitch::start(Kind::Eos, 1).await);
    let refusal =
        try_reading(model::Switch { host_key: Some(other.host_key()), ..record_of(&mock) }).await.unwrap_err();
    assert!(refusal.contains(&mock.host_key()) && refusal.contains(&other.host_key()), "{refusal}");
    assert_eq!(host_key("127.0.0.1", mock.port).await.unwrap(), mock.host_key());
    assert_eq!(mock.logins(), 0);
}

#[tokio::test]
async fn each_way_of_logging_in_works_and_a_refusal_names_no_secret() {
    let mock = MockSwitch::start(Kind::Nxos, 1).await;
    let with = |secret| try_reading(model::Switch { secret: Some(secret), ..record_of(&mock) });
    with(SwitchSecret::PrivateKey(Sealed(private_key()))).await.unwrap();
    mock.set_faults(Faults { interactive_login: true, ..Faults::default() });
    with(SwitchSecret::Password(Sealed(PASSWORD.into()))).await.unwrap();
    for (secret, cause) in [
        (SwitchSecret::Password as fn(_) -> _, "did not let admin log in"),
        (SwitchSecret::PrivateKey, "cannot be read"),
    ] {
        let refusal = with(secret(Sealed("hunter2".into()))).await.unwrap_err();
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[tokio::test]
async fn a_pager_or_the_wrong_dialect_is_an_error_before_anything_is_changed() {
    let mock = MockSwitch::start(Kind::Eos, 48).await;
    let as_junos = model::Switch { url: mock.url().replace("eos", "junos"), ..record_of(&mock) };
    assert!(try_reading(as_junos).await.unwrap_err().contains("`show interfaces terse` with: % Invalid input"));
    mock.set_faults(Faults { reject: Some("terminal length".into()), ..Faults::default() });
    assert!(try_reading(record_of(&mock)).await.unwrap_err().contains("it pages its output"));
}

use std::io::Write;
use std::sync::mpsc;

use rackshare_iscsi::{Portal, Target, TargetError};
use tokio::io::AsyncReadExt;

use crate::fixture::{DEADLINE, Disk, Fixture, NAME, listen, target};
use crate::initiator::{AUTHENTICATION_FAILED, Credentials, GOOD, INITIATOR, IPXE, Initiator, Packet};

const OTHER: &str = "iqn.2027-01.test:other";

#[test]
fn every_wrong_credential_gets_the_same_refusal_and_no_callback() {
    let fixture = Fixture::new();
    let (sender, logins) = mpsc::channel();
    let on_login = Box::new(move |login: &rackshare_iscsi::Login| sender.send(login.clone()).unwrap());
    let guarded =
        Target { initiator: Some(INITIATOR.into()), on_login: Some(on_login), ..target(OTHER, &fixture.disk) };
    fixture.portal.add_target(guarded).unwrap();

    let good = Credentials { target: Some(OTHER), ..GOOD };
    for wrong in [
        Credentials { secret: "another-long-key", ..good },
        Credentials { user: "stranger", ..good },
        Credentials { initiator: "iqn.2027-01.test:stranger", ..good },
        Credentials { target: Some("iqn.2027-01.test:missing"), ..good },
    ] {
        let mut initiator = Initiator::connect(fixture.address);
        let proof = initiator.ask_for_challenge(&wrong).unwrap();
        assert_eq!(initiator.login_step(0x81, &proof).err(), Some(AUTHENTICATION_FAILED));
    }
    assert!(logins.try_recv().is_err());

    let initiator = Initiator::log_in(fixture.address, &good).unwrap();
    let login = logins.recv_timeout(DEADLINE).unwrap();
    assert_eq!((&*login.initiator, login.peer), (INITIATOR, initiator.stream.local_addr().unwrap()));
}

#[test]
fn authentication_cannot_be_skipped_or_replayed() {
    let fixture = Fixture::new();
    let connect = || Initiator::connect(fixture.address);
    let names = format!("InitiatorName={INITIATOR} TargetName={NAME}");
    assert_eq!(connect().login_step(0x87, &names).err(), Some(AUTHENTICATION_FAILED));
    assert_eq!(connect().login_step(0x83, &format!("{names} AuthMethod=None")).err(), Some(AUTHENTICATION_FAILED));

    let old_proof = connect().ask_for_challenge(&GOOD).unwrap();
    for (flags, keys) in [(0x81, &*old_proof), (0x83, ""), (0x87, "")] {
        let mut initiator = connect();
        initiator.ask_for_challenge(&GOOD).unwrap();
        assert_eq!(initiator.login_step(flags, keys).err(), Some(AUTHENTICATION_FAILED));
    }

    let mut hasty = connect();
    hasty.start_write(0, 1);
    hasty.assert_reset();
    assert_eq!(fixture.disk.state().writes_started, 0);
}

#[test]
fn a_target_is_reachable_only_through_its_own_portal() {
    let (ours, theirs) = (Fixture::new(), Fixture::new());
    theirs.portal.add_target(target(OTHER, &theirs.disk)).unwrap();
    let stolen = Credentials { target: Some(OTHER), ..GOOD };
    assert_eq!(Initiator::log_in(ours.address, &stolen).err(), Some(AUTHENTICATION_FAILED));
    Initiator::log_in(theirs.address, &stolen).unwrap().ping();
}

#[test]
fn discovery_needs_a_secret_and_shows_only_its_target() {
    let fixture = Fixture::new();
    fixture
        .portal
        .add_target(Target { chap_secret: "another-long-key".into(), ..target(OTHER, &fixture.disk) })
        .unwrap();
    let anonymous = format!("InitiatorName={INITIATOR} SessionType=Discovery AuthMethod=None");
    assert_eq!(Initiator::connect(fixture.address).login_step(0x81, &anonymous).err(), Some(AUTHENTICATION_FAILED));

    let mut initiator = Initiator::log_in(fixture.address, &Credentials { target: None, ..GOOD }).unwrap();
    initiator.send(&Packet::new(0x44, 0x80, 1).with_data(b"SendTargets=All\0"));
    assert_eq!(
        initiator.receive(0x24).data,
        format!("TargetName={NAME}\0TargetAddress={},1\0", fixture.address).as_bytes()
    );
    initiator.start_write(0, 1);
    initiator.assert_reset();
}

#[test]
fn no_answer_is_one_that_ipxe_treats_as_an_error() {
    let fixture = Fixture::new();
    let agreed = Initiator::log_in(fixture.address, &Credentials { offer: IPXE, ..GOOD }).unwrap().agreed;
    assert_eq!(agreed.len(), IPXE.split(' ').count());
    assert!(agreed.values().all(|value| !["NotUnderstood", "Irrelevant", "Reject"].contains(&&**value)), "{agreed:?}");
}

#[test]
fn login_text_may_continue_but_is_bounded() {
    let fixture = Fixture::new();
    let mut initiator = Initiator::connect(fixture.address);
    initiator.login_step(0x40, &format!("InitiatorName={INITIATOR} Target")).unwrap();
    assert_eq!(
        initiator.login_step(0x81, &format!("Name={NAME} AuthMethod=CHAP")).unwrap().keys()["AuthMethod"],
        "CHAP"
    );

    let filler = "x".repeat(8000);
    assert_eq!((0..3).find_map(|_| initiator.login_step(0x40, &filler).err()), Some(0x0200));
    initiator.assert_reset();

    let mut oversized = Initiator::connect(fixture.address);
    oversized.stream.write_all(&Packet::new(0x43, 0x81, 0).with_word(4, 8193).header).unwrap();
    oversized.assert_reset();

    assert_eq!(Initiator::connect(fixture.address).login_step(0x81, "no-equals-sign").err(), Some(0x0200));
    assert_eq!(Initiator::connect(fixture.address).login_step(0x81, "AuthMethod=CHAP").err(), Some(0x0207));
    for offer in ["MaxBurstLength=0", "HeaderDigest=MD5", "InitialR2T=Maybe"] {
        assert_eq!(Initiator::log_in(fixture.address, &Credentials { offer, ..GOOD }).err(), Some(0x0200));
    }
}

#[test]
fn logins_past_the_limit_wait_their_turn_and_sessions_go_on() {
    let fixture = Fixture::new();
    let mut session = Initiator::log_in(fixture.address, &GOOD).unwrap();
    let half_logged_in = |_| {
        let mut initiator = Initiator::connect(fixture.address);
        initiator.ask_for_challenge(&GOOD).unwrap();
        initiator
    };
    let mut crowd: Vec<_> = (0..128).map(half_logged_in).collect();

    let mut late = Initiator::connect(fixture.address);
    late.send(&Packet::new(0x43, 0x81, 0));
    for _ in 0..10 {
        session.ping();
    }
    late.stream.set_nonblocking(true).unwrap();
    assert!(late.stream.peek(&mut [0]).is_err());
    late.stream.set_nonblocking(false).unwrap();
    crowd.pop();
    late.receive(0x23);
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_closed() {
    let portal = Portal::new(listen()).unwrap();
    let mut stream = tokio::net::TcpStream::connect(portal.local_addr()).await.unwrap();
    assert_eq!(stream.read(&mut [0]).await.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn bad_targets_are_refused() {
    let (fixture, disk) = (Fixture::new(), Disk::new());
    let add = |target| fixture.portal.add_target(target).unwrap_err();
    assert_eq!(add(target(NAME, &disk)), TargetError::Duplicate(NAME.into()));
    assert_eq!(add(target("a\0b=c", &disk)), TargetError::BadName("a\0b=c".into()));
    assert_eq!(add(Target { chap_secret: "short".into(), ..target(OTHER, &disk) }), TargetError::WeakCredentials);
    assert_eq!(add(Target { luns: [].into(), ..target(OTHER, &disk) }), TargetError::NoLuns);
    fixture.runtime.block_on(fixture.portal.close());
    assert_eq!(add(target(OTHER, &disk)), TargetError::PortalClosed);
}

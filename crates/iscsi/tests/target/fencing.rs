use std::net::{TcpListener, TcpStream};
use std::pin::pin;
use std::task::{Context, Waker};

use crate::fixture::{Disk, Fixture, NAME, target};
use crate::initiator::{AUTHENTICATION_FAILED, Credentials, GOOD, Initiator};

/// A session with a write that is stuck inside the disk.
fn stalled_writer(fixture: &Fixture) -> Initiator {
    let mut initiator = Initiator::log_in(fixture.address, &GOOD).unwrap();
    fixture.disk.set_stalled(true);
    initiator.start_write(0, 7);
    drop(fixture.disk.wait_until(|disk| disk.writes_started == 1));
    initiator
}

fn assert_waits_for_the_write(fixture: &Fixture, fence: impl Future<Output = ()>) {
    let mut writer = stalled_writer(fixture);
    let mut fence = pin!(fence);
    let mut is_pending = || fence.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending();
    assert!(is_pending());
    writer.assert_reset();
    assert!(is_pending());
    fixture.disk.set_stalled(false);
    fixture.runtime.block_on(fence);
    assert_eq!(fixture.disk.state().bytes[0], 7);
}

#[test]
fn removing_a_target_waits_for_its_writes_and_spares_the_others() {
    let fixture = Fixture::new();
    let other = "iqn.2027-01.test:other";
    fixture.portal.add_target(target(other, &Disk::new())).unwrap();
    let mut bystander = Initiator::log_in(fixture.address, &Credentials { target: Some(other), ..GOOD }).unwrap();

    assert_waits_for_the_write(&fixture, fixture.portal.remove_target(NAME));
    assert_eq!(Initiator::log_in(fixture.address, &GOOD).err(), Some(AUTHENTICATION_FAILED));
    bystander.ping();

    fixture.runtime.block_on(fixture.portal.remove_target(NAME));
    fixture.portal.add_target(target(NAME, &fixture.disk)).unwrap();
    Initiator::log_in(fixture.address, &GOOD).unwrap().ping();
}

#[test]
fn a_login_in_progress_does_not_outlive_its_target() {
    let fixture = Fixture::new();
    let mut initiator = Initiator::connect(fixture.address);
    let proof = initiator.ask_for_challenge(&GOOD).unwrap();
    initiator.login_step(0x81, &proof).unwrap();
    fixture.runtime.block_on(fixture.portal.remove_target(NAME));
    fixture.portal.add_target(target(NAME, &fixture.disk)).unwrap();
    assert_eq!(initiator.login_step(0x87, GOOD.offer).err(), Some(0x0204));
}

#[test]
fn closing_a_portal_leaves_no_socket() {
    let fixture = Fixture::new();
    // A child of another test could otherwise share the listener, between its fork and its exec.
    let _no_children = crate::clients::SPAWNING.lock().unwrap();
    let mut stranger = Initiator::connect(fixture.address);
    stranger.ask_for_challenge(&GOOD).unwrap();
    assert_waits_for_the_write(&fixture, fixture.portal.close());
    stranger.assert_reset();
    assert!(TcpStream::connect(fixture.address).is_err());
    TcpListener::bind(fixture.address).unwrap();
}

#[test]
fn a_reinstated_session_starts_after_the_old_one_has_written() {
    let fixture = Fixture::new();
    let mut old = stalled_writer(&fixture);
    std::thread::scope(|scope| {
        let new = scope.spawn(|| {
            let mut new = Initiator::log_in(fixture.address, &GOOD).unwrap();
            assert_eq!(fixture.disk.state().bytes[0], 7);
            new.ping();
        });
        old.assert_reset();
        assert!(!new.is_finished());
        fixture.disk.set_stalled(false);
    });
}

#[test]
fn abandoned_sessions_make_room_for_new_ones() {
    let fixture = Fixture::new();
    let log_in = |isid| Initiator::log_in(fixture.address, &Credentials { isid, ..GOOD }).unwrap();
    let mut sessions: Vec<_> = (0..17).map(log_in).collect();
    sessions[0].assert_reset();
    for session in &mut sessions[1..] {
        session.ping();
    }
}

//! What happens to a LUN under a session: it grows, comes, goes, is reset by another session, or is fenced.

use std::pin::pin;
use std::task::{Context, Waker};

use rackshare_iscsi::TargetError;

use crate::fixture::{DISK_BYTES, Disk, Fixture, NAME, lun};
use crate::initiator::{GOOD, Initiator, NO_TAG, Packet, READ, WRITE, cdb_10};

const WAS_RESET: [u8; 3] = [6, 0x29, 3];
const LUNS_CHANGED: [u8; 3] = [6, 0x3f, 0x0e];

fn is_ready(initiator: &mut Initiator, lun: u8) -> Result<(), [u8; 3]> {
    initiator.read(lun, &[0x00], 0).map(drop)
}

fn manage(function: u8) -> Packet {
    Packet::new(0x42, 0x80 | function, 500).with_word(20, NO_TAG)
}

#[test]
fn each_session_is_told_once_that_a_disk_grew() {
    let fixture = Fixture::new();
    let sessions = [fixture.log_in(1), fixture.log_in(2)];
    fixture.disk.state().bytes.resize(2 * DISK_BYTES, 5);
    for mut initiator in sessions {
        initiator.read(0, &[0x12, 0, 0, 0, 36], 36).unwrap();
        assert_eq!(is_ready(&mut initiator, 1), Ok(()));
        assert_eq!(is_ready(&mut initiator, 0), Err([6, 0x2a, 9]));
        assert_eq!(initiator.read(0, &[0x25], 8).unwrap()[..4], 65_535_u32.to_be_bytes());
        assert_eq!(initiator.read(0, &cdb_10(READ, 0, 65_535, 512), 512).unwrap(), [5; 512]);
    }
}

#[test]
fn luns_come_and_go_under_a_session() {
    let (fixture, data) = (Fixture::new(), Disk::new());
    let mut initiator = fixture.log_in(1);
    let set = |luns| fixture.runtime.block_on(fixture.portal.set_luns(NAME, luns));
    let luns = || [(0, lun(0xd15c, fixture.disk.clone())), (200, lun(0xda7a, data.clone()))].into();

    set(luns()).unwrap();
    assert_eq!(is_ready(&mut initiator, 0), Err(LUNS_CHANGED));
    let list = initiator.read(0, &[0xa0, 0, 0, 0, 0, 0, 0, 0, 1, 0], 256).unwrap();
    assert_eq!((list.len(), list[9], list[17]), (24, 0, 200));
    assert_eq!(is_ready(&mut initiator, 1), Err([5, 0x25, 0]));
    initiator.write(200, &cdb_10(WRITE, 0, 0, 512), &[3; 512]).unwrap();
    assert_eq!(data.state().bytes[0], 3);

    set(luns()).unwrap();
    assert_eq!(is_ready(&mut initiator, 0), Ok(()), "nothing changed");
    assert_eq!(set([].into()), Err(TargetError::NoLuns));
    assert_eq!(set([(0, lun(1, data.clone()))].into()), Err(TargetError::FirstLun));
    assert_eq!(fixture.runtime.block_on(fixture.portal.set_luns("x", luns())), Err(TargetError::Unknown("x".into())));

    set([(0, lun(0xd15c, fixture.disk.clone()))].into()).unwrap();
    assert_eq!(std::sync::Arc::strong_count(&data), 1, "an idle session lets go of the device");
}

#[test]
fn removing_a_lun_waits_for_its_writes_and_stops_the_rest() {
    let root = || (0, lun(1, Disk::new()));
    let fixture = Fixture::with(|target| target.luns = [root(), (1, target.luns[&0].clone())].into());
    let mut initiator = fixture.log_in(1);
    fixture.disk.set_stalled(true);
    let early = initiator.command(0xa1, 1, &cdb_10(WRITE, 0, 0, 512), 512).with_data(&[7; 512]);
    initiator.send(&early);
    drop(fixture.disk.wait_until(|disk| disk.writes_started == 1));
    let late = initiator.command(0xa1, 1, &cdb_10(WRITE, 0, 1, 512), 512);
    initiator.send(&late);
    let transfer_tag = initiator.receive(0x31).word(20);

    let mut removal = pin!(fixture.portal.set_luns(NAME, [root()].into()));
    assert!(removal.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    initiator.ping();
    fixture.disk.set_stalled(false);
    fixture.runtime.block_on(removal).unwrap();
    assert_eq!(fixture.disk.state().bytes[0], 7);
    initiator.receive(0x21).outcome().unwrap();

    fixture.disk.state().cached = true;
    initiator.send_burst(late.word(16), transfer_tag, 0, &[1; 512]);
    assert_eq!(initiator.receive(0x21).outcome(), Err([5, 0x25, 0]));
    assert_eq!(fixture.disk.state().writes_started, 1);
}

#[test]
fn a_reset_is_confirmed_only_when_no_sessions_write_can_land() {
    let fixture = Fixture::new();
    let (mut writer, mut resetter) = (fixture.log_in(1), fixture.log_in(2));
    fixture.disk.set_stalled(true);
    writer.start_write(0, 7);
    drop(fixture.disk.wait_until(|disk| disk.writes_started == 1));
    let late = writer.command(0xa1, 0, &cdb_10(WRITE, 0, 1, 512), 512);
    writer.send(&late);
    let transfer_tag = writer.receive(0x31).word(20);

    resetter.send(&manage(5));
    resetter.ping();
    resetter.ping();
    fixture.disk.set_stalled(false);
    assert_eq!(resetter.receive(0x22).header[2], 0);
    assert_eq!(fixture.disk.state().bytes[0], 7);

    writer.receive(0x21).outcome().unwrap();
    writer.send_burst(late.word(16), transfer_tag, 0, &[1; 512]);
    assert_eq!(writer.receive(0x21).outcome(), Err(WAS_RESET));
    assert_eq!(fixture.disk.state().writes_started, 1);
    for initiator in [&mut writer, &mut resetter] {
        assert_eq!([0, 0, 1].map(|lun| is_ready(initiator, lun)), [Err(WAS_RESET), Ok(()), Ok(())]);
    }

    resetter.send(&manage(7));
    assert_eq!(resetter.receive(0x22).header[2], 0);
    writer.assert_reset();
    resetter.assert_reset();
}

#[test]
fn a_fenced_disk_drops_its_sessions_and_fails_no_command() {
    let fixture = Fixture::new();
    let [mut writer, mut reader, mut idle] = [1, 2, 3].map(|isid| fixture.log_in(isid));
    fixture.disk.set_stalled(true);
    writer.start_write(0, 7);
    fixture.disk.wait_until(|disk| disk.writes_started == 1).fenced = true;
    fixture.disk.set_stalled(false);
    writer.assert_reset();

    let read = reader.command(0xc1, 0, &cdb_10(READ, 0, 0, 512), 512);
    reader.send(&read);
    reader.assert_reset();
    idle.send(&Packet::new(0x40, 0x80, 77).with_word(20, NO_TAG));
    idle.assert_reset();
    assert_eq!(Initiator::log_in(fixture.address, &GOOD).err(), Some(0x0301));
}

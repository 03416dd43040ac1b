//! One tenant with many sessions beside another with one.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, mpsc};

use rackshare_iscsi::{BlockDevice, Portal, Target};

use crate::fixture::{Disk, Fixture, lun, target};
use crate::initiator::{Credentials, GOOD, Initiator, READ, cdb_10};

/// Each on a target of its own.
fn sessions(fixture: &Fixture, tenant: &str, count: usize, device: &Arc<impl BlockDevice>) -> Vec<Initiator> {
    let session = |number| {
        let (name, luns) = (format!("iqn.2027-01.test:{tenant}{number}"), [(0, lun(1, device.clone()))].into());
        fixture.portal.add_target(Target { tenant: tenant.into(), luns, ..target(&name, &fixture.disk) }).unwrap();
        Initiator::log_in(fixture.address, &Credentials { target: Some(&name), ..GOOD }).unwrap()
    };
    (0..count).map(session).collect()
}

#[test]
fn a_stalled_tenant_cannot_take_every_thread() {
    let (fixture, stalled) = (Fixture::new(), Disk::new());
    let mut crowd = sessions(&fixture, "stalled", 20, &stalled);
    stalled.set_stalled(true);
    for initiator in &mut crowd {
        (0..32).for_each(|block| _ = initiator.start_write(block, 1));
        initiator.ping();
    }
    drop(stalled.wait_until(|disk| disk.writes_started >= 48));

    let mut other = fixture.log_in(1);
    other.start_write(0, 1);
    other.receive(0x21).outcome().unwrap();
    assert_eq!(stalled.state().writes_started, 48);
    stalled.set_stalled(false);
    drop(stalled.wait_until(|disk| disk.writes_started == 20 * 32));
}

/// Everything is in its cache, and it notes who was served.
struct Witness(&'static str, Arc<Mutex<Vec<&'static str>>>);

impl BlockDevice for Witness {
    fn size(&self) -> u64 {
        1 << 20
    }

    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        self.1.lock().unwrap().push(self.0);
        true
    }

    fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<()> {
        unreachable!()
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        unreachable!()
    }

    fn flush(&self) -> io::Result<()> {
        unreachable!()
    }

    fn zero(&self, _: u64, _: u64) -> io::Result<()> {
        unreachable!()
    }
}

#[test]
fn many_sessions_get_no_more_of_the_event_loop_than_a_few() {
    const READS: usize = 64;
    let (fixture, served) = (Fixture::open(Portal::on_this_runtime, |_| {}), Arc::new(Mutex::default()));
    let mut all = sessions(&fixture, "crowd", 100, &Arc::new(Witness("crowd", Arc::clone(&served))));
    all.extend(sessions(&fixture, "few", 10, &Arc::new(Witness("few", Arc::clone(&served)))));

    // The only worker is held until everyone has asked, the crowd first.
    let ((held, is_held), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    fixture.runtime.spawn(async move { held.send(()).map(|()| released.recv()) });
    is_held.recv().unwrap();
    for initiator in &mut all {
        let reads: Vec<_> = (0..READS).map(|_| initiator.command(0xc1, 0, &cdb_10(READ, 0, 0, 512), 512)).collect();
        let bytes: Vec<_> = reads.iter().flat_map(|read| initiator.encode(read)).collect();
        initiator.stream.write_all(&bytes).unwrap();
    }
    drop(release);
    for initiator in &mut all {
        (0..READS).for_each(|_| _ = initiator.receive(0x25));
    }
    // Taking sessions in turn would serve the few last, after 110 sessions' reads.
    let finished = served.lock().unwrap().iter().rposition(|tenant| *tenant == "few").unwrap();
    assert!(finished < 40 * READS, "the few finished after {finished} reads");
}

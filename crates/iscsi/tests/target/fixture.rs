//! A portal to test against, and a disk that can stall, fill up, grow and be fenced.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use rackshare_iscsi::{BlockDevice, Lun, MemoryDevice, Portal, Target};
use tokio::runtime::Runtime;
use uuid::Uuid;

use crate::initiator::{Credentials, GOOD, Initiator};

pub(crate) const NAME: &str = "iqn.2027-01.test:disk";
pub(crate) const USER: &str = "tenant";
pub(crate) const SECRET: &str = "sixteen-byte-key";
pub(crate) const DISK_BYTES: usize = 16 << 20;
pub(crate) const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct DiskState {
    pub(crate) bytes: Vec<u8>,
    pub(crate) unflushed: bool,
    pub(crate) full: bool,
    pub(crate) fenced: bool,
    /// Whether the paths that do not block serve anything.
    pub(crate) cached: bool,
    pub(crate) stalled: bool,
    pub(crate) writes_started: usize,
    pub(crate) bytes_freed: u64,
}

pub(crate) struct Disk {
    state: Mutex<DiskState>,
    changed: Condvar,
}

impl Disk {
    pub(crate) fn new() -> Arc<Self> {
        let state = DiskState { bytes: vec![0; DISK_BYTES], ..DiskState::default() };
        Arc::new(Self { state: Mutex::new(state), changed: Condvar::new() })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, DiskState> {
        self.state.lock().unwrap()
    }

    pub(crate) fn set_stalled(&self, stalled: bool) {
        self.state().stalled = stalled;
        self.changed.notify_all();
    }

    pub(crate) fn wait_until(&self, condition: impl Fn(&DiskState) -> bool) -> MutexGuard<'_, DiskState> {
        let (state, wait) = self.changed.wait_timeout_while(self.state(), DEADLINE, |state| !condition(state)).unwrap();
        assert!(!wait.timed_out());
        state
    }
}

impl BlockDevice for Disk {
    fn size(&self) -> u64 {
        self.state().bytes.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        buffer.copy_from_slice(&self.state().bytes[usize::try_from(offset).unwrap()..][..buffer.len()]);
        Ok(())
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.state().writes_started += 1;
        self.changed.notify_all();
        let mut state = self.wait_until(|state| !state.stalled);
        if state.fenced {
            return Err(io::ErrorKind::Other.into());
        }
        if state.full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.bytes[usize::try_from(offset).unwrap()..][..data.len()].copy_from_slice(data);
        state.unflushed = true;
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        self.state().unflushed = false;
        Ok(())
    }

    fn zero(&self, offset: u64, length: u64) -> io::Result<()> {
        let mut state = self.state();
        state.bytes[usize::try_from(offset).unwrap()..][..usize::try_from(length).unwrap()].fill(0);
        state.bytes_freed += length;
        Ok(())
    }

    /// A page of zeros holds no data.
    fn extent(&self, offset: u64) -> io::Result<(bool, u64)> {
        let state = self.state();
        let pages = state.bytes.chunks(4096).skip(usize::try_from(offset / 4096).unwrap());
        let mut have_data = pages.map(|page| page != [0; 4096]);
        let first = have_data.next().unwrap();
        Ok((first, (have_data.take_while(|next| *next == first).count() as u64 + 1) * 4096 - offset % 4096))
    }

    fn is_fenced(&self) -> bool {
        self.state().fenced
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        let cached = self.state().cached;
        cached && self.read_at(buffer, offset).is_ok()
    }

    fn try_write_at(&self, data: &[u8], offset: u64) -> bool {
        let cached = self.state().cached;
        cached && self.write_at(data, offset).is_ok()
    }
}

pub(crate) fn lun(id: u128, device: Arc<dyn BlockDevice>) -> Lun {
    Lun { id: Uuid::from_u128(id), device }
}

/// LUN 0 is the disk, and LUN 1 a read-only seed.
pub(crate) fn target(name: &str, disk: &Arc<Disk>) -> Target {
    let seed = Arc::new(MemoryDevice::new(b"#cloud-config".into()));
    Target {
        name: name.into(),
        chap_user: USER.into(),
        chap_secret: SECRET.into(),
        initiator: None,
        tenant: name.into(),
        luns: [(0, lun(0xd15c, disk.clone())), (1, lun(0x5eed, seed))].into(),
        space_wait: Duration::ZERO,
        on_login: None,
    }
}

pub(crate) fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

pub(crate) struct Fixture {
    pub(crate) portal: Portal,
    pub(crate) address: SocketAddr,
    pub(crate) disk: Arc<Disk>,
    pub(crate) runtime: Runtime,
}

impl Fixture {
    /// Serves `NAME`.
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn log_in(&self, isid: u8) -> Initiator {
        Initiator::log_in(self.address, &Credentials { isid, ..GOOD }).unwrap()
    }

    pub(crate) fn with(change: impl FnOnce(&mut Target)) -> Self {
        Self::open(Portal::new, change)
    }

    pub(crate) fn open(portal: fn(TcpListener) -> io::Result<Portal>, change: impl FnOnce(&mut Target)) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let portal = runtime.block_on(async { portal(listen()) }).unwrap();
        let disk = Disk::new();
        // Tests share a process, and so would share a tenant's threads.
        let mut target = Target { tenant: portal.local_addr().to_string(), ..target(NAME, &disk) };
        change(&mut target);
        portal.add_target(target).unwrap();
        Self { address: portal.local_addr(), portal, disk, runtime }
    }
}

/// Bytes that differ from block to block.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (1..=251).cycle().take(length).collect()
}

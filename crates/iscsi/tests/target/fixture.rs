//! A portal to test against, and a disk that can stall and fill up.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use rackshare_iscsi::{BlockDevice, Lun, MemoryDevice, Portal, Target};
use tokio::runtime::Runtime;
use uuid::Uuid;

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
    pub(crate) stalled: bool,
    pub(crate) writes_started: usize,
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
        DISK_BYTES as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        buffer.copy_from_slice(&self.state().bytes[usize::try_from(offset).unwrap()..][..buffer.len()]);
        Ok(())
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.state().writes_started += 1;
        self.changed.notify_all();
        let mut state = self.wait_until(|state| !state.stalled);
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
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let portal = runtime.block_on(async { Portal::new(listen()) }).unwrap();
        let disk = Disk::new();
        portal.add_target(target(NAME, &disk)).unwrap();
        Self { address: portal.local_addr(), portal, disk, runtime }
    }
}

/// Bytes that differ from block to block.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (1..=251).cycle().take(length).collect()
}

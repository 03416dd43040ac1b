//! A LUN while it is served: what all the sessions of its target share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::RwLock;
use tokio::time::Instant;
use uuid::Uuid;

use crate::scsi::Sense;
use crate::{BLOCK_SIZE, BlockDevice, Lun, lock};

pub(crate) type Units = BTreeMap<u8, Arc<Unit>>;

/// A shortage of space is over when no write has met it for this long.
const SHORTAGE_GAP: Duration = Duration::from_secs(30);
const NOBODY: u64 = 0;

pub(crate) struct Unit {
    pub(crate) id: Uuid,
    pub(crate) device: Arc<dyn BlockDevice>,
    /// Held around each call that reads or writes the device: shared, but for commands that must be atomic.
    pub(crate) gate: RwLock<()>,
    removed: AtomicBool,
    resets: AtomicU64,
    /// The session that has reserved it.
    holder: AtomicU64,
    /// When writes first and last found no space.
    shortage: Mutex<Option<(Instant, Instant)>>,
}

impl Unit {
    pub(crate) fn new(Lun { id, device }: Lun) -> Arc<Self> {
        let (gate, removed, resets, shortage) = Default::default();
        Arc::new(Self { id, device, gate, removed, resets, holder: NOBODY.into(), shortage })
    }

    pub(crate) fn blocks(&self) -> u64 {
        self.device.size() / BLOCK_SIZE
    }

    /// Commands that have arrived call the device no more.
    pub(crate) fn remove(&self) {
        self.removed.store(true, SeqCst);
    }

    /// The same, but later commands are served.
    pub(crate) fn reset(&self) {
        self.resets.fetch_add(1, SeqCst);
        self.holder.store(NOBODY, SeqCst);
    }

    pub(crate) fn resets(&self) -> u64 {
        self.resets.load(SeqCst)
    }

    /// Whether a command that arrived after so many resets may go on. Ask inside the gate.
    pub(crate) fn admits(&self, resets: u64) -> Result<(), Sense> {
        if self.removed.load(SeqCst) {
            Err(Sense::NO_SUCH_LUN)
        } else if self.resets() != resets {
            Err(Sense::WAS_RESET)
        } else {
            Ok(())
        }
    }

    /// Waits for the calls to the device that have begun.
    pub(crate) async fn settle(&self) {
        drop(self.gate.write().await);
    }

    pub(crate) fn is_reserved_against(&self, session: u64) -> bool {
        ![NOBODY, session].contains(&self.holder.load(SeqCst))
    }

    /// Returns whether the session now holds it.
    pub(crate) fn reserve(&self, session: u64) -> bool {
        self.holder.compare_exchange(NOBODY, session, SeqCst, SeqCst).err().is_none_or(|holder| holder == session)
    }

    pub(crate) fn release(&self, session: u64) {
        let _ = self.holder.compare_exchange(session, NOBODY, SeqCst, SeqCst);
    }

    /// Notes that a write found no space, and returns for how long that has been so.
    pub(crate) fn note_shortage(&self) -> Duration {
        let (mut shortage, now) = (lock(&self.shortage), Instant::now());
        let first = shortage.filter(|(_, last)| now - *last < SHORTAGE_GAP).map_or_else(
            || {
                tracing::error!(disk = %self.id, "the store is full, so writes wait and then fail; free some space");
                now
            },
            |(first, _)| first,
        );
        *shortage = Some((first, now));
        now - first
    }
}

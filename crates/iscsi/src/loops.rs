//! The threads that sessions run on.
//!
//! Each is a runtime of its own. In a runtime with several workers an idle one waits for the sockets while another is
//! busy, and is woken in vain by every packet.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, available_parallelism};

use tokio::runtime::{Builder, Handle};

use crate::lock;

static SHARED: Mutex<Vec<Arc<Handle>>> = Mutex::new(Vec::new());

/// The process's loop with the fewest sessions, each of which holds a clone. Loops start as they are needed, up to one
/// for every two cores: the kernel's networking needs the rest.
pub(crate) fn choose() -> io::Result<Arc<Handle>> {
    let mut loops = lock(&SHARED);
    match loops.iter().min_by_key(|handle| Arc::strong_count(handle)) {
        Some(handle) if Arc::strong_count(handle) == 1 || loops.len() >= available_parallelism()?.get() / 2 => {
            Ok(handle.clone())
        }
        _ => {
            let runtime = Builder::new_current_thread().enable_all().thread_name("iscsi-disk").build()?;
            let handle = Arc::new(runtime.handle().clone());
            thread::Builder::new()
                .name("iscsi".into())
                .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
            loops.push(handle.clone());
            Ok(handle)
        }
    }
}

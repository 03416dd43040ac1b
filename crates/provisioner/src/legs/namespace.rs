//! Anonymous network namespaces. Nothing names one, so the kernel removes it, and its interfaces, with the process.

use crate::on_own_thread;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Namespace(Arc<File>);

impl Namespace {
    pub(crate) async fn new() -> io::Result<Self> {
        on_own_thread(|| {
            // SAFETY: only unsharing the table of file descriptors is unsafe, and this leaves it shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            Ok(Self(Arc::new(File::open("/proc/thread-self/ns/net")?)))
        })
        .await
    }

    /// Runs blocking code inside. The sockets that it makes stay in the namespace, whichever thread then uses them.
    pub(crate) async fn enter<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let namespace = self.clone();
        on_own_thread(move || {
            move_into_link_name_space(namespace.0.as_fd(), Some(LinkNameSpaceType::Network))?;
            Ok(job())
        })
        .await
    }

    /// A descriptor by which another program can name the namespace.
    pub(crate) fn descriptor(&self) -> io::Result<File> {
        self.0.try_clone()
    }
}

impl PartialEq for Namespace {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

//! What a host is to start, and the files of a start that is under way.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use rackshare_facts::{Architecture, Firmware};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

/// How long a source may take, and how long its answer is held for a loader that has stopped asking.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Linux {
    pub kernel: Bytes,
    pub initrd: Bytes,
    pub command_line: String,
    /// The loader adds this word, and to it the MAC address of the NIC that it came through. So the scripts, which are
    /// measured, are the same for every machine.
    pub nic_argument: Option<&'static str>,
}

/// Asked once for each start of the machine. After `None`, its loader waits a little and starts again.
pub type LinuxSource = Arc<dyn Fn(Architecture) -> BoxFuture<'static, Option<Arc<Linux>>> + Send + Sync>;

/// The one decision behind every boot path.
#[derive(Clone)]
pub enum Boot {
    /// The host gets its address and nothing else.
    Nothing,
    /// A [`crate::SanBoot::script`].
    San(String),
    Linux {
        source: LinuxSource,
        /// `None`: Secure Boot may be on.
        firmware: Option<Firmware>,
    },
}

type Answer = Shared<BoxFuture<'static, Option<Arc<Linux>>>>;

/// Holds a source's answer from the script to the initramfs, so that all three belong together.
#[derive(Default)]
pub(crate) struct Start(Mutex<Option<(Answer, Instant)>>);

impl Start {
    /// A loader that tires of waiting and asks again gets the answer that it was waiting for.
    pub(crate) async fn begin(&self, source: &LinuxSource, architecture: Architecture) -> Option<Arc<Linux>> {
        let answer = {
            let mut held = self.held();
            let awaited = held.take().map(|(answer, _)| answer).filter(|answer| answer.peek().is_none());
            let answer = awaited.unwrap_or_else(|| {
                let task = AbortOnDropHandle::new(tokio::spawn(source(architecture)));
                timeout(PATIENCE, task).map(|outcome| outcome.ok()?.ok()?).boxed().shared()
            });
            *held = Some((answer.clone(), Instant::now()));
            answer
        };
        answer.await
    }

    pub(crate) fn files(&self) -> Option<Arc<Linux>> {
        let mut held = self.held();
        let (answer, last_used) = held.as_mut()?;
        *last_used = Instant::now();
        answer.peek()?.clone()
    }

    pub(crate) fn end(&self) {
        self.held().take();
    }

    pub(crate) fn end_if_idle_at(&self, now: Instant) {
        self.held().take_if(|(_, last_used)| now - *last_used >= PATIENCE);
    }

    fn held(&self) -> MutexGuard<'_, Option<(Answer, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering};

    #[tokio::test]
    async fn a_slow_source_is_asked_once_and_its_answer_is_not_held_for_ever() {
        let (asked, gate) = (Arc::new(AtomicUsize::new(0)), Arc::new(tokio::sync::Notify::new()));
        let (count, opened) = (asked.clone(), gate.clone());
        let source: LinuxSource = Arc::new(move |_| {
            count.fetch_add(1, Ordering::Relaxed);
            let linux = Linux::default();
            opened.clone().notified_owned().map(|()| Some(Arc::new(linux))).boxed()
        });
        let start = Start::default();
        assert!(start.begin(&source, Architecture::X86_64).now_or_never().is_none());
        gate.notify_one();
        assert!(start.begin(&source, Architecture::X86_64).await.is_some());
        assert_eq!(asked.load(Ordering::Relaxed), 1);

        start.end_if_idle_at(Instant::now());
        assert!(start.files().is_some());
        start.end_if_idle_at(Instant::now() + PATIENCE);
        assert!(start.files().is_none());
    }
}

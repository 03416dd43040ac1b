//! Models of clusters. Each is told of nodes by number, and moves through its trace when it is told the time.

mod batch;
mod cores;
mod on_demand;
mod queue;

pub use batch::{Batch, Scheduler};
pub use on_demand::OnDemand;

/// In nodes, with the meanings of [`rackshare_strategy::Nodes`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub busy: u32,
    pub idle: u32,
    pub borrowed_idle: u32,
    pub waiting: u32,
}

/// How a cluster's users have fared so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// Jobs or requests.
    pub submitted: u64,
    pub completed: u64,
    /// Turned away, or evicted.
    pub refused: u64,
    pub preempted: u64,
    /// For each job, from its submission to its last start, or to now if it is waiting.
    pub waits: Vec<u32>,
    /// Of useful work: none that was preempted, and none that a slower node added.
    pub node_seconds: f64,
}

impl Service {
    pub fn mean_wait(&self) -> f64 {
        crate::ratio(self.waits.iter().map(|wait| u64::from(*wait)).sum::<u64>() as f64, self.waits.len() as f64)
    }

    pub fn refused_share(&self) -> f64 {
        crate::ratio(self.refused as f64, self.submitted as f64)
    }
}

/// What is done to a node is done at the time of the last `advance`, and the next acts on it.
pub trait Workload: Send {
    /// Up to and including this second.
    fn advance(&mut self, now: i64);
    fn join(&mut self, node: u32, borrowed: bool);
    /// It takes no more work.
    fn drain(&mut self, node: u32);
    /// Whatever still runs on it is preempted.
    fn remove(&mut self, node: u32);
    /// Whether it could be removed with no harm.
    fn is_idle(&self, node: u32) -> bool;
    /// Of its own or its borrowed nodes that are not draining. Of two alike, the higher number comes first.
    fn least_busy(&self, borrowed: bool, count: u32) -> Vec<u32>;
    fn load(&self) -> Load;
    /// When its last job ended, once it has. An on-demand cluster's trace repeats, so it never does.
    fn finished_at(&self) -> Option<i64>;
    fn service(&self) -> Service;
}

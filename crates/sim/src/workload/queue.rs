//! The jobs that wait, in order of submission. Backfilling asks for the next that fits, without looking at each.

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Least {
    pub cores: u32,
    pub limit: u32,
}

const NONE: Least = Least { cores: u32::MAX, limit: u32::MAX };

/// A binary tree over all jobs, in which each branch has the least cores and limit of the waiting ones below it.
pub(super) struct Queue {
    tree: Vec<Least>,
    leaves: usize,
    pub cores: u64,
}

impl Queue {
    pub(super) fn for_jobs(count: usize) -> Self {
        let leaves = count.next_power_of_two();
        Self { tree: vec![NONE; 2 * leaves], leaves, cores: 0 }
    }

    fn set(&mut self, job: usize, mut least: Least) {
        let mut at = self.leaves + job;
        while at > 0 && self.tree[at] != least {
            self.tree[at] = least;
            let sibling = self.tree[at ^ 1];
            least = Least { cores: least.cores.min(sibling.cores), limit: least.limit.min(sibling.limit) };
            at /= 2;
        }
    }

    pub(super) fn insert(&mut self, job: usize, least: Least) {
        self.cores += u64::from(least.cores);
        self.set(job, least);
    }

    pub(super) fn remove(&mut self, job: usize) {
        self.cores -= u64::from(self.tree[self.leaves + job].cores);
        self.set(job, NONE);
    }

    pub(super) fn has(&self, job: usize) -> bool {
        self.tree[self.leaves + job] != NONE
    }

    /// What `fits` must also accept anything smaller.
    pub(super) fn first(&self, fits: impl Fn(Least) -> bool) -> Option<usize> {
        let mut at = 1;
        loop {
            if self.tree[at] != NONE && fits(self.tree[at]) {
                if at >= self.leaves {
                    return Some(at - self.leaves);
                }
                at *= 2;
            } else {
                // Up past every right child, and then one to the right.
                at = (at >> at.trailing_ones()) + 1;
                if at == 1 {
                    return None;
                }
            }
        }
    }
}

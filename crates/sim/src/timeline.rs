//! A cluster's nodes over a run of any length, in a bounded number of points.

use rackshare_strategy::Nodes;

const MOST_POINTS: usize = 720;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Point {
    pub busy: f64,
    /// Busy or idle.
    pub held: f64,
    pub waiting: f64,
    samples: f64,
}

impl Point {
    fn mixed_with(self, other: Self) -> Self {
        let samples = self.samples + other.samples;
        let mean = |of: fn(Self) -> f64| (of(self) * self.samples + of(other) * other.samples) / samples;
        Self { busy: mean(|it| it.busy), held: mean(|it| it.held), waiting: mean(|it| it.waiting), samples }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Timeline {
    /// Each is the mean over `width` seconds.
    pub points: Vec<Point>,
    pub width: i64,
}

impl Timeline {
    pub(crate) fn every(interval: i64) -> Self {
        Self { points: Vec::new(), width: interval }
    }

    /// Once for each interval.
    pub(crate) fn sample(&mut self, now: i64, nodes: Nodes) {
        let (busy, held, waiting) = (nodes.busy.into(), (nodes.busy + nodes.idle).into(), nodes.waiting.into());
        let point = Point { busy, held, waiting, samples: 1.0 };
        let covered = self.width * i64::from(crate::count(self.points.len()));
        match self.points.last_mut().filter(|_| now < covered) {
            Some(last) => *last = last.mixed_with(point),
            None => {
                if self.points.len() == MOST_POINTS {
                    self.points = self.points.chunks(2).map(|pair| pair[0].mixed_with(pair[1])).collect();
                    self.width *= 2;
                }
                self.points.push(point);
            }
        }
    }
}

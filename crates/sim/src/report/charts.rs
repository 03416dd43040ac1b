//! A cluster's timeline: its nodes above, and its queue below.

use super::words::{grouped, time};
use crate::timeline::{Point, Timeline};
use crate::{DAY, HOUR, rounded};
use maud::{Markup, html};
use std::fmt::Write;

const LEFT: f64 = 40.0;
const WIDTH: f64 = 310.0;
/// The top and the bottom of each panel.
const NODES: (f64, f64) = (10.0, 120.0);
const QUEUE: (f64, f64) = (136.0, 176.0);

/// A cluster's charts share one, so that its policies can be compared by eye.
pub(super) struct Scale {
    seconds: f64,
    owned: f64,
    nodes: f64,
    waiting: f64,
}

/// The next of 1, 1.5, 2, 3, 4, 6, 8, 10, 15…
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.max(1.0).log10().floor());
    let steps = [1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|step| (step * power).ceil());
    steps.into_iter().find(|step| *step >= value).unwrap_or(10.0 * power)
}

impl Scale {
    pub(super) fn of(timelines: &[&Timeline], owned: u32) -> Self {
        let highest = |of: fn(&Point) -> f64| timelines.iter().flat_map(|it| &it.points).map(of).fold(0.0, f64::max);
        let seconds = timelines.iter().map(|it| it.width as f64 * it.points.len() as f64).fold(1.0, f64::max);
        let (owned, waiting) = (f64::from(owned), highest(|it| it.waiting));
        let waiting = if waiting > 0.0 { round_up(waiting) } else { 0.0 };
        Self { seconds, owned, nodes: round_up(highest(|it| it.held).max(owned)), waiting }
    }

    fn x(&self, second: f64) -> f64 {
        LEFT + WIDTH * second / self.seconds
    }

    fn area(&self, timeline: &Timeline, (top, bottom): (f64, f64), most: f64, of: fn(&Point) -> f64) -> String {
        let mut path = format!("M{LEFT} {bottom}");
        for (index, point) in (1..).zip(&timeline.points) {
            let (x, y) = (self.x(f64::from(index) * timeline.width as f64), bottom - (bottom - top) * of(point) / most);
            let _ = write!(path, "V{y:.1}H{x:.1}");
        }
        format!("{path}V{bottom}Z")
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let units = [(DAY, "d"), (HOUR, "h"), (60, "min")];
        let (unit, symbol) = units.into_iter().find(|(unit, _)| self.seconds >= 3.0 * *unit as f64).unwrap_or((1, "s"));
        let step = round_up(self.seconds / unit as f64 / 5.0);
        let ticks =
            (0..).map(move |index| f64::from(index) * step).take_while(move |at| at * unit as f64 <= self.seconds);
        ticks.map(move |at| (self.x(at * unit as f64), format!("{at} {symbol}")))
    }

    pub(super) fn chart(&self, timeline: &Timeline, label: &str) -> Markup {
        let has_queue = self.waiting > 0.0;
        let floor = if has_queue { QUEUE.1 } else { NODES.1 };
        let owned = NODES.1 - (NODES.1 - NODES.0) * self.owned / self.nodes;
        let rule = |y: f64| format!("M{LEFT} {y:.1}h{WIDTH}");
        let level = |y: f64, value: f64| {
            html! {
                path.grid d=(rule(y)) {}
                text.level x=(LEFT - 5.0) y=(y + 3.0) { (grouped(rounded(value))) }
            }
        };
        html! {
            svg viewBox=(format!("0 0 364 {}", floor + 18.0)) role="img" {
                title { (label) ", in means over " (time(timeline.width as f64)) }
                (level(NODES.0, self.nodes)) (level(NODES.1, 0.0))
                path.held d=(self.area(timeline, NODES, self.nodes, |it| it.held)) {}
                path.busy d=(self.area(timeline, NODES, self.nodes, |it| it.busy)) {}
                path.owned d=(rule(owned)) {}
                @if has_queue {
                    (level(QUEUE.0, self.waiting)) (level(QUEUE.1, 0.0))
                    path.waiting d=(self.area(timeline, QUEUE, self.waiting, |it| it.waiting)) {}
                }
                @for (x, text) in self.ticks() { text.tick x=(format!("{x:.1}")) y=(floor + 14.0) { (text) } }
            }
        }
    }
}

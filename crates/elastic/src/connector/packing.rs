//! How many nodes some pieces of work take.

use super::Member;
use crate::count;
use serde::Deserialize;
use std::collections::BTreeMap;

/// What a node holds, or a piece of work asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Size {
    pub cpus: f64,
    pub memory_gb: f64,
}

impl Size {
    pub(super) fn plus(self, other: Self) -> Self {
        Self { cpus: self.cpus + other.cpus, memory_gb: self.memory_gb + other.memory_gb }
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self { cpus: self.cpus.max(other.cpus), memory_gb: self.memory_gb.max(other.memory_gb) }
    }

    pub(super) fn fits(self, node: Self) -> bool {
        const ROUNDING: f64 = 1e-6;
        self.cpus <= node.cpus + ROUNDING && self.memory_gb <= node.memory_gb + ROUNDING
    }
}

/// First fit, largest first. A piece that no node holds takes one.
fn pack(mut pieces: Vec<Size>, node: Size) -> u32 {
    pieces.sort_by(|a, b| b.cpus.total_cmp(&a.cpus).then(b.memory_gb.total_cmp(&a.memory_gb)));
    let mut loads: Vec<Size> = Vec::new();
    for alike in pieces.chunk_by(|a, b| a == b) {
        let mut place = 0;
        for &piece in alike {
            place += loads[place..].iter().take_while(|load| !load.plus(piece).fits(node)).count();
            match loads.get_mut(place) {
                Some(load) => *load = load.plus(piece),
                None => loads.push(piece),
            }
        }
    }
    count(loads.len())
}

/// More nodes would not help a piece that none holds. With no size to go by, one node is asked for, which gives one.
pub(super) fn nodes_for_waiting(mut pieces: Vec<Size>, node: Option<Size>) -> u32 {
    let Some(node) = node else { return count(pieces.len().min(1)) };
    pieces.retain(|piece| piece.fits(node));
    pack(pieces, node)
}

/// How few of the nodes that have work would hold all of it, if what can move were moved.
pub(super) fn nodes_for_running(pieces: Vec<Size>, node: Option<Size>, members: &BTreeMap<String, Member>) -> u32 {
    let busy = count(members.values().filter(|member| member.work > 0).count());
    let pinned = count(members.values().filter(|member| member.pinned).count());
    node.map_or(busy, |node| pack(pieces, node).max(pinned).min(busy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_whole_and_both_measures_count() {
        let sizes = |all: &[(f64, f64)]| all.iter().map(|&(cpus, memory_gb)| Size { cpus, memory_gb }).collect();
        let node = Some(Size { cpus: 4.0, memory_gb: 16.0 });
        assert_eq!(nodes_for_waiting(sizes(&[(3.0, 1.0); 4]), node), 4);
        assert_eq!(nodes_for_waiting(sizes(&[(1.0, 1.0), (3.0, 1.0), (1.0, 1.0), (3.0, 1.0)]), node), 2);
        assert_eq!(nodes_for_waiting(sizes(&[(0.1, 9.0); 3]), node), 3);
        assert_eq!(nodes_for_waiting(sizes(&[(0.1, 0.0); 40]), node), 1);
        assert_eq!(nodes_for_waiting(sizes(&[(5.0, 1.0)]), node), 0);
        assert_eq!([0, 9].map(|pieces| nodes_for_waiting(vec![Size::default(); pieces], None)), [0, 1]);
    }
}

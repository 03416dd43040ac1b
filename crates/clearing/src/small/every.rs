//! All arrangements of a group, as the paths of a graph. A vertex is what the bids so far leave to those that follow.

use super::table::{Opening, Table, Turn};
use super::{Tally, Weight};
use std::collections::HashMap;

/// What finding a vertex costs, beyond its length.
const STEPS_TO_LOOK_UP: usize = 60;

struct Edge {
    from: usize,
    to: usize,
    /// The opening, the nodes and their cost. None passes the bid over.
    place: Option<(usize, u64, Weight)>,
}

/// Splits the `nodes` of an opening so that those of a class are the same to all later bids.
fn classes(opening: &Opening, nodes: u64, later: &[Opening], free: &[u64], work: &mut usize) -> Option<Vec<u64>> {
    let overlaps = &opening.overlaps[opening.overlaps.len() - later.len()..];
    let contested = nodes & free.iter().zip(overlaps).fold(0, |all, (free, overlaps)| all | (free & overlaps));
    let mut classes = vec![contested];
    for (other, free) in later.iter().zip(free) {
        if classes.len() >= contested.count_ones() as usize {
            break;
        }
        *work = work.checked_sub(2 * other.tiers.len() * classes.len())?;
        for alike in other.tiers.iter().map(|tier| tier.nodes & free) {
            for class in 0..classes.len() {
                let (inside, outside) = (classes[class] & alike, classes[class] & !alike);
                if inside != 0 && outside != 0 {
                    classes[class] = inside;
                    classes.push(outside);
                }
            }
        }
    }
    classes.push(nodes & !contested);
    classes.retain(|class| *class != 0);
    Some(classes)
}

/// Visits each way to spread `count` over the classes, which hold at least so many. It stops at the first None.
fn spreads(
    opening: &Opening,
    classes: &[u64],
    count: u32,
    (nodes, cost): (u64, Weight),
    visit: &mut dyn FnMut(u64, Weight) -> Option<()>,
) -> Option<()> {
    let Some((&class, rest)) = classes.split_first().filter(|_| count > 0) else { return visit(nodes, cost) };
    let elsewhere = rest.iter().fold(0, |all, class| all | class).count_ones();
    for here in count.saturating_sub(elsewhere)..=count.min(class.count_ones()) {
        let mut taken = [nodes];
        let added = opening.cheapest(here, |_| class, &mut taken)?;
        spreads(opening, rest, count - here, (taken[0], cost + added), visit)?;
    }
    Some(())
}

/// The edges of one turn, and the vertices that they lead to.
fn expand(table: &Table, turn: &Turn, vertices: &[Vec<u64>], work: &mut usize) -> Option<(Vec<Edge>, Vec<Vec<u64>>)> {
    let later = &table.openings[turn.openings.end..];
    let (mut edges, mut known, mut next) = (Vec::new(), HashMap::new(), Vec::new());
    let mut number = |vertex: &Vec<u64>| {
        known.get(vertex).copied().unwrap_or_else(|| {
            known.insert(vertex.clone(), known.len());
            known.len() - 1
        })
    };
    let steps = STEPS_TO_LOOK_UP + 6 * later.len();
    for (from, vertex) in vertices.iter().enumerate() {
        let (own, free) = vertex.split_at(turn.openings.len());
        *work = work.checked_sub(3 * steps)?;
        free.clone_into(&mut next);
        edges.push(Edge { from, to: number(&next), place: None });
        for (index, &nodes) in turn.openings.clone().zip(own).filter(|(_, nodes)| nodes.count_ones() >= turn.count) {
            let opening = &table.openings[index];
            let classes = classes(opening, nodes, later, free, work)?;
            spreads(opening, &classes, turn.count, (0, 0), &mut |taken, cost| {
                *work = work.checked_sub(2 * steps)?;
                next.clear();
                let overlaps = &opening.overlaps[turn.openings.end..];
                next.extend(free.iter().zip(overlaps).map(|(free, overlaps)| free & !(taken & overlaps)));
                edges.push(Edge { from, to: number(&next), place: Some((index, taken, cost)) });
                Some(())
            })?;
        }
    }
    let mut reached = vec![Vec::new(); known.len()];
    known.into_iter().for_each(|(vertex, number)| reached[number] = vertex);
    Some((edges, reached))
}

/// None, with nothing tallied, if the graph takes more than `work` or more than a word of nodes.
pub(super) fn search(table: &Table, tally: &mut Tally, mut work: usize) -> Option<()> {
    let (mut layers, mut vertices) = (Vec::new(), (table.words == 1).then(|| vec![table.free.clone()])?);
    for turn in &table.turns {
        let (edges, reached) = expand(table, turn, &vertices, &mut work)?;
        layers.push((turn.bid, edges, vertices.len()));
        vertices = reached;
    }
    let gain = |tally: &Tally, bid, edge: &Edge| edge.place.map_or(0, |(.., cost)| tally.gain(bid, cost));
    // The most that the bids from each vertex on can add.
    let mut ahead = vec![vec![0; vertices.len()]];
    for (bid, edges, width) in layers.iter().rev() {
        let (mut best, after) = (vec![0; *width], &ahead[ahead.len() - 1]);
        edges.iter().for_each(|edge| best[edge.from] = best[edge.from].max(gain(tally, *bid, edge) + after[edge.to]));
        ahead.push(best);
    }
    ahead.reverse();
    let (mut behind, mut on_best_path) = (vec![0], 0);
    for ((bid, edges, _), ahead) in layers.iter().zip(ahead.windows(2)) {
        let mut reached = vec![0; ahead[1].len()];
        for edge in edges {
            tally.note(*bid, behind[edge.from] + ahead[1][edge.to], edge.place.map(|(.., cost)| cost));
            reached[edge.to] = reached[edge.to].max(behind[edge.from] + gain(tally, *bid, edge));
        }
        let is_best = |edge: &&Edge| {
            edge.from == on_best_path && gain(tally, *bid, edge) + ahead[1][edge.to] == ahead[0][edge.from]
        };
        let edge = edges.iter().find(is_best).expect("a maximum is reached");
        let won = edge.place.filter(|_| gain(tally, *bid, edge) > 0);
        tally.places[*bid] = won.map(|(opening, nodes, _)| table.place(opening, &[nodes]));
        (behind, on_best_path) = (reached, edge.to);
    }
    Some(())
}

//! Finding units for all the parts of a lease at once, or the earliest time at which there are some.

use super::board::Board;
use super::capacity::{Span, overfull};
use super::openings::Openings;
use super::shop::{Quote, Shop, Wish, preference};
use super::{Access, Claim, Needs};
use crate::model::{Lease, Pool, Unit};
use crate::{Credits, LeaseId, ProjectId, State};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use uuid::Uuid;

/// Once one request has spent this many looks at a lane (some milliseconds), a failed try is its last.
pub(super) const MOST_EFFORT: usize = 1_500_000;
/// The search for the earliest time tries this many in a row, and then takes ever longer strides.
const TIMES_IN_A_ROW: usize = 12;

/// One part of a lease: units that it must have, and how many more it wants.
#[derive(Clone)]
pub(crate) struct Part {
    pub pool: Pool,
    pub fixed: Vec<Uuid>,
    /// From when maintenance is an obstacle on the fixed units. Before that the lease has them already.
    pub fixed_from: i64,
    pub least: usize,
    pub most: usize,
    pub needs: Needs,
    /// A property that the further units must share, in whatever value.
    pub same: Option<String>,
    /// Taken before others, so that a lease that changes keeps what it can.
    pub preferred: BTreeSet<Uuid>,
    pub wish: Wish,
    /// The lease has no right to its fixed nodes yet, so they must be free to it or on offer.
    pub is_new: bool,
}

impl Part {
    pub(crate) fn empty(pool: Pool) -> Self {
        Self {
            pool,
            fixed: Vec::new(),
            fixed_from: 0,
            least: 0,
            most: 0,
            needs: Needs::default(),
            same: None,
            preferred: BTreeSet::new(),
            wish: Wish::default(),
            is_new: false,
        }
    }
}

pub(crate) struct Plan {
    /// For each part, the units beyond its fixed ones.
    pub added: Vec<Vec<Unit>>,
    /// For each other lease that makes way, the new unit of each slot that changes.
    pub moves: BTreeMap<LeaseId, BTreeMap<usize, Unit>>,
    /// For each node that the lease must buy.
    pub quotes: BTreeMap<Uuid, Arc<Quote>>,
}

impl Plan {
    /// For a new lease that names all its units and finds them free, which takes no look at any other.
    pub(crate) fn without_search(state: &State, parts: &[Part], span: Span) -> Option<Self> {
        let lanes = parts.iter().flat_map(|part| &part.fixed).filter_map(|unit| state.index.lanes.get(*unit));
        let mut uses = lanes.flat_map(|lane| lane.claims.iter().map(|claim| &claim.span).chain(&lane.closures));
        let is_free =
            !state.has_offers() && parts.iter().all(|part| part.most == 0) && !uses.any(|other| other.overlaps(span));
        is_free.then(|| Self { added: vec![Vec::new(); parts.len()], moves: BTreeMap::new(), quotes: BTreeMap::new() })
    }
}

pub(crate) enum Misfit {
    /// A unit that the lease must have is taken, or in maintenance.
    Taken {
        part: usize,
        unit: Unit,
        during: Span,
        maintenance: bool,
    },
    /// A node that it named is another's, or has a price, and no offer of it will do.
    NotOffered(Unit),
    TooFew {
        part: usize,
        suitable: usize,
        free: usize,
    },
}

pub(crate) struct Planner<'a> {
    boards: BTreeMap<Pool, Board<'a>>,
    parts: &'a [Part],
    project: ProjectId,
    now: i64,
    turnaround_s: u32,
    /// For each part, the tracks that suit it, split by their value of its `same` property.
    choices: Vec<Vec<(Arc<Needs>, Vec<usize>)>>,
    /// For each part that is of nodes, while the site has offers.
    shops: Vec<Option<Shop<'a>>>,
    /// The needs of the lease's own claims, by part and choice. The board knows them by their addresses.
    rights: BTreeMap<(usize, usize, Access), Arc<Needs>>,
}

fn choices(board: &mut Board, part: &Part, project: ProjectId, shop: Option<&Shop>) -> Vec<(Arc<Needs>, Vec<usize>)> {
    if part.most == 0 {
        return Vec::new();
    }
    let needs =
        Arc::new(Needs { access: if shop.is_some() { Access::Undecided } else { Access::Free }, ..part.needs.clone() });
    let judge = board.judge(project, &needs);
    let mut suitable = (0..board.tracks.len()).filter(|track| board.suits(judge, *track)).collect::<Vec<_>>();
    if let Some(shop) = shop {
        let may_have = |node: &crate::model::Node| node.is_open_to(project) || shop.candidates(node).next().is_some();
        suitable.retain(|track| board.tracks[*track].node.is_some_and(may_have));
    }
    let Some(property) = &part.same else { return vec![(needs, suitable)] };
    let column = board.state.column(property);
    let mut by_value = vec![Vec::new(); column.values.len() + 1];
    suitable.into_iter().for_each(|track| by_value[column.place(track)].push(track));
    let choice = |(value, tracks): (&String, _)| {
        (Arc::new(Needs { alike: Some((property.clone(), value.clone())), ..part.needs.clone() }), tracks)
    };
    column.values.iter().zip(by_value).filter(|(_, tracks)| !tracks.is_empty()).map(choice).collect()
}

impl<'a> Planner<'a> {
    pub(crate) fn new(state: &'a State, lease: &Lease, parts: &'a [Part], now: i64) -> Self {
        let Lease { id: lease, project, turnaround_s, .. } = *lease;
        let mut boards = BTreeMap::new();
        let shop = |part: &Part| {
            (part.pool == Pool::Nodes && state.has_offers()).then(|| Shop::new(state, project, part.wish.clone()))
        };
        let shops: Vec<_> = parts.iter().map(shop).collect();
        let choices = parts.iter().zip(&shops).map(|(part, shop)| {
            let board = boards.entry(part.pool.clone()).or_insert_with(|| Board::new(state, &part.pool, lease));
            for track in part.fixed.iter().filter_map(|unit| board.find(*unit)).collect::<Vec<_>>() {
                board.tracks[track].reserved = true;
            }
            choices(board, part, project, shop.as_ref())
        });
        let choices = choices.collect();
        boards.values_mut().for_each(|board| (board.effort, board.judging) = (0, Some(0)));
        Self { boards, parts, project, now, turnaround_s, choices, shops, rights: BTreeMap::new() }
    }

    fn board(&mut self, part: usize) -> &mut Board<'a> {
        let board = self.boards.get_mut(&self.parts[part].pool).expect("each part's pool has a board");
        board.placing = part;
        board
    }

    /// All parts or none. It can be asked again for another span.
    pub(crate) fn plan(&mut self, span: Span) -> Result<Plan, Misfit> {
        self.boards.values_mut().for_each(|board| board.roll_back(0));
        let quotes = self.quotes_for_named(span)?;
        (0..self.parts.len()).try_for_each(|part| self.place_fixed(part, span))?;
        // The choosiest first, and what is only wished for after all that is needed.
        let mut order: Vec<_> = (0..self.parts.len()).filter(|part| self.parts[*part].most > 0).collect();
        order.sort_by_key(|part| self.choices[*part].iter().map(|(_, tracks)| tracks.len()).max());
        let chosen =
            order.into_iter().map(|part| Ok((part, self.place_least(part, span)?))).collect::<Result<Vec<_>, _>>()?;
        for (part, choice) in chosen {
            self.fill(part, choice, span, 0, self.parts[part].most - self.parts[part].least);
        }
        let mut plan = Plan { added: vec![Vec::new(); self.parts.len()], moves: BTreeMap::new(), quotes };
        for board in self.boards.values() {
            let mut changes: Vec<_> = board.changes().collect();
            changes.sort_by_key(|(track, _)| board.tracks[*track].rank);
            for (track, claim) in changes {
                if claim.lease != board.own {
                    plan.moves.entry(claim.lease).or_default().insert(claim.slot, board.unit(track));
                } else if let Some(needs) = &claim.needs {
                    plan.added[claim.slot].push(board.unit(track));
                    if let (Access::Under(offer, _), Some(shop), Some(node)) =
                        (needs.access, &mut self.shops[claim.slot], board.tracks[track].node)
                    {
                        let quote = shop
                            .quote(offer, node, span.less_turnaround(self.turnaround_s))
                            .map_err(|_| Misfit::NotOffered(board.unit(track)))?;
                        plan.quotes.insert(node.id.0, quote);
                    }
                }
            }
        }
        Ok(plan)
    }

    fn quotes_for_named(&mut self, span: Span) -> Result<BTreeMap<Uuid, Arc<Quote>>, Misfit> {
        let mut quotes = BTreeMap::new();
        for (part, shop) in self.parts.iter().zip(&mut self.shops).filter(|(part, _)| part.is_new) {
            let (Some(shop), Some(board)) = (shop, self.boards.get(&Pool::Nodes)) else { continue };
            for track in part.fixed.iter().filter_map(|unit| board.find(*unit)) {
                let source = board.tracks[track]
                    .node
                    .and_then(|node| shop.source(node, span.less_turnaround(self.turnaround_s)));
                let source = source.ok_or_else(|| Misfit::NotOffered(board.unit(track)))?;
                quotes.extend(source.map(|quote| (board.tracks[track].id, quote)));
            }
        }
        Ok(quotes)
    }

    fn place_fixed(&mut self, index: usize, span: Span) -> Result<(), Misfit> {
        let (part, project) = (&self.parts[index], self.project);
        let board = self.board(index);
        for &unit in &part.fixed {
            // A VLAN that its switches have lost since is still the lease's, and nobody else can ask for it.
            let Some(track) = board.find(unit) else { continue };
            let guarded = Span { start: span.start.max(part.fixed_from), ..span };
            let closure = board.tracks[track].closure(guarded).filter(|_| guarded.start < guarded.end);
            if closure.is_some() || !board.clear(track, span) {
                let claims = board.tracks[track].during(span);
                let obstacle =
                    claims.iter().find(|claim| claim.needs.is_none()).or(claims.first()).map(|claim| claim.span);
                let during = closure.or(obstacle).unwrap_or(span);
                return Err(Misfit::Taken {
                    part: index,
                    unit: board.unit(track),
                    during,
                    maintenance: closure.is_some(),
                });
            }
            board.put(track, Claim { span, lease: board.own, project, slot: index, needs: None });
        }
        Ok(())
    }

    /// Which of the part's choices it took.
    fn place_least(&mut self, part: usize, span: Span) -> Result<usize, Misfit> {
        let Part { pool, least, most, preferred, .. } = &self.parts[part];
        let suitable = self.choices[part].iter().map(|(_, tracks)| tracks.len()).max().unwrap_or(0);
        let mut order: Vec<_> = (0..self.choices[part].len()).collect();
        if order.len() > 1 {
            let costs: Vec<_> = order.iter().map(|choice| self.least_cost(part, *choice, span)).collect();
            order.sort_by_cached_key(|choice| {
                let tracks = || self.choices[part][*choice].1.iter().map(|track| &self.boards[pool].tracks[*track]);
                let idle = tracks().filter(|track| track.during(span).is_empty()).count();
                let kept = tracks().any(|track| preferred.contains(&track.id));
                (
                    tracks().len() < *least,
                    !kept,
                    costs[*choice],
                    Reverse(idle.min(*most)),
                    tracks().map(|track| track.rank).min(),
                )
            });
        }
        let mut free = 0;
        for choice in order {
            let mark = self.board(part).mark();
            free = free.max(self.fill(part, choice, span, *least, *least));
            if free >= *least {
                return Ok(choice);
            }
            let board = self.board(part);
            board.roll_back(mark);
            if board.effort > MOST_EFFORT {
                break;
            }
        }
        Err(Misfit::TooFew { part, suitable, free })
    }

    /// Places up to `most` more, and says how many. If it is plain that `least` cannot be had, it says how many could.
    fn fill(&mut self, part: usize, choice: usize, span: Span, least: usize, most: usize) -> usize {
        if most == 0 {
            return 0;
        }
        let ((needs, suitable), preferred) = (&self.choices[part][choice], &self.parts[part].preferred);
        let board = self.boards.get_mut(&self.parts[part].pool).expect("each part's pool has a board");
        board.placing = part;
        let (lease, project, when) = (board.own, self.project, (span, self.now));
        let claim = |needs: &Arc<Needs>| Claim { span, lease, project, slot: part, needs: Some(needs.clone()) };
        let Some(shop) = &mut self.shops[part] else {
            return board.fill(suitable, preferred, when, (least, most), |_| claim(needs));
        };
        let mut rights = vec![None; board.tracks.len()];
        let mut sourced = Vec::new();
        // Where no claim can move, only idle nodes are to be had, and the others need no price.
        let claims = |track: &usize| board.tracks[*track].during(span);
        let can_move = suitable.iter().flat_map(claims).any(|claim| claim.needs.is_some());
        for &track in suitable.iter().filter(|track| can_move || claims(track).is_empty()) {
            let Some(source) =
                board.tracks[track].node.and_then(|node| shop.source(node, span.less_turnaround(self.turnaround_s)))
            else {
                continue;
            };
            let access = source.as_ref().map_or(Access::Free, |quote| Access::Under(quote.offer.id, self.turnaround_s));
            let with_access = || Arc::new(Needs { access, ..Needs::clone(needs) });
            rights[track] = Some(self.rights.entry((part, choice, access)).or_insert_with(with_access).clone());
            sourced.push((preference(&source), track));
        }
        board.effort += 20 * suitable.len();
        sourced.sort_unstable();
        // A cheap node that others must make way on comes before a dear one that is idle.
        let (mut placed, may_move) = (0, board.may_move);
        for level in sourced.chunk_by(|a, b| a.0 == b.0) {
            let tracks: Vec<_> = level.iter().map(|(_, track)| *track).collect();
            let least = if level.len() == sourced.len() { least } else { 0 };
            let claim = |track: usize| claim(rights[track].as_ref().unwrap_or(needs));
            placed += board.fill(&tracks, preferred, when, (least, most - placed), claim);
            board.may_move &= board.effort <= MOST_EFFORT;
            if placed == most {
                break;
            }
        }
        board.may_move = may_move;
        placed
    }

    /// What the least of a part would cost on one of its choices, if all that can move did.
    fn least_cost(&mut self, part: usize, choice: usize, span: Span) -> Credits {
        let Some(shop) = &mut self.shops[part] else { return Credits::ZERO };
        let tracks = self.choices[part][choice].1.iter().map(|track| &self.boards[&Pool::Nodes].tracks[*track]);
        let open = tracks.filter(|track| track.during(span).iter().all(|claim| claim.needs.is_some()));
        let sources = open.filter_map(|track| shop.source(track.node?, span.less_turnaround(self.turnaround_s)));
        let mut costs: Vec<_> = sources.map(|source| source.map_or(Credits::ZERO, |quote| quote.cost)).collect();
        costs.sort_unstable();
        costs.get(..self.parts[part].least).map_or(Credits(i64::MAX), |costs| costs.iter().copied().sum())
    }

    /// The sets of tracks that the lease needs a number of: each part's, and all of a pool's together.
    fn demands(&self) -> Vec<(&'a Pool, Vec<usize>, usize)> {
        let mut demands = Vec::new();
        for (part, choices) in self.parts.iter().zip(&self.choices) {
            let fixed: Vec<_> = part.fixed.iter().filter_map(|unit| self.boards[&part.pool].find(*unit)).collect();
            demands.push((&part.pool, choices.iter().flat_map(|(_, tracks)| tracks).copied().collect(), part.least));
            demands.push((&part.pool, fixed.clone(), fixed.len()));
        }
        demands.retain(|(.., count)| *count > 0);
        let nodes: Vec<_> = demands.iter().filter(|(pool, ..)| **pool == Pool::Nodes).collect();
        if let [(pool, ..), _, ..] = nodes[..] {
            let union: BTreeSet<_> = nodes.iter().flat_map(|(_, tracks, _)| tracks).copied().collect();
            demands.push((pool, union.into_iter().collect(), nodes.iter().map(|(.., count)| count).sum()));
        }
        demands
    }

    /// The first start after the span's own at which it fits and avoids `barred`. It is exact where [`Self::plan`]
    /// is; otherwise it is a time that does fit, and rarely not the first.
    pub(crate) fn earliest(&mut self, span: Span, mut barred: Vec<Span>) -> Option<(i64, Plan)> {
        let mut releases: Vec<_> = barred.iter().map(|span| span.end).collect();
        self.boards.values_mut().for_each(|board| board.roll_back(0));
        let mut openings = Vec::new();
        // A lease that has bought nodes keeps them, and their offers are looked at before it is planned.
        let shop = self.parts.iter().zip(&self.shops).find_map(|(part, shop)| shop.as_ref().filter(|_| part.is_new));
        for (pool, tracks, count) in self.demands() {
            let board = self.boards.get_mut(pool)?;
            if let Some(shop) = shop.filter(|_| *pool == Pool::Nodes) {
                let times = Openings::of(board, shop, self.project, &tracks, span, self.turnaround_s);
                releases.extend(times.changes().chain(board.state.titles.iter().map(|title| title.time.end)));
                openings.push((times, count));
            }
            let spare = tracks.len().checked_sub(count)?;
            let uses = board.confined(&tracks, span.onward(), board.effort + MOST_EFFORT);
            barred.extend(overfull(uses.into_iter().map(|span| (span, 1)), span.onward(), spare));
        }
        for board in self.boards.values_mut() {
            board.effort = 0;
            let ends = board
                .tracks
                .iter()
                .flat_map(|track| track.claims.iter().map(|claim| &claim.span).chain(track.closures));
            releases.extend(ends.map(|span| span.end));
        }
        releases.retain(|end| (span.start + 1..Span::NEVER / 2).contains(end));
        releases.retain(|start| openings.iter().all(|(times, count)| times.at(*start) >= *count));
        releases.sort_unstable();
        releases.dedup();
        barred.sort_unstable();
        let (mut barred, mut barred_until) = (barred.into_iter().peekable(), i64::MIN);
        releases.retain(|start| {
            while let Some(next) = barred.next_if(|next| next.start < span.moved_to(*start).end) {
                barred_until = barred_until.max(next.end);
            }
            barred_until <= *start
        });
        let last = releases.len().checked_sub(1)?;
        let stride = |place: &usize| {
            (*place < last).then(|| if *place < TIMES_IN_A_ROW { place + 1 } else { last.min(2 * place) })
        };
        std::iter::successors(Some(0), stride).find_map(|place| {
            let plan = self.plan(span.moved_to(releases[place])).ok();
            self.boards.values_mut().for_each(|board| board.may_move = board.effort <= MOST_EFFORT);
            Some((releases[place], plan?))
        })
    }

    /// The latest end from `fitting` to the span's own that fits, given that `fitting` does.
    pub(crate) fn latest_end(&mut self, span: Span, mut fitting: i64) -> i64 {
        self.boards.values_mut().for_each(|board| board.roll_back(0));
        let tracks = self.boards.values().flat_map(|board| &board.tracks);
        let starts = tracks.flat_map(|track| track.during(span).iter().map(|claim| &claim.span).chain(track.closures));
        let mut ends: Vec<_> =
            starts.map(|other| other.start).filter(|start| (fitting + 1..span.end).contains(start)).collect();
        ends.sort_unstable();
        ends.dedup();
        let _ = ends.binary_search_by(|&end| match self.plan(Span { end, ..span }) {
            Ok(_) => {
                fitting = fitting.max(end);
                std::cmp::Ordering::Less
            }
            Err(_) => std::cmp::Ordering::Greater,
        });
        fitting
    }
}

//! A scratch copy of one pool's lanes, on which claims can be tried and taken back.

use super::capacity::{Span, peak};
use super::sketch::Sketch;
use super::verdicts::Verdicts;
use super::{Access, Claim, Lane, Needs};
use crate::model::{Node, Pool, Unit};
use crate::{LeaseId, Name, OfferId, ProjectId, State, Vlan};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use uuid::Uuid;

/// Once one request has spent this much on other leases' filters, they move only to nodes already known to match.
const MOST_JUDGING: usize = 4_000_000;
/// A prime, because addresses are multiples of 16.
const RECENT_JUDGES: usize = 2039;

pub(super) struct Track<'a> {
    pub id: Uuid,
    pub node: Option<&'a Node>,
    /// Whether it can take further claims.
    pub open: bool,
    /// How long a lease that starts now would wait for it: warm, being warmed, off, or still being cleaned.
    pub delay: u8,
    pub tier: usize,
    pub rank: usize,
    /// A node's seconds, leased and booked. VLANs are packed, since a network with no end needs an unbooked one.
    pub wear: i64,
    /// Named by the lease being planned, so nothing is moved onto it.
    pub reserved: bool,
    pub claims: Cow<'a, [Claim]>,
    pub closures: &'a [Span],
}

impl<'a> Track<'a> {
    fn new(id: Uuid, lane: Option<&'a Lane>, (tier, rank): (usize, usize)) -> Self {
        let (claims, closures) = lane.map_or((&[][..], &[][..]), |lane| (&lane.claims[..], &lane.closures[..]));
        Self {
            id,
            node: None,
            open: true,
            delay: 0,
            tier,
            rank,
            wear: 0,
            reserved: false,
            claims: claims.into(),
            closures,
        }
    }

    /// The place of the first claim that ends after `instant`.
    pub(super) fn first_after(&self, instant: i64) -> usize {
        self.claims.partition_point(|claim| claim.span.end <= instant)
    }

    pub(super) fn during(&self, span: Span) -> &[Claim] {
        let later = &self.claims[self.first_after(span.start)..];
        &later[..later.partition_point(|claim| claim.span.start < span.end)]
    }

    pub(super) fn closure(&self, span: Span) -> Option<Span> {
        self.closures.iter().copied().find(|closure| closure.overlaps(span))
    }
}

/// A handle on one set of needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Judge(usize);

pub(super) struct Board<'a> {
    pub state: &'a State,
    /// In order of id.
    pub tracks: Vec<Track<'a>>,
    /// Positions of tracks, in the order that they are best spent.
    pub by_rank: Arc<[usize]>,
    pub own: LeaseId,
    /// The part of the lease that is being placed. Its own claims stay where they were put.
    pub placing: usize,
    /// Work done, in looks at a lane.
    pub effort: usize,
    /// The part of that which went on filters, once the lease's own are worked out.
    pub judging: Option<usize>,
    pub moves_tried: usize,
    pub cursor: usize,
    pub may_move: bool,
    pub sketch: Sketch,
    undo: Vec<(usize, Cow<'a, [Claim]>)>,
    judges: BTreeMap<(Option<ProjectId>, Arc<Needs>), Judge>,
    /// By the address of a claim's needs, which one lease's claims share, and which outlive the board's use.
    recent_judges: Vec<Option<(*const Needs, Judge)>>,
    verdicts: Vec<Verdicts>,
    /// The tracks of each offer that a claim is under, in the order that they are best spent.
    offered: BTreeMap<OfferId, Arc<[usize]>>,
}

fn node_tracks(state: &State) -> Vec<Track<'_>> {
    // All three are in order of id, which saves a look-up for each node.
    let mut lanes = state.index.lanes.0.iter().peekable();
    let nodes = state.nodes.iter().zip(state.machines.iter()).zip(&state.fleet().ranks);
    let tracks = nodes.map(|((node, machine), rank)| {
        while lanes.next_if(|(unit, _)| **unit < machine.id.0).is_some() {}
        let lane = lanes.next_if(|(unit, _)| **unit == machine.id.0).map(|(_, lane)| &**lane);
        Track {
            node: Some(node),
            open: machine.is_bookable(),
            delay: machine.delay(),
            wear: machine.usage.lifetime_s + lane.map_or(0, |lane| lane.booked),
            ..Track::new(machine.id.0, lane, *rank)
        }
    });
    let mut all = Vec::with_capacity(state.fleet().ranks.len());
    all.extend(tracks);
    all
}

/// The highest first, since networks without an end are dealt from the lowest. Only a VLAN that is named can be one
/// that fewer switches have.
fn vlan_tracks(state: &State) -> Vec<Track<'_>> {
    let reach = state.vlan_reach();
    let widest = reach.values().max().copied().unwrap_or_default();
    let track = |(vlan, reach): (Vlan, usize)| {
        let rank = (widest - reach, usize::from(u16::MAX - vlan.0));
        Track {
            open: !state.index.standing_vlans.contains_key(&vlan),
            // One that is still on a port comes last, since a dead switch can keep it there for long.
            wear: state.index.vlans.contains_key(&vlan).into(),
            ..Track::new(vlan.unit(), state.index.lanes.get(vlan.unit()), rank)
        }
    };
    reach.into_iter().map(track).collect()
}

fn resource_tracks<'a>(state: &'a State, kind: &Name) -> Vec<Track<'a>> {
    let resources = state.resources.iter().filter(|resource| resource.kind == *kind).enumerate();
    let tracks = resources.map(|(rank, resource)| Track {
        open: resource.is_bookable(),
        ..Track::new(resource.id.0, state.index.lanes.get(resource.id.0), (0, rank))
    });
    tracks.collect()
}

impl<'a> Board<'a> {
    /// The lease `own` is planned afresh, so the claims that it has are left out.
    pub(super) fn new(state: &'a State, pool: &Pool, own: LeaseId) -> Self {
        let tracks = match pool {
            Pool::Nodes => node_tracks(state),
            Pool::Vlans => vlan_tracks(state),
            Pool::Resources { kind } => resource_tracks(state, kind),
        };
        let by_rank = if *pool == Pool::Nodes { state.fleet().by_rank.clone() } else { (0..tracks.len()).collect() };
        let mut board = Self {
            state,
            tracks,
            by_rank,
            own,
            placing: 0,
            effort: 0,
            judging: None,
            moves_tried: 0,
            cursor: 0,
            may_move: true,
            sketch: Sketch::default(),
            recent_judges: vec![None; RECENT_JUDGES],
            undo: Vec::new(),
            judges: BTreeMap::new(),
            verdicts: Vec::new(),
            offered: BTreeMap::new(),
        };
        if let Some(lease) = state.leases.get(own) {
            // A place that is leaving keeps what is left of its claim.
            let leaving: std::collections::BTreeSet<_> =
                lease.nodes().filter(|it| it.leaving.is_some()).map(|it| it.id.0).collect();
            for track in lease
                .units()
                .filter(|unit| !leaving.contains(unit))
                .filter_map(|unit| board.find(unit))
                .collect::<Vec<_>>()
            {
                let track = &mut board.tracks[track];
                track.claims.to_mut().retain(|claim| claim.lease != own);
                track.wear -= track.node.map_or(0, |_| lease.span().length());
            }
        }
        board
    }

    pub(super) fn find(&self, unit: Uuid) -> Option<usize> {
        self.tracks.binary_search_by_key(&unit, |track| track.id).ok()
    }

    pub(super) fn unit(&self, track: usize) -> Unit {
        let Track { id, node, .. } = self.tracks[track];
        let resource = || self.state.resources.get(id.into()).map(|resource| resource.name.clone());
        let name = node.map(|node| node.name.clone()).or_else(resource);
        Unit { id, name: name.unwrap_or_else(|| Name::joined(&Vlan::of_unit(id).to_string(), "")) }
    }

    pub(super) fn judge(&mut self, project: ProjectId, needs: &Arc<Needs>) -> Judge {
        // Projects that own nothing are all let onto the same nodes.
        let key = (self.state.fleet().owners.contains(&project).then_some(project), needs.clone());
        *self.judges.entry(key).or_insert_with(|| {
            self.verdicts.push(Verdicts::new(self.state, project, needs, self.tracks.len()));
            self.effort += self.tracks.len() / 8 + needs.filter.as_ref().map_or(0, String::len);
            Judge(self.verdicts.len() - 1)
        })
    }

    /// The only tracks worth asking about, if these needs are under an offer.
    pub(super) fn within_offer(&mut self, Judge(judge): Judge) -> Option<Arc<[usize]>> {
        let Access::Under(offer, _) = self.verdicts[judge].access() else { return None };
        if !self.offered.contains_key(&offer) {
            let mut tracks: Vec<_> =
                self.state.offers[offer].nodes.iter().filter_map(|node| self.find(node.0)).collect();
            tracks.sort_unstable_by_key(|track| self.tracks[*track].rank);
            self.effort += 10 * tracks.len();
            self.offered.insert(offer, tracks.into());
        }
        self.offered.get(&offer).cloned()
    }

    /// Whether a track could take a claim with these needs, at some time.
    pub(super) fn suits(&mut self, Judge(judge): Judge, track: usize) -> bool {
        self.effort += 1;
        let verdicts = &mut self.verdicts[judge];
        verdicts.known[track].unwrap_or_else(|| {
            let (Track { node, open, tier, .. }, mut cost) = (&self.tracks[track], 0);
            let suits = *open
                && self.judging.is_none_or(|spent| spent < MOST_JUDGING)
                && node.map_or(*tier == 0, |node| verdicts.judge(self.state, track, node, &mut cost));
            self.effort += cost;
            self.judging = self.judging.map(|spent| spent + cost);
            *verdicts.known[track].insert(suits)
        })
    }

    /// Whether a claim's right reaches to a track that suits it, for this span.
    pub(super) fn admits(&mut self, Judge(judge): Judge, track: usize, span: Span) -> bool {
        let Some(node) = self.tracks[track].node.filter(|_| self.state.has_offers()) else { return true };
        self.effort += 20;
        self.verdicts[judge].admits(self.state, node, span)
    }

    /// None for a claim that must stay where it is.
    pub(super) fn judge_of(&mut self, track: usize, place: usize) -> Option<Judge> {
        let claim = &self.tracks[track].claims[place];
        let needs = claim.needs.as_ref().filter(|_| claim.lease != self.own || claim.slot != self.placing)?;
        let address = Arc::as_ptr(needs);
        let slot = address.addr() % RECENT_JUDGES;
        if self.recent_judges[slot].is_none_or(|(known, _)| known != address) {
            if matches!(needs.access, Access::Under(offer, _) if self.state.offers[offer].nodes.len() < 2) {
                return None;
            }
            let (project, needs) = (claim.project, needs.clone());
            self.recent_judges[slot] = Some((address, self.judge(project, &needs)));
        }
        self.recent_judges[slot].map(|(_, judge)| judge)
    }

    pub(super) fn edit(&mut self, track: usize) -> &mut Vec<Claim> {
        self.sketch.forget(track);
        self.undo.push((track, self.tracks[track].claims.clone()));
        self.tracks[track].claims.to_mut()
    }

    pub(super) fn put(&mut self, track: usize, claim: Claim) {
        let place = self.tracks[track].first_after(claim.span.start);
        self.edit(track).insert(place, claim);
    }

    pub(super) fn mark(&self) -> usize {
        self.undo.len()
    }

    pub(super) fn roll_back(&mut self, mark: usize) {
        for (track, claims) in self.undo.drain(mark..).rev() {
            self.tracks[track].claims = claims;
            self.sketch.forget(track);
        }
    }

    /// Every claim that is not where the calendar has it, with its track.
    pub(super) fn changes(&self) -> impl Iterator<Item = (usize, &Claim)> {
        let touched: std::collections::BTreeSet<_> = self.undo.iter().map(|(track, _)| *track).collect();
        touched.into_iter().flat_map(move |track| {
            let before = self.state.index.lanes.get(self.tracks[track].id).map_or(&[][..], |lane| &lane.claims);
            let is_new = move |claim: &&Claim| {
                let found = before.binary_search_by_key(&claim.span, |old| old.span);
                claim.lease == self.own
                    || !found.is_ok_and(|old| (before[old].lease, before[old].slot) == (claim.lease, claim.slot))
            };
            self.tracks[track].claims.iter().filter(is_new).map(move |claim| (track, claim))
        })
    }

    /// What takes up these tracks during `within` and cannot be moved off them. No arrangement needs less.
    pub(super) fn confined(&mut self, among: &[usize], within: Span, most_effort: usize) -> Vec<Span> {
        let mut inside = vec![false; self.tracks.len()];
        among.iter().for_each(|track| inside[*track] = true);
        let outside: Vec<_> = (0..inside.len()).filter(|track| !inside[*track] && self.tracks[*track].open).collect();
        let (mut spans, mut can_leave) = (Vec::new(), BTreeMap::new());
        self.effort += inside.len();
        for &track in among {
            spans.extend(self.tracks[track].closures);
            let first = self.tracks[track].first_after(within.start);
            for place in first..first + self.tracks[track].during(within).len() {
                let span = self.tracks[track].claims[place].span;
                let judge = if outside.is_empty() { None } else { self.judge_of(track, place) };
                let leaves = judge.is_some_and(|judge| {
                    *can_leave.entry(judge).or_insert_with(|| {
                        let offered = self.within_offer(judge);
                        let mut others = offered.as_deref().unwrap_or(&outside).iter().filter(|other| !inside[**other]);
                        others.any(|other| self.effort > most_effort || self.suits(judge, *other))
                    })
                });
                // Under a closure it would count its track twice.
                if !leaves && self.tracks[track].closure(span).is_none() {
                    spans.push(span);
                }
            }
        }
        self.effort += 10 * spans.len();
        spans
    }

    /// How many of these tracks are left at the fullest instant, at best.
    pub(super) fn room(&mut self, among: &[usize], span: Span, most_effort: usize) -> usize {
        let uses = self.confined(among, span, most_effort).into_iter().map(|span| (span, 1));
        among.len().saturating_sub(peak(uses, span))
    }
}

//! Choosing what to merge.
//!
//! Two layers that are only ever used together, as when the snapshot between them was deleted, become one: the
//! lighter is copied into the heavier. Its blocks are hidden there by the original, or are the ones that showed through
//! anyway, so no disk changes. A chain that stays long because its snapshots are kept has its lightest stretch copied
//! into a new layer, which costs space until those snapshots go. A chain's first layer is left alone.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::LocalStore;
use super::catalog::Index;
use super::layer::{Layer, LayerSpec, Role};
use super::map::BLOCK;
use super::merge::Merge;
use crate::{DiskKind, Error};

/// Each layer in use costs an open file. The fault tests need such merges within a few steps.
const LONG_CHAIN: usize = if cfg!(test) { 4 } else { 64 };
const STRETCH: usize = if cfg!(test) { 3 } else { 8 };
/// How many jobs one step looks at.
const STEP_JOBS: usize = 32;
const RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Tidying {
    merge: Option<(Job, Merge)>,
    /// Jobs that failed, had no room or were not worth it, and when. They hold up no others.
    put_off: HashMap<Job, Instant>,
}

/// In order of urgency.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Job {
    /// Neighbours that nothing uses apart.
    Pair([LayerSpec; 2]),
    /// The same, but this volume writes the upper one.
    LivePair([LayerSpec; 2], Uuid),
    LongChain(Vec<LayerSpec>),
}

impl Tidying {
    pub(super) fn step(&mut self, store: &LocalStore) -> Result<bool, Error> {
        if let Some((job, mut merge)) = self.merge.take() {
            if merge.step(store).inspect_err(|_| _ = self.put_off.insert(job.clone(), Instant::now()))? {
                self.merge = Some((job, merge));
            }
            return Ok(true);
        }
        self.put_off.retain(|_, time| time.elapsed() < RETRY);
        let jobs = jobs(&store.catalog.index());
        let due = jobs.into_iter().filter(|job| !self.put_off.contains_key(job));
        let due: Vec<_> = due.take(STEP_JOBS).collect();
        let has_work = !due.is_empty();
        for job in due {
            let started = match &job {
                Job::Pair(layers) => start_pair(store, *layers),
                Job::LivePair(layers, volume) => freeze(store, *layers, *volume).map(|()| None),
                Job::LongChain(chain) => start_stretch(store, chain),
            };
            if let Ok(Some(merge)) = started {
                self.merge = Some((job, merge));
                break;
            }
            self.put_off.insert(job, Instant::now());
            started?;
        }
        Ok(has_work)
    }
}

fn jobs(index: &Index) -> Vec<Job> {
    let mut pairs: HashMap<[LayerSpec; 2], (usize, Option<Uuid>)> = HashMap::new();
    let mut long = Vec::new();
    for (id, record) in &index.records {
        for layers in record.layers[1..].array_windows() {
            let (count, volume) = pairs.entry(*layers).or_default();
            *count += 1;
            if record.kind == DiskKind::Volume && record.layers.ends_with(layers) {
                *volume = Some(*id);
            }
        }
        long.extend(Some(record.frozen()).filter(|chain| chain.len() > LONG_CHAIN));
    }
    pairs.retain(|layers, (count, _)| layers.iter().all(|layer| index.users[&layer.id] == *count));
    long.sort_by_key(|chain| std::cmp::Reverse(chain.len()));

    let frozen = pairs.iter().filter(|(_, (_, volume))| volume.is_none()).map(|(layers, _)| Job::Pair(*layers));
    let live = pairs.iter().filter_map(|(layers, (_, volume))| Some(Job::LivePair(*layers, (*volume)?)));
    frozen.chain(live).chain(long.into_iter().map(|chain| Job::LongChain(chain[1..].to_vec()))).collect()
}

fn start_pair(store: &LocalStore, layers @ [lower, upper]: [LayerSpec; 2]) -> Result<Option<Merge>, Error> {
    let Some(_pin) = store.catalog.pin_listed(&layers) else { return Ok(None) };
    let (lower_weight, upper_weight) = (store.directory().weight(lower.id)?, store.directory().weight(upper.id)?);
    let is_downward = upper.size == lower.size && upper_weight < lower_weight;
    let (target, weight) = if is_downward { (lower, upper_weight) } else { (upper, lower_weight) };
    can_merge(store, &layers, weight)?
        .then(|| Merge::new(store, &layers, target, store.catalog.pin(&[target])))
        .transpose()
}

/// Makes a live pair an ordinary one. The volume then has a live pair again, so this must free enough to be worth it.
fn freeze(store: &LocalStore, layers @ [lower, upper]: [LayerSpec; 2], volume: Uuid) -> Result<(), Error> {
    let Some(_pin) = store.catalog.pin_listed(&layers) else { return Ok(()) };
    if overlap(store, layers)? <= store.directory().weight(lower.id)?.max(store.directory().weight(upper.id)?) / 4 {
        return Ok(());
    }
    let _guard = store.locks.lock(&[volume]);
    let record = store.catalog.get(volume).filter(|record| record.layers.ends_with(&layers));
    record.map_or(Ok(()), |record| store.move_on(volume, &record, record.size()))
}

fn start_stretch(store: &LocalStore, chain: &[LayerSpec]) -> Result<Option<Merge>, Error> {
    let Some(_pin) = store.catalog.pin_listed(chain) else { return Ok(None) };
    let weights = chain.iter().map(|layer| store.directory().weight(layer.id)).collect::<Result<Vec<_>, _>>()?;
    let stretches = chain.windows(STRETCH).zip(weights.windows(STRETCH).map(|weights| weights.iter().sum()));
    let (layers, weight) = stretches.min_by_key(|(_, weight)| *weight).expect("a long chain has a stretch");
    if !can_merge(store, layers, weight)? {
        return Ok(None);
    }
    let (target, pin) = store.make_layer(layers[STRETCH - 1].size, Role::Writable)?;
    Merge::new(store, layers, target, pin).map(Some)
}

/// Whether the layers are saved, and copying `weight` bytes leaves guests at least as many.
fn can_merge(store: &LocalStore, layers: &[LayerSpec], weight: u64) -> Result<bool, Error> {
    for layer in layers {
        if store.directory().draft_path(layer.id).try_exists()? {
            return Ok(false);
        }
    }
    Ok(store.directory().space()?.free >= 2 * weight)
}

/// How many bytes both layers hold, going by their saved maps.
fn overlap(store: &LocalStore, layers: [LayerSpec; 2]) -> Result<u64, Error> {
    let [lower, upper] = layers.map(|spec| Layer::open(store.directory(), spec, Role::Frozen));
    let (lower, upper, mut blocks, mut next) = (lower?, upper?, 0, 0);
    while let Some(page) = upper.next_map_page(next)? {
        let both = lower.read_map(page)?.into_iter().zip(upper.read_map(page)?).map(|(lower, upper)| lower & upper);
        blocks += both.map(|word| u64::from(word.count_ones())).sum::<u64>();
        next = page + 1;
    }
    Ok(blocks * BLOCK)
}

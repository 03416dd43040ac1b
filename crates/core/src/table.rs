//! The records of one kind, by id and by name. Copies share their structure.

use crate::Name;
use crate::id::Id;
use crate::refusal::{Result, quoted, refuse, suggestion};
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use uuid::Uuid;

pub trait Record: Clone + Eq {
    type Id: Id;
    /// What people call this kind.
    const NOUN: &'static str;

    fn id(&self) -> Self::Id;

    /// None for a record that is not found by name, or no longer is.
    fn name(&self) -> Option<&Name> {
        None
    }
}

/// The ids that a set of pairs holds under one key.
pub(crate) fn under<K: Ord + Clone, I: Id>(set: &OrdSet<(K, I)>, key: K) -> impl Iterator<Item = I> {
    set.range((key.clone(), I::MIN)..=(key, I::MAX)).map(|(_, id)| *id)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table<T: Record> {
    rows: OrdMap<T::Id, Arc<T>>,
    names: OrdSet<(Name, T::Id)>,
}

impl<T: Record> Default for Table<T> {
    fn default() -> Self {
        Self { rows: OrdMap::new(), names: OrdSet::new() }
    }
}

impl<T: Record> Table<T> {
    pub fn get(&self, id: T::Id) -> Option<&Arc<T>> {
        self.rows.get(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.rows.values()
    }

    /// In order of id, which is that of their creation.
    pub fn after(&self, id: T::Id) -> impl Iterator<Item = &Arc<T>> {
        self.rows.range((Excluded(id), Unbounded)).map(|(_, row)| row)
    }

    /// The named records in order of name, from just after a given place.
    pub fn by_name(&self, after: Option<(Name, T::Id)>) -> impl Iterator<Item = &Arc<T>> {
        self.names.range((after.map_or(Unbounded, Excluded), Unbounded)).map(|(_, id)| &self.rows[id])
    }

    pub fn named(&self, name: &Name) -> impl Iterator<Item = &Arc<T>> + use<'_, T> {
        under(&self.names, name.clone()).map(|id| &self.rows[&id])
    }

    /// The record with this id, or else all with this name.
    pub(crate) fn matching(&self, reference: &str) -> Vec<&Arc<T>> {
        match Uuid::try_parse(reference).ok().and_then(|id| self.get(id.into())) {
            Some(row) => vec![row],
            None => Name::parse(reference).map(|name| self.named(&name).collect()).unwrap_or_default(),
        }
    }

    /// By name or id, for kinds whose names are site-wide and no secret from the caller.
    pub fn find(&self, reference: &str) -> Result<Arc<T>> {
        match self.matching(reference).first() {
            Some(row) => Ok(Arc::clone(row)),
            None => not_found(T::NOUN, reference, self.names.iter().map(|(name, _)| name.as_str())),
        }
    }

    /// The records that were added, changed or removed since `earlier`, as (before, after). Shared parts are skipped.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (Option<&'a T>, Option<&'a T>)> {
        earlier.rows.diff(&self.rows).map(|item| match item {
            DiffItem::Add(_, new) => (None, Some(&**new)),
            DiffItem::Update { old, new } => (Some(&**old.1), Some(&**new.1)),
            DiffItem::Remove(_, old) => (Some(&**old), None),
        })
    }

    /// Returns what stood there before.
    pub(crate) fn set(&mut self, id: T::Id, row: Option<Arc<T>>) -> Option<Arc<T>> {
        let name = row.as_ref().and_then(|row| row.name().cloned());
        let old = match row {
            Some(row) => self.rows.insert(id, row),
            None => self.rows.remove(&id),
        };
        let old_name = old.as_ref().and_then(|old| old.name());
        if old_name != name.as_ref() {
            if let Some(old_name) = old_name {
                self.names.remove(&(old_name.clone(), id));
            }
            self.names.extend(name.map(|name| (name, id)));
        }
        old
    }
}

impl<T: Record> std::ops::Index<T::Id> for Table<T> {
    type Output = Arc<T>;

    fn index(&self, id: T::Id) -> &Arc<T> {
        self.get(id).unwrap_or_else(|| panic!("the state refers to {} {id:?}, which it lacks", T::NOUN))
    }
}

pub(crate) fn not_found<'a, T>(noun: &str, reference: &str, known: impl Iterator<Item = &'a str>) -> Result<T> {
    let mut cure = suggestion(reference, known);
    if cure.is_empty() {
        cure = format!("; `rackshare {noun} list` shows those there are");
    }
    refuse!(NotFound, "there is no {noun} {}{cure}", quoted(reference))
}

//! Lists come a page at a time. A cursor names a place, so it holds while things are added and removed.

use super::call::{Answer, json};
use crate::Failure;
use rackshare_api::view::Page;
use rackshare_core::{Name, Record, Table};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use uuid::Uuid;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    /// From 1 to 5000. The default is 1000.
    limit: Option<usize>,
}

impl Paging {
    /// One more than a page holds, which shows whether another follows.
    pub(super) fn to_fetch(&self) -> usize {
        self.limit.unwrap_or(1000).clamp(1, 5000) + 1
    }

    pub(super) fn cursor<C>(&self, parse: impl FnOnce(&str) -> Option<C>) -> Result<Option<C>, Failure> {
        let parsed = |text| parse(text).ok_or_else(|| Failure::invalid("`after` takes the `next` of the page before"));
        self.after.as_deref().map(parsed).transpose()
    }

    pub(super) fn page<T, V: Serialize>(
        &self,
        rows: impl IntoIterator<Item = T>,
        cursor: impl FnOnce(&T) -> String,
        mut view: impl FnMut(T) -> V,
    ) -> Answer {
        self.sparse_page(rows, cursor, |row| Some(view(row)))
    }

    /// A row without a view is left out, but keeps its place.
    pub(super) fn sparse_page<T, V: Serialize>(
        &self,
        rows: impl IntoIterator<Item = T>,
        cursor: impl FnOnce(&T) -> String,
        view: impl FnMut(T) -> Option<V>,
    ) -> Answer {
        let mut rows: Vec<_> = rows.into_iter().take(self.to_fetch()).collect();
        let more = rows.len() == self.to_fetch() && rows.pop().is_some();
        let next = rows.last().filter(|_| more).map(cursor);
        json(&Page { items: rows.into_iter().filter_map(view).collect(), next })
    }

    /// A table's records in order of name.
    pub(super) fn by_name<T: Record, V: Serialize>(
        &self,
        table: &Table<T>,
        shown: impl Fn(&T) -> bool,
        view: impl Fn(&T) -> V,
    ) -> Answer {
        let after = self.cursor(|text| {
            let (name, id) = text.split_once('~')?;
            Some((Name::parse(name).ok()?, Uuid::try_parse(id).ok()?.into()))
        })?;
        let cursor = |row: &&T| format!("{}~{}", row.name().cloned().unwrap_or_default(), Into::<Uuid>::into(row.id()));
        self.page(table.by_name(after).map(|row| &**row).filter(|row| shown(row)), cursor, view)
    }
}

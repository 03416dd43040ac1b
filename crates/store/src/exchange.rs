//! The exchange's history: the ledger's entries, and contracts that are settled.

use crate::statement::{Statement, Value};
use crate::{Projects, Result, Store, StoreError};
use jiff::Timestamp;
use rackshare_core::model::{Account, Contract, Entry};
use rackshare_core::{ContractId, Credits, MarketId, ProjectId};
use sqlx::Row;
use sqlx::any::AnyRow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use uuid::Uuid;

const PAGE: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEntry {
    /// Rises with each entry.
    pub id: i64,
    pub entry: Entry,
}

fn damaged(table: &'static str) -> impl Fn(serde_json::Error) -> StoreError {
    move |cause| StoreError::Damaged { table, cause }
}

fn contract(row: &AnyRow) -> Result<Contract> {
    serde_json::from_str(&row.try_get::<String, _>("record")?).map_err(damaged("past_contracts"))
}

pub(crate) fn past_contract_row(contract: &Contract, json: Value) -> [Value; 6] {
    let market = contract.market.map(|market| market.to_string()).unwrap_or_default();
    let ends = contract.tariff.time().map_or(0, |time| time.end);
    let [id, buyer, seller] = [contract.id.0, contract.buyer.0, contract.seller.0].map(|id| id.to_string().into());
    [id, buyer, seller, market.into(), ends.into(), json]
}

impl Statement {
    fn with_a_side_in(self, projects: &Projects) -> Self {
        let ids = |some: &[ProjectId]| some.iter().map(|id| id.to_string().into()).collect::<Vec<_>>();
        match projects {
            Projects::Only(some) if !some.is_empty() => {
                self.sql(" AND (buyer IN ").tuple(ids(some)).sql(" OR seller IN ").tuple(ids(some)).sql(")")
            }
            _ => self.within(projects),
        }
    }
}

impl Store {
    pub(crate) fn entry_row(&self, entry: &Entry) -> Result<[Value; 4]> {
        let id = entry.at.as_microsecond().max(self.last_entry.load(Ordering::Relaxed) + 1);
        self.last_entry.store(id, Ordering::Relaxed);
        let record = serde_json::to_string(entry).map_err(damaged("ledger"))?;
        Ok([id.into(), entry.account.to_string().into(), entry.amount.0.into(), record.into()])
    }

    /// The projects' entries in a period, oldest first. The issuer's are left out.
    pub async fn entries(
        &self,
        projects: &Projects,
        period: &Range<Timestamp>,
        after: Option<i64>,
        limit: usize,
    ) -> Result<Vec<StoredEntry>> {
        let first = period.start.as_microsecond().max(after.map_or(i64::MIN, |id| id.saturating_add(1)));
        let select = Statement::new("SELECT id, record FROM ledger WHERE id >= ").value(first);
        let select = select.sql(" AND id < ").value(period.end.as_microsecond()).within(projects);
        let select = select.sql(" AND project <> ").value(ProjectId::ISSUER.to_string());
        let stored = |row: &AnyRow| {
            let entry = serde_json::from_str(&row.try_get::<String, _>(1)?).map_err(damaged("ledger"))?;
            Ok(StoredEntry { id: row.try_get(0)?, entry })
        };
        select.sql(" ORDER BY id").limit(limit).rows(&self.pool).await?.iter().map(stored).collect()
    }

    /// Shows `visit` all of those, a page at a time.
    pub async fn visit_entries(
        &self,
        projects: &Projects,
        period: &Range<Timestamp>,
        mut visit: impl FnMut(Entry),
    ) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.entries(projects, period, after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.id);
            page.into_iter().for_each(|stored| visit(stored.entry));
        }
    }

    /// The accounts, and the sum of each one's entries, as of one moment.
    pub async fn trial_balance(&self) -> Result<(Vec<Account>, BTreeMap<ProjectId, Credits>)> {
        let mut transaction = self.snapshot().await?;
        let records: Vec<String> =
            sqlx::query_scalar("SELECT record FROM accounts").fetch_all(&mut *transaction).await?;
        let sums: Vec<(String, i64)> =
            sqlx::query_as("SELECT project, CAST(SUM(amount) AS BIGINT) FROM ledger GROUP BY project")
                .fetch_all(&mut *transaction)
                .await?;
        transaction.rollback().await?;
        let accounts = records.iter().map(|record| serde_json::from_str(record).map_err(damaged("accounts")));
        let sum = |(id, sum): &(String, i64)| (ProjectId(Uuid::try_parse(id).unwrap_or(Uuid::max())), Credits(*sum));
        Ok((accounts.collect::<Result<_>>()?, sums.iter().map(sum).collect()))
    }

    /// Those that one of the projects is a side of, in order of id, from `first` on.
    pub async fn past_contracts(&self, projects: &Projects, first: ContractId, limit: usize) -> Result<Vec<Contract>> {
        let select = Statement::new("SELECT record FROM past_contracts WHERE id >= ").value(first.to_string());
        let rows = select.with_a_side_in(projects).sql(" ORDER BY id").limit(limit).rows(&self.pool).await?;
        rows.iter().map(contract).collect()
    }

    /// Shows `visit` every settled contract of a market that ran after `instant`.
    pub async fn visit_past_contracts(
        &self,
        market: MarketId,
        instant: Timestamp,
        mut visit: impl FnMut(Contract),
    ) -> Result<()> {
        let mut place = (instant.as_second().max(0), Uuid::max().to_string());
        loop {
            let select = Statement::new("SELECT * FROM past_contracts WHERE market = ").value(market.to_string());
            let select = select.sql(" AND (ends, id) > ").tuple([place.0.into(), place.1.into()]);
            let rows = select.sql(" ORDER BY ends, id").limit(PAGE).rows(&self.pool).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            place = (last.try_get("ends")?, last.try_get("id")?);
            rows.iter().try_for_each(|row| contract(row).map(&mut visit))?;
        }
    }
}

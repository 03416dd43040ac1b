//! Writing what several commands did, in one transaction.

use crate::statement::{Statement, Value, insert};
use crate::{Result, Store, StoreError};
use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::{Entry, Filing};
use rackshare_core::{Change, Event, NodeId, Row, Sealed};
use sqlx::{AnyConnection, Row as _};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

pub(crate) const REPLACING: &str = " ON CONFLICT (id) DO UPDATE SET record = excluded.record";
const REPLY_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// The answer to a request with an idempotency key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub key: String,
    /// Tells a retry from another request under the same key.
    pub request: String,
    /// It can hold a new token.
    pub body: Sealed,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    pub events: Vec<Event>,
    pub entries: Vec<Entry>,
    pub replies: Vec<Reply>,
    /// Each node's latest, or that it has none any more.
    pub evidence: Vec<(NodeId, Option<String>)>,
    pub filings: Vec<Filing>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
            && self.events.is_empty()
            && self.replies.is_empty()
            && self.evidence.is_empty()
            && self.filings.is_empty()
    }
}

impl Store {
    /// All or nothing, and durable. After an error it may be either, so the caller loads the state again.
    pub async fn commit(&self, batch: &Batch, now: Timestamp) -> Result<()> {
        // Dropping the transaction rolls it back. Committing after a failed statement would keep a part.
        let mut transaction = self.pool.begin().await?;
        write_changes(&mut transaction, &batch.changes).await?;
        insert(&mut transaction, "events", batch.events.iter().map(|event| self.event_row(event)).collect(), "")
            .await?;
        let entries = batch.entries.iter().map(|entry| self.entry_row(entry)).collect::<Result<_>>()?;
        insert(&mut transaction, "ledger", entries, "").await?;
        write_evidence(&mut transaction, &batch.evidence).await?;
        for filing in &batch.filings {
            crate::scans::write_filing(&mut transaction, filing).await?;
        }
        if !batch.replies.is_empty() {
            let expired =
                Statement::new("DELETE FROM replies WHERE at < ").value((now - REPLY_LIFETIME).as_microsecond());
            expired.execute(&mut transaction).await?;
            let row = |reply: &Reply| {
                [
                    reply.key.as_str().into(),
                    reply.request.as_str().into(),
                    reply.body.0.as_str().into(),
                    now.as_microsecond().into(),
                ]
            };
            insert(&mut transaction, "replies", batch.replies.iter().map(row).collect(), "").await?;
        }
        Ok(transaction.commit().await?)
    }

    fn event_row(&self, event: &Event) -> [Value; 6] {
        let id = event.at.as_microsecond().max(self.last_event.load(Ordering::Relaxed) + 1);
        self.last_event.store(id, Ordering::Relaxed);
        let project = event.project.map(|project| project.to_string()).unwrap_or_default();
        let [actor, action, subject, detail] =
            [&event.actor, &event.action, &event.subject, &event.detail].map(|text| text.as_str().into());
        [id.into(), actor, project.into(), action, subject, detail]
    }

    /// Kept for at least a day.
    pub async fn reply(&self, key: &str) -> Result<Option<Reply>> {
        let rows = Statement::new("SELECT request, reply FROM replies WHERE id = ").value(key).rows(&self.pool).await?;
        rows.first()
            .map(|row| Ok(Reply { key: key.into(), request: row.try_get(0)?, body: Sealed(row.try_get(1)?) }))
            .transpose()
    }
}

async fn write_evidence(connection: &mut AnyConnection, evidence: &[(NodeId, Option<String>)]) -> Result<()> {
    for (node, evidence) in evidence {
        let id = Value::from(node.to_string());
        match evidence {
            Some(json) => insert(connection, "evidence", vec![[id, json.as_str().into()]], REPLACING).await?,
            None => Statement::new("DELETE FROM evidence WHERE id = ").value(id).execute(connection).await?,
        }
    }
    Ok(())
}

async fn write_changes(connection: &mut AnyConnection, changes: &[Change]) -> Result<()> {
    let last_of_each: BTreeMap<_, _> =
        changes.iter().map(|change @ (Change::Put(row) | Change::Remove(row))| (row.key(), change)).collect();
    let mut puts = BTreeMap::<_, Vec<_>>::new();
    let (mut past_leases, mut past_contracts) = (Vec::new(), Vec::new());
    for ((table, id), change) in last_of_each {
        let id = Value::from(id.to_string());
        let json = |row: &Row| row.to_json().map(Value::from).map_err(|cause| StoreError::Damaged { table, cause });
        match change {
            Change::Put(row) => puts.entry(table).or_default().push([id, json(row)?]),
            Change::Remove(row) => {
                Statement::new("DELETE FROM ")
                    .sql(table)
                    .sql(" WHERE id = ")
                    .value(id.clone())
                    .execute(connection)
                    .await?;
                if let Row::Contract(contract) = row {
                    past_contracts.push(crate::exchange::past_contract_row(contract, json(row)?));
                }
                if let Row::Lease(lease) = row {
                    past_leases.push([
                        id,
                        lease.project.to_string().into(),
                        lease.name.as_str().into(),
                        json(row)?,
                        lease.end.as_second().into(),
                    ]);
                }
            }
        }
    }
    for (table, rows) in puts {
        insert(connection, table, rows, REPLACING).await?;
    }
    insert(connection, "past_contracts", past_contracts, " ON CONFLICT (id) DO NOTHING").await?;
    Ok(insert(connection, "past_leases", past_leases, REPLACING).await?)
}

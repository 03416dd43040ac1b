//! A database and a provisioner that live in memory, outlast the site, and fail when told to.

use async_trait::async_trait;
use jiff::Timestamp;
use rackshare_core::model::{DiskState, ExportState};
use rackshare_core::{Change, Credits, Event, Filed, ProjectId, Row, State, audit_ledger};
use rackshare_site::engine::{Engine, Journal};
use rackshare_store::{Batch, Reply, StoreError};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use uuid::Uuid;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Commits {
    #[default]
    Work,
    /// The next one fails.
    FailOnce,
    /// The next one is stored, and then reported as failed.
    LoseAnswerOnce,
}

#[derive(Default)]
struct Tables {
    rows: BTreeMap<(&'static str, Uuid), String>,
    events: Vec<Event>,
    /// Of each account's entries.
    sums: BTreeMap<ProjectId, Credits>,
    filed: Filed,
    commits: Commits,
}

/// Keeps records as their JSON, so that a restart also shows what does not survive being stored.
#[derive(Default)]
pub(crate) struct MemoryJournal(Mutex<Tables>);

impl MemoryJournal {
    pub(crate) fn set(&self, commits: Commits) {
        self.0.lock().unwrap().commits = commits;
    }

    pub(crate) fn filed(&self) -> Filed {
        self.0.lock().unwrap().filed.clone()
    }

    pub(crate) fn events(&self) -> Vec<Event> {
        self.0.lock().unwrap().events.clone()
    }
}

#[async_trait]
impl Journal for MemoryJournal {
    async fn load(&self) -> Result<State, StoreError> {
        let tables = self.0.lock().unwrap();
        let rows = tables.rows.iter().map(|((table, _), json)| Row::from_json(table, json).unwrap());
        Ok(State::from_rows(rows, tables.events.last().map(|event| event.at).unwrap_or_default()))
    }

    async fn commit(&self, batch: &Batch, _now: Timestamp) -> Result<(), StoreError> {
        // A crash can fall before the write, or between it and the answer.
        tokio::time::sleep(Duration::from_millis(1)).await;
        let commits = {
            let mut tables = self.0.lock().unwrap();
            let commits = std::mem::take(&mut tables.commits);
            if commits != Commits::FailOnce {
                for change in &batch.changes {
                    match change {
                        Change::Put(row) => tables.rows.insert(row.key(), row.to_json().unwrap()),
                        Change::Remove(row) => tables.rows.remove(&row.key()),
                    };
                }
                batch.filings.iter().for_each(|filing| tables.filed.apply(filing));
                tables.events.extend(batch.events.iter().cloned());
                batch.entries.iter().for_each(|entry| *tables.sums.entry(entry.account).or_default() += entry.amount);
                let accounts = tables.rows.range(("accounts", Uuid::nil())..=("accounts", Uuid::max()));
                let accounts: Vec<_> = accounts.map(|(_, json)| serde_json::from_str(json).unwrap()).collect();
                assert_eq!(audit_ledger(&accounts, &tables.sums), [""; 0]);
            }
            commits
        };
        tokio::time::sleep(Duration::from_millis(1)).await;
        if commits == Commits::Work { Ok(()) } else { Err(StoreError::TooNew(0)) }
    }

    async fn reply(&self, _key: &str) -> Result<Option<Reply>, StoreError> {
        Ok(None)
    }
}

/// Reports every order done, while it is up.
pub(crate) async fn provisioner(engine: Engine, mut up: watch::Receiver<bool>) {
    let mut snapshots = engine.watch();
    let has_work = |state: &Arc<State>| {
        state
            .disks
            .iter()
            .any(|disk| matches!(disk.state, DiskState::Creating | DiskState::Changing | DiskState::Deleting))
            || state.exports.iter().any(|export| matches!(export.state, ExportState::Opening | ExportState::Closing))
            || state.running_scans().next().is_some()
    };
    while let Ok(orders) = snapshots.wait_for(has_work).await.map(|state| state.clone()) {
        tokio::time::sleep(Duration::from_millis(20)).await;
        up.wait_for(|up| *up).await.map(drop).unwrap();
        let reported = engine.write(move |txn| {
            for disk in orders.disks.iter() {
                match disk.state {
                    DiskState::Creating if disk.id.0.as_u128() % 16 == 0 => {
                        txn.disk_made(disk.id, Err("no space".into()))
                    }
                    DiskState::Creating => txn.disk_made(disk.id, Ok(disk.size)),
                    DiskState::Changing => disk
                        .change
                        .into_iter()
                        .for_each(|change| txn.disk_changed(disk.id, change.order, Ok(change.size))),
                    DiskState::Deleting => txn.disk_deleted(disk.id),
                    _ => {}
                }
            }
            crate::scans::answer(txn, &orders);
            for export in orders.exports.iter() {
                match export.state {
                    ExportState::Open if export.id.0.as_u128() % 8 == 0 && export.epoch % 3 == 0 => {
                        txn.export_interrupted(export.id, export.epoch)
                    }
                    ExportState::Opening => txn.export_opened(export.id, export.epoch, Ok(())),
                    ExportState::Closing => txn.export_closed(export.id, export.epoch),
                    _ => {}
                }
            }
            Ok(())
        });
        // If it failed, the orders still stand.
        let _ = reported.await;
    }
}

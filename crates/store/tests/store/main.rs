//! The same tests on SQLite and on PostgreSQL.

mod database;
mod scans;

use database::Database;
use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::{Contract, Entry, EntryKind, Lease, LeaseEvent};
use rackshare_core::{
    Change, ContractId, Credits, Event, LeaseId, Name, NodeId, ProjectId, Row, Sealed, State, TABLES, audit_ledger,
};
use rackshare_store::{Batch, Projects, Reply, Store, StoreError};
use scans::*;
use serde_json::Value;
use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use uuid::Uuid;

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                let database = crate::Database::sqlite();
                crate::$test(&database).await;
                database.remove().await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                let Some(database) = crate::Database::postgres().await else { return };
                crate::$test(&database).await;
                database.remove().await;
            }
        }
    )*};
}

on_both!(
    every_kind_of_record_comes_back,
    a_commit_that_fails_leaves_nothing,
    a_load_sees_no_part_of_a_commit,
    events_are_found_by_project_and_subject_newest_first,
    a_removed_lease_becomes_history,
    a_reply_is_kept_for_a_day,
    a_later_format_and_a_damaged_record_are_refused,
    format_1_opens_whole,
    format_2_opens_whole,
    format_3_opens_whole,
    format_4_opens_whole,
    format_5_opens_whole,
    a_feeds_bytes_come_back,
    results_are_found_by_their_project_alone,
    events_about_scans_are_for_those_who_scan,
    a_subscription_to_every_event_gains_the_later_ones,
    only_a_nodes_latest_evidence_is_kept,
    entries_and_settled_contracts_are_for_their_projects,
);

/// For each format, its migration and then rows of what it added.
const FORMATS: [&str; 5] = [
    include_str!("format-1.sql"),
    include_str!("format-2.sql"),
    include_str!("format-3.sql"),
    include_str!("format-4.sql"),
    include_str!("format-5.sql"),
];
const NOW: Timestamp = Timestamp::constant(1_798_761_600, 0);
const NODE: NodeId = NodeId(Uuid::from_u128(0x01900000_0000_7000_8000_000093000001));
const A: ProjectId = ProjectId(Uuid::from_u128(0xa));
const B: ProjectId = ProjectId(Uuid::from_u128(0xb));

/// Each live record of the fixtures up to a format: its table and its JSON.
fn records(format: usize) -> impl Iterator<Item = (&'static str, String)> {
    FORMATS[..format].iter().flat_map(|fixture| fixture.lines()).filter_map(|line| {
        let table = line.strip_prefix("INSERT INTO ")?.split(' ').next().filter(|table| TABLES.contains(table))?;
        Some((table, line[line.find('{')?..=line.rfind('}')?].replace("''", "'")))
    })
}

fn rows() -> impl Iterator<Item = Row> {
    records(FORMATS.len()).map(|(table, json)| Row::from_json(table, &json).unwrap())
}

fn lease(id: u128, project: ProjectId, name: &str) -> Row {
    let model = rows().find_map(|row| if let Row::Lease(lease) = row { Some(Lease::clone(&lease)) } else { None });
    let (id, name) = (LeaseId(Uuid::from_u128(id)), Name::parse(name).unwrap());
    Row::Lease(Lease { id, project, name, ..model.unwrap() }.into())
}

fn event(project: Option<ProjectId>, subject: &str, detail: impl ToString) -> Event {
    let (actor, action) = ("ada".into(), "test".into());
    Event { at: NOW, actor, project, action, subject: subject.into(), detail: detail.to_string() }
}

fn entry(account: ProjectId, amount: i64) -> Entry {
    let (project, amount, kind) = ("p".into(), Credits(amount), EntryKind::Grant);
    Entry {
        at: NOW,
        account,
        project,
        kind,
        amount,
        balance: amount,
        other: None,
        contract: None,
        subject: None,
        note: "".into(),
    }
}

fn reply(key: &str) -> Reply {
    Reply { key: key.into(), request: "request".into(), body: Sealed("00ff".into()) }
}

async fn change(store: &Store, changes: impl IntoIterator<Item = Change>) {
    store.commit(&Batch { changes: changes.into_iter().collect(), ..Batch::default() }, NOW).await.unwrap();
}

async fn every_kind_of_record_comes_back(database: &Database) {
    let store = database.open().await;
    let mut expected = State::default();
    let many = || (1..=200).map(|id| lease(id, A, "run"));
    let changed =
        [Change::Put(lease(1, A, "first")), Change::Put(lease(1, A, "second")), Change::Remove(lease(2, A, "run"))];
    for changes in
        [rows().chain(many()).map(Change::Put).collect(), Vec::from(changed), rows().map(Change::Remove).collect()]
    {
        changes.iter().for_each(|change| expected.apply(change));
        change(&store, changes).await;
        assert_eq!(database.open().await.load().await.unwrap(), expected);
    }
    assert!(TABLES.iter().all(|table| rows().any(|row| row.key().0 == *table)));
}

async fn a_commit_that_fails_leaves_nothing(database: &Database) {
    let store = database.open().await;
    change(&store, [Change::Put(lease(1, A, "run"))]).await;
    let before = store.load().await.unwrap();
    // Replies are written last, and two with one key clash.
    let mut batch = Batch {
        changes: rows().map(Change::Put).chain([Change::Remove(lease(1, A, "run"))]).collect(),
        events: vec![event(None, "run", "")],
        entries: vec![entry(A, 1)],
        replies: vec![reply("key"), reply("key")],
        evidence: vec![(NODE, Some("{}".into()))],
        filings: Vec::new(),
    };
    assert!(matches!(store.commit(&batch, NOW).await, Err(StoreError::Database(_))));
    assert_eq!(store.load().await.unwrap(), before);
    assert_eq!(store.past_lease(&Projects::All, "run").await.unwrap(), None);
    assert_eq!(store.reply("key").await.unwrap(), None);
    assert_eq!(store.evidence(NODE).await.unwrap(), None);
    assert_eq!(store.trial_balance().await.unwrap().1, [].into());

    batch.replies.pop();
    store.commit(&batch, NOW).await.unwrap();
    assert_eq!(database.open().await.load().await.unwrap().rows().count(), rows().count());
}

/// `doctor` loads while the writer goes on.
async fn a_load_sees_no_part_of_a_commit(database: &Database) {
    let store = database.open().await;
    let live = || rows().filter(|row| !matches!(row, Row::Lease(_)));
    let write = async {
        for _ in 0..15 {
            change(&store, live().map(Change::Put)).await;
            change(&store, live().map(Change::Remove)).await;
        }
    };
    let read = async {
        let whole = [0, live().count()];
        loop {
            let loaded = store.load().await.unwrap().rows().count();
            assert!(whole.contains(&loaded), "{loaded} records, of {whole:?}");
        }
    };
    tokio::select! { () = write => {}, () = read => {} }
}

async fn events_are_found_by_project_and_subject_newest_first(database: &Database) {
    let about = [(Some(A), "x"), (Some(B), "x"), (None, "x"), (Some(A), "y'; --"), (Some(A), "x")];
    // All at one instant, and each after a restart.
    for (n, (project, subject)) in about.into_iter().enumerate() {
        let store = database.open().await;
        store.load().await.unwrap();
        let events = vec![event(project, subject, format!("{n}\0"))];
        store.commit(&Batch { events, ..Batch::default() }, NOW).await.unwrap();
    }
    let store = database.open().await;
    assert_eq!(store.load().await.unwrap().clock.as_second(), NOW.as_second());
    for (projects, subject, expected) in [
        (Projects::All, None, "4 3 2 1 0 "),
        (Projects::All, Some("y'; --"), "3 "),
        (Projects::Only(vec![A]), Some("x"), "4 0 "),
        (Projects::Only(vec![A, B]), None, "4 3 1 0 "),
        (Projects::Only(vec![]), None, ""),
    ] {
        let (mut found, mut before) = (String::new(), i64::MAX);
        while let page @ [.., last] = &store.events(&projects, &[], subject, before, 2).await.unwrap()[..] {
            assert!(page.len() <= 2);
            found.extend(page.iter().map(|stored| stored.event.detail.as_str()));
            before = last.id;
        }
        assert_eq!(found, expected, "{projects:?} {subject:?}");
    }
}

async fn a_removed_lease_becomes_history(database: &Database) {
    let store = database.open().await;
    change(&store, [Change::Put(lease(99, A, "run"))]).await;
    let past = [(0xa0, A, "run"), (0x9, A, "run"), (0xb0, B, "run"), (0x10, A, "other")];
    change(&store, past.map(|(id, project, name)| Change::Remove(lease(id, project, name)))).await;
    let (of_a, id) = (Projects::Only(vec![A]), |lease: Lease| lease.id.0.as_u128());
    for (projects, after, limit, expected) in [
        (&Projects::All, 0, usize::MAX, &[0x9, 0x10, 0xa0, 0xb0][..]),
        (&of_a, 0, 2, &[0x9, 0x10]),
        (&of_a, 0x10, 2, &[0xa0]),
    ] {
        let page = store.past_leases(projects, LeaseId(Uuid::from_u128(after)), limit).await.unwrap();
        assert_eq!(page.into_iter().map(id).collect::<Vec<_>>(), expected);
    }
    let [own, foreign] = [0x9, 0xb0].map(|id| Uuid::from_u128(id).to_string());
    for (reference, expected) in [("run", Some(0xa0)), (&own, Some(0x9)), (&foreign, None), ("no\0ne", None)] {
        assert_eq!(store.past_lease(&of_a, reference).await.unwrap().map(id), expected);
    }
}

async fn a_reply_is_kept_for_a_day(database: &Database) {
    let store = database.open().await;
    for (key, hours, first_is_kept) in [("first", 0, true), ("second", 24, true), ("third", 25, false)] {
        let batch = Batch { replies: vec![reply(key)], ..Batch::default() };
        store.commit(&batch, NOW + SignedDuration::from_hours(hours)).await.unwrap();
        assert_eq!(store.reply("first").await.unwrap(), first_is_kept.then(|| reply("first")));
        assert_eq!(store.reply(key).await.unwrap(), Some(reply(key)));
    }
}

async fn a_later_format_and_a_damaged_record_are_refused(database: &Database) {
    let store = database.open().await;
    database.execute("INSERT INTO nodes VALUES ('1', '{\"id\": ')").await;
    assert!(matches!(store.load().await, Err(StoreError::Damaged { table: "nodes", .. })));
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
        SELECT 999, '', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    database.execute(later).await;
    assert!(matches!(Store::open(&database.url).await, Err(StoreError::TooNew(999))));
}

/// A record may have gained fields since, but has lost none.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

async fn format_1_opens_whole(database: &Database) {
    opens_whole(1, database).await;
}

async fn format_2_opens_whole(database: &Database) {
    opens_whole(2, database).await;
}

async fn format_3_opens_whole(database: &Database) {
    opens_whole(3, database).await;
    let store = database.open().await;
    let (accounts, sums) = store.trial_balance().await.unwrap();
    assert_eq!((audit_ledger(&accounts, &sums), sums.len()), (vec![], 2));
    let entries = store.entries(&Projects::All, &(Timestamp::MIN..NOW), None, 9).await.unwrap();
    assert_eq!(entries.iter().map(|stored| stored.entry.amount.to_string()).collect::<Vec<_>>(), ["97.25"]);
    assert_eq!(store.past_contracts(&Projects::All, ContractId(Uuid::nil()), 9).await.unwrap().len(), 1);
}

async fn format_4_opens_whole(database: &Database) {
    opens_whole(4, database).await;
    assert_eq!(database.open().await.evidence(NODE).await.unwrap().as_deref(), Some(r#"{"format":1}"#));
}

async fn a_subscription_to_every_event_gains_the_later_ones(database: &Database) {
    install(3, database).await;
    database.execute(r#"UPDATE subscriptions SET record = REPLACE(record, '"idle"]', '"idle","recalled"]')"#).await;
    let state = database.open().await.load().await.unwrap();
    let mut counts: Vec<_> = state.subscriptions.iter().map(|subscription| subscription.events.len()).collect();
    counts.sort();
    assert_eq!(counts, [1, LeaseEvent::WORDS.len()]);
}

async fn only_a_nodes_latest_evidence_is_kept(database: &Database) {
    let store = database.open().await;
    for (told, kept) in [([Some("1"), Some("2")], Some("2")), ([None, Some("3")], Some("3")), ([Some("4"), None], None)]
    {
        let evidence = told.map(|json| (NODE, json.map(Into::into))).into();
        store.commit(&Batch { evidence, ..Batch::default() }, NOW).await.unwrap();
        assert_eq!(store.evidence(NODE).await.unwrap().as_deref(), kept);
    }
}

async fn entries_and_settled_contracts_are_for_their_projects(database: &Database) {
    // All at one instant, and each after a restart.
    for (account, amount) in [(A, 1), (B, 2), (A, 4), (ProjectId::ISSUER, -7)] {
        let store = database.open().await;
        store.load().await.unwrap();
        let batch = Batch { entries: vec![entry(account, amount)], ..Batch::default() };
        store.commit(&batch, NOW).await.unwrap();
    }
    let store = database.open().await;
    let (second, mut seen) = (NOW..NOW + SignedDuration::from_secs(1), Vec::new());
    store.visit_entries(&Projects::Only(vec![A]), &second, |entry| seen.push(entry.amount.0)).await.unwrap();
    assert_eq!(seen, [1, 4]);
    assert_eq!(store.entries(&Projects::All, &(second.end..Timestamp::MAX), None, 9).await.unwrap(), []);
    let (accounts, sums) = store.trial_balance().await.unwrap();
    assert_eq!(sums, [(ProjectId::ISSUER, Credits(-7)), (A, Credits(5)), (B, Credits(2))].into());
    assert_eq!(audit_ledger(&accounts, &sums).len(), 3);

    let model =
        rows().find_map(|row| if let Row::Contract(it) = row { Some(Contract::clone(&it)) } else { None }).unwrap();
    change(&store, [Change::Remove(Row::Contract(Contract { buyer: A, seller: B, ..model.clone() }.into()))]).await;
    for (projects, count) in [(vec![A], 1), (vec![B], 1), (vec![A, B], 1), (vec![ProjectId::SITE], 0), (vec![], 0)] {
        assert_eq!(store.past_contracts(&Projects::Only(projects), model.id, 9).await.unwrap().len(), count);
    }
    for (instant, count) in [(NOW, 1), (Timestamp::MAX, 0)] {
        let mut found = 0;
        store.visit_past_contracts(model.market.unwrap(), instant, |_| found += 1).await.unwrap();
        assert_eq!(found, count);
    }
}

async fn install(format: usize, database: &Database) {
    let mut migrations = Vec::new();
    for (version, fixture) in (1..).zip(&FORMATS[..format]) {
        let (schema, inserts) = fixture.split_at(fixture.find("-- Rows.").unwrap());
        migrations.push(Migration::new(version, "".into(), MigrationType::Simple, schema.into_sql_str(), false));
        Migrator::with_migrations(migrations.clone()).run(&mut database.connect().await).await.unwrap();
        database.execute(inserts).await;
    }
}

async fn opens_whole(format: usize, database: &Database) {
    install(format, database).await;
    let store = database.open().await;
    let state = store.load().await.unwrap();
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let loaded: Vec<_> = state.rows().map(|row| (row.key().0, parse(&row.to_json().unwrap()))).collect();
    for (table, json) in records(format) {
        assert!(loaded.iter().any(|(kind, now)| *kind == table && keeps(now, &parse(&json))), "{json}");
    }
    assert_eq!((loaded.len(), state.clock), (records(format).count(), NOW));
    let mut past = Vec::new();
    store.visit_past_leases(&Projects::All, NOW, |lease| past.push(lease)).await.unwrap();
    assert_eq!(past, [store.past_lease(&Projects::All, "ended").await.unwrap().unwrap()]);
    assert_eq!(store.events(&Projects::All, &[], None, i64::MAX, 9).await.unwrap()[0].event.action, "lease.create");
    assert_eq!(store.reply("key").await.unwrap(), Some(reply("key")));
}

#[tokio::test]
async fn a_file_is_for_its_owner_alone_whatever_its_folder_is_called() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::TempDir::with_prefix("100% odd?#").unwrap();
    let store = Store::open_file(&folder.path().join("site.db")).await.unwrap();
    change(&store, rows().map(Change::Put)).await;
    for file in ["site.db", "site.db-wal"] {
        assert_eq!(folder.path().join(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
}

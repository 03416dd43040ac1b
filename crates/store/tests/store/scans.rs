//! What is filed beside the state.

use crate::{A, B, Database, NOW, event, opens_whole};
use rackshare_core::model::{FiledResult, Filing, Instructions};
use rackshare_core::{DiskId, Event, FeedId, ProjectId, ScanId};
use rackshare_store::{Batch, Projects, Results, Store};
use uuid::Uuid;

const FEED: FeedId = FeedId(Uuid::from_u128(0xf));

fn disk(number: u128) -> DiskId {
    DiskId(Uuid::from_u128(number))
}

fn result(project: ProjectId, number: u128, advisories: Option<&str>) -> Filing {
    Filing::Result(Box::new(FiledResult {
        project,
        disk: disk(number),
        scan: ScanId(Uuid::from_u128(project.0.as_u128() << 8 | number)),
        release: Some("Debian:12".into()),
        feed: advisories.map(|_| FEED),
        advisories: advisories.map(|ids| ids.split_whitespace().map(Into::into).collect()),
        summary: number.to_string(),
        record: format!("record {number}"),
    }))
}

async fn file(store: &Store, filings: impl Into<Vec<Filing>>) {
    store.commit(&Batch { filings: filings.into(), ..Batch::default() }, NOW).await.unwrap();
}

async fn listed(store: &Store, project: ProjectId, advisory: Option<&str>) -> String {
    let found = store.scan_summaries(project, Results::After { disk: disk(0), advisory }, 9).await.unwrap();
    found.into_iter().map(|it| it.json).collect()
}

pub(crate) async fn format_5_opens_whole(database: &Database) {
    opens_whole(5, database).await;
    let store = database.open().await;
    let (_, filed) = store.load_with_filed().await.unwrap();
    let plan = store.scan_plan(*filed.plans.first().unwrap()).await.unwrap().unwrap();
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Instructions>(&plan).unwrap()).unwrap(), plan);
    assert!(listed(&store, filed.results.first().unwrap().0, Some("CVE-2020-1")).await.contains("Debian 12"));
}

pub(crate) async fn a_feeds_bytes_come_back(database: &Database) {
    let store = database.open().await;
    for bytes in [(0..=255).cycle().take(100_000).collect(), b"012".to_vec()] {
        file(&store, [Filing::Feed(FEED, Some(bytes.clone()))]).await;
        assert_eq!(store.feed_content(FEED).await.unwrap(), Some(bytes));
        file(&store, [Filing::Feed(FEED, None)]).await;
        assert_eq!(store.feed_content(FEED).await.unwrap(), None);
    }
}

pub(crate) async fn results_are_found_by_their_project_alone(database: &Database) {
    let store = database.open().await;
    file(&store, [result(A, 1, None), result(A, 2, Some("")), result(A, 3, None), result(B, 1, Some("CVE-1"))]).await;
    file(&store, [result(A, 1, Some("CVE-12 DSA-1")), result(B, 4, Some(""))]).await;
    for (advisory, expected) in
        [(None, "123"), (Some("cve-12"), "13"), (Some("CVE-1"), "3"), (Some("CVE_12"), "3"), (Some("%"), "3")]
    {
        assert_eq!(listed(&store, A, advisory).await, expected, "{advisory:?}");
    }
    let scan = Results::OfScan(ScanId(Uuid::from_u128(0xa01)));
    assert_eq!(store.scan_record(A, scan).await.unwrap().unwrap().json, "record 1");
    assert_eq!(store.scan_record(B, scan).await.unwrap(), None);
    assert_eq!(store.results_behind("Debian:12", FEED).await.unwrap(), [(A, disk(3))]);
    assert_eq!(store.scanned_releases().await.unwrap(), ["Debian:12"]);

    let [kept, gone] =
        [(1, vec![B]), (2, vec![])].map(|(n, kept_for)| Filing::DropResultsOfDisk { disk: disk(n), kept_for });
    file(&store, [kept, gone]).await;
    assert_eq!([listed(&store, A, None).await, listed(&store, B, None).await], ["3", "14"]);
    file(&store, [Filing::DropResultsOfProject(B)]).await;
    assert_eq!(store.load_with_filed().await.unwrap().1.results, [(A, disk(3))].into());
}

pub(crate) async fn events_about_scans_are_for_those_who_scan(database: &Database) {
    let store = database.open().await;
    let of_scan = |project| Event { action: "scan.finding".into(), ..event(Some(project), "x", "") };
    let events = vec![event(Some(A), "x", ""), of_scan(A), of_scan(B)];
    store.commit(&Batch { events, ..Batch::default() }, NOW).await.unwrap();
    let only_a = Projects::Only(vec![A]);
    for (projects, scanning, count) in [(&Projects::All, &[][..], 1), (&Projects::All, &[B], 2), (&only_a, &[A, B], 2)]
    {
        assert_eq!(store.events(projects, scanning, None, i64::MAX, 9).await.unwrap().len(), count);
    }
}

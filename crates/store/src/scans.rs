//! What scans need and the state does not hold: plans, feeds, and each project's latest result for a disk.

use crate::commit::REPLACING;
use crate::statement::{Statement, Value, insert};
use crate::{Result, Store};
use rackshare_core::model::{FiledResult, Filing};
use rackshare_core::{DiskId, FeedId, Filed, PlanId, ProjectId, ScanId, State};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use uuid::Uuid;

const REPLACING_RESULT: &str = " ON CONFLICT (project, disk) DO UPDATE SET scan = excluded.scan, \
    release_name = excluded.release_name, feed = excluded.feed, summary = excluded.summary, \
    advisories = excluded.advisories, record = excluded.record";

fn text(id: impl Into<Uuid>) -> Value {
    id.into().to_string().into()
}

fn id_at<I: From<Uuid>>(row: &AnyRow, column: usize) -> sqlx::Result<I> {
    Uuid::try_parse(&row.try_get::<String, _>(column)?).map(I::from).map_err(|error| sqlx::Error::Decode(error.into()))
}

fn result_row(result: &FiledResult) -> [Value; 8] {
    let advisories = result.advisories.as_ref().map(|ids| ids.iter().fold(" ".to_owned(), |all, id| all + id + " "));
    [
        text(result.project),
        text(result.disk),
        text(result.scan),
        result.release.clone().unwrap_or_default().into(),
        result.feed.map_or("".into(), text),
        result.summary.as_str().into(),
        advisories.unwrap_or_default().into(),
        result.record.as_str().into(),
    ]
}

pub(crate) async fn write_filing(connection: &mut AnyConnection, filing: &Filing) -> sqlx::Result<()> {
    let deletion = match filing {
        Filing::Plan(id, Some(json)) => {
            return insert(connection, "scan_plans", vec![[text(*id), json.as_str().into()]], REPLACING).await;
        }
        Filing::Feed(id, Some(content)) => {
            return insert(connection, "feed_contents", vec![[text(*id), Value::Bytes(content.clone())]], "").await;
        }
        Filing::Result(result) => {
            return insert(connection, "scan_results", vec![result_row(result)], REPLACING_RESULT).await;
        }
        Filing::Plan(id, None) => Statement::new("DELETE FROM scan_plans WHERE id = ").value(text(*id)),
        Filing::Feed(id, None) => Statement::new("DELETE FROM feed_contents WHERE id = ").value(text(*id)),
        Filing::DropResultsOfProject(id) => {
            Statement::new("DELETE FROM scan_results WHERE project = ").value(text(*id))
        }
        Filing::DropResultsOfDisk { disk, kept_for } => {
            let all = Statement::new("DELETE FROM scan_results WHERE disk = ").value(text(*disk));
            if kept_for.is_empty() {
                all
            } else {
                all.sql(" AND project NOT IN ").tuple(kept_for.iter().copied().map(text))
            }
        }
    };
    deletion.execute(connection).await
}

/// A result's `summary` or its `record`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResultText {
    pub disk: DiskId,
    pub scan: ScanId,
    pub json: String,
}

/// Which of a project's results are meant.
#[derive(Clone, Copy, Debug)]
pub enum Results<'a> {
    OfDisk(DiskId),
    OfScan(ScanId),
    /// With `advisory`, those that have it and those that were not matched, which may have it.
    After {
        disk: DiskId,
        advisory: Option<&'a str>,
    },
}

impl Store {
    pub async fn scan_plan(&self, id: PlanId) -> Result<Option<String>> {
        let rows = Statement::new("SELECT record FROM scan_plans WHERE id = ").value(text(id)).rows(&self.pool).await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
    }

    pub async fn feed_content(&self, id: FeedId) -> Result<Option<Vec<u8>>> {
        let select = Statement::new("SELECT content FROM feed_contents WHERE id = ").value(text(id));
        Ok(select.rows(&self.pool).await?.first().map(|row| row.try_get(0)).transpose()?)
    }

    /// In order of their disks' ids.
    pub async fn scan_summaries(
        &self,
        project: ProjectId,
        which: Results<'_>,
        limit: usize,
    ) -> Result<Vec<ResultText>> {
        self.result_texts("summary", project, which, limit).await
    }

    pub async fn scan_record(&self, project: ProjectId, which: Results<'_>) -> Result<Option<ResultText>> {
        Ok(self.result_texts("record", project, which, 1).await?.pop())
    }

    async fn result_texts(
        &self,
        column: &str,
        project: ProjectId,
        which: Results<'_>,
        limit: usize,
    ) -> Result<Vec<ResultText>> {
        let select = Statement::new("SELECT disk, scan, ").sql(column).sql(" FROM scan_results WHERE project = ");
        let select = select.value(text(project));
        let select = match which {
            Results::OfDisk(disk) => select.sql(" AND disk = ").value(text(disk)).sql(" ORDER BY disk"),
            // Unordered, or SQLite would rather walk the project's rows than use the index.
            Results::OfScan(scan) => select.sql(" AND scan = ").value(text(scan)),
            Results::After { disk, advisory: None } => {
                select.sql(" AND disk > ").value(text(disk)).sql(" ORDER BY disk")
            }
            Results::After { disk, advisory: Some(id) } => {
                let id = id.to_uppercase().replace('!', "!!").replace('%', "!%").replace('_', "!_");
                let select = select.sql(" AND disk > ").value(text(disk));
                let select = select.sql(" AND (advisories = '' OR advisories LIKE ").value(format!("% {id} %"));
                select.sql(" ESCAPE '!') ORDER BY disk")
            }
        };
        let read = |row: &AnyRow| Ok(ResultText { disk: id_at(row, 0)?, scan: id_at(row, 1)?, json: row.try_get(2)? });
        select.limit(limit).rows(&self.pool).await?.iter().map(read).collect()
    }

    /// The results of a release that were last matched against another feed, or none.
    pub async fn results_behind(&self, release: &str, feed: FeedId) -> Result<Vec<(ProjectId, DiskId)>> {
        let select = Statement::new("SELECT project, disk FROM scan_results WHERE release_name = ").value(release);
        let rows = select.sql(" AND feed <> ").value(text(feed)).rows(&self.pool).await?;
        rows.iter().map(|row| Ok((id_at(row, 0)?, id_at(row, 1)?))).collect()
    }

    pub async fn scanned_releases(&self) -> Result<Vec<String>> {
        let select = "SELECT DISTINCT release_name FROM scan_results WHERE release_name <> '' ORDER BY release_name";
        Ok(sqlx::query_scalar(select).fetch_all(&self.pool).await?)
    }

    /// The state, and the keys of what is filed beside it, as of one moment.
    pub async fn load_with_filed(&self) -> Result<(State, Filed)> {
        let mut transaction = self.snapshot().await?;
        let state = self.load_from(&mut transaction).await?;
        let plans = sqlx::query("SELECT id FROM scan_plans").fetch_all(&mut *transaction).await?;
        let feeds = sqlx::query("SELECT id FROM feed_contents").fetch_all(&mut *transaction).await?;
        let results = sqlx::query("SELECT project, disk FROM scan_results").fetch_all(&mut *transaction).await?;
        transaction.rollback().await?;
        let filed = Filed {
            plans: plans.iter().map(|row| id_at(row, 0)).collect::<sqlx::Result<_>>()?,
            feeds: feeds.iter().map(|row| id_at(row, 0)).collect::<sqlx::Result<_>>()?,
            results: results.iter().map(|row| Ok((id_at(row, 0)?, id_at(row, 1)?))).collect::<Result<_>>()?,
        };
        Ok((state, filed))
    }
}

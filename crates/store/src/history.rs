//! Reading what is not kept in memory: the audit trail, ended leases and nodes' evidence.

use crate::statement::Statement;
use crate::{Result, Store, StoreError};
use jiff::Timestamp;
use rackshare_core::model::Lease;
use rackshare_core::{Event, LeaseId, NodeId, ProjectId};
use sqlx::Row;
use sqlx::any::AnyRow;
use uuid::Uuid;

/// Whose history the caller may read.
#[derive(Clone, Debug)]
pub enum Projects {
    All,
    Only(Vec<ProjectId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEvent {
    /// Rises with each event.
    pub id: i64,
    pub event: Event,
}

impl Statement {
    pub(crate) fn within(self, projects: &Projects) -> Self {
        match projects {
            Projects::All => self,
            Projects::Only(none) if none.is_empty() => self.sql(" AND 1 = 0"),
            Projects::Only(some) => self.sql(" AND project IN ").tuple(some.iter().map(|id| id.to_string().into())),
        }
    }

    pub(crate) fn limit(self, limit: usize) -> Self {
        self.sql(" LIMIT ").value(i64::try_from(limit).unwrap_or(i64::MAX))
    }
}

fn stored_event(row: &AnyRow) -> Result<StoredEvent> {
    let id = row.try_get("id")?;
    let event = Event {
        at: Timestamp::from_microsecond(id).unwrap_or_default(),
        actor: row.try_get("actor")?,
        project: Uuid::try_parse(&row.try_get::<String, _>("project")?).ok().map(ProjectId),
        action: row.try_get("action")?,
        subject: row.try_get("subject")?,
        detail: row.try_get("detail")?,
    };
    Ok(StoredEvent { id, event })
}

impl Store {
    /// The newest first. Those about scans are given only for the projects in `scanning`.
    pub async fn events(
        &self,
        projects: &Projects,
        scanning: &[ProjectId],
        subject: Option<&str>,
        before: i64,
        limit: usize,
    ) -> Result<Vec<StoredEvent>> {
        let mut select = Statement::new("SELECT * FROM events WHERE id < ").value(before).within(projects);
        select =
            select.sql(" AND (action NOT LIKE 'scan.%' OR 1 = 1").within(&Projects::Only(scanning.into())).sql(")");
        if let Some(subject) = subject {
            select = select.sql(" AND subject = ").value(subject);
        }
        select.sql(" ORDER BY id DESC").limit(limit).rows(&self.pool).await?.iter().map(stored_event).collect()
    }

    /// In order of id, which is that of their creation.
    pub async fn past_leases(&self, projects: &Projects, after: LeaseId, limit: usize) -> Result<Vec<Lease>> {
        let select =
            Statement::new("SELECT record FROM past_leases WHERE id > ").value(after.to_string()).within(projects);
        self.leases(select.sql(" ORDER BY id").limit(limit)).await
    }

    /// Shows `visit` every lease that may have ended after `instant`, a page at a time.
    pub async fn visit_past_leases(
        &self,
        projects: &Projects,
        instant: Timestamp,
        mut visit: impl FnMut(Lease),
    ) -> Result<()> {
        let mut place = (instant.as_second(), Uuid::max().to_string());
        loop {
            let select = Statement::new("SELECT record, ends, id FROM past_leases WHERE (ends, id) > ")
                .tuple([place.0.into(), place.1.into()]);
            let rows = select.within(projects).sql(" ORDER BY ends, id").limit(2000).rows(&self.pool).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            place = (last.try_get(1)?, last.try_get(2)?);
            rows.iter().try_for_each(|row| past_lease(row).map(&mut visit))?;
        }
    }

    /// By id, or the last that had this name.
    pub async fn past_lease(&self, projects: &Projects, reference: &str) -> Result<Option<Lease>> {
        let select = Statement::new("SELECT record FROM past_leases WHERE (id = ")
            .value(reference)
            .sql(" OR name = ")
            .value(reference);
        Ok(self.leases(select.sql(")").within(projects).sql(" ORDER BY id DESC").limit(1)).await?.pop())
    }

    /// Its latest, in JSON.
    pub async fn evidence(&self, node: NodeId) -> Result<Option<String>> {
        let select = Statement::new("SELECT record FROM evidence WHERE id = ").value(node.to_string());
        Ok(select.rows(&self.pool).await?.first().map(|row| row.try_get(0)).transpose()?)
    }

    async fn leases(&self, select: Statement) -> Result<Vec<Lease>> {
        select.rows(&self.pool).await?.iter().map(past_lease).collect()
    }
}

fn past_lease(row: &AnyRow) -> Result<Lease> {
    serde_json::from_str(&row.try_get::<String, _>(0)?)
        .map_err(|cause| StoreError::Damaged { table: "past_leases", cause })
}

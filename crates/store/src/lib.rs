//! The site's database: its tables, their migrations, and one SQL for SQLite and PostgreSQL.
//!
//! It stores what the core decided and knows none of the rules. Only one process may write.

mod commit;
mod exchange;
mod history;
mod scans;
mod statement;

pub use commit::{Batch, Reply};
pub use exchange::StoredEntry;
pub use history::{Projects, StoredEvent};
pub use scans::{ResultText, Results};

use jiff::Timestamp;
use rackshare_core::{Row, State, TABLES};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, AssertSqlSafe, SqlSafeStr};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};

/// Released migrations never change. Their number is the database's format version.
const MIGRATIONS: [&str; 5] = [
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
    include_str!("../migrations/3.sql"),
    include_str!("../migrations/4.sql"),
    include_str!("../migrations/5.sql"),
];

/// A commit is on the disk when it returns. One that finds the log full also waits for a checkpoint, so the log is
/// given 16 MiB.
const SQLITE_SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 4000";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Database(#[from] sqlx::Error),
    #[error("the database has format {0}, from a later Rackshare; run that release, or restore a backup")]
    TooNew(i64),
    #[error("the database could not be brought up to date: {0}")]
    Migration(MigrateError),
    #[error("a record in the table {table} is damaged ({cause}); restore a backup")]
    Damaged { table: &'static str, cause: serde_json::Error },
    #[error("a database's path must be absolute")]
    RelativePath,
}

type Result<T> = std::result::Result<T, StoreError>;

pub struct Store {
    pool: AnyPool,
    last_event: AtomicI64,
    last_entry: AtomicI64,
}

impl Store {
    /// Creates the file if there is none.
    pub async fn open_file(path: &Path) -> Result<Self> {
        let url = url::Url::from_file_path(path).map_err(|()| StoreError::RelativePath)?;
        // SQLite would let everybody read it. Its log takes this file's mode.
        match std::fs::File::options().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(sqlx::Error::Io(error).into()),
            made => drop(made),
        }
        Self::open(&format!("sqlite://{}?mode=rwc", url.path())).await
    }

    pub async fn open(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let is_sqlite = url.starts_with("sqlite:");
        let pool = AnyPoolOptions::new()
            .max_connections(4)
            .test_before_acquire(!is_sqlite)
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    if is_sqlite {
                        sqlx::raw_sql(SQLITE_SETTINGS).execute(connection).await?;
                    }
                    Ok(())
                })
            })
            .connect(url)
            .await?;
        let migration = |(version, sql): (i64, &'static str)| {
            Migration::new(version, "".into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        let migrator = Migrator::with_migrations((1..).zip(MIGRATIONS).map(migration).collect());
        migrator.run(&pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => StoreError::TooNew(version),
            other => StoreError::Migration(other),
        })?;
        Ok(Self { pool, last_event: AtomicI64::new(0), last_entry: AtomicI64::new(0) })
    }

    /// PostgreSQL would otherwise read each table as of another moment.
    async fn snapshot(&self) -> sqlx::Result<sqlx::Transaction<'static, sqlx::Any>> {
        let is_sqlite = self.pool.connect_options().database_url.scheme() == "sqlite";
        self.pool.begin_with(if is_sqlite { "BEGIN" } else { "BEGIN ISOLATION LEVEL REPEATABLE READ" }).await
    }

    /// Everything that is live. Its clock is the time of the last event or entry.
    pub async fn load(&self) -> Result<State> {
        let mut transaction = self.snapshot().await?;
        let state = self.load_from(&mut transaction).await?;
        transaction.rollback().await?;
        Ok(state)
    }

    async fn load_from(&self, transaction: &mut sqlx::AnyConnection) -> Result<State> {
        let mut rows = Vec::new();
        for &table in TABLES {
            let select = sqlx::query_scalar::<_, String>(AssertSqlSafe(format!("SELECT record FROM {table}")));
            for record in select.fetch_all(&mut *transaction).await? {
                rows.push(Row::from_json(table, &record).map_err(|cause| StoreError::Damaged { table, cause })?);
            }
        }
        let last_event =
            sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM events").fetch_one(&mut *transaction).await?;
        let last_entry =
            sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM ledger").fetch_one(&mut *transaction).await?;
        self.last_entry.fetch_max(last_entry, Ordering::Relaxed);
        self.last_event.fetch_max(last_event, Ordering::Relaxed);
        Ok(State::from_rows(rows, Timestamp::from_microsecond(i64::max(last_event, last_entry)).unwrap_or_default()))
    }

    /// Leaves a SQLite database as one file.
    pub async fn close(&self) {
        self.pool.close().await;
    }
}

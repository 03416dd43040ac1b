//! An empty database for each test, of either kind.

use rackshare_store::Store;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;

pub(crate) struct Database {
    pub url: String,
    home: Home,
}

enum Home {
    Folder(TempDir),
    Server { url: String, name: String },
}

async fn connect(url: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    AnyConnection::connect(url).await.unwrap()
}

async fn execute(url: &str, sql: &str) {
    let mut connection = connect(url).await;
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite://{}/site.db?mode=rwc", folder.path().display()), home: Home::Folder(folder) }
    }

    pub(crate) async fn postgres() -> Option<Self> {
        let Ok(server) = std::env::var("RACKSHARE_TEST_POSTGRES") else {
            assert!(std::env::var_os("CI").is_none(), "CI must set RACKSHARE_TEST_POSTGRES");
            // Unlike `eprintln!`, this shows also for a test that passes.
            let note = b"skipped: RACKSHARE_TEST_POSTGRES is not set, as scripts/test would\n";
            std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
            return None;
        };
        let (mut url, name) = (url::Url::parse(&server).unwrap(), format!("test_{}", uuid::Uuid::new_v4().simple()));
        execute(&server, &format!("CREATE DATABASE {name}")).await;
        url.set_path(&name);
        Some(Self { url: url.into(), home: Home::Server { url: server, name } })
    }

    pub(crate) async fn open(&self) -> Store {
        Store::open(&self.url).await.unwrap()
    }

    pub(crate) async fn connect(&self) -> AnyConnection {
        connect(&self.url).await
    }

    pub(crate) async fn execute(&self, sql: &str) {
        execute(&self.url, sql).await;
    }

    pub(crate) async fn remove(self) {
        match self.home {
            Home::Folder(folder) => folder.close().unwrap(),
            Home::Server { url, name } => execute(&url, &format!("DROP DATABASE {name} WITH (FORCE)")).await,
        }
    }
}

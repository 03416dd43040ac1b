//! Statements whose shape depends on how many values they have. Values are always bound, never written into the SQL.

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe};

#[derive(Clone)]
pub(crate) enum Value {
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<i64> for Value {
    fn from(integer: i64) -> Self {
        Self::Integer(integer)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        // PostgreSQL refuses NUL, and a device's message can hold one.
        Self::Text(if text.contains('\0') { text.replace('\0', " ") } else { text })
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

#[derive(Default)]
pub(crate) struct Statement {
    sql: String,
    values: Vec<Value>,
}

impl Statement {
    pub(crate) fn new(sql: &str) -> Self {
        Self::default().sql(sql)
    }

    pub(crate) fn sql(mut self, sql: &str) -> Self {
        self.sql.push_str(sql);
        self
    }

    pub(crate) fn value(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        let placeholder = format!("${}", self.values.len());
        self.sql(&placeholder)
    }

    /// `($1, $2, …)`
    pub(crate) fn tuple(self, values: impl IntoIterator<Item = Value>) -> Self {
        let separators = std::iter::once("").chain(std::iter::repeat(", "));
        separators
            .zip(values)
            .fold(self.sql("("), |statement, (separator, value)| statement.sql(separator).value(value))
            .sql(")")
    }

    fn query(self) -> Query<'static, Any, AnyArguments> {
        self.values.into_iter().fold(sqlx::query(AssertSqlSafe(self.sql)), |query, value| match value {
            Value::Integer(integer) => query.bind(integer),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }

    pub(crate) async fn execute(self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        self.query().execute(connection).await.map(drop)
    }

    pub(crate) async fn rows(self, pool: &AnyPool) -> sqlx::Result<Vec<AnyRow>> {
        self.query().fetch_all(pool).await
    }
}

/// Many rows to a statement, in powers of two so that few statements need preparing.
pub(crate) async fn insert<const N: usize>(
    connection: &mut AnyConnection,
    table: &str,
    rows: Vec<[Value; N]>,
    on_conflict: &str,
) -> sqlx::Result<()> {
    let mut rows = rows.into_iter();
    while rows.len() > 0 {
        let count = 1 << rows.len().min(64).ilog2();
        let mut statement = Statement::new("INSERT INTO ").sql(table).sql(" VALUES ");
        for (position, row) in rows.by_ref().take(count).enumerate() {
            statement = statement.sql(if position == 0 { "" } else { ", " }).tuple(row);
        }
        statement.sql(on_conflict).execute(connection).await?;
    }
    Ok(())
}

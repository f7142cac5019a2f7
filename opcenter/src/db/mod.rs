//! All SQL. No policy lives here.

pub mod admission;
pub mod assignments;
pub mod berths;
pub mod calls;
pub mod charges;
pub mod counts;
pub mod deployment;
pub mod events;
pub mod evidence;
pub mod hosts;
mod job_news;
pub mod jobs;
pub mod output;
pub mod pools;
pub mod secrets;
pub mod shared_stores;
pub mod supply;
pub mod tallies;
pub mod task_lists;
pub mod tasks;
pub mod tokens;
pub mod usage;
pub mod users;
pub mod volumes;
pub mod work;

use std::time::Duration;

use afloat_model::api::Page;
use anyhow::{Context, Result};
use sqlx::{
    Connection, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

const CONNECTIONS: u32 = 20;

pub async fn connect_to(url: &str) -> Result<PgPool> {
    connect(url.parse().context("DATABASE_URL is not a Postgres address")?).await
}

/// Also brings the schema up to date.
pub async fn connect(options: PgConnectOptions) -> Result<PgPool> {
    // A replica that hangs or is cut off inside a transaction must not keep its locks.
    let options = options.options([
        ("idle_in_transaction_session_timeout", "30s"),
        ("client_min_messages", "warning"),
        // Compiling a query takes longer than any of ours runs.
        ("jit", "off"),
        // A plan is kept, and one that was made for a small table would go on reading all of it once it has grown.
        ("enable_seqscan", "off"),
    ]);
    let mut connection = PgConnection::connect_with(&options).await.context("cannot connect to Postgres")?;
    sqlx::migrate!("../migrations").run(&mut connection).await.context("cannot migrate the database")?;
    connection.close().await?;
    let pool = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(Duration::from_secs(10));
    // A connection that has just been used is not worth a round trip to test.
    let pool = pool.test_before_acquire(false).before_acquire(|connection, history| {
        Box::pin(async move { Ok(history.idle_for < Duration::from_millis(500) || connection.ping().await.is_ok()) })
    });
    Ok(pool.connect_lazy_with(options))
}

/// Held until the transaction ends.
pub async fn take_turn(db: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    sqlx::query("select pg_advisory_xact_lock(hashtextextended($1, 0))").bind(name).execute(db).await.map(drop)
}

/// An id or a user's name, however it was typed.
pub fn folded(text: &str) -> String {
    text.trim().to_lowercase()
}

/// A page's place in a list that is ordered by a number.
#[derive(Clone, Copy)]
pub struct Window {
    pub cursor: Option<i64>,
    pub limit: usize,
}

impl Window {
    pub const ALL: Self = Self { cursor: None, limit: i32::MAX as usize };

    /// One more than a page, which tells whether another follows.
    pub fn rows(self) -> i64 {
        self.limit as i64 + 1
    }

    pub fn page<T>(self, rows: impl IntoIterator<Item = (i64, T)>) -> Page<T> {
        let mut rows: Vec<_> = rows.into_iter().collect();
        let more = rows.len() > self.limit;
        rows.truncate(self.limit);
        let next = rows.last().filter(|_| more).map(|(position, _)| position.to_string());
        Page { items: rows.into_iter().map(|(_, item)| item).collect(), next }
    }
}

//! The deployment's identity, and its record of its own outages.

use std::sync::LazyLock;

use afloat_model::policy::Clock;
use sqlx::{AssertSqlSafe, PgExecutor, Result};

/// A longer silence of all replicas is an outage.
const OUTAGE_SECONDS: f64 = 3.0;

pub async fn id(db: impl PgExecutor<'_>) -> Result<String> {
    sqlx::query_scalar("select id from deployment").fetch_one(db).await
}

/// A subquery, with the fields of a [`Clock`] for its columns.
pub static CLOCK: LazyLock<String> = LazyLock::new(|| {
    format!(
        "(select now, case when date_part('epoch', now - last_seen) > {OUTAGE_SECONDS} then now else awake_since end as awake_since
          from deployment, clock_timestamp() as now limit 1) as clock"
    )
});

/// Call after taking locks, so that times rise in the order of commits.
pub async fn clock(db: impl PgExecutor<'_>) -> Result<Clock> {
    let (now, awake_since) = sqlx::query_as(AssertSqlSafe(format!("select * from {}", *CLOCK))).fetch_one(db).await?;
    Ok(Clock { now, awake_since })
}

pub async fn mark_awake(db: impl PgExecutor<'_>) -> Result<()> {
    let query = sqlx::query(
        "update deployment set last_seen = now(),
             awake_since = case when extract(epoch from now() - last_seen) > $1 then now() else awake_since end",
    );
    query.bind(OUTAGE_SECONDS).execute(db).await.map(drop)
}

/// Stores the certificate and key unless there are some, and returns those that are stored.
pub async fn keep_authority(db: impl PgExecutor<'_>, certificate: &str, key: &str) -> Result<(String, String)> {
    let query = sqlx::query_as(
        "update deployment set authority_certificate = coalesce(authority_certificate, $1),
             authority_key = coalesce(authority_key, $2) returning authority_certificate, authority_key",
    );
    query.bind(certificate).bind(key).fetch_one(db).await
}

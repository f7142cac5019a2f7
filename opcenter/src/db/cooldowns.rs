//! Pools that lately had no capacity.

use afloat_model::placement::{Cooldown, Pool};
use sqlx::{PgExecutor, Result};

pub async fn current(db: impl PgExecutor<'_>) -> Result<Vec<Cooldown>> {
    let rows = sqlx::query_as("select instance_type, zone, until, cause from cooldown where until > now()");
    let cooldown = |(instance_type, zone, until, cause)| Cooldown { pool: Pool { instance_type, zone }, until, cause };
    Ok(rows.fetch_all(db).await?.into_iter().map(cooldown).collect())
}

pub async fn begin(db: impl PgExecutor<'_>, pool: &Pool, seconds: f64, cause: &str) -> Result<()> {
    let query = sqlx::query(
        "insert into cooldown values ($1, $2, now() + make_interval(secs => $3), $4)
         on conflict (instance_type, zone) do update set until = excluded.until, cause = excluded.cause",
    );
    query.bind(&pool.instance_type).bind(&pool.zone).bind(seconds).bind(cause).execute(db).await.map(drop)
}

//! Claims on due rows. A claim is a short lease, so a killed replica delays nothing for long.

use std::time::Duration;

use sqlx::{AssertSqlSafe, PgPool, Result};

/// How far ahead a replica looks for rows that fall due, and so how long it waits at most before it looks again.
pub const HORIZON: Duration = Duration::from_secs(2);
pub const LEASE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub enum Table {
    Task,
    Host,
    HostNews,
    Volume,
    StorePurge,
}

impl Table {
    pub const ALL: [Self; 5] = [Self::Task, Self::Host, Self::HostNews, Self::Volume, Self::StorePurge];

    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Host => "host",
            Self::HostNews => "host_news",
            Self::Volume => "volume",
            Self::StorePurge => "store_purge",
        }
    }

    fn sql(self, template: &'static str) -> AssertSqlSafe<String> {
        AssertSqlSafe(template.replace("{table}", self.name()))
    }
}

/// Also returns how long it is until another row can be claimed, or else [`HORIZON`].
pub async fn claim(db: &PgPool, table: Table, most: usize) -> Result<(Vec<String>, Duration)> {
    // The limit is in a subquery, so that the plan is made once and not for each value.
    let query = sqlx::query_as(table.sql(
        "with claimed as (
             update {table} set lease_until = now() + make_interval(secs => $1) where id = any(array(
                 select id from {table} where due_at <= now() and lease_until <= now()
                 order by due_at limit (select $2) for no key update skip locked
             )) returning id
         )
         select ids, case when cardinality(ids) < $2 then (
             select date_part('epoch', min(greatest(due_at, lease_until)) - now()) from {table}
             where due_at < now() + make_interval(secs => $3) and id <> all(ids)
         ) end from (select array(table claimed) as ids) as own",
    ));
    let query = query.bind(LEASE.as_secs_f64()).bind(most as i64).bind(HORIZON.as_secs_f64());
    let (ids, seconds): (Vec<String>, Option<f64>) = query.fetch_one(db).await?;
    Ok((ids, seconds.map_or(HORIZON, |seconds| Duration::from_secs_f64(seconds.max(0.0)).min(HORIZON))))
}

/// Keeps others off the row for this long from now. Zero gives it up.
pub async fn hold(db: &PgPool, table: Table, id: &str, time: Duration) -> Result<()> {
    let query =
        sqlx::query(table.sql("update {table} set lease_until = now() + make_interval(secs => $2) where id = $1"));
    query.bind(id).bind(time.as_secs_f64()).execute(db).await.map(drop)
}

/// How long the row that has waited longest for a replica has waited.
pub async fn lag(db: &PgPool, table: Table) -> Result<f64> {
    let query = sqlx::query_scalar(table.sql(
        "select coalesce(date_part('epoch', now() - min(greatest(due_at, lease_until))), 0)
         from {table} where due_at <= now() and lease_until <= now()",
    ));
    query.fetch_one(db).await
}

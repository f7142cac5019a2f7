//! The ledger of charges, and its sums.

use std::collections::HashMap;

use afloat_model::{
    cost::{Charge, Cost, CostQuery, CostRow, Grouping},
    ids::JobId,
};
use sqlx::{AssertSqlSafe, FromRow, PgConnection, PgPool, Result, types::Json};

/// It takes the job's id, and the [`latest`] of its charges.
pub const RECORD: &str = "
    insert into charge select $1, key, kind, quantity, usd_per_hour, began_at, ended_at
    from jsonb_to_recordset($2)
        as new (key text, kind text, quantity float8, usd_per_hour float8, began_at timestamptz, ended_at timestamptz)
    on conflict (job_id, key) do update
    set quantity = excluded.quantity, usd_per_hour = excluded.usd_per_hour, ended_at = excluded.ended_at
    where (charge.usd_per_hour, charge.ended_at) is distinct from (excluded.usd_per_hour, excluded.ended_at)";

/// Of two with one key, the later stands.
pub fn latest(charges: &[Charge]) -> Json<Vec<&Charge>> {
    let by_key: HashMap<&str, &Charge> = charges.iter().map(|charge| (charge.key.as_str(), charge)).collect();
    Json(by_key.into_values().collect())
}

pub async fn record(db: &mut PgConnection, job: &JobId, charges: &[Charge]) -> Result<()> {
    if charges.is_empty() {
        return Ok(());
    }
    sqlx::query(RECORD).bind(job.as_str()).bind(latest(charges)).execute(db).await.map(drop)
}

/// The columns of [`Sums`], over charges that each have their `seconds` and `priced`.
pub const SUMS: &str = "
    coalesce(sum(seconds * quantity) filter (where kind = 'instance'), 0) as instance_seconds,
    coalesce(sum(seconds * usd_per_hour / 3600) filter (where kind = 'instance'), 0) as instance_usd,
    coalesce(sum(seconds * quantity / 3600) filter (where kind = 'storage'), 0) as storage_gib_hours,
    coalesce(sum(seconds * usd_per_hour / 3600) filter (where kind = 'storage'), 0) as storage_usd,
    coalesce(sum(seconds * quantity) filter (where kind = 'baseline'), 0) as undisturbed_seconds,
    coalesce(sum(seconds * usd_per_hour / 3600) filter (where kind = 'baseline' and priced), 0) as on_demand_usd,
    coalesce(sum(seconds * usd_per_hour / 3600) filter (where kind <> 'baseline' and priced), 0) as compared_usd,
    count(distinct job_id) filter (where not priced) as unpriced_jobs, coalesce(bool_or(priced), true) as any_priced";
/// Gives each charge its `priced`: whether all of its job's charges have a rate.
pub const PRICED: &str =
    "lateral (select job_id not in (select job_id from charge where usd_per_hour is null) as priced) as price";

#[derive(FromRow)]
pub struct Sums {
    instance_seconds: f64,
    instance_usd: f64,
    storage_gib_hours: f64,
    storage_usd: f64,
    undisturbed_seconds: f64,
    on_demand_usd: f64,
    compared_usd: f64,
    unpriced_jobs: i64,
    any_priced: bool,
}

impl From<Sums> for Cost {
    fn from(sums: Sums) -> Self {
        let total_usd = sums.instance_usd + sums.storage_usd;
        let on_demand_usd = sums.any_priced.then_some(sums.on_demand_usd.max(0.0));
        Self {
            instance_seconds: sums.instance_seconds,
            instance_usd: sums.instance_usd,
            storage_gib_hours: sums.storage_gib_hours,
            storage_usd: sums.storage_usd,
            total_usd,
            undisturbed_seconds: sums.undisturbed_seconds.max(0.0),
            on_demand_usd,
            saved_usd: on_demand_usd.map(|on_demand| on_demand - sums.compared_usd),
            unpriced_jobs: sums.unpriced_jobs as u64,
        }
    }
}

#[derive(FromRow)]
struct Row {
    key: String,
    name: Option<String>,
    jobs: i64,
    #[sqlx(flatten)]
    sums: Sums,
}

pub async fn total(db: &PgPool, query: &CostQuery, owner: Option<&str>) -> Result<Cost> {
    Ok(sum(db, query, owner, None, 0, None).await?.pop().map(|row| row.cost).unwrap_or_default())
}

pub async fn rows(
    db: &PgPool,
    query: &CostQuery,
    owner: Option<&str>,
    skip: i64,
    most: Option<i64>,
) -> Result<Vec<CostRow>> {
    sum(db, query, owner, Some(query.by), skip, most).await
}

async fn sum(
    db: &PgPool,
    query: &CostQuery,
    owner: Option<&str>,
    by: Option<Grouping>,
    skip: i64,
    most: Option<i64>,
) -> Result<Vec<CostRow>> {
    // Each gives a charge's groups, and the part of its time that falls in each.
    let parts = match by {
        None => "select '' as key, start, stop",
        Some(Grouping::Job) => "select job.id as key, start, stop",
        Some(Grouping::User) => "select owner as key, start, stop",
        Some(Grouping::Tag) => "select unnest(case tags when '{}' then array[''] else tags end) as key, start, stop",
        Some(Grouping::Day) => {
            "select to_char(day at time zone 'UTC', 'YYYY-MM-DD') as key,
                 greatest(start, day) as start, least(stop, day + interval '24 hours') as stop
             from generate_series(date_trunc('day', start, 'UTC'), stop, interval '24 hours') as day"
        }
    };
    let name = if by == Some(Grouping::Job) { "min(spec ->> 'name')" } else { "null" };
    let order = if by == Some(Grouping::Day) { "key" } else { "instance_usd + storage_usd desc, key" };
    let sql = format!(
        "select * from (
             select part.key, {name} as name, count(distinct job.serial) as jobs, {SUMS}
             from charge join job on job.id = job_id,
                 lateral (select greatest(began_at, $1) as start, least(ended_at, now(), $2) as stop) as clipped,
                 lateral ({parts}) as part, {PRICED},
                 lateral (select date_part('epoch', part.stop - part.start) as seconds) as length
             where seconds > 0 and ($1 is null or coalesce(ended_at, 'infinity') > $1) and ($3::text is null or owner = $3)
                 and ($4::text is null or owner = $4) and ($5::text is null or job.id = $5)
                 and ($6::text is null or tags @> array[$6])
             group by part.key
         ) as groups order by {order} offset $7 limit $8"
    );
    let rows = sqlx::query_as(AssertSqlSafe(sql)).persistent(false).bind(query.since).bind(query.until).bind(owner);
    let rows = rows.bind(query.user.as_deref().map(super::folded)).bind(query.job.as_deref().map(super::folded));
    let rows: Vec<Row> = rows.bind(query.tag.as_deref().map(str::trim)).bind(skip).bind(most).fetch_all(db).await?;
    let row = |row: Row| CostRow { key: row.key, name: row.name, jobs: row.jobs as u64, cost: row.sums.into() };
    Ok(rows.into_iter().map(row).collect())
}

pub async fn present_rate(db: &PgPool, owner: Option<&str>) -> Result<f64> {
    let query = sqlx::query_scalar(
        "select coalesce(sum(usd_per_hour), 0) from charge join job on job.id = job_id
         where coalesce(ended_at, 'infinity') = 'infinity' and kind <> 'baseline' and ($1::text is null or owner = $1)",
    );
    query.bind(owner).fetch_one(db).await
}

//! Hosts and their credentials.

use afloat_model::{
    Time,
    api::{HostQuery, HostSummary, Page},
    cost,
    host::{Host, Owner},
    ids::{HostId, JobId, TaskId},
    protocol::{Registration, UsageSample},
};
use sqlx::{PgConnection, PgExecutor, PgPool, Result, types::Json};

use super::{Window, assignments, charges, folded, work::Table};
use crate::{
    secret::{self, digest},
    wakeups::{CHANNEL, notify},
};

/// In the order of their ids, which is the one that all must lock them in.
pub async fn lock_all(db: &mut PgConnection, ids: &[&str]) -> Result<Vec<Host>> {
    // The subquery has the plan made once, and not for each length of the list.
    let query =
        sqlx::query_scalar("select record from host where id = any((select $1)::text[]) order by id for no key update");
    Ok(query.bind(ids).fetch_all(db).await?.into_iter().map(|host: Json<Host>| host.0).collect())
}

/// Returns its join token.
pub async fn insert(db: &mut PgConnection, host: &Host) -> Result<String> {
    let query = sqlx::query(
        "insert into host (id, record, job_id, takes_tasks, cpus, memory, disk, free_cpus, free_memory, free_disk, join_token, due_at,
             gpus, free_gpus)
         values ($1, $2, $3, $8, $4, $5, $6, round($4::numeric, 9), $5, $6, $7, now(), $9, $9)",
    );
    let (size, token) = (host.capacity, secret::generate());
    let query = query.bind(host.id.as_str()).bind(Json(host)).bind(host.owner.job().map(|job| job.0)).bind(size.cpus);
    query
        .bind(size.memory.0 as i64)
        .bind(size.disk.0 as i64)
        .bind(&token)
        .bind(host.takes_tasks())
        .bind(size.gpus as i32)
        .execute(&mut *db)
        .await?;
    notify(db, &[Table::Host.name()]).await.map(|()| token)
}

/// Stores a change to a host that is locked. Returns whether its tasks must be told.
pub async fn save(db: &mut PgConnection, before: &Host, host: &Host, due_at: Option<Time>) -> Result<bool> {
    let query = sqlx::query("update host set record = $2, takes_tasks = $3, due_at = $4 where id = $1");
    let query = query.bind(host.id.as_str()).bind(Json(host)).bind(host.takes_tasks());
    query.bind(due_at.filter(|_| host.end.is_none())).execute(&mut *db).await?;
    if !host.has_news_since(before) {
        return Ok(false);
    }
    if before.signals() != host.signals() {
        assignments::change(db, &[host.id.as_str()]).await?;
    }
    if let Some(job) = host.owner.job().filter(|_| cost::of_host(host) != cost::of_host(before)) {
        charges::record(db, &job, &cost::of_host(host)).await?;
    }
    let news = sqlx::query(
        "insert into host_news (id) values ($1) on conflict (id) do update set version = default returning pg_notify($2, $3)",
    );
    news.bind(host.id.as_str()).bind(CHANNEL).bind(Table::Host.name()).execute(db).await.map(|_| true)
}

/// The news that a host's tasks have yet to hear, if there is any, and who they are.
pub async fn news(db: &PgPool, id: &HostId) -> Result<Option<(String, Vec<TaskId>)>> {
    let query = sqlx::query_as(
        "select version::text, array(select task_id from berth where host_id = id and left_at is null)
         from host_news where id = $1",
    );
    let found: Option<(String, Vec<String>)> = query.bind(id.as_str()).fetch_optional(db).await?;
    Ok(found.map(|(version, tasks)| (version, tasks.into_iter().map(TaskId).collect())))
}

/// To whichever replica has time.
pub async fn hand_over_news(db: &PgPool, id: &HostId) -> Result<()> {
    let query =
        sqlx::query("update host_news set due_at = least(due_at, now()) where id = $1 returning pg_notify($2, $3)");
    query.bind(id.as_str()).bind(CHANNEL).bind(Table::HostNews.name()).execute(db).await.map(drop)
}

/// Unless there is newer.
pub async fn forget_news(db: &PgPool, id: &HostId, version: &str) -> Result<()> {
    let query = sqlx::query("delete from host_news where id = $1 and version::text = $2");
    query.bind(id.as_str()).bind(version).execute(db).await.map(drop)
}

pub async fn on_instances(db: &PgPool, instances: &[String]) -> Result<Vec<HostId>> {
    let query = sqlx::query_scalar("select id from host where instance_id = any($1) and not gone and not is_joined")
        .bind(instances);
    Ok(query.fetch_all(db).await?.into_iter().map(HostId).collect())
}

pub async fn join_token(db: &PgPool, id: &HostId) -> Result<Option<String>> {
    sqlx::query_scalar("select join_token from host where id = $1").bind(id.as_str()).fetch_one(db).await
}

/// True for the host's join token, and for a repeat by the agent that has traded it.
pub async fn may_register(db: &PgPool, registration: &Registration) -> Result<bool> {
    let query = sqlx::query(
        "select from host
         where id = $1 and not gone and (sha256(convert_to(join_token, 'UTF8')) = $2 or credential_sha256 = $3)",
    );
    let query = query.bind(registration.host_id.as_str()).bind(digest(&registration.join_token));
    Ok(query.bind(digest(&registration.credential)).fetch_optional(db).await?.is_some())
}

/// Trades the join token for the agent's credential. Only the first trade counts, and an upgraded agent repeats it.
pub async fn redeem_join_token(db: &PgPool, registration: &Registration) -> Result<()> {
    let query = sqlx::query(
        "update host set join_token = null, credential_sha256 = $2, agent_version = $3
         where id = $1 and (join_token is not null or credential_sha256 = $2)",
    );
    let query = query.bind(registration.host_id.as_str()).bind(digest(&registration.credential));
    query.bind(&registration.agent_version).execute(db).await.map(drop)
}

pub async fn by_credential(db: &PgPool, credential: &str) -> Result<Option<Host>> {
    let query = sqlx::query_scalar("select record from host where credential_sha256 = $1 and not gone");
    Ok(query.bind(digest(credential)).fetch_optional(db).await?.map(|host: Json<Host>| host.0))
}

/// False for a host that has been given up on, whose lease must now run out. It takes no task's lock.
/// Only one that renews a lease waits for the disk: after a crash, every host gets a fresh allowance.
/// Of the samples, only those of the host's own attempts are kept.
pub async fn heartbeat(db: &PgPool, id: &HostId, samples: &[UsageSample]) -> Result<bool> {
    let query = sqlx::query(
        "with sampled as (
             insert into usage_sample select of_task, at, of_generation, cpus, memory_bytes,
                 (gpu ->> 'busy')::float8, (gpu ->> 'memory_bytes')::bigint
             from jsonb_to_recordset($2) as sample (attempt jsonb, at timestamptz, cpus float8, memory_bytes bigint, gpu jsonb),
                 lateral (select attempt ->> 'task_id', (attempt ->> 'generation')::bigint) as id (of_task, of_generation)
             where $1 = (select host_id from attempt where task_id = of_task and generation = of_generation)
             on conflict do nothing
         )
         update host set record = jsonb_set(record, '{last_heartbeat}', to_jsonb(clock_timestamp()))
         where id = $1 and not gone and record ->> 'release' is null
         returning case when not is_joined then set_config('synchronous_commit', 'off', true) end",
    );
    Ok(query.bind(id.as_str()).bind(Json(samples)).execute(db).await?.rows_affected() == 1)
}

/// What a sweep needs to know of a rented host.
#[derive(sqlx::FromRow)]
pub struct Rented {
    pub id: String,
    pub instance_id: Option<String>,
    pub launched_at: Option<Time>,
}

pub async fn rented(db: &PgPool) -> Result<Vec<Rented>> {
    let query = sqlx::query_as(
        "select id, instance_id, (record ->> 'launched_at')::timestamptz as launched_at from host where not gone and not is_joined",
    );
    query.fetch_all(db).await
}

/// A long shortage would otherwise leave a row for every refused launch.
pub async fn forget_never_launched(db: &PgPool) -> Result<()> {
    let query = sqlx::query(
        "delete from host where id = any(array(
             select id from host where gone and instance_id is null
             and created_at < now() - interval '10 minutes'
             and not exists (select from berth where host_id = host.id and left_at is null) for update skip locked
         ))",
    );
    query.execute(db).await.map(drop)
}

macro_rules! select_hosts {
    ($rest:literal) => {
        concat!(
            "select host.serial, agent_version, host.record,
                 (select count(*) from berth where host_id = host.id and left_at is null and not gone)
             from host ",
            $rest
        )
    };
}

fn summary((serial, agent_version, host, tasks): (i64, Option<String>, Json<Host>, i64)) -> (i64, HostSummary) {
    let host = host.0;
    let summary = HostSummary {
        state: host.state(),
        usd_per_hour: host.usd_per_hour(),
        interrupted: host.is_interrupted(),
        job_id: host.owner.job(),
        pool: if let Owner::Pool(name) = host.owner { Some(name) } else { None },
        joined: host.joined.is_some(),
        cordon: host.cordon,
        capacity: host.capacity,
        gpu_devices: host.gpus,
        tasks: tasks as u32,
        id: host.id,
        market: host.order.market,
        image: host.order.image,
        agent_version,
        instance_id: host.instance_id,
        address: host.address,
        offering: host.offering,
        requested_at: host.requested_at,
        last_heartbeat: host.last_heartbeat,
        reclaim_at: host.reclaim_at,
        ended_at: host.end.map(|end| end.at),
    };
    (serial, summary)
}

/// Newest first. `owner` limits them to those on which that user's tasks are or have been.
pub async fn list(db: &PgPool, owner: Option<&str>, filter: &HostQuery, window: Window) -> Result<Page<HostSummary>> {
    let query = sqlx::query_as(select_hosts!(
        "where (not gone or ($1 and instance_id is not null)) and host.serial < $2
             and ($4::text is null or exists (select from berth join job on job.id = berth.job_id where host_id = host.id and owner = $4))
             and ($5::text is null or (owner_kind = 'pool' and owner_name = $5))
         order by host.serial desc limit $3"
    ));
    let query = query.persistent(false).bind(filter.all).bind(window.cursor.unwrap_or(i64::MAX)).bind(window.rows());
    let rows = query.bind(owner).bind(filter.pool.as_deref().map(folded)).fetch_all(db).await?;
    Ok(window.page(rows.into_iter().map(summary)))
}

pub async fn get(db: impl PgExecutor<'_>, id: &HostId) -> Result<Option<HostSummary>> {
    let query = sqlx::query_as(select_hosts!("where id = $1")).bind(id.as_str());
    Ok(query.fetch_optional(db).await?.map(|row| summary(row).1))
}

/// The host that the task is on, or else the one that it is going to.
pub async fn current(db: &PgPool, task: &TaskId) -> Result<Option<HostSummary>> {
    let query = sqlx::query_as(select_hosts!(
        "join task on host.id = coalesce(
             (select host_id from attempt where task_id = task.id and live), task.record ->> 'next_host'
         ) where task.id = $1"
    ));
    Ok(query.bind(task.as_str()).fetch_optional(db).await?.map(|row| summary(row).1))
}

/// Every host that the job has had a place on, and that has existed. Newest first.
pub async fn of_job(db: &PgPool, job: &JobId, window: Window) -> Result<Page<HostSummary>> {
    let query = sqlx::query_as(select_hosts!(
        "where id in (select host_id from berth where job_id = $1) and instance_id is not null and serial < $2
         order by serial desc limit $3"
    ));
    let query = query.bind(job.as_str()).bind(window.cursor.unwrap_or(i64::MAX)).bind(window.rows());
    Ok(window.page(query.fetch_all(db).await?.into_iter().map(summary)))
}

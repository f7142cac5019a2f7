//! Which tasks have a place on which hosts, and where there is room.

use afloat_model::{
    Time,
    host::{Host, Owner},
    placement::Resources,
    pool::IdleHost,
    task::TaskView,
};
use serde_json::json;
use sqlx::{PgConnection, PgPool, Result, types::Json};

/// More than enough to find one that the task does not shun.
const VACANCIES: i64 = 64;

/// Whoever gives out room on this owner's hosts, or takes a host away, holds this first.
pub async fn lock(db: &mut PgConnection, owner: &Owner) -> Result<()> {
    super::take_turn(db, &owner.to_string()).await
}

/// The hosts on which the task has a place.
pub fn of(view: &TaskView) -> Vec<&str> {
    let tenancies = view.task.tenancies.iter().filter(|_| !view.task.state.is_final());
    tenancies.map(|tenancy| tenancy.host_id.as_str()).collect()
}

/// The hosts that it comes to or leaves must be locked.
pub async fn save(db: &mut PgConnection, before: &TaskView, after: &TaskView) -> Result<()> {
    if of(before) == of(after) {
        return Ok(());
    }
    let query = sqlx::query(
        "with vacated as (
             update berth set left_at = clock_timestamp() where task_id = $1 and left_at is null and host_id <> all((select $2)::text[])
             returning host_id, cpus, memory, disk, gpus
         ), taken as (
             insert into berth select $1, unnest((select $2)::text[]), $3, round($4::numeric, 9), $5, $6, $7 on conflict (task_id, host_id)
             do update set left_at = null, cpus = excluded.cpus, memory = $5, disk = $6 where berth.left_at is not null
             returning host_id, -cpus, -memory, -disk, -gpus
         )
         update host set free_cpus = free_cpus + moves.cpus, free_memory = free_memory + moves.memory,
             free_disk = free_disk + moves.disk, free_gpus = free_gpus + moves.gpus
         from (table vacated union all table taken) as moves where id = host_id",
    );
    let (need, query) = (
        after.sized_spec().need(),
        query.bind(after.task.id.as_str()).bind(of(after)).bind(after.task.job_id.as_str()),
    );
    query
        .bind(need.cpus)
        .bind(need.memory.0 as i64)
        .bind(need.disk.0 as i64)
        .bind(need.gpus as i32)
        .execute(db)
        .await
        .map(drop)
}

/// Those that are up before those that boot, and the fullest first, so that the others can fall idle and go.
pub async fn vacancies(db: &mut PgConnection, owner: &Owner, need: Resources) -> Result<Vec<Host>> {
    let query = sqlx::query_scalar(
        "select record from (
             select record, free_cpus from host
             where owner_kind = $1 ->> 'kind' and owner_name = $1 ->> 'name' and takes_tasks
                 and free_cpus >= $2::numeric - 1e-6 and free_memory >= $3 and free_disk >= $4 and free_gpus >= $6
             order by free_cpus limit $5
         ) as roomy order by record ->> 'ready_at' is null, free_cpus",
    );
    let query = query.bind(json!(owner)).bind(need.cpus).bind(need.memory.0 as i64).bind(need.disk.0 as i64);
    Ok(query
        .bind(VACANCIES)
        .bind(need.gpus as i32)
        .fetch_all(db)
        .await?
        .into_iter()
        .map(|host: Json<Host>| host.0)
        .collect())
}

/// How many of the owner's instances take tasks, and their CPUs together.
pub async fn open_instances(db: &mut PgConnection, owner: &Owner) -> Result<(u32, f64)> {
    let query = sqlx::query_as(
        "select count(*), coalesce(sum(cpus), 0) from host
         where owner_kind = $1 ->> 'kind' and owner_name = $1 ->> 'name' and takes_tasks and not is_joined",
    );
    query.bind(json!(owner)).fetch_one(db).await.map(|(count, cpus): (i64, f64)| (count as u32, cpus))
}

pub async fn owners_with_idle_hosts(db: &PgPool) -> Result<Vec<Owner>> {
    let query = sqlx::query_scalar(
        "select jsonb_build_object('kind', owner_kind, 'name', owner_name) from host
         where not gone and owner_kind <> 'task' and free_memory = memory group by owner_kind, owner_name",
    );
    Ok(query.fetch_all(db).await?.into_iter().map(|owner: Json<Owner>| owner.0).collect())
}

/// Longest idle first.
pub async fn idle_hosts(db: &mut PgConnection, owner: &Owner) -> Result<Vec<IdleHost>> {
    let query = sqlx::query_as(
        "select record, coalesce((select max(left_at) from berth where host_id = host.id), created_at) from host
         where owner_kind = $1 ->> 'kind' and owner_name = $1 ->> 'name' and not gone and free_memory = memory order by 2",
    );
    let rows: Vec<(Json<Host>, Time)> = query.bind(json!(owner)).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(host, since)| IdleHost { host: host.0, since }).collect())
}

//! Loads a task's view for a decision, and stores what the decision changed.

use afloat_model::{
    Time,
    checkpoint::{Checkpoint, OutputPosition},
    group::Group,
    host::Host,
    ids::{JobId, TaskId},
    policy::Clock,
    protocol::StoreLocation,
    spec::JobSpec,
    task::{Attempt, Effects, JobOrder, JobState, Task, TaskView},
};
use sqlx::{AssertSqlSafe, FromRow, PgConnection, PgExecutor, PgPool, Result, types::Json};

use super::{
    assignments, berths, charges, deployment, hosts,
    job_news::JobNews,
    output, task_lists, volumes,
    work::{HORIZON, Table},
};

/// None also for one to which nothing has happened yet.
pub async fn get(db: impl PgExecutor<'_>, id: &TaskId) -> Result<Option<Task>> {
    let query = sqlx::query_scalar("select record from task where id = $1 and record is not null").bind(id.as_str());
    Ok(query.fetch_optional(db).await?.map(|task: Json<Task>| task.0))
}

/// With its group, if it is a rank. False if there is no such task.
pub async fn lock(db: &mut PgConnection, id: &TaskId) -> Result<bool> {
    let query = sqlx::query(
        "select from task where id = $1 and (select count(*) from (select from job_group where job_id = $2 for update) as own) >= 0
         for no key update",
    );
    Ok(query.bind(id.as_str()).bind(id.job().0).fetch_optional(db).await?.is_some())
}

/// The task must be locked already: a statement that waited for the lock would read the other tables as they were before.
pub async fn load(db: &mut PgConnection, id: &TaskId) -> Result<(TaskView, Clock)> {
    #[derive(FromRow)]
    struct Row {
        spec: Json<JobSpec>,
        job_order: Option<Json<Option<JobOrder>>>,
        ranks: Option<Json<Group>>,
        job_id: String,
        index: i32,
        state: Json<JobState>,
        admitted: bool,
        record: Option<Json<Task>>,
        hosts: Vec<Json<Host>>,
        stdout_len: i64,
        stderr_len: i64,
        attempt: Option<Json<Attempt>>,
        checkpoints: Vec<Json<Checkpoint>>,
        now: Time,
        awake_since: Time,
    }
    let query = sqlx::query_as(AssertSqlSafe(format!(
        "select clock.*, job.spec, job_id, index, to_jsonb(task.state) as state, admitted, task.record, stdout_len, stderr_len,
             (select tally -> 'order' from job_status where job_id = job.id) as job_order,
             (select record from job_group where job_id = job.id) as ranks,
             array(
                 select record from host
                 where id = any(array(select jsonb_array_elements(task.record -> 'tenancies') ->> 'host_id'))
             ) as hosts,
             (select record from attempt where task_id = task.id and live) as attempt,
             array(select record from checkpoint where task_id = task.id and kept order by number) as checkpoints
         from task join job on job.id = job_id, {} where task.id = $1",
        *deployment::CLOCK
    )));
    let row: Row = query.bind(id.as_str()).fetch_one(&mut *db).await?;
    let untouched = || Task::untouched(JobId(row.job_id), row.index as u32, row.state.0);
    let task = Task { admitted: row.admitted, ..row.record.map_or_else(untouched, |task| task.0) };
    let volume = match &task.volume_id {
        Some(id) => volumes::lock(db, id).await?,
        None => None,
    };
    let view = TaskView {
        spec: row.spec.0,
        job_order: row.job_order.and_then(|order| order.0),
        group: row.ranks.map(|group| group.0),
        task,
        attempt: row.attempt.map(|attempt| attempt.0),
        hosts: row.hosts.into_iter().map(|host| host.0).collect(),
        volume,
        checkpoints: row.checkpoints.into_iter().map(|checkpoint| checkpoint.0).collect(),
        output: OutputPosition { stdout: row.stdout_len as u64, stderr: row.stderr_len as u64 },
    };
    Ok((view, Clock { now: row.now, awake_since: row.awake_since }))
}

pub async fn save(
    db: &mut PgConnection,
    before: &TaskView,
    after: &TaskView,
    effects: &Effects,
    now: Time,
) -> Result<()> {
    let task = &after.task;
    let due_at =
        if before != after && save_hosts(db, before, after, effects, now).await? { Some(now) } else { effects.due_at };
    if before == after {
        // Any decision does the work that a claim was for.
        let query = sqlx::query("update task set due_at = $2, lease_until = default where id = $1");
        return query.bind(task.id.as_str()).bind(due_at).execute(db).await.map(drop);
    }
    save_records(db, before, after, effects, due_at).await?;

    let group = after.group.as_ref().filter(|_| before.group != after.group);
    if let Some(group) = group {
        let query = sqlx::query("update job_group set record = $2 where job_id = $1").bind(task.job_id.as_str());
        query.bind(Json(group)).execute(&mut *db).await?;
        task_lists::wake_those_under_way(db, &task.job_id).await?;
    }
    if let Some(volume) = after.volume.as_ref().filter(|_| before.volume != after.volume) {
        volumes::save(db, volume, Some(now)).await?;
    }
    if let Some(position) = effects.roll_back_output.filter(|position| !position.reaches(before.output)) {
        output::roll_back(db, &task.id, position).await?;
    }
    if effects.purge_store {
        sqlx::query("insert into store_purge (id) values ($1)").bind(task.id.as_str()).execute(&mut *db).await?;
    }

    // Last of all, since every task of the job needs this one row.
    let counted = |task: &Task| {
        (task.state, task.admitted, task.floats, task.lost_work_seconds, task.started_at, task.outcome.is_some())
    };
    let is_due_soon = group.is_some() || due_at.is_some_and(|due| due < now + HORIZON);
    let topics = [Some(task.job_id.as_str()), is_due_soon.then_some(Table::Task.name())];
    let mut news = JobNews { topics: topics.into_iter().flatten().collect(), ..JobNews::default() };
    let mut ending = None;
    if counted(&before.task) != counted(task) {
        ending = news.change_tally(db, &task.job_id, |tally| tally.note(&before.task, task, now)).await?;
    }
    news.events.extend(effects.events.iter().map(|event| (Some(task.index), event)));
    news.events.extend(effects.job_events.iter().chain(&ending).map(|event| (None, event)));
    news.save(db, &task.job_id, Some(now)).await
}

/// In one statement, since a round trip costs more than any of these writes.
async fn save_records(
    db: &mut PgConnection,
    before: &TaskView,
    after: &TaskView,
    effects: &Effects,
    due_at: Option<Time>,
) -> Result<()> {
    let query = sqlx::query(AssertSqlSafe(format!(
        "with charged as ({}), checkpoints as (
             insert into checkpoint select $3, (new ->> 'number')::int, new from jsonb_array_elements($4) as new
             on conflict (task_id, number) do update set record = excluded.record
         ), attempts as (
             insert into attempt select $3, (new ->> 'generation')::int, new ->> 'host_id', new from jsonb_array_elements($5) as new
             on conflict (task_id, generation) do update set record = excluded.record
         )
         update task set record = $6, state = $7, admitted = $8, due_at = $9, lease_until = default where id = $3",
        charges::RECORD
    )));
    let checkpoints: Vec<_> = after.checkpoints.iter().filter(|it| !before.checkpoints.contains(it)).collect();
    // The ended one first: the index allows one live attempt.
    let live = after.attempt.as_ref().filter(|_| before.attempt != after.attempt);
    let (attempts, task) = (Vec::from_iter(effects.ended_attempt.iter().chain(live)), &after.task);
    let query = query.bind(task.job_id.as_str()).bind(charges::latest(&effects.charges)).bind(task.id.as_str());
    let query = query.bind(Json(checkpoints)).bind(Json(attempts)).bind(Json(task));
    query.bind(task.state.to_string()).bind(task.admitted).bind(due_at).execute(db).await.map(drop)
}

/// True if a host has changed since the decision read it. Whoever changed it could not yet know of a new tenant.
async fn save_hosts(
    db: &mut PgConnection,
    before: &TaskView,
    after: &TaskView,
    effects: &Effects,
    now: Time,
) -> Result<bool> {
    if let Some(host) = &effects.new_host {
        hosts::insert(db, host).await?;
    }
    let orders = |view: &TaskView| {
        let (attempt, task) = (view.attempt.as_ref()?, &view.task);
        let own = (
            attempt.generation,
            attempt.begin,
            attempt.directive,
            attempt.rank.clone(),
            task.intent,
            task.size,
            task.checkpoint_requests.pending(),
            task.newest_checkpoint,
        );
        Some((own, view.checkpoints.clone(), view.volume.as_ref().map(|volume| volume.formatted)))
    };
    let attempts = before.attempt.iter().chain(&after.attempt).filter(|_| orders(before) != orders(after));
    let reassigned: Vec<&str> = attempts.map(|attempt| attempt.host_id.as_str()).collect();
    let (old, new) = (berths::of(before), berths::of(after));
    let moves = old.iter().chain(&new).copied().filter(|id| old.contains(id) != new.contains(id));
    let mut touched: Vec<&str> = effects.host_changes.iter().map(|(id, _)| id.as_str()).chain(moves).collect();
    let mut is_outdated = false;
    if !touched.is_empty() || reassigned.windows(2).any(|pair| pair[0] != pair[1]) {
        touched.extend(&reassigned);
        for current in hosts::lock_all(db, &touched).await? {
            let mut host = current.clone();
            for (_, change) in effects.host_changes.iter().filter(|(id, _)| *id == current.id) {
                change.clone().apply(&mut host, now);
            }
            if host != current {
                hosts::save(db, &current, &host, Some(now)).await?;
            }
            is_outdated |= after.hosts.iter().any(|seen| seen.id == host.id && host.has_news_since(seen));
        }
    }
    if !reassigned.is_empty() {
        assignments::change(db, &reassigned).await?;
    }
    berths::save(db, before, after).await.map(|()| is_outdated)
}

/// None for a volume.
pub async fn store_of(db: &PgPool, id: &TaskId) -> Result<Option<StoreLocation>> {
    let query =
        sqlx::query_scalar("select store from job join task on job.id = job_id where task.id = $1").bind(id.as_str());
    query.fetch_one(db).await.map(|store: Option<Json<StoreLocation>>| store.map(|store| store.0))
}

pub async fn mark_purged(db: &PgPool, id: &TaskId) -> Result<()> {
    sqlx::query("delete from store_purge where id = $1").bind(id.as_str()).execute(db).await.map(drop)
}

/// Counts the live attempts, and those of them that have failed to take a checkpoint since then.
pub async fn count_unsaved(db: &PgPool, since: Time) -> Result<(i64, i64)> {
    let query = sqlx::query_as(
        "select count(*), count(*) filter (where (task.record ->> 'checkpoint_failed_at')::timestamptz > $1)
         from attempt join task on task.id = task_id where live",
    );
    query.bind(since).fetch_one(db).await
}

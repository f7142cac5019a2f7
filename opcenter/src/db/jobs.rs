//! Jobs as users see them.

use afloat_model::{
    Time,
    api::{AttemptSummary, Job, JobQuery, Page},
    checkpoint::Checkpoint,
    ids::{HostId, JobId, TaskId},
    job::Tally,
    protocol::StoreLocation,
    spec::{InputFile, JobSpec},
    task::{Attempt, JobState, Task},
};
use sqlx::{AssertSqlSafe, FromRow, PgConnection, PgExecutor, PgPool, Result, types::Json};

use super::{
    Window,
    charges::{PRICED, SUMS, Sums},
    folded,
    tokens::Caller,
};

/// How much of a job's command a search looks at.
const SEARCHED_COMMAND_CHARS: usize = 1000;

pub struct NewJob<'a> {
    pub id: &'a JobId,
    /// Without the files' content.
    pub spec: &'a JobSpec,
    pub files: &'a [Vec<u8>],
    /// Each index, with its own command if it has one.
    pub tasks: Vec<(i32, Option<String>)>,
    pub store: Option<StoreLocation>,
    pub owner: &'a str,
    pub idempotency_key: Option<&'a str>,
    pub request_sha256: &'a [u8],
}

/// False if the submitter has used the idempotency key before.
pub async fn insert(db: &mut PgConnection, job: &NewJob<'_>) -> Result<bool> {
    let query = sqlx::query(
        "insert into job (id, spec, owner, idempotency_key, tags, search_text, store, request_sha256, secrets)
         values ($1, $2, $3, $4, $5, $6, $7, $8, $9) on conflict (owner, idempotency_key) do nothing",
    );
    let command: String = job.spec.command.join(" ").chars().take(SEARCHED_COMMAND_CHARS).collect();
    let searched =
        [job.id.as_str(), job.spec.name.as_deref().unwrap_or_default(), &job.spec.tags.join("\n"), &command].join("\n");
    let query = query.bind(job.id.as_str()).bind(Json(job.spec)).bind(job.owner).bind(job.idempotency_key);
    let query = query.bind(&job.spec.tags).bind(searched.to_lowercase()).bind(job.store.as_ref().map(Json));
    if query
        .bind(job.request_sha256)
        .bind(Vec::from_iter(job.spec.secret_names()))
        .execute(&mut *db)
        .await?
        .rows_affected()
        == 0
    {
        return Ok(false);
    }
    for (file, content) in job.spec.files.iter().zip(job.files) {
        let query = sqlx::query("insert into job_file values ($1, $2, $3, $4)").bind(job.id.as_str());
        query.bind(&file.name).bind(file.executable).bind(content).execute(&mut *db).await?;
    }
    let query = sqlx::query(
        "with status as (insert into job_status (job_id, tally) values ($1, $2)),
             tagged as (insert into job_tag select unnest(tags), serial from job where id = $1)
         insert into task (id, job_id, index, command) select $1 || '-' || index, $1, index, command from unnest($3, $4) as tasks (index, command)",
    );
    let (indices, commands): (Vec<i32>, Vec<Option<&str>>) =
        job.tasks.iter().map(|(index, command)| (*index, command.as_deref())).unzip();
    let tally = Tally::new(job.spec, indices.len() as u32);
    query.bind(job.id.as_str()).bind(Json(tally)).bind(indices).bind(commands).execute(&mut *db).await?;
    if let Some(nodes) = job.spec.nodes {
        let query = sqlx::query("insert into job_group values ($1, $2)").bind(job.id.as_str());
        query.bind(Json(afloat_model::group::Group::new(nodes, rand::random()))).execute(db).await?;
    }
    Ok(true)
}

/// The job made under this key, and the hash of the request that made it.
pub async fn by_idempotency_key(db: &PgPool, owner: &str, key: Option<&str>) -> Result<Option<(JobId, Vec<u8>)>> {
    let query = sqlx::query_as("select id, request_sha256 from job where owner = $1 and idempotency_key = $2");
    Ok(query.bind(owner).bind(key).fetch_optional(db).await?.map(|(id, digest)| (JobId(id), digest)))
}

#[derive(FromRow)]
struct JobRow {
    id: String,
    serial: i64,
    spec: Json<JobSpec>,
    owner: String,
    submitted_at: Time,
    tally: Json<Tally>,
    /// That of a plain job, once it has one.
    record: Option<Json<Task>>,
    host_id: Option<String>,
    checkpoint: Option<Json<Checkpoint>>,
    #[sqlx(flatten)]
    sums: Sums,
}

/// The jobs are chosen first, so that the work on each is done for one page only.
fn select_jobs(choice: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "select job.id, job.serial, tally, job.spec, job.owner, job.submitted_at, task.record, sums.*,
             (select host_id from attempt where task_id = task.id and live),
             (select record from checkpoint where task_id = task.id and kept order by number desc limit 1) as checkpoint
         from (select * from job {choice}) as job
             left join lateral (
                 select id, record from task where job_id = job.id and coalesce(spec ->> 'array', spec ->> 'nodes') is null limit 1
             ) as task on true,
             lateral (select tally from job_status where job_id = job.id limit 1) as status,
             lateral (
                 select {SUMS} from charge, {PRICED},
                     lateral (select greatest(date_part('epoch', coalesce(ended_at, now()) - began_at), 0) as seconds) as length
                 where job_id = job.id
             ) as sums
         order by job.serial desc"
    ))
}

impl From<JobRow> for Job {
    fn from(row: JobRow) -> Self {
        let (tally, task) = (row.tally.0, row.record.map(|task| task.0));
        let state = tally.state();
        let of_the_job =
            tally.verdict.as_ref().map(|verdict| &verdict.reason).or(tally.hold.as_ref().filter(|_| tally.waiting > 0));
        let task = task.unwrap_or_else(|| Task { intent: tally.intent, ..Task::new(JobId(row.id), 0) });
        let over_budget = row.spec.budget.filter(|_| state == JobState::Suspended && tally.over_budget_at.is_some());
        let over_budget = over_budget
            .map(|usd| format!("It has cost its budget of ${usd}. Waiting for `afloat resume --budget USD`."));
        Self {
            name: row.spec.name.clone(),
            owner: row.owner,
            state,
            intent: task.intent,
            reason: over_budget
                .or_else(|| if tally.is_array { Some(tally.reason()) } else { of_the_job.cloned().or(task.reason) }),
            address: None,
            size: task.size.unwrap_or(row.spec.size()),
            deadline: task.deadline,
            exit_code: if tally.is_array {
                tally.exit_code()
            } else {
                task.outcome.and_then(|outcome| outcome.exit_code)
            },
            id: task.job_id,
            host_id: row.host_id.map(HostId),
            floats: tally.floats,
            lost_work_seconds: tally.lost_work_seconds,
            last_checkpoint: row.checkpoint.map(|checkpoint| checkpoint.0.info),
            at_risk: task.at_risk,
            cost: row.sums.into(),
            submitted_at: row.submitted_at,
            started_at: tally.started_at,
            ended_at: tally.ended_at,
            tasks: tally.is_array.then_some(tally.counts),
            spec: row.spec.0,
        }
    }
}

pub async fn get(db: impl PgExecutor<'_>, id: &JobId) -> Result<Option<Job>> {
    let row: Option<JobRow> = sqlx::query_as(select_jobs("where id = $1")).bind(id.as_str()).fetch_optional(db).await?;
    Ok(row.map(Job::from))
}

/// Newest first.
pub async fn list(db: &PgPool, caller: &Caller, filter: &JobQuery, window: Window) -> Result<Page<Job>> {
    let tagged =
        if filter.tag.is_some() { "join job_tag using (serial) where tag = $5" } else { "where $5::text is null" };
    let query = sqlx::query_as(select_jobs(&format!(
        "{tagged} and ($1::text is null or owner = $1) and ($2::text is null or owner = $2) and ($3::text is null or state = $3)
             and ($4::boolean is null or active = $4) and ($6::text is null or search_text like $6) and serial < $7
             and ($9::text is null or id = $9)
         order by serial desc limit $8"
    )));
    let literal = |text: &str| folded(text).replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
    // Planned anew each time, since the best index depends on which filters are given.
    let query = query
        .persistent(false)
        .bind(caller.user.scope())
        .bind(filter.user.as_deref().map(folded))
        .bind(filter.state.map(|it| it.to_string()));
    let query = query.bind(filter.active).bind(filter.tag.as_deref().map(str::trim));
    let query = query.bind(filter.search.as_deref().map(|text| format!("%{}%", literal(text))));
    let query = query.bind(window.cursor.unwrap_or(i64::MAX)).bind(window.rows());
    let rows: Vec<JobRow> = query.bind(caller.job.as_ref().map(JobId::as_str)).fetch_all(db).await?;
    Ok(window.page(rows.into_iter().map(|row| (row.serial, row.into()))))
}

/// The newest of those that have not ended: the ones that run, or else the ones that do not.
pub async fn active(db: &PgPool, owner: Option<&str>, running: bool, most: i64) -> Result<Vec<Job>> {
    let query = sqlx::query_as(select_jobs(
        "where active and (state = 'running') = $2 and ($1::text is null or owner = $1) order by serial desc limit $3",
    ));
    let rows: Vec<JobRow> = query.persistent(false).bind(owner).bind(running).bind(most).fetch_all(db).await?;
    Ok(rows.into_iter().map(Job::from).collect())
}

pub async fn any_is_active(db: &PgPool) -> Result<bool> {
    sqlx::query_scalar("select exists (select from job where active)").fetch_one(db).await
}

pub async fn with_budgets(db: &PgPool) -> Result<Vec<Job>> {
    let query = sqlx::query_as(select_jobs("where active and spec ->> 'budget' is not null and state <> 'suspended'"));
    Ok(query.fetch_all(db).await?.into_iter().map(|row: JobRow| row.into()).collect())
}

pub async fn set_budget(db: &mut PgConnection, id: &JobId, usd: Option<f64>) -> Result<()> {
    let query = sqlx::query("update job set spec = spec || jsonb_build_object('budget', $2::float8) where id = $1");
    query.bind(id.as_str()).bind(usd).execute(db).await.map(drop)
}

pub async fn set_instance_types(db: &PgPool, id: &JobId, types: &[String]) -> Result<()> {
    let query = sqlx::query("update job set spec = jsonb_set(spec, '{instance_types}', $2) where id = $1");
    query.bind(id.as_str()).bind(Json(types)).execute(db).await.map(drop)
}

/// Newest first.
pub async fn checkpoints(db: &PgPool, task: &TaskId, window: Window) -> Result<Page<Checkpoint>> {
    let query = sqlx::query_scalar(
        "select record from checkpoint where task_id = $1 and number < $2 order by number desc limit $3",
    );
    let query = query.bind(task.as_str()).bind(window.cursor.unwrap_or(i64::MAX));
    let rows: Vec<Json<Checkpoint>> = query.bind(window.rows()).fetch_all(db).await?;
    Ok(window.page(rows.into_iter().map(|row| (row.info.id.number.into(), row.0))))
}

/// Oldest first.
pub async fn attempts(db: &PgPool, job: &JobId, index: u32, window: Window) -> Result<Page<AttemptSummary>> {
    let query = sqlx::query_scalar(
        "select record from attempt where task_id = $1 and generation > $2 order by generation limit $3",
    );
    let query = query.bind(job.task(index).0).bind(window.cursor.unwrap_or(0));
    let rows: Vec<Json<Attempt>> = query.bind(window.rows()).fetch_all(db).await?;
    let summary = |attempt: Attempt| AttemptSummary {
        task: index,
        generation: attempt.generation,
        restored_from: attempt.restores(),
        host_id: attempt.host_id,
        assigned_at: attempt.assigned_at,
        running_at: attempt.running_at,
        ended_at: attempt.ended_at,
    };
    Ok(window.page(rows.into_iter().map(|row| (row.generation.into(), summary(row.0)))))
}

/// Those of the jobs that exist, with their owners.
pub async fn owners(db: &PgPool, ids: &[&str]) -> Result<Vec<(String, String)>> {
    sqlx::query_as("select id, owner from job where id = any($1)").bind(ids).fetch_all(db).await
}

/// The job, if the task's live attempt is on this host.
pub async fn running_on(db: &PgPool, task: &TaskId, host: &HostId) -> Result<Option<JobId>> {
    let query = sqlx::query_scalar(
        "select job_id from task join attempt on task_id = id and live where id = $1 and host_id = $2",
    );
    Ok(query.bind(task.as_str()).bind(host.as_str()).fetch_optional(db).await?.map(JobId))
}

pub async fn input_files(db: &PgPool, job: &JobId) -> Result<Vec<InputFile>> {
    let query = sqlx::query_as("select name, content, executable from job_file where job_id = $1 order by name");
    let rows: Vec<(String, Vec<u8>, bool)> = query.bind(job.as_str()).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(name, content, executable)| InputFile::new(name, &content, executable)).collect())
}

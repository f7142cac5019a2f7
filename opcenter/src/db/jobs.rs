//! Jobs as users see them.

use afloat_model::{
    Time,
    api::{AttemptSummary, Job, Page},
    checkpoint::Checkpoint,
    ids::{HostId, JobId, TaskId},
    protocol::StoreLocation,
    spec::{InputFile, JobSpec},
    task::{Attempt, JobState, Task},
};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, Result, types::Json};

use super::Window;

pub struct NewJob<'a> {
    pub id: &'a JobId,
    /// Without the files' content.
    pub spec: &'a JobSpec,
    pub files: &'a [Vec<u8>],
    pub store: Option<StoreLocation>,
    pub submitted_by: &'a str,
    pub idempotency_key: Option<&'a str>,
    pub request_sha256: &'a [u8],
}

/// False if the submitter has used the idempotency key before.
pub async fn insert(db: &mut PgConnection, job: &NewJob<'_>) -> Result<bool> {
    let query = sqlx::query(
        "insert into job (id, spec, submitted_by, idempotency_key, request_sha256) values ($1, $2, $3, $4, $5)
         on conflict (submitted_by, idempotency_key) do nothing",
    );
    let query = query.bind(job.id.as_str()).bind(Json(job.spec)).bind(job.submitted_by).bind(job.idempotency_key);
    if query.bind(job.request_sha256).execute(&mut *db).await?.rows_affected() == 0 {
        return Ok(false);
    }
    for (file, content) in job.spec.files.iter().zip(job.files) {
        let query = sqlx::query("insert into job_file values ($1, $2, $3, $4)").bind(job.id.as_str());
        query.bind(&file.name).bind(file.executable).bind(content).execute(&mut *db).await?;
    }
    let task = Task::new(job.id.clone(), 0);
    let query = sqlx::query("insert into task (id, job_id, index, record, store) values ($1, $2, 0, $3, $4)");
    query
        .bind(task.id.as_str())
        .bind(job.id.as_str())
        .bind(Json(&task))
        .bind(job.store.as_ref().map(Json))
        .execute(db)
        .await?;
    Ok(true)
}

/// The job made under this key, and the hash of the request that made it.
pub async fn by_idempotency_key(db: &mut PgConnection, submitter: &str, key: Option<&str>) -> Result<(JobId, Vec<u8>)> {
    let query = sqlx::query_as("select id, request_sha256 from job where submitted_by = $1 and idempotency_key = $2");
    query.bind(submitter).bind(key).fetch_one(db).await.map(|(id, digest)| (JobId(id), digest))
}

#[derive(FromRow)]
struct JobRow {
    serial: i64,
    spec: Json<JobSpec>,
    submitted_at: Time,
    record: Json<Task>,
    host_id: Option<String>,
    checkpoint: Option<Json<Checkpoint>>,
}

macro_rules! select_jobs {
    ($rest:literal) => {
        concat!(
            "select job.serial, job.spec, job.submitted_at, task.record,
                 (select host_id from attempt where task_id = task.id and live),
                 (select record from checkpoint where task_id = task.id and kept order by number desc limit 1) as checkpoint
             from job join task on task.job_id = job.id and task.index = 0 ",
            $rest
        )
    };
}

impl From<JobRow> for Job {
    fn from(row: JobRow) -> Self {
        let task = row.record.0;
        Self {
            id: task.job_id,
            name: row.spec.name.clone(),
            state: task.state,
            intent: task.intent,
            reason: task.reason,
            deadline: task.deadline,
            exit_code: task.outcome.and_then(|outcome| outcome.exit_code),
            host_id: row.host_id.map(HostId),
            floats: task.floats,
            lost_work_seconds: task.lost_work_seconds,
            last_checkpoint: row.checkpoint.map(|checkpoint| checkpoint.0.info),
            at_risk: task.at_risk,
            submitted_at: row.submitted_at,
            started_at: task.started_at,
            ended_at: task.ended_at,
            spec: row.spec.0,
        }
    }
}

pub async fn get(db: impl PgExecutor<'_>, id: &JobId) -> Result<Option<Job>> {
    let row: Option<JobRow> =
        sqlx::query_as(select_jobs!("where job.id = $1")).bind(id.as_str()).fetch_optional(db).await?;
    Ok(row.map(Job::from))
}

/// Newest first.
pub async fn list(db: &PgPool, state: Option<JobState>, window: Window) -> Result<Page<Job>> {
    let query = sqlx::query_as(select_jobs!(
        "where ($1::text is null or task.state = $1) and job.serial < $2 order by job.serial desc limit $3"
    ));
    let query = query.bind(state.map(|state| state.to_string())).bind(window.cursor.unwrap_or(i64::MAX));
    let rows: Vec<JobRow> = query.bind(window.rows()).fetch_all(db).await?;
    Ok(window.page(rows.into_iter().map(|row| (row.serial, row.into()))))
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

/// None unless the task's live attempt is on this host.
pub async fn input_files(db: &PgPool, task: &TaskId, host: &HostId) -> Result<Option<Vec<InputFile>>> {
    let query = sqlx::query_scalar(
        "select job_id from task join attempt on task_id = id and live where id = $1 and host_id = $2",
    );
    let job: Option<String> = query.bind(task.as_str()).bind(host.as_str()).fetch_optional(db).await?;
    let Some(job) = job else { return Ok(None) };
    let query = sqlx::query_as("select name, content, executable from job_file where job_id = $1");
    let rows: Vec<(String, Vec<u8>, bool)> = query.bind(job).fetch_all(db).await?;
    Ok(Some(rows.into_iter().map(|(name, content, executable)| InputFile::new(name, &content, executable)).collect()))
}

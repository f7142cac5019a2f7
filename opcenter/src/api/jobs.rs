//! Submitting and looking at jobs.

use afloat_model::{
    api::{Job, JobQuery, Page, RerunQuery, TaskChoice},
    spec::{JobSpec, Ranges},
    task::JobState,
};
use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};

use serde_json::{Map, Value};

use super::{
    AppState, Result,
    extract::{Body, ExistingJob, Query, from_object, window, with_address},
    problem::{ApiError, Problems},
};
use crate::{
    app::App,
    bundle,
    db::{self, tokens::Caller},
    submission::{self, Rerun, Submission},
};

const MAX_KEY_LEN: usize = 255;

/// Submit a job
#[utoipa::path(
    post, path = "/v1/jobs", tag = "jobs", operation_id = "submit_job", request_body = JobSpec,
    params(("Idempotency-Key" = Option<String>, Header, description = "Repeats of a request with one key make one job.")),
    responses(
        (status = CREATED, body = Job, description = "The new job."),
        (status = OK, body = Job, description = "The job that this key made before."),
        Problems
    )
)]
pub async fn submit(
    State(app): AppState,
    caller: Caller,
    headers: HeaderMap,
    Body(fields): Body<Map<String, Value>>,
) -> Result<impl IntoResponse> {
    let ranges = fields.iter().filter(|(key, _)| ["cpus", "memory"].contains(&key.as_str()));
    let ranges: Ranges = from_object(ranges.map(|(key, value)| (key.clone(), value.clone())).collect())?;
    let mut spec = from_object(fields)?;
    ranges.apply(&mut spec);
    create(&app, &caller, &headers, spec, None).await
}

/// Submit a job again, from the start
///
/// The new job has the same spec and files, belongs to the caller, waits for no other job, and has no deadline.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/rerun", tag = "jobs", operation_id = "rerun_job",
    params(("id" = String, Path), RerunQuery, ("Idempotency-Key" = Option<String>, Header, description = "Repeats of a request with one key make one job.")),
    responses(
        (status = CREATED, body = Job, description = "The new job."),
        (status = OK, body = Job, description = "The job that this key made before."),
        Problems
    )
)]
pub async fn rerun(
    State(app): AppState,
    caller: Caller,
    headers: HeaderMap,
    ExistingJob(job): ExistingJob,
    Query(query): Query<RerunQuery>,
) -> Result<impl IntoResponse> {
    let tasks = db::task_lists::indices(&app.pool, &job.id, query.failed.then_some(JobState::Failed)).await?;
    if tasks.is_empty() {
        return Err(ApiError::conflict(format!("no task of job {} has failed", job.id)));
    }
    if job.owner != caller.user.name && !job.spec.secret_names().is_empty() {
        return Err(ApiError::conflict(format!(
            "only {} can run it again, since it would get your secrets in place of theirs",
            job.owner
        )));
    }
    let files = db::jobs::input_files(&app.pool, &job.id).await?;
    let spec = JobSpec { files, after: Vec::new(), after_any: Vec::new(), deadline: None, ..job.spec };
    create(&app, &caller, &headers, spec, Some(Rerun { job: job.id, tasks })).await
}

async fn create(
    app: &App,
    caller: &Caller,
    headers: &HeaderMap,
    spec: JobSpec,
    rerun_of: Option<Rerun>,
) -> Result<impl IntoResponse + use<>> {
    let bad_key = || ApiError::invalid("Idempotency-Key", format!("must be 1 to {MAX_KEY_LEN} ASCII characters"));
    let key = headers
        .get("idempotency-key")
        .map(|key| key.to_str().ok().filter(|key| (1..=MAX_KEY_LEN).contains(&key.len())));
    let idempotency_key = key.map(|key| key.ok_or_else(bad_key)).transpose()?;
    let (job, is_new) =
        submission::submit(app, Submission { spec, owner: &caller.user, idempotency_key, rerun_of }).await?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(header::LOCATION, format!("/v1/jobs/{}", job.id))], Json(with_address(app, job))))
}

/// List jobs, newest first
#[utoipa::path(
    get, path = "/v1/jobs", tag = "jobs", operation_id = "list_jobs", params(JobQuery),
    responses((status = OK, body = Page<Job>, description = "One page."), Problems)
)]
pub async fn list(State(app): AppState, caller: Caller, Query(query): Query<JobQuery>) -> Result<Json<Page<Job>>> {
    let window = window(query.limit, query.cursor.as_deref())?;
    let Page { items, next } = db::jobs::list(&app.pool, &caller, &query, window).await?;
    Ok(Json(Page { items: items.into_iter().map(|job| with_address(&app, job)).collect(), next }))
}

/// Show a job
#[utoipa::path(
    get, path = "/v1/jobs/{id}", tag = "jobs", operation_id = "show_job", params(("id" = String, Path)),
    responses((status = OK, body = Job, description = "The job."), Problems)
)]
pub async fn show(ExistingJob(job): ExistingJob) -> Json<Job> {
    Json(job)
}

/// Download an archive of a job's events, and its hosts' agent and CRIU logs
///
/// The values of its variables, its hooks and known kinds of keys are removed. It holds none of the job's output.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/bundle", tag = "jobs", operation_id = "download_bundle", params(("id" = String, Path), TaskChoice),
    responses((status = OK, body = String, content_type = "application/gzip", description = "A tar archive."), Problems)
)]
pub async fn bundle(
    State(app): AppState,
    ExistingJob(job): ExistingJob,
    Query(choice): Query<TaskChoice>,
) -> Result<impl IntoResponse> {
    let disposition = format!("attachment; filename=\"afloat-{}.tar.gz\"", job.id);
    let headers = [(header::CONTENT_TYPE, "application/gzip".to_owned()), (header::CONTENT_DISPOSITION, disposition)];
    Ok((headers, bundle::make(&app, job, choice.task).await?))
}

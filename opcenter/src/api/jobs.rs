//! Submitting and looking at jobs.

use afloat_model::{
    api::{AttemptSummary, Job, JobQuery, Page, PageQuery},
    checkpoint::Checkpoint,
    spec::JobSpec,
};
use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};

use super::{
    AppState, Result,
    auth::Caller,
    extract::{Body, ExistingJob, Query, window},
    problem::{ApiError, Problems},
};
use crate::{db, transitions};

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
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Body(spec): Body<JobSpec>,
) -> Result<impl IntoResponse> {
    let bad_key = || ApiError::invalid("Idempotency-Key", format!("must be 1 to {MAX_KEY_LEN} ASCII characters"));
    let key = headers
        .get("idempotency-key")
        .map(|key| key.to_str().ok().filter(|key| (1..=MAX_KEY_LEN).contains(&key.len())));
    let key = key.map(|key| key.ok_or_else(bad_key)).transpose()?;
    let (job, is_new) = transitions::submit(&app, spec, &caller.0, key).await?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(header::LOCATION, format!("/v1/jobs/{}", job.id))], Json(job)))
}

/// List jobs, newest first
#[utoipa::path(
    get, path = "/v1/jobs", tag = "jobs", operation_id = "list_jobs", params(JobQuery),
    responses((status = OK, body = Page<Job>, description = "One page."), Problems)
)]
pub async fn list(State(app): AppState, Query(query): Query<JobQuery>) -> Result<Json<Page<Job>>> {
    Ok(Json(db::jobs::list(&app.pool, query.state, window(query.limit, query.cursor.as_deref())?).await?))
}

/// Show a job
#[utoipa::path(
    get, path = "/v1/jobs/{id}", tag = "jobs", operation_id = "show_job", params(("id" = String, Path)),
    responses((status = OK, body = Job, description = "The job."), Problems)
)]
pub async fn show(ExistingJob(job): ExistingJob) -> Json<Job> {
    Json(job)
}

/// List a job's stays on hosts, oldest first
#[utoipa::path(
    get, path = "/v1/jobs/{id}/attempts", tag = "jobs", operation_id = "list_attempts", params(("id" = String, Path), PageQuery),
    responses((status = OK, body = Page<AttemptSummary>, description = "One page."), Problems)
)]
pub async fn attempts(
    State(app): AppState,
    ExistingJob(job): ExistingJob,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<AttemptSummary>>> {
    Ok(Json(db::jobs::attempts(&app.pool, &job.id, 0, window(query.limit, query.cursor.as_deref())?).await?))
}

/// List a job's checkpoints, newest first
#[utoipa::path(
    get, path = "/v1/jobs/{id}/checkpoints", tag = "jobs", operation_id = "list_checkpoints", params(("id" = String, Path), PageQuery),
    responses((status = OK, body = Page<Checkpoint>, description = "One page."), Problems)
)]
pub async fn checkpoints(
    State(app): AppState,
    ExistingJob(job): ExistingJob,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<Checkpoint>>> {
    Ok(Json(db::jobs::checkpoints(&app.pool, &job.id.task(0), window(query.limit, query.cursor.as_deref())?).await?))
}

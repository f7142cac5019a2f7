//! A job's output.

use afloat_model::api::{LOG_FINAL_HEADER, LOG_GENERATION_HEADER, LOG_MORE_HEADER, LOG_OFFSET_HEADER, LogQuery};
use axum::{extract::State, response::IntoResponse};

use super::{
    AppState, Result,
    extract::{ExistingJob, Query},
    long_poll,
    problem::{ApiError, Problems},
};
use crate::db::{self, output::Excerpt};

/// Read a job's output
///
/// Returns up to 2 MiB of the job's bytes, exactly as it wrote them.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/logs", tag = "jobs", operation_id = "read_logs", params(("id" = String, Path), LogQuery),
    responses(
        (status = OK, body = String, content_type = "application/octet-stream", description = "The bytes.", headers(
            ("afloat-log-offset" = u64, description = "Where they begin. Less than `offset` after a rollback."),
            ("afloat-log-generation" = u32, description = "Send it as `generation` next time."),
            ("afloat-log-more" = bool, description = "More can be read at once."),
            ("afloat-log-final" = bool, description = "The job has ended, so nothing will be added.")
        )),
        Problems
    )
)]
pub async fn read(
    State(app): AppState,
    ExistingJob(job): ExistingJob,
    Query(query): Query<LogQuery>,
) -> Result<impl IntoResponse> {
    let look = || async {
        let excerpt = db::output::read(&app.pool, &job.id.task(query.task), &query).await?;
        excerpt.ok_or_else(|| ApiError::not_found(format!("task {} in job {}", query.task, job.id)))
    };
    let has_news = |it: &Excerpt| !query.wait || it.is_final || !it.bytes.is_empty() || it.offset < query.offset;
    let excerpt = long_poll(&app, job.id.as_str(), look, has_news).await?;
    let headers = [
        (LOG_OFFSET_HEADER, excerpt.offset.to_string()),
        (LOG_GENERATION_HEADER, excerpt.generation.to_string()),
        (LOG_MORE_HEADER, excerpt.more.to_string()),
        (LOG_FINAL_HEADER, excerpt.is_final.to_string()),
        ("x-content-type-options", "nosniff".to_owned()),
    ];
    Ok((headers, excerpt.bytes))
}

//! What users ask of a job. Each route records the wish and returns; the job's state shows what comes of it.

use afloat_model::{
    api::{Budget, CheckpointRequest, Job, MigrateQuery, TaskChoice},
    task::{Command, Input},
};
use axum::{Json, extract::State, http::StatusCode};

use super::{
    AppState, Result,
    extract::{Body, ExistingJob, Path, Query, find_job},
    long_poll,
    problem::{ApiError, Problems},
};
use crate::{
    db::{self, tokens::Caller},
    steering,
    transitions::step_task,
};

macro_rules! command_route {
    ($(#[$summary:meta])* $name:ident, $path:literal, $operation:literal, $command:ident) => {
        $(#[$summary])*
        #[utoipa::path(
            post, path = $path, tag = "jobs", operation_id = $operation, params(("id" = String, Path), TaskChoice),
            responses((status = OK, body = Job, description = "The job, with the wish recorded."), Problems)
        )]
        pub async fn $name(
            State(app): AppState,
            Caller { user, .. }: Caller,
            ExistingJob(job): ExistingJob,
            Query(choice): Query<TaskChoice>,
        ) -> Result<Json<Job>> {
            steering::command(&app, &job, choice.task, Command::$command, &user.name).await?;
            find_job(&app, &user, &job.id).await.map(Json)
        }
    };
}

command_route!(
    /// Cancel a job
    cancel, "/v1/jobs/{id}/cancel", "cancel_job", Cancel
);
command_route!(
    /// Checkpoint a job and free its instance
    suspend, "/v1/jobs/{id}/suspend", "suspend_job", Suspend
);
command_route!(
    /// Continue a suspended job
    resume, "/v1/jobs/{id}/resume", "resume_job", Resume
);

/// Move a running job to another instance, perhaps of another size
///
/// A job that does not run gets the size when it next starts.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/migrate", tag = "jobs", operation_id = "migrate_job", params(("id" = String, Path), MigrateQuery),
    responses((status = OK, body = Job, description = "The job, with the wish recorded."), Problems)
)]
pub async fn migrate(
    State(app): AppState,
    Caller { user, .. }: Caller,
    ExistingJob(job): ExistingJob,
    Query(query): Query<MigrateQuery>,
) -> Result<Json<Job>> {
    steering::migrate(&app, job.clone(), query, &user.name).await?;
    find_job(&app, &user, &job.id).await.map(Json)
}

/// Change or remove a job's budget
///
/// A job that its budget has suspended stays so until it is resumed.
#[utoipa::path(
    put, path = "/v1/jobs/{id}/budget", tag = "jobs", params(("id" = String, Path)), request_body = Budget,
    responses((status = OK, body = Job, description = "The job."), Problems)
)]
pub async fn set_budget(
    State(app): AppState,
    Caller { user, .. }: Caller,
    ExistingJob(job): ExistingJob,
    Body(budget): Body<Budget>,
) -> Result<Json<Job>> {
    steering::set_budget(&app, &job, budget.usd, &user.name).await?;
    find_job(&app, &user, &job.id).await.map(Json)
}

pub fn only_task(job: &Job, choice: TaskChoice) -> Result<u32> {
    choice
        .task
        .or(job.tasks.is_none().then_some(0))
        .ok_or_else(|| ApiError::invalid("task", format!("the job has several {}s, so name one", job.spec.task_noun())))
}

/// Ask for a checkpoint
#[utoipa::path(
    post, path = "/v1/jobs/{id}/checkpoint-requests", tag = "jobs", params(("id" = String, Path), TaskChoice),
    responses((status = ACCEPTED, body = CheckpointRequest, description = "The request, not yet done."), Problems)
)]
pub async fn request_checkpoint(
    State(app): AppState,
    caller: Caller,
    ExistingJob(job): ExistingJob,
    Query(choice): Query<TaskChoice>,
) -> Result<(StatusCode, Json<CheckpointRequest>)> {
    let command = Input::Command { command: Command::Checkpoint, by: &caller.user.name };
    let number = step_task(&app, &job.id.task(only_task(&job, choice)?), command).await?.checkpoint_requests.made;
    Ok((StatusCode::ACCEPTED, Json(CheckpointRequest { number, done: false, checkpoint: None, error: None })))
}

/// Wait up to 20 seconds for a requested checkpoint
#[utoipa::path(
    get, path = "/v1/jobs/{id}/checkpoint-requests/{number}", tag = "jobs", params(("id" = String, Path), ("number" = u32, Path), TaskChoice),
    responses((status = OK, body = CheckpointRequest, description = "Ask again while `done` is false."), Problems)
)]
pub async fn await_checkpoint(
    State(app): AppState,
    ExistingJob(job): ExistingJob,
    Path(path): Path<(String, u32)>,
    Query(choice): Query<TaskChoice>,
) -> Result<Json<CheckpointRequest>> {
    let (_, number) = path;
    let look = || async {
        let task = db::tasks::get(&app.pool, &job.id.task(only_task(&job, choice)?)).await?;
        let answer = task.and_then(|task| task.checkpoint_requests.answer_to(number));
        answer.ok_or_else(|| ApiError::not_found(format!("checkpoint request {number}")))
    };
    long_poll(&app, job.id.as_str(), look, |request| request.done).await.map(Json)
}

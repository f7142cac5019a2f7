//! The agent protocol. It is versioned apart from the public API, and is not in the OpenAPI document.

use std::{collections::BTreeMap, sync::Arc};

use afloat_model::{
    host::Host,
    ids::{HostId, JobId, TaskId},
    protocol::{
        Admittance, Assignment, JoinRequest, MAX_OUTPUT_CHUNK, OutputChunk, Receipt, Registration, Report, StoreKeys,
        StoreLocation,
    },
    spec::InputFile,
    units::{KIB, Size},
};
use axum::{
    Json, Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;

use super::{
    AppState, LONG_POLL, Result,
    auth::{Agent, bearer, unknown_token},
    extract::{Body, Path, Query, read_body},
    problem::ApiError,
};
use crate::{
    agents,
    app::App,
    db::{self, output::Appended},
};

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/agent/join", post(join))
        .route("/agent/register", post(register))
        .route("/agent/assignment", get(assignment))
        .route("/agent/report", post(report))
        .route("/agent/output", post(output))
        .route("/agent/calls/{call}", post(answer_call))
        .route("/agent/tasks/{task}/secrets", get(secrets))
        .route("/agent/tasks/{task}/files", get(input_files))
        .route("/agent/tasks/{task}/store-keys", post(store_keys))
}

async fn join(State(app): AppState, Body(machine): Body<JoinRequest, { 4 * KIB }>) -> Result<Json<Admittance>> {
    let unknown =
        || ApiError::new(StatusCode::UNAUTHORIZED, "no pool has this token; `afloat pool token NAME` makes one");
    agents::join(&app, &machine).await?.map(Json).ok_or_else(unknown)
}

/// The body is small, since anyone can send one.
async fn register(State(app): AppState, Body(registration): Body<Registration, { 64 * KIB }>) -> Result<Json<()>> {
    if !db::hosts::may_register(&app.pool, &registration).await? {
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "the join token is wrong, or has been used"));
    }
    Ok(Json(agents::register(&app, &registration).await?))
}

#[derive(Deserialize)]
struct AssignmentQuery {
    host: HostId,
    known: Option<u64>,
}

/// None if it is still the one that the agent knows.
async fn assignment(
    State(app): AppState,
    headers: HeaderMap,
    Query(query): Query<AssignmentQuery>,
) -> Result<Json<Option<Assignment>>> {
    // The agent names its host, so that one look after subscribing gives both its right and the version.
    let mut changes = app.wakeups.subscribe(query.host.as_str());
    let version = db::assignments::version(&app.pool, &query.host, bearer(&headers)?).await?;
    if query.known == Some(version.ok_or_else(unknown_token)?) {
        // A change whose notification is lost is found by the next request.
        let has_changed = app.stopping.run_until_cancelled(changes.wait(LONG_POLL)).await;
        if has_changed != Some(true) {
            return Ok(Json(None));
        }
    }
    let assignment = db::assignments::read(&app.pool, &query.host, &app.config, &app.deployment).await?;
    Ok(Json(Some(assignment).filter(|it| Some(it.version) != query.known)))
}

async fn report(State(app): AppState, Agent(host): Agent, Body(report): Body<Report>) -> Result<Json<Receipt>> {
    Ok(Json(agents::take_report(&app, &host, &report).await?))
}

async fn output(
    State(app): AppState,
    Agent(host): Agent,
    Query(chunk): Query<OutputChunk>,
    request: Request,
) -> Result<Json<()>> {
    let bytes = read_body(request, Size(MAX_OUTPUT_CHUNK as u64)).await?;
    match db::output::append(&app.pool, &host.id, &chunk, &bytes).await? {
        Appended::Stored => Ok(Json(())),
        Appended::Stale => Err(ApiError::conflict("that attempt is not the task's live one on this host")),
        Appended::Gap => Err(ApiError::conflict("the output before this chunk is missing")),
    }
}

async fn job_on(app: &App, host: &Host, task: &TaskId) -> Result<JobId> {
    let job = db::jobs::running_on(&app.pool, task, &host.id).await?;
    job.ok_or_else(|| ApiError::not_found(format!("task {task} on this host")))
}

async fn input_files(
    State(app): AppState,
    Agent(host): Agent,
    Path(task): Path<TaskId>,
) -> Result<Json<Vec<InputFile>>> {
    Ok(Json(db::jobs::input_files(&app.pool, &job_on(&app, &host, &task).await?).await?))
}

async fn secrets(
    State(app): AppState,
    Agent(host): Agent,
    Path(task): Path<TaskId>,
) -> Result<Json<BTreeMap<String, String>>> {
    let job = db::jobs::get(&app.pool, &job_on(&app, &host, &task).await?).await?.ok_or(sqlx::Error::RowNotFound)?;
    Ok(Json(crate::vault::values_for(&app, &job.owner, &job.spec).await?))
}

async fn answer_call(State(app): AppState, Agent(host): Agent, Path(call): Path<String>, request: Request) -> Response {
    let Some(caller) = app.switchboard.answer(host.id, call) else {
        // Closed, so that the next try can reach another replica.
        let elsewhere = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "nobody waits for that call at this replica");
        return ([(header::CONNECTION, "close")], elsewhere).into_response();
    };
    super::shell::upgrade(request, async move |connection| caller.send(connection))
}

async fn store_keys(
    State(app): AppState,
    Agent(host): Agent,
    Path(task): Path<TaskId>,
) -> Result<Json<Option<StoreKeys>>> {
    job_on(&app, &host, &task).await?;
    let Some(StoreLocation::S3(store)) = db::tasks::store_of(&app.pool, &task).await? else { return Ok(Json(None)) };
    let keys = app.provider.store_keys(&store, &task).await;
    Ok(Json(keys.inspect_err(|error| tracing::warn!(%task, "cannot get keys for the store: {error}"))?))
}

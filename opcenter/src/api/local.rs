//! Steers the local cloud, to see how jobs fare.

use afloat_cloud_local::{LocalProvider, Trap};
use afloat_model::{
    api::HostSummary,
    ids::JobId,
    local::{LocalResources, LocalSettings, Rebalance, Reclaim},
    units::Span,
};
use axum::{Json, extract::State};
use serde_json::{Map, Value};

use super::{
    AppState, Result,
    auth::Admin,
    extract::{Body, find_job, from_object},
    problem::{ApiError, Problems},
};
use crate::{
    app::App,
    db::{self, tokens::Caller},
};

const FULL_NOTICE: Span = Span::seconds(120);
const SHORT_NOTICE: Span = Span::millis(800);

fn cloud(app: &App) -> Result<&LocalProvider> {
    app.local_cloud.as_deref().ok_or_else(|| ApiError::conflict("this opcenter does not run on the local cloud"))
}

async fn instance_of(app: &App, caller: &Caller, job: &JobId, task: u32) -> Result<(String, HostSummary)> {
    let job = find_job(app, &caller.user, job).await?;
    let task_id = job.id.task(task);
    crate::transitions::require_task(app, &job.id, task).await?;
    let host = db::hosts::current(&app.pool, &task_id).await?;
    // It would take the host from other people's tasks too.
    if host.as_ref().is_some_and(|host| host.pool.is_some()) {
        caller.require_admin()?;
    }
    let host = host.filter(|host| !host.joined).and_then(|host| Some((host.instance_id.clone()?, host)));
    host.ok_or_else(|| ApiError::conflict(format!("job {} is {}, and has no instance", job.id, job.state)))
}

/// Take back a job's instance
#[utoipa::path(
    post, path = "/v1/local/reclaim", tag = "local cloud", request_body = Reclaim,
    responses((status = OK, body = HostSummary, description = "The host that is being reclaimed."), Problems)
)]
pub async fn reclaim(State(app): AppState, caller: Caller, Body(reclaim): Body<Reclaim>) -> Result<Json<HostSummary>> {
    let (instance, host) = instance_of(&app, &caller, &reclaim.job_id, reclaim.task).await?;
    let trap = Trap { instances: reclaim.again_while_restoring, notice: reclaim.again_notice.unwrap_or(SHORT_NOTICE) };
    cloud(&app)?.reclaim(instance, reclaim.notice.unwrap_or(FULL_NOTICE), trap).await?;
    Ok(Json(host))
}

/// Recommend that a job's instance be left
#[utoipa::path(
    post, path = "/v1/local/rebalance", tag = "local cloud", request_body = Rebalance,
    responses((status = OK, body = HostSummary, description = "The host that got the recommendation."), Problems)
)]
pub async fn rebalance(
    State(app): AppState,
    caller: Caller,
    Body(rebalance): Body<Rebalance>,
) -> Result<Json<HostSummary>> {
    let (instance, host) = instance_of(&app, &caller, &rebalance.job_id, rebalance.task).await?;
    cloud(&app)?.rebalance(instance).await?;
    Ok(Json(host))
}

/// List what exists on the local cloud
#[utoipa::path(
    get, path = "/v1/local/resources", tag = "local cloud", operation_id = "list_local_resources",
    responses((status = OK, body = LocalResources, description = "Its instances and volumes."), Problems)
)]
pub async fn resources(State(app): AppState, _: Admin) -> Result<Json<LocalResources>> {
    Ok(Json(cloud(&app)?.resources().await?))
}

/// Show the local cloud's settings
#[utoipa::path(
    get, path = "/v1/local/settings", tag = "local cloud", operation_id = "show_local_settings",
    responses((status = OK, body = LocalSettings, description = "All settings."), Problems)
)]
pub async fn settings(State(app): AppState, _: Admin) -> Result<Json<LocalSettings>> {
    Ok(Json(cloud(&app)?.settings().await?))
}

/// Change some of the local cloud's settings
#[utoipa::path(
    patch, path = "/v1/local/settings", tag = "local cloud", operation_id = "change_local_settings", request_body = LocalSettings,
    responses((status = OK, body = LocalSettings, description = "All settings."), Problems)
)]
pub async fn change_settings(
    State(app): AppState,
    _: Admin,
    Body(changes): Body<Map<String, Value>>,
) -> Result<Json<LocalSettings>> {
    let mut merged = serde_json::json!(cloud(&app)?.settings().await?).as_object().cloned().unwrap_or_default();
    merged.extend(changes);
    let settings: LocalSettings = from_object(merged)?;
    cloud(&app)?.configure(settings.clone()).await?;
    Ok(Json(settings))
}

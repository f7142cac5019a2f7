//! Rented instances and joined machines.

use afloat_model::{
    api::{CordonRequest, HostQuery, HostSummary, OfferingQuery, Page, PageQuery},
    host::{Cordon, Host},
    ids::HostId,
    placement::Offering,
    policy::Clock,
    spec::validate_label,
};
use axum::{Json, extract::State};

use super::{
    AppState, Result,
    auth::Admin,
    extract::{Body, ExistingJob, Path, Query, window},
    problem::{ApiError, Problems},
};
use crate::{
    app::App,
    db::{self, tokens::Caller},
    transitions::change_host,
};

/// List hosts, newest first
#[utoipa::path(
    get, path = "/v1/hosts", tag = "hosts", operation_id = "list_hosts", params(HostQuery),
    responses((status = OK, body = Page<HostSummary>, description = "One page."), Problems)
)]
pub async fn list(
    State(app): AppState,
    caller: Caller,
    Query(query): Query<HostQuery>,
) -> Result<Json<Page<HostSummary>>> {
    let window = window(query.limit, query.cursor.as_deref())?;
    Ok(Json(db::hosts::list(&app.pool, caller.user.scope(), &query, window).await?))
}

/// List the hosts that a job has had a place on, newest first
#[utoipa::path(
    get, path = "/v1/jobs/{id}/hosts", tag = "jobs", operation_id = "list_job_hosts", params(("id" = String, Path), PageQuery),
    responses((status = OK, body = Page<HostSummary>, description = "One page."), Problems)
)]
pub async fn of_job(
    State(app): AppState,
    ExistingJob(job): ExistingJob,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<HostSummary>>> {
    Ok(Json(db::hosts::of_job(&app.pool, &job.id, window(query.limit, query.cursor.as_deref())?).await?))
}

/// List the instance types that can be rented, in each zone
#[utoipa::path(
    get, path = "/v1/offerings", tag = "hosts", operation_id = "list_offerings", params(OfferingQuery),
    responses((status = OK, body = Page<Offering>, description = "One page, by type and then by spot price."), Problems)
)]
pub async fn offerings(State(app): AppState, Query(query): Query<OfferingQuery>) -> Result<Json<Page<Offering>>> {
    let (window, catalog) = (window(query.limit, query.cursor.as_deref())?, app.catalog());
    let numbered = (1..).zip(catalog.by_type(query.each_type_once)).skip(window.cursor.unwrap_or(0) as usize);
    Ok(Json(window.page(numbered.take(window.rows() as usize).map(|(place, it)| (place, it.clone())))))
}

/// Give a host no new tasks, and perhaps move its tasks away
#[utoipa::path(
    put, path = "/v1/hosts/{id}/cordon", tag = "hosts", operation_id = "cordon_host", params(("id" = String, Path)),
    request_body = CordonRequest, responses((status = OK, body = HostSummary, description = "The host."), Problems)
)]
pub async fn cordon(
    State(app): AppState,
    Admin(by): Admin,
    Path(id): Path<String>,
    Body(request): Body<CordonRequest>,
) -> Result<Json<HostSummary>> {
    let cause = request.reason.unwrap_or_else(|| format!("{} has asked for it", by.user.name));
    validate_label("reason", &cause)?;
    set_cordon(&app, &id, Some(Cordon { cause, drain: request.drain, by: Some(by.user.name) })).await
}

/// Let a host take tasks again
#[utoipa::path(
    delete, path = "/v1/hosts/{id}/cordon", tag = "hosts", operation_id = "uncordon_host", params(("id" = String, Path)),
    responses((status = OK, body = HostSummary, description = "The host."), Problems)
)]
pub async fn uncordon(State(app): AppState, _: Admin, Path(id): Path<String>) -> Result<Json<HostSummary>> {
    set_cordon(&app, &id, None).await
}

async fn set_cordon(app: &App, id: &str, cordon: Option<Cordon>) -> Result<Json<HostSummary>> {
    let id = HostId(db::folded(id));
    let change = |host: &mut Host, clock: Clock| (host.end.is_none().then(|| host.cordon = cordon), Some(clock.now));
    change_host(app, &id, change).await?.ok_or_else(|| ApiError::conflict(format!("host {id} is gone")))?;
    db::hosts::get(&app.pool, &id).await?.map(Json).ok_or_else(|| ApiError::not_found(format!("host {id}")))
}

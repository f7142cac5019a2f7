//! Whether the service works.

use afloat_model::api::{Check, ServiceStatus};
use axum::{Json, extract::State};

use super::{AppState, Result, problem::Problems};
use crate::{db, stores};

/// The process is alive
#[utoipa::path(get, path = "/healthz", tag = "service", security(()), responses((status = OK, body = String, description = "Alive.")))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// The service can reach its database
#[utoipa::path(get, path = "/readyz", tag = "service", security(()), responses((status = OK, body = String, description = "Ready."), Problems))]
pub async fn readyz(State(app): AppState) -> Result<&'static str> {
    db::deployment::id(&app.pool).await?;
    Ok("ok\n")
}

/// Check the database, the cloud and the stores
#[utoipa::path(
    get, path = "/v1/status", tag = "service", operation_id = "check_service",
    responses((status = OK, body = ServiceStatus, description = "Each check, passed or not."), Problems)
)]
pub async fn status(State(app): AppState) -> Json<ServiceStatus> {
    let database = db::deployment::id(&app.pool).await.map(|id| format!("holds deployment {id}"));
    let cloud = app.provider.instances().await.map(|instances| {
        let running = instances.iter().filter(|instance| instance.ended.is_none()).count();
        format!("answers, with {} pools on offer and {running} rented", app.offerings().len())
    });
    let mut checks = vec![
        Check::new("database", database.map_err(|error| error.to_string())),
        Check::new("cloud", cloud.map_err(|error| error.to_string())),
    ];
    checks.extend(stores::check(&app.config.stores).await);
    Json(ServiceStatus { version: env!("CARGO_PKG_VERSION").into(), checks })
}

//! The HTTP routes. Handlers hold no SQL and no policy.

mod agent;
mod auth;
mod commands;
mod events;
mod extract;
mod hosts;
mod jobs;
mod local;
mod logs;
mod problem;
mod status;

use std::{sync::Arc, time::Duration};

use axum::{Json, Router, middleware, routing::get};
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::app::App;

type AppState = axum::extract::State<Arc<App>>;
type Result<T> = std::result::Result<T, problem::ApiError>;

/// Well within what clients and proxies allow a silent connection.
const LONG_POLL: Duration = Duration::from_secs(20);

#[derive(OpenApi)]
#[openapi(
    info(title = "Afloat", description = "Runs unmodified programs on spot instances."),
    security(("token" = [])),
    components(schemas(afloat_model::api::Problem, afloat_model::checkpoint::Stream))
)]
struct Document;

fn public() -> (Router<Arc<App>>, utoipa::openapi::OpenApi) {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(jobs::submit, jobs::list))
        .routes(routes!(jobs::show))
        .routes(routes!(jobs::attempts))
        .routes(routes!(jobs::checkpoints))
        .routes(routes!(commands::cancel))
        .routes(routes!(commands::suspend))
        .routes(routes!(commands::resume))
        .routes(routes!(commands::migrate))
        .routes(routes!(commands::request_checkpoint))
        .routes(routes!(commands::await_checkpoint))
        .routes(routes!(events::list))
        .routes(routes!(events::stream))
        .routes(routes!(logs::read))
        .routes(routes!(hosts::list))
        .routes(routes!(local::reclaim))
        .routes(routes!(local::rebalance))
        .routes(routes!(local::resources))
        .routes(routes!(local::settings, local::change_settings))
        .routes(routes!(status::status))
        .routes(routes!(status::healthz))
        .routes(routes!(status::readyz))
        .split_for_parts();
    document.info.license = None;
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    (router, document)
}

pub fn document() -> utoipa::openapi::OpenApi {
    public().1
}

pub fn routes(app: &Arc<App>) -> Router {
    let (router, document) = public();
    let router = router.route("/openapi.json", get(Json(document))).merge(agent::routes());
    finish(router, app)
}

/// For a listener that only instances reach.
pub fn agent_routes(app: &Arc<App>) -> Router {
    finish(agent::routes(), app)
}

fn finish(router: Router<Arc<App>>, app: &Arc<App>) -> Router {
    let router = router.fallback(problem::no_such_route).method_not_allowed_fallback(problem::wrong_method);
    router.layer(middleware::from_fn_with_state(app.clone(), auth::require_token)).with_state(app.clone())
}

/// Looks again whenever `topic` changes, until the result is `settled`, the time is up or the service stops.
async fn long_poll<T, F: Future<Output = Result<T>>>(
    app: &App,
    topic: &str,
    look: impl Fn() -> F,
    settled: impl Fn(&T) -> bool,
) -> Result<T> {
    let (mut changes, deadline) = (app.wakeups.subscribe(topic), tokio::time::Instant::now() + LONG_POLL);
    loop {
        let seen = look().await?;
        if settled(&seen) {
            return Ok(seen);
        }
        tokio::select! {
            () = changes.wait() => {}
            () = tokio::time::sleep_until(deadline) => return Ok(seen),
            () = app.stopping.cancelled() => return Ok(seen),
        }
    }
}

//! The HTTP routes. Handlers hold no SQL and no policy.

mod agent;
mod auth;
mod commands;
mod cost;
mod dashboard;
mod events;
mod extract;
mod hosts;
mod job_rights;
mod jobs;
mod local;
mod logs;
mod overview;
mod pools;
mod problem;
mod secrets;
mod services;
mod session;
mod shell;
mod status;
mod tasks;
mod users;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, header},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use tower_http::compression::CompressionLayer;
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
    components(schemas(afloat_model::api::Problem, afloat_model::units::Size, afloat_model::cost::Grouping, afloat_model::checkpoint::Stream))
)]
struct Document;

fn public() -> (Router<Arc<App>>, utoipa::openapi::OpenApi) {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(jobs::submit, jobs::list))
        .routes(routes!(jobs::show))
        .routes(routes!(jobs::rerun))
        .routes(routes!(jobs::bundle))
        .routes(routes!(tasks::list))
        .routes(routes!(tasks::show))
        .routes(routes!(tasks::grid))
        .routes(routes!(tasks::usage))
        .routes(routes!(tasks::attempts))
        .routes(routes!(tasks::checkpoints))
        .routes(routes!(commands::cancel))
        .routes(routes!(commands::suspend))
        .routes(routes!(commands::resume))
        .routes(routes!(commands::migrate))
        .routes(routes!(commands::set_budget))
        .routes(routes!(shell::exec))
        .routes(routes!(services::create_link))
        .routes(routes!(secrets::list))
        .routes(routes!(secrets::reveal))
        .routes(routes!(secrets::set, secrets::delete))
        .routes(routes!(commands::request_checkpoint))
        .routes(routes!(commands::await_checkpoint))
        .routes(routes!(events::list))
        .routes(routes!(events::stream))
        .routes(routes!(events::timeline))
        .routes(routes!(logs::read))
        .routes(routes!(logs::search))
        .routes(routes!(logs::download))
        .routes(routes!(overview::show))
        .routes(routes!(cost::report))
        .routes(routes!(cost::csv))
        .routes(routes!(users::me))
        .routes(routes!(users::list, users::create))
        .routes(routes!(users::change))
        .routes(routes!(users::tokens, users::create_token))
        .routes(routes!(users::revoke_token))
        .routes(routes!(session::create_link))
        .routes(routes!(session::sign_in, session::sign_out))
        .routes(routes!(hosts::list))
        .routes(routes!(hosts::of_job))
        .routes(routes!(hosts::offerings))
        .routes(routes!(hosts::cordon, hosts::uncordon))
        .routes(routes!(pools::list))
        .routes(routes!(pools::show, pools::save, pools::delete))
        .routes(routes!(pools::new_token))
        .routes(routes!(local::reclaim))
        .routes(routes!(local::rebalance))
        .routes(routes!(local::resources))
        .routes(routes!(local::settings, local::change_settings))
        .routes(routes!(status::status))
        .routes(routes!(status::info))
        .routes(routes!(status::metrics))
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
    finish(router.fallback(dashboard::serve), app)
        .layer(CompressionLayer::new().quality(tower_http::CompressionLevel::Fastest))
        .layer(middleware::from_fn_with_state(app.clone(), services::intercept))
}

pub fn metrics_routes(app: &Arc<App>) -> Router {
    Router::new().route("/metrics", get(status::open_metrics)).with_state(app.clone())
}

fn finish(router: Router<Arc<App>>, app: &Arc<App>) -> Router {
    let router = router.method_not_allowed_fallback(problem::wrong_method);
    let router = router.layer(middleware::from_fn_with_state(app.clone(), auth::guard));
    let router = router.layer(middleware::from_fn_with_state(app.clone(), measure));
    router.layer(middleware::map_response(add_safety_headers)).with_state(app.clone())
}

async fn measure(State(app): AppState, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let (started, response) = (Instant::now(), next.run(request).await);
    app.metrics.count_request(route, response.status().as_u16(), started.elapsed());
    response
}

async fn add_safety_headers(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
        font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Looks again whenever `topic` changes, until the result is `settled`, the time is up or the service stops.
async fn long_poll<T, F: Future<Output = Result<T>>>(
    app: &App,
    topic: &str,
    look: impl Fn() -> F,
    settled: impl Fn(&T) -> bool,
) -> Result<T> {
    let (mut changes, deadline) = (app.wakeups.subscribe(topic), Instant::now() + LONG_POLL);
    loop {
        let seen = look().await?;
        if settled(&seen) {
            return Ok(seen);
        }
        if deadline <= Instant::now() {
            return Ok(seen);
        }
        tokio::select! {
            _ = changes.wait(deadline - Instant::now()) => {}
            () = app.stopping.cancelled() => return Ok(seen),
        }
    }
}

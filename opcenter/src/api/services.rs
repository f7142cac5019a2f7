//! Jobs' published ports. Each has a host name of its own, so that its pages share no origin with the dashboard.

use afloat_model::{
    api::TaskChoice,
    ids::JobId,
    service::{Door, ServiceLink},
};
use axum::{
    Json,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, Version, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::{
    CookieJar,
    cookie::{Cookie, SameSite},
};
use hyper_util::rt::TokioIo;

use super::{
    AppState, Result,
    auth::{bearer, comes_from_another_page},
    extract::{ExistingJob, Query, find_job},
    problem::{ApiError, Problems},
    session::{LINK_LIFE, SESSION_LIFE},
};
use crate::{
    app::App,
    db::{
        self,
        tokens::{Caller, SignIn},
    },
    secret, tunnels,
};

const ENTRANCE: &str = "/.afloat/enter";
const COOKIE: &str = "afloat-service";

/// Create a one-time link that lets a browser into a job's published port
#[utoipa::path(
    post, path = "/v1/jobs/{id}/service-links", tag = "jobs", operation_id = "create_service_link",
    params(("id" = String, Path), TaskChoice),
    responses((status = CREATED, body = ServiceLink, description = "It lasts for 15 minutes."), Problems)
)]
pub async fn create_link(
    State(app): AppState,
    caller: Caller,
    ExistingJob(job): ExistingJob,
    Query(choice): Query<TaskChoice>,
) -> Result<(StatusCode, Json<ServiceLink>)> {
    let name = choice.task.map_or(job.id.0.clone(), |index| job.id.task(index).0);
    let address = job.spec.publish.and(app.config.service_address(&name));
    let address = address.ok_or_else(|| ApiError::conflict(format!("job {} publishes no port", job.id)))?;
    let (code, expires_at) = sign_in(&app, &caller, &job.id, true).await?;
    Ok((StatusCode::CREATED, Json(ServiceLink { link: format!("{address}{ENTRANCE}?{code}"), address, expires_at })))
}

async fn sign_in(app: &App, caller: &Caller, job: &JobId, is_link: bool) -> Result<(String, afloat_model::Time)> {
    let (secret, lasts) = (secret::generate(), if is_link { LINK_LIFE } else { SESSION_LIFE });
    let sign_in =
        SignIn { secret: &secret, is_link, user: &caller.user.name, token_id: &caller.token_id, lasts, job: Some(job) };
    let expires_at = db::tokens::add_sign_in(&app.pool, sign_in).await?.ok_or_else(stranger)?;
    Ok((secret, expires_at))
}

fn stranger() -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "send `Authorization: Bearer TOKEN`, or run `afloat open JOB` for a link")
}

/// Takes every request that is for a service's host name, so that none of opcenter's own routes is served there.
pub async fn intercept(State(app): AppState, request: Request, next: Next) -> Response {
    let named = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let host =
        request.uri().authority().map(|authority| authority.as_str()).or(named).unwrap_or_default().to_lowercase();
    match app.config.service_named(&host) {
        Some(name) => serve(&app, name, &host, request).await.into_response(),
        None => next.run(request).await,
    }
}

async fn serve(app: &App, name: &str, host: &str, mut request: Request) -> Result<Response> {
    let (id, index) = name.split_once('-').unwrap_or((name, "0"));
    let (id, index) = (JobId(id.into()), index.parse().map_err(|_| ApiError::not_found(format!("service {name}")))?);
    if request.uri().path() == ENTRANCE {
        let code = request.uri().query().unwrap_or_default();
        let caller = db::tokens::take_sign_in(&app.pool, code, true, Some(&id)).await?.ok_or_else(stranger)?;
        // Lax, since the link is followed from another site.
        let cookie = Cookie::build((COOKIE, sign_in(app, &caller, &id, false).await?.0)).path("/").http_only(true);
        let cookie = cookie.same_site(SameSite::Lax).secure(app.config.services_use_tls());
        return Ok((
            CookieJar::new().add(cookie.max_age(SESSION_LIFE.try_into().unwrap_or_default())),
            Redirect::to("/"),
        )
            .into_response());
    }
    let caller = admit(app, &id, &mut request).await?;
    let job = find_job(app, &caller.user, &id).await?;
    if job.spec.publish.is_none() || db::task_lists::get(&app.pool, &id, index).await?.is_none() {
        return Err(ApiError::not_found(format!("service {name}")));
    }
    let tunnel = tunnels::open(app, &id.task(index), Door::Port, &caller.user.name).await;
    let tunnel = tunnel.map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let scheme = if app.config.services_use_tls() { "https" } else { "http" };
    request.headers_mut().remove(header::HOST);
    request.headers_mut().extend(host.parse().ok().map(|host| (header::HOST, host)));
    request.headers_mut().insert("x-forwarded-proto", HeaderValue::from_static(scheme));
    let broken = |error| ApiError::new(StatusCode::BAD_GATEWAY, format!("job {id} did not answer: {error}"));
    forward(request, tunnel).await.map_err(broken)
}

/// Finds out who asks, and takes from the request what the job's program must not see.
async fn admit(app: &App, job: &JobId, request: &mut Request) -> Result<Caller> {
    let cookies = request.headers().get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let cookies = cookies.flat_map(|line| line.split(';')).map(|cookie| cookie.trim().to_owned());
    let (own, others): (Vec<_>, Vec<_>) = cookies.partition(|cookie| cookie.starts_with("afloat-"));
    request.headers_mut().remove(header::COOKIE);
    request
        .headers_mut()
        .extend(others.join("; ").parse().ok().filter(|_| !others.is_empty()).map(|line| (header::COOKIE, line)));
    if let Ok(token) = bearer(request.headers())
        && let Some(caller) = db::tokens::bearer(&app.pool, token).await?
    {
        request.headers_mut().remove(header::AUTHORIZATION);
        return Ok(caller);
    }
    // To a browser, other jobs' pages are on the same site as this one.
    let is_visit =
        request.method().is_safe() && request.headers().get("sec-fetch-dest").is_some_and(|it| it == "document");
    if comes_from_another_page(request) && !is_visit {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "requests from another site's pages are refused"));
    }
    for secret in own.iter().filter_map(|cookie| cookie.strip_prefix(COOKIE)?.strip_prefix('=')).take(4) {
        if let Some(caller) = db::tokens::session(&app.pool, secret, Some(job)).await? {
            return Ok(caller);
        }
    }
    Err(stranger())
}

async fn forward(mut request: Request, tunnel: tunnels::Tunnel) -> hyper::Result<Response> {
    let (mut job, connection) = hyper::client::conn::http1::handshake(TokioIo::new(tunnel)).await?;
    tokio::spawn(connection.with_upgrades());
    let user = hyper::upgrade::on(&mut request);
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
    let mut response = job.send_request(request).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let job = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            if let Ok((user, job)) = tokio::try_join!(user, job) {
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(user), &mut TokioIo::new(job)).await;
            }
        });
    }
    confine_cookies(response.headers_mut());
    Ok(response.map(Body::new))
}

/// A job sets cookies for its own name alone.
fn confine_cookies(headers: &mut HeaderMap) {
    let is_own = |line: &&HeaderValue| {
        let cookie = line.to_str().ok().and_then(|line| Cookie::parse(line).ok());
        cookie.is_some_and(|cookie| cookie.domain().is_none() && !cookie.name().starts_with("afloat-"))
    };
    let kept: Vec<_> = headers.get_all(header::SET_COOKIE).iter().filter(is_own).cloned().collect();
    headers.remove(header::SET_COOKIE);
    for line in kept {
        headers.append(header::SET_COOKIE, line);
    }
}

//! Who is asking: a user, by a token or a browser's cookie, an agent for its own host, or a job.

use std::sync::Arc;

use afloat_model::{host::Host, ids::TaskId, protocol::TASK_HEADER, users::Role};
use axum::{
    extract::{FromRequestParts, Request, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    middleware::Next,
    response::Response,
};
use axum_extra::extract::CookieJar;

use super::{AppState, Result, job_rights, problem::ApiError};
use crate::{
    app::App,
    db::{self, tokens::Caller},
};

pub struct Admin(pub Caller);

pub struct Agent(pub Host);

#[derive(Clone)]
pub enum Credential {
    Token(String),
    Session(String),
    /// A host's own, and the task whose request it passes on.
    Task(String, TaskId),
}

/// Browsers share cookies between a host's ports, and several opcenters may run there.
pub fn cookie_name(app: &App) -> String {
    format!("afloat-{:.8}", app.deployment)
}

pub fn bearer(headers: &HeaderMap) -> Result<&str> {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "send a token, as `Authorization: Bearer TOKEN`"))
}

pub fn unknown_token() -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "this opcenter does not know the token, or its user is disabled")
}

impl Credential {
    pub fn of(app: &App, headers: &HeaderMap) -> Result<Self> {
        if let Some(task) = headers.get(TASK_HEADER) {
            return Ok(Self::Task(bearer(headers)?.into(), TaskId(task.to_str().unwrap_or_default().into())));
        }
        bearer(headers).map(|token| Self::Token(token.into())).or_else(|missing| {
            let cookies = CookieJar::from_headers(headers);
            cookies.get(&cookie_name(app)).map(|cookie| Self::Session(cookie.value().into())).ok_or(missing)
        })
    }

    pub async fn caller(&self, app: &App) -> Result<Caller> {
        let ended = || ApiError::new(StatusCode::UNAUTHORIZED, "the sign-in has ended; sign in again");
        match self {
            Self::Token(token) => db::tokens::bearer(&app.pool, token).await?.ok_or_else(unknown_token),
            Self::Session(secret) => db::tokens::session(&app.pool, secret, None).await?.ok_or_else(ended),
            Self::Task(credential, task) => db::tokens::of_task(&app.pool, credential, task).await?.ok_or_else(|| {
                ApiError::new(StatusCode::UNAUTHORIZED, "the job is no longer on this host, or its owner is disabled")
            }),
        }
    }
}

/// SameSite alone would let through a page on another port of this host, or on a sibling domain.
pub fn comes_from_another_page(request: &Request) -> bool {
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    if let Some(site) = text("sec-fetch-site") {
        return !["same-origin", "none"].contains(&site);
    }
    // Over plain HTTP to another machine, browsers send only this.
    let own = text("host").or(request.uri().authority().map(|authority| authority.as_str()));
    text("origin").is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != own)
}

/// Guards by path, so that no route added under `/v1` can be left open.
pub async fn guard(State(app): AppState, mut request: Request, next: Next) -> Result<Response> {
    let path = request.uri().path();
    let needs_user = path.starts_with("/v1") || path == "/metrics";
    if (needs_user || path == "/session") && comes_from_another_page(&request) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "requests from another site's pages are refused"));
    }
    if needs_user || request.headers().contains_key(TASK_HEADER) {
        let caller = Credential::of(&app, request.headers())?.caller(&app).await?;
        caller.job.as_ref().map_or(Ok(()), |job| job_rights::check(job, &request))?;
        request.extensions_mut().insert(caller);
    }
    Ok(next.run(request).await)
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<App>) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(unknown_token)
    }
}

impl Caller {
    pub(super) fn require_admin(&self) -> Result<()> {
        let refusal = || {
            ApiError::new(StatusCode::FORBIDDEN, format!("only an admin may do this, and {} is none", self.user.name))
        };
        (self.user.role == Role::Admin).then_some(()).ok_or_else(refusal)
    }
}

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        caller.require_admin().map(|()| Self(caller))
    }
}

impl FromRequestParts<Arc<App>> for Agent {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        db::hosts::by_credential(&app.pool, bearer(&parts.headers)?).await?.map(Self).ok_or_else(unknown_token)
    }
}

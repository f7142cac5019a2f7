//! Bearer tokens: users' for all of `/v1`, and each agent's for its own host.

use std::sync::Arc;

use afloat_model::host::Host;
use axum::{
    extract::{FromRequestParts, Request, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    middleware::Next,
    response::Response,
};

use super::{AppState, Result, problem::ApiError};
use crate::{app::App, db};

/// The name of the token that the request came with.
#[derive(Clone)]
pub struct Caller(pub String);

pub struct Agent(pub Host);

fn bearer(headers: &HeaderMap) -> Result<&str> {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "send a token, as `Authorization: Bearer TOKEN`"))
}

fn unknown_token() -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "this opcenter does not know the token")
}

/// Guards by path, so that no route added under `/v1` can be left open.
pub async fn require_token(State(app): AppState, mut request: Request, next: Next) -> Result<Response> {
    if request.uri().path().starts_with("/v1") {
        let name = db::tokens::name_of(&app.pool, bearer(request.headers())?).await?.ok_or_else(unknown_token)?;
        request.extensions_mut().insert(Caller(name));
    }
    Ok(next.run(request).await)
}

impl FromRequestParts<Arc<App>> for Agent {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        db::hosts::by_credential(&app.pool, bearer(&parts.headers)?).await?.map(Self).ok_or_else(unknown_token)
    }
}

//! Signing a browser in and out.

use std::time::Duration;

use afloat_model::{
    units::KIB,
    users::{NewSignInLink, SignIn, SignInLink, User},
};
use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
};
use axum_extra::extract::{
    CookieJar,
    cookie::{Cookie, SameSite},
};

use super::{
    AppState, Result,
    auth::cookie_name,
    extract::Body,
    problem::{ApiError, Problems},
    users::{no_such_user, subject},
};
use crate::{
    app::App,
    db::{self, tokens::Caller},
    secret,
};

pub const LINK_LIFE: Duration = Duration::from_secs(15 * 60);
pub const SESSION_LIFE: Duration = Duration::from_secs(14 * 86_400);

fn cookie(app: &App, headers: &HeaderMap, secret: String) -> Cookie<'static> {
    // A proxy may speak TLS for us.
    let behind_tls = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((cookie_name(app), secret)).path("/").http_only(true).same_site(SameSite::Strict);
    cookie.secure(app.uses_tls || behind_tls).max_age(SESSION_LIFE.try_into().unwrap_or_default()).build()
}

/// Create a one-time sign-in link
#[utoipa::path(
    post, path = "/v1/sign-in-links", tag = "users", operation_id = "create_sign_in_link", request_body = NewSignInLink,
    responses((status = CREATED, body = SignInLink, description = "It lasts for 15 minutes."), Problems)
)]
pub async fn create_link(
    State(app): AppState,
    caller: Caller,
    Body(new): Body<NewSignInLink>,
) -> Result<(StatusCode, Json<SignInLink>)> {
    let (user, code) = (subject(&caller, new.user.as_deref())?, secret::generate());
    let link = db::tokens::SignIn {
        secret: &code,
        is_link: true,
        user: &user,
        token_id: &caller.token_id,
        lasts: LINK_LIFE,
        job: None,
    };
    let expires_at = db::tokens::add_sign_in(&app.pool, link).await?.ok_or_else(|| no_such_user(&user))?;
    tracing::info!(by = caller.user.name, user, "created a sign-in link");
    Ok((StatusCode::CREATED, Json(SignInLink { code, expires_at })))
}

/// Sign a browser in
#[utoipa::path(
    post, path = "/session", tag = "users", security(()), request_body = SignIn,
    responses((status = OK, body = User, description = "The reply sets a cookie that lasts for 14 days."), Problems)
)]
pub async fn sign_in(
    State(app): AppState,
    headers: HeaderMap,
    Body(sign_in): Body<SignIn, KIB>,
) -> Result<(CookieJar, Json<User>)> {
    let given = sign_in.secret.trim();
    let caller = match db::tokens::take_sign_in(&app.pool, given, true, None).await? {
        None => db::tokens::bearer(&app.pool, given).await?,
        linked => linked,
    };
    let refusal = "the link has been used or has expired, or the token is not valid";
    let Caller { user, token_id, .. } = caller.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, refusal))?;
    let secret = secret::generate();
    let session = db::tokens::SignIn {
        secret: &secret,
        is_link: false,
        user: &user.name,
        token_id: &token_id,
        lasts: SESSION_LIFE,
        job: None,
    };
    db::tokens::add_sign_in(&app.pool, session).await?;
    Ok((CookieJar::new().add(cookie(&app, &headers, secret)), Json(user)))
}

/// Sign a browser out
#[utoipa::path(
    delete, path = "/session", tag = "users", security(()),
    responses((status = NO_CONTENT, description = "The cookie is useless, and is removed."), Problems)
)]
pub async fn sign_out(State(app): AppState, headers: HeaderMap, cookies: CookieJar) -> Result<(StatusCode, CookieJar)> {
    if let Some(cookie) = cookies.get(&cookie_name(&app)) {
        db::tokens::take_sign_in(&app.pool, cookie.value(), false, None).await?;
    }
    Ok((StatusCode::NO_CONTENT, cookies.remove(cookie(&app, &headers, String::new()))))
}

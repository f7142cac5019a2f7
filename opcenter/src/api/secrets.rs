//! The caller's own secrets. Only their jobs get to see a value.

use afloat_model::{
    api::{Page, PageQuery, Secret, SecretValue},
    spec::secret_name,
    units::KIB,
};
use axum::{Json, extract::State, http::StatusCode};

use super::{
    AppState, Result,
    extract::{Body, Path, Query, window},
    problem::{ApiError, Problems},
};
use crate::db::{self, tokens::Caller};

/// List your secrets' names
#[utoipa::path(
    get, path = "/v1/secrets", tag = "secrets", operation_id = "list_secrets", params(PageQuery),
    responses((status = OK, body = Page<Secret>, description = "One page."), Problems)
)]
pub async fn list(State(app): AppState, caller: Caller, Query(query): Query<PageQuery>) -> Result<Json<Page<Secret>>> {
    Ok(Json(db::secrets::list(&app.pool, &caller.user.name, window(query.limit, query.cursor.as_deref())?).await?))
}

/// Read a secret, from inside one of its owner's jobs
#[utoipa::path(
    get, path = "/v1/secrets/{name}/value", tag = "secrets", operation_id = "reveal_secret", params(("name" = String, Path)),
    responses((status = OK, body = SecretValue, description = "Its value."), Problems)
)]
pub async fn reveal(State(app): AppState, caller: Caller, Path(name): Path<String>) -> Result<Json<SecretValue>> {
    let refusal = || ApiError::new(StatusCode::FORBIDDEN, "a secret can be read only inside one of its owner's jobs");
    let job = caller.job.ok_or_else(refusal)?;
    let value = crate::vault::value_of(&app, &caller.user.name, &name).await?;
    let value = value.ok_or_else(|| ApiError::not_found(format!("secret {name}")))?;
    tracing::info!(%job, secret = name, "a job has read a secret");
    Ok(Json(SecretValue { value }))
}

/// Store a secret, or replace its value
#[utoipa::path(
    put, path = "/v1/secrets/{name}", tag = "secrets", operation_id = "set_secret", params(("name" = String, Path)),
    request_body = SecretValue, responses((status = OK, body = Secret, description = "Without its value."), Problems)
)]
pub async fn set(
    State(app): AppState,
    Caller { user, .. }: Caller,
    Path(name): Path<String>,
    Body(secret): Body<SecretValue, { 512 * KIB }>,
) -> Result<Json<Secret>> {
    let name = secret_name(&name)?;
    Ok(Json(db::secrets::set(&app.pool, &user.name, &name, &app.vault.seal(&user.name, &name, &secret.value)?).await?))
}

/// Delete a secret that no job needs any more
#[utoipa::path(
    delete, path = "/v1/secrets/{name}", tag = "secrets", operation_id = "delete_secret", params(("name" = String, Path)),
    responses((status = OK, body = Secret, description = "The secret as it was."), Problems)
)]
pub async fn delete(
    State(app): AppState,
    Caller { user, .. }: Caller,
    Path(name): Path<String>,
) -> Result<Json<Secret>> {
    if let Some(job) = db::secrets::user_of(&app.pool, &user.name, &name).await? {
        return Err(ApiError::conflict(format!("job {job} needs secret {name}, and has not ended")));
    }
    let deleted = db::secrets::delete(&app.pool, &user.name, &name).await?;
    deleted.map(Json).ok_or_else(|| ApiError::not_found(format!("secret {name}")))
}

//! API tokens, sign-in links and browsers' sessions. Only their hashes are stored.

use std::time::Duration;

use afloat_model::{
    Time,
    api::Page,
    ids::{JobId, TaskId},
    users::{Role, Token, User},
};
use sqlx::{PgPool, Result, types::Json};

use super::Window;
use crate::secret::digest;

/// Who makes a request, and the token that this goes back to.
#[derive(Clone)]
pub struct Caller {
    pub user: User,
    pub token_id: String,
    /// It then acts for its owner, as a member, and has no token.
    pub job: Option<JobId>,
}

fn caller((user, token_id): (Json<User>, String)) -> Caller {
    Caller { user: user.0, token_id, job: None }
}

macro_rules! as_token {
    ($before:literal, $after:literal) => {
        concat!($before, " to_jsonb(api_token) || jsonb_build_object('user', user_name) ", $after)
    };
}

/// None if there is no such user, or they are disabled.
pub async fn create(db: &PgPool, id: &str, user: &str, label: &str, secret: &str) -> Result<Option<Token>> {
    let query = sqlx::query_scalar(as_token!(
        "insert into api_token (id, user_name, label, sha256) select $1, name, $3, $4 from app_user
         where name = $2 and not disabled returning",
        ""
    ));
    let query = query.bind(id).bind(user).bind(label).bind(digest(secret));
    Ok(query.fetch_optional(db).await?.map(|token: Json<Token>| token.0))
}

pub async fn revoke(db: &PgPool, id: &str, owner: Option<&str>) -> Result<Option<Token>> {
    let query = sqlx::query_scalar(as_token!(
        "delete from api_token where id = $1 and user_name = coalesce($2, user_name) returning",
        ""
    ));
    Ok(query.bind(id).bind(owner).fetch_optional(db).await?.map(|token: Json<Token>| token.0))
}

/// Also the sign-ins that others have made for the user. Returns how many of both there were.
pub async fn revoke_all_of(db: &PgPool, user: &str) -> Result<u64> {
    let sign_ins =
        sqlx::query("delete from sign_in where user_name = $1").bind(user).execute(db).await?.rows_affected();
    Ok(sign_ins
        + sqlx::query("delete from api_token where user_name = $1").bind(user).execute(db).await?.rows_affected())
}

pub async fn list(db: &PgPool, owner: Option<&str>, window: Window) -> Result<Page<Token>> {
    let query = sqlx::query_as(as_token!(
        "select serial,",
        "from api_token where user_name = coalesce($1, user_name) and serial > $2 order by serial limit $3"
    ));
    let rows: Vec<(i64, Json<Token>)> =
        query.bind(owner).bind(window.cursor.unwrap_or(0)).bind(window.rows()).fetch_all(db).await?;
    Ok(window.page(rows.into_iter().map(|(serial, token)| (serial, token.0))))
}

pub async fn exists(db: &PgPool, secret: &str) -> Result<bool> {
    Ok(sqlx::query("select from api_token where sha256 = $1").bind(digest(secret)).fetch_optional(db).await?.is_some())
}

pub async fn bearer(db: &PgPool, secret: &str) -> Result<Option<Caller>> {
    let query = sqlx::query_as(
        "with used as (
             update api_token set last_used_at = now()
             where sha256 = $1 and coalesce(last_used_at < now() - interval '1 minute', true)
         )
         select to_jsonb(app_user), id from api_token join app_user on name = user_name where sha256 = $1 and not disabled",
    );
    Ok(query.bind(digest(secret)).fetch_optional(db).await?.map(caller))
}

/// None unless the task's live attempt is on the host that has this credential.
pub async fn of_task(db: &PgPool, credential: &str, task: &TaskId) -> Result<Option<Caller>> {
    let query = sqlx::query_scalar(
        "select to_jsonb(app_user) from attempt join host on host.id = host_id, job join app_user on name = owner
         where task_id = $1 and live and credential_sha256 = $2 and not gone and job.id = $3 and not disabled",
    );
    let owner = query.bind(task.as_str()).bind(digest(credential)).bind(task.job().0).fetch_optional(db).await?;
    Ok(owner.map(|owner: Json<User>| Caller {
        user: User { role: Role::Member, ..owner.0 },
        token_id: String::new(),
        job: Some(task.job()),
    }))
}

pub struct SignIn<'a> {
    pub secret: &'a str,
    pub is_link: bool,
    pub user: &'a str,
    pub token_id: &'a str,
    pub lasts: Duration,
    /// Limits it to this job's published port.
    pub job: Option<&'a JobId>,
}

/// Returns when it expires, or None if there is no such user or they are disabled.
pub async fn add_sign_in(db: &PgPool, sign_in: SignIn<'_>) -> Result<Option<Time>> {
    let query = sqlx::query_scalar(
        "with expired as (delete from sign_in where expires_at < now())
         insert into sign_in select $1, $2, name, $4, now() + make_interval(secs => $5), $6 from app_user
         where name = $3 and not disabled returning expires_at",
    );
    let query = query.bind(digest(sign_in.secret)).bind(sign_in.is_link).bind(sign_in.user).bind(sign_in.token_id);
    query.bind(sign_in.lasts.as_secs_f64()).bind(sign_in.job.map(JobId::as_str)).fetch_optional(db).await
}

pub async fn session(db: &PgPool, secret: &str, job: Option<&JobId>) -> Result<Option<Caller>> {
    let query = sqlx::query_as(
        "select to_jsonb(app_user), token_id from sign_in join app_user on name = user_name
         where sha256 = $1 and job_id is not distinct from $2 and not is_link and expires_at > now() and not disabled",
    );
    Ok(query.bind(digest(secret)).bind(job.map(JobId::as_str)).fetch_optional(db).await?.map(caller))
}

/// Uses up a link, or ends a session.
pub async fn take_sign_in(db: &PgPool, secret: &str, is_link: bool, job: Option<&JobId>) -> Result<Option<Caller>> {
    let query = sqlx::query_as(
        "delete from sign_in using app_user
         where name = user_name and sha256 = $1 and is_link = $2 and job_id is not distinct from $3 and expires_at > now() and not disabled
         returning to_jsonb(app_user), token_id",
    );
    Ok(query.bind(digest(secret)).bind(is_link).bind(job.map(JobId::as_str)).fetch_optional(db).await?.map(caller))
}

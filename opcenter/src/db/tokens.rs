//! API tokens. Only their hashes are stored.

use sqlx::{PgPool, Result};

use crate::secret::digest;

/// False if the name is taken.
pub async fn create(db: &PgPool, name: &str, token: &str) -> Result<bool> {
    let query = sqlx::query("insert into api_token (name, sha256) values ($1, $2) on conflict do nothing");
    Ok(query.bind(name).bind(digest(token)).execute(db).await?.rows_affected() == 1)
}

pub async fn revoke(db: &PgPool, name: &str) -> Result<bool> {
    Ok(sqlx::query("delete from api_token where name = $1").bind(name).execute(db).await?.rows_affected() == 1)
}

pub async fn name_of(db: &PgPool, token: &str) -> Result<Option<String>> {
    sqlx::query_scalar("select name from api_token where sha256 = $1").bind(digest(token)).fetch_optional(db).await
}

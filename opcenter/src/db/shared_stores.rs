//! Where jobs that have not ended keep their checkpoints in a `shared` store.

use std::path::{Path, PathBuf};

use afloat_model::protocol::StoreLocation;
use sqlx::{PgExecutor, Result, types::Json};

pub async fn in_use(db: impl PgExecutor<'_>) -> Result<Vec<PathBuf>> {
    let query =
        sqlx::query_scalar("select distinct store ->> 'path' from job where active and store ->> 'kind' = 'shared'");
    Ok(query.fetch_all(db).await?.into_iter().map(|path: String| path.into()).collect())
}

pub async fn follow_move(db: impl PgExecutor<'_>, from: &Path, to: &Path) -> Result<()> {
    let location = |path: &Path| Json(StoreLocation::Shared { path: path.into() });
    let query = sqlx::query("update job set store = $2 where active and store = $1");
    query.bind(location(from)).bind(location(to)).execute(db).await.map(drop)
}

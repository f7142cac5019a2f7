//! Requests for an agent to open a tunnel.

use afloat_model::{
    ids::{HostId, TaskId},
    protocol::{AttemptId, Directive},
    service::Call,
    task::{Attempt, AttemptPhase},
};
use sqlx::{PgPool, Result, types::Json};

use super::assignments;

/// The attempt in which the task's program runs just now, and its host.
pub async fn reachable(db: &PgPool, task: &TaskId) -> Result<Option<(AttemptId, HostId)>> {
    let query = sqlx::query_scalar("select record from attempt where task_id = $1 and live").bind(task.as_str());
    let attempt = query.fetch_optional(db).await?.map(|attempt: Json<Attempt>| attempt.0);
    let running =
        attempt.filter(|attempt| attempt.phase == AttemptPhase::Running && attempt.directive == Directive::Run);
    Ok(running.map(|attempt| (AttemptId { task_id: task.clone(), generation: attempt.generation }, attempt.host_id)))
}

pub async fn place(db: &PgPool, host: &HostId, call: &Call) -> Result<()> {
    let mut tx = db.begin().await?;
    assignments::change(&mut tx, &[host.as_str()]).await?;
    let query = sqlx::query(
        "with stale as (delete from call where host_id = $2 and expires_at < now()) insert into call values ($1, $2, $3)",
    );
    query.bind(&call.id).bind(host.as_str()).bind(Json(call)).execute(&mut *tx).await?;
    tx.commit().await
}

pub async fn forget(db: &PgPool, id: &str) -> Result<()> {
    sqlx::query("delete from call where id = $1").bind(id).execute(db).await.map(drop)
}

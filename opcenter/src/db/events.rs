//! Each job's append-only timeline.

use afloat_model::{
    Time,
    api::Page,
    event::{Event, NewEvent},
    ids::JobId,
};
use sqlx::{PgConnection, PgPool, Result, types::Json};

use super::{Window, job_news::JobNews};

pub async fn append(
    db: &mut PgConnection,
    job: &JobId,
    task: Option<u32>,
    events: &[NewEvent],
    at: Time,
) -> Result<()> {
    let events = events.iter().map(|event| (task, event)).collect();
    JobNews { events, ..JobNews::default() }.save(db, job, Some(at)).await
}

/// With `task`, only that one's and those of the job as a whole.
pub async fn list(db: &PgPool, job: &JobId, task: Option<u32>, window: Window) -> Result<Page<Event>> {
    let query = sqlx::query_as(match task {
        None => "select seq, to_jsonb(event) from event where job_id = $1 and seq > $2 and $4::bigint is null order by seq limit $3",
        Some(_) => {
            "select seq, to_jsonb(event) from (
                 select * from event where job_id = $1 and task = $4 union all select * from event where job_id = $1 and task is null
             ) as event where seq > $2 order by seq limit $3"
        }
    });
    let query = query.bind(job.as_str()).bind(window.cursor.unwrap_or(0)).bind(window.rows()).bind(task.map(i64::from));
    let rows: Vec<(i64, Json<Event>)> = query.fetch_all(db).await?;
    Ok(window.page(rows.into_iter().map(|(seq, event)| (seq, event.0))))
}

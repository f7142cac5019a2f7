//! Jobs' CPU and memory over time.

use afloat_model::{
    ids::{JobId, TaskId},
    overview::{Usage, UsagePoint, UsageQuery},
    units::Size,
};
use sqlx::{PgPool, Result, types::Json};

const POINTS: f64 = 500.0;

/// The most that the task, or any of the job's that is under way, was last seen to use.
pub async fn latest_memory(db: &PgPool, job: &JobId, task: Option<u32>) -> Result<Size> {
    let query = sqlx::query_scalar(
        "select max((select memory_bytes from usage_sample where task_id = task.id order by at desc limit 1))
         from task where job_id = $1 and coalesce(index = $2, admitted)",
    );
    let bytes: Option<i64> = query.bind(job.as_str()).bind(task.map(i64::from)).fetch_one(db).await?;
    Ok(Size(bytes.unwrap_or(0) as u64))
}

pub async fn read(db: &PgPool, task: &TaskId, query: &UsageQuery) -> Result<Usage> {
    let points = sqlx::query_scalar(
        "with chosen as (
             select *, date_part('epoch', at) as second from usage_sample
             where task_id = $1 and at between coalesce($2, '-infinity'::timestamptz) and coalesce($3, 'infinity'::timestamptz)
         )
         select jsonb_build_object('at', max(at), 'generation', generation, 'cpus', avg(cpus), 'memory_bytes', max(memory_bytes),
             'gpu_busy', avg(gpu_busy), 'gpu_memory_bytes', max(gpu_memory_bytes))
         from chosen, (select greatest((max(second) - min(second)) / $4, 0.001) as width from chosen) as bucket
         group by generation, floor(second / width) order by max(at)",
    );
    let points: Vec<Json<UsagePoint>> =
        points.bind(task.as_str()).bind(query.since).bind(query.until).bind(POINTS).fetch_all(db).await?;
    let peaks = sqlx::query_as("select max(memory_bytes), max(cpus) from usage_sample where task_id = $1");
    let (memory, peak_cpus): (Option<i64>, _) = peaks.bind(task.as_str()).fetch_one(db).await?;
    let points = points.into_iter().map(|point| point.0).collect();
    Ok(Usage { points, peak_memory_bytes: memory.map(|bytes| bytes as u64), peak_cpus })
}

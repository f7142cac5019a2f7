//! Jobs' CPU and memory over time.

use afloat_model::{
    ids::{HostId, JobId, TaskId},
    overview::{Usage, UsagePoint, UsageQuery},
    protocol::UsageSample,
    units::Size,
};
use sqlx::{PgPool, Result, types::Json};

const POINTS: f64 = 500.0;

/// Only those of attempts that are this host's own. They are not worth waiting for the disk.
pub async fn record(db: &PgPool, from: &HostId, samples: &[UsageSample]) -> Result<()> {
    if samples.is_empty() {
        return Ok(());
    }
    let query = sqlx::query(
        "insert into usage_sample select of_task, at, of_generation, cpus, memory_bytes,
             (gpu ->> 'busy')::float8, (gpu ->> 'memory_bytes')::bigint
         from jsonb_to_recordset($2) as sample (attempt jsonb, at timestamptz, cpus float8, memory_bytes bigint, gpu jsonb),
             lateral (select attempt ->> 'task_id', (attempt ->> 'generation')::bigint) as id (of_task, of_generation)
         where $1 = (select host_id from attempt where task_id = of_task and generation = of_generation)
         on conflict do nothing returning set_config('synchronous_commit', 'off', true)",
    );
    query.bind(from.as_str()).bind(Json(samples)).execute(db).await.map(drop)
}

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

//! What each host's agent is to do.

use afloat_model::{
    checkpoint::CheckpointId,
    host::Host,
    ids::HostId,
    pool::PoolSpec,
    protocol::{Assignment, AttemptId, AttemptOrder, StoreLocation, task_address},
    service::Call,
    sizing::Leeway,
    spec::{JobSpec, shell_command},
    task::{Attempt, Task},
};
use serde::Deserialize;
use sqlx::{PgConnection, PgPool, Result, types::Json};

use crate::config::Config;

/// Tells these hosts' agents to fetch their assignments again. The hosts must be locked already, if there are several.
pub async fn change(db: &mut PgConnection, hosts: &[&str]) -> Result<()> {
    let query = sqlx::query(
        "update host set assignment_version = assignment_version + 1
         where id = any((select $1)::text[]) returning pg_notify($2, id)",
    );
    query.bind(hosts).bind(crate::wakeups::CHANNEL).execute(db).await.map(drop)
}

pub async fn version(db: &PgPool, id: &HostId) -> Result<u64> {
    let query = sqlx::query_scalar("select assignment_version from host where id = $1").bind(id.as_str());
    query.fetch_one(db).await.map(|version: i64| version as u64)
}

#[derive(Deserialize)]
struct Row {
    serial: i64,
    spec: JobSpec,
    command: Option<String>,
    task: Task,
    attempt: Attempt,
    store: Option<StoreLocation>,
    formatted: Option<bool>,
    kept: Vec<CheckpointId>,
}

pub async fn read(db: &PgPool, id: &HostId, config: &Config) -> Result<Assignment> {
    let query = sqlx::query_as(
        "select assignment_version, record, (select spec from pool where owner_kind = 'pool' and name = owner_name),
             array(select record from call where host_id = host.id and expires_at > now()),
             array(select row_to_json(own) from (
                 select task.serial, job.spec, command, task.record as task, attempt.record as attempt, job.store,
                     (select record -> 'formatted' from volume where task_id = task.id and not gone) as formatted,
                     array(select jsonb_build_object('generation', record -> 'generation', 'number', number)
                         from checkpoint where task_id = task.id and kept order by number) as kept
                 from attempt join task on task.id = task_id join job on job.id = job_id where host_id = host.id and live
             ) as own)
         from host where id = $1",
    );
    type Found = (i64, Json<Host>, Option<Json<PoolSpec>>, Vec<Json<Call>>, Vec<Json<Row>>);
    let (version, host, pool, calls, rows): Found = query.bind(id.as_str()).fetch_one(db).await?;
    let order = |Json(row): Json<Row>| {
        let (task, attempt, mut spec) = (row.task, row.attempt, row.spec);
        if let Some(line) = &row.command {
            // A line of shell is no argument for an image's entry point.
            (spec.command, spec.entrypoint) = (shell_command(line), spec.image.as_ref().map(|_| String::new()));
        }
        let volume = || StoreLocation::Volume {
            device: attempt.device.unwrap_or_default(),
            format: row.formatted == Some(false),
        };
        AttemptOrder {
            id: AttemptId { task_id: task.id, generation: attempt.generation },
            job_id: task.job_id,
            index: spec.task_count().map(|_| task.index),
            rank: attempt.rank,
            leeway: Leeway::new(&spec, attempt.size, task.regrowths),
            spec: spec.sized(attempt.size),
            data_rules: config.data.clone(),
            pool_hooks: pool.as_ref().map(|pool| pool.hooks.clone()),
            address: task_address(row.serial as u64),
            store: row.store.unwrap_or_else(volume),
            search_generation: attempt.search_generation,
            begin: attempt.begin,
            directive: attempt.directive,
            checkpoint_request: task.checkpoint_requests.pending(),
            keep: row.kept,
            newest_checkpoint: task.newest_checkpoint,
            expected_notice: config.policy.expected_notice,
            gpu_call_timeout: config.policy.gpu_call_timeout,
        }
    };
    Ok(Assignment {
        version: version as u64,
        cloud: host.signals(),
        attempts: rows.into_iter().map(order).collect(),
        calls: calls.into_iter().map(|call| call.0).collect(),
    })
}

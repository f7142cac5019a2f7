//! What each host's agent is to do.

use afloat_model::{
    checkpoint::{CheckpointId, CheckpointKey},
    host::Host,
    ids::{HostId, TaskId},
    pool::PoolSpec,
    protocol::{Assignment, AttemptId, AttemptOrder, StoreLocation, Suspension, task_address},
    service::Call,
    sizing::{Leeway, TaskSize},
    spec::{JobSpec, shell_command},
    task::{Attempt, CheckpointRequests, Intent},
};
use serde::Deserialize;
use sqlx::{PgConnection, PgPool, Result, types::Json};

use crate::{config::Config, secret::digest};

/// Tells these hosts' agents to fetch their assignments again. The hosts must be locked already, if there are several.
pub async fn change(db: &mut PgConnection, hosts: &[&str]) -> Result<()> {
    let query = sqlx::query(
        "update host set assignment_version = assignment_version + 1
         where id = any((select $1)::text[]) returning pg_notify($2, id)",
    );
    query.bind(hosts).bind(crate::wakeups::CHANNEL).execute(db).await.map(drop)
}

/// None unless the credential is the host's.
pub async fn version(db: &PgPool, id: &HostId, credential: &str) -> Result<Option<u64>> {
    let query =
        sqlx::query_scalar("select assignment_version from host where id = $1 and credential_sha256 = $2 and not gone");
    Ok(query.bind(id.as_str()).bind(digest(credential)).fetch_optional(db).await?.map(|version: i64| version as u64))
}

#[derive(Deserialize)]
struct Row {
    serial: i64,
    spec: JobSpec,
    command: Option<String>,
    id: TaskId,
    index: u32,
    regrowths: u32,
    intent: Intent,
    size: Option<TaskSize>,
    is_over_budget: bool,
    checkpoint_key: CheckpointKey,
    checkpoint_requests: CheckpointRequests,
    newest_checkpoint: u32,
    attempt: Attempt,
    store: Option<StoreLocation>,
    formatted: Option<bool>,
    kept: Vec<CheckpointId>,
}

pub async fn read(db: &PgPool, id: &HostId, config: &Config, deployment: &str) -> Result<Assignment> {
    let query = sqlx::query_as(
        "select assignment_version, record, (select spec from pool where owner_kind = 'pool' and name = owner_name),
             array(select record from call where host_id = host.id and expires_at > now()),
             array(select row_to_json(own) from (
                 select task.serial, job.spec, command, attempt.record as attempt, job.store, task.id, index,
                     task.record -> 'regrowths' as regrowths, task.record -> 'newest_checkpoint' as newest_checkpoint,
                     task.record -> 'checkpoint_requests' as checkpoint_requests, task.record -> 'intent' as intent, task.record -> 'size' as size,
                     (select tally ->> 'over_budget_at' is not null from job_status where job_id = job.id) as is_over_budget,
                     checkpoint_key(job.checkpoint_seed, task.id),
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
        let (attempt, mut spec) = (row.attempt, row.spec);
        if let Some(line) = &row.command {
            // A line of shell is no argument for an image's entry point.
            (spec.command, spec.entrypoint) = (shell_command(line), spec.image.as_ref().map(|_| String::new()));
        }
        let volume = || StoreLocation::Volume {
            device: attempt.device.unwrap_or_default(),
            format: row.formatted == Some(false),
        };
        let suspension = if row.is_over_budget { Suspension::OverBudget } else { Suspension::Chosen };
        AttemptOrder {
            job_id: row.id.job(),
            id: AttemptId { task_id: row.id, generation: attempt.generation },
            index: spec.task_count().map(|_| row.index),
            rank: attempt.rank,
            leeway: Leeway::new(&spec, attempt.size, row.regrowths),
            next_memory: row.size.unwrap_or(attempt.size).memory,
            spec: spec.sized(attempt.size),
            data_rules: config.data.clone(),
            pool_hooks: pool.as_ref().map(|pool| pool.hooks.clone()),
            address: task_address(row.serial as u64),
            store: row.store.unwrap_or_else(volume),
            deployment: deployment.into(),
            checkpoint_key: row.checkpoint_key,
            search_generation: attempt.search_generation,
            begin: attempt.begin,
            directive: attempt.directive,
            suspension: (row.intent == Intent::Suspend).then_some(suspension),
            checkpoint_request: row.checkpoint_requests.pending(),
            keep: row.kept,
            newest_checkpoint: row.newest_checkpoint,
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

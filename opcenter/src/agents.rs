//! What agents tell opcenter.

use afloat_model::{
    host::Host,
    ids::HostId,
    placement::Resources,
    policy::Clock,
    protocol::{Admittance, CloudSignals, JoinRequest, PROTOCOL_VERSION, Receipt, Registration, Report},
    spec::{MOST_GPUS, invalid, validate_label},
    task::{Input, Refusal},
    units::Span,
};

use crate::{
    app::App,
    db,
    transitions::{Result, change_host, step_task_now},
};

/// So many in a row must be lost before a host is given up on.
const HEARTBEATS_PER_TIMEOUT: u32 = 6;

/// None if no pool has the token.
pub async fn join(app: &App, machine: &JoinRequest) -> Result<Option<Admittance>> {
    let Some((pool, spec)) = db::pools::by_token(&app.pool, machine.pool_token.trim()).await? else { return Ok(None) };
    validate_label("name", &machine.name)?;
    let Resources { cpus, memory, gpus, .. } = machine.capacity;
    if gpus > MOST_GPUS {
        return Err(invalid("capacity", format!("a machine can give at most {MOST_GPUS} GPUs")).into());
    }
    if !(0.05..=100_000.0).contains(&cpus) || memory.0 == 0 {
        return Err(invalid("capacity", "a machine must give some CPUs and some memory").into());
    }
    let mut tx = app.pool.begin().await?;
    let now = db::deployment::clock(&mut *tx).await?.now;
    let host = Host::join(HostId::from_random(rand::random()), pool.clone(), machine, spec.lease, now);
    let join_token = db::hosts::insert(&mut tx, &host).await?;
    tx.commit().await?;
    tracing::info!(host = %host.id, pool, name = machine.name, "a machine has joined");
    Ok(Some(Admittance {
        host_id: host.id,
        join_token,
        pool,
        hidden_paths: app.config.stores.shared.iter().cloned().collect(),
    }))
}

/// An agent that cannot be used is turned away before it gets work, and the job's timeline says why.
pub async fn register(app: &App, registration: &Registration) -> Result<()> {
    let Registration { host_id, protocol, agent_version, pool, cpu_features, .. } = registration;
    let mismatch = (*protocol != PROTOCOL_VERSION).then(|| {
        format!("its agent {agent_version} speaks protocol {protocol}, and this opcenter speaks {PROTOCOL_VERSION}")
    });
    let register = |host: &mut Host, clock: Clock| {
        host.register(registration.instance_id.clone(), pool.clone(), cpu_features.clone(), clock.now);
        (host.gpus, host.address) = (registration.gpus.clone(), registration.address);
        if let Some(fault) = mismatch.clone().or(registration.fault.clone()) {
            host.release(Some(fault), clock.now);
        }
        ((), Some(clock.now))
    };
    // First, so that a task which turns this host down does not ask for the same type again.
    if let Some(pool) = pool.as_ref().filter(|_| !cpu_features.is_empty()) {
        db::supply::remember_cpu(&app.pool, &pool.instance_type, cpu_features).await?;
    }
    change_host(app, host_id, register).await?;
    db::hosts::redeem_join_token(&app.pool, registration).await?;
    mismatch.map_or(Ok(()), |mismatch| Err(Refusal(format!("host {host_id} is refused: {mismatch}")).into()))
}

pub async fn take_signals(app: &App, host: &HostId, signals: CloudSignals) -> Result<()> {
    change_host(app, host, |host, clock| (host.hear(signals), Some(clock.now))).await.map(drop)
}

pub async fn take_report(app: &App, host: &Host, report: &Report) -> Result<Receipt> {
    let lease = host.joined.as_ref().map(|joined| joined.lease);
    let next = Span(lease.unwrap_or(app.config.policy.heartbeat_timeout).0 / HEARTBEATS_PER_TIMEOUT);
    let is_wanted = db::hosts::heartbeat(&app.pool, &host.id, &report.usage).await?;
    if host.clone().hear(report.cloud) {
        take_signals(app, &host.id, report.cloud).await?;
    }
    // Before the facts, the last of which can have the host terminated.
    db::evidence::record(&app.pool, &host.id, &report.logs).await?;
    if !report.journals.is_empty() {
        // One turn for all. With a wait for each, the agent would give up half way in a rush, and send them all again.
        let _turn = app.decisions.acquire().await;
        for journal in &report.journals {
            step_task_now(app, &journal.attempt.task_id, Input::Journal { from: &host.id, journal }).await?;
        }
    }
    Ok(Receipt { next, lease: lease.filter(|_| is_wanted) })
}

//! Every change of state: lock the rows, let the model decide, and commit the result. No transaction spans a network call.

use afloat_model::{
    Time,
    api::Job,
    event::{Kind, NewEvent},
    host::{Host, HostState},
    ids::{HostId, JobId, TaskId, VolumeId},
    placement::{self, Market},
    policy::Clock,
    protocol::{PROTOCOL_VERSION, Registration, Report},
    spec::{Invalid, JobSpec, StoreKind},
    task::{self, Context, Input, Refusal, Task},
    volume::Volume,
};
use sqlx::PgConnection;

use crate::{
    app::App,
    db::{self, jobs::NewJob},
    secret::digest,
    stores,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("there is no {0}")]
    NotFound(String),
    #[error("this Idempotency-Key was used for another request, which made job {0}")]
    KeyReused(JobId),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// Returns the job, and whether it is new.
pub async fn submit(
    app: &App,
    mut spec: JobSpec,
    submitted_by: &str,
    idempotency_key: Option<&str>,
) -> Result<(Job, bool)> {
    let request_sha256 = digest(serde_json::json!(spec).to_string());
    spec.validate()?;
    placement::check_fit(&spec, &app.offerings())?;
    app.provider.check(&spec)?;
    let kind = *spec.store.get_or_insert(app.config.stores.default.unwrap_or(StoreKind::Volume));
    let store = stores::locate(&app.config.stores, kind)?;
    let files = spec.files.iter().map(|file| file.bytes()).collect::<std::result::Result<Vec<_>, _>>()?;
    spec.files.iter_mut().for_each(|file| file.content = None);

    let mut id = JobId::from_random(rand::random());
    let mut tx = app.pool.begin().await?;
    let job = NewJob {
        id: &id,
        spec: &spec,
        files: &files,
        store,
        submitted_by,
        idempotency_key,
        request_sha256: &request_sha256,
    };
    let is_new = db::jobs::insert(&mut tx, &job).await?;
    if is_new {
        let cpus = if spec.cpus == 1.0 { "1 CPU".to_owned() } else { format!("{} CPUs", spec.cpus) };
        let event = NewEvent::new(Kind::JobSubmitted, format!("Submitted, for {cpus} and {} of memory.", spec.memory));
        let now = db::deployment::clock(&mut *tx).await?.now;
        db::events::append(&mut tx, &id, None, &[event], now).await?;
        decide(app, &mut tx, &id.task(0), Input::Tick).await?;
    } else {
        let (earlier, earlier_request) = db::jobs::by_idempotency_key(&mut tx, submitted_by, idempotency_key).await?;
        if earlier_request != request_sha256 {
            return Err(Error::KeyReused(earlier));
        }
        id = earlier;
    }
    let job = db::jobs::get(&mut *tx, &id).await?.ok_or(sqlx::Error::RowNotFound)?;
    tx.commit().await?;
    Ok((job, is_new))
}

pub async fn step_task(app: &App, id: &TaskId, input: Input<'_>) -> Result<Task> {
    let mut tx = app.pool.begin().await?;
    if !db::tasks::lock(&mut tx, id).await? {
        return Err(Error::NotFound(format!("task {id}")));
    }
    let task = decide(app, &mut tx, id, input).await?;
    tx.commit().await?;
    Ok(task)
}

async fn decide(app: &App, tx: &mut PgConnection, id: &TaskId, input: Input<'_>) -> Result<Task> {
    let before = db::tasks::load(tx, id).await?;
    let market = Market { offerings: app.offerings(), cooldowns: db::cooldowns::current(&mut *tx).await? };
    let clock = db::deployment::clock(&mut *tx).await?;
    let mut after = before.clone();
    let context = Context { clock, policy: &app.config.policy, market: &market, random: &mut rand::random };
    let effects = task::decide(&mut after, input, context)?;
    db::tasks::save(tx, &before, &after, &effects, clock.now).await?;
    Ok(after.task)
}

/// Changes a host, and lets its task react in the same transaction. `change` also says when the host is next due.
pub async fn change_host<T>(
    app: &App,
    id: &HostId,
    change: impl FnOnce(&mut Host, Clock) -> (T, Option<Time>),
) -> Result<T> {
    let missing = || Error::NotFound(format!("host {id}"));
    let mut tx = app.pool.begin().await?;
    let task = db::hosts::task_of(&mut *tx, id).await?.ok_or_else(missing)?;
    db::tasks::lock(&mut tx, &task).await?;
    let before = db::hosts::lock_all(&mut tx, vec![id.as_str()]).await?.pop().ok_or_else(missing)?;
    let mut host = before.clone();
    let (result, due_at) = change(&mut host, db::deployment::clock(&mut *tx).await?);
    db::hosts::save(&mut tx, &host, due_at.filter(|_| host.state() != HostState::Gone)).await?;
    if host != before {
        decide(app, &mut tx, &task, Input::Tick).await?;
    }
    tx.commit().await?;
    Ok(result)
}

/// The counterpart of [`change_host`].
pub async fn change_volume<T>(
    app: &App,
    id: &VolumeId,
    change: impl FnOnce(&mut Volume, Clock) -> (T, Option<Time>),
) -> Result<T> {
    let mut tx = app.pool.begin().await?;
    let task = db::volumes::task_of(&mut *tx, id).await?;
    db::tasks::lock(&mut tx, &task).await?;
    let before = db::volumes::lock(&mut tx, id).await?.ok_or(sqlx::Error::RowNotFound)?;
    let mut volume = before.clone();
    let (result, due_at) = change(&mut volume, db::deployment::clock(&mut *tx).await?);
    db::volumes::save(&mut tx, &volume, due_at).await?;
    if volume != before {
        decide(app, &mut tx, &task, Input::Tick).await?;
    }
    tx.commit().await?;
    Ok(result)
}

/// An agent that cannot be used is turned away before it gets work, and the job's timeline says why.
pub async fn register(app: &App, registration: &Registration) -> Result<()> {
    let Registration { host_id, protocol, agent_version, .. } = registration;
    let mismatch = (*protocol != PROTOCOL_VERSION).then(|| {
        format!("its agent {agent_version} speaks protocol {protocol}, and this opcenter speaks {PROTOCOL_VERSION}")
    });
    let register = |host: &mut Host, clock: Clock| {
        host.register(registration.instance_id.clone(), clock.now);
        if let Some(fault) = mismatch.clone().or(registration.fault.clone()) {
            host.release(Some(fault), clock.now);
        }
        ((), Some(clock.now))
    };
    change_host(app, host_id, register).await?;
    db::hosts::redeem_join_token(&app.pool, registration).await?;
    mismatch.map_or(Ok(()), |mismatch| Err(Refusal(format!("host {host_id} is refused: {mismatch}")).into()))
}

pub async fn take_report(app: &App, host: &Host, report: &Report) -> Result<()> {
    db::hosts::heartbeat(&app.pool, &host.id).await?;
    if host.clone().hear(report) {
        change_host(app, &host.id, |host, clock| (host.hear(report), Some(clock.now))).await?;
    }
    for journal in &report.journals {
        step_task(app, &journal.attempt.task_id, Input::Journal { from: &host.id, journal }).await?;
    }
    Ok(())
}

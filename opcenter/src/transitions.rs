//! Every change of state: lock the rows, let the model decide, and commit the result. No transaction spans a network call.

use afloat_model::{
    Time, cost,
    event::NewEvent,
    host::{Host, Owner},
    ids::{HostId, JobId, TaskId, VolumeId},
    policy::Clock,
    spec::Invalid,
    task::{self, Census, Context, Effects, Input, Openings, Refusal, Task, TaskView},
    volume::Volume,
};
use sqlx::PgConnection;
use tracing::{info, warn};

use crate::{app::App, db};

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

pub type Result<T> = std::result::Result<T, Error>;

/// How many requests can have tasks decide at once.
pub const TURNS: usize = 6;

pub async fn step_task(app: &App, id: &TaskId, input: Input<'_>) -> Result<Task> {
    let _turn = app.decisions.acquire().await;
    step_task_now(app, id, input).await
}

/// For a caller that has a turn, or a limit of its own.
pub async fn step_task_now(app: &App, id: &TaskId, input: Input<'_>) -> Result<Task> {
    let mut tx = app.pool.begin().await?;
    if !db::tasks::lock(&mut tx, id).await? {
        return Err(Error::NotFound(format!("task {id}")));
    }
    let decision = decide(app, &mut tx, id, input).await?;
    tx.commit().await?;
    Ok(decision.publish(app))
}

struct Decision(Task, Effects);

impl Decision {
    /// Only once it is committed.
    fn publish(self, app: &App) -> Task {
        let Self(task, effects) = self;
        publish(app, &task.job_id, Some(task.index), &effects.events);
        publish(app, &task.job_id, None, &effects.job_events);
        task
    }
}

async fn decide(app: &App, tx: &mut PgConnection, id: &TaskId, input: Input<'_>) -> Result<Decision> {
    let ((before, mut clock), catalog, mut openings) = (db::tasks::load(tx, id).await?, app.catalog(), None);
    loop {
        let mut after = before.clone();
        let context = Context {
            clock,
            policy: &app.config.policy,
            catalog: &catalog,
            openings: openings.as_ref(),
            random: &mut rand::random,
        };
        let effects = task::decide(&mut after, input, context)?;
        if !effects.needs_openings {
            db::tasks::save(tx, &before, &after, &effects, clock.now).await?;
            return Ok(Decision(after.task, effects));
        }
        openings = Some(match openings {
            None => {
                let found = find_openings(tx, &before).await?;
                clock = db::deployment::clock(&mut *tx).await?;
                found
            }
            Some(known) => Openings { census: Some(take_census(tx, &before).await?), ..known },
        });
    }
}

pub async fn require_task(app: &App, job: &JobId, index: u32) -> Result<()> {
    let task = db::task_lists::get(&app.pool, job, index).await?;
    task.map(drop).ok_or_else(|| Error::NotFound(format!("task {index} in job {job}")))
}

/// Adds an event that changes nothing.
pub async fn tell(app: &App, job: &JobId, task: Option<u32>, event: NewEvent) -> Result<()> {
    let (events, mut tx) = ([event], app.pool.begin().await?);
    let now = db::deployment::clock(&mut *tx).await?.now;
    db::events::append(&mut tx, job, task, &events, now).await?;
    crate::wakeups::notify(&mut tx, &[job.as_str()]).await?;
    tx.commit().await?;
    publish(app, job, task, &events);
    Ok(())
}

/// To the log and the metrics.
pub fn publish(app: &App, job: &JobId, task: Option<u32>, events: &[NewEvent]) {
    for event in events {
        app.metrics.count_event(event.kind);
        let host = event.host_id.as_ref().map(HostId::as_str);
        info!(%job, task, kind = event.kind.as_str(), host, "{}", event.message);
    }
}

async fn find_openings(tx: &mut PgConnection, view: &TaskView) -> Result<Openings> {
    let (owner, (cooldowns, known_cpus)) =
        (Owner::for_task(&view.spec, &view.task), db::supply::lessons(&mut *tx).await?);
    let mut openings = Openings { cooldowns, known_cpus, ..Openings::default() };
    match &owner {
        Owner::Task(_) => return Ok(Openings { census: Some(Census::default()), ..openings }),
        Owner::Job(_) => {}
        Owner::Pool(name) => openings.pool = db::pools::spec(&mut *tx, name).await?,
    }
    db::berths::lock(tx, &owner).await?;
    openings.vacancies = db::berths::vacancies(tx, &owner, view.sized_spec().need()).await?;
    Ok(openings)
}

async fn take_census(tx: &mut PgConnection, view: &TaskView) -> Result<Census> {
    let (open_instances, open_cpus) = db::berths::open_instances(tx, &Owner::for_task(&view.spec, &view.task)).await?;
    Ok(Census { open_instances, open_cpus, admitted: db::tallies::read(tx, &view.task.job_id).await?.admitted })
}

/// Changes a host, and then lets its tasks react. `change` also says when the host is next due.
pub async fn change_host<T>(
    app: &App,
    id: &HostId,
    change: impl FnOnce(&mut Host, Clock) -> (T, Option<Time>),
) -> Result<T> {
    let mut tx = app.pool.begin().await?;
    let before = db::hosts::lock_all(&mut tx, &[id.as_str()]).await?.pop();
    let before = before.ok_or_else(|| Error::NotFound(format!("host {id}")))?;
    let mut host = before.clone();
    let (result, due_at) = change(&mut host, db::deployment::clock(&mut *tx).await?);
    let has_news = db::hosts::save(&mut tx, &before, &host, due_at).await?;
    tx.commit().await?;
    if has_news {
        // In a rush, news queue up in the order in which they came, and those of one host are told together.
        let told = match app.decisions.try_acquire() {
            Ok(_turn) => tell_tasks(app, id).await,
            Err(_) => db::hosts::hand_over_news(&app.pool, id).await.map_err(Error::from),
        };
        told.unwrap_or_else(|error| warn!("the tasks of host {id} will hear of its change later: {error}"));
    }
    Ok(result)
}

/// Each in a transaction of its own, since a task's lock must never be taken under a host's.
pub async fn tell_tasks(app: &App, host: &HostId) -> Result<()> {
    let Some((version, tasks)) = db::hosts::news(&app.pool, host).await? else { return Ok(()) };
    for task in &tasks {
        step_task_now(app, task, Input::Tick).await?;
    }
    Ok(db::hosts::forget_news(&app.pool, host, &version).await?)
}

/// Changes a volume, and lets its task react in the same transaction. `change` also says when it is next due.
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
    let mut decision = None;
    if volume != before {
        db::charges::record(&mut tx, &task.job(), cost::of_volume(&volume).as_slice()).await?;
        decision = Some(decide(app, &mut tx, &task, Input::Tick).await?);
    }
    tx.commit().await?;
    decision.map(|decision| decision.publish(app));
    Ok(result)
}

//! Carries a user's command to a job's tasks.

use afloat_model::{
    api::{Job, MigrateQuery},
    event::{Kind, NewEvent},
    job::Tally,
    placement::check_fit,
    sizing::TaskSize,
    spec::{JobSpec, invalid, validate_budget},
    task::{Command, Input, Intent, JobOrder, JobState, Outcome, Refusal},
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    app::App,
    db::{self, work::Table},
    transitions::{Error, Result, publish, step_task},
    wakeups::notify,
};

const AT_ONCE: usize = 4;

/// To one task or, without `task`, to all.
pub async fn command(app: &App, job: &Job, task: Option<u32>, command: Command, by: &str) -> Result<()> {
    match command {
        Command::Cancel | Command::Suspend | Command::Resume if task.is_some() && job.spec.nodes.is_some() => {
            return Err(Refusal(format!("the ranks of job {} run only together, so name none", job.id)).into());
        }
        Command::Resume => check_budget(job)?,
        Command::Resize { cpus, memory } => {
            check_size(
                app,
                job,
                TaskSize { cpus: cpus.unwrap_or(job.size.cpus), memory: memory.unwrap_or(job.size.memory) },
                task,
            )
            .await?
        }
        _ => {}
    }
    if let Some(index) = task.or(job.tasks.is_none().then_some(0)) {
        return step_task(app, &job.id.task(index), Input::Command { command, by }).await.map(drop);
    }
    let (intent, kind, verb) = match command {
        Command::Cancel => (Intent::Cancel, Kind::CancelRequested, "cancel"),
        Command::Suspend => (Intent::Suspend, Kind::SuspendRequested, "suspend"),
        Command::Resume => (Intent::Run, Kind::ResumeRequested, "resume"),
        _ => return tell_those_running(app, job, command, by).await,
    };
    let mut event = NewEvent::new(kind, format!("{by} asked to {verb} the job."));
    event.by(by);
    set_intent(app, job, intent, JobOrder { number: 0, command, by: by.into() }, event).await
}

pub async fn migrate(app: &App, mut job: Job, query: MigrateQuery, by: &str) -> Result<()> {
    let MigrateQuery { task, cpus, memory, instance_type } = query;
    let wish = if (cpus, memory) == (None, None) { Command::Migrate } else { Command::Resize { cpus, memory } };
    let Some(instance_type) = instance_type else { return command(app, &job, task, wish, by).await };
    if !app.catalog().offerings.iter().any(|it| it.pool.instance_type == db::folded(&instance_type)) {
        return Err(invalid("instance_type", "no instance type on offer here has that name").into());
    }
    if job.tasks.is_some() || job.spec.pool.is_some() {
        return Err(invalid("instance_type", "only a job with one task, outside a pool, can change its type").into());
    }
    let before = std::mem::replace(&mut job.spec.instance_types, vec![db::folded(&instance_type)]);
    let size = TaskSize { cpus: cpus.unwrap_or(job.size.cpus), memory: memory.unwrap_or(job.size.memory) };
    check_size(app, &job, size, task).await?;
    // A job that can grow would otherwise be held for a size that it can never get.
    check_fit(&job.spec.sized(size).at_most(), &app.catalog().offerings)?;
    // First, since the decision that takes the wish also chooses the host.
    db::jobs::set_instance_types(&app.pool, &job.id, &job.spec.instance_types).await?;
    let result = command(app, &job, task, wish, by).await;
    if result.is_err() {
        db::jobs::set_instance_types(&app.pool, &job.id, &before).await?;
    }
    result
}

fn check_budget(job: &Job) -> Result<()> {
    let Some(budget) = job.spec.budget.filter(|usd| job.cost.total_usd >= *usd) else { return Ok(()) };
    Err(Refusal(format!("job {} has cost its budget of ${budget}; raise it with --budget", job.id)).into())
}

async fn check_size(app: &App, job: &Job, size: TaskSize, task: Option<u32>) -> Result<()> {
    let spec = JobSpec { max_cpus: None, max_memory: None, ..job.spec.sized(size) };
    spec.validate_size()?;
    let mut limits = db::admission::limits(&mut *app.pool.acquire().await?).await?;
    let admitted_with = job.spec.at_most().cpus;
    if size.cpus > admitted_with && limits.users.get(&job.owner).is_some_and(|user| user.max_cpus.is_some()) {
        return Err(invalid(
            "cpus",
            format!("{} has a limit on CPUs, so the job keeps within its {admitted_with}", job.owner),
        )
        .into());
    }
    match &spec.pool {
        None => check_fit(&spec, &app.catalog().offerings)?,
        Some(pool) => {
            let hosts = limits.pools.remove(pool).unwrap_or_default();
            if hosts.iter().all(|(host, count)| *count == 0 || host.slots_for(spec.need()) == 0) {
                return Err(invalid("pool", format!("no host of {pool} has {size}")).into());
            }
        }
    }
    let used = db::usage::latest_memory(&app.pool, &job.id, task).await?;
    if used > size.memory {
        return Err(invalid("memory", format!("the job uses {used}, which would not fit in {}", size.memory)).into());
    }
    Ok(())
}

pub async fn set_budget(app: &App, job: &Job, usd: Option<f64>, by: &str) -> Result<()> {
    usd.map(validate_budget).transpose()?;
    let mut tx = app.pool.begin().await?;
    db::tallies::change(&mut tx, &job.id, |tally| tally.over_budget_at = None).await?;
    db::jobs::set_budget(&mut tx, &job.id, usd).await?;
    tx.commit().await?;
    let what = usd.map_or("removed the budget".into(), |usd| format!("set the budget to ${usd}"));
    let mut event = NewEvent::new(Kind::BudgetChanged, format!("{by} {what}."));
    event.by(by);
    crate::transitions::tell(app, &job.id, None, event).await
}

async fn tell_those_running(app: &App, job: &Job, command: Command, by: &str) -> Result<()> {
    let running = db::task_lists::indices(&app.pool, &job.id, Some(JobState::Running)).await?;
    let tasks = stream::iter(running).map(|(index, _)| Ok(index));
    let tell_if_it_can = |index: i32| async move {
        match step_task(app, &job.id.task(index as u32), Input::Command { command, by }).await {
            Err(Error::Refused(_)) => Ok(()),
            other => other.map(drop),
        }
    };
    tasks.try_for_each_concurrent(AT_ONCE, tell_if_it_can).await
}

async fn set_intent(app: &App, job: &Job, intent: Intent, order: JobOrder, event: NewEvent) -> Result<()> {
    let mut tx = app.pool.begin().await?;
    db::admission::lock(&mut tx).await?;
    // Before the tally is read, so that no task ends the job in between.
    db::task_lists::wake_those_under_way(&mut tx, &job.id).await?;
    let tally = db::tallies::read(&mut tx, &job.id).await?;
    if (tally.intent, intent) == (Intent::Cancel, Intent::Cancel) {
        return Ok(());
    }
    if tally.state().is_final() || tally.intent == Intent::Cancel {
        return Err(Refusal(format!("job {} has ended, or is being cancelled", job.id)).into());
    }
    let is_cancel = intent == Intent::Cancel;
    let ended = if is_cancel {
        db::admission::end_unstarted(&mut tx, &job.id, false, JobState::Cancelled).await?
    } else {
        Vec::new()
    };
    let now = db::deployment::clock(&mut *tx).await?.now;
    let mut events = vec![event];
    let change = |tally: &mut Tally| {
        let number = tally.order.as_ref().map_or(1, |last| last.number + 1);
        (tally.intent, tally.hold, tally.order) = (intent, None, Some(JobOrder { number, ..order }));
        let outcome =
            Outcome { state: JobState::Cancelled, exit_code: None, reason: "The job was cancelled.".into(), at: now };
        is_cancel.then(|| tally.end_unstarted(ended, outcome)).flatten()
    };
    events.extend(db::tallies::change(&mut tx, &job.id, change).await?);
    db::events::append(&mut tx, &job.id, None, &events, now).await?;
    notify(&mut tx, &[job.id.as_str(), Table::Task.name()]).await?;
    tx.commit().await?;
    publish(app, &job.id, None, &events);
    Ok(())
}

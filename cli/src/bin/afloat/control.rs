//! Commands that change what a job does.

use std::time::Duration;

use afloat_cli::{print, requests::watch};
use afloat_client::Client;
use afloat_model::{
    api::{Job, MigrateQuery},
    task::{Intent, JobState},
    units::{Size, about},
};
use anyhow::{Context, Result, ensure};

use crate::{
    args::{Format, Target},
    tasks,
};

/// The job goes on with the checkpoint whether or not opcenter is there.
const CHECKPOINT_PATIENCE: Duration = Duration::from_secs(60);

pub async fn checkpoint(client: &Client, target: &Target, format: Format) -> Result<()> {
    client.job(&target.id).await?;
    let spinner = print::spinner("taking a checkpoint");
    let request = client.with_patience(CHECKPOINT_PATIENCE).checkpoint(&target.id, target.task).await?;
    drop(spinner);
    let info = request
        .checkpoint
        .with_context(|| format!("no checkpoint was taken: {}", request.error.unwrap_or_default()))?;
    let (size, written) = (Size(info.size_bytes), Size(info.written_bytes));
    let (duration, pause) = (about(info.duration_seconds), about(info.pause_seconds));
    let number = info.id.number;
    print::either(format, &info, || {
        format!("Checkpoint {number} is durable: {size}, {written} written in {duration}, with a pause of {pause}.")
    })
}

fn report(job: &Job, format: Format) -> Result<()> {
    let place = job.host_id.as_ref().map(|host| format!(" on host {host}")).unwrap_or_default();
    let reason = job.reason.as_ref().map(|reason| format!(" {reason}")).unwrap_or_default();
    print::either(format, job, || format!("Job {} is {}{place}.{reason}", job.id, job.state))
}

fn report_unless_failed(job: &Job, format: Format) -> Result<()> {
    ensure!(
        !matches!(job.state, JobState::Failed | JobState::Cancelled),
        "job {} is {}. {}",
        job.id,
        job.state,
        why_not(job)
    );
    report(job, format)
}

fn why_not(job: &Job) -> &str {
    job.at_risk
        .as_ref()
        .map(|risk| &risk.reason)
        .or(job.reason.as_ref())
        .map_or("Someone has asked otherwise.", String::as_str)
}

pub async fn cancel(client: &Client, target: &Target, wait: bool, format: Format) -> Result<()> {
    let (id, asked) = (&target.id, client.cancel(&target.id, target.task).await?);
    if let Some(index) = target.task {
        return tasks::await_state(client, id, index, wait.then_some(JobState::Cancelled), format).await;
    }
    report(&watch(client, asked, |_| !wait).await?, format)
}

pub async fn suspend(client: &Client, target: &Target, wait: bool, format: Format) -> Result<()> {
    let (id, asked) = (&target.id, client.suspend(&target.id, target.task).await?);
    if let Some(index) = target.task {
        return tasks::await_state(client, id, index, wait.then_some(JobState::Suspended), format).await;
    }
    let is_array = asked.tasks.is_some();
    let done = |job: &Job| !wait || job.state == JobState::Suspended || job.intent != Intent::Suspend;
    let job = tokio::select! {
        job = watch(client, asked, done) => job?,
        fault = tasks::one_that_runs_on(client, id), if wait && is_array => anyhow::bail!("job {id} is not suspended. {}", fault?),
    };
    ensure!(
        !wait || job.state == JobState::Suspended,
        "job {id} is {}, and not suspended. {}",
        job.state,
        why_not(&job)
    );
    report(&job, format)
}

pub async fn resume(client: &Client, target: &Target, wait: bool, format: Format) -> Result<()> {
    let (id, asked) = (&target.id, client.resume(&target.id, target.task).await?);
    if let Some(index) = target.task {
        return tasks::await_state(client, id, index, wait.then_some(JobState::Running), format).await;
    }
    let done = |job: &Job| !wait || job.state == JobState::Running || job.intent != Intent::Run;
    report_unless_failed(&watch(client, asked, done).await?, format)
}

pub async fn migrate(client: &Client, id: &str, query: MigrateQuery, wait: bool, format: Format) -> Result<()> {
    let (task, asked) = (query.task, client.migrate(id, query).await?);
    if let Some(index) = task {
        return tasks::await_state(client, id, index, wait.then_some(JobState::Running), format).await;
    }

    let from = asked.host_id.clone();
    let job = watch(client, asked, |job| !wait || !is_floating(job)).await?;
    ensure!(
        !wait || job.state != JobState::Running || job.host_id != from || job.tasks.is_some(),
        "job {id} has not moved. {}",
        why_not(&job)
    );
    report_unless_failed(&job, format)
}

fn is_floating(job: &Job) -> bool {
    job.tasks.as_ref().map_or(job.state == JobState::Floating, |counts| counts.contains_key(&JobState::Floating))
}

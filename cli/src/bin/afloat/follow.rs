//! Commands that stay with a job. They ride out any outage of opcenter.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use afloat_cli::{
    print::{self, plain},
    requests::{self, RECONNECT, collect, copy_log, persist, progress, watch},
};
use afloat_client::Client;
use afloat_model::{
    api::{Job, LogQuery, TaskPageQuery, TaskQuery},
    checkpoint::Stream,
    event::{Event, Severity},
    spec::JobSpec,
    task::JobState,
    units::Span,
};
use anyhow::Result;
use chrono::Local;
use futures::StreamExt;
use tokio::time::sleep;

use crate::args::{Format, LogOptions, Target};

/// As a shell reports Ctrl-C, and as `timeout` does.
const INTERRUPTED: u8 = 130;
const TIMED_OUT: u8 = 124;

fn exit_code(job: &Job) -> ExitCode {
    match (job.state, job.exit_code.and_then(|code| u8::try_from(code).ok())) {
        (JobState::Succeeded, _) => ExitCode::SUCCESS,
        (JobState::Cancelled, _) => INTERRUPTED.into(),
        (_, Some(code)) if code != 0 => code.into(),
        _ => ExitCode::FAILURE,
    }
}

pub async fn wait(client: &Client, id: &str, timeout: Option<Span>, format: Format) -> Result<ExitCode> {
    let ended = watch(client, client.job(id).await?, |_| false);
    let Ok(job) = tokio::time::timeout(timeout.map_or(Duration::MAX, |timeout| timeout.0), ended).await else {
        eprintln!("afloat: job {id} has not ended yet");
        return Ok(TIMED_OUT.into());
    };
    let job = job?;
    print::either(format, &job, || progress(&job))?;
    Ok(exit_code(&job))
}

pub async fn run(client: &Client, spec: &JobSpec) -> Result<ExitCode> {
    let job = requests::submit(client, spec).await?;
    let id = job.id.as_str();
    eprintln!("afloat: submitted job {id}");
    let follow = async {
        watch(client, job.clone(), |job| job.started_at.is_some()).await?;
        let stream = |stream| LogQuery { stream, wait: true, ..LogQuery::default() };
        let tell = |event: &Event| {
            if event.severity == Severity::Warning
                || ["restore.finished", "restart.finished"].contains(&event.kind.as_str())
            {
                eprintln!("afloat: {}", plain(&about_task(event, &job.spec)));
            }
            Ok(())
        };
        if job.tasks.is_some() {
            each_event(client, id, None, tell).await?;
            // One after another, since lines from tasks that run side by side would be a jumble.
            let tasks = collect(usize::MAX, async |limit, cursor| {
                client.tasks(id, &TaskQuery { state: None, limit, cursor }).await
            })
            .await?;
            for task in tasks.into_iter().map(|task| task.index) {
                copy_log(client, id, LogQuery { task, ..stream(Stream::Stdout) }, io::stdout()).await?;
                copy_log(client, id, LogQuery { task, ..stream(Stream::Stderr) }, io::stderr()).await?;
            }
        } else {
            tokio::try_join!(
                copy_log(client, id, stream(Stream::Stdout), io::stdout()),
                copy_log(client, id, stream(Stream::Stderr), io::stderr()),
                each_event(client, id, None, tell),
            )?;
        }
        persist(async || client.job(id).await).await
    };
    tokio::select! {
        ended = follow => {
            let ended = ended?;
            if ended.state != JobState::Succeeded {
                eprintln!("afloat: {}", progress(&ended));
            }
            Ok(exit_code(&ended))
        }
        _ = tokio::signal::ctrl_c() => {
            eprintln!("\nafloat: the job runs on. `afloat logs --follow {id}` follows it, and `afloat cancel {id}` stops it");
            Ok(INTERRUPTED.into())
        }
    }
}

pub async fn logs(client: &Client, options: LogOptions) -> Result<()> {
    let LogOptions { job, task, stderr, follow, superseded } = options;
    let stream = if stderr { Stream::Stderr } else { Stream::Stdout };
    client.job(&job.id).await?;
    copy_log(client, &job.id, LogQuery { task, stream, wait: follow, superseded, ..LogQuery::default() }, io::stdout())
        .await
}

pub async fn events(client: &Client, target: &Target, follow: bool, format: Format) -> Result<()> {
    let (id, task) = (target.id.as_str(), target.task);
    let spec = client.job(id).await?.spec;
    let show = |event: &Event| {
        if format.json {
            return Ok(writeln!(io::stdout(), "{}", serde_json::to_string(event)?)?);
        }
        let at = event.at.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S%.3f");
        print::line(&format!("{at}  {:<7}  {:<20}  {}", event.severity.as_str(), event.kind, about_task(event, &spec)))
    };
    if follow {
        return each_event(client, id, task, show).await;
    }
    collect(usize::MAX, async |limit, cursor| client.events(id, &TaskPageQuery { task, limit, cursor }).await)
        .await?
        .iter()
        .try_for_each(show)
}

fn about_task(event: &Event, spec: &afloat_model::spec::JobSpec) -> String {
    let noun = if spec.nodes.is_some() { "Rank" } else { "Task" };
    event
        .task
        .filter(|_| spec.task_count().is_some())
        .map_or(event.message.clone(), |index| format!("{noun} {index}: {}", event.message))
}

/// Passes on every event once, until the job's last.
async fn each_event(client: &Client, id: &str, task: Option<u32>, take: impl Fn(&Event) -> Result<()>) -> Result<()> {
    let mut seen = 0;
    loop {
        // Asked first: a stream that then ends cleanly, with nothing new, has ended for good.
        let was_final = persist(async || client.job(id).await).await?.state.is_final();
        let (before, mut events) =
            (seen, Box::pin(persist(async || client.stream_events(id, task, seen).await).await?));
        let mut broke_off = false;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => seen = take(&event).map(|()| event.seq)?,
                Err(error) if error.is_transient() => {
                    broke_off = true;
                    break;
                }
                Err(error) => return Err(error.into()),
            }
        }
        if seen == before {
            if was_final && !broke_off {
                return Ok(());
            }
            sleep(RECONNECT).await;
        }
    }
}

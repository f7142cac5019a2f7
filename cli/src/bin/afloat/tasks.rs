//! The tasks of an array.

use std::time::Duration;

use afloat_cli::{
    print::{self, ago, moment, or_dash, table},
    requests::{collect, persist},
};
use afloat_client::Client;
use afloat_model::{
    api::{TaskQuery, TaskSummary},
    task::{Intent, JobState},
    units::about,
};
use anyhow::Result;

use crate::args::Format;

pub async fn list(client: &Client, id: &str, state: Option<JobState>, limit: usize, format: Format) -> Result<()> {
    let tasks =
        collect(limit, async |limit, cursor| client.tasks(id, &TaskQuery { state, limit, cursor }).await).await?;
    let row = |task: &TaskSummary| {
        let [floats, retries] = [task.floats, task.retries].map(|count| count.to_string());
        let (code, host) = (or_dash(task.exit_code), or_dash(task.host_id.as_ref()));
        [task.index.to_string(), task.state.to_string(), code, host, floats, retries, or_dash(task.reason.as_ref())]
    };
    let header = ["INDEX", "STATE", "CODE", "HOST", "FLOATS", "RETRIES", "REASON"];
    print::either(format, &tasks, || table(Some(header), tasks.iter().map(row)))
}

pub async fn show(client: &Client, id: &str, index: u32, format: Format) -> Result<()> {
    let task = client.task(id, index).await?;
    let rows = [
        ("Task", Some(index.to_string())),
        ("State", Some(task.state.to_string())),
        ("Reason", task.reason.clone()),
        ("At risk", task.at_risk.as_ref().map(|risk| risk.reason.clone())),
        ("Exit code", task.exit_code.map(|code| code.to_string())),
        ("Host", task.host_id.as_ref().map(ToString::to_string)),
        ("Command", task.command.clone()),
        (
            "Last checkpoint",
            task.last_checkpoint.as_ref().map(|it| format!("number {}, {}", it.id.number, ago(it.taken_at))),
        ),
        ("Floats", Some(task.floats.to_string())),
        ("Retries", Some(task.retries.to_string())),
        ("Work lost", (task.lost_work_seconds > 0.0).then(|| about(task.lost_work_seconds))),
        ("Started", task.started_at.map(moment)),
        ("Ended", task.ended_at.map(moment)),
    ];
    print::either(format, &task, || print::facts(rows))
}

/// Reports on a task that has been told something, once it is in the state `wanted` or cannot get there.
pub async fn await_state(
    client: &Client,
    id: &str,
    index: u32,
    wanted: Option<JobState>,
    format: Format,
) -> Result<()> {
    loop {
        let task = persist(async || client.task(id, index).await).await?;
        // A last checkpoint that fails takes the wish back, and so can another user.
        let is_stuck = match wanted {
            Some(JobState::Suspended) => task.intent == Intent::Run,
            Some(JobState::Running) => task.intent == Intent::Suspend && task.state == JobState::Suspended,
            _ => false,
        };
        if wanted.is_none_or(|state| state == task.state) || task.state.is_final() || is_stuck {
            let reason =
                task.at_risk.as_ref().map(|risk| &risk.reason).or(task.reason.as_ref()).cloned().unwrap_or_default();
            let has_failed = match wanted {
                Some(JobState::Suspended) => ![JobState::Suspended, JobState::Succeeded].contains(&task.state),
                Some(JobState::Running) => [JobState::Failed, JobState::Cancelled].contains(&task.state),
                _ => false,
            };
            anyhow::ensure!(!has_failed, "task {index} is {}. {reason}", task.state);
            return print::either(format, &task, || format!("Task {index} is {}. {reason}", task.state).trim().into());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Returns only once a task of an array that is being suspended has failed to take its last checkpoint.
pub async fn one_that_runs_on(client: &Client, id: &str) -> Result<String> {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let query = TaskQuery { state: Some(JobState::Running), ..TaskQuery::default() };
        for task in persist(async || client.tasks(id, &query).await).await?.items {
            if let Some(risk) = task.at_risk.filter(|risk| task.intent == Intent::Run && risk.forecast.is_none()) {
                return Ok(format!("Task {} runs on. {}", task.index, risk.reason));
            }
        }
    }
}

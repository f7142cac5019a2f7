//! Commands that change what a job does.

use afloat_cli::{
    print,
    requests::{idempotency_key, watch},
};
use afloat_client::Client;
use afloat_model::{
    api::{MigrateQuery, RerunQuery},
    task::JobState,
};
use anyhow::{Result, ensure};

use crate::{
    args::{CancelOptions, MigrateOptions},
    fault,
    filter::{self, Ended},
    grammar::gib,
    output::{Format, print_one},
    record,
    submit::size,
};

const SETTLED: [JobState; 3] = [JobState::Running, JobState::Suspended, JobState::Finishing];

/// Engines repeat this, and name jobs that have ended. One bad id must not spare the jobs after it.
pub async fn cancel(client: &Client, options: CancelOptions) -> Result<()> {
    let mut ids = options.ids;
    if !options.filter.is_empty() {
        ids.extend(filter::jobs(client, &options.filter, Ended::None).await?.into_iter().map(|job| job.id.0));
    }
    let mut result = Ok(());
    for id in ids {
        let told = match client.cancel(&id, None).await {
            Ok(_) => print::line(&format!("Request to cancel {id} has been submitted")),
            Err(error) if error.status() == Some(409) => print::line(&format!("Job {id} has already ended")),
            Err(error) => Err(error.into()),
        };
        if let Err(error) = told {
            std::mem::replace(&mut result, Err(error)).unwrap_or_else(|earlier| fault::report(&earlier));
        }
    }
    result
}

pub async fn suspend(client: &Client, id: &str) -> Result<()> {
    client.suspend(id, None).await?;
    print::line("Suspend request has been submitted")
}

pub async fn resume(client: &Client, id: &str) -> Result<()> {
    client.resume(id, None).await?;
    print::line("Resume request has been submitted")
}

pub async fn rerun(client: &Client, id: &str, format: Option<Format>) -> Result<()> {
    print_one(&record::of(&client.rerun(id, RerunQuery::default(), &idempotency_key()).await?, None), format)
}

pub async fn migrate(client: &Client, options: MigrateOptions) -> Result<()> {
    let (id, MigrateOptions { instance_type, cpu, mem, sync, .. }) = (options.job.id.clone(), options);
    let whole = match &instance_type {
        Some(name) => {
            Some(size::all_of(size::find(&size::offerings(client).await?, name)?, &client.job(&id).await?.spec))
        }
        None => None,
    };
    let (cpus, memory) = (cpu.or(whole.map(|it| it.cpus)), mem.map(gib).or(whole.map(|it| it.memory)));
    let asked = client.migrate(&id, MigrateQuery { task: None, cpus, memory, instance_type }).await?;
    if !sync || (asked.host_id.is_none() && asked.state != JobState::Floating) {
        return print::line("Migrate request has been submitted");
    }
    let from = asked.host_id.clone();
    let job = watch(client, asked, |job| SETTLED.contains(&job.state)).await?;
    let why = job.at_risk.as_ref().map(|risk| risk.reason.clone()).or(job.reason.clone()).unwrap_or_default();
    let has_failed = matches!(job.state, JobState::Failed | JobState::Cancelled);
    ensure!(!has_failed && job.host_id != from, "job {id} is {}, and has not moved. {why}", record::status(&job));
    print::line(&format!("Job {id} has been migrated"))
}

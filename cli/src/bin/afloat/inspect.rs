//! Commands that only look.

use std::{path::PathBuf, process::ExitCode};

use afloat_cli::{
    print::{self, ago, moment, or_dash, table},
    requests::collect,
};
use afloat_client::Client;
use afloat_model::{
    api::{Check, HostQuery, HostSummary, Job, JobQuery, TaskPageQuery},
    checkpoint::Checkpoint,
    units::{Size, about},
};
use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    args::{Format, Target},
    cost::{summary, usd},
};

/// The word that the API has for a value.
fn word(value: &impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

fn command_line(job: &Job) -> String {
    if job.spec.command.is_empty() {
        return if job.spec.array.is_some() { "(a command for each task)" } else { "(the image's own)" }.into();
    }
    shlex::try_join(job.spec.command.iter().map(String::as_str)).unwrap_or_default()
}

fn list(items: &[impl ToString]) -> Option<String> {
    (!items.is_empty()).then(|| items.iter().map(ToString::to_string).collect::<Vec<_>>().join("  "))
}

pub async fn show(client: &Client, id: &str, format: Format) -> Result<()> {
    let job = client.job(id).await?;
    let spec = &job.spec;
    let checkpoint = job.last_checkpoint.as_ref();
    let rows = [
        ("Job", Some(job.id.to_string())),
        ("Name", job.name.clone()),
        ("Owner", Some(job.owner.clone())),
        ("Tags", Some(spec.tags.join(", ")).filter(|tags| !tags.is_empty())),
        ("State", Some(job.state.to_string())),
        ("Reason", job.reason.clone()),
        ("Deadline", job.deadline.map(moment)),
        ("At risk", job.at_risk.as_ref().map(|risk| risk.reason.clone())),
        ("Exit code", job.exit_code.map(|code| code.to_string())),
        ("Host", job.host_id.as_ref().map(ToString::to_string)),
        ("Pool", spec.pool.clone()),
        ("Address", job.address.clone()),
        ("Image", spec.image.as_ref().map(|image| format!("{image} ({})", or_dash(spec.image_digest.as_ref())))),
        ("Mounts", list(&spec.mounts)),
        ("Inputs", list(&spec.inputs)),
        ("Outputs", list(&spec.outputs)),
        ("Command", Some(command_line(&job))),
        ("Resources", Some(format!("{} of memory, {} of disk, {}", job.size, spec.whole_disk(), spec.market))),
        ("GPUs", (spec.gpus > 0).then(|| afloat_model::gpu::describe(spec.gpus, spec.gpu_model.as_deref()))),
        (
            "Cooperative",
            spec.cooperative.map(|signal| format!("it saves its own state on {signal}, within {}", spec.save_timeout)),
        ),
        ("Nodes", spec.nodes.map(|nodes| nodes.to_string())),
        ("Helpers", list(&spec.helpers.iter().map(|helper| &helper.name).collect::<Vec<_>>())),
        ("Range", (spec.at_most() != *spec).then(|| format!("from {} to {}", spec.size(), spec.at_most().size()))),
        ("Budget", spec.budget.map(|usd| format!("${usd}"))),
        ("Time limit", spec.time_limit.map(|limit| limit.to_string())),
        ("To end by", spec.deadline.map(moment)),
        (
            "Checkpoints",
            Some(format!(
                "{}, to the {} store",
                spec.checkpoint_every.0.map_or("on a notice only".into(), |every| format!("every {every}")),
                or_dash(spec.store)
            )),
        ),
        (
            "Last checkpoint",
            checkpoint.map(|it| format!("number {}, {}, {}", it.id.number, Size(it.size_bytes), ago(it.taken_at))),
        ),
        ("Floats", Some(job.floats.to_string())),
        ("Work lost", (job.lost_work_seconds > 0.0).then(|| about(job.lost_work_seconds))),
        ("Cost", Some(summary(&job.cost))),
        ("Submitted", Some(moment(job.submitted_at))),
        ("Started", job.started_at.map(moment)),
        ("Ended", job.ended_at.map(moment)),
    ];
    print::either(format, &job, || print::facts(rows))
}

pub async fn jobs(client: &Client, filter: JobQuery, limit: usize, format: Format) -> Result<()> {
    let jobs =
        collect(limit, async |limit, cursor| client.jobs(&JobQuery { limit, cursor, ..filter.clone() }).await).await?;
    let row = |job: &Job| {
        let name = job.name.clone().unwrap_or_else(|| command_line(job));
        let name = if name.chars().count() > 40 { name.chars().take(39).chain(['…']).collect() } else { name };
        let reason = job.at_risk.as_ref().map(|risk| format!("At risk. {}", risk.reason)).or(job.reason.clone());
        [
            job.id.to_string(),
            name,
            job.owner.clone(),
            job.state.to_string(),
            job.floats.to_string(),
            moment(job.submitted_at),
            or_dash(reason),
        ]
    };
    print::either(format, &jobs, || {
        table(Some(["ID", "NAME", "OWNER", "STATE", "FLOATS", "SUBMITTED", "REASON"]), jobs.iter().map(row))
    })
}

pub async fn checkpoints(client: &Client, job: &Target, format: Format) -> Result<()> {
    let all = collect(usize::MAX, async |limit, cursor| {
        client.checkpoints(&job.id, &TaskPageQuery { task: job.task, limit, cursor }).await
    })
    .await?;
    let row = |Checkpoint { info, state, proof, .. }: &Checkpoint| {
        let (size, written) = (Size(info.size_bytes).to_string(), Size(info.written_bytes).to_string());
        let (pause, duration) = (about(info.pause_seconds), about(info.duration_seconds));
        [
            info.id.number.to_string(),
            word(state),
            word(&info.trigger),
            moment(info.taken_at),
            size,
            written,
            pause,
            duration,
            word(proof),
        ]
    };
    let header = ["NUMBER", "STATE", "TRIGGER", "TAKEN", "SIZE", "WRITTEN", "PAUSE", "DURATION", "PROOF"];
    print::either(format, &all, || table(Some(header), all.iter().map(row)))
}

pub async fn hosts(client: &Client, filter: HostQuery, limit: usize, format: Format) -> Result<()> {
    let hosts =
        collect(limit, async |limit, cursor| client.hosts(&HostQuery { limit, cursor, ..filter.clone() }).await)
            .await?;
    let row = |host: &HostSummary| {
        let (pool, price) = (host.offering.pool.clone(), or_dash(host.usd_per_hour.map(usd)));
        let (heard, reclaim) = (or_dash(host.last_heartbeat.map(ago)), or_dash(host.reclaim_at.map(moment)));
        [
            host.id.to_string(),
            host.cordon.as_ref().filter(|_| host.ended_at.is_none()).map_or(word(&host.state), |it| {
                format!("{} ({})", if it.drain { "draining" } else { "cordoned" }, it.cause)
            }),
            pool.instance_type,
            pool.zone,
            price,
            host.pool.as_ref().map_or_else(|| or_dash(host.job_id.as_ref()), |pool| format!("pool {pool}")),
            host.tasks.to_string(),
            heard,
            reclaim,
        ]
    };
    let header = ["ID", "STATE", "TYPE", "ZONE", "PER HOUR", "FOR", "TASKS", "LAST HEARD", "RECLAIM AT"];
    print::either(format, &hosts, || table(Some(header), hosts.iter().map(row)))
}

pub async fn bundle(client: &Client, job: &Target, output: Option<PathBuf>) -> Result<()> {
    let id = client.job(&job.id).await?.id;
    let path = output.unwrap_or_else(|| format!("afloat-{id}.tar.gz").into());
    let archive = client.bundle(id.as_str(), job.task).await?;
    std::fs::write(&path, archive).with_context(|| format!("cannot write {}", path.display()))?;
    print::line(&path.display().to_string())
}

pub async fn doctor(client: Result<Client>, format: Format) -> Result<ExitCode> {
    let status = async { Ok::<_, anyhow::Error>(client?.with_patience(Default::default()).status().await?) }.await;
    let reached = status.as_ref().map(|status| format!("version {} takes the token", status.version));
    let mut checks = vec![Check::new("opcenter", reached.map_err(ToString::to_string))];
    checks.extend(status.into_iter().flat_map(|status| status.checks));
    print::either(format, &checks, || Check::report(&checks, false))?;
    Ok(if checks.iter().all(|check| check.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

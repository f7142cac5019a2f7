//! Commands that only look.

use std::{
    io::{self, Write},
    time::Duration,
};

use afloat_cli::{
    print,
    requests::{collect, copy_log},
};
use afloat_client::Client;
use afloat_model::{
    api::{HostQuery, HostSummary, LogQuery, PageQuery, TaskPageQuery},
    checkpoint::Stream,
};
use anyhow::{Context, Result, bail};

use crate::{
    args::{Access, LogAction, LogOptions},
    fault::Fault,
    filter::{self, Ended},
    output::{Fields, Format, Value, print_all, print_one, text},
    record::{self, STDERR, STDOUT},
    session,
};

/// Nextflow would end the call at 60 s, and say nothing of why.
const SHOW_LIMIT: Duration = Duration::from_secs(55);
const EVENTS: &str = "job.events";
/// How far back `tail` looks.
const TAIL_BYTES: u64 = 1 << 20;

pub async fn show(access: &Access, id: &str, format: Option<Format>) -> Result<()> {
    let look = async {
        let client = session::connect(access).await?;
        // During a float, the newest host is the next one.
        let (job, hosts) = (client.job(id).await?, client.hosts_of(id, &PageQuery { limit: Some(10), cursor: None }));
        let hosts = hosts.await?.items;
        let host = hosts.iter().find(|host| Some(&host.id) == job.host_id.as_ref()).or(hosts.first());
        anyhow::Ok(record::of(&job, host))
    };
    let record = tokio::time::timeout(SHOW_LIMIT, look).await.ok().context("opcenter is away. The job runs on")?;
    print_one(&record?, format)
}

pub async fn list(client: &Client, filters: &[String], all: bool, format: Option<Format>) -> Result<()> {
    let jobs = filter::jobs(client, filters, if all { Ended::All } else { Ended::Newest }).await?;
    if jobs.is_empty() {
        return print::line("No jobs");
    }
    let columns = [
        ("ID", "id"),
        ("NAME", "name"),
        ("USER", "user"),
        ("STATUS", "status"),
        ("DURATION", "duration"),
        ("SUBMIT TIME", "submitTime"),
        ("COST", "cost"),
    ];
    print_all(&jobs.iter().map(|job| record::of(job, None)).collect::<Vec<_>>(), &columns, format)
}

pub async fn hosts(client: &Client, format: Option<Format>) -> Result<()> {
    let page = async |limit, cursor| client.hosts(&HostQuery { limit, cursor, ..HostQuery::default() }).await;
    let fields = |host: &HostSummary| {
        Fields::of([
            ("id", Some(text(&host.id))),
            ("entity", Some(record::working_host(host))),
            ("status", serde_json::json!(host.state).as_str().map(text)),
            ("instanceType", Some(text(&host.offering.pool.instance_type))),
            ("job", host.job_id.as_ref().map(text)),
        ])
    };
    let columns = [("ID", "id"), ("ENTITY", "entity"), ("STATUS", "status"), ("TYPE", "instanceType"), ("JOB", "job")];
    print_all(&collect(usize::MAX, page).await?.iter().map(fields).collect::<Vec<_>>(), &columns, format)
}

pub async fn status(client: &Client, format: Option<Format>) -> Result<()> {
    let service = client.status().await?;
    let faults: Vec<Value> = service.checks.iter().filter(|check| !check.ok).map(text).collect();
    if format == Some(Format::Json) {
        let fields =
            [("version", text(service.version)), ("licenseStatus", text("valid")), ("faults", Value::List(faults))];
        return print_one(&Fields(fields.map(|(key, value)| (key.into(), value)).into()), format);
    }
    // Afloat needs no licence, and scripts look for this line.
    print::line(&format!("Server Status: running\nVersion: Afloat {}\nLicense Status: valid", service.version))?;
    print_one(&Fields::of([("Faults", (!faults.is_empty()).then_some(Value::List(faults)))]), None)
}

pub async fn log(client: &Client, options: LogOptions) -> Result<()> {
    let LogOptions { id, action, file, follow, num } = options;
    client.job(&id).await?;
    let stream = match (action, file.as_deref()) {
        (LogAction::Ls, _) => return print::line(&[STDOUT, STDERR, EVENTS].join("\n")),
        (_, Some(STDOUT)) => Stream::Stdout,
        (_, Some(STDERR)) => Stream::Stderr,
        (_, Some(EVENTS)) if follow => bail!(Fault::invalid("`afloat events --follow` follows a job's events")),
        (_, Some(EVENTS)) => {
            return events(client, &id, if action == LogAction::Tail { num } else { usize::MAX }).await;
        }
        _ => bail!(Fault::not_found(format!("a job's logs are {STDOUT}, {STDERR} and {EVENTS}"))),
    };
    let mut query = LogQuery { stream, ..LogQuery::default() };
    if action == LogAction::Tail {
        let length = client.logs(&id, &LogQuery { limit: Some(0), ..query.clone() }).await?.length;
        let end = client.logs(&id, &LogQuery { offset: length.saturating_sub(TAIL_BYTES), ..query.clone() }).await?;
        let lines = end.bytes.split_inclusive(|byte| *byte == b'\n').rev().take(num);
        query.offset = end.offset + (end.bytes.len() - lines.map(<[u8]>::len).sum::<usize>()) as u64;
    }
    copy_log(client, &id, LogQuery { wait: follow, ..query }, io::stdout()).await
}

async fn events(client: &Client, id: &str, most: usize) -> Result<()> {
    let page = async |limit, cursor| client.events(id, &TaskPageQuery { task: None, limit, cursor }).await;
    let events = collect(usize::MAX, page).await?;
    for event in &events[events.len().saturating_sub(most)..] {
        writeln!(io::stdout(), "{}: {}", event.at.format("%FT%T%.3fZ"), print::plain(&event.message))?;
    }
    Ok(())
}

//! Requests that take more than one exchange with opcenter.

use std::{io::Write, time::Duration};

use afloat_client::Client;
use afloat_model::{
    api::{Job, LogQuery, MAX_PAGE, Page},
    spec::JobSpec,
};
use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::print::{self, plain};

pub const RECONNECT: Duration = Duration::from_millis(500);

pub fn idempotency_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}

pub async fn submit(client: &Client, spec: &JobSpec) -> Result<Job> {
    Ok(client.submit(spec, &idempotency_key()).await?)
}

/// Follows pages up to `limit` items, and says so if there are more.
pub async fn collect<T>(
    limit: usize,
    fetch: impl AsyncFn(Option<u32>, Option<String>) -> afloat_client::Result<Page<T>>,
) -> Result<Vec<T>> {
    let (mut items, mut cursor) = (Vec::new(), None);
    while items.len() < limit {
        let page = fetch(Some((limit - items.len()).min(MAX_PAGE as usize) as u32), cursor).await?;
        items.extend(page.items);
        cursor = page.next;
        if cursor.is_none() {
            return Ok(items);
        }
    }
    eprintln!("afloat: these are the first {limit}; --limit shows more");
    Ok(items)
}

/// Repeats a request until opcenter answers, and says once that it waits.
pub async fn persist<T>(request: impl AsyncFn() -> afloat_client::Result<T>) -> Result<T> {
    let mut told = false;
    loop {
        match request().await {
            Err(error) if error.is_transient() => {
                if !std::mem::replace(&mut told, true) {
                    eprintln!("afloat: {error}; the job runs on, and this keeps trying");
                }
                sleep(RECONNECT).await;
            }
            other => return Ok(other?),
        }
    }
}

pub fn progress(job: &Job) -> String {
    plain(&job.reason.as_ref().map_or_else(|| job.state.to_string(), |reason| format!("{}: {reason}", job.state)))
}

/// Shows the job's state and reason until `done`, or until the job is final.
pub async fn watch(client: &Client, mut job: Job, done: impl Fn(&Job) -> bool) -> Result<Job> {
    let (spinner, started) = (print::spinner(""), Instant::now());
    while !done(&job) && !job.state.is_final() {
        spinner.set_message(progress(&job));
        sleep((started.elapsed() / 20).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        job = persist(async || client.job(job.id.as_str()).await).await?;
    }
    Ok(job)
}

pub async fn copy_log(client: &Client, id: &str, mut query: LogQuery, mut out: impl Write) -> Result<()> {
    loop {
        let page = persist(async || client.logs(id, &query).await).await?;
        if page.offset < query.offset {
            let (name, repeated) = (query.stream.as_str(), query.offset - page.offset);
            eprintln!(
                "afloat: the job went back to a checkpoint, so {name} goes back by {repeated} bytes, to byte {}",
                page.offset
            );
        }
        out.write_all(&page.bytes)?;
        out.flush()?;
        (query.offset, query.generation) = (page.offset + page.bytes.len() as u64, Some(page.generation));
        if !page.more && (page.is_final || !query.wait) {
            return Ok(());
        }
    }
}

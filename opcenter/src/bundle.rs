//! One archive with all that is needed to explain what happened to a job. It holds none of the job's output.

use afloat_model::{api::Job, ids::TaskId};
use flate2::{Compression, write::GzEncoder};
use regex::Regex;
use serde::Serialize;
use serde_json::json;

use crate::{
    app::App,
    db::{self, Window},
};

const MOST_ROWS: Window = Window { cursor: None, limit: 100_000 };
const MOST_LOG_BYTES: i64 = 64 << 20;
const REMOVED: &str = "[removed]";
/// Shorter values, such as `true` or `8`, are no secrets, and are part of too many words.
const SHORTEST_SECRET: usize = 6;
/// Afloat's own tokens, AWS's key ids, and a password in an address.
const KNOWN_SECRETS: &str = r"\b[0-9a-f]{48}\b|\b(AKIA|ASIA)[0-9A-Z]{16}\b|//[^/\s:@\x22]+:[^/\s@\x22]+@";

fn lines(items: &[impl Serialize]) -> String {
    items.iter().map(|item| format!("{}\n", json!(item))).collect()
}

pub async fn make(app: &App, mut job: Job, task: Option<u32>) -> sqlx::Result<Vec<u8>> {
    let (pool, id) = (&app.pool, job.id.clone());
    let values = job.spec.env.values_mut().chain(job.spec.env_templates.values_mut());
    let secrets: Vec<String> = values.map(|value| std::mem::replace(value, REMOVED.into())).collect();
    let hooks = &mut job.spec.hooks;
    hooks.prolog.iter_mut().chain(&mut hooks.epilog).for_each(|script| *script = REMOVED.into());

    let events = db::events::list(pool, &id, task, MOST_ROWS).await?;
    let mut tasks = db::task_lists::list(pool, &id, None, MOST_ROWS).await?.items;
    tasks.retain(|other| task.is_none_or(|index| other.index == index));
    let mut files = vec![
        ("job.json".to_owned(), format!("{:#}\n", json!(job))),
        ("events.jsonl".into(), lines(&events.items)),
        ("tasks.jsonl".into(), lines(&tasks)),
        ("hosts.jsonl".into(), lines(&db::hosts::of_job(pool, &id, MOST_ROWS).await?.items)),
        (
            "opcenter.json".into(),
            format!("{:#}\n", json!({"version": env!("CARGO_PKG_VERSION"), "policy": app.config.policy})),
        ),
    ];
    files.extend(
        events.next.map(|_| ("CUT-SHORT".into(), "There are more events. Ask for one task's bundle.\n".into())),
    );
    let only = task.map(|index| id.task(index));
    for log in db::evidence::of_job(pool, &id, only.as_ref().map(TaskId::as_str), MOST_LOG_BYTES).await? {
        // The agent of a pool's host also writes of other people's tasks.
        let is_own = |line: &&str| TaskId::named_in(line).all(|task| task.job() == id);
        let name: String =
            log.name.chars().filter(|c| c.is_ascii_alphanumeric() || ".-".contains(*c)).take(40).collect();
        let folder = log.task_id.map(|task| format!("{task}/")).unwrap_or_default();
        files.push((
            format!("hosts/{}/{folder}{}", log.host_id, name.trim_matches('.')),
            log.text.split_inclusive('\n').filter(is_own).collect(),
        ));
    }
    let pack = move || pack(id.as_str(), files, secrets).expect("memory takes any bytes, and the names are plain");
    Ok(tokio::task::spawn_blocking(pack).await.expect("packing does not panic"))
}

fn pack(folder: &str, files: Vec<(String, String)>, values: Vec<String>) -> std::io::Result<Vec<u8>> {
    // Each line of a value by itself too, and as it looks in JSON and in logs. The longest first, since one may hold another.
    let mut secrets: Vec<String> = values
        .iter()
        .flat_map(|value| value.lines())
        .filter(|it| it.len() >= SHORTEST_SECRET)
        .map(String::from)
        .collect();
    let quoted = secrets.iter().flat_map(|secret| [json!(secret).to_string(), format!("{secret:?}")]);
    secrets.extend(quoted.map(|quoted| quoted[1..quoted.len() - 1].to_owned()).collect::<Vec<_>>());
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.dedup();
    let known = Regex::new(KNOWN_SECRETS).map_err(std::io::Error::other)?;
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in files {
        let text = secrets.iter().fold(text, |text, secret| text.replace(secret, REMOVED));
        let (text, mut header) = (known.replace_all(&text, REMOVED), tar::Header::new_gnu());
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(chrono::Utc::now().timestamp() as u64);
        archive.append_data(&mut header, format!("afloat-{folder}/{name}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()
}

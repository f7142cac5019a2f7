//! A job as MMCloud's callers expect to read it.

use afloat_model::{
    Time,
    api::{HostSummary, Job},
    placement::Market,
    spec::ImageName,
    task::{Intent, JobState, TIMED_OUT},
    units::{GIB, Size},
};
use chrono::{SecondsFormat, Utc};
use url::Url;

use crate::output::{Fields, Value, number, text};

pub const STDOUT: &str = "stdout.autosave";
pub const STDERR: &str = "stderr.autosave";

/// All 19, of which Afloat has no use for the last five.
pub const STATUSES: [&str; 19] = [
    "Submitted",
    "Initializing",
    "Starting",
    "Executing",
    "Floating",
    "Suspending",
    "Suspended",
    "Resuming",
    "Completed",
    "FailToComplete",
    "FailToExecute",
    "Timedout",
    "Cancelling",
    "Cancelled",
    "Capturing",
    "CheckpointFailed",
    "NoAvailableHost",
    "WaitingForLicense",
    "Unknown",
];

/// Callers start a failed job again, so one that may go on is never shown as such.
pub fn status(job: &Job) -> &'static str {
    let has_started = job.started_at.is_some();
    let is_out_of_time = job.exit_code == Some(TIMED_OUT) && job.spec.time_limit.is_some();
    match (job.state, job.intent) {
        (JobState::Succeeded, _) => "Completed",
        (JobState::Cancelled, _) => "Cancelled",
        (JobState::Failed, _) if is_out_of_time => "Timedout",
        (JobState::Failed, _) if has_started => "FailToComplete",
        (JobState::Failed, _) => "FailToExecute",
        // A cancel that comes after the program's exit leaves its result as it is.
        (_, Intent::Cancel) if job.exit_code.is_none() => "Cancelling",
        (JobState::Suspended, _) => "Suspended",
        (_, Intent::Suspend) => "Suspending",
        (JobState::Floating, _) => "Floating",
        // Until it is final, its outputs may not all be stored.
        (JobState::Running | JobState::Finishing, _) => "Executing",
        _ if has_started => "Resuming",
        (JobState::Queued, _) => "Submitted",
        (JobState::Provisioning, _) => "Initializing",
        (JobState::Starting, _) => "Starting",
    }
}

/// A job that has not completed never shows 0, which Nextflow would take for success.
fn return_code(job: &Job) -> Option<u8> {
    let code = u8::try_from(job.exit_code.filter(|_| job.state.is_final())?).ok();
    code.filter(|code| *code != 0 || job.state == JobState::Succeeded).or(Some(1))
}

pub fn name(job: &Job) -> String {
    let of_image = job.spec.image.as_deref().and_then(|image| ImageName::of(image).repository.rsplit('/').next());
    job.name.clone().filter(|name| !name.trim().is_empty()).unwrap_or_else(|| of_image.unwrap_or("job").into())
}

/// Afloat's tags are `key=value` by custom.
pub fn tags(job: &Job) -> impl Iterator<Item = (&str, &str)> {
    job.spec.tags.iter().map(|tag| tag.split_once('=').unwrap_or((tag, "")))
}

/// As Go prints one: `10m0s`.
fn duration(seconds: i64) -> Value {
    let seconds = seconds.max(0);
    Value::Bare(match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    })
}

pub fn moment(time: Time) -> Value {
    text(time.to_rfc3339_opts(SecondsFormat::Secs, true))
}

fn in_gib(size: Size) -> f64 {
    (size.0 as f64 / GIB as f64 * 1000.0).round() / 1000.0
}

pub fn working_host(host: &HostSummary) -> Value {
    let place = host.address.map_or_else(|| host.id.to_string(), |address| address.to_string());
    let market = if host.market == Market::OnDemand { "OnDemand" } else { "Spot" };
    Value::Bare(format!("{place} ({}Core{}GB/{market})", host.offering.cpus, in_gib(host.offering.memory).ceil()))
}

fn custom_tags(job: &Job) -> Option<Value> {
    let is_name = |value: &str| {
        value.starts_with(|c: char| c.is_ascii_alphanumeric())
            && value.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let field = |(key, value): (&str, &str)| {
        (key.into(), if key == "nf-job-id" && is_name(value) { Value::Bare(value.into()) } else { text(value) })
    };
    let mut fields: Vec<(String, Value)> = tags(job).map(field).collect();
    // A map has each key once.
    fields.dedup_by(|later, earlier| later.0 == earlier.0);
    (!fields.is_empty()).then_some(Value::Map(Fields(fields)))
}

fn port_mappings(job: &Job) -> Option<Value> {
    let (port, url) = job.spec.publish.zip(Url::parse(job.address.as_ref()?).ok())?;
    Some(Value::List(vec![Value::Bare(format!("{port} -> {}:{}", url.host_str()?, url.port_or_known_default()?))]))
}

fn policies(job: &Job) -> [Value; 2] {
    let market = match job.spec.market {
        Market::Spot => "spotOnly",
        Market::SpotFirst => "spotFirst",
        Market::OnDemand => "onDemand",
    };
    let rules = |limit: Option<f64>| {
        let fields = [("disable", Some(Value::Plain(limit.is_none().into()))), ("limit", limit.map(number))];
        Some(Value::Map(Fields::of(fields)))
    };
    let migration = [
        ("evadeOOM", Some(Value::Plain(job.spec.max_memory.is_some().into()))),
        ("cpu", rules(job.spec.max_cpus)),
        ("mem", rules(job.spec.max_memory.map(in_gib))),
    ];
    [Fields::of([("policy", Some(text(market)))]), Fields::of(migration)].map(Value::Map)
}

/// `host` is the one that it is on, or was on last.
pub fn of(job: &Job, host: Option<&HostSummary>) -> Fields {
    let (spec, end) = (&job.spec, job.ended_at.unwrap_or_else(Utc::now));
    let (most, [vm_policy, migrate_policy]) = (spec.at_most(), policies(job));
    let is_there = |host: &&HostSummary| Some(&host.id) == job.host_id.as_ref();
    let core_hours = job.cost.undisturbed_seconds * job.size.cpus / 3600.0;
    Fields::of([
        ("id", Some(Value::Bare(job.id.to_string()))),
        ("name", Some(text(name(job)))),
        ("workingHost", Some(host.filter(is_there).map_or(text(""), working_host))),
        ("user", Some(text(&job.owner))),
        ("imageID", spec.image.as_ref().map(text)),
        ("imageDigest", spec.image_digest.as_ref().map(text)),
        ("status", Some(text(status(job)))),
        ("rc", return_code(job).map(text)),
        ("category", (job.state == JobState::Failed).then(|| text("failed"))),
        ("instanceType", host.map(|host| text(&host.offering.pool.instance_type))),
        ("submitTime", Some(moment(job.submitted_at))),
        ("execTime", job.started_at.map(moment)),
        ("endTime", job.ended_at.map(moment)),
        ("lastUpdate", Some(moment(end))),
        ("duration", Some(duration((end - job.submitted_at).num_seconds()))),
        ("queueTime", Some(duration((job.started_at.unwrap_or(end) - job.submitted_at).num_seconds()))),
        ("cpu", Some(number(job.size.cpus))),
        ("cpuMax", Some(number(most.cpus.max(job.size.cpus)))),
        ("memGB", Some(number(in_gib(job.size.memory)))),
        ("memGBMax", Some(number(in_gib(most.memory.max(job.size.memory))))),
        ("coreHours", Some(number((core_hours * 1e4).round() / 1e4))),
        ("cost", Some(Value::Bare(format!("{:.4} USD", job.cost.total_usd)))),
        ("stdout", Some(text(STDOUT))),
        ("stderr", Some(text(STDERR))),
        ("output", job.reason.as_ref().filter(|_| job.state.is_final()).map(text)),
        ("internalState", job.reason.as_ref().filter(|_| !job.state.is_final()).map(text)),
        ("vmPolicy", Some(vm_policy)),
        ("migratePolicy", Some(migrate_policy)),
        ("customTags", custom_tags(job)),
        ("portMappings", port_mappings(job)),
    ])
}

#[cfg(test)]
mod tests {
    use afloat_model::spec::JobSpec;
    use serde_json::json;

    use super::*;

    const STATES: [&str; 10] = [
        "queued",
        "provisioning",
        "starting",
        "running",
        "floating",
        "suspended",
        "finishing",
        "succeeded",
        "failed",
        "cancelled",
    ];

    fn job(state: &str, intent: &str, has_started: bool, exit_code: Option<i32>) -> Job {
        let (now, spec) = (Utc::now(), JobSpec::default());
        let job = json!({
            "id": "a", "owner": "lab", "state": state, "intent": intent, "exit_code": exit_code, "size": spec.size(),
            "floats": 0, "lost_work_seconds": 0, "cost": afloat_model::cost::Cost::default(), "submitted_at": now,
            "started_at": has_started.then_some(now), "spec": spec,
        });
        serde_json::from_value(job).unwrap()
    }

    #[test]
    fn a_job_that_may_go_on_shows_neither_an_end_nor_a_code() {
        for (state, intent) in STATES[..7].iter().flat_map(|state| [(state, "run"), (state, "suspend")]) {
            for job in
                [job(state, intent, false, None), job(state, intent, true, None), job(state, intent, true, Some(0))]
            {
                assert!(STATUSES[..8].contains(&status(&job)), "{state} {intent}: {}", status(&job));
                assert_eq!(return_code(&job), None);
            }
        }
    }

    #[test]
    fn a_job_that_has_ended_shows_how_and_never_a_negative_code() {
        let cases = [
            (job("succeeded", "run", true, Some(0)), "Completed", Some(0)),
            (job("failed", "run", true, Some(137)), "FailToComplete", Some(137)),
            (job("failed", "run", true, Some(124)), "FailToComplete", Some(124)),
            (job("failed", "run", true, Some(-9)), "FailToComplete", Some(1)),
            (job("failed", "run", true, Some(0)), "FailToComplete", Some(1)),
            (job("failed", "run", false, None), "FailToExecute", None),
            (job("running", "cancel", true, None), "Cancelling", None),
            (job("finishing", "cancel", true, Some(0)), "Executing", None),
            (job("cancelled", "cancel", true, None), "Cancelled", None),
        ];
        for (job, shown, code) in cases {
            assert_eq!((status(&job), return_code(&job)), (shown, code));
        }
    }

    #[test]
    fn durations_are_printed_as_go_does() {
        assert_eq!(
            json!([0, 59, 600, 3949, 90_000].map(duration)),
            json!(["0s", "59s", "10m0s", "1h5m49s", "25h0m0s"])
        );
    }
}

//! The bodies of the public REST API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Time,
    checkpoint::{CheckpointInfo, Forecast, Stream},
    cost::Cost,
    host::{Cordon, HostState},
    ids::{HostId, JobId},
    placement::{Architecture, Market, Offering, Resources},
    sizing::TaskSize,
    spec::{JobSpec, StoreKind},
    task::{Intent, JobState},
    units::Size,
};

pub const MAX_PAGE: u32 = 1000;
pub const LOG_OFFSET_HEADER: &str = "afloat-log-offset";
pub const LOG_GENERATION_HEADER: &str = "afloat-log-generation";
pub const LOG_MORE_HEADER: &str = "afloat-log-more";
pub const LOG_LENGTH_HEADER: &str = "afloat-log-length";
pub const LOG_FINAL_HEADER: &str = "afloat-log-final";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: JobId,
    pub name: Option<String>,
    /// The user who submitted it.
    pub owner: String,
    pub state: JobState,
    pub intent: Intent,
    /// What the job waits for, or why it ended.
    pub reason: Option<String>,
    /// When the present wait is given up on, or tried again.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Time>,
    pub exit_code: Option<i32>,
    pub host_id: Option<HostId>,
    /// Where its published port is served. In an array, `-INDEX` follows the id.
    pub address: Option<String>,
    /// What it has now, or is moving to.
    pub size: TaskSize,
    /// How often the job has moved to another instance, or tried to.
    pub floats: u32,
    pub lost_work_seconds: f64,
    pub last_checkpoint: Option<CheckpointInfo>,
    /// Why a notice could now cost the job work.
    pub at_risk: Option<Risk>,
    /// For an array: how many of its tasks are in each state. The figures above are then of all tasks together.
    pub tasks: Option<BTreeMap<JobState, u32>>,
    /// So far.
    pub cost: Cost,
    #[schema(value_type = String, format = DateTime)]
    pub submitted_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Time>,
    pub spec: JobSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Risk {
    pub reason: String,
    /// Present when the cause is that a checkpoint would take too long.
    pub forecast: Option<Forecast>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HostSummary {
    pub id: HostId,
    pub state: HostState,
    pub instance_id: Option<String>,
    /// In its own network, once its agent has registered.
    #[schema(value_type = Option<String>)]
    pub address: Option<std::net::Ipv4Addr>,
    #[serde(flatten)]
    pub offering: Offering,
    pub market: Market,
    pub usd_per_hour: Option<f64>,
    pub image: Option<String>,
    pub agent_version: Option<String>,
    /// The cloud has taken it, or has given notice that it will.
    pub interrupted: bool,
    /// The job that it was rented for, unless it is a pool's.
    pub job_id: Option<JobId>,
    pub pool: Option<String>,
    /// A user's own machine. Its name stands in `instance_id`.
    pub joined: bool,
    pub cordon: Option<Cordon>,
    /// What it gives to tasks.
    pub capacity: Resources,
    /// As its agent has found them.
    pub gpu_devices: Vec<crate::gpu::Gpu>,
    pub tasks: u32,
    #[schema(value_type = String, format = DateTime)]
    pub requested_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_heartbeat: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub reclaim_at: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Time>,
}

/// One index of an array, or the only task of a plain job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskSummary {
    pub index: u32,
    pub state: JobState,
    pub intent: Intent,
    pub reason: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Time>,
    pub exit_code: Option<i32>,
    /// Its own line, in an array of commands.
    pub command: Option<String>,
    pub host_id: Option<HostId>,
    /// Null until it differs from the spec's.
    pub size: Option<TaskSize>,
    pub floats: u32,
    pub retries: u32,
    pub lost_work_seconds: f64,
    pub last_checkpoint: Option<CheckpointInfo>,
    pub at_risk: Option<Risk>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Time>,
}

/// The states of all of a job's tasks, as stretches of indices in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskGrid {
    pub stretches: Vec<Stretch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stretch {
    pub first: u32,
    pub count: u32,
    pub state: JobState,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TaskQuery {
    pub state: Option<JobState>,
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TaskChoice {
    /// One index of an array.
    pub task: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TaskPageQuery {
    /// One index of an array.
    pub task: Option<u32>,
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct RerunQuery {
    /// Only the tasks that have failed. They keep their indices.
    pub failed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct MigrateQuery {
    /// One index of an array.
    pub task: Option<u32>,
    /// The size to move to.
    pub cpus: Option<f64>,
    pub memory: Option<Size>,
    /// The type to move to. It replaces the job's `instance_types`.
    pub instance_type: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct OfferingQuery {
    /// Only the cheapest offering of each instance type.
    #[serde(default)]
    pub each_type_once: bool,
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// Null for none.
    pub usd: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub set_at: Time,
}

/// There is no `Debug`, so that none is logged.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    pub value: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CordonRequest {
    /// Also move its tasks away, each as soon as another host has room.
    pub drain: bool,
    pub reason: Option<String>,
}

/// One stay of a task on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AttemptSummary {
    pub task: u32,
    pub generation: u32,
    pub host_id: HostId,
    /// The number of the checkpoint that it restored.
    pub restored_from: Option<u32>,
    #[schema(value_type = String, format = DateTime)]
    pub assigned_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub running_at: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this as `cursor` for the next page. Null on the last.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct JobQuery {
    pub state: Option<JobState>,
    /// Only jobs that have not ended, or only those that have.
    pub active: Option<bool>,
    /// Text in the job's id, name, tags or command, in any letter case.
    pub search: Option<String>,
    pub user: Option<String>,
    pub tag: Option<String>,
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct HostQuery {
    /// Include hosts that are gone.
    #[serde(default)]
    pub all: bool,
    pub pool: Option<String>,
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    pub task: u32,
    pub stream: Stream,
    pub offset: u64,
    /// The most bytes to return. No reply has more than 2 MiB.
    pub limit: Option<u32>,
    /// From the last reply's `afloat-log-generation`. After a rollback, the reply then starts where the log went back to.
    pub generation: Option<u32>,
    /// Wait up to 20 seconds for more.
    pub wait: bool,
    /// Read the output that rollbacks superseded, in the order it was written.
    pub superseded: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct LogChoice {
    pub task: u32,
    pub stream: Stream,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct LogSearch {
    pub task: u32,
    pub stream: Stream,
    /// Plain text of 1 to 200 bytes, found in any letter case.
    pub text: String,
    /// From 1 to 1000; 100 by default.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LogMatch {
    /// Where `line` begins in the log.
    pub offset: u64,
    /// The line, or the part of a long one around the text.
    pub line: String,
}

/// What a client needs to know of the deployment before it submits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ServiceInfo {
    pub version: String,
    /// `local` or `aws`.
    pub cloud: String,
    pub stores: Vec<StoreKind>,
    pub architectures: Vec<Architecture>,
    /// What a job gets where it says nothing.
    pub defaults: JobSpec,
    pub expected_notice_seconds: f64,
}

/// An RFC 9457 problem document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// The field of the request at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Problem {
    pub fn new(status: u16, title: &str, detail: String) -> Self {
        Self { kind: "about:blank".into(), title: title.into(), status, detail, field: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ServiceStatus {
    pub version: String,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    pub detail: String,
}

impl Check {
    pub fn new(name: &str, result: Result<String, String>) -> Self {
        Self { name: name.to_owned(), ok: result.is_ok(), detail: result.unwrap_or_else(|fault| fault) }
    }

    /// As JSON, or with a line for each.
    pub fn report(checks: &[Self], json: bool) -> String {
        if json {
            return format!("{:#}", serde_json::json!(checks));
        }
        checks.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    }
}

impl std::fmt::Display for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:<6} {}: {}", if self.ok { "ok" } else { "FAILED" }, self.name, self.detail)
    }
}

/// A user's request for a checkpoint, and what came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckpointRequest {
    pub number: u32,
    pub done: bool,
    /// Durable, and taken after the request was made.
    pub checkpoint: Option<CheckpointInfo>,
    pub error: Option<String>,
}

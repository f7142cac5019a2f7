//! What opcenter and the agent say to each other. Orders are complete and facts are numbered, so both can be repeated.

use std::{
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    checkpoint::{CheckpointId, CheckpointInfo, CheckpointKey, Forecast, OutputPosition, Stream},
    gpu::{Gpu, GpuUse},
    group::RankOrder,
    hook::Hooks,
    ids::{HostId, JobId, TaskId},
    placement::{Architecture, Pool, Resources},
    service::Call,
    sizing::{Leeway, TaskSize},
    spec::JobSpec,
    units::{Size, Span},
};

pub const PROTOCOL_VERSION: u32 = 1;
/// A helper that fails this often in a row is given up on, and its host with it.
pub const HELPER_TRIES: u32 = 3;
pub const MAX_OUTPUT_CHUNK: usize = 1 << 20;

/// Tasks' addresses come from the range set aside for carriers, which private networks seldom use.
pub const TASK_NETWORK: &str = "100.64.0.0/10";
pub const TASK_GATEWAY: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 1);

/// Where a host passes its tasks' requests on to opcenter. Only root can listen on so low a port.
pub const RELAY: SocketAddrV4 = SocketAddrV4::new(TASK_GATEWAY, 707);
/// What a job sends to the relay in place of a token. It is no secret: the relay knows a task by its address.
pub const JOB_TOKEN: &str = "job";
/// With a host's credential, it says that the request comes from this task.
pub const TASK_HEADER: &str = "afloat-task";

/// A task keeps one address for life, because its sockets come back bound to it.
pub fn task_address(serial: u64) -> Ipv4Addr {
    Ipv4Addr::from(TASK_GATEWAY.to_bits() + 1 + (serial % ((1 << 22) - 3)) as u32)
}

/// On a host with several tasks, an agent lets changes gather a little, so that one message carries them all.
pub fn gathering(attempts: usize) -> Duration {
    Duration::from_millis(if attempts > 1 { 120 } else { 0 })
}

/// The agent's settings, which the provider writes into the instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BootConfig {
    /// One address, or those of several replicas with commas between them.
    pub opcenter_url: String,
    /// In PEM: the only authority to trust for opcenter. None leaves that to the system.
    pub opcenter_authority: Option<String>,
    pub host_id: HostId,
    pub join_token: String,
    /// There is no default: only the provider knows it. A joined machine has none.
    pub metadata_url: Option<String>,
    pub metadata_poll: Span,
    pub state_dir: PathBuf,
    /// Jobs' cgroups go below this one.
    pub cgroup: String,
    /// Folders that jobs must not see, even where they lie in a system folder.
    pub hidden_paths: Vec<PathBuf>,
    /// A restore reads no page until a connection to this address closes. The local cloud uses it to time reclaims.
    pub restore_gate: Option<SocketAddr>,
    /// The UUIDs of the only GPUs to use. None for all.
    pub gpus: Option<Vec<String>>,
}

/// A user's machine asks to be a host of a pool. It then registers like any other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub pool_token: String,
    pub name: String,
    pub architecture: Architecture,
    pub capacity: Resources,
    /// One of its GPUs.
    pub gpu: Option<Gpu>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admittance {
    pub host_id: HostId,
    pub join_token: String,
    pub pool: String,
    /// As in [`BootConfig`].
    pub hidden_paths: Vec<PathBuf>,
}

/// The answer to a report.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// When the next is due, if there is nothing to tell before.
    pub next: Span,
    /// For how long after sending the report a joined machine may run tasks.
    pub lease: Option<Span>,
}

/// Lines from one of the agent's own logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLines {
    /// None for the log of the agent as a whole.
    pub task_id: Option<TaskId>,
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub protocol: u32,
    pub agent_version: String,
    pub host_id: HostId,
    pub instance_id: String,
    /// What the cloud picked, in case its own reply is lost.
    pub pool: Option<Pool>,
    #[serde(default)]
    pub cpu_features: Vec<String>,
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    /// At which other hosts reach it.
    pub address: Option<Ipv4Addr>,
    pub join_token: String,
    /// Chosen by the agent, so that registering again after a lost reply is harmless.
    pub credential: String,
    /// Why this host cannot run jobs, if it cannot.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub version: u64,
    /// opcenter may have heard what the agent has missed.
    pub cloud: CloudSignals,
    pub attempts: Vec<AttemptOrder>,
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    pub task_id: TaskId,
    pub generation: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptOrder {
    pub id: AttemptId,
    pub job_id: JobId,
    /// With the task's own command and size.
    pub spec: JobSpec,
    pub leeway: Leeway,
    /// The memory that it will have on its next host.
    pub next_memory: Size,
    pub data_rules: DataRules,
    /// In an array, or a rank's number.
    pub index: Option<u32>,
    /// For a rank, along with `begin`.
    pub rank: Option<RankOrder>,
    pub pool_hooks: Option<Hooks>,
    /// The task's own address, the same on every host.
    pub address: Ipv4Addr,
    pub store: StoreLocation,
    /// The deployment's id, with which its `shared` store is marked.
    pub deployment: String,
    pub checkpoint_key: CheckpointKey,
    /// The generation that may have stored something that it could not report.
    pub search_generation: Option<u32>,
    /// None until opcenter has heard what the search found.
    pub begin: Option<Begin>,
    pub directive: Directive,
    /// Why the task is being suspended, if it is.
    pub suspension: Option<Suspension>,
    /// The number of the newest request for a checkpoint, or zero if all are answered.
    pub checkpoint_request: u32,
    /// Of the checkpoints numbered up to `newest_checkpoint`, these stay and the agent deletes the rest.
    pub keep: Vec<CheckpointId>,
    pub newest_checkpoint: u32,
    pub expected_notice: Span,
    pub gpu_call_timeout: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Suspension {
    /// It is called off unless its checkpoint is proven.
    Chosen,
    OverBudget,
}

/// Where an admin lets jobs get their data and images.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataRules {
    /// The first is the default. With none, that is the `s3` store's, or else AWS's.
    pub s3_endpoints: Vec<String>,
    /// For places that name none. By default that of the `s3` store.
    pub s3_region: Option<String>,
    /// As `host:port`. They are used without checking a certificate, or over plain HTTP.
    pub insecure_registries: Vec<String>,
    /// Folders that every host has, such as NFS mounts, and that jobs may mount all or part of.
    pub readable_paths: Vec<PathBuf>,
    pub writable_paths: Vec<PathBuf>,
}

impl DataRules {
    pub fn allows(&self, path: &Path, writable: bool) -> bool {
        let readable = self.readable_paths.iter().filter(|_| !writable);
        self.writable_paths.iter().chain(readable).any(|allowed| path.starts_with(allowed))
    }

    /// None for AWS's own.
    pub fn endpoint_of<'a>(&'a self, place: &'a crate::spec::S3Place) -> Option<&'a str> {
        place.endpoint.as_ref().or(self.s3_endpoints.first()).map(String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum StoreLocation {
    /// `device` is a path, or else the serial number of an NVMe disk.
    Volume {
        device: String,
        format: bool,
    },
    Shared {
        path: PathBuf,
    },
    S3(S3Location),
}

/// An agent gets [`StoreKeys`] from opcenter, or else takes credentials from its environment or AWS profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct S3Location {
    pub bucket: String,
    #[serde(default)]
    pub prefix: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl S3Location {
    /// What the keys of the task's objects begin with. It ends with a slash.
    pub fn prefix_of(&self, task: &TaskId) -> String {
        let parts = [self.prefix.trim_matches('/'), task.as_str()];
        parts.iter().filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum Begin {
    Fresh,
    /// `eager` loads all memory before the job runs: slower, and with less that can go wrong.
    Restore {
        checkpoint: CheckpointId,
        eager: bool,
    },
    /// The job has ended; only the output that this generation stored with its result is still to be sent.
    Deliver {
        generation: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Directive {
    Run,
    /// Take a last checkpoint and never run past it. If it fails, run on.
    Park,
    Stop,
}

/// Temporary credentials for one task's part of the `s3` store. There is no `Debug`, so that none is logged.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoreKeys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: String,
    pub expires_at: Time,
}

/// What the cloud has said of one instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CloudSignals {
    pub reclaim_at: Option<Time>,
    pub rebalance_recommended: bool,
    /// The instance will be rebooted, stopped or retired then.
    pub maintenance_at: Option<Time>,
}

impl CloudSignals {
    /// A signal once given is never taken back, and the earliest time stands. So repeats, in any order, change nothing.
    pub fn merge(self, other: Self) -> Self {
        let earliest = |a: Option<Time>, b| a.into_iter().chain(b).min();
        Self {
            reclaim_at: earliest(self.reclaim_at, other.reclaim_at),
            rebalance_recommended: self.rebalance_recommended || other.rebalance_recommended,
            maintenance_at: earliest(self.maintenance_at, other.maintenance_at),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub cloud: CloudSignals,
    pub journals: Vec<Journal>,
    #[serde(default)]
    pub usage: Vec<UsageSample>,
    #[serde(default)]
    pub logs: Vec<LogLines>,
}

/// One job's use of its host since the sample before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageSample {
    pub attempt: AttemptId,
    pub at: Time,
    pub cpus: f64,
    pub memory_bytes: u64,
    pub gpu: Option<GpuUse>,
}

/// The entries of one attempt's journal that opcenter has not acknowledged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub attempt: AttemptId,
    /// How many facts came before these.
    pub skipped: usize,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
pub enum Fact {
    /// The store is open, and this is what the search found.
    Prepared {
        checkpoints: Vec<CheckpointInfo>,
        result: Option<Exit>,
    },
    Started,
    /// The job runs again, while its memory still loads.
    Resumed {
        seconds: f64,
    },
    Restored {
        seconds: f64,
    },
    Checkpointed {
        info: CheckpointInfo,
        request: u32,
    },
    CheckpointFailed {
        cause: String,
        request: u32,
        was_final: bool,
    },
    /// A trial restore of the checkpoint has ended.
    Tried {
        number: u32,
        failure: Option<String>,
    },
    /// Something that checkpoints need has stopped answering. None once it answers again.
    Stalled {
        cause: Option<String>,
    },
    Risk {
        forecast: Option<Forecast>,
    },
    Warning {
        message: String,
    },
    /// The job should have another size. If it `is_held`, it goes into its last checkpoint without being told.
    Resize {
        size: TaskSize,
        cause: String,
        is_held: bool,
    },
    Idle,
    /// No checkpoint will succeed for as long as this holds.
    Uncapturable {
        cause: String,
    },
    /// A cooperative job has exited to save its state, and runs again on the same host.
    StartedAgain,
    /// A rank is due for a checkpoint, which it can take only together with the others.
    WantsCut,
    /// Nothing leaves the rank until this hold has ended, and its helpers are ready.
    Held {
        hold: u32,
    },
    HelperFailed {
        cause: String,
        is_last: bool,
    },
    StoringOutputs,
    EpilogFailed {
        cause: String,
        on_host: bool,
    },
    Exited {
        exit: Exit,
        stored: bool,
    },
    /// No process of the job is left and the store is closed. Always the last fact.
    Stopped {
        failure: Option<Failure>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub code: i32,
    /// What went wrong, where the agent knows more than the code: "ran out of memory …".
    pub cause: Option<String>,
    pub output: OutputPosition,
    /// By its host's clock.
    pub at: Option<Time>,
}

impl Exit {
    pub fn is_failure(&self) -> bool {
        self.code != 0 || self.cause.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The checkpoint's data is missing or wrong.
    Damaged,
    /// The checkpoint needs something that this kind of machine lacks.
    Incompatible,
    /// The store did not answer, which says nothing about the checkpoint.
    StoreUnavailable,
    /// The host got a notice before the job ran or finished restoring.
    Noticed,
    /// The host or its agent is at fault, which says nothing about the job or its checkpoint.
    Host,
    /// A joined machine's lease ran out, and its watchdog stopped the job.
    Fenced,
    /// An input could not be fetched, so the job has not begun.
    Input,
    Output,
    /// It took memory too fast to be held, and was killed below its ceiling.
    Outgrown,
    /// A cooperative job has exited after a save, and goes back to it so that its log has no line twice.
    QuitAfterSave,
    /// A file that the job has open on a mount is another one now.
    FileReplaced,
    PrologOnHost,
    PrologInSandbox,
    /// It has not become ready, so the rank has not gone on.
    Helper,
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputChunk {
    pub task_id: TaskId,
    pub generation: u32,
    pub stream: Stream,
    pub offset: u64,
}

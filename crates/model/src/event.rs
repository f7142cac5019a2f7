//! The job's timeline: one append-only log for the command line and the API.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{Time, ids::HostId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Fatal,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Fatal => "fatal",
        }
    }
}

macro_rules! kinds {
    ($($variant:ident = $name:literal, $severity:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($variant),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn severity(self) -> Severity {
                match self { $(Self::$variant => Severity::$severity),* }
            }
        }
    };
}

kinds! {
    JobSubmitted = "job.submitted", Info;
    JobHeld = "job.held", Info;
    JobSuspended = "job.suspended", Info;
    JobSucceeded = "job.succeeded", Info;
    JobFailed = "job.failed", Info;
    JobCancelled = "job.cancelled", Info;
    CancelRequested = "cancel.requested", Info;
    SuspendRequested = "suspend.requested", Info;
    ResumeRequested = "resume.requested", Info;
    MigrateRequested = "migrate.requested", Info;
    CheckpointRequested = "checkpoint.requested", Info;
    BudgetReached = "budget.reached", Warning;
    BudgetChanged = "budget.changed", Info;
    MarketChanged = "market.changed", Info;
    ResizeRequested = "resize.requested", Info;
    JobIdle = "job.idle", Info;
    ShellOpened = "shell.opened", Info;
    OutputsStoring = "outputs.storing", Info;
    CapacityUnavailable = "capacity.unavailable", Warning;
    HostLaunched = "host.launched", Info;
    HostAssigned = "host.assigned", Info;
    HostLeft = "host.left", Info;
    HostReady = "host.ready", Info;
    HostDraining = "host.draining", Info;
    HostUnfit = "host.unfit", Warning;
    HostLost = "host.lost", Warning;
    HostTerminated = "host.terminated", Info;
    NoticeReceived = "notice.received", Warning;
    RebalanceReceived = "rebalance.received", Info;
    MaintenanceScheduled = "maintenance.scheduled", Warning;
    VolumeMoving = "volume.moving", Warning;
    VolumeAttached = "volume.attached", Info;
    VolumeDetached = "volume.detached", Info;
    VolumeForced = "volume.forced", Warning;
    VolumeLost = "volume.lost", Warning;
    TaskStarted = "task.started", Info;
    TaskExited = "task.exited", Info;
    TaskRetried = "task.retried", Warning;
    TaskRestarted = "task.restarted", Info;
    TaskEnded = "task.ended", Info;
    PrologFailed = "prolog.failed", Warning;
    EpilogFailed = "epilog.failed", Warning;
    TaskFailed = "task.failed", Fatal;
    TaskWarning = "task.warning", Warning;
    AttemptFailed = "attempt.failed", Warning;
    CheckpointCommitted = "checkpoint.committed", Info;
    CheckpointFailed = "checkpoint.failed", Warning;
    CheckpointProven = "checkpoint.proven", Info;
    CheckpointUnrestorable = "checkpoint.unrestorable", Warning;
    CheckpointAbandoned = "checkpoint.abandoned", Warning;
    RiskRaised = "risk.raised", Warning;
    RiskCleared = "risk.cleared", Info;
    RestoreStarted = "restore.started", Info;
    RestoreResumed = "restore.resumed", Info;
    RestoreInterrupted = "restore.interrupted", Warning;
    RestoreFailed = "restore.failed", Warning;
    RestoreFinished = "restore.finished", Info;
    RestartStarted = "restart.started", Info;
    RestartInterrupted = "restart.interrupted", Warning;
    RestartFailed = "restart.failed", Warning;
    RestartFinished = "restart.finished", Info;
    CutCommitted = "cut.committed", Info;
    CutFailed = "cut.failed", Warning;
    RanksRolledBack = "ranks.rolled_back", Warning;
    RanksRestarting = "ranks.restarting", Info;
    HelperFailed = "helper.failed", Warning;
    WorkLost = "work.lost", Warning;
}

/// An event before opcenter has numbered it.
#[derive(Clone, Debug, PartialEq)]
pub struct NewEvent {
    pub kind: Kind,
    pub message: String,
    pub host_id: Option<HostId>,
    pub actor: Option<String>,
    pub data: Map<String, Value>,
}

impl NewEvent {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), host_id: None, actor: None, data: Map::new() }
    }

    pub fn on(&mut self, host: &HostId) -> &mut Self {
        self.host_id = Some(host.clone());
        self
    }

    pub fn by(&mut self, user: &str) -> &mut Self {
        self.actor = Some(user.to_owned());
        self
    }

    pub fn with_time(&mut self, key: &str, time: Time) -> &mut Self {
        self.with(key, serde_json::json!(time))
    }

    pub fn with(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.data.insert(key.to_owned(), value.into());
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Counts from 1 within the job, without gaps.
    pub seq: u64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    /// Such as `notice.received`. Later versions may add kinds.
    pub kind: String,
    pub severity: Severity,
    pub message: String,
    pub task: Option<u32>,
    pub host_id: Option<HostId>,
    /// The user who asked for it. Null for what Afloat or the cloud did.
    pub actor: Option<String>,
    /// The figures behind the message.
    #[schema(value_type = Object)]
    pub data: Map<String, Value>,
}

impl Event {
    pub fn number(&self, key: &str) -> f64 {
        self.data.get(key).and_then(Value::as_f64).unwrap_or_default()
    }

    pub fn text(&self, key: &str) -> &str {
        self.data.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn time(&self, key: &str) -> Option<Time> {
        self.text(key).parse().ok()
    }
}

//! The stored form of a task and its attempts. A field added after a release needs `#[serde(default)]`.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::risk::RiskKind;
use crate::{
    Time,
    api::{CheckpointRequest, Risk},
    checkpoint::{CheckpointInfo, OutputPosition},
    ids::{HostId, JobId, TaskId, VolumeId},
    placement::{Affinity, Experience},
    protocol::{Begin, Directive},
    sizing::TaskSize,
    units::{Size, Span},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    #[default]
    Queued,
    Provisioning,
    Starting,
    Running,
    Floating,
    Suspended,
    Finishing,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub const ACTIVE: [Self; 7] = [
        Self::Queued,
        Self::Provisioning,
        Self::Starting,
        Self::Running,
        Self::Floating,
        Self::Suspended,
        Self::Finishing,
    ];

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for JobState {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(&text.to_lowercase()))
    }
}

/// What the user wants, apart from what is happening.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    #[default]
    Run,
    Suspend,
    Cancel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub job_id: JobId,
    pub index: u32,
    /// It has had its turn, and counts against every limit. This is stored beside the record, where admission sets it.
    #[serde(skip)]
    pub admitted: bool,
    pub intent: Intent,
    pub orders_heard: u32,
    pub migrate_requested: bool,
    /// What its next host must give it. None for the spec's.
    pub size: Option<TaskSize>,
    pub has_shrunk: bool,
    pub regrowths: u32,
    /// It was suspended for being idle, so a request wakes it.
    pub is_dozing: bool,
    pub first_admitted_at: Option<Time>,
    /// What its timeline has said last.
    pub is_on_demand: bool,
    /// It is on its way from on-demand to spot.
    pub returns_to_spot: bool,
    pub spot_tried_at: Option<Time>,
    pub checkpoint_requests: CheckpointRequests,

    pub state: JobState,
    pub reason: Option<String>,
    pub deadline: Option<Time>,
    pub at_risk: Option<Risk>,
    /// Decided as soon as it is known; the state follows after clean-up.
    pub outcome: Option<Outcome>,
    /// Output that was stored with the result and is not known to have reached opcenter.
    pub undelivered: Option<Undelivered>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,

    /// That of the live attempt, or of the next. It rises whenever an attempt ends.
    pub generation: u32,
    /// The last generation that was told to run the job, and so the only one that can have unreported work.
    pub last_begun: Option<u32>,
    /// What the host of `last_begun` has. It binds the task once the job has run there for good.
    pub begun_on: Option<Affinity>,
    pub newest_checkpoint: u32,
    /// What the task is charged for in an `s3` or `shared` store, and since when.
    pub stored: Option<(Time, Size)>,
    /// What an on-demand instance for the job, with its disk, cost when the job was first placed.
    pub baseline_usd_per_hour: Option<f64>,
    /// How far the job had got when it last ran.
    pub run_seconds: f64,
    pub lost_work_seconds: f64,
    /// The job is on its way to another instance, not on its first start or a resume.
    pub floating: bool,
    pub floats: u32,
    /// When the job last stopped running, until it runs again.
    pub down_since: Option<Time>,
    /// Failures of any kind since the job was last restored or checkpointed. They lengthen the pause before the next try.
    pub failed_attempts: u32,
    /// Failures that the job itself may have caused, since its last checkpoint.
    pub own_failures: u32,
    pub retries: u32,
    /// It has failed and is to start over, so what it has stored no longer counts.
    pub starts_over: bool,
    /// What the hooks of its pool can add to one step of an attempt.
    pub pool_hook_time: Span,
    pub checkpoint_failed_at: Option<Time>,
    pub not_before: Option<Backoff>,
    pub short_of_capacity_since: Option<Time>,
    pub experience: Experience,

    pub tenancies: Vec<Tenancy>,
    /// The host that the next attempt will use.
    pub next_host: Option<HostId>,
    pub volume_id: Option<VolumeId>,
    pub volume_announced: VolumeAnnounced,

    /// As a rank it has exited, which counts only once the others no longer need it.
    pub awaits_ranks: bool,
    /// Its group knew of that wish when this many cuts had failed.
    pub asked_to_suspend: bool,
    pub failed_cuts_seen: u32,
}

impl Task {
    pub fn new(job_id: JobId, index: u32) -> Self {
        Self {
            id: job_id.task(index),
            job_id,
            index,
            admitted: false,
            intent: Intent::Run,
            orders_heard: 0,
            migrate_requested: false,
            size: None,
            has_shrunk: false,
            regrowths: 0,
            is_dozing: false,
            first_admitted_at: None,
            is_on_demand: false,
            returns_to_spot: false,
            spot_tried_at: None,
            checkpoint_requests: CheckpointRequests::default(),
            state: JobState::Queued,
            reason: Some("Waiting for its turn.".into()),
            deadline: None,
            at_risk: None,
            outcome: None,
            undelivered: None,
            started_at: None,
            ended_at: None,
            generation: 1,
            last_begun: None,
            begun_on: None,
            newest_checkpoint: 0,
            stored: None,
            baseline_usd_per_hour: None,
            run_seconds: 0.0,
            lost_work_seconds: 0.0,
            floating: false,
            floats: 0,
            down_since: None,
            failed_attempts: 0,
            own_failures: 0,
            retries: 0,
            starts_over: false,
            pool_hook_time: Span::default(),
            checkpoint_failed_at: None,
            not_before: None,
            short_of_capacity_since: None,
            experience: Experience::default(),
            tenancies: Vec::new(),
            next_host: None,
            volume_id: None,
            volume_announced: VolumeAnnounced::default(),
            awaits_ranks: false,
            asked_to_suspend: false,
            failed_cuts_seen: 0,
        }
    }

    /// One that has no record, because nothing has happened to it but perhaps an end together with the rest of its job.
    pub fn untouched(job_id: JobId, index: u32, state: JobState) -> Self {
        let task = Self::new(job_id, index);
        if state.is_final() { Self { state, reason: Some("It never started.".into()), ..task } } else { task }
    }

    pub fn is_waiting(&self) -> bool {
        !self.admitted && self.state == JobState::Queued
    }

    /// The generation whose stored work the next attempt carries on from.
    pub(super) fn resumable(&self) -> Option<u32> {
        self.last_begun.filter(|_| !self.starts_over)
    }

    pub(super) fn wants_host(&self) -> bool {
        match self.outcome {
            Some(_) => self.undelivered.is_some() && self.intent != Intent::Cancel,
            None => self.intent == Intent::Run && !self.awaits_ranks,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckpointRequests {
    pub made: u32,
    pub answered: u32,
    /// The checkpoint that answered last, or why there was none.
    pub last_answer: Option<Result<CheckpointInfo, String>>,
}

impl CheckpointRequests {
    pub fn pending(&self) -> u32 {
        if self.made > self.answered { self.made } else { 0 }
    }

    /// One checkpoint answers every request made before it.
    pub(super) fn answer(&mut self, up_to: u32, answer: Result<CheckpointInfo, String>) {
        if up_to > self.answered {
            (self.answered, self.last_answer) = (up_to, Some(answer));
        }
    }

    /// None if no such request was made.
    pub fn answer_to(&self, number: u32) -> Option<CheckpointRequest> {
        let answer = self.last_answer.clone().filter(|_| number <= self.answered);
        let (checkpoint, error) = (answer.clone().and_then(Result::ok), answer.clone().and_then(Result::err));
        (1..=self.made).contains(&number).then_some(CheckpointRequest {
            number,
            done: answer.is_some(),
            checkpoint,
            error,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub state: JobState,
    pub exit_code: Option<i32>,
    pub reason: String,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undelivered {
    /// The generation whose stored result holds it. None if the result could not be stored.
    pub generation: Option<u32>,
    pub end: OutputPosition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    pub until: Time,
    pub cause: String,
}

/// The task's use of a host, and which of the host's changes its timeline already has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenancy {
    pub host_id: HostId,
    pub since: Time,
    pub size: TaskSize,
    /// The job has run there.
    pub used: bool,
    pub announced: Vec<HostNews>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostNews {
    Launched,
    Ready,
    Rebalance,
    Drain,
    Maintenance,
    Notice,
    Fault,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VolumeAnnounced {
    pub attached_to: Option<HostId>,
    pub forced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptPhase {
    Preparing,
    Starting,
    Restoring,
    Running,
    /// The job has ended or is parked; the agent has yet to confirm that nothing is left.
    Closing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub generation: u32,
    pub host_id: HostId,
    /// Where the volume is on the host, when the store is one.
    pub device: Option<String>,
    pub size: TaskSize,
    /// Its program has exited, and its outputs are on their way.
    pub is_storing: bool,
    pub phase: AttemptPhase,
    pub search_generation: Option<u32>,
    pub is_prepared: bool,
    pub begin: Option<Begin>,
    /// For a rank that has begun.
    pub rank: Option<crate::group::RankOrder>,
    /// The last hold that its keeper has confirmed.
    pub held_in: Option<u32>,
    /// The running time of the checkpoint that it has not run past.
    pub rests_at: Option<f64>,
    /// Where in the job's output this attempt took over.
    pub output_start: Option<OutputPosition>,
    /// How much output had arrived, when that last put off its deadline.
    pub output_seen: OutputPosition,
    pub directive: Directive,
    /// When the phase or the directive last changed.
    pub since: Time,
    pub facts_read: usize,
    #[serde(default)]
    pub risks: BTreeMap<RiskKind, Risk>,
    pub assigned_at: Time,
    pub running_at: Option<Time>,
    pub ran_until: Option<Time>,
    pub ended_at: Option<Time>,
}

impl Attempt {
    pub fn restores(&self) -> Option<u32> {
        match self.begin {
            Some(Begin::Restore { checkpoint, .. }) => Some(checkpoint.number),
            _ => None,
        }
    }
}

//! The deadlines and budgets that an operator can set.

use serde::{Deserialize, Serialize};

use crate::{lenient::plain_value, units::Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// From launch until the agent registers.
    pub boot_timeout: Span,
    /// Silence after which a host is terminated.
    pub heartbeat_timeout: Span,
    pub attach_timeout: Span,
    /// After this a detach is forced.
    pub detach_timeout: Span,
    /// For an agent to prepare, start or stop a job, beyond the job's own grace.
    pub agent_timeout: Span,
    /// How long a job that has ended waits for the cloud to clean up before it is final anyway.
    pub cleanup_timeout: Span,
    /// How long a pool without capacity is left alone.
    pub capacity_cooldown: Span,
    /// How long a job waits for capacity in its volume's zone before the volume is moved out of it.
    pub zone_patience: Span,
    /// How long a `spot-first` job waits for spot before it takes on-demand.
    pub spot_patience: Span,
    /// How often such a job on on-demand looks for spot again.
    pub spot_retry: Span,
    /// The most that a move is expected to take, from asking for an instance until the job runs. Deadlines rest on it.
    pub changeover: Span,
    /// The notice that checkpoints must fit in.
    pub expected_notice: Span,
    /// For one call to a GPU driver. One that copies memory gets more, by its size.
    pub gpu_call_timeout: Span,
    /// How long ranks are held for one that is away, before all go back to their last cut. It must stay below TCP's timeout.
    pub hold_limit: Span,
    /// How long ranks keep their instances while another rank finds none, and how long they then go without.
    pub gather_patience: Span,
    #[serde(deserialize_with = "plain_value")]
    pub keep_checkpoints: usize,
    /// Hosts that try one checkpoint before the one before it is used.
    #[serde(deserialize_with = "plain_value")]
    pub restore_tries: u32,
    /// Failed attempts in a row, without a new checkpoint, before the job fails.
    #[serde(deserialize_with = "plain_value")]
    pub attempt_tries: u32,
    /// The most tasks of one job at once, unless the job says otherwise.
    #[serde(deserialize_with = "plain_value")]
    pub max_parallel: u32,
    /// The most tasks of one user at once, unless an admin has set another limit for them.
    #[serde(deserialize_with = "plain_value")]
    pub max_tasks_per_user: u32,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            boot_timeout: Span::seconds(600),
            heartbeat_timeout: Span::seconds(60),
            attach_timeout: Span::seconds(300),
            detach_timeout: Span::seconds(600),
            agent_timeout: Span::seconds(300),
            cleanup_timeout: Span::seconds(60),
            capacity_cooldown: Span::seconds(3),
            zone_patience: Span::seconds(120),
            spot_patience: Span::seconds(120),
            spot_retry: Span::seconds(600),
            changeover: Span::seconds(600),
            expected_notice: Span::seconds(120),
            gpu_call_timeout: Span::seconds(60),
            hold_limit: Span::seconds(900),
            gather_patience: Span::seconds(300),
            keep_checkpoints: 3,
            restore_tries: 2,
            attempt_tries: 3,
            max_parallel: 64,
            max_tasks_per_user: 1000,
        }
    }
}

impl Policy {
    pub fn validate(&self) -> Result<(), String> {
        let waits = [
            ("boot_timeout", self.boot_timeout),
            ("heartbeat_timeout", self.heartbeat_timeout),
            ("attach_timeout", self.attach_timeout),
            ("detach_timeout", self.detach_timeout),
            ("agent_timeout", self.agent_timeout),
            ("cleanup_timeout", self.cleanup_timeout),
            ("capacity_cooldown", self.capacity_cooldown),
            ("zone_patience", self.zone_patience),
            ("spot_patience", self.spot_patience),
            ("spot_retry", self.spot_retry),
            ("changeover", self.changeover),
            ("expected_notice", self.expected_notice),
            ("gpu_call_timeout", self.gpu_call_timeout),
            ("hold_limit", self.hold_limit),
            ("gather_patience", self.gather_patience),
        ];
        let counts = [
            ("keep_checkpoints", self.keep_checkpoints),
            ("restore_tries", self.restore_tries as usize),
            ("attempt_tries", self.attempt_tries as usize),
            ("max_parallel", self.max_parallel as usize),
            ("max_tasks_per_user", self.max_tasks_per_user as usize),
        ];
        if let Some((key, _)) = waits.iter().find(|(_, wait)| *wait < Span::seconds(1)) {
            return Err(format!("policy.{key}: must be at least 1s"));
        }
        match counts.iter().find(|(_, count)| *count == 0) {
            Some((key, _)) => Err(format!("policy.{key}: must be at least 1")),
            None => Ok(()),
        }
    }
}

/// The time as a decision sees it.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: crate::Time,
    /// When opcenter's last outage ended.
    pub awake_since: crate::Time,
}

impl Clock {
    /// A deadline for someone else to meet. It starts over after an outage of ours, during which nobody could answer.
    pub fn deadline(self, since: crate::Time, allowance: Span) -> crate::Time {
        since.max(self.awake_since) + allowance
    }
}

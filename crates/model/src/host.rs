//! One rented instance, from the intent to rent it until the cloud confirms that it is gone.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Time,
    ids::{HostId, TaskId},
    placement::Offering,
    policy::{Clock, Policy},
    protocol::Report,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Requested,
    Booting,
    Ready,
    Terminating,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub id: HostId,
    pub rented_for: TaskId,
    pub offering: Offering,
    pub instance_id: Option<String>,
    pub requested_at: Time,
    pub launched_at: Option<Time>,
    pub ready_at: Option<Time>,
    pub last_heartbeat: Option<Time>,
    /// When the cloud will take the instance back.
    pub reclaim_at: Option<Time>,
    pub rebalance_recommended: bool,
    pub release: Option<Release>,
    pub end: Option<HostEnd>,
    /// Why the last cloud call failed.
    pub cloud_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub at: Time,
    /// What was wrong with the host. None when it is merely no longer needed.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostEnd {
    pub at: Time,
    pub cause: EndCause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndCause {
    /// The cloud had no instance to give, for now.
    Unavailable(String),
    /// The cloud will not accept the request as it is.
    Refused(String),
    Terminated,
    Reclaimed,
    /// Gone without our asking or the cloud's saying why.
    Vanished,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HostCall {
    Launch,
    Terminate { instance_id: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum HostOutcome {
    Launched {
        instance_id: String,
    },
    Ended(EndCause),
    /// Accepted, and not done yet.
    Pending,
    /// Failed or unanswered: the same call is repeated.
    Unknown(String),
}

impl Host {
    pub fn request(id: HostId, rented_for: TaskId, offering: Offering, now: Time) -> Self {
        Self {
            id,
            rented_for,
            offering,
            instance_id: None,
            requested_at: now,
            launched_at: None,
            ready_at: None,
            last_heartbeat: None,
            reclaim_at: None,
            rebalance_recommended: false,
            release: None,
            end: None,
            cloud_error: None,
        }
    }

    pub fn state(&self) -> HostState {
        match self {
            Self { end: Some(_), .. } => HostState::Gone,
            Self { release: Some(_), .. } => HostState::Terminating,
            Self { ready_at: Some(_), .. } => HostState::Ready,
            Self { instance_id: Some(_), .. } => HostState::Booting,
            _ => HostState::Requested,
        }
    }

    /// Whether it is worth putting a task here.
    pub fn has_future(&self) -> bool {
        self.state() < HostState::Terminating && self.reclaim_at.is_none()
    }

    pub fn release(&mut self, fault: Option<String>, now: Time) {
        if self.state() < HostState::Terminating {
            self.release = Some(Release { at: now, fault });
        }
    }

    pub fn register(&mut self, instance_id: String, now: Time) {
        self.apply(HostOutcome::Launched { instance_id }, now);
        self.ready_at.get_or_insert(now);
        self.last_heartbeat = Some(now);
    }

    /// Takes in what the agent has learnt from the cloud. True if any of it is news.
    pub fn hear(&mut self, report: &Report) -> bool {
        let before = (self.reclaim_at, self.rebalance_recommended);
        self.reclaim_at = report.reclaim_at.or(self.reclaim_at);
        self.rebalance_recommended |= report.rebalance_recommended;
        before != (self.reclaim_at, self.rebalance_recommended)
    }

    /// When the host is given up on, unless it is heard from.
    pub fn deadline(&self, clock: Clock, policy: &Policy) -> Option<Time> {
        match self.state() {
            HostState::Booting => Some(clock.deadline(self.launched_at?, policy.boot_timeout)),
            HostState::Ready => Some(clock.deadline(self.last_heartbeat?, policy.heartbeat_timeout)),
            _ => None,
        }
    }

    /// The cloud call to make once this host has been committed.
    pub fn plan(&mut self, clock: Clock, policy: &Policy) -> Option<HostCall> {
        if self.deadline(clock, policy).is_some_and(|deadline| deadline <= clock.now) {
            let fault = match self.ready_at {
                None => format!("its agent did not register within {}", policy.boot_timeout),
                Some(_) => format!("it has been silent for {}", policy.heartbeat_timeout),
            };
            self.release(Some(fault), clock.now);
        }
        match (self.state(), self.instance_id.clone()) {
            (HostState::Gone, _) => None,
            // Also once released: only repeating the launch tells whether an earlier one made an instance.
            (_, None) => Some(HostCall::Launch),
            (HostState::Terminating, Some(instance_id)) => Some(HostCall::Terminate { instance_id }),
            _ => None,
        }
    }

    pub fn apply(&mut self, outcome: HostOutcome, now: Time) {
        if self.end.is_some() {
            return;
        }
        self.cloud_error = None;
        match outcome {
            HostOutcome::Launched { instance_id } => {
                self.instance_id.get_or_insert(instance_id);
                self.launched_at.get_or_insert(now);
            }
            // A repeated launch was refused after the first had already made the instance.
            HostOutcome::Ended(EndCause::Unavailable(_) | EndCause::Refused(_)) if self.instance_id.is_some() => {}
            HostOutcome::Ended(cause) => self.end = Some(HostEnd { at: now, cause }),
            HostOutcome::Pending => {}
            HostOutcome::Unknown(error) => self.cloud_error = Some(error),
        }
    }
}

//! A task's checkpoint volume. The task says where it wants it; the steps to get it there are decided here.

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    ids::{HostId, TaskId, VolumeId},
    policy::{Clock, Policy},
    spec::JobSpec,
    units::{GIB, Size},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub id: VolumeId,
    pub task_id: TaskId,
    pub zone: String,
    pub size: Size,
    pub cloud_id: Option<String>,
    pub created_at: Option<Time>,
    pub phase: VolumePhase,
    /// When the phase began.
    pub since: Time,
    pub wanted_on: Option<Target>,
    pub released: bool,
    /// Set before any data goes on it. Until then an agent may format it, and afterwards none may.
    pub formatted: bool,
    pub cloud_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub host_id: HostId,
    pub instance_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum VolumePhase {
    Creating,
    Available,
    Attaching { to: Target },
    Attached { to: Target, device: String },
    Detaching { from: Target, force: bool },
    Deleted,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VolumeCall {
    Create,
    Attach(Target),
    Detach { from: Target, force: bool },
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VolumeOutcome {
    Created {
        cloud_id: String,
    },
    Attached {
        to: Target,
        device: String,
    },
    Detached {
        from: Target,
    },
    Deleted,
    Pending,
    /// Nothing was done.
    Refused(String),
    Unknown(String),
}

impl Volume {
    pub fn request(id: VolumeId, task_id: TaskId, zone: String, spec: &JobSpec, keep: usize, now: Time) -> Self {
        // At worst no two checkpoints share a page: those kept, one being written, and what was copied ahead of it.
        let size = Size((spec.memory.0 + spec.disk.0) * (keep as u64 + 2) + spec.output_limit.0 + GIB);
        Self {
            id,
            task_id,
            zone,
            size,
            cloud_id: None,
            created_at: None,
            phase: VolumePhase::Creating,
            since: now,
            wanted_on: None,
            released: false,
            formatted: false,
            cloud_error: None,
        }
    }

    /// The host that has the volume, or is getting or giving it up.
    pub fn holder(&self) -> Option<&HostId> {
        match &self.phase {
            VolumePhase::Attaching { to } | VolumePhase::Attached { to, .. } => Some(&to.host_id),
            VolumePhase::Detaching { from, .. } => Some(&from.host_id),
            _ => None,
        }
    }

    pub fn device_on(&self, host: &HostId) -> Option<&str> {
        match &self.phase {
            VolumePhase::Attached { to, device } if to.host_id == *host => Some(device),
            _ => None,
        }
    }

    fn enter(&mut self, phase: VolumePhase, now: Time) {
        (self.phase, self.since) = (phase, now);
    }

    /// The cloud call to make once this volume has been committed.
    pub fn plan(&mut self, clock: Clock, policy: &Policy) -> Option<VolumeCall> {
        let wanted_on = self.wanted_on.clone().filter(|_| !self.released);
        match (self.phase.clone(), wanted_on) {
            (VolumePhase::Available, Some(to)) => self.enter(VolumePhase::Attaching { to }, clock.now),
            (VolumePhase::Attaching { to } | VolumePhase::Attached { to, .. }, wanted)
                if wanted.as_ref() != Some(&to) =>
            {
                self.enter(VolumePhase::Detaching { from: to, force: false }, clock.now);
            }
            (VolumePhase::Detaching { from, force: false }, _)
                if clock.deadline(self.since, policy.detach_timeout) <= clock.now =>
            {
                self.enter(VolumePhase::Detaching { from, force: true }, clock.now);
            }
            _ => {}
        }
        match self.phase.clone() {
            VolumePhase::Creating => Some(VolumeCall::Create),
            VolumePhase::Available => self.released.then_some(VolumeCall::Delete),
            VolumePhase::Attaching { to } => Some(VolumeCall::Attach(to)),
            VolumePhase::Detaching { from, force } => Some(VolumeCall::Detach { from, force }),
            VolumePhase::Attached { .. } | VolumePhase::Deleted => None,
        }
    }

    /// A late answer to a call that no longer matches the phase changes nothing.
    pub fn apply(&mut self, outcome: VolumeOutcome, now: Time) {
        self.cloud_error = None;
        match (outcome, &self.phase) {
            (VolumeOutcome::Created { cloud_id }, VolumePhase::Creating) => {
                (self.cloud_id, self.created_at) = (Some(cloud_id), Some(now));
                self.enter(VolumePhase::Available, now);
            }
            (VolumeOutcome::Attached { to, device }, VolumePhase::Attaching { to: expected }) if to == *expected => {
                self.enter(VolumePhase::Attached { to, device }, now);
            }
            (VolumeOutcome::Detached { from }, VolumePhase::Detaching { from: expected, .. }) if from == *expected => {
                self.enter(VolumePhase::Available, now);
            }
            (VolumeOutcome::Deleted, _) => self.enter(VolumePhase::Deleted, now),
            (VolumeOutcome::Refused(_), VolumePhase::Creating) if self.released => {
                self.enter(VolumePhase::Deleted, now)
            }
            (VolumeOutcome::Refused(error) | VolumeOutcome::Unknown(error), _) => self.cloud_error = Some(error),
            _ => {}
        }
    }
}

//! Gets the task a host and its volume, and gives it an attempt there.

use super::{Attempt, AttemptPhase, JobState, Step, Tenancy};
use crate::{
    Time,
    event::Kind,
    host::{Host, HostState},
    ids::{HostId, VolumeId},
    placement,
    protocol::Directive,
    spec::StoreKind,
    units::Span,
    volume::{Target, Volume, VolumePhase},
};

/// For a shortage that has no end in sight.
const PLACEMENT_RETRY: Span = Span::seconds(5);

pub(super) struct Wait {
    pub state: JobState,
    /// Completes "Waiting for …".
    pub what: String,
    pub deadline: Option<Time>,
}

impl Step<'_> {
    pub(super) fn acquire(&mut self) {
        if let Some(volume) = &mut self.view.volume {
            volume.wanted_on.take_if(|target| Some(&target.host_id) != self.view.task.next_host.as_ref());
        }
        let host = self.next_host();
        let device = host.as_ref().ok().filter(|host| host.instance_id.is_some()).map(|host| self.bring_volume(host));
        let wait = match (host, device) {
            (Err(wait), _) => wait,
            (Ok(host), _) if host.state() != HostState::Ready => self.wait_for_boot(&host),
            (Ok(host), Some(Ok(device))) => return self.assign(host.id, device),
            (Ok(_), Some(Err(wait))) => wait,
            (Ok(host), None) => self.wait_for_boot(&host),
        };
        self.show(self.stage(wait.state), format!("Waiting for {}.", wait.what), wait.deadline);
    }

    /// The state to show for a step that first starts, resumes and floats have in common.
    pub(super) fn stage(&self, plain: JobState) -> JobState {
        match &self.view.task {
            task if task.outcome.is_some() => JobState::Finishing,
            task if task.floating => JobState::Floating,
            _ => plain,
        }
    }

    /// The host for the next attempt, requested now if there is none.
    pub(super) fn next_host(&mut self) -> Result<Host, Wait> {
        let current = self.view.task.next_host.as_ref().and_then(|id| self.host(id));
        if let Some(host) = current.filter(|host| host.has_future()) {
            let host = host.clone();
            self.view.task.short_of_capacity &= host.instance_id.is_none();
            return Ok(host);
        }
        self.view.task.next_host = None;
        if let Some(backoff) = self.view.task.not_before.clone().filter(|backoff| backoff.until > self.now) {
            let what = format!("the next try. {}", backoff.cause.trim_end_matches('.'));
            return Err(Wait { state: JobState::Queued, what, deadline: Some(backoff.until) });
        }

        self.view.task.experience.forget_before(self.now);
        let zone = self.view.volume.as_ref().map(|volume| volume.zone.as_str());
        match placement::choose(&self.view.spec, zone, self.market, &self.view.task.experience, self.now) {
            Ok(offering) => {
                let id = HostId::from_random((self.random)());
                let host = Host::request(id.clone(), self.view.task.id.clone(), offering.clone(), self.now);
                self.view.task.tenancies.push(Tenancy { host_id: id.clone(), used: false, announced: Vec::new() });
                self.view.task.next_host = Some(id);
                self.view.hosts.push(host.clone());
                Ok(host)
            }
            Err(shortage) => {
                let place = zone.map(|zone| format!(" in {zone}, where its volume is")).unwrap_or_default();
                let what = format!("capacity{place}: {}", shortage.cause);
                if !std::mem::replace(&mut self.view.task.short_of_capacity, true) {
                    self.emit(Kind::CapacityUnavailable, format!("The job waits for {what}."));
                }
                let deadline = shortage.until.unwrap_or(self.now + PLACEMENT_RETRY);
                Err(Wait { state: JobState::Queued, what, deadline: Some(deadline) })
            }
        }
    }

    pub(super) fn wait_for_boot(&self, host: &Host) -> Wait {
        let pool = &host.offering.pool;
        let (state, what) = match (&host.instance_id, &host.cloud_error) {
            (Some(_), _) => (JobState::Provisioning, format!("host {} ({pool}) to boot", host.id)),
            (None, Some(error)) => (JobState::Provisioning, format!("the cloud to launch {pool}: {error}")),
            // Another try during a shortage is no news yet.
            (None, None) if self.view.task.short_of_capacity => (JobState::Queued, format!("capacity: trying {pool}")),
            (None, None) => (JobState::Provisioning, format!("the cloud to launch {pool}")),
        };
        Wait { state, what, deadline: host.deadline(self.clock, self.policy) }
    }

    /// The volume's device on the host, or None for a store that needs no volume.
    fn bring_volume(&mut self, host: &Host) -> Result<Option<String>, Wait> {
        if self.view.spec.store != Some(StoreKind::Volume) {
            return Ok(None);
        }
        // Made only now, so that the zone it ties the task to is one that had an instance to give.
        let volume = self.view.volume.get_or_insert_with(|| {
            let (id, task) = (VolumeId::from_random((self.random)()), self.view.task.id.clone());
            let zone = host.offering.pool.zone.clone();
            Volume::request(id, task, zone, &self.view.spec, self.policy.keep_checkpoints, self.now)
        });
        self.view.task.volume_id = Some(volume.id.clone());
        volume.wanted_on = host.instance_id.clone().map(|instance_id| Target { host_id: host.id.clone(), instance_id });
        if let Some(device) = volume.device_on(&host.id) {
            return Ok(Some(device.to_owned()));
        }

        let since = volume.since.max(host.launched_at.unwrap_or(self.now));
        let leaving = volume.holder().filter(|holder| **holder != host.id);
        let (mut what, deadline) = match (&volume.phase, leaving) {
            (_, Some(holder)) => (
                format!("the checkpoint volume to detach from host {holder}"),
                self.clock.deadline(volume.since, self.policy.detach_timeout),
            ),
            (VolumePhase::Creating, _) => (
                "the checkpoint volume to be created".to_owned(),
                self.clock.deadline(since, self.policy.attach_timeout),
            ),
            _ => (
                format!("the checkpoint volume to attach to host {}", host.id),
                self.clock.deadline(since, self.policy.attach_timeout),
            ),
        };
        if let Some(error) = &volume.cloud_error {
            what = format!("{what}: {error}");
        }
        if leaving.is_none() && deadline <= self.now {
            let fault = format!("the job waited {} for {what}", self.policy.attach_timeout);
            self.release_host(&host.id, Some(fault));
        }
        Err(Wait { state: JobState::Provisioning, what, deadline: Some(deadline) })
    }

    fn assign(&mut self, host_id: HostId, device: Option<String>) {
        let task = &mut self.view.task;
        task.next_host = None;
        self.view.attempt = Some(Attempt {
            generation: task.generation,
            host_id,
            device,
            phase: AttemptPhase::Preparing,
            search_generation: task.last_begun,
            begin: None,
            output_start: None,
            directive: Directive::Run,
            since: self.now,
            facts_read: 0,
            assigned_at: self.now,
            running_at: None,
            ended_at: None,
        });
    }
}

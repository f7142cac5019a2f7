//! Waits for the task's next host and its volume, and gives it an attempt there.

use super::{Attempt, AttemptPhase, JobState, Step};
use crate::{
    Time,
    host::{Host, HostState},
    ids::{HostId, VolumeId},
    protocol::Directive,
    spec::StoreKind,
    volume::{Target, Volume, VolumePhase},
};

pub(super) struct Wait {
    pub state: JobState,
    /// Completes "Waiting for …".
    pub what: String,
    pub deadline: Option<Time>,
}

impl Step<'_> {
    pub(super) fn acquire(&mut self) {
        if !self.view.task.admitted {
            return self.show(JobState::Queued, "Waiting for its turn.".to_owned(), None);
        }
        self.view.task.first_admitted_at.get_or_insert(self.now);
        if let Some(until) = self.view.group.as_ref().and_then(|group| group.rest_until) {
            (self.view.task.next_host, self.view.task.short_of_capacity_since) = (None, None);
            self.view.volume.iter_mut().for_each(|volume| volume.wanted_on = None);
            let reason = "Waiting for the next try to get instances for all ranks.".to_owned();
            return self.show(self.stage(JobState::Queued), reason, Some(until));
        }
        // A task that has left on-demand goes by the ordinary rules again.
        self.view.task.returns_to_spot = false;
        if let Some(volume) = &mut self.view.volume {
            volume.wanted_on.take_if(|target| Some(&target.host_id) != self.view.task.next_host.as_ref());
        }
        let host = self.next_host();
        let device = host.as_ref().ok().filter(|host| host.instance_id.is_some()).map(|host| self.bring_volume(host));
        let wait = match (host, device) {
            (Err(wait), _) => wait,
            (Ok(host), _) if host.state() != HostState::Ready => self.wait_for_boot(&host),
            (Ok(host), Some(Ok(device))) => match self.paced_start(&host) {
                None => return self.assign(host.id, device),
                deadline => Wait {
                    state: JobState::Starting,
                    what: "its moment to start (--starts-per-second)".into(),
                    deadline,
                },
            },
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

    /// Tasks that were admitted one by one must not all start in the moment that their host has booted.
    fn paced_start(&self, host: &Host) -> Option<Time> {
        self.view.spec.starts_per_second.filter(|_| self.view.task.last_begun.is_none())?;
        let tenancy = self.view.task.tenancies.iter().find(|tenancy| tenancy.host_id == host.id)?;
        Some(tenancy.since + (host.ready_at? - host.requested_at)).filter(|start| *start > self.now)
    }

    pub(super) fn wait_for_boot(&self, host: &Host) -> Wait {
        let (kind, is_short) = (host.kind(), self.view.task.short_of_capacity_since.is_some());
        let (state, what) = match (&host.instance_id, &host.cloud_error) {
            (Some(_), _) => (JobState::Provisioning, format!("host {} ({kind}) to boot", host.id)),
            (None, Some(error)) => (JobState::Provisioning, format!("the cloud to launch {kind}: {error}")),
            // Another try during a shortage is no news yet.
            (None, None) if is_short => (JobState::Queued, format!("capacity: trying {kind}")),
            (None, None) => (JobState::Provisioning, format!("the cloud to launch {kind}")),
        };
        Wait { state, what, deadline: host.deadline(self.clock, self.policy) }
    }

    /// The volume's device on the host, or None for a store that needs no volume.
    fn bring_volume(&mut self, host: &Host) -> Result<Option<String>, Wait> {
        if self.view.spec.store != Some(StoreKind::Volume) {
            return Ok(None);
        }
        // Made only now, so that the zone it ties the task to is one that had an instance to give.
        let zone = &host.offering.pool.zone;
        let volume = self.view.volume.get_or_insert_with(|| {
            let (id, task) = (VolumeId::from_random((self.random)()), self.view.task.id.clone());
            let spec = self.view.spec.with_gpu_memory(host.offering.gpu_memory);
            Volume::request(id, task, &host.offering, &spec, (self.policy, self.catalog), self.now)
        });
        self.view.task.volume_id = Some(volume.id.clone());
        let target = |instance_id| Target { host_id: host.id.clone(), instance_id, zone: zone.clone() };
        volume.wanted_on = host.instance_id.clone().map(target);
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
            (VolumePhase::Creating | VolumePhase::Shelving | VolumePhase::Shelved, _) => (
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
        let (size, task) = (self.view.sized_spec().size(), &mut self.view.task);
        task.next_host = None;
        self.view.attempt = Some(Attempt {
            generation: task.generation,
            host_id,
            device,
            size,
            is_storing: false,
            phase: AttemptPhase::Preparing,
            search_generation: task.resumable(),
            is_prepared: false,
            begin: None,
            rank: None,
            held_in: None,
            rests_at: None,
            output_start: None,
            output_seen: Default::default(),
            directive: Directive::Run,
            since: self.now,
            facts_read: 0,
            risks: Default::default(),
            assigned_at: self.now,
            running_at: None,
            ran_until: None,
            ended_at: None,
        });
    }
}

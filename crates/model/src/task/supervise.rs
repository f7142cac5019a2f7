//! Steers the live attempt.

use super::{Attempt, AttemptPhase, HostChange, Intent, JobState, Step};
use crate::{event::Kind, host::HostState, protocol::Directive, units::Span};

impl Step<'_> {
    pub(super) fn supervise(&mut self, attempt: Attempt) {
        let Some(host) = self.host(&attempt.host_id).cloned() else { return };
        self.enforce_time_limit(&attempt);
        self.consider_spot(&host, &attempt);
        let intent = self.view.task.intent;
        // A restore may have ended without our knowing, so only its agent can tell whether there is work to save.
        let has_state = attempt.phase != AttemptPhase::Preparing;
        let must_leave = !host.has_future() || self.view.task.migrate_requested;
        self.view.task.returns_to_spot &= !must_leave;
        let leaving = must_leave || self.view.task.returns_to_spot;

        // The replacement boots while the job runs on, or while a broken-off restore is being stopped.
        let needs_replacement = self.view.task.wants_host()
            && !(self.view.task.starts_over && attempt.begin.is_some())
            && self.view.task.outcome.is_none()
            && !attempt.is_storing
            && leaving;
        self.view.task.floating |= needs_replacement && self.view.task.started_at.is_some();
        let mut replacement = needs_replacement.then(|| self.next_host());
        let lacks_spot = self.view.task.returns_to_spot && matches!(replacement, Some(Err(_)));
        let rests = lacks_spot && self.rests_without_spot();
        replacement.take_if(|_| lacks_spot && !rests);
        if !needs_replacement && (attempt.phase != AttemptPhase::Closing || !self.view.task.wants_host()) {
            self.view.task.next_host = None;
        }
        let replacement_ready = matches!(&replacement, Some(Ok(next)) if next.state() == HostState::Ready);

        let directive = match intent {
            _ if attempt.directive == Directive::Stop => Directive::Stop,
            Intent::Cancel => Directive::Stop,
            _ if self.view.task.outcome.is_some() && !self.view.task.wants_host() => Directive::Stop,
            _ if attempt.phase == AttemptPhase::Closing => attempt.directive,
            Intent::Suspend if has_state => Directive::Park,
            Intent::Suspend => Directive::Stop,
            Intent::Run if leaving && !has_state => Directive::Stop,
            Intent::Run if replacement_ready || rests => Directive::Park,
            Intent::Run => Directive::Run,
        };
        let directive = self.as_rank(&attempt, directive);
        let is_sending = attempt.phase == AttemptPhase::Closing && attempt.output_seen != self.view.output;
        let since = if directive == attempt.directive && !is_sending { attempt.since } else { self.now };
        let output_seen = if is_sending { self.view.output } else { attempt.output_seen };
        let attempt = Attempt { directive, since, output_seen, ..attempt };
        self.view.attempt = Some(attempt.clone());

        if let Some((state, reason)) = self.wait_for_ranks(&attempt).filter(|_| host.state() == HostState::Ready) {
            // It is not its agent that takes the time.
            self.view.attempt.iter_mut().for_each(|attempt| attempt.since = self.now);
            return self.show(state, reason, host.reclaim_at);
        }
        let deadline = self.enforce_deadline(&attempt);
        let id = &host.id;
        let stopping = if intent == Intent::Cancel { JobState::Finishing } else { self.stage(JobState::Starting) };
        let (state, reason) = match (attempt.phase, directive) {
            _ if host.state() == HostState::Terminating => {
                let error = host.cloud_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
                let proof = if host.joined.is_some() { "the end of its lease" } else { "the cloud" };
                (stopping, format!("Waiting for {proof} to confirm that host {id} is gone{error}."))
            }
            (_, Directive::Stop) => (stopping, format!("Waiting for the job to stop on host {id}.")),
            (AttemptPhase::Closing, _) => {
                (self.stage(JobState::Running), format!("Waiting for host {id} to send the last output and let go."))
            }
            (AttemptPhase::Preparing, _) => {
                let what = if self.view.spec.image.is_some() { "fetch the image" } else { "open the checkpoint store" };
                (self.stage(JobState::Starting), format!("Waiting for host {id} to {what}."))
            }
            (AttemptPhase::Starting, _) => (self.stage(JobState::Starting), format!("Starting on host {id}.")),
            (AttemptPhase::Restoring, _) => {
                let number = attempt.restores().unwrap_or_default();
                let doing = if self.view.spec.cooperative.is_some() { "Starting again from" } else { "Restoring" };
                (self.stage(JobState::Starting), format!("{doing} checkpoint {number} on host {id}."))
            }
            (AttemptPhase::Running, _) if attempt.is_storing => (JobState::Running, "Storing its outputs.".to_owned()),
            (AttemptPhase::Running, Directive::Park) => {
                (self.stage(JobState::Running), format!("Taking a last checkpoint on host {id}."))
            }
            (AttemptPhase::Running, Directive::Run) => {
                let Some(replacement) = replacement else {
                    self.view.task.floating = false;
                    return self.show(JobState::Running, None, None);
                };
                let wait = replacement.map_or_else(|wait| wait, |next| self.wait_for_boot(&next));
                wait.deadline.inspect(|deadline| self.wake_at(*deadline));
                (JobState::Floating, format!("Still running on host {id}, and waiting for {}.", wait.what))
            }
        };
        self.show(state, reason, deadline.or(host.reclaim_at));
    }

    fn hook_time(&self) -> Span {
        Span(self.view.spec.hooks.allowance().0 + self.view.task.pool_hook_time.0)
    }

    /// Once the job has exited, nothing can run twice, so a host that has fallen silent holds it up only so long.
    pub(super) fn stop_waiting_for_last_word(&mut self) {
        let (Some(attempt), Some(outcome)) = (&self.view.attempt, &self.view.task.outcome) else { return };
        let deadline = self.clock.deadline(outcome.at, Span(self.policy.cleanup_timeout.0 + self.hook_time().0));
        let is_delivered = self.view.task.undelivered.is_none_or(|tail| self.view.output.reaches(tail.end));
        let is_given_up = self.host(&attempt.host_id).is_some_and(|host| host.state() == HostState::Terminating);
        // A volume must not be pulled from under an agent that is merely slow.
        let may_end = is_given_up || (is_delivered && self.view.volume.is_none());
        if attempt.phase == AttemptPhase::Closing && may_end && deadline <= self.now {
            let host = attempt.host_id.clone();
            self.emit(
                Kind::TaskWarning,
                format!("Host {host} has not confirmed that it is done, and is not waited for."),
            )
            .on(&host);
            self.end_attempt(self.now);
        }
        self.wake_at(deadline);
    }

    /// An agent that answers heartbeats but not orders loses its host.
    fn enforce_deadline(&mut self, attempt: &Attempt) -> Option<crate::Time> {
        let allowance = Span(self.policy.agent_timeout.0 + self.hook_time().0);
        let with_transfers =
            Span(allowance.0 + self.view.spec.transfer_allowance().0 + self.view.spec.helper_allowance().0);
        let (allowance, what) = match (attempt.directive, attempt.phase) {
            (Directive::Stop, _) => (Span(allowance.0 + self.view.spec.stop_grace.0), "stop the job"),
            (_, AttemptPhase::Preparing) => (with_transfers, "open the checkpoint store"),
            (_, AttemptPhase::Starting) => (with_transfers, "start the job"),
            (_, AttemptPhase::Closing) => (allowance, "finish"),
            // These take as long as the job is large. The agent gives up on a store or a CRIU that makes no progress.
            (_, AttemptPhase::Restoring | AttemptPhase::Running) => return None,
        };
        let (mut deadline, host) = (self.clock.deadline(attempt.since, allowance), &attempt.host_id);
        let fault = format!("its agent did not {what} within {allowance}");
        if deadline <= self.now && self.host(host).is_some_and(|host| host.is_shared()) {
            // The other tasks there get the time to leave with their work.
            self.change_host(host, HostChange::Drain { cause: fault.clone() });
            deadline = deadline + self.policy.agent_timeout;
        }
        if deadline <= self.now {
            self.release_host(host, Some(fault));
        }
        Some(deadline)
    }
}

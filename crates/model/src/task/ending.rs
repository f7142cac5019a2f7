//! Ends the live attempt, and judges its failure.

use super::{Attempt, AttemptPhase, Backoff, HostChange, Intent, Step};
use crate::{
    checkpoint::CheckpointState,
    event::Kind,
    host::Owner,
    ids::HostId,
    protocol::{Failure, FailureKind},
    seconds_between,
    units::Span,
};

/// After a failure on a shared host. Short, since it may be the only one.
const SHUN_HOST: Span = Span::seconds(15);

impl Step<'_> {
    /// Raises the generation, after which nothing that the attempt sends counts.
    pub(super) fn end_attempt(&mut self, ran_until: crate::Time) -> Option<Attempt> {
        let mut attempt = self.view.attempt.take()?;
        attempt.ended_at = Some(self.now);
        attempt.ran_until.get_or_insert(ran_until);
        let task = &mut self.view.task;
        task.generation += 1;
        (task.migrate_requested, task.at_risk) = (false, None);
        if let (Some(running_at), false) = (attempt.running_at, attempt.phase == AttemptPhase::Closing) {
            task.run_seconds += seconds_between(running_at, ran_until);
            task.down_since = Some(ran_until);
        }
        if task.outcome.is_none() && task.wants_host() && task.resumable().is_some() {
            task.floating = true;
            task.floats += 1;
        }
        let left = format!("the job ended or left host {} first", attempt.host_id);
        task.checkpoint_requests.answer(task.checkpoint_requests.made, Err(left));
        if let Some(volume) = &mut self.view.volume {
            volume.wanted_on = None;
        }
        self.check_delivery(false);
        self.leave_group(&attempt);
        self.effects.ended_attempt = Some(attempt.clone());
        Some(attempt)
    }

    /// Stops waiting for output once it is all here, or nobody can still send it.
    pub(super) fn check_delivery(&mut self, give_up: bool) {
        let Some(undelivered) = self.view.task.undelivered else { return };
        if self.view.output.reaches(undelivered.end) {
            self.view.task.undelivered = None;
        } else if give_up || undelivered.generation.is_none() {
            self.emit(Kind::TaskWarning, "The end of the job's output was lost with its host.");
            self.view.task.undelivered = None;
        }
    }

    pub(super) fn lose_attempt(&mut self, ran_until: crate::Time, how: &str) {
        let Some(attempt) = self.end_attempt(ran_until) else { return };
        self.note_interruption(&attempt, how);
    }

    /// The agent has confirmed that the job is stopped.
    pub(super) fn close_attempt(&mut self, failure: Option<Failure>) {
        let kind = failure.as_ref().map(|failure| failure.kind);
        let before_start = matches!(
            kind,
            None | Some(FailureKind::Noticed | FailureKind::PrologInSandbox | FailureKind::Input | FailureKind::Helper)
        );
        if let Some(attempt) =
            self.view.attempt.as_ref().filter(|it| it.phase == AttemptPhase::Starting && before_start)
        {
            // The job never ran here, so starting it elsewhere is no rerun.
            self.view.task.last_begun = attempt.search_generation;
        }
        let Some(attempt) = self.end_attempt(self.now) else { return };
        let host = &attempt.host_id;
        let Some(Failure { kind, cause }) = failure.filter(|failure| failure.kind != FailureKind::Noticed) else {
            self.keep_host_after(&attempt);
            let noticed = self.host(host).is_some_and(|host| host.reclaim_at.is_some());
            return self.note_interruption(&attempt, if noticed { "got a notice" } else { "was told to stop" });
        };
        let cause = cause.trim_end_matches('.');
        match kind {
            FailureKind::PrologOnHost | FailureKind::PrologInSandbox => return self.prolog_failed(host, kind, cause),
            FailureKind::Helper => return self.count_failure(format!("On host {host}, {cause}."), true),
            FailureKind::Outgrown | FailureKind::QuitAfterSave => {
                self.emit(Kind::AttemptFailed, format!("The job {cause}.")).on(host);
                return;
            }
            // Another try would only compute the same again, until someone has mended the cause.
            FailureKind::Output if self.view.group.is_none() => {
                return self.suspend_until_mended(host, format!("The job {cause}."));
            }
            // Every checkpoint would fail alike, and giving them up would cost all the work.
            FailureKind::FileReplaced if self.view.group.is_none() => {
                return self.suspend_until_mended(host, format!("The job cannot go on: {cause}."));
            }
            // Like the loss of an instance, it costs no budget.
            FailureKind::Fenced => {
                self.emit(Kind::AttemptFailed, format!("The job was stopped on host {host}: {cause}.")).on(host);
                return self.note_interruption(&attempt, "lost its lease");
            }
            _ => self.avoid_host(host, SHUN_HOST),
        }
        let Some(number) = attempt.restores().filter(|_| attempt.phase == AttemptPhase::Restoring) else {
            let message = format!("The attempt on host {host} failed: {cause}.");
            self.emit(Kind::AttemptFailed, message.clone()).on(host);
            let outside = attempt.begin.is_none() || kind == FailureKind::StoreUnavailable;
            return self.count_failure(message, outside);
        };
        let (event, message) = match self.view.spec.cooperative {
            Some(_) => (
                Kind::RestartFailed,
                format!("The job could not start from checkpoint {number} on host {host}: {cause}."),
            ),
            None => {
                (Kind::RestoreFailed, format!("Checkpoint {number} could not be restored on host {host}: {cause}."))
            }
        };
        self.emit(event, message.clone()).on(host).with("checkpoint", number);
        match kind {
            FailureKind::Incompatible => {
                self.host(host).cloned().inspect(|host| self.avoid_pool_of(host, cause.to_owned()));
            }
            FailureKind::Damaged => self.distrust_checkpoint(number, self.policy.restore_tries, "is damaged"),
            FailureKind::Other => self.distrust_checkpoint(number, 1, "has failed on every host that tried it"),
            _ => self.count_failure(message, true),
        }
    }

    fn suspend_until_mended(&mut self, host: &HostId, cause: String) {
        if self.view.task.intent != Intent::Cancel {
            self.view.task.intent = Intent::Suspend;
        }
        let message = format!("{cause} It is suspended, and goes on from its last checkpoint once it is resumed.");
        self.emit(Kind::AttemptFailed, message).on(host);
    }

    fn prolog_failed(&mut self, host: &HostId, kind: FailureKind, cause: &str) {
        let message = format!("A prolog failed on host {host}: {cause}.");
        // What a member's script says of a pool's host must not take that host from everyone else.
        let is_a_pools = self.host(host).is_some_and(|host| matches!(host.owner, Owner::Pool(_)));
        let then = if is_a_pools && kind == FailureKind::PrologInSandbox {
            self.avoid_host(host, SHUN_HOST);
            "The job looks for another host."
        } else {
            self.change_host(host, HostChange::SetAside { cause: "a prolog has failed there".into() });
            "The host is set aside."
        };
        self.emit(Kind::PrologFailed, format!("{message} {then}")).on(host);
        self.count_failure(message, true);
    }

    fn note_interruption(&mut self, attempt: &Attempt, how: &str) {
        let Some(number) = attempt.restores().filter(|_| attempt.phase == AttemptPhase::Restoring) else { return };
        let host = &attempt.host_id;
        let (kind, did, will) = match self.view.spec.cooperative {
            Some(_) => (Kind::RestartInterrupted, "fetched the job's files", "start from"),
            None => (Kind::RestoreInterrupted, "restored", "restore"),
        };
        let next =
            if self.view.task.wants_host() { format!(", and another host will {will} it") } else { String::new() };
        let message = format!("Host {host} {how} while it {did}. Checkpoint {number} is untouched{next}.");
        self.emit(kind, message).on(host).with("checkpoint", number);
    }

    fn distrust_checkpoint(&mut self, number: u32, strikes: u32, why: &str) {
        let tries = self.policy.restore_tries;
        let Some(checkpoint) = self.kept().find(|checkpoint| checkpoint.info.id.number == number) else { return };
        checkpoint.failed_restores += strikes;
        if checkpoint.failed_restores >= tries {
            checkpoint.state = CheckpointState::Abandoned;
            let message = format!("Checkpoint {number} {why}, and will not be used.");
            self.emit(Kind::CheckpointAbandoned, message).with("checkpoint", number);
        }
    }

    /// Counts a failure that is not an interruption. One that lies `outside` the job never costs it stored work:
    /// the job then waits, ever longer, for someone to mend the cause.
    pub(super) fn count_failure(&mut self, cause: String, outside: bool) {
        let task = &mut self.view.task;
        task.failed_attempts += 1;
        let worth_waiting = outside && task.resumable().is_some() && task.outcome.is_none();
        task.own_failures += u32::from(!worth_waiting);
        let failures = task.failed_attempts;
        if worth_waiting || task.own_failures < self.policy.attempt_tries {
            let pause = Span::seconds(((1 << failures.min(10)) / 2 - 1).min(300));
            task.not_before = Some(Backoff { until: self.now + pause, cause });
        } else if task.outcome.is_some() {
            self.check_delivery(true);
        } else {
            self.fail(None, format!("Gave up after {failures} tries. {cause}"));
        }
    }
}

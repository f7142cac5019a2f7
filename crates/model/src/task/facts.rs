//! Applies what the live attempt's agent reports, each fact once and in order.

use super::{AttemptPhase, HostChange, Intent, JobState, Step, Undelivered, risk::RiskKind};
use crate::{
    api::Risk,
    checkpoint::{Checkpoint, CheckpointInfo, CheckpointState, OutputPosition, Proof, Trigger},
    cost,
    event::Kind,
    ids::HostId,
    placement::Affinity,
    protocol::{Begin, Directive, Exit, Fact, Journal},
    seconds_before, seconds_between,
    spec::StoreKind,
    units::{Size, about},
};

impl Step<'_> {
    pub(super) fn read_journal(&mut self, from: &HostId, journal: &Journal) {
        for (position, fact) in (journal.skipped..).zip(&journal.facts) {
            let Some(attempt) = &mut self.view.attempt else { return };
            if attempt.generation != journal.attempt.generation || attempt.host_id != *from {
                return;
            }
            // A machine that has lost power can have lost the end of its journal, and then writes its last fact earlier.
            if position == attempt.facts_read || (position < attempt.facts_read && matches!(fact, Fact::Stopped { .. }))
            {
                attempt.facts_read += 1;
                self.apply(from, journal.attempt.generation, fact.clone());
            }
        }
    }

    fn apply(&mut self, host: &HostId, generation: u32, fact: Fact) {
        match fact {
            Fact::Prepared { checkpoints, result } => self.prepared(host, checkpoints, result),
            Fact::WantsCut => self.want_cut(),
            Fact::Held { hold } => self.held(hold),
            Fact::HelperFailed { cause, is_last } => self.helper_failed(host, &cause, is_last),
            Fact::Started => {
                self.runs_on(host);
                self.take_root();
                self.enter(AttemptPhase::Running);
                self.emit(Kind::TaskStarted, format!("The job is running on host {host}.")).on(host);
            }
            Fact::Restored { seconds } if self.view.spec.cooperative.is_some() => {
                let downtime = self.view.task.down_since.map_or(0.0, |since| seconds_between(since, self.now));
                self.runs_on(host);
                self.settle_on(host);
                let message = format!(
                    "The job is started again on host {host}, with the state that it saved. It stood for {}.",
                    about(downtime)
                );
                let event = self.emit(Kind::RestartFinished, message).on(host);
                event.with("seconds", seconds).with("downtime_seconds", downtime);
            }
            Fact::Resumed { seconds } => {
                let downtime = self.view.task.down_since.map_or(0.0, |since| seconds_between(since, self.now));
                self.runs_on(host);
                let message = format!(
                    "The job runs again on host {host} while its memory loads. It stood for {}.",
                    about(downtime)
                );
                self.emit(Kind::RestoreResumed, message)
                    .on(host)
                    .with("seconds", seconds)
                    .with("downtime_seconds", downtime);
            }
            Fact::Restored { seconds } => {
                self.settle_on(host);
                let message = format!("The restore on host {host} is complete, after {}.", about(seconds));
                self.emit(Kind::RestoreFinished, message).on(host).with("seconds", seconds);
            }
            Fact::Checkpointed { info, request } => {
                if info.trigger == Trigger::Final {
                    self.stop_running(info.taken_at);
                }
                self.view.task.checkpoint_requests.answer(request, Ok(info.clone()));
                self.clear_risk(host, RiskKind::Unsaved);
                self.saved(Some(&info));
                self.commit(host, info, "is stored");
            }
            Fact::CheckpointFailed { cause, request, was_final } => {
                self.saved(None);
                self.checkpoint_failed(host, cause, request, was_final)
            }
            Fact::Tried { number, failure } => self.tried(host, number, failure),
            Fact::Risk { forecast } => self.note_forecast(host, forecast),
            Fact::Stalled { cause: Some(cause) } => self.raise_risk(host, RiskKind::Stalled, cause, None),
            Fact::Stalled { cause: None } => self.clear_risk(host, RiskKind::Stalled),
            Fact::Resize { size, cause, is_held } => {
                let held = if is_held { " It is held until then." } else { "" };
                self.resize(size, format!("The job moves to {size}, since {cause}.{held}")).on(host);
            }
            Fact::Idle if self.view.task.intent == Intent::Run => {
                (self.view.task.intent, self.view.task.is_dozing) = (Intent::Suspend, true);
                self.emit(Kind::JobIdle, "The job is idle, so it is suspended until the next request.").on(host);
            }
            Fact::Idle => {}
            Fact::Uncapturable { cause } => {
                self.raise_risk(host, RiskKind::Unsaved, format!("It cannot be checkpointed: {cause}."), None)
            }
            Fact::StartedAgain => {
                self.emit(Kind::TaskRestarted, "The job has exited to save its state, and is started again in place.")
                    .on(host);
            }

            Fact::StoringOutputs => {
                self.view.attempt.iter_mut().for_each(|attempt| attempt.is_storing = true);
                self.emit(Kind::OutputsStoring, "The program has exited, and its outputs are being stored.").on(host);
            }
            Fact::Warning { message } => drop(self.emit(Kind::TaskWarning, message).on(host)),
            Fact::EpilogFailed { cause, on_host } => {
                let then = if on_host { " The host is set aside." } else { "" };
                self.emit(
                    Kind::EpilogFailed,
                    format!("An epilog failed on host {host}: {}.{then}", cause.trim_end_matches('.')),
                )
                .on(host);
                if on_host {
                    self.change_host(host, HostChange::SetAside { cause: "an epilog has failed there".into() });
                }
            }
            Fact::Exited { exit, stored } => {
                self.stop_running(self.now);
                match self.view.group {
                    Some(_) => self.rank_exited(exit),
                    None => self.exited(Some(host), exit, stored.then_some(generation)),
                }
            }
            Fact::Stopped { failure } => self.close_attempt(failure),
        }
    }

    fn enter(&mut self, phase: AttemptPhase) {
        if let Some(attempt) = &mut self.view.attempt {
            (attempt.phase, attempt.since) = (phase, self.now);
        }
    }

    fn settle_on(&mut self, host: &HostId) {
        self.view.task.failed_attempts = 0;
        self.take_root();
        self.enter(AttemptPhase::Running);
        self.view.task.tenancies.iter_mut().for_each(|tenancy| tenancy.used |= tenancy.host_id == *host);
    }

    fn stop_running(&mut self, at: crate::Time) {
        self.enter(AttemptPhase::Closing);
        if let Some(attempt) = &mut self.view.attempt {
            // The time may be the agent's, whose clock is not ours.
            attempt.ran_until = attempt.running_at.map(|since| at.min(self.now).max(since));
        }
    }

    /// From now on the job may depend on what its host has. A restore that is broken off leaves no such trace.
    fn take_root(&mut self) {
        self.view.task.experience.affinity = self.view.task.begun_on.clone();
    }

    fn runs_on(&mut self, host: &HostId) {
        self.tell_of_return_to_spot(host);
        let arrived_at = self.view.task.tenancies.iter().find(|it| it.host_id == *host).map(|tenancy| tenancy.since);
        let launched_at = self.host(host).and_then(|host| host.launched_at).max(arrived_at);
        let task = &mut self.view.task;
        if let (None, Some(launched_at)) = (task.started_at, launched_at) {
            // An undisturbed run would have booted once too.
            let boot = cost::baseline(task, "boot", launched_at, Some(self.now));
            self.effects.charges.push(boot);
        }
        task.started_at.get_or_insert(self.now);
        task.down_since = None;
        if let Some(attempt) = &mut self.view.attempt {
            attempt.running_at = Some(self.now);
            let fresh = attempt.begin == Some(Begin::Fresh);
            task.tenancies.iter_mut().for_each(|tenancy| tenancy.used |= fresh && tenancy.host_id == *host);
        }
    }

    /// Takes over what the last host stored but could not report, and decides how this attempt begins.
    fn prepared(&mut self, host: &HostId, mut found: Vec<CheckpointInfo>, result: Option<Exit>) {
        if let Some(volume) = &mut self.view.volume {
            volume.formatted = true;
        }
        self.view.attempt.iter_mut().for_each(|attempt| attempt.is_prepared = true);
        // What a rank has stored counts only as part of a cut, and it begins when its group does.
        if self.view.group.is_some() {
            return;
        }
        let (last_begun, writer) =
            (self.view.task.resumable(), self.view.task.begun_on.as_ref().map(|it| it.host_id.clone()));
        found.retain(|info| Some(info.id.generation) == last_begun);
        found.sort_by_key(|info| info.id);
        for info in found {
            self.take_root();
            self.commit(writer.as_ref().unwrap_or(host), info, "was found complete in the store");
        }
        if let (Some(exit), None, Some(_)) = (result, &self.view.task.outcome, last_begun) {
            self.exited(None, exit, last_begun);
            self.check_delivery(false);
        }

        if !self.is_still_wanted_on(host) {
            return;
        }
        let newest = self.kept().next_back().map(|checkpoint| checkpoint.clone());
        if let Some(generation) = self.view.task.undelivered.and_then(|undelivered| undelivered.generation) {
            self.begin(Begin::Deliver { generation }, AttemptPhase::Closing);
        } else if let Some(checkpoint) = newest {
            self.restore(host, checkpoint);
        } else if std::mem::take(&mut self.view.task.starts_over) {
            self.effects.roll_back_output = Some(OutputPosition::default());
            self.begin(Begin::Fresh, AttemptPhase::Starting);
        } else if last_begun.is_some() && !self.view.spec.rerun {
            self.fail(None, "The job has no checkpoint to go back to, and it may not be run again.".into());
        } else {
            if last_begun.is_some() {
                self.roll_back(OutputPosition::default(), 0.0, "has no checkpoint, so it starts again on clean files");
            }
            self.begin(Begin::Fresh, AttemptPhase::Starting);
        }
    }

    pub(super) fn is_still_wanted_on(&self, host: &HostId) -> bool {
        let stopping = self.view.attempt.as_ref().is_some_and(|attempt| {
            attempt.directive == Directive::Stop || attempt.size.memory < self.view.sized_spec().memory
        });
        !stopping && self.view.task.wants_host() && self.host(host).is_some_and(|host| host.has_future())
    }

    pub(super) fn restore(&mut self, host: &HostId, Checkpoint { info, failed_restores, .. }: Checkpoint) {
        let (number, size) = (info.id.number, Size(info.size_bytes));
        self.roll_back(info.output, info.run_seconds, &format!("goes back to checkpoint {number}"));
        // A job that grows while it loads could leave no room for the rest of its pages.
        let may_grow = self.view.spec.max_memory.is_some_and(|most| self.view.sized_spec().memory < most);
        let eager = failed_restores > 0 || self.view.task.failed_attempts > 0 || may_grow;
        self.begin(Begin::Restore { checkpoint: info.id, eager }, AttemptPhase::Restoring);
        let (kind, doing) = match info.cooperative {
            true => (Kind::RestartStarted, "fetching the files of"),
            false => (Kind::RestoreStarted, "restoring"),
        };
        let message = format!("Host {host} is {doing} checkpoint {number} ({size}).");
        self.emit(kind, message).on(host).with("checkpoint", number);
    }

    pub(super) fn begin(&mut self, begin: Begin, phase: AttemptPhase) {
        self.enter(phase);
        let Some(attempt) = &mut self.view.attempt else { return };
        attempt.begin = Some(begin);
        attempt.output_start = self.effects.roll_back_output;
        if phase != AttemptPhase::Closing {
            self.view.task.last_begun = Some(attempt.generation);
            let host = self.view.hosts.iter().find(|host| host.id == attempt.host_id);
            self.view.task.begun_on = host.map(|host| Affinity::for_job_on(host, &self.view.spec));
        }
    }

    pub(super) fn roll_back(&mut self, output: OutputPosition, run_seconds: f64, how: &str) {
        self.effects.roll_back_output = Some(output);
        let lost = self.rewind(run_seconds);
        self.tell_of_loss(lost, format!("The job {how}. About {} of work is done again.", about(lost)));
    }

    /// For a job that fails before its program has ended.
    pub(super) fn lose_all_work(&mut self) {
        let lost = self.rewind(0.0);
        self.tell_of_loss(lost, format!("The job cannot go on, so the {} for which it has run are lost.", about(lost)));
    }

    fn tell_of_loss(&mut self, seconds: f64, message: String) {
        if seconds > 0.005 {
            self.view.task.lost_work_seconds += seconds;
            self.emit(Kind::WorkLost, message).with("lost_seconds", seconds);
        }
    }

    /// Sets how far the job has got, and returns the time that then no longer counts.
    fn rewind(&mut self, run_seconds: f64) -> f64 {
        let task = &mut self.view.task;
        let undone = (std::mem::replace(&mut task.run_seconds, run_seconds) - run_seconds).max(0.0);
        if undone > 0.0 {
            let (key, end) = (format!("undone/{}", (self.random)()), task.down_since.unwrap_or(self.now));
            let start = seconds_before(end, undone);
            self.effects.charges.push(cost::baseline(task, &key, start, Some(end)).reversed());
        }
        undone
    }

    fn commit(&mut self, host: &HostId, info: CheckpointInfo, how: &str) {
        let number = info.id.number;
        let task = &mut self.view.task;
        if number <= task.newest_checkpoint {
            return;
        }
        (task.newest_checkpoint, task.failed_attempts, task.own_failures) = (number, 0, 0);
        let (size, written) = (Size(info.size_bytes), Size(info.written_bytes));
        // A new charge for every small change would only fill the ledger.
        let has_changed = task.stored.is_none_or(|(_, charged)| charged.0.abs_diff(size.0) > charged.0 / 10);
        if self.view.spec.store != Some(StoreKind::Volume) && has_changed {
            let so_far = cost::of_store(task, &self.catalog.storage);
            self.effects.charges.extend(so_far.map(|charge| cost::Charge { ended_at: Some(self.now), ..charge }));
            task.stored = Some((self.now, size));
        }
        let content = match info.gpu_bytes {
            _ if info.cooperative => format!("{size} of files, with the state that the job saved itself"),
            0 => size.to_string(),
            bytes => format!("{size} with {} from GPUs", Size(bytes)),
        };
        let mut message =
            format!("Checkpoint {number} {how}: {content}, {written} written in {}", about(info.duration_seconds));
        if info.trigger == Trigger::Final {
            self.rewind(info.run_seconds);
            self.view.task.down_since = Some(info.taken_at);
            message += ". The job waits in it for its next host.";
        } else {
            message += &format!(", with a pause of {}.", about(info.pause_seconds));
        }
        let event = self.emit(Kind::CheckpointCommitted, message).on(host).with("checkpoint", number);
        event.with("size_bytes", info.size_bytes).with("written_bytes", info.written_bytes);
        event.with("pause_seconds", info.pause_seconds).with("duration_seconds", info.duration_seconds);
        event.with("trigger", serde_json::json!(info.trigger)).with_time("taken_at", info.taken_at);

        self.keep_size_that_holds(&info);
        self.view.checkpoints.push(Checkpoint {
            info,
            state: CheckpointState::Kept,
            failed_restores: 0,
            proof: Proof::Untried,
        });
        self.expire_old_checkpoints();
    }

    /// The last proven one stays, however old it is.
    fn expire_old_checkpoints(&mut self) {
        // A rank's go with the cuts that they belong to.
        let keep = if self.view.group.is_some() { usize::MAX } else { self.policy.keep_checkpoints };
        let last_proven = self.kept().rfind(|it| it.proof == Proof::Proven).map(|it| it.info.id);
        for checkpoint in self.kept().rev().skip(keep).filter(|it| Some(it.info.id) != last_proven) {
            checkpoint.state = CheckpointState::Expired;
        }
    }

    fn tried(&mut self, host: &HostId, number: u32, failure: Option<String>) {
        let is_kept = match self.kept().find(|it| it.info.id.number == number) {
            Some(checkpoint) => {
                checkpoint.proof = if failure.is_some() { Proof::Failed } else { Proof::Proven };
                true
            }
            None => false,
        };
        let Some(cause) = failure else {
            if is_kept {
                let spec = &self.view.spec;
                let how = if spec.cooperative.is_some() || spec.gpus > 0 {
                    "as far as it can be: all of its data was read back"
                } else {
                    "by a trial restore"
                };
                let message = format!("Checkpoint {number} is proven {how}.");
                self.emit(Kind::CheckpointProven, message).on(host).with("checkpoint", number);
                self.expire_old_checkpoints();
            }
            return self.clear_risk(host, RiskKind::Unrestorable);
        };
        let reason = format!("A trial restore of checkpoint {number} has failed: {}.", cause.trim_end_matches('.'));
        self.emit(Kind::CheckpointUnrestorable, reason.clone()).on(host).with("checkpoint", number);
        self.raise_risk(host, RiskKind::Unrestorable, reason, None);
    }

    fn checkpoint_failed(&mut self, host: &HostId, cause: String, request: u32, was_final: bool) {
        let cause = cause.trim_end_matches('.');
        let risk = Some(Risk { reason: format!("The last checkpoint failed: {cause}."), forecast: None });
        let repeated = self.set_risk(RiskKind::Unsaved, risk.clone()) == risk;
        let task = &mut self.view.task;
        task.checkpoint_requests.answer(request, Err(cause.to_owned()));
        task.checkpoint_failed_at = Some(self.now);
        // Stopping the job now would lose its work, so the wish that needed this checkpoint is dropped.
        let then = if was_final && task.intent == Intent::Suspend {
            (task.intent, task.is_dozing) = (Intent::Run, false);
            "The job is not suspended, and runs on"
        } else if was_final && (std::mem::take(&mut task.migrate_requested) | std::mem::take(&mut task.returns_to_spot))
        {
            task.spot_tried_at = Some(self.now);
            "The job does not migrate, and runs on"
        } else if repeated {
            return;
        } else {
            "The job runs on"
        };
        self.emit(Kind::CheckpointFailed, format!("A checkpoint on host {host} failed: {cause}. {then}.")).on(host);
    }

    /// `host` is None for a result that was found in the store.
    pub(super) fn exited(&mut self, host: Option<&HostId>, exit: Exit, stored_by: Option<u32>) {
        if self.view.task.outcome.is_some() {
            return;
        }
        let place = host.map_or("before its last host went".into(), |host| format!("on host {host}"));
        let (code, (task, most)) = (exit.code, (&mut self.view.task, self.view.spec.retries));
        let ending = match &exit.cause {
            None => format!("The job exited with code {code} {place}."),
            Some(cause) => format!("The job {cause}. It ended with code {code} {place}."),
        };
        let has_failed = exit.is_failure();
        if has_failed && task.retries < most && task.intent != Intent::Cancel {
            (task.retries, task.starts_over, task.run_seconds, task.floating) = (task.retries + 1, true, 0.0, false);
            (task.experience.affinity, task.begun_on) = (None, None);
            // A result that was found in the store must not be found, and counted, again.
            self.view.attempt.iter_mut().for_each(|attempt| attempt.search_generation = None);
            let message = format!("{ending} It starts over: retry {} of {most}.", task.retries);
            self.kept().for_each(|checkpoint| checkpoint.state = CheckpointState::Expired);
            self.emit(Kind::TaskRetried, message).with("exit_code", code);
        } else {
            task.undelivered = Some(Undelivered { generation: stored_by, end: exit.output });
            if has_failed {
                self.fail(Some(code), ending);
            } else {
                self.emit(Kind::TaskExited, ending).with("exit_code", 0);
                self.conclude(JobState::Succeeded, Some(0), "The job exited with code 0.".into());
            }
        }
        self.effects.events.last_mut().into_iter().for_each(|event| event.host_id = host.cloned());
    }
}

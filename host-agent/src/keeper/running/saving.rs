//! When a running job is checkpointed or copied ahead, and what follows from the result.

use std::time::{Duration, Instant};

use afloat_model::{
    checkpoint::{CheckpointInfo, Trigger},
    protocol::{Fact, Suspension},
    units::about,
};
use anyhow::Result;
use chrono::Utc;
use tracing::warn;

use super::{Job, TICK, forecast_period};
use crate::{
    gpu::obstacles::ADVICE,
    keeper::{
        capture::Ending,
        checkpoint::{Afterwards, CheckpointError, Committed},
        describe,
        pacing::Pacing,
    },
    mailbox::Orders,
};

/// After a failed checkpoint, before the keeper tries again of its own accord.
const RETRY: Duration = Duration::from_secs(2);
/// CRIU refuses some states that pass in a moment. It gets this many more tries at once, if it was quick to refuse.
const QUICK_TRIES: u32 = 3;
const PROMPT_REFUSAL: Duration = Duration::from_secs(8);

/// Why a checkpoint is taken. That can change until the job is frozen, since any checkpoint can turn into the last.
struct Occasion {
    trigger: Trigger,
    /// The newest request that it answers.
    request: u32,
}

fn add_time_in_driver(info: &mut CheckpointInfo, time: Duration) {
    let seconds = if info.gpu_bytes > 0 { time.as_secs_f64() } else { 0.0 };
    info.gpu_seconds += seconds;
    info.pause_seconds += seconds;
    info.duration_seconds += seconds;
}

impl Job<'_> {
    pub(super) fn due(&self, orders: &Orders) -> Option<Trigger> {
        let (now, cloud) = (Instant::now(), orders.cloud);
        if orders.attempt.checkpoint_request > self.answered_request {
            return Some(Trigger::Requested);
        }
        let reasons = [
            (Trigger::Final, self.keeper.must_park(&self.saver.source.pacing, self.backlog) && self.may_try_to_leave()),
            // For ranks that would be one hold more, shortly before the one in which it leaves.
            (Trigger::Notice, cloud.reclaim_at.is_some() && orders.attempt.rank.is_none()),
            (Trigger::Rebalance, cloud.rebalance_recommended),
            (Trigger::Periodic, self.next_periodic.is_some_and(|at| at <= now)),
        ];
        let due = reasons.into_iter().find(|(trigger, is_due)| *is_due && !self.heeded.contains(trigger));
        due.filter(|_| self.not_before <= now).map(|(trigger, _)| trigger)
    }

    fn take(&mut self, occasion: &mut Occasion) -> Result<Committed> {
        let keeper = self.keeper;
        if !keeper.is_noticed() && occasion.trigger != Trigger::Final {
            self.saver.tidy()?;
        }
        let program = &self.program;
        let may_leave = self.may_try_to_leave();
        let hurry = |pacing: &Pacing, backlog| keeper.time_is_up(pacing, backlog) || program.exit_code().is_some();
        let abort = || keeper.is_stopped();
        let ahead = self.saver.begin(&hurry, &abort)?;

        occasion.request = keeper.inbox.with(|orders| orders.attempt.checkpoint_request).max(occasion.request);
        let is_last = keeper.time_is_up(&ahead.source.pacing, ahead.backlog) || (may_leave && keeper.is_told_to_park());
        // One that was to be the last is not, if the move has been called off since.
        let otherwise = Some(occasion.trigger).filter(|it| *it != Trigger::Final).unwrap_or(Trigger::Periodic);
        occasion.trigger = if is_last { Trigger::Final } else { otherwise };
        let is_rank_in_hold = keeper.rank_order().is_some() && ahead.source.capture.saves_processes();
        let paused = ahead.pause(occasion.trigger)?;

        occasion.trigger = paused.trigger;
        let stays_frozen = occasion.trigger == Trigger::Final || is_rank_in_hold;
        paused.save(if stays_frozen { Afterwards::StaysFrozen } else { Afterwards::RunsOn })?.commit()
    }

    /// Withdraws a checkpoint in which the job is to wait, unless it may. Also returns whether it is proven.
    fn vet(&mut self, committed: Committed) -> Result<(Committed, bool)> {
        let id = committed.info.id;
        // Ranks that are being suspended leave only once all have saved, and by then it is too late to stay.
        let is_suspending_rank = self.keeper.rank_order().is_some()
            && self.keeper.inbox.with(|orders| orders.attempt.suspension == Some(Suspension::Chosen));
        if committed.info.trigger != Trigger::Final && !is_suspending_rank {
            return Ok((committed, false));
        }
        let cleared = self.clear_for_leaving(id).flatten();
        if cleared.is_err() {
            self.prover.forget(id);
            self.saver
                .engine
                .withdraw(id)
                .unwrap_or_else(|error| warn!("cannot withdraw checkpoint {}: {error}", id.number));
        }
        Ok((committed, cleared?))
    }

    /// Returns what kind of checkpoint was committed, if one was.
    pub(super) fn checkpoint(&mut self, planned: Trigger) -> Result<Option<Trigger>> {
        let keeper = self.keeper;
        let started = Instant::now();
        let mut occasion =
            Occasion { trigger: planned, request: keeper.inbox.with(|orders| orders.attempt.checkpoint_request) };
        let taken = self.take(&mut occasion).and_then(|committed| self.vet(committed)).map_err(CheckpointError::from);
        let result = match taken {
            Ok((committed, is_proven)) => self.accept(committed, is_proven, &occasion).map(Some),
            Err(error) => {
                let is_prompt = matches!(error, CheckpointError::Refused(_)) && started.elapsed() < PROMPT_REFUSAL;
                if is_prompt && self.refusals < QUICK_TRIES {
                    self.resume_capture()?;
                    self.refusals += 1;
                    keeper.inbox.wait(TICK / 4);
                    return Ok(None);
                }
                self.report_failure(error, &occasion).map(|()| None)
            }
        };
        self.refusals = 0;
        self.answered_request = self.answered_request.max(occasion.request);
        self.heeded.extend([planned].into_iter().filter(|it| matches!(it, Trigger::Notice | Trigger::Rebalance)));
        self.collected_for = None;
        match result {
            Err(_) if keeper.is_stopped() => Err(afloat_snapshot::Error::Interrupted.into()),
            other => other,
        }
    }

    /// The job must be thawed.
    fn resume_capture(&mut self) -> Result<()> {
        let keeper = self.keeper;
        Ok(self.saver.source.capture.resume(&|| keeper.is_stopped())?)
    }

    fn accept(
        &mut self,
        Committed { mut info, frozen }: Committed,
        is_proven: bool,
        occasion: &Occasion,
    ) -> Result<Trigger> {
        let trigger = info.trigger;
        let mut resumed = Ok(());
        if trigger == Trigger::Final {
            frozen.into_iter().for_each(crate::keeper::freezer::Frozen::for_good);
            // It may have come to be held only during this checkpoint.
            self.watch_use()?;
        } else {
            // The GPUs' driver needs the job to run. With a rank's link cut, no other rank can tell.
            self.held = frozen.filter(|_| !self.saver.source.capture.has_device_memory());
            // Only now that the checkpoint is in the store, so that a driver which fails or hangs costs no work.
            let returning = Instant::now();
            resumed = self.resume_capture();
            add_time_in_driver(&mut info, returning.elapsed());
        }
        let id = info.id;
        let gpu_seconds = info.gpu_seconds;
        self.keeper.journal.record(&Fact::Checkpointed { info, request: occasion.request })?;
        if is_proven {
            self.keeper.journal.record(&Fact::Tried { number: id.number, failure: None })?;
        } else {
            self.prover.note_commit(id);
        }
        self.progress.note_commit(id);
        self.backlog.pending_bytes = 0;
        self.next_forecast = self.next_forecast.min(Instant::now() + TICK);
        self.plan_periodic(gpu_seconds)?;
        resumed.map(|()| trigger)
    }

    /// Fails if the job cannot run on.
    fn report_failure(&mut self, error: CheckpointError, occasion: &Occasion) -> Result<()> {
        let keeper = self.keeper;
        let (error, is_the_jobs_doing) = match error {
            CheckpointError::Wrecked(error) => return Err(error),
            CheckpointError::Refused(error) | CheckpointError::Blocked(error) => (error, true),
            CheckpointError::Failed(error) => (error, false),
        };
        self.resume_capture()?;
        self.plan_periodic(0.0)?;
        // A job that is ending cannot be dumped, and that is no fault.
        if keeper.is_stopped() || (self.has_exited_within(TICK) && self.saver.source.ending()? == Ending::Finished) {
            return Ok(());
        }
        self.not_before = Instant::now() + RETRY;
        self.failed_checkpoints += 1;
        // A store that fails will come back, and the job is held until then. CRIU would only refuse again.
        if keeper.hold.is_held() && is_the_jobs_doing {
            keeper.hold.lift(&keeper.cgroups.job)?;
        }
        let advice = if is_the_jobs_doing { format!(". {ADVICE}") } else { String::new() };
        let cause = describe(&error) + &advice;
        keeper.journal.record(&Fact::CheckpointFailed {
            cause,
            request: occasion.request,
            was_final: occasion.trigger == Trigger::Final,
        })
    }

    pub(super) fn plan_periodic(&mut self, gpu_seconds: f64) -> Result<()> {
        let Some(every) = self.keeper.orders.attempt.spec.checkpoint_every.0 else { return Ok(()) };
        let period = Pacing::period(every.0, gpu_seconds);
        self.next_periodic = Some(Instant::now() + period);
        if period > every.0 && !std::mem::replace(&mut self.has_told_of_spacing, true) {
            let message = format!(
                "Periodic checkpoints come every {}, and not every {every}, since each moves GPU memory for {}.",
                about(period.as_secs_f64()),
                about(gpu_seconds)
            );
            self.keeper.journal.record(&Fact::Warning { message })?;
        }
        Ok(())
    }

    /// Between checkpoints: keeps the store tidy, and keeps what is pending small enough for a notice.
    pub(super) fn look_ahead(&mut self, orders: &Orders) -> Result<()> {
        let (keeper, program) = (self.keeper, self.program.clone());
        let news = || {
            keeper.inbox.with(|now| now.cloud != orders.cloud || now.attempt != orders.attempt)
                || program.exit_code().is_some()
                || keeper.hold.is_held()
        };
        self.attend_to_trials()?;
        if let Some(cause) = self.saver.source.capture.look_out(&self.saver.source.stage, &news)? {
            keeper.journal.record(&Fact::Uncapturable { cause })?;
        }
        let (keep, decided) = (&orders.attempt.keep, orders.attempt.newest_checkpoint);
        if self.collected_for.as_ref() != Some(keep) && orders.cloud.reclaim_at.is_none() {
            let needed: Vec<_> = keep.iter().copied().chain(self.prover.on_trial()).collect();
            match self.saver.engine.collect(&needed, decided, &news) {
                Err(afloat_snapshot::Error::Interrupted) => return Ok(()),
                result => result.unwrap_or_else(|error| warn!("cannot clean up the store: {error}")),
            }
            self.collected_for = Some(keep.clone());
        }
        if self.next_forecast <= Instant::now() && !news() {
            // A fault that matters shows in the next checkpoint too, which reports it.
            self.forecast(orders, &news).unwrap_or_else(|error| warn!("cannot look ahead: {}", describe(&error)));
        }
        Ok(())
    }

    fn forecast(&mut self, orders: &Orders, news: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let (keeper, started, notice) = (self.keeper, Instant::now(), orders.attempt.expected_notice.0);
        self.next_forecast = started + forecast_period(keeper);
        self.backlog = self.saver.backlog()?;
        let noticed = orders.cloud.reclaim_at;
        // Looking must stay cheap beside the job's own work, however many files it has.
        let period = if noticed.is_some() { TICK } else { forecast_period(keeper) };
        self.next_forecast = started + period.max(started.elapsed() * 20);
        if self.saver.source.pacing.needs_probe(self.backlog) && noticed.is_none() {
            self.saver.source.pacing.wrote(&self.saver.engine.probe_store()?);
        }
        self.report_risk(notice)?;

        let pacing = &mut self.saver.source.pacing;
        pacing.cool_down();
        if pacing.must_copy_ahead(self.backlog, notice)
            || (noticed.is_some() && pacing.shortens_the_pause(self.backlog))
        {
            let last_moment = noticed.map(|at| at - pacing.lead(self.backlog, notice));
            // A job that looked safe may be growing, and must not become at risk unseen behind one long pass.
            let look_again = (!self.at_risk).then(|| Instant::now() + pacing.slice(self.backlog, notice));
            let interrupt = || {
                news()
                    || last_moment.is_some_and(|at| at <= Utc::now())
                    || look_again.is_some_and(|at| at <= Instant::now())
            };
            self.collected_for = None;
            if noticed.is_none() {
                self.saver.tidy()?;
            }
            self.backlog = self.saver.copy_ahead(&interrupt)?;
            self.report_risk(notice)?;
        }
        Ok(())
    }

    fn report_risk(&mut self, notice: Duration) -> Result<()> {
        let forecast = self.saver.source.pacing.risk(self.backlog, notice, self.at_risk);
        if std::mem::replace(&mut self.at_risk, forecast.is_some()) != self.at_risk {
            self.keeper.journal.record(&Fact::Risk { forecast })?;
        }
        Ok(())
    }
}

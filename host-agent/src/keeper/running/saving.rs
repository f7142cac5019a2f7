//! When a running job is checkpointed or copied ahead, and what follows from the result.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use afloat_model::{checkpoint::Trigger, protocol::Fact, units::about};
use anyhow::Result;
use chrono::Utc;
use tracing::warn;

use super::{Job, TICK, forecast_period};
use crate::{
    gpu::obstacles::ADVICE,
    keeper::{
        checkpoint::{QUICK_TRIES, Wrecked},
        describe,
        method::Method,
        pacing::Pacing,
    },
    mailbox::Orders,
    sandbox::Refusal,
};

/// After a failed checkpoint, before the keeper tries again of its own accord.
const RETRY: Duration = Duration::from_secs(2);
const PROMPT_REFUSAL: Duration = Duration::from_secs(8);

impl Job<'_> {
    pub(super) fn due(&self, orders: &Orders) -> Option<Trigger> {
        let (now, cloud) = (Instant::now(), orders.cloud);
        if orders.attempt.checkpoint_request > self.answered_request {
            return Some(Trigger::Requested);
        }
        let reasons = [
            (Trigger::Final, self.keeper.must_park(&self.saver.pacing, self.backlog)),
            // For ranks that would be one hold more, shortly before the one in which it leaves.
            (Trigger::Notice, cloud.reclaim_at.is_some() && orders.attempt.rank.is_none()),
            (Trigger::Rebalance, cloud.rebalance_recommended),
            (Trigger::Periodic, self.next_periodic.is_some_and(|at| at <= now)),
        ];
        let due = reasons.into_iter().find(|(trigger, is_due)| *is_due && !self.heeded.contains(trigger));
        due.filter(|_| self.not_before <= now).map(|(trigger, _)| trigger)
    }

    /// Returns what kind of checkpoint was committed, if one was.
    pub(super) fn checkpoint(&mut self, planned: Trigger) -> Result<Option<Trigger>> {
        let keeper = self.keeper;
        let asked = || keeper.inbox.with(|orders| orders.attempt.checkpoint_request);
        let (trigger, request) = (Cell::new(planned), Cell::new(asked()));
        let decide = |pacing: &Pacing, backlog| {
            request.set(asked().max(request.get()));
            trigger.set(if keeper.must_park(pacing, backlog) { Trigger::Final } else { planned });
            trigger.get()
        };
        let program = &self.program;
        let is_calm = keeper.inbox.with(|orders| orders.cloud.reclaim_at.is_none()) && planned != Trigger::Final;
        let hurry = |pacing: &Pacing, backlog| keeper.time_is_up(pacing, backlog) || program.exit_code().is_some();
        let started = Instant::now();
        let result = self.saver.checkpoint(is_calm, &hurry, decide, &|| keeper.is_stopped());

        let result = match (result, self.saver.wreck.take()) {
            (Ok(info), Some(wreck)) => {
                keeper.journal.record(&Fact::Checkpointed { info, request: request.get() })?;
                Err(wreck.into())
            }
            (result, wreck) => wreck.map_or(result, |wreck| Err(wreck.into())),
        };

        // A refusal that took long has cost the job enough already.
        let refused_at_once =
            result.as_ref().is_err_and(anyhow::Error::is::<Refusal>) && started.elapsed() < PROMPT_REFUSAL;
        if refused_at_once && self.saver.refusals < QUICK_TRIES {
            self.saver.refusals += 1;
            keeper.inbox.wait(TICK / 4);
            return Ok(None);
        }
        let (trigger, request, now) =
            (result.as_ref().map_or(trigger.get(), |info| info.trigger), request.get(), Instant::now());
        self.answered_request = self.answered_request.max(request);
        self.heeded.extend([planned].into_iter().filter(|it| matches!(it, Trigger::Notice | Trigger::Rebalance)));
        self.plan_periodic(result.as_ref().map_or(0.0, |info| info.gpu_seconds))?;
        self.collected_for = None;
        match result {
            Ok(info) => {
                self.backlog.pending_bytes = 0;
                self.next_forecast = self.next_forecast.min(now + TICK);
                if trigger == Trigger::Final {
                    // It may have come to be held only during this checkpoint.
                    self.watch_use()?;
                }
                keeper.journal.record(&Fact::Checkpointed { info, request })?;
                Ok(Some(trigger))
            }
            Err(error) if error.is::<Wrecked>() && keeper.is_stopped() => {
                Err(afloat_snapshot::Error::Interrupted.into())
            }
            Err(error) if error.is::<Wrecked>() => Err(error),
            // A job that is ending cannot be dumped, and that is no fault.
            Err(_) if keeper.is_stopped() || (self.has_exited_within(TICK) && !self.has_quit()?) => Ok(None),
            Err(error) => {
                (self.not_before, self.saver.refusals) = (now + RETRY, 0);
                self.failed_checkpoints += 1;
                let was_final = trigger == Trigger::Final;
                // A store that fails will come back, and the job is held until then. CRIU would only refuse again.
                if keeper.hold.is_held() && error.is::<Refusal>() {
                    keeper.hold.lift(&keeper.cgroups.job)?;
                }
                let advice = if error.is::<Refusal>() { format!(". {ADVICE}") } else { String::new() };
                keeper.journal.record(&Fact::CheckpointFailed {
                    cause: describe(&error) + &advice,
                    request,
                    was_final,
                })?;
                Ok(None)
            }
        }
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
        if let Method::Cooperative(job_itself) = &mut self.saver.method {
            job_itself.look(self.saver.stage.sandbox)?;
        }
        if let Some(cause) = self.saver.method.look_out(&news) {
            keeper.journal.record(&Fact::Uncapturable { cause })?;
        }
        let (keep, decided) = (&orders.attempt.keep, orders.attempt.newest_checkpoint);
        if self.collected_for.as_ref() != Some(keep) && orders.cloud.reclaim_at.is_none() {
            match self.saver.engine.collect(keep, decided, &news) {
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
        if self.saver.pacing.needs_probe(self.backlog) && noticed.is_none() {
            self.saver.pacing.wrote(&self.saver.engine.probe_store()?);
        }
        self.report_risk(notice)?;

        let pacing = &mut self.saver.pacing;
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
            self.backlog = self.saver.copy_ahead(noticed.is_none(), &interrupt)?;
            self.report_risk(notice)?;
        }
        Ok(())
    }

    fn report_risk(&mut self, notice: Duration) -> Result<()> {
        let forecast = self.saver.pacing.risk(self.backlog, notice, self.at_risk);
        if std::mem::replace(&mut self.at_risk, forecast.is_some()) != self.at_risk {
            self.keeper.journal.record(&Fact::Risk { forecast })?;
        }
        Ok(())
    }
}

//! Spot or on-demand, for a task that may use both.
//!
//! With a deadline this is the Uniform Progress policy of "Can't Be Late" (Wu et al., NSDI 2024): take spot whenever
//! there is some; without, wait while ahead of an even pace, and catch up on on-demand; and near the end take no risk.

use super::{Attempt, AttemptPhase, Intent, Step};
use crate::{
    event::Kind,
    host::Host,
    ids::HostId,
    placement::{Market, Offering},
    seconds_between,
    units::Span,
};

/// Spot instances that are lost before the task has run on them, after which spot counts as unavailable.
const FRUITLESS_TRIES: usize = 3;

/// In seconds.
struct Pace {
    /// The time left, beyond what the rest of the work needs.
    slack: f64,
    /// How long it could stand still before it falls behind an even pace.
    lead: f64,
    /// The slack that spot can use up: one start that comes to nothing, one rollback, and the start on on-demand.
    margin: f64,
}

impl Step<'_> {
    /// The running time that the job has behind it, without what was lost.
    pub(super) fn progress(&self) -> f64 {
        let attempt = self.view.attempt.as_ref().filter(|attempt| attempt.phase != AttemptPhase::Closing);
        let running = attempt.and_then(|attempt| attempt.running_at);
        self.view.task.run_seconds + running.map_or(0.0, |since| seconds_between(since, self.now))
    }

    fn pace(&self) -> Option<Pace> {
        let (spec, task) = (&self.view.spec, &self.view.task);
        let (deadline, work) = (spec.deadline?, spec.estimate?.0.as_secs_f64());
        let saved = self.view.checkpoints.last().map_or(0.0, |checkpoint| checkpoint.info.run_seconds);
        let is_running = self.view.attempt.as_ref().is_some_and(|attempt| attempt.running_at.is_some());
        let (done, start) =
            (if is_running { self.progress() } else { saved }, task.first_admitted_at.unwrap_or(self.now));
        let rollback = spec.checkpoint_every.0.unwrap_or_default().0;
        Some(Pace {
            slack: (deadline - self.now).as_seconds_f64() - (work - done).max(0.0),
            lead: done / work * seconds_between(start, deadline) - seconds_between(start, self.now),
            margin: (self.policy.changeover.0 * 2 + rollback).as_secs_f64(),
        })
    }

    fn wake_in(&mut self, seconds: f64) {
        self.wake_at(self.now + Span::millis((seconds.clamp(0.0, 1e7) * 1000.0) as u64 + 1));
    }

    /// Why the next host must be on-demand, if it must. `lacks_spot` once spot has been looked for in vain.
    pub(super) fn needs_on_demand(&mut self, lacks_spot: bool) -> Option<&'static str> {
        let task = &self.view.task;
        if self.view.spec.market != Market::SpotFirst {
            return None;
        }
        let is_fruitless = task.experience.early_losses.len() >= FRUITLESS_TRIES;
        match self.pace() {
            Some(pace) if pace.slack <= pace.margin => Some("its deadline leaves no time for spot"),
            _ if task.returns_to_spot => None,
            Some(pace) if (lacks_spot || is_fruitless) && pace.lead <= 0.0 => {
                Some("there is no spot capacity, and it must keep pace with its deadline")
            }
            Some(pace) => {
                self.wake_in(if lacks_spot { pace.lead } else { f64::MAX }.min(pace.slack - pace.margin));
                None
            }
            None if is_fruitless => Some("spot instances are taken back before it can run on them"),
            None => {
                let give_up = task.short_of_capacity_since.unwrap_or(self.now) + self.policy.spot_patience;
                self.wake_at(if lacks_spot { give_up } else { self.now });
                (lacks_spot && give_up <= self.now).then_some("there is no spot capacity")
            }
        }
    }

    /// Decides whether a running task sets out from on-demand for spot.
    pub(super) fn consider_spot(&mut self, host: &Host, attempt: &Attempt) {
        let is_settled = attempt.phase == AttemptPhase::Running && self.view.task.intent == Intent::Run;
        let may_leave = self.view.spec.market == Market::SpotFirst && host.order.market == Market::OnDemand;
        if !is_settled || !may_leave {
            return;
        }
        let changeover = self.policy.changeover.0.as_secs_f64();
        let next_try =
            self.view.task.spot_tried_at.max(attempt.running_at).unwrap_or(self.now) + self.policy.spot_retry;
        let is_due = match self.pace() {
            // Its slack stays the same while it runs, so this is for good.
            Some(pace) if pace.slack <= pace.margin + changeover => return self.view.task.returns_to_spot = false,
            Some(pace) => {
                self.wake_in(changeover / 4.0);
                pace.lead >= 2.0 * changeover
            }
            None => {
                self.wake_at(next_try.max(self.now + Span::seconds(1)));
                next_try <= self.now
            }
        };
        let can_move = self.view.task.checkpoint_failed_at.is_none_or(|at| at + self.policy.spot_retry <= self.now);
        self.view.task.returns_to_spot |= is_due && can_move && self.spot_pays(host);
    }

    /// Whether the rest of the run would save more than a float costs. Without an estimate it is taken to last as long again.
    fn spot_pays(&self, host: &Host) -> bool {
        let (spec, done) = (self.view.sized_spec(), self.progress());
        let left = spec.estimate.map(|work| work.0.as_secs_f64() - done).filter(|left| *left > 0.0).unwrap_or(done);
        let spot = self.catalog.offerings.iter().filter(|it| it.fits(&spec)).filter_map(|it| it.spot_usd_per_hour);
        let saving = |(spot, now): (f64, f64)| left * (now - spot) - self.policy.changeover.0.as_secs_f64() * spot;
        let own = |offering: &Offering| offering.rank(Market::OnDemand) * spec.need().share_of(host.capacity);
        spot.min_by(f64::total_cmp).is_some_and(|spot| saving((spot, own(&host.offering))) > 0.0)
    }

    /// For a task that has set out for spot and found none. True if it stops all the same, and waits for some.
    pub(super) fn rests_without_spot(&mut self) -> bool {
        let rests = self.pace().is_some();
        let task = &mut self.view.task;
        (task.returns_to_spot, task.spot_tried_at) = (rests, Some(self.now));
        self.wake_at(self.now + self.policy.spot_retry);
        rests
    }

    /// Call once the task runs on the host.
    pub(super) fn tell_of_return_to_spot(&mut self, host: &HostId) {
        if self.host(host).is_some_and(|host| host.order.market == Market::Spot)
            && std::mem::take(&mut self.view.task.is_on_demand)
        {
            self.emit(Kind::MarketChanged, "The job is back on spot.").on(host);
        }
    }

    pub(super) fn tell_of_on_demand(&mut self, why: &str) {
        if !std::mem::replace(&mut self.view.task.is_on_demand, true) {
            self.emit(Kind::MarketChanged, format!("The job goes to an on-demand instance, since {why}."));
        }
    }

    /// Ends a job that has had its time. Otherwise it is looked at again when it will have.
    pub(super) fn enforce_time_limit(&mut self, attempt: &Attempt) {
        let is_running = attempt.running_at.is_some() && attempt.phase != AttemptPhase::Closing && !attempt.is_storing;
        let Some(limit) = self.view.spec.time_limit.filter(|_| is_running) else { return };
        let left = limit.0.as_secs_f64() - self.progress();
        if left <= 0.0 {
            self.fail(Some(super::TIMED_OUT), format!("The job has run for its time limit of {limit} (--time-limit)."));
        }
        self.wake_in(left);
    }
}

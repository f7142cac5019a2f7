//! A job's last steps on its host: being stopped, or having exited.

use std::time::Duration;

use afloat_model::{
    group::RankStep,
    protocol::{Exit, Fact, FailureKind},
};
use anyhow::Result;
use backon::{BlockingRetryable, ExponentialBuilder};
use chrono::Utc;
use nix::sys::signal::{Signal, kill};
use tracing::warn;

use super::Job;
use crate::keeper::{classify, describe, hooks::Moment};

impl Job<'_> {
    pub(super) fn let_go(&self) -> Result<()> {
        self.keeper.orders.attempt.leeway.hold_at().map_or(Ok(()), |_| self.keeper.hold.lift(&self.keeper.cgroups.job))
    }

    /// A missing one is the job's failure. One that cannot be stored is the attempt's, so the job goes back to its checkpoint.
    fn store_outputs(&self, mut exit: Exit) -> Result<Exit> {
        if !self.keeper.orders.attempt.spec.outputs.is_empty() {
            self.keeper.journal.record(&Fact::StoringOutputs)?;
            if let Some(link) = self.stage().sandbox.link_among_outputs() {
                let message = format!("Links are not stored with the outputs, and {link:?} is one.");
                self.keeper.journal.record(&Fact::Warning { message })?;
            }
            let store = || self.stage().sandbox.store_outputs(&|| self.keeper.is_stopped());
            let patience = ExponentialBuilder::new().with_max_times(8);
            let tell = |error: &anyhow::Error, _| {
                drop(
                    self.keeper
                        .journal
                        .record(&Fact::Warning { message: format!("It {}, and tries again.", describe(error)) }),
                )
            };
            let stored = store.retry(patience).when(|_| !self.keeper.is_stopped()).notify(tell).call();
            anyhow::ensure!(stored.is_ok() || !self.keeper.is_stopped(), afloat_snapshot::Error::Interrupted);
            let missing = stored.map_err(classify(FailureKind::Output))?;
            if exit.code == 0 && !missing.is_empty() {
                exit.cause = Some(format!("has left no output at {}", missing.join(", ")));
            }
        }
        Ok(exit)
    }

    pub(super) fn stop(mut self) -> Result<()> {
        // What a rank that goes back still does would be undone, or be done twice.
        if self.keeper.rank_order().is_some_and(|order| order.step == RankStep::Abandon) {
            return Ok(());
        }
        self.held = None;
        self.let_go()?;
        // It may have exited just now.
        let _ = self.program.pid().map(|init| kill(init, Signal::SIGTERM));
        let grace = self.keeper.orders.attempt.spec.stop_grace;
        if !self.has_exited_within(grace.0) {
            let message = format!("The job did not end within {grace} of SIGTERM, so it is killed.");
            self.keeper.journal.record(&Fact::Warning { message })?;
        }
        self.stage().stop_helpers();
        self.keeper.kill_job()?;
        self.saver.source.output.drain().map(drop)
    }

    pub(super) fn finish(mut self, code: i32) -> Result<()> {
        self.prover.call_off()?;
        self.held = None;
        let output = self.saver.source.output.drain()?;
        self.watch_limits()?;
        // A job can get to its own end before it is killed for a limit.
        let code = if self.limits.is_fatal() && code == 0 { 128 + Signal::SIGKILL as i32 } else { code };
        self.let_go()?;
        let at = self.program.exited_at().map(|at| Utc::now() - at.elapsed());
        let (exit, is_rank) =
            (Exit { code, cause: self.limits.cause_of_exit(code), output, at }, self.keeper.rank_order().is_some());
        let exit = if is_rank && !exit.is_failure() {
            self.see_off(|| self.store_outputs(exit))?
        } else {
            self.store_outputs(exit)?
        };
        if is_rank {
            // No later host would send it. A rank that is lost before this goes back, and prints it again.
            let is_sent =
                || Ok(self.keeper.is_stopped() || self.keeper.mailbox.shipped()?.is_some_and(|it| it.reaches(output)));
            afloat_linux::process::wait_until(Duration::MAX, is_sent)?;
        }
        let stored =
            self.saver.store_result(&exit).inspect_err(|error| warn!("cannot store the result: {error:#}")).is_ok();
        self.keeper.journal.record(&Fact::Exited { exit, stored })?;
        self.stage().stop_helpers();
        self.keeper.run_in_sandbox(Moment::Epilog, &self.stage().sandbox, Some(code))
    }
}

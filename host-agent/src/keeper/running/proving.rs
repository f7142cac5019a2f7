//! What follows from a trial restore, and the rule that a job gives up its host unforced only for a proven checkpoint.

use std::time::Instant;

use afloat_model::{
    checkpoint::CheckpointId,
    protocol::{Fact, Suspension},
};
use anyhow::{Result, anyhow};

use super::Job;
use crate::keeper::{Keeper, trial::Verdict};

impl Keeper {
    /// Whether the job must leave whatever becomes of its checkpoint, since staying is no better.
    fn is_forced_to_leave(&self) -> bool {
        self.hold.is_held()
            || self.inbox.with(|orders| {
                let cloud = orders.cloud;
                cloud.reclaim_at.is_some()
                    || cloud.maintenance_at.is_some()
                    || orders.attempt.suspension == Some(Suspension::OverBudget)
            })
    }
}

impl Job<'_> {
    pub(super) fn attend_to_trials(&mut self) -> Result<()> {
        let Some((checkpoint, verdict)) = self.prover.attend()? else { return Ok(()) };
        self.collected_for = None;
        self.report(checkpoint, verdict)
    }

    fn report(&mut self, checkpoint: CheckpointId, verdict: Verdict) -> Result<()> {
        let number = checkpoint.number;
        let fact = match verdict {
            Verdict::Proven => Fact::Tried { number, failure: None },
            Verdict::Unrestorable(cause) => Fact::Tried { number, failure: Some(cause) },
            Verdict::Damaged(cause) => {
                // So that the next checkpoint is whole, and comes at once.
                self.saver.engine.forget_all_packs();
                self.next_periodic = self.next_periodic.map(|_| Instant::now());
                Fact::Tried { number, failure: Some(cause) }
            }
            Verdict::Inconclusive(_) if self.has_told_of_inconclusive_trial => return Ok(()),
            Verdict::Inconclusive(cause) => {
                self.has_told_of_inconclusive_trial = true;
                Fact::Warning {
                    message: format!("Checkpoint {number} could not be tried, and so is not proven: {cause}."),
                }
            }
        };
        self.keeper.journal.record(&fact)
    }

    /// For a job that stands still in this checkpoint, and would now leave. The inner error says why it may not.
    /// Otherwise it tells whether the checkpoint is proven.
    pub(super) fn clear_for_leaving(&mut self, checkpoint: CheckpointId) -> Result<Result<bool>> {
        let keeper = self.keeper;
        if self.prover.has_proven(checkpoint) || keeper.is_forced_to_leave() {
            return Ok(Ok(self.prover.has_proven(checkpoint)));
        }
        let cause = match self.prover.try_now(checkpoint, &|| keeper.is_forced_to_leave() || keeper.is_stopped())? {
            None => return Ok(Ok(false)),
            Some(Verdict::Proven) => return Ok(Ok(true)),
            Some(Verdict::Unrestorable(cause)) => anyhow!("a trial shows that it cannot be restored: {cause}"),
            Some(Verdict::Inconclusive(cause)) => anyhow!("it could not be proven: {cause}"),
            Some(Verdict::Damaged(cause)) => {
                self.saver.engine.forget_all_packs();
                anyhow!("a trial shows that it is damaged: {cause}")
            }
        };
        // A drain goes on asking, and each try stops the job.
        self.next_unforced_move = self.prover.not_before();
        Ok(Err(cause))
    }

    pub(super) fn may_try_to_leave(&self) -> bool {
        self.next_unforced_move <= Instant::now() || self.keeper.is_forced_to_leave()
    }
}

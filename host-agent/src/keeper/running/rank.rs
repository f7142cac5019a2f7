//! A job that is one rank of several. It takes a checkpoint only when told that all are held.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use afloat_linux::process::wait_until;
use afloat_model::{
    checkpoint::{CheckpointId, Trigger},
    group::{RankOrder, RankStep},
    protocol::{Fact, FailureKind},
};
use anyhow::{Result, bail};

use super::{Job, TICK};
use crate::{
    keeper::{Classified, Keeper, Stage, describe},
    mailbox::Orders,
};

/// Each is the number of the last hold in which that happened.
#[derive(Default)]
pub(super) struct Progress {
    held: u32,
    tried_to_save: u32,
    saved: u32,
    asked_after: u32,
    /// Why it has asked.
    trigger: Option<Trigger>,
    /// The last one that it has taken here.
    checkpoint: Option<CheckpointId>,
}

impl Progress {
    /// One that is restored has its checkpoint for this hold, and has yet to say that it is held.
    pub(super) fn on_arrival(keeper: &Keeper, restored_from: Option<CheckpointId>) -> Self {
        let hold = keeper.rank_order().filter(|_| restored_from.is_some()).map_or(0, |order| order.hold);
        Self { tried_to_save: hold, saved: hold, ..Self::default() }
    }

    pub(super) fn note_commit(&mut self, checkpoint: CheckpointId) {
        self.checkpoint = Some(checkpoint);
    }
}

impl Keeper {
    pub(in crate::keeper) fn rank_order(&self) -> Option<RankOrder> {
        self.inbox.with(|orders| orders.attempt.rank.clone())
    }
}

impl Stage<'_> {
    /// Before a rank's processes are there, since they come back bound to its address.
    pub(in crate::keeper) fn join_ranks(&self) -> Result<()> {
        self.keeper.rank_order().map_or(Ok(()), |order| self.sandbox.create_mesh(order.network))
    }

    pub(in crate::keeper) fn await_helpers(&self, meanwhile: impl Fn() -> Result<()>) -> Result<()> {
        self.helpers.start(self.keeper, &self.sandbox.bundle)?;
        loop {
            meanwhile()?;
            match self.helpers.are_ready() {
                Ok(true) => return Ok(()),
                Ok(false) => self.keeper.inbox.wait(TICK / 4),
                Err(cause) => bail!(Classified(FailureKind::Helper, cause)),
            }
        }
    }

    /// Waits until every rank is ready to run its command. The link is up meanwhile, since helpers may need each other.
    pub(in crate::keeper) fn line_up(&self) -> Result<()> {
        let (keeper, Some(first)) = (self.keeper, self.keeper.rank_order()) else { return Ok(()) };
        self.join_ranks()?;
        let keep_up = || {
            keeper.may_begin()?;
            self.sandbox.mesh()?.connect(&keeper.rank_order().map(|order| order.peers).unwrap_or_default())
        };
        self.await_helpers(keep_up)?;
        keeper.journal.record(&Fact::Held { hold: first.hold })?;
        while keeper.rank_order().is_some_and(|now| (now.hold, now.step) == (first.hold, RankStep::Hold)) {
            keep_up()?;
            keeper.inbox.wait(TICK);
        }
        keep_up()
    }

    /// A host that is being reclaimed has no time for them, and the other ranks wait.
    pub(in crate::keeper) fn stop_helpers(&self) {
        let grace = self.keeper.orders.attempt.spec.stop_grace.0;
        self.helpers.stop(if self.keeper.is_noticed() { grace.min(Duration::from_secs(1)) } else { grace });
    }
}

impl Job<'_> {
    /// One turn of the keeper's loop. True if the rank has its checkpoint, and leaves.
    pub(super) fn follow_ranks(&mut self, orders: &Orders, order: &RankOrder) -> Result<bool> {
        let keeper = self.keeper;
        match order.step {
            RankStep::Abandon => {}
            RankStep::Run => self.run_with_ranks(orders, order)?,
            RankStep::Hold | RankStep::Save => {
                if self.progress.held != order.hold {
                    self.hold(order.hold)?;
                }
                if order.step == RankStep::Save && self.progress.tried_to_save != order.hold {
                    return self.save(order.hold);
                }
                if self.progress.saved == order.hold
                    && keeper.must_park(&self.saver.source.pacing, self.backlog)
                    && self.may_leave_hold()?
                {
                    return Ok(true);
                }
            }
        }
        keeper.inbox.wait(TICK);
        Ok(false)
    }

    /// For a rank that is told to leave only after it has saved. One that was restored in this hold has shown that it can be.
    fn may_leave_hold(&mut self) -> Result<bool> {
        let Some(checkpoint) = self.progress.checkpoint else { return Ok(true) };
        if !self.may_try_to_leave() {
            return Ok(false);
        }
        let Err(error) = self.clear_for_leaving(checkpoint)? else { return Ok(true) };
        self.keeper
            .journal
            .record(&Fact::CheckpointFailed { cause: describe(&error), request: 0, was_final: true })
            .map(|()| false)
    }

    fn run_with_ranks(&mut self, orders: &Orders, order: &RankOrder) -> Result<()> {
        self.stage().sandbox.mesh()?.connect(&order.peers)?;
        self.held = None;
        match self.due(orders) {
            Some(trigger) if self.progress.asked_after != order.hold => {
                (self.progress.asked_after, self.progress.trigger) = (order.hold, Some(trigger));
                self.keeper.journal.record(&Fact::WantsCut)
            }
            Some(_) => Ok(()),
            None => self.look_ahead(orders),
        }
    }

    /// Cooperative ranks may need each other to save, and no connection of theirs is kept.
    fn hold(&mut self, hold: u32) -> Result<()> {
        if self.saver.source.capture.saves_processes() {
            self.stage().sandbox.mesh()?.cut()?;
            self.held = Some(self.keeper.freezer.freeze()?);
        }
        self.progress.held = hold;
        self.keeper.journal.record(&Fact::Held { hold })
    }

    fn save(&mut self, hold: u32) -> Result<bool> {
        let failures = self.failed_checkpoints;
        // It may have to run to get to a state that can be saved. With its link cut, no other rank can tell.
        let was_held = self.held.take().is_some();
        let planned = self.progress.trigger.filter(|it| *it != Trigger::Final).unwrap_or(Trigger::Periodic);
        let taken = self.checkpoint(planned)?;
        if was_held && self.held.is_none() {
            self.held = Some(self.keeper.freezer.freeze()?);
        }
        if taken.is_some() || self.failed_checkpoints > failures {
            (self.progress.tried_to_save, self.progress.trigger) = (hold, None);
            self.progress.saved = if taken.is_some() { hold } else { 0 };
            // Most causes, such as a connection in the making, soon pass.
            let sooner = |at: Instant| self.not_before + at.saturating_duration_since(self.not_before) / 10;
            self.next_periodic = self.next_periodic.map(|at| if taken.is_some() { at } else { sooner(at) });
        }
        Ok(taken == Some(Trigger::Final))
    }

    /// Does `work` for a rank whose program has succeeded, once all that it has sent has arrived.
    /// Meanwhile it answers holds, which must not wait for it.
    pub(super) fn see_off<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (keeper, mesh, is_done) = (self.keeper, self.stage().sandbox.mesh()?, AtomicBool::new(false));
        let (mut held, mut refused) = (self.progress.held, self.progress.tried_to_save);
        let mut answer = || match keeper.rank_order() {
            Some(RankOrder { step: RankStep::Run, peers, .. }) => mesh.connect(&peers),
            Some(RankOrder { hold, .. }) if std::mem::replace(&mut held, hold) != hold => {
                mesh.cut().and_then(|()| keeper.journal.record(&Fact::Held { hold }))
            }
            Some(RankOrder { step: RankStep::Save, hold, .. }) if std::mem::replace(&mut refused, hold) != hold => {
                let cause = "its program has exited, and what that has left is still on its way".into();
                keeper.journal.record(&Fact::CheckpointFailed { cause, request: 0, was_final: false })
            }
            _ => Ok(()),
        };
        thread::scope(|scope| {
            let answering =
                scope.spawn(|| wait_until(Duration::MAX, || answer().map(|()| is_done.load(Ordering::Relaxed))));
            let drain = || {
                // Outside a hold, only a rank that has exited has no host.
                let is_there = |rank: &u32| {
                    keeper.rank_order().is_some_and(|it| it.step != RankStep::Run || it.peers[*rank as usize].is_some())
                };
                wait_until(Duration::MAX, || Ok(!mesh.owing()?.iter().any(is_there) || keeper.is_stopped()))?;
                work()
            };
            let result = drain();
            is_done.store(true, Ordering::Relaxed);
            answering.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(result)
        })
    }
}

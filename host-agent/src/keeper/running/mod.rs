//! Watches over a job that is fully here.

mod ending;
mod rank;
mod saving;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use afloat_model::{
    checkpoint::{CheckpointId, Trigger},
    protocol::{Begin, Directive, Fact, FailureKind},
};
use afloat_snapshot::{Engine, tree::Tree};
use anyhow::Result;
use chrono::Utc;

use super::{
    Keeper, Stage,
    checkpoint::Checkpointer,
    doors::Doors,
    growth::Watcher,
    limits::Limits,
    method::Method,
    output::Output,
    pacing::{Backlog, Pacing},
    program::Program,
    shell::Shells,
};
use crate::{mailbox::Orders, sandbox::IN_MEMORY};

const TICK: Duration = Duration::from_millis(200);
/// The first checkpoint comes early, so that a job which cannot be checkpointed is found out long before a notice.
const FIRST_CHECKPOINT: Duration = Duration::from_secs(60);

/// How long the job has run, over all its hosts.
pub struct RunTime {
    before: f64,
    since: Instant,
}

impl RunTime {
    pub fn after(seconds: f64) -> Self {
        Self { before: seconds, since: Instant::now() }
    }

    pub fn seconds(&self) -> f64 {
        self.before + self.since.elapsed().as_secs_f64()
    }
}

pub struct Job<'a> {
    keeper: &'a Keeper,
    saver: Checkpointer<'a>,
    limits: Limits<'a>,
    watcher: Watcher<'a>,
    doors: Arc<Doors>,
    program: Program,
    backlog: Backlog,
    at_risk: bool,
    has_told_of_spacing: bool,
    progress: rank::Progress,
    failed_checkpoints: u32,
    next_periodic: Option<Instant>,
    next_forecast: Instant,
    not_before: Instant,
    answered_request: u32,
    /// The cloud's signals that have had their checkpoint.
    heeded: Vec<Trigger>,
    /// What the store was last cleaned up for. None when there may be new garbage.
    collected_for: Option<Vec<CheckpointId>>,
}

impl Keeper {
    fn is_stopped(&self) -> bool {
        self.inbox.with(|orders| orders.attempt.directive == Directive::Stop)
    }

    /// Whether the notice leaves only just enough time for a last checkpoint, or the job is held and waits for one.
    fn time_is_up(&self, pacing: &Pacing, backlog: Backlog) -> bool {
        let lead = pacing.lead(backlog, self.orders.attempt.expected_notice.0);
        self.hold.is_held()
            || self.inbox.with(|orders| orders.cloud.reclaim_at).is_some_and(|at| at - lead <= Utc::now())
    }

    fn must_park(&self, pacing: &Pacing, backlog: Backlog) -> bool {
        self.inbox.with(|orders| orders.attempt.directive == Directive::Park) || self.time_is_up(pacing, backlog)
    }
}

impl<'a> Job<'a> {
    pub fn new(
        stage: Stage<'a>,
        method: Method,
        (engine, tree): (Engine, Tree),
        output: Output,
        run_time: RunTime,
    ) -> Result<Self> {
        let (keeper, sandbox) = (stage.keeper, stage.sandbox);
        let program = Program::watch(sandbox.runc.init_pid()?, keeper.inbox.waker());
        let (order, spec) = (&keeper.orders.attempt, &keeper.orders.attempt.spec);
        if let Some(bytes) = order.leeway.hold_at() {
            keeper.hold.clone().guard(sandbox.memory_gauge(&keeper.cgroups.job), bytes, keeper.inbox.waker());
        }
        let (bundle, dir) = (sandbox.bundle()?.clone(), keeper.mailbox.dir.join(IN_MEMORY).join("shells"));
        let doors = Doors {
            shells: Shells {
                bundle,
                program: program.clone(),
                cgroup: keeper.cgroups.shells.clone(),
                dir,
                open: 0.into(),
            },
            network: sandbox.network.namespace()?,
            port: spec.publish,
            address: order.address,
            traffic_at: Instant::now().into(),
        };
        let (newest, is_proven) =
            keeper.inbox.with(|orders| (orders.attempt.newest_checkpoint, !orders.attempt.keep.is_empty()));
        let first =
            spec.checkpoint_every.0.map(|every| if is_proven { every.0 } else { every.0.min(FIRST_CHECKPOINT) });
        let (pacing, now) = (Pacing::default(), Instant::now());
        let is_restored =
            keeper.inbox.with(|orders| orders.attempt.begin != Some(Begin::Fresh)) && !method.is_cooperative();
        let progress = rank::Progress::on_arrival(keeper, is_restored);
        Ok(Self {
            keeper,
            limits: Limits::new(spec, &keeper.cgroups.job, &sandbox.disk),
            watcher: Watcher::new(order, sandbox.memory_gauge(&keeper.cgroups.job)),
            doors: doors.open(&keeper.mailbox)?,
            saver: Checkpointer {
                stage,
                engine,
                tree,
                output,
                pacing,
                run_time,
                next_number: newest + 1,
                written_ahead: 0,
                refusals: 0,
                method,
                program: program.clone(),
                wreck: None,
                is_held: false,
            },
            program,
            backlog: Backlog::default(),
            at_risk: false,
            has_told_of_spacing: false,
            progress,
            failed_checkpoints: 0,
            next_periodic: first.map(|first| now + first),
            next_forecast: now + forecast_period(keeper),
            not_before: now,
            answered_request: 0,
            heeded: Vec::new(),
            collected_for: None,
        })
    }

    /// Returns when the job has ended, is parked in its last checkpoint, or has been told to stop.
    pub fn supervise(mut self) -> Result<()> {
        loop {
            let exited = self.program.exit_code();
            self.saver.output.check()?;
            self.catch_early_kill()?;
            self.watch_limits()?;
            if exited.is_some() && !self.limits.is_fatal() && self.has_quit()? {
                // Ranks start again only together.
                if self.keeper.is_stopped() || self.keeper.rank_order().is_some() {
                    return Ok(());
                }
                self.start_again()?;
                continue;
            }
            if let Some(code) = exited {
                return self.finish(code);
            }
            if self.keeper.is_stopped() {
                return self.stop();
            }
            self.watch_use()?;
            let orders = self.keeper.inbox.with(Orders::clone);
            if self.limits.is_fatal() {
                self.keeper.cgroups.kill_job()?;
                self.keeper.inbox.wait(TICK);
            } else if let Some(order) = &orders.attempt.rank {
                if self.follow_ranks(&orders, order)? {
                    return Ok(());
                }
            } else if let Some(trigger) = self.due(&orders) {
                if self.checkpoint(trigger)? == Some(Trigger::Final) {
                    return Ok(());
                }
            } else {
                self.look_ahead(&orders)?;
                self.keeper.inbox.wait(TICK);
            }
        }
    }

    fn has_quit(&self) -> Result<bool> {
        self.saver.method.has_quit(&self.saver.stage, &self.program)
    }

    /// For a cooperative job that has saved by exiting, and does not have to leave.
    fn start_again(&mut self) -> Result<()> {
        let (keeper, saver) = (self.keeper, &mut self.saver);
        keeper.cgroups.kill_job()?;
        saver.output.drain()?;
        if let Method::Cooperative(job_itself) = &mut saver.method {
            let not_before = Instant::now() + job_itself.begin_anew(saver.stage.sandbox);
            self.next_periodic = self.next_periodic.map(|planned| planned.max(not_before));
        }
        saver.stage.sandbox.reset()?;
        saver.output = saver.stage.launch()?;
        self.program.replace(saver.stage.sandbox.runc.init_pid()?, keeper.inbox.waker());

        keeper.journal.record(&Fact::StartedAgain)
    }

    fn watch_limits(&mut self) -> Result<()> {
        let warnings = self.limits.look(self.saver.output.has_overflowed());
        warnings.into_iter().try_for_each(|message| self.keeper.journal.record(&Fact::Warning { message }))
    }

    /// One system call can take more than the room above the limit, and cannot be frozen half way.
    fn catch_early_kill(&mut self) -> Result<()> {
        if self.keeper.hold.is_held() && self.keeper.cgroups.job.oom_kills() > 0 {
            self.watch_use()?;
            anyhow::bail!(super::Classified(FailureKind::Outgrown, "took memory faster than it could be held".into()));
        }
        Ok(())
    }

    fn watch_use(&mut self) -> Result<()> {
        let news = self.watcher.look(self.keeper.hold.is_held(), self.doors.visited_at());
        news.map_or(Ok(()), |fact| self.keeper.journal.record(&fact))
    }

    fn has_exited_within(&self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        while self.program.exit_code().is_none() && Instant::now() < deadline {
            self.keeper.inbox.wait(deadline.saturating_duration_since(Instant::now()));
        }
        self.program.exit_code().is_some()
    }
}

fn forecast_period(keeper: &Keeper) -> Duration {
    (keeper.orders.attempt.expected_notice.0 / 24).max(TICK)
}

//! Watches over a job that is fully here.

mod ending;
mod proving;
mod rank;
mod saving;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use afloat_model::{
    checkpoint::{CheckpointId, Trigger},
    protocol::{Directive, Fact, FailureKind},
};
use afloat_snapshot::Engine;
use anyhow::Result;
use chrono::Utc;

use super::{
    Keeper, Stage,
    capture::{Capture, Ending},
    checkpoint::{Checkpointer, Source},
    doors::Doors,
    freezer::Frozen,
    growth::Watcher,
    job_files::JobFiles,
    limits::Limits,
    output::Output,
    pacing::{Backlog, Pacing},
    program::Program,
    prover::Prover,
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

/// What a job has to build on as it begins to run here.
pub struct Origin {
    pub engine: Engine,
    pub files: JobFiles,
    pub run_time: RunTime,
    /// None if it starts from nothing.
    pub checkpoint: Option<CheckpointId>,
}

/// The fields are dropped in this order: the job is killed with `saver`, and must not be thawed before.
pub struct Job<'a> {
    keeper: &'a Keeper,
    prover: Prover<'a>,
    saver: Checkpointer<'a>,
    /// A rank that is frozen until the others go on.
    held: Option<Frozen>,
    limits: Limits<'a>,
    watcher: Watcher<'a>,
    doors: Arc<Doors>,
    program: Program,
    backlog: Backlog,
    at_risk: bool,
    has_told_of_spacing: bool,
    has_told_of_inconclusive_trial: bool,
    /// Dumps in a row that CRIU has refused.
    refusals: u32,
    next_unforced_move: Instant,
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
    /// Whether the notice leaves only just enough time for a last checkpoint, or the job is held and waits for one.
    fn time_is_up(&self, pacing: &Pacing, backlog: Backlog) -> bool {
        let lead = pacing.lead(backlog, self.orders.attempt.expected_notice.0);
        self.hold.is_held()
            || self.inbox.with(|orders| orders.cloud.reclaim_at).is_some_and(|at| at - lead <= Utc::now())
    }

    fn is_told_to_park(&self) -> bool {
        self.inbox.with(|orders| orders.attempt.directive == Directive::Park)
    }

    fn must_park(&self, pacing: &Pacing, backlog: Backlog) -> bool {
        self.is_told_to_park() || self.time_is_up(pacing, backlog)
    }
}

impl<'a> Job<'a> {
    pub fn new(stage: Stage<'a>, capture: Box<dyn Capture>, output: Output, origin: Origin) -> Result<Self> {
        let keeper = stage.keeper;
        let sandbox = &stage.sandbox;
        let order = &keeper.orders.attempt;
        let spec = &order.spec;
        let program = Program::watch(sandbox.runc.init_pid()?, keeper.inbox.waker());
        if let Some(bytes) = order.leeway.hold_at() {
            keeper.hold.clone().guard(keeper.cgroups.job.clone(), keeper.freezer.clone(), bytes, keeper.inbox.waker());
        }
        let (bundle, dir) = (sandbox.bundle.clone(), keeper.mailbox.dir.join(IN_MEMORY).join("shells"));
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
        let (newest, has_checkpoint) =
            keeper.inbox.with(|orders| (orders.attempt.newest_checkpoint, !orders.attempt.keep.is_empty()));
        let first =
            spec.checkpoint_every.0.map(|every| if has_checkpoint { every.0 } else { every.0.min(FIRST_CHECKPOINT) });
        let now = Instant::now();
        let progress = rank::Progress::on_arrival(keeper, origin.checkpoint.filter(|_| capture.saves_processes()));
        Ok(Self {
            keeper,
            limits: Limits::new(spec, &keeper.cgroups.job, sandbox.disk.clone()),
            watcher: Watcher::new(order, &keeper.cgroups.job),
            doors: doors.open(&keeper.mailbox)?,
            prover: Prover::new(keeper, origin.checkpoint),
            saver: Checkpointer {
                engine: origin.engine,
                source: Source {
                    capture,
                    files: origin.files,
                    output,
                    program: program.clone(),
                    pacing: Pacing::default(),
                    run_time: origin.run_time,
                    next_number: newest + 1,
                    written_ahead: 0,
                    stage,
                },
            },
            held: None,
            program,
            has_told_of_inconclusive_trial: false,
            refusals: 0,
            next_unforced_move: now,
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
            self.check_host()?;
            self.catch_early_kill()?;
            self.watch_limits()?;
            if let Some(code) = exited {
                match if self.limits.is_fatal() { Ending::Finished } else { self.saver.source.ending()? } {
                    Ending::Finished => return self.finish(code),
                    // Ranks start again only together.
                    _ if self.keeper.is_stopped() || self.keeper.rank_order().is_some() => return Ok(()),
                    Ending::Saved => self.start_again()?,
                    Ending::RanPastSave => {
                        let cause = "has exited soon after it saved its state, and so starts again from that";
                        anyhow::bail!(super::Classified(FailureKind::QuitAfterSave, cause.into()))
                    }
                }
                continue;
            }
            if self.keeper.is_stopped() {
                return self.stop();
            }
            self.watch_use()?;
            let orders = self.keeper.inbox.with(Orders::clone);
            if self.limits.is_fatal() {
                self.keeper.kill_job()?;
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

    /// Before any exit is believed, since the job may have acted on a fault of ours.
    fn check_host(&self) -> Result<()> {
        self.saver.source.output.check()?;
        self.keeper.freezer.check()?;
        self.keeper.sentinel.is_out_of_room().map(drop)
    }

    fn stage(&self) -> &Stage<'a> {
        &self.saver.source.stage
    }

    /// For a cooperative job that has saved by exiting, and does not have to leave.
    fn start_again(&mut self) -> Result<()> {
        let keeper = self.keeper;
        let Source { capture, stage, output, .. } = &mut self.saver.source;
        keeper.kill_job()?;
        output.drain()?;
        let not_before = Instant::now() + capture.begin_anew(stage)?;
        self.next_periodic = self.next_periodic.map(|planned| planned.max(not_before));
        stage.sandbox.reset()?;
        *output = stage.launch()?;
        self.program.replace(stage.sandbox.runc.init_pid()?, keeper.inbox.waker());
        keeper.journal.record(&Fact::StartedAgain)
    }

    fn watch_limits(&mut self) -> Result<()> {
        let warnings = self.limits.look(self.saver.source.output.has_overflowed());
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

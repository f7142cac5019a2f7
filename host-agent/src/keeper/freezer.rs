//! The one owner of the job's freezer. The job stands still for as long as any guard exists.

use std::{sync::Arc, time::Duration};

use afloat_linux::{
    cgroup::{Cgroup, KILL_LIMIT},
    process::wait_until,
};
use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use crate::tracer::{Calls, Repair, Semaphore, Tracer};

const FREEZE_LIMIT: Duration = Duration::from_secs(30);

pub struct Freezer {
    job: Cgroup,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    guards: usize,
    /// From the first freeze on.
    tracer: Option<Tracer>,
    /// Once every thread has stopped.
    calls: Option<Calls>,
    repairs: Vec<Repair>,
    /// Why the job could not be thawed.
    failure: Option<String>,
}

#[must_use]
pub struct Frozen(Arc<Freezer>);

impl State {
    fn tracer(&mut self, job: &Cgroup) -> Result<&mut Tracer> {
        let tracer = self.tracer.take().map_or_else(|| Tracer::start(job), Ok)?;
        Ok(self.tracer.insert(tracer))
    }

    fn thaw(&mut self, job: &Cgroup) -> Result<()> {
        let Some(tracer) = &mut self.tracer else { return job.thaw() };
        let calls = self.calls.take().map_or_else(|| tracer.collect(), Ok)?;
        tracer.hold(calls)?;
        job.thaw()?;
        tracer.release(std::mem::take(&mut self.repairs))
    }
}

impl Freezer {
    pub fn new(job: Cgroup) -> Arc<Self> {
        Arc::new(Self { job, state: Mutex::default() })
    }

    /// No thread runs on in its own code, but one that is busy in the kernel may not have stopped yet.
    pub fn begin_freezing(self: &Arc<Self>) -> Result<Frozen> {
        let mut state = self.state.lock();
        if state.guards == 0 {
            state.tracer(&self.job)?.survey()?;
            self.job.begin_freezing()?;
        }
        state.guards += 1;
        Ok(Frozen(self.clone()))
    }

    pub fn freeze(self: &Arc<Self>) -> Result<Frozen> {
        let frozen = self.begin_freezing()?;
        frozen.complete().map(|()| frozen)
    }

    /// For a job that CRIU has rebuilt, and is about to let go of.
    pub fn take_over(self: &Arc<Self>, calls: Calls, repairs: Vec<Repair>) -> Result<Frozen> {
        let mut state = self.state.lock();
        self.job.begin_freezing()?;
        state.tracer(&self.job)?;
        state.calls = Some(calls);
        state.repairs = repairs;
        state.guards += 1;
        Ok(Frozen(self.clone()))
    }

    /// Fails if the job's threads may not be as they were. Whatever it does from then on does not count.
    pub fn check(&self) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(cause) = &state.failure {
            bail!("cannot thaw the job: {cause}");
        }
        ensure!(
            !state.tracer.as_mut().is_some_and(Tracer::has_died),
            "the process that keeps the job's waits has died"
        );
        Ok(())
    }

    /// Leaves the group thawed, for a hook or another start.
    pub fn kill_job(&self) -> Result<()> {
        self.job.begin_killing()?;
        // It may be waiting for a page of the job's, and its threads cannot end without it.
        let mut state = self.state.lock();
        *state = State { guards: state.guards, ..State::default() };
        drop(state);
        self.job.kill(KILL_LIMIT)?;
        self.job.thaw()
    }
}

impl Frozen {
    /// Waits until every thread has stopped.
    pub fn complete(&self) -> Result<()> {
        self.complete_within(FREEZE_LIMIT, || Ok(()))
    }

    pub fn complete_within(&self, limit: Duration, carry_on: impl Fn() -> Result<()>) -> Result<()> {
        let job = &self.0.job;
        let has_stopped = wait_until(limit, || carry_on().map(|()| job.is_frozen()))?;
        ensure!(
            has_stopped,
            "the job's processes did not stop within {limit:?}, as when one waits for a slow disk or mount"
        );
        let mut state = self.0.state.lock();
        if state.calls.is_none() {
            state.calls = Some(state.tracer(job)?.collect()?);
        }
        Ok(())
    }

    pub fn calls(&self) -> Result<Calls> {
        self.0.state.lock().calls.clone().context("the job is not frozen yet")
    }

    /// What a restore must do so that the job's processes have their adjustments to these again.
    pub fn repairs_for(&self, semaphores: Vec<Semaphore>) -> Result<Vec<Repair>> {
        if semaphores.is_empty() {
            return Ok(Vec::new());
        }
        let repairs = self.0.state.lock().tracer(&self.0.job)?.inspect(semaphores)?;
        self.complete().map(|()| repairs)
    }

    /// CRIU thaws the group while it holds the threads, and leaves it so if it is killed.
    pub fn renew(&self) -> Result<()> {
        self.0.job.begin_freezing()
    }

    /// The job is never to run again here.
    pub fn for_good(self) {
        std::mem::forget(self);
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.guards -= 1;
        if state.guards == 0
            && let Err(error) = state.thaw(&self.0.job)
        {
            state.failure = Some(format!("{error:#}"));
        }
    }
}

/// Shells and helpers write to the job's files, which must stand still while they are saved.
pub struct FrozenShells<'a>(&'a Cgroup);

impl<'a> FrozenShells<'a> {
    pub fn new(shells: &'a Cgroup) -> Result<Self> {
        let frozen = Self(shells);
        if shells.exists() {
            shells.begin_freezing()?;
            ensure!(
                wait_until(FREEZE_LIMIT, || Ok(shells.is_frozen()))?,
                "the job's shells did not stop within {FREEZE_LIMIT:?}"
            );
        }
        Ok(frozen)
    }
}

impl Drop for FrozenShells<'_> {
    fn drop(&mut self) {
        let _ = self.0.thaw();
    }
}

/// A trial beside the job would take half of the cores, and so double the pause.
pub struct FrozenTrial<'a>(&'a Cgroup);

impl<'a> FrozenTrial<'a> {
    /// It does not wait, since nothing depends on it. There may be no trial.
    pub fn new(trial: &'a Cgroup) -> Self {
        if trial.exists() {
            let _ = trial.begin_freezing();
        }
        Self(trial)
    }
}

impl Drop for FrozenTrial<'_> {
    fn drop(&mut self) {
        let _ = self.0.thaw();
    }
}

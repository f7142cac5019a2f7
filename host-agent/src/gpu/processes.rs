//! Takes a job's CUDA processes off their GPUs and puts them back. Each step is done for all before the next, and confirmed.
//!
//! The driver works through a thread in each process, so the job must not be frozen meanwhile.

use std::{collections::BTreeSet, time::Duration};

use afloat_linux::{
    cgroup::Cgroup,
    procfs::{self, describe, inner_id},
};
use afloat_model::{gpu::Gpu, units::MIB};
use afloat_snapshot::{Interrupt, catalog::Section};
use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{
    Allotment,
    child::DriverChild,
    cuda::{self, Answer, Call},
    obstacles,
};

/// A copy that is slower than this, in bytes a second, is taken to hang.
const SLOWEST_COPY: u64 = 100 * MIB;
/// What the driver says of a process that has not begun to use it.
const NOT_CUDAS: [&str; 2] = ["CUDA_ERROR_NOT_INITIALIZED", "CUDA_ERROR_INVALID_VALUE"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Running,
    Locked,
    Checkpointed,
    Failed,
}

impl State {
    pub(super) const ALL: [Self; 4] = [Self::Running, Self::Locked, Self::Checkpointed, Self::Failed];
}

/// The driver has answered, and with an error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Upset(String);

pub struct CudaProcesses {
    job: Cgroup,
    gpus: Vec<Gpu>,
    call_limit: Duration,
    /// Kept between checkpoints, since loading the driver takes seconds.
    caller: Option<DriverChild>,
}

/// The processes that are locked, or whose GPU memory is in their own.
pub struct Suspension(Vec<Pid>);

impl Suspension {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn in_job(&self) -> Suspended {
        Suspended(self.0.iter().filter_map(|pid| inner_id(*pid)).collect())
    }
}

/// Those processes, by their ids in the job.
#[derive(Default, Serialize, Deserialize)]
pub struct Suspended(Vec<i32>);

impl Section for Suspended {
    const NAME: &str = "cuda";
}

/// A GPU that the job has again stays itself. None if all do.
fn pairs(old: &[Gpu], new: &[Gpu]) -> Vec<(String, String)> {
    let [old, new] = [old, new].map(|gpus| gpus.iter().map(|gpu| gpu.uuid.clone()).collect::<BTreeSet<_>>());
    let stay = old.intersection(&new).filter(|_| old != new).map(|uuid| (uuid, uuid));
    stay.chain(old.difference(&new).zip(new.difference(&old))).map(|(old, new)| (old.clone(), new.clone())).collect()
}

impl CudaProcesses {
    /// None for a job without GPUs.
    pub fn of(job: &Cgroup, allotment: &Allotment, call_limit: Duration) -> Option<Self> {
        let gpus = allotment.gpus.clone();
        (!gpus.is_empty()).then(|| Self { job: job.clone(), gpus, call_limit, caller: None })
    }

    fn ask(&mut self, pid: Pid, call: &Call, interrupt: Interrupt<'_>) -> Result<Answer> {
        let copies = matches!(call, Call::Checkpoint | Call::Restore { .. });
        let bytes: u64 = self.gpus.iter().filter(|_| copies).map(|gpu| gpu.memory.0).sum();
        let limit = self.call_limit + Duration::from_secs(bytes / SLOWEST_COPY);
        let uuids: Vec<String> = self.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        let mut caller = self.caller.take().map_or_else(|| DriverChild::spawn(cuda::SUBCOMMAND, &uuids), Ok)?;
        let answer = caller.ask(&(pid.as_raw(), call), limit, interrupt);
        self.caller = answer.is_ok().then_some(caller);
        answer.with_context(|| format!("{} for {}", call.function(), describe(pid)))
    }

    fn call(&mut self, pid: Pid, call: &Call, interrupt: Interrupt<'_>) -> Result<i32> {
        let upset = |error| Upset(format!("{} for {} gave {error}", call.function(), describe(pid)));
        Ok(self.ask(pid, call, interrupt)?.map_err(upset)?)
    }

    fn state(&mut self, pid: Pid, interrupt: Interrupt<'_>) -> Result<State> {
        let number = self.call(pid, &Call::GetState, interrupt)?;
        Ok(State::ALL.get(number as usize).copied().unwrap_or(State::Failed))
    }

    fn step(&mut self, pids: &[Pid], call: Call, into: State, interrupt: Interrupt<'_>) -> Result<()> {
        // The job's other threads and processes run on, and may have ended one. One that ends during a call fails it.
        pids.iter().filter(|pid| obstacles::has_loaded(**pid, cuda::LIBRARY)).try_for_each(|pid| {
            self.call(*pid, &call, interrupt)?;
            // Asking changes nothing, and one lost answer is not worth the process.
            let state = self.state(*pid, interrupt).or_else(|_| self.state(*pid, interrupt))?;
            let is_not =
                || Upset(format!("after {}, {} is {state:?}, and not {into:?}", call.function(), describe(*pid)));
            ensure!(state == into, is_not());
            Ok(())
        })
    }

    /// A fork inherits the way to its parent's thread, and so may be answered for by that.
    fn has_own_state(&mut self, pid: Pid, interrupt: Interrupt<'_>) -> Result<bool> {
        let call = Call::GetRestoreThreadId;
        match self.ask(pid, &call, interrupt)? {
            Ok(id) => Ok(procfs::threads(pid).any(|own| own.as_raw() == id || inner_id(own) == Some(id))),
            Err(error) if NOT_CUDAS.contains(&error.as_str()) => Ok(false),
            Err(error) => Err(anyhow!("{} for {} gave {error}", call.function(), describe(pid))),
        }
    }

    /// The processes that use CUDA. Fails, and harms none, if there is something that the driver cannot save.
    pub fn survey(&mut self, interrupt: Interrupt<'_>) -> Result<Result<Vec<Pid>, String>> {
        if let Some(obstacle) = self.gpus[0].too_old().or_else(|| obstacles::on_gpus(&self.job)) {
            return Ok(Err(obstacle));
        }
        let mut found = Vec::new();
        for pid in self.job.processes() {
            if obstacles::has_loaded(pid, cuda::LIBRARY) && self.has_own_state(pid, interrupt)? {
                found.push(pid);
            } else if obstacles::holds_a_gpu(pid) {
                return Ok(Err(format!(
                    "{} has a GPU open and no CUDA state of its own, as after a fork from a process that uses CUDA. \
                     Start such workers with spawn or forkserver, and end any monitor such as nvidia-smi",
                    describe(pid)
                )));
            }
        }
        Ok(Ok(found))
    }

    /// Waits for running kernels, and holds up further CUDA calls. After a failure, [`Self::unlock_all`] undoes it.
    pub fn lock(&mut self, pids: &[Pid], interrupt: Interrupt<'_>) -> Result<()> {
        // The driver gives up by itself before we do, and then leaves the process running.
        let timeout_ms = (self.call_limit.as_millis() / 2).min(u32::MAX.into()) as u32;
        self.step(pids, Call::Lock { timeout_ms }, State::Locked, interrupt)
    }

    /// For processes whose memory has not left their GPUs. Fails if one has gone, which may be the driver's doing.
    pub fn unlock_all(&mut self, pids: &[Pid], interrupt: Interrupt<'_>) -> Result<()> {
        pids.iter().try_for_each(|pid| {
            ensure!(obstacles::has_loaded(*pid, cuda::LIBRARY), "a CUDA process ended while it was being locked");
            match self.state(*pid, interrupt) {
                Ok(State::Running) => Ok(()),
                _ => self.step(&[*pid], Call::Unlock, State::Running, interrupt),
            }
        })
    }

    /// They must be locked. The driver does not undo a call that fails, so after one the job must not run on.
    pub fn move_to_host(&mut self, pids: Vec<Pid>, interrupt: Interrupt<'_>) -> Result<Suspension> {
        self.step(&pids, Call::Checkpoint, State::Checkpointed, interrupt).map(|()| Suspension(pids))
    }

    /// Onto the GPUs that they came from. After a failure the job must not run on.
    pub fn resume(&mut self, suspension: Suspension, interrupt: Interrupt<'_>) -> Result<()> {
        self.move_to_gpus(&suspension.0, Vec::new(), interrupt)
    }

    /// For a job that CRIU has just restored, and that had the GPUs `old`.
    pub fn take_over(&mut self, Suspended(numbers): &Suspended, old: &[Gpu], interrupt: Interrupt<'_>) -> Result<()> {
        let all = self.job.processes();
        // The job runs already, and may have killed one.
        let pids: Vec<Pid> =
            all.into_iter().filter(|pid| inner_id(*pid).is_some_and(|it| numbers.contains(&it))).collect();
        self.move_to_gpus(&pids, pairs(old, &self.gpus), interrupt)
    }

    fn move_to_gpus(&mut self, pids: &[Pid], pairs: Vec<(String, String)>, interrupt: Interrupt<'_>) -> Result<()> {
        self.step(pids, Call::Restore { pairs }, State::Locked, interrupt)?;
        self.step(pids, Call::Unlock, State::Running, interrupt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_old_gpu_gets_a_new_one_of_its_own() {
        let gpu = |uuid: char| Gpu {
            uuid: uuid.into(),
            model: "".into(),
            memory: Default::default(),
            driver: "".into(),
            minor: 0,
        };
        let pairs = |old: &str, new: &str| {
            let [old, new] = [old, new].map(|uuids| uuids.chars().map(gpu).collect::<Vec<_>>());
            pairs(&old, &new).into_iter().map(|(old, new)| old + &new).collect::<Vec<_>>().join(" ")
        };
        assert_eq!([pairs("ab", "ba"), pairs("ab", "cd"), pairs("ab", "bc")], ["", "ac bd", "bb ac"]);
    }
}

//! Has NVIDIA's driver move the GPUs' memory into the processes' own, and CRIU dump those.

use std::time::{Duration, Instant};

use afloat_model::units::Size;
use afloat_snapshot::{Interrupt, catalog::Contents, read::Snapshot, write::Session};
use anyhow::{Context, Result, anyhow, ensure};

use super::{Capture, Pause, SaveFiles, Scene, Wrecked, criu::Criu};
use crate::{
    gpu::{CudaProcesses, Suspension, obstacles::ADVICE},
    keeper::{Stage, memory::JobMemory},
};

const FIRST_LOOK: Duration = Duration::from_secs(1);
const RAREST_LOOK: Duration = Duration::from_secs(30);

pub struct Cuda {
    processes: CudaProcesses,
    /// While their memory is off the GPUs.
    suspension: Option<Suspension>,
    lookout: Lookout,
}

/// Finds out before the first checkpoint that none will be possible.
struct Lookout {
    began: Instant,
    next: Instant,
    /// It is told only if it is seen twice in a row, since a fork that is about to run another program looks like one.
    suspect: Option<String>,
    has_told: bool,
}

impl Cuda {
    pub fn new(processes: CudaProcesses) -> Self {
        let now = Instant::now();
        Self {
            processes,
            suspension: None,
            lookout: Lookout { began: now, next: now + FIRST_LOOK, suspect: None, has_told: false },
        }
    }

    /// Returns how many bytes have moved.
    fn empty_gpus(&mut self, scene: &Scene<'_>) -> Result<u64> {
        let keeper = scene.stage.keeper;
        let job = &keeper.cgroups.job;
        let pids = self.processes.survey(scene.abort)?.map_err(|obstacle| anyhow!("{obstacle}. {ADVICE}"))?;
        let own = Size(job.memory_in_use());
        let on_gpus = Size(keeper.gpu_bytes());
        ensure!(
            own.0 + on_gpus.0 <= scene.stage.sandbox.bundle.memory_limit().0,
            "the job uses {own}, which is more than its --memory, and leaves no room for the {on_gpus} on its GPUs"
        );
        if let Err(error) = self.processes.lock(&pids, scene.abort) {
            self.processes.unlock_all(&pids, scene.abort).map_err(Wrecked::of)?;
            return Err(error);
        }
        let before = job.memory_in_use();
        let moved = self.processes.move_to_host(pids, scene.abort);
        let suspension = self.suspension.insert(moved.map_err(|error| Wrecked::of(anyhow!("{error:#}. {ADVICE}")))?);
        Ok(if suspension.is_empty() { 0 } else { job.memory_in_use().saturating_sub(before) })
    }
}

impl Capture for Cuda {
    fn memory(&self, stage: &Stage<'_>) -> JobMemory {
        Criu.memory(stage)
    }

    fn pause(&mut self, scene: &Scene<'_>) -> Result<Pause> {
        let began = Instant::now();
        let gpu_bytes = self.empty_gpus(scene)?;
        let preparing = began.elapsed();
        Ok(Pause { preparing, gpu_bytes, ..Criu.pause(scene)? })
    }

    fn save(
        &mut self,
        scene: &Scene<'_>,
        pause: &Pause,
        session: &mut Session<'_>,
        save_files: SaveFiles<'_>,
    ) -> Result<Contents> {
        let mut contents = Criu.save(scene, pause, session, save_files)?;
        contents.sections.insert(&self.suspension.as_ref().context("the GPUs are not emptied")?.in_job())?;
        Ok(contents)
    }

    fn resume(&mut self, abort: Interrupt<'_>) -> Result<(), Wrecked> {
        self.suspension
            .take()
            .map_or(Ok(()), |suspension| self.processes.resume(suspension, abort).map_err(Wrecked::of))
    }

    fn finish_restore(&mut self, stage: &Stage<'_>, snapshot: &Snapshot, interrupt: Interrupt<'_>) -> Result<()> {
        let sandbox = &stage.sandbox;
        sandbox.outside.gpus.renew_devices(sandbox.runc.init_pid()?).context("cannot make the GPUs' devices")?;
        let suspended = snapshot.contents().sections.get()?.unwrap_or_default();
        self.processes.take_over(&suspended, &snapshot.manifest.machine.gpus, interrupt)
    }

    fn look_out(&mut self, _: &Stage<'_>, interrupt: Interrupt<'_>) -> Result<Option<String>> {
        let lookout = &mut self.lookout;
        if lookout.has_told || Instant::now() < lookout.next {
            return Ok(None);
        }
        let seen = self.processes.survey(interrupt).ok().and_then(Result::err);
        lookout.next = Instant::now() + (lookout.began.elapsed() / 4).clamp(FIRST_LOOK, RAREST_LOOK);
        let before = std::mem::replace(&mut lookout.suspect, seen.clone());
        lookout.has_told = seen.is_some() && seen == before;
        Ok(seen.filter(|_| lookout.has_told).map(|obstacle| format!("{obstacle}. {ADVICE}")))
    }

    fn has_device_memory(&self) -> bool {
        true
    }
}

//! The three ways in which the state of a job's program gets into a checkpoint.

mod cooperative;
mod criu;
mod cuda;

use std::time::{Duration, Instant};

use afloat_model::checkpoint::OutputPosition;
use afloat_snapshot::{Interrupt, catalog::Contents, read::Snapshot, write::Session};
use anyhow::Result;

use self::{cooperative::Cooperative, criu::Criu, cuda::Cuda};
use super::{Stage, freezer::Frozen, memory::JobMemory, program::Program};
use crate::{gpu::CudaProcesses, process_state::FrozenJob};

/// The job may be in any state, and must not run on.
#[derive(Debug, thiserror::Error)]
#[error("a checkpoint broke off and left the job unusable: {0}")]
pub struct Wrecked(String);

impl Wrecked {
    pub fn of(cause: anyhow::Error) -> Self {
        Self(super::describe(&cause))
    }
}

/// What a capture works with during one checkpoint.
pub struct Scene<'r> {
    pub stage: &'r Stage<'r>,
    pub program: &'r Program,
    pub abort: Interrupt<'r>,
}

/// The job, standing still at a moment that can be saved.
pub struct Pause {
    pub frozen: Frozen,
    pub job: FrozenJob,
    pub frozen_at: Instant,
    /// What came before the freeze: emptying the GPUs, or the job's own save.
    pub preparing: Duration,
    pub gpu_bytes: u64,
}

/// What it means that the job's program has exited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Finished,
    /// It has exited only to save its state, and is started again from that.
    Saved,
    /// Likewise, but it has printed more since its checkpoint, and so goes back to that.
    RanPastSave,
}

/// Takes the job's files and output into the checkpoint.
pub type SaveFiles<'a> = &'a mut dyn FnMut(&mut Session<'_>) -> Result<Contents>;

/// After any error but [`Wrecked`], the job runs on as before once [`Capture::resume`] has been called.
pub trait Capture {
    /// What a checkpoint would hold of the job's memory.
    fn memory(&self, stage: &Stage<'_>) -> JobMemory;

    fn pause(&mut self, scene: &Scene<'_>) -> Result<Pause>;

    /// Calls `save_files` at the moment when the files belong with the rest.
    fn save(
        &mut self,
        scene: &Scene<'_>,
        pause: &Pause,
        session: &mut Session<'_>,
        save_files: SaveFiles<'_>,
    ) -> Result<Contents>;

    /// Once the job is thawed.
    fn resume(&mut self, _abort: Interrupt<'_>) -> Result<(), Wrecked> {
        Ok(())
    }

    /// Once CRIU has restored the job from this checkpoint, and it is thawed.
    fn finish_restore(&mut self, _stage: &Stage<'_>, _snapshot: &Snapshot, _interrupt: Interrupt<'_>) -> Result<()> {
        Ok(())
    }

    /// Between checkpoints. Returns why they will fail, the first time that this is plain.
    fn look_out(&mut self, _stage: &Stage<'_>, _interrupt: Interrupt<'_>) -> Result<Option<String>> {
        Ok(None)
    }

    /// A checkpoint with this much output is in the store.
    fn note_commit(&mut self, _output: OutputPosition) {}

    /// Fails if the program has broken off in the middle of a save.
    fn ending(&self, _stage: &Stage<'_>, _program: &Program, _output: OutputPosition) -> Result<Ending, Wrecked> {
        Ok(Ending::Finished)
    }

    /// Before the program is started again in place. Returns how long to leave it in peace.
    fn begin_anew(&mut self, _stage: &Stage<'_>) -> Result<Duration> {
        Ok(Duration::ZERO)
    }

    /// Whether a checkpoint holds the job's processes, and not only its files.
    fn saves_processes(&self) -> bool {
        true
    }

    /// Whether part of the job's memory can be neither looked at nor copied ahead, and must be let go at each thaw.
    fn has_device_memory(&self) -> bool {
        false
    }
}

pub fn for_job(stage: &Stage<'_>) -> Result<Box<dyn Capture>> {
    let order = &stage.keeper.orders.attempt;
    if let Some(signal) = order.spec.cooperative {
        return Ok(Box::new(Cooperative::new(signal, order.spec.save_timeout)?));
    }
    Ok(match CudaProcesses::of(&stage.keeper.cgroups.job, &stage.sandbox.outside.gpus, order.gpu_call_timeout.0) {
        Some(processes) => Box::new(Cuda::new(processes)),
        None => Box::new(Criu),
    })
}

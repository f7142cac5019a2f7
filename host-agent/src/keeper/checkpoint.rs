//! Takes a checkpoint, as a row of stages: [`CopiedAhead`], [`Paused`], [`Saved`] and [`Committed`].
//!
//! The job is frozen exactly while a stage holds its guard, so a failure at any point thaws it.

use std::{
    fs,
    time::{Duration, Instant},
};

use afloat_criu::Refusal;
use afloat_linux::procfs;
use afloat_model::{
    Time,
    checkpoint::{CheckpointId, CheckpointInfo, OutputPosition, Trigger},
    protocol::{Exit, Fact},
};
use afloat_snapshot::{
    Engine, Error, Interrupt,
    catalog::{Blob, Contents},
    manifest::Subject,
    tree::{FileRange, Files},
    write::{Session, Written},
};
use anyhow::{Result, ensure};
use chrono::Utc;

use super::{
    Stage,
    capture::{Capture, Ending, Pause, Scene, Wrecked},
    freezer::{Frozen, FrozenShells, FrozenTrial},
    job_files::JobFiles,
    output::Output,
    pacing::{Backlog, Objects, Pacing},
    program::Program,
    running::RunTime,
};
use crate::process_state::{FrozenJob, obstacles::Obstacle};

const SAMPLES: usize = 400;
const ROUNDS_AHEAD: usize = 3;

pub enum CheckpointError {
    /// CRIU would not dump the job. Some such states pass in a moment.
    Refused(anyhow::Error),
    /// The job is in a state that no checkpoint can hold, and has not left it in a while.
    Blocked(anyhow::Error),
    /// The job may be in any state, and must not run on.
    Wrecked(anyhow::Error),
    /// The store or the host is at fault, or it was called off.
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for CheckpointError {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<Wrecked>() {
            Self::Wrecked(error)
        } else if error.is::<Refusal>() {
            Self::Refused(error)
        } else if error.is::<Obstacle>() {
            Self::Blocked(error)
        } else {
            Self::Failed(error)
        }
    }
}

/// All that is saved of a job, and what is known of the time that this takes.
pub struct Source<'a> {
    pub capture: Box<dyn Capture>,
    pub files: JobFiles,
    pub output: Output,
    pub program: Program,
    pub pacing: Pacing,
    pub run_time: RunTime,
    pub next_number: u32,
    /// What was copied ahead since the last checkpoint.
    pub written_ahead: u64,
    pub stage: Stage<'a>,
}

pub struct Checkpointer<'a> {
    pub engine: Engine,
    pub source: Source<'a>,
}

impl Source<'_> {
    /// Estimates from a sample of pages.
    fn measure(&mut self, engine: &Engine) -> Result<Backlog> {
        let keeper = self.stage.keeper;
        let job = &keeper.cgroups.job;
        let memory = self.capture.memory(&self.stage);
        let mut seen = 0;
        let mut lacking = 0;
        memory.sample(SAMPLES, |page| {
            seen += 1;
            lacking += u64::from(engine.lacks(page));
        });
        let in_memory = (memory.resident_bytes * lacking).checked_div(seen).unwrap_or(memory.resident_bytes);
        let files = self.files.backlog(engine)?;
        let unwritten = job.dirty_bytes();
        let processes = if self.capture.saves_processes() { job.processes() } else { Vec::new() };
        let mounts = &self.stage.sandbox.outside.mounts;
        Ok(Backlog {
            total_bytes: memory.resident_bytes + files.read_bytes + unwritten,
            pending_bytes: in_memory + files.pending_bytes + unwritten,
            gpu_bytes: keeper.gpu_bytes(),
            upload_bytes: if mounts.any_is_writable() {
                self.stage.watch_mounts(|| mounts.bytes_to_upload(&FrozenJob::survey(job)))
            } else {
                0
            },
            objects: Objects {
                processes: processes.len(),
                threads: processes.iter().flat_map(|pid| procfs::threads(*pid)).count(),
                descriptors: processes.iter().flat_map(|pid| procfs::descriptor_numbers(*pid)).count(),
            },
        })
    }

    /// None if it was cut short. What it had copied by then stays in the session.
    fn copy_round(&mut self, session: &mut Session<'_>, interrupt: Interrupt<'_>) -> Result<Option<Vec<Blob>>> {
        let mut copy = || {
            let mut blobs = session.ingest(&self.capture.memory(&self.stage), interrupt)?;
            blobs.extend(self.files.copy_ahead(session, interrupt)?);
            anyhow::Ok(blobs)
        };
        match copy() {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Interrupted)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// While the job runs, so that little is left for the pause.
    fn flush_files(&mut self) -> Result<()> {
        let sandbox = &self.stage.sandbox;
        let mounts = &sandbox.outside.mounts;
        if mounts.any_is_writable() {
            let job = FrozenJob::survey(&self.stage.keeper.cgroups.job);
            let began = Instant::now();
            let bytes = self.stage.watch_mounts(|| mounts.flush(&job).map(|_| mounts.bytes_to_upload(&job)))?;
            self.pacing.uploaded(began.elapsed(), bytes);
        }
        sandbox.disk.sync()
    }

    pub fn ending(&self) -> Result<Ending> {
        if self.program.exit_code().is_none() {
            return Ok(Ending::Finished);
        }
        Ok(self.capture.ending(&self.stage, &self.program, self.output.drain()?)?)
    }
}

impl<'a> Checkpointer<'a> {
    pub fn backlog(&mut self) -> Result<Backlog> {
        self.source.files.forget_what_the_store_lacks(&self.engine);
        self.source.measure(&self.engine)
    }

    /// What there is no time for under a notice.
    pub fn tidy(&mut self) -> Result<()> {
        let lost = self.engine.forget_lost_packs()?;
        if let Some(first) = lost.first() {
            let message = format!(
                "The store has lost {} of the job's packs, such as {first}, so earlier checkpoints are damaged. Their pages are written again.",
                lost.len()
            );
            self.source.stage.keeper.journal.record(&Fact::Warning { message })?;
        }
        self.engine.compact();
        Ok(())
    }

    fn session(&mut self) -> Result<(Session<'_>, &mut Source<'a>)> {
        self.source.files.forget_what_the_store_lacks(&self.engine);
        Ok((self.engine.session()?, &mut self.source))
    }

    /// Stores changed pages without making a checkpoint, so that the next one has less to write.
    pub fn copy_ahead(&mut self, interrupt: Interrupt<'_>) -> Result<Backlog> {
        let (mut session, source) = self.session()?;
        let seen = source.copy_round(&mut session, interrupt)?;
        let written = match &seen {
            // What is on GPUs has not been seen, and is still needed.
            Some(seen) if !source.capture.has_device_memory() => session.keep_only(seen.iter())?,
            _ => ({ session }).flush()?,
        };
        source.pacing.wrote(&written);
        source.written_ahead += written.stored_bytes;
        let left = self.backlog()?;
        if seen.is_some() {
            self.source.pacing.copied_ahead(left);
        }
        Ok(left)
    }

    /// Copies ahead for as long as that shortens the pause. `hurry` is given what a last checkpoint would need.
    pub fn begin<'r>(
        &'r mut self,
        hurry: &(dyn Fn(&Pacing, Backlog) -> bool + Sync),
        abort: Interrupt<'r>,
    ) -> Result<CopiedAhead<'r, 'a>> {
        let started = Instant::now();
        let (mut session, source) = self.session()?;
        let mut backlog = source.measure(session.engine())?;
        let mut written = Written::default();
        session.expect(backlog.pending_bytes);
        for _ in 0..ROUNDS_AHEAD {
            let pacing = source.pacing.clone();
            let interrupt = || abort() || hurry(&pacing, backlog);
            if interrupt() || !pacing.shortens_the_pause(backlog) {
                break;
            }
            let is_complete = source.copy_round(&mut session, &interrupt)?.is_some();
            written = session.flush()?;
            source.pacing.wrote(&written);
            backlog = source.measure(session.engine())?;
            if is_complete {
                source.pacing.copied_ahead(backlog);
            }
        }
        Ok(CopiedAhead { source, session, abort, started, backlog, written })
    }

    /// Stores how the job ended, so that it is never run again even if this host goes before it can report.
    pub fn store_result(&mut self, exit: &Exit) -> Result<()> {
        let (mut session, source) = self.session()?;
        let output_tails = source.output.capture_tails(exit.output, &mut session, &|| false)?;
        let contents = Contents { output_tails, ..Contents::default() };
        session.commit(contents, source.stage.machine.clone(), |_| Subject::Result(exit.clone()))?;
        Ok(())
    }
}

/// The job runs, and the store has what it was worth copying ahead.
pub struct CopiedAhead<'r, 'a> {
    pub source: &'r mut Source<'a>,
    session: Session<'r>,
    abort: Interrupt<'r>,
    started: Instant,
    pub backlog: Backlog,
    written: Written,
}

/// The job and its shells stand still.
pub struct Paused<'r, 'a> {
    // First, so that a failure thaws the job before it waits for the store.
    pause: Pause,
    shells: FrozenShells<'a>,
    trial: FrozenTrial<'a>,
    ahead: CopiedAhead<'r, 'a>,
    pub trigger: Trigger,
}

/// All of the job has been read, though not all may be in the store yet.
pub struct Saved<'r, 'a> {
    frozen: Option<Frozen>,
    ahead: CopiedAhead<'r, 'a>,
    contents: Contents,
    moment: Moment,
}

/// What is known of the pause.
struct Moment {
    trigger: Trigger,
    taken_at: Time,
    run_seconds: f64,
    output: OutputPosition,
    memory_bytes: u64,
    gpu_bytes: u64,
    preparing: Duration,
    frozen_at: Instant,
    frozen_for: Duration,
}

pub struct Committed {
    pub info: CheckpointInfo,
    /// If the job was not to run past the checkpoint.
    pub frozen: Option<Frozen>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    RunsOn,
    StaysFrozen,
}

impl<'r, 'a> CopiedAhead<'r, 'a> {
    pub fn pause(self, trigger: Trigger) -> Result<Paused<'r, 'a>> {
        let keeper = self.source.stage.keeper;
        self.source.stage.sandbox.runc.clear()?;
        self.source.flush_files()?;
        let trial = FrozenTrial::new(&keeper.cgroups.trial);
        let Source { capture, stage, program, .. } = &mut *self.source;
        let pause = capture.pause(&Scene { stage, program, abort: self.abort })?;
        let shells = FrozenShells::new(&keeper.cgroups.shells)?;
        // A job that has exited to save is not started again on a host that it must leave.
        let is_last = keeper.is_noticed() && self.source.ending()? != Ending::Finished;
        Ok(Paused { pause, shells, trial, ahead: self, trigger: if is_last { Trigger::Final } else { trigger } })
    }
}

impl<'r, 'a> Paused<'r, 'a> {
    fn read_job(&mut self) -> Result<(Contents, OutputPosition)> {
        let abort = self.ahead.abort;
        let Source { capture, stage, program, files, output, .. } = &mut *self.ahead.source;
        let mut position = OutputPosition::default();
        let mut save_files = |session: &mut Session<'_>| {
            position = output.drain()?;
            ensure!(!output.has_overflowed(), "the job has passed its output limit");
            let output_tails = output.capture_tails(position, session, abort)?;
            Ok(Contents { output_tails, ..files.capture(session, abort)? })
        };
        let mut contents =
            capture.save(&Scene { stage, program, abort }, &self.pause, &mut self.ahead.session, &mut save_files)?;
        contents.sections.insert(&stage.sandbox.devices)?;
        Ok((contents, position))
    }

    pub fn save(mut self, afterwards: Afterwards) -> Result<Saved<'r, 'a>> {
        let taken_at = Utc::now();
        let run_seconds = self.ahead.source.run_time.seconds();
        let memory_in_use = self.ahead.source.stage.keeper.cgroups.job.memory_in_use();
        let (contents, output) = match self.read_job() {
            Err(error) if error.is::<Wrecked>() => {
                self.pause.frozen.for_good();
                return Err(error);
            }
            other => other?,
        };
        let Pause { frozen, frozen_at, preparing, gpu_bytes, .. } = self.pause;
        let frozen = Some(frozen).filter(|_| afterwards == Afterwards::StaysFrozen);
        drop(self.shells);
        drop(self.trial);
        let moment = Moment {
            trigger: self.trigger,
            taken_at,
            run_seconds,
            output,
            memory_bytes: memory_in_use.saturating_sub(gpu_bytes),
            gpu_bytes,
            preparing,
            frozen_at,
            frozen_for: frozen_at.elapsed(),
        };
        Ok(Saved { frozen, ahead: self.ahead, contents, moment })
    }
}

impl Saved<'_, '_> {
    /// The rest of CRIU's images are plain files, which the job's running on cannot change.
    fn add_images(&mut self) -> Result<()> {
        let folder = self.ahead.source.stage.sandbox.runc.images();
        let mut names = Vec::new();
        let mut ranges = Vec::new();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            names.push(entry.file_name().to_string_lossy().into_owned());
            ranges.push(FileRange::whole(entry.file_name(), entry.metadata()?.len()));
        }
        let blobs = Files::new(&folder, ranges)?.ingest(&mut self.ahead.session, self.ahead.abort)?;
        self.contents.images.extend(names.into_iter().zip(blobs));
        Ok(())
    }

    pub fn commit(mut self) -> Result<Committed> {
        self.add_images()?;
        let Self {
            frozen,
            ahead: CopiedAhead { source, session, started, backlog, written: ahead, .. },
            contents,
            moment,
        } = self;
        let order = &source.stage.keeper.orders.attempt;
        let id = CheckpointId { generation: order.id.generation, number: source.next_number };
        // Used up even if this fails, since its manifest may have been written all the same.
        source.next_number += 1;
        let size_bytes = contents.blobs().map(Blob::data_len).sum();
        let stands_until_now = frozen.is_some() || moment.gpu_bytes > 0;
        let describe = |written: &Written| CheckpointInfo {
            id,
            trigger: moment.trigger,
            taken_at: moment.taken_at,
            run_seconds: moment.run_seconds,
            output: moment.output,
            size_bytes,
            memory_bytes: moment.memory_bytes,
            memory_limit_bytes: order.spec.memory.0,
            gpu_bytes: moment.gpu_bytes,
            gpu_seconds: if moment.gpu_bytes > 0 { moment.preparing.as_secs_f64() } else { 0.0 },
            cooperative: !source.capture.saves_processes(),
            written_bytes: source.written_ahead + written.stored_bytes,
            pause_seconds: (moment.preparing
                + if stands_until_now { moment.frozen_at.elapsed() } else { moment.frozen_for })
            .as_secs_f64(),
            duration_seconds: started.elapsed().as_secs_f64(),
        };
        let written =
            session.commit(contents, source.stage.machine.clone(), |written| Subject::Checkpoint(describe(written)))?;
        let info = describe(&written);

        let new_bytes = written.new_bytes - ahead.new_bytes;
        source.pacing.wrote(&written);
        source.pacing.paused(moment.frozen_for, Backlog { gpu_bytes: moment.gpu_bytes, ..backlog }, new_bytes);
        source.pacing.prepared(moment.preparing, moment.gpu_bytes, new_bytes.saturating_sub(backlog.pending_bytes));
        source.written_ahead = 0;
        source.capture.note_commit(moment.output);
        Ok(Committed { info, frozen })
    }
}

//! Takes a checkpoint: copy ahead while the job runs, freeze it for what has changed since, and commit.

use std::time::{Duration, Instant};

use afloat_linux::cgroup::Cgroup;
use afloat_model::{
    checkpoint::{CheckpointId, CheckpointInfo, Trigger},
    protocol::Exit,
};
use afloat_snapshot::{
    Engine, Error, Interrupt, PAGE,
    catalog::{Blob, Contents},
    manifest::Subject,
    tree::Tree,
    write::{Session, Written},
};
use anyhow::Result;
use chrono::Utc;

use super::{
    Keeper, Stage,
    capture::{add_images, capture, capture_files, freeze},
    memory::JobMemory,
    method::Method,
    output::Output,
    pacing::{Backlog, Pacing},
    program::Program,
    running::RunTime,
};

const SAMPLES: usize = 400;
const ROUNDS_AHEAD: usize = 3;
/// CRIU refuses some states that pass in a moment, such as a connection waiting to be accepted.
/// The last of these quick tries goes without such connections.
pub const QUICK_TRIES: u32 = 3;

pub struct Checkpointer<'a> {
    pub stage: Stage<'a>,
    pub engine: Engine,
    pub tree: Tree,
    pub output: Output,
    pub pacing: Pacing,
    pub run_time: RunTime,
    pub next_number: u32,
    /// What was copied ahead since the last checkpoint.
    pub written_ahead: u64,
    /// Dumps in a row that CRIU has refused.
    pub refusals: u32,
    pub method: Method,
    pub program: Program,
    /// The last checkpoint is sound, but the job did not come back from it.
    pub wreck: Option<Wrecked>,
    /// A rank that is frozen until the others go on.
    pub is_held: bool,
}

/// The job may be in any state, and must not run on.
#[derive(Debug, thiserror::Error)]
#[error("a checkpoint broke off and left the job unusable: {0}")]
pub struct Wrecked(String);

impl Wrecked {
    pub fn of(cause: anyhow::Error) -> Self {
        Self(super::describe(&cause))
    }
}

/// They write to the job's files, which must stand still while they are saved.
struct FrozenShells<'a>(&'a Cgroup);

impl<'a> FrozenShells<'a> {
    fn new(shells: &'a Cgroup) -> Result<Option<Self>> {
        shells.exists().then(|| shells.freeze().map(|()| Self(shells))).transpose()
    }
}

impl Drop for FrozenShells<'_> {
    fn drop(&mut self) {
        let _ = self.0.thaw();
    }
}

fn memory_to_save(keeper: &Keeper) -> JobMemory {
    if keeper.orders.attempt.spec.cooperative.is_some() {
        JobMemory::none()
    } else {
        JobMemory::survey(&keeper.cgroups.job)
    }
}

/// Estimates from a sample of pages.
fn measure(keeper: &Keeper, engine: &Engine, tree: &Tree) -> Result<Backlog> {
    let (memory, files) = (memory_to_save(keeper), tree.changed_files()?);
    let (mut seen, mut lacking) = (0, 0);
    memory.sample(SAMPLES, |page| (seen, lacking) = (seen + 1, lacking + u64::from(engine.lacks(page))));
    let in_memory = (memory.resident_bytes * lacking).checked_div(seen).unwrap_or(memory.resident_bytes);

    let pages = files.pages();
    let mut draws: Vec<u64> = (0..pages.min(SAMPLES as u64)).map(|_| rand::random_range(0..pages)).collect();
    draws.sort_unstable();
    let (mut with_data, mut lacking) = (0, 0);
    files.sample(&draws, |page| {
        with_data += u64::from(page.iter().any(|byte| *byte != 0));
        lacking += u64::from(engine.lacks(page));
    });
    let scale = |count: u64| (pages * count).checked_div(draws.len() as u64).unwrap_or(0) * PAGE as u64;
    Ok(Backlog {
        total_bytes: memory.resident_bytes + scale(with_data),
        pending_bytes: in_memory + scale(lacking),
        gpu_bytes: keeper.gpu_bytes(),
    })
}

/// None if it was cut short. What it had copied by then stays in the session.
fn copy_round(
    keeper: &Keeper,
    session: &mut Session<'_>,
    tree: &Tree,
    interrupt: Interrupt<'_>,
) -> Result<Option<Vec<Blob>>> {
    let copied = session.ingest(&memory_to_save(keeper), interrupt).and_then(|mut blobs| {
        blobs.extend(tree.copy_ahead(session, interrupt)?);
        Ok(blobs)
    });
    match copied {
        Err(Error::Interrupted) => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn begin_session<'e>(engine: &'e mut Engine, tree: &mut Tree, compact: bool) -> Result<Session<'e>> {
    if compact {
        engine.compact();
    }
    tree.forget_what_the_store_lacks(engine);
    Ok(engine.session()?)
}

impl Checkpointer<'_> {
    pub fn backlog(&mut self) -> Result<Backlog> {
        self.tree.forget_what_the_store_lacks(&self.engine);
        measure(self.stage.keeper, &self.engine, &self.tree)
    }

    /// Stores changed pages without making a checkpoint, so that the next one has less to write.
    pub fn copy_ahead(&mut self, compact: bool, interrupt: Interrupt<'_>) -> Result<Backlog> {
        let mut session = begin_session(&mut self.engine, &mut self.tree, compact)?;
        let seen = copy_round(self.stage.keeper, &mut session, &self.tree, interrupt)?;
        let written = match &seen {
            // What is on GPUs has not been seen, and is still needed.
            Some(seen) if !matches!(self.method, Method::CriuAndCuda(..)) => session.keep_only(seen.iter())?,
            _ => ({ session }).flush()?,
        };
        self.pacing.wrote(&written);
        self.written_ahead += written.stored_bytes;
        let left = self.backlog()?;
        if seen.is_some() {
            self.pacing.copied_ahead(left);
        }
        Ok(left)
    }

    /// `hurry` is given what a last checkpoint would need, and ends the copying ahead.
    /// `trigger` is asked just before the freeze, since any checkpoint can turn into the last. After that the job stays frozen.
    pub fn checkpoint(
        &mut self,
        compact: bool,
        hurry: &(dyn Fn(&Pacing, Backlog) -> bool + Sync),
        trigger: impl FnOnce(&Pacing, Backlog) -> Trigger,
        abort: Interrupt<'_>,
    ) -> Result<CheckpointInfo> {
        let (keeper, started) = (self.stage.keeper, Instant::now());
        let mut session = begin_session(&mut self.engine, &mut self.tree, compact)?;
        let (mut backlog, mut ahead) = (measure(keeper, session.engine(), &self.tree)?, Written::default());
        session.expect(backlog.pending_bytes);
        for _ in 0..ROUNDS_AHEAD {
            let pacing = &self.pacing;
            let interrupt = || abort() || hurry(pacing, backlog);
            if interrupt() || !pacing.shortens_the_pause(backlog) {
                break;
            }
            let complete = copy_round(keeper, &mut session, &self.tree, &interrupt)?.is_some();
            ahead = session.flush()?;
            self.pacing.wrote(&ahead);
            backlog = measure(keeper, session.engine(), &self.tree)?;
            if complete {
                self.pacing.copied_ahead(backlog);
            }
        }
        let trigger = trigger(&self.pacing, backlog);

        self.stage.sandbox.runc.clear()?;
        // While the job runs, so that little is left for the pause.
        self.stage.sandbox.mounts.flush(&keeper.cgroups.job)?;
        let (job, began) = (&keeper.cgroups.job, Instant::now());
        let mut prepared = self.method.prepare(&self.stage, &self.program, abort)?;
        let (preparing, gpu_bytes) = (began.elapsed(), prepared.gpu_bytes);
        let in_driver = |time: Duration| if gpu_bytes > 0 { time.as_secs_f64() } else { 0.0 };
        // A job that has exited to save is not started again on a host that it must leave.
        let is_noticed = keeper.inbox.with(|orders| orders.cloud.reclaim_at.is_some());
        let trigger =
            if is_noticed && self.method.has_quit(&self.stage, &self.program)? { Trigger::Final } else { trigger };

        let take = || -> Result<CheckpointInfo> {
            let freezer = keeper.hold.freezer.lock();
            let shells = FrozenShells::new(&keeper.cgroups.shells)?;
            prepared.suspension.iter().try_for_each(|it| it.note_in(&self.stage.sandbox.runc.images()))?;
            let frozen_at = freeze(keeper, || abort() || hurry(&self.pacing, backlog))?;
            let memory_bytes = self.stage.sandbox.memory_gauge(job).read().saturating_sub(gpu_bytes);
            let (taken_at, run_seconds, cooperative) =
                (Utc::now(), self.run_time.seconds(), self.method.is_cooperative());
            let (stage, tree, is_last_try) = (&self.stage, &mut self.tree, self.refusals >= QUICK_TRIES);
            let captured = match cooperative {
                true => capture_files(stage, &mut session, tree, &self.output, abort),
                false => capture(stage, &mut session, tree, &self.output, is_last_try, abort),
            };
            let wrecked = captured.as_ref().is_err_and(|error| error.is::<Wrecked>());
            let is_held = self.is_held && prepared.suspension.is_none();
            let stays_frozen = wrecked || is_held || (trigger == Trigger::Final && captured.is_ok());
            if !stays_frozen {
                job.thaw().map_err(Wrecked::of)?;
            }
            let frozen_for = frozen_at.elapsed();
            drop((freezer, shells));
            let (mut contents, output) = captured?;

            let id = CheckpointId { generation: keeper.orders.attempt.id.generation, number: self.next_number };
            // Used up even if this fails, since its manifest may have been written all the same.
            self.next_number += 1;
            let committed = add_images(stage, &mut session, &mut contents, abort).and_then(|()| {
                let size_bytes = contents.blobs().map(Blob::data_len).sum();
                let info = |written: &Written| CheckpointInfo {
                    id,
                    trigger,
                    taken_at,
                    run_seconds,
                    output,
                    size_bytes,
                    memory_bytes,
                    memory_limit_bytes: keeper.orders.attempt.spec.memory.0,
                    gpu_bytes,
                    gpu_seconds: in_driver(preparing),
                    cooperative,
                    written_bytes: self.written_ahead + written.stored_bytes,
                    pause_seconds: if stays_frozen || gpu_bytes > 0 { began.elapsed() } else { preparing + frozen_for }
                        .as_secs_f64(),
                    duration_seconds: started.elapsed().as_secs_f64(),
                };
                let written =
                    session.commit(contents, stage.machine.clone(), |written| Subject::Checkpoint(info(written)))?;
                Ok((info(&written), written))
            });
            if committed.is_err() && stays_frozen && !is_held {
                job.thaw().map_err(Wrecked::of)?;
            }
            let (info, written) = committed?;
            let new_bytes = written.new_bytes - ahead.new_bytes;
            self.pacing.wrote(&written);
            self.pacing.paused(frozen_for, backlog.total_bytes + gpu_bytes, new_bytes);
            self.pacing.prepared(preparing, gpu_bytes, new_bytes.saturating_sub(backlog.pending_bytes));
            (self.written_ahead, self.refusals) = (0, 0);
            Ok(info)
        };
        let taken = take();
        if taken.as_ref().map_or_else(|error| error.is::<Wrecked>(), |_| trigger == Trigger::Final) {
            return taken;
        }
        // Only now that the checkpoint is in the store, so that a driver which fails or hangs costs no work.
        let returning = Instant::now();
        self.wreck = self.method.undo(&mut prepared, abort).err();
        let back = in_driver(returning.elapsed());
        taken.map(|info| CheckpointInfo {
            gpu_seconds: info.gpu_seconds + back,
            pause_seconds: info.pause_seconds + back,
            duration_seconds: info.duration_seconds + back,
            ..info
        })
    }

    /// Stores how the job ended, so that it is never run again even if this host goes before it can report.
    pub fn store_result(&mut self, exit: &Exit) -> Result<()> {
        let mut session = self.engine.session()?;
        let output_tails = self.output.capture_tails(exit.output, &mut session, &|| false)?;
        let contents = Contents { output_tails, ..Contents::default() };
        session.commit(contents, self.stage.machine.clone(), |_| Subject::Result(exit.clone()))?;
        Ok(())
    }
}

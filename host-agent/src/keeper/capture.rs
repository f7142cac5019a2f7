//! Freezes a job, and reads its state into a checkpoint.

use std::{
    fs,
    time::{Duration, Instant},
};

use afloat_model::{checkpoint::OutputPosition, protocol::Fact};
use afloat_snapshot::{
    Interrupt,
    catalog::{Blob, Contents},
    tree::{FileRange, Files, Tree},
    write::Session,
};
use anyhow::{Result, ensure};

use super::{Keeper, Stage, checkpoint::Wrecked, memory::JobMemory, output::Output};
use crate::{
    criu::{
        page_stream::PageStream,
        quirks::{awkward_state, is_in_vfork},
    },
    sandbox::inodes,
};

const WAIT_FOR_A_GOOD_MOMENT: Duration = Duration::from_secs(3);

/// The job must be frozen.
pub fn capture_files(
    stage: &Stage<'_>,
    session: &mut Session<'_>,
    tree: &mut Tree,
    output: &Output,
    abort: Interrupt<'_>,
) -> Result<(Contents, OutputPosition)> {
    let job = &stage.keeper.cgroups.job;
    stage.sandbox.mounts.flush(job)?;
    let position = output.drain()?;
    ensure!(!output.has_overflowed(), "the job has passed its output limit");
    let files = tree.capture(session, &JobMemory::survey(job).mapped_files, abort)?;
    Ok((
        Contents { images: Vec::new(), files, output_tails: output.capture_tails(position, session, abort)? },
        position,
    ))
}

/// Memory, files and output at one instant. The job is frozen throughout, since CRIU hands over its very pages.
pub fn capture(
    stage: &Stage<'_>,
    session: &mut Session<'_>,
    tree: &mut Tree,
    output: &Output,
    drop_waiting_connections: bool,
    abort: Interrupt<'_>,
) -> Result<(Contents, OutputPosition)> {
    let job = &stage.keeper.cgroups.job;
    stage.sandbox.mesh().map_or(Ok(()), |mesh| mesh.check_connections())?;
    stage.sandbox.mounts.checkpoint(job, &stage.sandbox.runc.images())?;
    inodes::note(job, &stage.sandbox.disk, &stage.sandbox.runc.images())?;
    let stream = PageStream::begin(&stage.sandbox.runc, job, drop_waiting_connections)?;
    let mut take = || -> Result<_> {
        let pages = session.ingest(&stream, abort)?;
        ensure!(stream.is_held(), "CRIU did not wait for the job's files to be saved");
        let position = output.drain()?;
        ensure!(!output.has_overflowed(), "the job has passed its output limit");
        Ok((pages, tree.capture(session, &JobMemory::survey(job).mapped_files, abort)?, position))
    };
    let taken = take();
    stream.run_out().map_err(Wrecked::of)?;
    let names = stream.release()?;
    let (mut pages, files, position) = taken?;
    pages.resize(names.len(), Blob::default());
    let output_tails = output.capture_tails(position, session, abort)?;
    Ok((Contents { images: names.into_iter().zip(pages).collect(), files, output_tails }, position))
}

/// Freezes the job, if it can at a moment that CRIU restores faithfully. Returns when that was.
pub fn freeze(keeper: &Keeper, give_up: impl Fn() -> bool) -> Result<Instant> {
    let (job, started) = (&keeper.cgroups.job, Instant::now());
    loop {
        let frozen_at = Instant::now();
        job.freeze()?;
        if keeper.orders.attempt.spec.cooperative.is_some() {
            return Ok(frozen_at);
        }
        let (flaw, is_late) = (awkward_state(job), started.elapsed() > WAIT_FOR_A_GOOD_MOMENT);
        // However short the time, a dump in a vfork would only waste more of it.
        if is_late || (!is_in_vfork(job) && (flaw.is_none() || give_up())) {
            if let Some(flaw) = flaw {
                let message = format!("If the job is restored from its next checkpoint, {flaw}.");
                keeper.journal.record(&Fact::Warning { message }).map_err(Wrecked::of)?;
            }
            return Ok(frozen_at);
        }
        job.thaw().map_err(Wrecked::of)?;
        std::thread::sleep(WAIT_FOR_A_GOOD_MOMENT / 64);
    }
}

/// The rest of CRIU's images are plain files, which the job's running on cannot change.
pub fn add_images(
    stage: &Stage<'_>,
    session: &mut Session<'_>,
    contents: &mut Contents,
    abort: Interrupt<'_>,
) -> Result<()> {
    let (folder, mut names, mut ranges) = (stage.sandbox.runc.images(), Vec::new(), Vec::new());
    for entry in fs::read_dir(&folder)? {
        let entry = entry?;
        names.push(entry.file_name().to_string_lossy().into_owned());
        ranges.push(FileRange::whole(entry.file_name(), entry.metadata()?.len()));
    }
    contents.images.extend(names.into_iter().zip(Files::new(&folder, ranges)?.ingest(session, abort)?));
    Ok(())
}

//! Has CRIU dump the job's processes.

use std::{
    thread,
    time::{Duration, Instant},
};

use afloat_criu::{
    Refusal,
    page_stream::{PageStream, STALL},
};
use afloat_snapshot::{
    catalog::{Blob, Contents},
    write::Session,
};
use anyhow::{Result, ensure};

use super::{Capture, Pause, SaveFiles, Scene, Wrecked};
use crate::{
    keeper::{Stage, memory::JobMemory},
    process_state::{
        FrozenJob, ProcessState,
        obstacles::{self, Obstacle},
        semaphores,
    },
    sandbox::{DeletedFiles, MountedFiles},
};

/// Most obstacles pass in a moment.
const WAIT_FOR_A_GOOD_MOMENT: Duration = Duration::from_secs(3);

pub struct Criu;

fn try_pause(scene: &Scene<'_>) -> Result<Pause> {
    let keeper = scene.stage.keeper;
    let frozen_at = Instant::now();
    let frozen = keeper.freezer.freeze()?;
    if let Some(process) = frozen.calls()?.unknown {
        return Err(
            Obstacle(format!("{process} was stopped twice in one timed wait, which can no longer be told")).into()
        );
    }
    let job = FrozenJob::survey(&keeper.cgroups.job);
    obstacles::clear(&job, keeper.orders.attempt.spec.publish)?;
    Ok(Pause { frozen, job, frozen_at, preparing: Duration::ZERO, gpu_bytes: 0 })
}

/// The job is frozen throughout, since CRIU hands over its very pages.
fn dump(scene: &Scene<'_>, pause: &Pause, session: &mut Session<'_>, save_files: SaveFiles<'_>) -> Result<Contents> {
    let runc = &scene.stage.sandbox.runc;
    let stream = PageStream::begin(&runc.images(), pause.job.processes().count(), || {
        runc.dump(&scene.stage.keeper.cgroups.job)
    })?;
    let pages = session.ingest(&stream, scene.abort);
    stream.run_out().map_err(Wrecked::of)?;
    let (mut criu, names) = stream.end().map_err(Wrecked::of)?;
    pause.frozen.renew().map_err(Wrecked::of)?;
    // While CRIU waits, since the links that it has made to deleted files go when it does.
    let files = (pages.is_ok() && criu.is_waiting()).then(|| {
        ProcessState::complete_images(&pause.job, &runc.images())?;
        save_files(session)
    });
    criu.finish(STALL, || Ok(()))?;

    let mut pages = pages?;
    let mut contents =
        files.unwrap_or_else(|| Err(anyhow::anyhow!("CRIU did not wait for the job's files to be saved")))?;
    ensure!(pages.len() <= names.len(), "CRIU has left a page file unfinished");
    pages.resize(names.len(), Blob::default());
    contents.images = names.into_iter().zip(pages).collect();
    Ok(contents)
}

impl Capture for Criu {
    fn memory(&self, stage: &Stage<'_>) -> JobMemory {
        JobMemory::survey(&stage.keeper.cgroups.job)
    }

    fn pause(&mut self, scene: &Scene<'_>) -> Result<Pause> {
        let started = Instant::now();
        loop {
            let may_wait = started.elapsed() < WAIT_FOR_A_GOOD_MOMENT && !(scene.abort)();
            match try_pause(scene) {
                Err(error) if error.is::<Obstacle>() && may_wait => {}
                other => return other,
            }
            scene.stage.keeper.hold.relax();
            // At random, so as not to fall in step with the job.
            thread::sleep(Duration::from_millis(rand::random_range(20..80)));
        }
    }

    fn save(
        &mut self,
        scene: &Scene<'_>,
        pause: &Pause,
        session: &mut Session<'_>,
        save_files: SaveFiles<'_>,
    ) -> Result<Contents> {
        let sandbox = &scene.stage.sandbox;
        let mounts = &sandbox.outside.mounts;
        sandbox.mesh().map_or(Ok(()), |mesh| mesh.check_connections())?;
        let lengths = scene.stage.watch_mounts(|| mounts.flush_and_measure(&pause.job))?;
        let mounted_files = MountedFiles::note(mounts, &pause.job);
        let deleted_files = DeletedFiles::note(sandbox, &pause.job)?;
        let repairs = pause.frozen.repairs_for(semaphores::list(&pause.job)?).map_err(Wrecked::of)?;
        let state = ProcessState::note(&pause.job, |path| mounts.holding(path).is_some())?.with_repairs(repairs);

        let dumped = state.around_dump(&pause.job, || dump(scene, pause, session, save_files)).map_err(Wrecked::of)?;
        let explain = |error: anyhow::Error| match error
            .is::<Refusal>()
            .then(|| obstacles::explain_refusal(&pause.job))
            .flatten()
        {
            Some(cause) => error.context(cause),
            None => error,
        };
        let mut contents = dumped.map_err(explain)?;
        contents.sections.insert(&pause.frozen.calls()?)?;
        contents.sections.insert(&state)?;
        contents.sections.insert(&lengths)?;
        contents.sections.insert(&mounted_files)?;
        contents.sections.insert(&deleted_files)?;
        Ok(contents)
    }
}

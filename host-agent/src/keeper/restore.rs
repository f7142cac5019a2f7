//! Brings a job back from a checkpoint, which is only ever read.
//!
//! The restore ends when every page is in. No `Job` exists before that, so nothing can be dumped:
//! such a dump would succeed, and lack the pages that were still to load.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Read,
    net::TcpStream,
    path::{Path, PathBuf},
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use afloat_criu::{
    fixes,
    handshake::Stage as CriuStage,
    page_stream::STALL,
    pages::{self, ProcessPages, is_pages_file},
};
use afloat_linux::{cgroup::Cgroup, process::wait_until};
use afloat_model::{
    checkpoint::{CheckpointId, CheckpointInfo},
    protocol::{Fact, FailureKind},
    units::{MIB, Size},
};
use afloat_snapshot::{CHUNK_PAGES, Interrupt, PAGE, catalog::Blob, manifest::Subject, read::Snapshot, tree::Tree};
use anyhow::{Context, Result, bail, ensure};

use super::{
    Keeper, Prepared, Stage,
    capture::{self, Capture},
    classify,
    freezer::Frozen,
    job_files::JobFiles,
    output::{Output, restore_tails},
    running::{Job, Origin, RunTime},
    shared_memory,
};
use crate::{
    machine::check_compatible,
    pager::Pager,
    process_state::{FrozenJob, ProcessState},
    sandbox::{
        DeletedFiles, DeviceNumbers, Disk, DiskSite, Invocation, Loading, MountedFiles, Placeholders, PrivateState,
        inodes,
    },
};

/// A pager gives each process its own copy of pages that forks had in common, which could take the job past its
/// memory limit. CRIU, when it loads everything itself, has them shared again.
fn forks_share_much(snapshot: &Snapshot, limit: Size) -> bool {
    let images = snapshot.contents().images.iter().filter(|(name, _)| is_pages_file(name));
    let (mut first_user, mut total, mut copies) = (Vec::<u32>::new(), 0, 0);
    for (process, (_, blob)) in (1..).zip(images) {
        total += blob.data_len();
        for extent in &blob.extents {
            let Some((slot, _)) = extent.slots() else { continue };
            // By the chunk, which is close enough and costs next to nothing.
            let chunk = slot as usize / CHUNK_PAGES;
            first_user.resize(first_user.len().max(chunk + 1), 0);
            first_user[chunk] = if first_user[chunk] == 0 { process } else { first_user[chunk] };
            copies += u64::from(first_user[chunk] != process) * u64::from(extent.pages) * PAGE as u64;
        }
    }
    copies > (limit.0.saturating_sub(total) / 8).max(8 * MIB)
}

/// Writes all of CRIU's images but the page files, which it returns by their names.
pub(super) fn write_small_images<'s>(
    snapshot: &'s Snapshot,
    folder: &Path,
    interrupt: Interrupt<'_>,
) -> Result<HashMap<&'s str, &'s Blob>> {
    let (pages, others): (Vec<_>, Vec<_>) =
        snapshot.contents().images.iter().partition(|(name, _)| is_pages_file(name));
    snapshot
        .write_files(&others.iter().map(|(name, blob)| (folder.join(name), blob)).collect::<Vec<_>>(), interrupt)?;
    Ok(pages.into_iter().map(|(name, blob)| (name.as_str(), blob)).collect())
}

/// Writes CRIU's images, with holes for the pages that a pager will load. Returns the processes that have such pages.
fn write_images<'s>(
    snapshot: &'s Snapshot,
    folder: &Path,
    loading: Loading,
    interrupt: Interrupt<'_>,
) -> Result<Vec<(ProcessPages, &'s Blob)>> {
    let mut page_files = write_small_images(snapshot, folder, interrupt)?;
    let mut processes = Vec::new();
    let mut thinned = Vec::new();
    let pids = snapshot.contents().images.iter().filter_map(|(name, _)| pages::process_of_pagemap(name));
    for pid in pids.filter(|_| loading == Loading::Lazy) {
        let process =
            pages::read_process(folder, pid).with_context(|| format!("cannot read process {pid}'s page map"))?;
        let blob =
            page_files.remove(process.pages_file.as_str()).with_context(|| format!("process {pid} has no pages"))?;
        thinned.push((folder.join(&process.pages_file), blob.only(&process.eager)));
        processes.push((process, blob));
    }
    let whole = page_files.into_iter().map(|(name, blob)| (folder.join(name), blob));
    let files: Vec<(PathBuf, &Blob)> = thinned.iter().map(|(path, blob)| (path.clone(), blob)).chain(whole).collect();
    snapshot.write_files(&files, interrupt)?;
    Ok(processes)
}

/// While CRIU waits. runc has put that into the job's group, so it is first moved to `aside`.
pub(super) fn survey_restored(job: &Cgroup, aside: &Cgroup) -> Result<FrozenJob> {
    let own_namespace = fs::read_link("/proc/self/ns/pid")?;
    for process in job.processes() {
        if fs::read_link(format!("/proc/{process}/ns/pid")).is_ok_and(|namespace| namespace == own_namespace) {
            aside.take_in(process)?;
        }
    }
    Ok(FrozenJob::survey(job))
}

impl<'a> Prepared<'a> {
    fn open(&self, checkpoint: CheckpointId) -> Result<(Snapshot, CheckpointInfo)> {
        let order = &self.keeper.orders.attempt;
        let snapshot = Snapshot::open(self.store.clone(), checkpoint, order.id.generation, &order.checkpoint_key)?;
        let Subject::Checkpoint(info) = snapshot.manifest.subject.clone() else {
            bail!("the manifest is not a checkpoint's")
        };
        Ok((snapshot, info))
    }

    /// Brings back the job's files.
    fn materialise(&self, snapshot: &Snapshot) -> Result<(PrivateState, Placeholders)> {
        let interrupt = || self.keeper.must_not_begin();
        let contents = snapshot.contents();
        let devices: DeviceNumbers = contents.sections.get()?.unwrap_or_default();
        let site = self.disk_site();
        let (disk, top_of_files): (Disk, fn(&Disk) -> PathBuf) = match &contents.disk {
            Some(blocks) => {
                snapshot.write_files(&[(site.image(), blocks)], &interrupt)?;
                (self.mount_restored(&site, devices.disk)?, Disk::shared_memory)
            }
            None => {
                let disk = site.blank(&self.keeper.mailbox.cache(), self.plan.order.spec.whole_disk())?;
                inodes::reserve(&disk, contents)?;
                (disk, Disk::files)
            }
        };
        let placeholders = contents.sections.get::<DeletedFiles>()?.unwrap_or_default().hold_places(&disk)?;
        let load_files = |disk: &Disk| Ok(Tree::new(top_of_files(disk)).restore(snapshot, &interrupt)?);
        Ok((PrivateState::create(self.plan, disk, self.plan.numbering(devices), load_files)?, placeholders))
    }

    fn mount_restored(&self, site: &DiskSite<'_>, device_number: u32) -> Result<Disk> {
        let disk = site.restored(device_number)?;
        if disk.device_number != device_number {
            let message = format!(
                "/dev/loop{device_number} is in use on this host, so the job's files have another device number from now on."
            );
            self.keeper.journal.record(&Fact::Warning { message })?;
        }
        Ok(disk)
    }

    /// For a cooperative job: its files come back, and its command is run again.
    pub fn restart(self, checkpoint: CheckpointId) -> Result<Job<'a>> {
        let keeper = self.keeper;
        let started = Instant::now();
        let (snapshot, info) = self.open(checkpoint)?;
        keeper.pass_gate(&|| keeper.must_not_begin())?;
        let (private, _) = self.materialise(&snapshot)?;
        let stage = self.attach(private)?;
        restore_tails(&keeper.mailbox, &snapshot)?;
        let mut capture = capture::for_job(&stage)?;
        capture.begin_anew(&stage)?;
        stage.sandbox.reset()?;
        stage.line_up()?;
        keeper.may_begin()?;
        let output = stage.launch()?;
        keeper.journal.record(&Fact::Restored { seconds: started.elapsed().as_secs_f64() })?;
        let origin = origin(&stage, snapshot, checkpoint, RunTime::after(info.run_seconds))?;
        Job::new(stage, capture, output, origin)
    }

    pub fn restore(self, checkpoint: CheckpointId, eager: bool) -> Result<Job<'a>> {
        let keeper = self.keeper;
        let spec = &keeper.orders.attempt.spec;
        let started = Instant::now();
        let (snapshot, info) = self.open(checkpoint)?;
        check_compatible(&snapshot.manifest.machine, &self.machine).map_err(classify(FailureKind::Incompatible))?;
        // The driver needs all of the GPUs' memory at once, and reads it in ways that a pager may not see.
        let is_eager = eager || spec.gpus > 0 || forks_share_much(&snapshot, spec.memory);
        let loading = if is_eager { Loading::Eager } else { Loading::Lazy };

        let runc = self.plan.runc();
        let (files, lazy_processes) = thread::scope(|scope| {
            let images = scope.spawn(|| {
                restore_tails(&keeper.mailbox, &snapshot)?;
                runc.clear()?;
                write_images(&snapshot, &runc.images(), loading, &|| keeper.must_not_begin())
            });
            (self.materialise(&snapshot), images.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let lazy_processes = lazy_processes?;
        let (private, mut placeholders) = files?;
        let stage = self.attach(private)?;
        placeholders.give_way(&stage.sandbox)?;
        shared_memory::charge_to(&keeper.cgroups.job, &stage.sandbox.disk.shared_memory())?;
        stage.join_ranks()?;
        stage.roll_back_mounts(&snapshot)?;
        stage.await_helpers(|| keeper.may_begin())?;

        let mut capture = capture::for_job(&stage)?;
        let (output, pipes) = Output::open(&keeper.mailbox, spec.output_limit)?;
        let revival = Revival { stage: &stage, snapshot: &snapshot, capture: &mut *capture, output: &output, started };
        let resumed_at = match loading {
            Loading::Eager => {
                keeper.pass_gate(&|| keeper.must_not_begin()).and_then(|()| revival.run(pipes, loading, &|| Ok(())))?
            }
            Loading::Lazy => {
                let pager = Pager::new(&snapshot, lazy_processes, &runc.work(), &keeper.cgroups.job)?;
                stage.load_lazily(pager, |pager| revival.run(pipes, loading, &|| pager.check()))?
            }
        };
        keeper.journal.record(&Fact::Restored { seconds: started.elapsed().as_secs_f64() })?;
        let run_time = RunTime::after(info.run_seconds + resumed_at.elapsed().as_secs_f64());
        let origin = origin(&stage, snapshot, checkpoint, run_time)?;
        Job::new(stage, capture, output, origin)
    }
}

fn origin(stage: &Stage<'_>, snapshot: Snapshot, checkpoint: CheckpointId, run_time: RunTime) -> Result<Origin> {
    let files = JobFiles::new(&stage.sandbox.disk, snapshot.contents().disk.as_ref())?;
    Ok(Origin { engine: snapshot.into_engine(), files, run_time, checkpoint: Some(checkpoint) })
}

/// From CRIU's start until the job runs.
struct Revival<'r> {
    stage: &'r Stage<'r>,
    snapshot: &'r Snapshot,
    capture: &'r mut dyn Capture,
    output: &'r Output,
    started: Instant,
}

impl Revival<'_> {
    /// Returns when the job ran again. `check` fails if its pages cannot be served.
    fn run(self, pipes: [File; 2], loading: Loading, check: &dyn Fn() -> Result<()>) -> Result<Instant> {
        let keeper = self.stage.keeper;
        let sandbox = &self.stage.sandbox;
        let carry_on = || keeper.may_begin().and_then(|()| check());
        let state: Option<ProcessState> = self.snapshot.contents().sections.get()?;
        let inherited = state.as_ref().unwrap_or(&ProcessState::default()).prepare_images(&sandbox.runc.images())?;
        sandbox.lift_process_limit()?;
        let mut criu = sandbox.runc.restore(pipes, loading, inherited, CriuStage::PreResume)?;

        // If this fails, CRIU is never told to go on, and the job never runs.
        let frozen = self.take_over(&mut criu, state, &carry_on)?;
        let settled = criu.finish(STALL, carry_on).and_then(|()| {
            let frozen = frozen.as_ref().context("CRIU did not wait for the job to be completed")?;
            frozen.complete_within(STALL, carry_on)?;
            keeper.cgroups.job.limit_processes(keeper.orders.attempt.spec.process_limit)
        });
        if let Err(error) = settled {
            frozen.into_iter().for_each(Frozen::for_good);
            return Err(error);
        }
        self.output.begin();
        drop(frozen);
        keeper.freezer.check()?;
        self.capture.finish_restore(self.stage, self.snapshot, &|| keeper.must_not_begin())?;
        keeper.journal.record(&Fact::Resumed { seconds: self.started.elapsed().as_secs_f64() })?;
        Ok(Instant::now())
    }

    /// Puts back what CRIU leaves out, while it waits. None if it has exited instead.
    fn take_over(
        &self,
        criu: &mut Invocation,
        state: Option<ProcessState>,
        carry_on: &dyn Fn() -> Result<()>,
    ) -> Result<Option<Frozen>> {
        let keeper = self.stage.keeper;
        let network = &self.stage.sandbox.network;
        let has_ended = wait_until(STALL, || carry_on().map(|()| criu.is_waiting() || criu.has_exited()))?;
        ensure!(has_ended, "CRIU did not finish within {STALL:?}");
        if !criu.is_waiting() {
            return Ok(None);
        }
        let job = survey_restored(&keeper.cgroups.job, &keeper.cgroups.keeper)?;
        let repairs = match state {
            Some(state) => state.restore(&job, network).map_err(classify(FailureKind::Other))?,
            None => ProcessState::guess(&job).map(|()| Vec::new())?,
        };
        // Before the job runs, so that none of its new connections is taken for an old one.
        let peers = network.break_outside_connections()?;
        if let Some(first) = peers.first() {
            let message = format!(
                "No connection to the outside can follow a job to another host, so {} of them are reset, such as that to {first}.",
                peers.len()
            );
            keeper.journal.record(&Fact::Warning { message })?;
        }
        keeper.freezer.take_over(self.snapshot.contents().sections.get()?.unwrap_or_default(), repairs).map(Some)
    }
}

impl Stage<'_> {
    fn roll_back_mounts(&self, snapshot: &Snapshot) -> Result<()> {
        let sections = &snapshot.contents().sections;
        let mounts = &self.sandbox.outside.mounts;
        mounts.roll_back(&sections.get()?.unwrap_or_default())?;
        let files: MountedFiles = sections.get()?.unwrap_or_default();
        for message in files.compare_with(mounts).map_err(classify(FailureKind::FileReplaced))? {
            self.keeper.journal.record(&Fact::Warning { message })?;
        }
        fixes::accept_changes(&self.sandbox.runc.images(), &files.paths())
    }

    fn load_lazily<T>(&self, pager: Pager<'_>, resume: impl FnOnce(&Pager<'_>) -> Result<T>) -> Result<T> {
        let keeper = self.keeper;
        let interrupt = || keeper.must_not_begin();
        let gate = OnceLock::new();
        let may_read = || match gate.get_or_init(|| keeper.pass_gate(&|| interrupt() || pager.is_stopped()).is_ok()) {
            true => Ok(()),
            false => Err(afloat_snapshot::Error::Interrupted.into()),
        };
        let loaded = thread::scope(|scope| {
            pager.serve(scope, &may_read);
            let loaded = resume(&pager).and_then(|resumed| {
                may_read()?;
                pager.prefetch(&interrupt)?;
                Ok(resumed)
            });
            pager.stop();
            loaded
        });
        // While the pager is in place, a job that lacks a page can only wait for it.
        if loaded.is_err() {
            keeper.kill_job()?;
        }
        pager.dismiss()?;
        self.sandbox.runc.clear()?;
        loaded
    }
}

impl Keeper {
    /// Waits until the provider's gate, if it has one, lets the restore read pages.
    fn pass_gate(&self, interrupt: &dyn Fn() -> bool) -> Result<()> {
        let Some(address) = self.orders.host.restore_gate else { return Ok(()) };
        let Ok(mut gate) = TcpStream::connect(address) else { return Ok(()) };
        gate.set_read_timeout(Some(Duration::from_millis(20)))?;
        while gate.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
            if interrupt() {
                bail!(afloat_snapshot::Error::Interrupted);
            }
        }
        Ok(())
    }
}

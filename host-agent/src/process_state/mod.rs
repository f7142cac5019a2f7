//! What CRIU leaves out of a job's processes. It is noted while the job is frozen, and put back before it runs again.

mod abstract_names;
mod datagrams;
mod descriptors;
mod event_counters;
mod folder_times;
mod listings;
pub mod obstacles;
mod segments;
pub mod semaphores;
mod socket_names;
mod tcp;
mod terminals;
mod threads;
mod timers;

use std::{collections::HashMap, os::fd::OwnedFd, path::Path};

use afloat_criu::fixes;
use afloat_linux::{namespace::last_pid_of, procfs};
use afloat_snapshot::catalog::Section;
use anyhow::Result;
pub use descriptors::{Descriptor, FrozenJob};
use serde::{Deserialize, Serialize};

use crate::{sandbox::JobNetwork, tracer::Repair};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessState {
    last_pid: i32,
    threads: Vec<threads::Settings>,
    repairs: Vec<Repair>,
    timers: Vec<timers::Timer>,
    terminals: Vec<terminals::Terminal>,
    event_counters: Vec<event_counters::EventCounter>,
    abstract_names: Vec<abstract_names::AbstractName>,
    datagrams: Vec<datagrams::Queue>,
    socket_names: Vec<socket_names::SocketName>,
    removed_segments: Vec<i32>,
    listings: Vec<listings::Listing>,
    folder_times: Vec<folder_times::FolderTime>,
}

impl Section for ProcessState {
    const NAME: &str = "processes";
}

impl ProcessState {
    /// `is_mounted` tells the paths that lie outside the job's own files.
    pub fn note(job: &FrozenJob, is_mounted: impl Fn(&Path) -> bool) -> Result<Self> {
        Ok(Self {
            last_pid: last_pid_of(job.init()?, None)?,
            threads: threads::note_settings(job)?,
            repairs: threads::note_repairs(job),
            timers: timers::note(job)?,
            terminals: terminals::note(job)?,
            event_counters: event_counters::note(job),
            abstract_names: abstract_names::note(job)?,
            datagrams: datagrams::note(job)?,
            socket_names: socket_names::note(job),
            removed_segments: segments::note_removed(job)?,
            listings: listings::note(job)?,
            folder_times: folder_times::note(job, is_mounted)?,
        })
    }

    pub fn with_repairs(mut self, repairs: Vec<Repair>) -> Self {
        self.repairs.extend(repairs);
        self
    }

    /// Runs a dump so that it does not harm the job.
    pub fn around_dump<T>(&self, job: &FrozenJob, dump: impl FnOnce() -> T) -> Result<T> {
        let dumped = self.terminals.iter().try_for_each(|terminal| terminal.mute(job)).map(|()| dump());
        self.terminals.iter().try_for_each(|terminal| terminal.restore(job))?;
        dumped
    }

    /// While CRIU still holds the job.
    pub fn complete_images(job: &FrozenJob, images: &Path) -> Result<()> {
        for (inner, process) in job.processes() {
            let of_main_thread = timers::aimed_at_main_thread(process);
            if !of_main_thread.is_empty() {
                fixes::aim_timers_at_main_thread(images, inner, &of_main_thread)?;
            }
            let threads: Vec<_> = procfs::threads(process).collect();
            let statuses = threads.iter().map(|thread| procfs::read(thread, "status"));
            let pending =
                statuses.fold(0, |set, it| set | procfs::signal_set(&it, "SigPnd") | procfs::signal_set(&it, "ShdPnd"));
            if pending != 0 {
                let inner_threads: Vec<i32> = threads.into_iter().filter_map(procfs::inner_id).collect();
                fixes::rearm_timers_that_fired(images, inner, &inner_threads, pending)?;
            }
        }
        Ok(())
    }

    /// Before CRIU restores them. Returns the files that it is to inherit, by their names in the images.
    pub fn prepare_images(&self, images: &Path) -> Result<HashMap<String, OwnedFd>> {
        fixes::apply_all_before_restore(images)?;
        threads::redirect_own_files(&self.repairs, images)?;
        self.socket_names.iter().try_for_each(|name| name.put_in(images))?;
        event_counters::make_again(&self.event_counters, images)
    }

    /// Once CRIU has rebuilt the job. Returns what only its threads can do.
    pub fn restore(self, job: &FrozenJob, network: &JobNetwork) -> Result<Vec<Repair>> {
        last_pid_of(job.init()?, Some(self.last_pid))?;
        threads::restore_settings(&self.threads, job)?;
        self.timers.iter().try_for_each(|timer| timer.restore(job))?;
        self.terminals.iter().try_for_each(|terminal| terminal.restore(job))?;
        self.abstract_names.iter().try_for_each(|name| name.restore(job))?;
        self.datagrams.iter().try_for_each(|queue| queue.restore(job, network))?;
        segments::remove_again(&self.removed_segments, job)?;
        self.listings.iter().try_for_each(|listing| listing.restore(job))?;
        folder_times::restore(&self.folder_times, job)?;
        Ok(self.repairs)
    }

    /// For a checkpoint of format 1, which has noted nothing.
    pub fn guess(job: &FrozenJob) -> Result<()> {
        timers::restart_periodic(job)
    }
}

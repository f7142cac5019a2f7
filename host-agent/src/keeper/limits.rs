//! Notices when a job runs into one of its limits, so that its end can be explained.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use afloat_linux::cgroup::Cgroup;
use afloat_model::{spec::JobSpec, units::Size};
use nix::sys::signal::Signal;

use crate::sandbox::Disk;

/// A job that stays at its process limit for this long is taken to fork without end.
const FORKING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Limit {
    Output,
    Processes,
    Memory,
    Disk,
}

pub struct Limits<'a> {
    spec: &'a JobSpec,
    cgroup: &'a Cgroup,
    disk: Arc<Disk>,
    reached: Vec<Limit>,
    crowded_since: Option<Instant>,
    /// The limit for which the job is to be killed.
    fatal: Option<Limit>,
}

impl<'a> Limits<'a> {
    pub fn new(spec: &'a JobSpec, cgroup: &'a Cgroup, disk: Arc<Disk>) -> Self {
        Self { spec, cgroup, disk, reached: Vec::new(), crowded_since: None, fatal: None }
    }

    /// Returns a warning for each limit that the job has reached for the first time.
    pub fn look(&mut self, output_overflowed: bool) -> Vec<String> {
        let refused = self.cgroup.refused_forks() > 0;
        let crowded = refused && self.cgroup.thread_count() * 10 >= u64::from(self.spec.process_limit) * 9;
        self.crowded_since = crowded.then(|| self.crowded_since.unwrap_or_else(Instant::now));
        let forks_without_end = self.crowded_since.is_some_and(|since| since.elapsed() > FORKING_PATIENCE);
        self.fatal =
            self.fatal.or(output_overflowed.then_some(Limit::Output)).or(forks_without_end.then_some(Limit::Processes));

        let now = [
            (Limit::Processes, refused),
            (Limit::Memory, self.cgroup.oom_kills() > 0),
            (Limit::Disk, self.disk.is_full()),
        ];
        let new: Vec<Limit> =
            now.into_iter().filter(|(limit, hit)| *hit && !self.reached.contains(limit)).map(|hit| hit.0).collect();
        self.reached.extend(&new);
        new.into_iter().map(|limit| format!("The job {}.", self.describe(limit))).collect()
    }

    pub fn is_fatal(&self) -> bool {
        self.fatal.is_some()
    }

    /// Completes "The job …", where more is known than the exit code.
    pub fn cause_of_exit(&self, code: i32) -> Option<String> {
        let limit = self.fatal.or(self.reached.last().copied().filter(|_| code != 0));
        let signal =
            || Signal::try_from(code - 128).ok().map(|signal| format!("was killed by {signal}, to judge by its code"));
        limit.map(|limit| self.describe(limit)).or_else(signal)
    }

    fn describe(&self, limit: Limit) -> String {
        let spec = self.spec;
        match limit {
            Limit::Output => format!("wrote more output than its limit of {} (--output-limit)", spec.output_limit),
            Limit::Processes => {
                format!("tried to fork past its limit of {} processes (--process-limit)", spec.process_limit)
            }
            Limit::Memory => {
                let peak = Some(Size(self.cgroup.peak_memory())).filter(|peak| peak.0 > 0).unwrap_or(spec.memory);
                format!("ran out of memory, at its limit of {} (--memory), with a peak of {peak}", spec.memory)
            }
            Limit::Disk => format!("filled its disk of {} (--disk)", spec.whole_disk()),
        }
    }
}

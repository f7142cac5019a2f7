//! How long each of the job's threads has slept, which the kernel tells only through its scheduler's statistics.
//!
//! Every doubt makes the time shorter, so that a wait may end late, and never early.

use std::{collections::HashMap, time::Duration};

use afloat_linux::{cgroup::Cgroup, procfs};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity, sched_yield},
    time::{ClockId, clock_gettime},
    unistd::Pid,
};

/// Each CPU's clock leaves out the time that a hypervisor stole from it, and now and then the scheduler moves a
/// sleeper to another. So the slowest of a few clocks counts, unless that is further behind than this.
const MOST_SKEW_MILLIS: f64 = 250.0;
const COMPARED_CPUS: usize = 8;

struct Sleeper {
    /// By the scheduler's clock on its CPU, in milliseconds.
    since: f64,
    cpu: usize,
    times_asleep: f64,
    kernel_function: String,
}

#[derive(Default)]
pub struct Sleepers {
    threads: HashMap<Pid, Sleeper>,
    /// By how many milliseconds each CPU's clock is ahead of the monotonic one.
    leads: HashMap<usize, Option<f64>>,
}

fn statistic(text: &str, name: &str) -> Option<f64> {
    procfs::field(text, name)?.parse().ok()
}

fn monotonic_millis() -> f64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default().as_secs_f64() * 1000.0
}

impl Sleeper {
    fn find(thread: Pid) -> Option<Self> {
        const STATE: usize = 3;
        const CPU: usize = 39;
        let statistics = procfs::read(thread, "sched");
        procfs::stat_field(thread, STATE).filter(|state| state == "S")?;
        Some(Self {
            since: statistic(&statistics, "se.exec_start").filter(|since| *since > 0.0)?,
            cpu: procfs::stat_field(thread, CPU)?.parse().ok()?,
            times_asleep: statistic(&statistics, "nr_voluntary_switches")?,
            kernel_function: procfs::read(thread, "wchan"),
        })
    }
}

fn measure_lead(cpu: usize) -> Option<f64> {
    let own = Pid::from_raw(0);
    let allowed = sched_getaffinity(own).ok()?;
    let mut only = CpuSet::new();
    only.set(cpu).ok()?;
    sched_setaffinity(own, &only).ok()?;
    // So that the statistic is fresh.
    let _ = sched_yield();
    let lead = statistic(&procfs::read("self", "sched"), "se.exec_start").map(|clock| clock - monotonic_millis());
    sched_setaffinity(own, &allowed).ok()?;
    lead
}

impl Sleepers {
    pub fn survey(job: &Cgroup) -> Self {
        let sleepers = job.threads().into_iter().filter_map(|thread| Some((thread, Sleeper::find(thread)?)));
        Self { threads: sleepers.collect(), leads: HashMap::new() }
    }

    /// Call once the job is frozen, and before any thread is traced. The freezer has put each to sleep once more.
    pub fn forget_those_that_woke(&mut self) {
        self.threads.retain(|thread, sleeper| {
            let times_asleep = statistic(&procfs::read(thread, "sched"), "nr_voluntary_switches");
            times_asleep.is_some_and(|times| times <= sleeper.times_asleep + 1.0)
        });
    }

    fn lead(&mut self, cpu: usize) -> Option<f64> {
        *self.leads.entry(cpu).or_insert_with(|| measure_lead(cpu))
    }

    pub fn asleep_for(&mut self, thread: Pid) -> Duration {
        let Some(&Sleeper { since, cpu, .. }) = self.threads.get(&thread) else { return Duration::ZERO };
        let Some(own_lead) = self.lead(cpu) else { return Duration::ZERO };
        let least_lead = (0..COMPARED_CPUS).filter_map(|other| self.lead(other)).fold(own_lead, f64::min);
        let clock = monotonic_millis() + least_lead.max(own_lead - MOST_SKEW_MILLIS);
        Duration::from_secs_f64((clock - since).max(0.0) / 1000.0)
    }

    /// The name of the kernel's function in which it slept.
    pub fn kernel_function(&self, thread: Pid) -> &str {
        self.threads.get(&thread).map_or("", |sleeper| &sleeper.kernel_function)
    }
}

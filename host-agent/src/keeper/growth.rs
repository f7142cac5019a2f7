//! Watches what a job uses: whether it needs another size, must be held before it runs out of memory, or is idle.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use afloat_linux::cgroup::Cgroup;
use afloat_model::{
    protocol::{AttemptOrder, Fact},
    sizing::{Sizer, TaskSize},
};
use parking_lot::Mutex;
use tracing::warn;

use super::freezer::{Freezer, Frozen};

/// A job takes a few dozen MiB in this time, well within the room above its limit.
const GUARD_PERIOD: Duration = Duration::from_millis(5);
const CPU_WINDOW: Duration = Duration::from_secs(1);
const IDLE_CPUS: f64 = 0.1;

#[derive(Default)]
pub struct Hold {
    is_held: AtomicBool,
    is_lifted: AtomicBool,
    frozen: Mutex<Option<Frozen>>,
}

impl Hold {
    pub fn is_held(&self) -> bool {
        self.is_held.load(Ordering::Relaxed) && !self.is_lifted.load(Ordering::Relaxed)
    }

    /// Keeps the job frozen from the moment that it uses this much.
    pub fn guard(self: Arc<Self>, job: Cgroup, freezer: Arc<Freezer>, bytes: u64, wake: impl Fn() + Send + 'static) {
        thread::spawn(move || {
            while !self.is_lifted.load(Ordering::Relaxed) {
                if self.is_held() || job.memory_in_use() >= bytes {
                    let mut frozen = self.frozen.lock();
                    self.is_held.store(true, Ordering::Relaxed);
                    if self.is_held() && frozen.is_none() {
                        *frozen =
                            freezer.begin_freezing().inspect_err(|error| warn!("cannot hold the job: {error:#}")).ok();
                        wake();
                    }
                }
                thread::sleep(GUARD_PERIOD);
            }
        });
    }

    /// Lets a held job run for a moment, to get past a state that cannot be saved.
    pub fn relax(&self) {
        *self.frozen.lock() = None;
    }

    /// For a job that cannot be moved, or has ended. From now on its limit is like any other job's.
    pub fn lift(&self, job: &Cgroup) -> anyhow::Result<()> {
        self.is_lifted.store(true, Ordering::Relaxed);
        let allowed = job.allow_oom_kills();
        self.relax();
        allowed
    }
}

pub struct Watcher<'a> {
    order: &'a AttemptOrder,
    job: &'a Cgroup,
    sizer: Sizer,
    began: Instant,
    /// Its beginning, the CPU time used until then, and the CPUs used in the one before.
    window: (Instant, Duration, f64),
    busy_at: Instant,
    asked_for: Option<(TaskSize, bool)>,
}

impl<'a> Watcher<'a> {
    pub fn new(order: &'a AttemptOrder, job: &'a Cgroup) -> Self {
        let (now, sizer) = (Instant::now(), Sizer::new(order.leeway, 0.0));
        Self { order, sizer, began: now, window: (now, job.cpu_time(), 0.0), job, busy_at: now, asked_for: None }
    }

    pub fn look(&mut self, is_held: bool, visited_at: Instant) -> Option<Fact> {
        let (now, leeway, idle) = (Instant::now(), self.order.leeway, self.order.spec.idle_suspend);
        if leeway.least == leeway.most && idle.is_none() {
            return None;
        }
        let (since, used_before, _) = self.window;
        if now - since >= CPU_WINDOW {
            let used = self.job.cpu_time();
            self.window = (now, used, used.saturating_sub(used_before).div_duration_f64(now - since));
            self.busy_at = if self.window.2 > IDLE_CPUS.min(leeway.now.cpus / 2.0) { now } else { self.busy_at };
        }
        let memory = self.job.memory_in_use().max(leeway.hold_at().filter(|_| is_held).unwrap_or(0));
        if let Some((size, cause)) = self.sizer.look((now - self.began).as_secs_f64(), memory, self.window.2)
            && self.asked_for.replace((size, is_held)) != self.asked_for
        {
            return Some(Fact::Resize { size, cause, is_held });
        }
        idle.filter(|idle| now - self.busy_at.max(visited_at) >= idle.0).map(|_| {
            self.busy_at = now;
            Fact::Idle
        })
    }
}

//! Samples a job's CPU and memory.

use std::time::{Duration, Instant};

use afloat_linux::cgroup::Cgroup;
use afloat_model::protocol::{AttemptId, UsageSample};
use chrono::Utc;

use super::Agent;
use crate::mailbox::Mailbox;

/// Samples thin out between these as the attempt ages, so that short and long jobs both get a useful number.
const SHORTEST_PERIOD: Duration = Duration::from_millis(500);
const LONGEST_PERIOD: Duration = Duration::from_secs(30);
/// In a longer outage of opcenter, the rest are dropped.
const MOST_UNSENT: usize = 2000;

pub struct Meter {
    attempt: AttemptId,
    cgroup: Cgroup,
    began: Instant,
    /// The last sample's time, and the CPU time used until then.
    last: Option<(Instant, Duration)>,
    peak_memory: u64,
}

impl Meter {
    pub fn new(attempt: AttemptId, cgroup: Cgroup) -> Self {
        Self { attempt, cgroup, began: Instant::now(), last: None, peak_memory: 0 }
    }

    pub fn look(&mut self, agent: &Agent, mailbox: &Mailbox) {
        if self.cgroup.thread_count() == 0 {
            return;
        }
        self.peak_memory = self.peak_memory.max(self.cgroup.memory_in_use());
        let (now, used) = (Instant::now(), self.cgroup.cpu_time());
        let (since, used_before) = *self.last.get_or_insert((now, used));
        if now - since >= (self.began.elapsed() / 60).clamp(SHORTEST_PERIOD, LONGEST_PERIOD) {
            let cpus = used.saturating_sub(used_before).div_duration_f64(now - since);
            let memory_bytes = std::mem::take(&mut self.peak_memory);
            let mut unsent = agent.usage.lock();
            unsent.push(UsageSample {
                attempt: self.attempt.clone(),
                at: Utc::now(),
                cpus,
                memory_bytes,
                gpu: mailbox.gpu_use(),
            });
            unsent.truncate(MOST_UNSENT);
            self.last = Some((now, used));
        }
    }
}

//! A joined machine's right to run tasks, and the watchdog that stops them when it runs out.
//!
//! opcenter cannot terminate such a machine. It waits out the lease before it places a silent one's tasks elsewhere,
//! so they must be dead by then, whatever has become of the agent.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use afloat_linux::{
    cgroup::{Cgroup, KILL_LIMIT},
    files::{read_json, try_lock, write_json},
    tools,
};
use anyhow::Result;
use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal},
    },
    time::{ClockId, clock_gettime},
};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::{machine::boot_id, mailbox::Mailbox};

const LOOK: Duration = Duration::from_millis(100);
pub const AGENT_LOCK: &str = "agent.lock";

/// It counts on while the machine sleeps, and nobody can set it.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Duration::from)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    state_dir: PathBuf,
    cgroup: String,
}

impl Lease {
    pub fn new(state_dir: &Path, cgroup: &str) -> Self {
        Self { state_dir: state_dir.into(), cgroup: cgroup.into() }
    }

    /// In uptime. One from before a reboot is over.
    fn end(&self) -> Duration {
        let stored: Option<(String, Duration)> = read_json(&self.state_dir.join("lease.json")).unwrap_or_default();
        stored.filter(|(boot, _)| *boot == boot_id()).map_or(Duration::ZERO, |(_, end)| end)
    }

    pub fn is_held(&self) -> bool {
        uptime() < self.end()
    }

    /// A keeper's own fence, for when the watchdog has been killed. The job stays stopped until an agent kills it.
    pub fn guard(self, mailbox: Mailbox, job: Cgroup) {
        thread::spawn(move || {
            while self.is_held() {
                thread::sleep(LOOK);
            }
            job.halt();
            mailbox.mark_fenced();
            // The keeper's whole group, in which a runc may be about to start the job.
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(0), Signal::SIGKILL);
        });
    }

    /// Only with a watchdog in place, which is started if there is none.
    pub fn extend(&self, end: Duration) -> Result<()> {
        if let Some(vacancy) = try_lock(&self.state_dir.join("watchdog.lock"))? {
            let mut watchdog = Command::new(tools::sibling("host-agent")?);
            watchdog.arg0("afloat-watchdog").arg("watchdog").arg(&self.state_dir).arg(&self.cgroup);
            watchdog.stdin(vacancy).process_group(0);
            tokio::process::Command::from(watchdog).spawn()?;
        }
        write_json(&self.state_dir.join("lease.json"), &(boot_id(), end))
    }
}

/// The watchdog. It ends once there is no lease, no task and no agent.
pub fn watch(state_dir: &Path, cgroup: &str) -> Result<()> {
    let (lease, tasks) = (Lease::new(state_dir, cgroup), Cgroup::new(cgroup));
    // Whoever stops the agent, by its name or with all its kin, must not stop this.
    prctl::set_name(c"afloat-watchdog")?;
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    // Out of the agent's group, with which a service manager may kill or freeze it, and last in line for memory.
    let own = Cgroup::new(&format!("{cgroup}-watchdog"));
    own.join()?;
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    // A disk that hangs must not keep the deadline from being met, so another thread reads it.
    let end = Arc::new(AtomicU64::new(lease.end().as_millis() as u64));
    let latest = end.clone();
    thread::spawn(move || {
        loop {
            latest.store(lease.end().as_millis() as u64, Ordering::Relaxed);
            thread::sleep(LOOK);
        }
    });
    loop {
        thread::sleep(LOOK);
        if uptime() < Duration::from_millis(end.load(Ordering::Relaxed)) {
            continue;
        }
        if !tasks.processes().is_empty() {
            tasks.halt();
            warn!("the lease has run out, so every task is stopped");
            let attempts = fs::read_dir(state_dir.join("attempts")).into_iter().flatten().flatten();
            attempts.for_each(|attempt| Mailbox::at(attempt.path()).mark_fenced());
            tasks.kill(KILL_LIMIT).unwrap_or_else(|error| warn!("{error:#}"));
        } else if !matches!(try_lock(&state_dir.join(AGENT_LOCK)), Ok(None)) {
            Cgroup::new("").join()?;
            return own.remove().and(tasks.remove());
        }
    }
}

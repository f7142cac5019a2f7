//! The clocks as the job reads them. A restore gives it a time namespace in which the steady ones go on where they were.

use std::time::Duration;

use afloat_linux::procfs;
use nix::{
    libc,
    time::{ClockId, clock_gettime},
    unistd::Pid,
};

#[derive(Clone, Copy)]
pub struct JobClock {
    id: ClockId,
    ahead_nanos: i128,
}

impl JobClock {
    pub fn monotonic(process: Pid) -> Self {
        Self::of(process, libc::CLOCK_MONOTONIC)
    }

    pub fn of(process: Pid, id: libc::clockid_t) -> Self {
        let name = match id {
            libc::CLOCK_MONOTONIC => Some("monotonic"),
            libc::CLOCK_BOOTTIME | libc::CLOCK_BOOTTIME_ALARM => Some("boottime"),
            _ => None,
        };
        let offset = |name: &str| {
            let offsets = procfs::read(process, "timens_offsets");
            let mut numbers = offsets.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace();
            Some(numbers.next()?.parse::<i128>().ok()? * 1_000_000_000 + numbers.next()?.parse::<i128>().ok()?)
        };
        Self { id: ClockId::from_raw(id), ahead_nanos: name.and_then(offset).unwrap_or(0) }
    }

    /// What the host's clock shows when the job's shows this.
    pub fn on_host(self, time: Duration) -> Duration {
        Duration::from_nanos_u128((time.as_nanos() as i128 - self.ahead_nanos).max(0) as u128)
    }

    pub fn now(self) -> Duration {
        let on_host = clock_gettime(self.id).map(Duration::from).unwrap_or_default();
        Duration::from_nanos_u128((on_host.as_nanos() as i128 + self.ahead_nanos).max(0) as u128)
    }
}

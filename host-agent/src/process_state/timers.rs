//! Timers. CRIU moves the deadline of a timer descriptor, and stops a periodic one whose last tick is unread.

use std::{os::fd::AsFd, time::Duration};

use afloat_linux::{procfs, sys};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_gettime, timerfd_settime};
use serde::{Deserialize, Serialize};

use super::{Descriptor, FrozenJob, descriptors::Place};
use crate::job_clock::JobClock;

const TIMER: &str = "anon_inode:[timerfd]";

#[derive(Serialize, Deserialize)]
pub struct Timer {
    place: Place,
    clock: i32,
    /// By that clock, as the job reads it. None if it is stopped.
    next: Option<Duration>,
    period: Duration,
    unread_ticks: u64,
    flags: u32,
}

fn unread_ticks(descriptor: &Descriptor) -> u64 {
    procfs::field(&descriptor.info(), "ticks").and_then(|ticks| ticks.parse().ok()).unwrap_or(0)
}

fn note_one(descriptor: &Descriptor) -> Result<Timer> {
    let timer = descriptor.borrow()?;
    let info = descriptor.info();
    let clock = procfs::field(&info, "clockid").context("a timer has no clock")?.parse()?;
    let flags = u32::from_str_radix(procfs::field(&info, "settime flags").unwrap_or("0"), 8)?;
    let job_clock = JobClock::of(descriptor.process, clock);
    let mut tries = 0;
    loop {
        let ticks_before = unread_ticks(descriptor);
        // This also counts the ticks that a periodic one has missed.
        let setting = timerfd_gettime(&timer)?;
        let left = Duration::try_from(setting.it_value)?;
        let next = (!left.is_zero()).then(|| job_clock.now() + left);
        let unread_ticks = unread_ticks(descriptor);
        tries += 1;
        // One that ticks faster than this never holds still.
        if unread_ticks == ticks_before || tries == 8 {
            return Ok(Timer {
                place: descriptor.place,
                clock,
                next,
                period: setting.it_interval.try_into()?,
                unread_ticks,
                flags,
            });
        }
    }
}

pub fn note(job: &FrozenJob) -> Result<Vec<Timer>> {
    job.leading_to(TIMER).map(note_one).collect()
}

impl Timer {
    pub fn restore(&self, job: &FrozenJob) -> Result<()> {
        let timer = job.borrow(self.place)?;
        let clock = JobClock::of(job.init()?, self.clock);
        let mut next = self.next;
        let mut ticks = self.unread_ticks;
        if let Some(overdue) = next.and_then(|next| clock.now().checked_sub(next)) {
            let missed = overdue.as_nanos().checked_div(self.period.as_nanos()).unwrap_or(0) + 1;
            ticks += missed as u64;
            next = next
                .filter(|_| !self.period.is_zero())
                .map(|next| next + Duration::from_nanos_u128(self.period.as_nanos() * missed));
        }
        let it_value = next.map_or(Duration::ZERO, |next| clock.on_host(next)).try_into()?;
        let flags = TimerfdTimerFlags::from_bits_retain(self.flags) | TimerfdTimerFlags::ABSTIME;
        timerfd_settime(&timer, flags, &Itimerspec { it_value, it_interval: self.period.try_into()? })?;
        if ticks > 0 {
            sys::set_timer_ticks(timer.as_fd(), ticks)?;
        }
        Ok(())
    }
}

/// Starts each timer that has a period and unread ticks, and is stopped.
pub fn restart_periodic(job: &FrozenJob) -> Result<()> {
    for descriptor in job.leading_to(TIMER) {
        let timer = descriptor.borrow()?;
        let ticks = unread_ticks(descriptor);
        let setting = timerfd_gettime(&timer)?;
        if ticks > 0 && setting.it_interval != Timespec::default() && setting.it_value == Timespec::default() {
            timerfd_settime(
                &timer,
                TimerfdTimerFlags::empty(),
                &Itimerspec { it_value: setting.it_interval, ..setting },
            )?;
            sys::set_timer_ticks(timer.as_fd(), ticks)?;
        }
    }
    Ok(())
}

/// The ids of the POSIX timers that signal that thread alone.
pub fn aimed_at_main_thread(process: Pid) -> Vec<u64> {
    let target = format!("/tid.{process}\n");
    let list = procfs::read(process, "timers");
    let timers = list.split("ID: ").filter(|timer| timer.contains(&target));
    timers.filter_map(|timer| timer.lines().next()?.parse().ok()).collect()
}

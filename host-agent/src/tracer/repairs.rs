//! State that only a thread itself can set. The tracer has the thread make the calls, before any of its own code runs.

use std::{collections::HashMap, os::fd::RawFd};

use afloat_linux::{namespace::last_pid_of, procfs::signal_bit};
use anyhow::{Context, Result, ensure};
use nix::libc;
use serde::{Deserialize, Serialize};

use super::{
    Semaphore,
    puppet::Puppet,
    thread::{Event, Thread},
};

/// Threads and processes go by their ids in the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    Personality {
        thread: i32,
        value: u64,
    },
    /// CRIU drops the highest bit of the exit code of a child that nobody has waited for.
    ExitCode {
        parent: i32,
        child: i32,
        group: i32,
        code: u8,
    },
    SemaphoreUndo {
        process: i32,
        semaphore: Semaphore,
        adjustment: i32,
    },
    /// CRIU opens files before it makes threads, and so cannot open a thread's own in `/proc`.
    Reopen {
        process: i32,
        fd: RawFd,
        path: String,
        flags: i32,
        position: u64,
    },
}

impl Puppet {
    fn replace_zombie(&mut self, child: i32, group: i32, code: u8) -> Result<()> {
        let process = self.thread.process;
        let had_signal = self.thread.signals("ShdPnd") & signal_bit(libc::SIGCHLD) != 0;
        self.call(libc::SYS_wait4, &[child as u64])?;
        let last_pid = last_pid_of(process, None)?;
        last_pid_of(process, Some(child - 1))?;
        let mut replacement = self.fork()?;
        last_pid_of(process, Some(last_pid))?;
        ensure!(replacement.thread.inner_id == child, "process id {child} is taken");
        // A group that has no other member cannot be joined, and then nobody would miss it.
        let _ = replacement.call(libc::SYS_setpgid, &[0, group as u64]);
        replacement.enter(libc::SYS_exit_group, &[code.into()])?;
        replacement.run_until(&[Event::Gone])?;
        if !had_signal {
            let words = [signal_bit(libc::SIGCHLD), 0, 0].map(u64::to_ne_bytes);
            let set = self.place(words.as_flattened())?;
            let no_time = set + 8;
            // There is none to take if the parent ignores it.
            let _ = self.call(libc::SYS_rt_sigtimedwait, &[set, 0, no_time, 8]);
        }
        Ok(())
    }

    fn reopen(&mut self, fd: RawFd, path: &str, flags: i32, position: u64) -> Result<()> {
        let name = self.place(format!("{path}\0").as_bytes())?;
        let opened = self.call(libc::SYS_openat, &[libc::AT_FDCWD as u64, name, flags as u64])?;
        if position > 0 {
            self.call(libc::SYS_lseek, &[opened, position, libc::SEEK_SET as u64])?;
        }
        self.call(libc::SYS_dup3, &[opened, fd as u64, (flags & libc::O_CLOEXEC) as u64])?;
        self.call(libc::SYS_close, &[opened]).map(drop)
    }
}

impl Repair {
    /// Those that a restore of this process will need for the semaphores.
    pub(super) fn for_semaphores(main_thread: Thread, semaphores: &[Semaphore]) -> Result<Vec<Self>> {
        let mut puppet = Puppet::new(main_thread)?;
        let mut repairs = Vec::new();
        for &semaphore in semaphores {
            let adjustment = semaphore.find_adjustment(&mut puppet)?;
            if adjustment != 0 {
                repairs.push(Self::SemaphoreUndo { process: main_thread.inner_id, semaphore, adjustment });
            }
        }
        puppet.finish().map(|()| repairs)
    }

    pub fn make(&self, threads: &HashMap<i32, Thread>) -> Result<()> {
        let (Self::Personality { thread: id, .. }
        | Self::ExitCode { parent: id, .. }
        | Self::SemaphoreUndo { process: id, .. }
        | Self::Reopen { process: id, .. }) = self;
        let make = || {
            let mut puppet = Puppet::new(*threads.get(id).context("its thread is not held")?)?;
            match self {
                Self::Personality { value, .. } => drop(puppet.call(libc::SYS_personality, &[*value])?),
                Self::ExitCode { child, group, code, .. } => puppet.replace_zombie(*child, *group, *code)?,
                Self::SemaphoreUndo { semaphore, adjustment, .. } => {
                    semaphore.set_adjustment(&mut puppet, *adjustment)?
                }
                Self::Reopen { fd, path, flags, position, .. } => puppet.reopen(*fd, path, *flags, *position)?,
            }
            puppet.finish()
        };
        make().with_context(|| format!("cannot restore {self:?}"))
    }
}

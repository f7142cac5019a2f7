//! State that only a thread itself can set. The tracer has the thread make the calls, before any of its own code runs.

use std::{collections::HashMap, io, os::fd::RawFd};

use afloat_linux::{
    namespace::last_pid_of,
    procfs::{self, Mapping, signal_bit},
    sys::ptrace::{self, Order},
};
use anyhow::{Context, Result, bail, ensure};
use nix::{libc, unistd::Pid};
use serde::{Deserialize, Serialize};

use super::{
    registers::{CALL_INSTRUCTION, Registers},
    thread::{Event, Thread, next_event, scratch_below},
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
    /// CRIU opens files before it makes threads, and so cannot open a thread's own in `/proc`.
    Reopen {
        process: i32,
        fd: RawFd,
        path: String,
        flags: i32,
        position: u64,
    },
}

/// A thread that makes calls for the tracer. All others must be held.
struct Puppet {
    thread: Thread,
    own_registers: Registers,
    own_mask: u64,
    call_address: u64,
    /// A fork of it whose first stop has come.
    stopped_child: Option<Pid>,
}

/// Every process has one in its vDSO.
fn find_call_instruction(thread: &Thread) -> Result<u64> {
    let maps = procfs::read(thread.id, "maps");
    let vdso =
        maps.lines().filter_map(Mapping::parse).find(|it| it.name == "[vdso]").context("it has no vDSO")?.addresses;
    let code = thread.read(vdso.start, (vdso.end - vdso.start) as usize)?;
    let offset = code.windows(CALL_INSTRUCTION.len()).position(|bytes| bytes == CALL_INSTRUCTION);
    Ok(vdso.start + offset.context("its vDSO makes no call")? as u64)
}

impl Puppet {
    fn new(thread: Thread) -> Result<Self> {
        Ok(Self {
            thread,
            own_registers: Registers::read(thread.id)?,
            own_mask: ptrace::swap_signal_mask(thread.id, u64::MAX)?,
            call_address: find_call_instruction(&thread)?,
            stopped_child: None,
        })
    }

    fn run_until(&mut self, wanted: &[Event]) -> Result<()> {
        ptrace::order(self.thread.id, Order::ToCall(0))?;
        while let Some((id, event)) = next_event(true)? {
            match event {
                _ if id == self.thread.id && wanted.contains(&event) => break,
                Event::Gone => bail!("a thread has been killed"),
                _ if id != self.thread.id => self.stopped_child = Some(id),
                _ => ptrace::order(id, Order::ToCall(0))?,
            }
        }
        Ok(())
    }

    fn enter(&mut self, number: i64, given: &[u64]) -> Result<()> {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        self.own_registers.clone().before_call(self.call_address, number, arguments).write(self.thread.id)?;
        self.run_until(&[Event::Call])
    }

    fn call(&mut self, number: i64, arguments: &[u64]) -> Result<u64> {
        self.enter(number, arguments)?;
        self.run_until(&[Event::Call])?;
        let result = Registers::read(self.thread.id)?.result();
        ensure!(result >= 0, "call {number} has failed: {}", io::Error::from_raw_os_error(-result as i32));
        Ok(result as u64)
    }

    /// Returns their address.
    fn place(&self, bytes: &[u8]) -> Result<u64> {
        let address = scratch_below(self.own_registers.stack(), bytes.len());
        self.thread.write(address, bytes)?;
        Ok(address)
    }

    /// It shares the memory, and runs none of the job's code.
    fn fork(&mut self) -> Result<Self> {
        self.call(libc::SYS_clone, &[(libc::CLONE_VM | libc::SIGCHLD) as u64])?;
        let child = match self.stopped_child.take() {
            Some(child) => child,
            None => next_event(true)?.context("the child has not stopped")?.0,
        };
        Self::new(Thread::stoppable(child).context("the child has gone")?)
    }

    /// Leaves it held, as it was found.
    fn finish(mut self) -> Result<()> {
        self.own_registers.clone().write(self.thread.id)?;
        ptrace::order(self.thread.id, Order::Interrupt)?;
        self.run_until(&[Event::Interrupted, Event::Stopped])?;
        Ok(ptrace::swap_signal_mask(self.thread.id, self.own_mask).map(drop)?)
    }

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
    pub fn make(&self, threads: &HashMap<i32, Thread>) -> Result<()> {
        let (Self::Personality { thread: id, .. }
        | Self::ExitCode { parent: id, .. }
        | Self::Reopen { process: id, .. }) = self;
        let make = || {
            let mut puppet = Puppet::new(*threads.get(id).context("its thread is not held")?)?;
            match self {
                Self::Personality { value, .. } => drop(puppet.call(libc::SYS_personality, &[*value])?),
                Self::ExitCode { child, group, code, .. } => puppet.replace_zombie(*child, *group, *code)?,
                Self::Reopen { fd, path, flags, position, .. } => puppet.reopen(*fd, path, *flags, *position)?,
            }
            puppet.finish()
        };
        make().with_context(|| format!("cannot restore {self:?}"))
    }
}

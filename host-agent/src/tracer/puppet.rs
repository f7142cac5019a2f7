//! Has a thread of the job make system calls for the tracer.

use std::io;

use afloat_linux::{
    procfs::{self, Mapping},
    sys::ptrace::{self, Order},
};
use anyhow::{Context, Result, bail, ensure};
use nix::{libc, unistd::Pid};

use super::{
    registers::{CALL_INSTRUCTION, Registers},
    thread::{Event, Thread, next_event, scratch_below},
};

/// All other threads must be held.
pub struct Puppet {
    pub thread: Thread,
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
    pub fn new(thread: Thread) -> Result<Self> {
        Ok(Self {
            thread,
            own_registers: Registers::read(thread.id)?,
            own_mask: ptrace::swap_signal_mask(thread.id, u64::MAX)?,
            call_address: find_call_instruction(&thread)?,
            stopped_child: None,
        })
    }

    pub fn run_until(&mut self, wanted: &[Event]) -> Result<()> {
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

    pub fn enter(&mut self, number: i64, given: &[u64]) -> Result<()> {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        self.own_registers.clone().before_call(self.call_address, number, arguments).write(self.thread.id)?;
        self.run_until(&[Event::Call])
    }

    /// An error of the call's own comes as its negative number.
    pub fn try_call(&mut self, number: i64, arguments: &[u64]) -> Result<i64> {
        self.enter(number, arguments)?;
        self.run_until(&[Event::Call])?;
        Ok(Registers::read(self.thread.id)?.result())
    }

    pub fn call(&mut self, number: i64, arguments: &[u64]) -> Result<u64> {
        let result = self.try_call(number, arguments)?;
        ensure!(result >= 0, "call {number} has failed: {}", io::Error::from_raw_os_error(-result as i32));
        Ok(result as u64)
    }

    /// Returns their address.
    pub fn place(&self, bytes: &[u8]) -> Result<u64> {
        let address = scratch_below(self.own_registers.stack(), bytes.len());
        self.thread.write(address, bytes)?;
        Ok(address)
    }

    /// It shares the memory, and runs none of the job's code.
    pub fn fork(&mut self) -> Result<Self> {
        self.call(libc::SYS_clone, &[(libc::CLONE_VM | libc::SIGCHLD) as u64])?;
        let child = match self.stopped_child.take() {
            Some(child) => child,
            None => next_event(true)?.context("the child has not stopped")?.0,
        };
        Self::new(Thread::stoppable(child).context("the child has gone")?)
    }

    /// Leaves it held, as it was found.
    pub fn finish(mut self) -> Result<()> {
        self.own_registers.clone().write(self.thread.id)?;
        ptrace::order(self.thread.id, Order::Interrupt)?;
        self.run_until(&[Event::Interrupted, Event::Stopped])?;
        Ok(ptrace::swap_signal_mask(self.thread.id, self.own_mask).map(drop)?)
    }
}

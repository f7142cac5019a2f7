//! One of the job's threads: who it is, its memory, and what the kernel tells its tracer.

use std::io::{self, IoSlice, IoSliceMut};

use afloat_linux::{procfs, sys::ptrace};
use nix::{
    libc,
    sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev},
    unistd::Pid,
};

use crate::job_clock::JobClock;

pub const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACEFORK;
/// A program may keep data this far below its stack pointer.
const RED_ZONE: u64 = 128;

#[derive(Clone, Copy)]
pub struct Thread {
    pub id: Pid,
    pub process: Pid,
    /// Its id in the job.
    pub inner_id: i32,
    pub clock: JobClock,
}

impl Thread {
    /// None if it has gone, or is stuck in the kernel where a tracer cannot stop it, as in `vfork`.
    pub fn stoppable(id: Pid) -> Option<Self> {
        let status = procfs::read(id, "status");
        if procfs::field(&status, "State")?.starts_with(['D', 'Z']) {
            return None;
        }
        let process = Pid::from_raw(procfs::field(&status, "Tgid")?.parse().ok()?);
        let inner_id = procfs::field(&status, "NSpid")?.split_whitespace().next_back()?.parse().ok()?;
        Some(Self { id, process, inner_id, clock: JobClock::monotonic(process) })
    }

    pub fn signals(&self, set: &str) -> u64 {
        procfs::signal_set(&procfs::read(self.id, "status"), set)
    }

    pub fn has_unhandled_signal_pending(&self) -> bool {
        let status = procfs::read(self.id, "status");
        let set = |name| procfs::signal_set(&status, name);
        (set("SigPnd") | set("ShdPnd")) & !set("SigCgt") & !set("SigBlk") != 0
    }

    pub fn read(&self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let remote = RemoteIoVec { base: address as usize, len };
        let read = process_vm_readv(self.id, &mut [IoSliceMut::new(&mut bytes)], &[remote])?;
        if read == len { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
        let written = process_vm_writev(self.id, &[IoSlice::new(bytes)], &[remote])?;
        if written == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    pub fn read_words(&self, address: u64, count: usize) -> io::Result<Vec<u64>> {
        Ok(self.read(address, count * 8)?.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
    }

    pub fn write_words(&self, address: u64, words: &[u64]) -> io::Result<()> {
        self.write(address, &words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>())
    }
}

/// Room for so many bytes on a thread's stack, where a signal's frame could go too.
pub fn scratch_below(stack: u64, len: usize) -> u64 {
    (stack - RED_ZONE - len as u64) & !15
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Gone,
    /// At the entry to a system call, or the exit from one.
    Call,
    Forked,
    /// Because the tracer asked, or because SIGCONT has come.
    Interrupted,
    /// By SIGSTOP or its like.
    Stopped,
    /// This signal is about to reach it.
    Signal(i32),
}

/// None if it would have to wait, and is not to.
pub fn next_event(blocking: bool) -> io::Result<Option<(Pid, Event)>> {
    let Some((id, status)) = ptrace::wait_for_any(blocking)? else { return Ok(None) };
    let event = match (libc::WSTOPSIG(status), status >> 16) {
        _ if !libc::WIFSTOPPED(status) => Event::Gone,
        (signal, _) if signal == libc::SIGTRAP | 0x80 => Event::Call,
        (_, libc::PTRACE_EVENT_FORK) => Event::Forked,
        (libc::SIGTRAP, libc::PTRACE_EVENT_STOP) => Event::Interrupted,
        (_, libc::PTRACE_EVENT_STOP) => Event::Stopped,
        (signal, _) => Event::Signal(signal),
    };
    Ok(Some((id, event)))
}

//! `ptrace` and `waitpid` with plain signal numbers, since nix's type lacks the real-time ones.

use std::{io, ptr::null_mut};

use nix::{errno::Errno, unistd::Pid};

/// # Safety
/// The request must touch no memory of the caller's but what `data` points to.
unsafe fn request(request: u32, thread: Pid, address: usize, data: *mut libc::c_void) -> io::Result<()> {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), address, data) };
    Ok(Errno::result(result).map(drop)?)
}

/// The requests that take only a number.
#[derive(Clone, Copy)]
pub enum Order {
    /// With these options.
    Seize(i32),
    Interrupt,
    /// Leaves a thread that is stopped by a signal so, until SIGCONT.
    Listen,
    /// Runs to the next entry to or exit from a system call, with this signal or 0.
    ToCall(i32),
    /// With this signal or 0.
    Detach(i32),
}

pub fn order(thread: Pid, order: Order) -> io::Result<()> {
    let (code, number) = match order {
        Order::Seize(options) => (libc::PTRACE_SEIZE, options),
        Order::Interrupt => (libc::PTRACE_INTERRUPT, 0),
        Order::Listen => (libc::PTRACE_LISTEN, 0),
        Order::ToCall(signal) => (libc::PTRACE_SYSCALL, signal),
        Order::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: these requests take `data` as a number.
    unsafe { request(code, thread, 0, null_mut::<libc::c_void>().with_addr(number as usize)) }
}

fn transfer_registers(code: u32, thread: Pid, words: &mut [u64]) -> io::Result<()> {
    let mut vector = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
    // SAFETY: the kernel touches the vector, and no more than the bytes that it names.
    unsafe { request(code, thread, libc::NT_PRSTATUS as usize, (&raw mut vector).cast()) }?;
    if vector.iov_len == size_of_val(words) { Ok(()) } else { Err(io::ErrorKind::Unsupported.into()) }
}

/// Fails as unsupported for a 32-bit program.
pub fn read_registers(thread: Pid, words: &mut [u64]) -> io::Result<()> {
    transfer_registers(libc::PTRACE_GETREGSET, thread, words)
}

pub fn write_registers(thread: Pid, words: &mut [u64]) -> io::Result<()> {
    transfer_registers(libc::PTRACE_SETREGSET, thread, words)
}

/// Returns the signals that the thread blocked before.
pub fn swap_signal_mask(thread: Pid, mut mask: u64) -> io::Result<u64> {
    const GET_SIGMASK: u32 = 0x420a;
    const SET_SIGMASK: u32 = 0x420b;
    let mut before = 0u64;
    // SAFETY: the request writes the 8 bytes that it is told of.
    unsafe { request(GET_SIGMASK, thread, 8, (&raw mut before).cast()) }?;
    // SAFETY: the request reads the 8 bytes that it is told of.
    unsafe { request(SET_SIGMASK, thread, 8, (&raw mut mask).cast()) }?;
    Ok(before)
}

/// The next traced thread to have changed its state, with its wait status.
pub fn wait_for_any(blocking: bool) -> io::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    let flags = libc::__WALL | if blocking { 0 } else { libc::WNOHANG };
    // SAFETY: the call writes one int.
    match Errno::result(unsafe { libc::waitpid(-1, &raw mut status, flags) }) {
        Ok(0) => Ok(None),
        Err(Errno::ECHILD) if !blocking => Ok(None),
        other => Ok(Some((Pid::from_raw(other?), status))),
    }
}

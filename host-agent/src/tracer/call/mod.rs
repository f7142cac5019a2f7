//! A system call that was interrupted, and how to make it again so that it ends as it would have.

mod timeouts;
mod transfers;

use std::{io, time::Duration};

use nix::libc;
use serde::{Deserialize, Serialize};

use super::{
    registers::{CALL_INSTRUCTION, Registers},
    sleepers::Sleepers,
    thread::Thread,
};

pub const INTERRUPTED: i64 = -libc::EINTR as i64;
/// ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND and ERESTART_RESTARTBLOCK, which no program ever sees.
const RESTARTS: [i64; 4] = [-512, -513, -514, -516];

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    /// By its id in the job.
    pub thread: i32,
    number: i64,
    arguments: [u64; 6],
    /// Of the call instruction.
    address: u64,
    stack: u64,
    /// By the job's monotonic clock, for a call that was given a time to wait.
    deadline: Option<Duration>,
    /// The bytes that it had moved.
    transferred: u64,
}

pub enum Finding {
    NotInterrupted,
    Interrupted(Call),
    Unknown,
}

/// What was changed so that a call does only what is left of it.
pub struct Patch {
    arguments: [u64; 6],
    /// Words of the job's, by their address, as they were.
    overwritten: Vec<(u64, Vec<u64>)>,
}

impl Patch {
    fn overwrite(&mut self, thread: &Thread, address: u64, words: &[u64]) -> io::Result<()> {
        self.overwritten.push((address, thread.read_words(address, words.len())?));
        thread.write_words(address, words)
    }

    pub fn undo(&self, thread: &Thread) -> io::Result<()> {
        self.overwritten.iter().try_for_each(|(address, words)| thread.write_words(*address, words))
    }
}

fn is_interruption(result: i64) -> bool {
    result == INTERRUPTED || RESTARTS.contains(&result)
}

/// After SIGSTOP and SIGCONT a timed wait goes on as `restart_syscall`, and only where it sleeps tells which it was.
fn restarted_call(kernel_function: &str, arguments: [u64; 6]) -> Option<i64> {
    let first_is_a_clock = arguments[0] < 4096;
    match kernel_function {
        name if name.contains("nanosleep") && first_is_a_clock => Some(libc::SYS_clock_nanosleep),
        name if name.contains("nanosleep") => Some(libc::SYS_nanosleep),
        name if name.contains("futex") => Some(libc::SYS_futex),
        #[cfg(target_arch = "x86_64")]
        name if name.contains("poll") => Some(libc::SYS_poll),
        _ => None,
    }
}

impl Call {
    /// For a thread that a freeze has stopped on its way out of the kernel.
    pub fn find(thread: &Thread, registers: &Registers, sleepers: &mut Sleepers) -> Finding {
        let next = registers.next_instruction();
        let is_before_call = || thread.read(next, CALL_INSTRUCTION.len()).is_ok_and(|code| code == CALL_INSTRUCTION);
        let arguments = registers.arguments();
        let (number, address, result) = match registers.returning_from() {
            Some(number) => (number, next - CALL_INSTRUCTION.len() as u64, registers.result()),
            None if Registers::winds_back_before_stopping() && is_before_call() => {
                (registers.number(), next, RESTARTS[0])
            }
            None => return Finding::NotInterrupted,
        };
        let mut call = Self {
            thread: thread.inner_id,
            number,
            arguments,
            address,
            stack: registers.stack(),
            deadline: None,
            transferred: 0,
        };
        if result > 0 && transfers::is_cut_short(&call, thread, result as u64) {
            call.transferred = result as u64;
            return Finding::Interrupted(call);
        }
        // An interrupted `close` has closed all the same.
        if !is_interruption(result) || number == libc::SYS_close {
            return Finding::NotInterrupted;
        }
        if number == libc::SYS_restart_syscall {
            let Some(original) = restarted_call(sleepers.kernel_function(thread.id), arguments) else {
                return Finding::Unknown;
            };
            call.number = original;
        }
        call.deadline = timeouts::deadline(&call, thread, result, sleepers);
        Finding::Interrupted(call)
    }

    pub fn is_where(&self, registers: &Registers) -> bool {
        let places = [self.address, self.address + CALL_INSTRUCTION.len() as u64];
        registers.stack() == self.stack && places.contains(&registers.next_instruction())
    }

    pub fn rewind(&self, thread: &Thread) -> io::Result<()> {
        Registers::read(thread.id)?.before_call(self.address, self.number, self.arguments).write(thread.id)
    }

    /// Bytes that have been moved count for more than an error after them.
    pub fn finish(&self, thread: &Thread, result: i64) -> io::Result<()> {
        let result = if self.transferred > 0 { self.transferred as i64 + result.max(0) } else { result };
        Registers::read(thread.id)?.after_call(self.address, self.arguments, result).write(thread.id)
    }

    /// Leaves the thread so that, with no tracer at all, it would at worst wait longer or see a short count.
    pub fn park(&self, thread: &Thread) -> io::Result<()> {
        if self.transferred > 0 { self.finish(thread, 0) } else { self.rewind(thread) }
    }

    /// At the entry to the call. None if it can run as it is.
    pub fn patch(&self, thread: &Thread) -> io::Result<Option<Patch>> {
        let mut patch = Patch { arguments: self.arguments, overwritten: Vec::new() };
        match self.time_left(thread) {
            Some(left) => timeouts::shorten(self, thread, left, &mut patch)?,
            None if self.transferred > 0 => transfers::skip_what_is_done(self, thread, &mut patch)?,
            None => return Ok(None),
        }
        let mut registers = Registers::read(thread.id)?;
        registers.set_arguments(patch.arguments);
        registers.write(thread.id).map(|()| Some(patch))
    }

    fn time_left(&self, thread: &Thread) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_sub(thread.clock.now()))
    }

    /// For a call whose timeout is its socket's and cannot be shortened: when the tracer must end it.
    pub fn time_until_ended_from_outside(&self, thread: &Thread) -> Option<Duration> {
        self.time_left(thread).filter(|_| timeouts::socket_timeout_of(self.number).is_some())
    }

    /// At the exit from the patched call. Returns its result, or None if it is to go on.
    pub fn conclude(&mut self, thread: &Thread, result: i64) -> Option<i64> {
        if is_interruption(result) {
            let timed_out = if self.number == libc::SYS_connect { libc::EINPROGRESS } else { libc::EAGAIN };
            return self.time_until_ended_from_outside(thread).filter(Duration::is_zero).map(|_| -i64::from(timed_out));
        }
        if result > 0 && transfers::is_cut_short(self, thread, self.transferred + result as u64) {
            self.transferred += result as u64;
            self.deadline = None;
            return None;
        }
        Some(result)
    }
}

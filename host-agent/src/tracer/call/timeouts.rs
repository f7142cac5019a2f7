//! The calls that wait for a given time. Those that wait until one need nothing but to be made again.

use std::{io, time::Duration};

use afloat_linux::procfs::borrow_descriptor;
use nix::libc;
use rustix::net::sockopt::{Timeout as SocketTimeout, socket_timeout};

use super::{Call, INTERRUPTED, Patch};
use crate::tracer::{
    sleepers::Sleepers,
    thread::{Thread, scratch_below},
};

const NANOSECOND: Duration = Duration::from_nanos(1);

/// Each has the position of its argument.
enum Timeout {
    Milliseconds(usize),
    /// A `timespec`. An interrupted sleep writes what is left of it where the next argument points.
    Timespec {
        position: usize,
        has_remainder: bool,
    },
    /// Seconds and a fraction in this unit, in which the kernel leaves what is left.
    CountedDown(usize, Duration),
}

fn timeout_of(call: &Call) -> Option<Timeout> {
    let timespec = |position| Timeout::Timespec { position, has_remainder: false };
    let [first, second, ..] = call.arguments.map(|argument| argument as i32);
    let passing_clocks = [libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC, libc::CLOCK_BOOTTIME, libc::CLOCK_TAI];
    Some(match call.number {
        libc::SYS_nanosleep => Timeout::Timespec { position: 0, has_remainder: true },
        libc::SYS_clock_nanosleep if second & libc::TIMER_ABSTIME == 0 && passing_clocks.contains(&first) => {
            Timeout::Timespec { position: 2, has_remainder: true }
        }
        libc::SYS_futex if second & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT => timespec(3),
        libc::SYS_rt_sigtimedwait => timespec(2),
        libc::SYS_semtimedop | libc::SYS_epoll_pwait2 => timespec(3),
        libc::SYS_io_getevents => timespec(4),
        libc::SYS_epoll_pwait => Timeout::Milliseconds(3),
        libc::SYS_ppoll => Timeout::CountedDown(2, NANOSECOND),
        libc::SYS_pselect6 => Timeout::CountedDown(4, NANOSECOND),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => Timeout::Milliseconds(2),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => Timeout::Milliseconds(3),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => Timeout::CountedDown(4, Duration::from_micros(1)),
        _ => return None,
    })
}

pub fn socket_timeout_of(number: i64) -> Option<SocketTimeout> {
    match number {
        libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_recvmmsg => {
            Some(SocketTimeout::Recv)
        }
        libc::SYS_accept | libc::SYS_accept4 => Some(SocketTimeout::Recv),
        libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => {
            Some(SocketTimeout::Send)
        }
        libc::SYS_connect => Some(SocketTimeout::Send),
        _ => None,
    }
}

/// None for a null pointer, which means no limit.
fn read_time(thread: &Thread, address: u64, unit: Duration) -> Option<Duration> {
    let words = thread.read_words(address, 2).ok()?;
    Duration::from_secs(words[0]).checked_add(unit.checked_mul(words[1].try_into().ok()?)?)
}

/// For a call that a freeze has just interrupted with this result.
pub fn deadline(call: &Call, thread: &Thread, result: i64, sleepers: &mut Sleepers) -> Option<Duration> {
    let arguments = call.arguments;
    let mut left_of = |whole: Duration| whole.saturating_sub(sleepers.asleep_for(thread.id));
    let left = match timeout_of(call) {
        Some(Timeout::Milliseconds(position)) => {
            left_of(Duration::from_millis((arguments[position] as i32).try_into().ok()?))
        }
        Some(Timeout::Timespec { position, has_remainder: true }) if arguments[position + 1] != 0 => {
            read_time(thread, arguments[position + 1], NANOSECOND)?
        }
        Some(Timeout::Timespec { position, .. }) => left_of(read_time(thread, arguments[position], NANOSECOND)?),
        Some(Timeout::CountedDown(position, unit)) => read_time(thread, arguments[position], unit)?,
        // Without a timeout, the kernel would have restarted a socket's call.
        None if result == INTERRUPTED => {
            let which = socket_timeout_of(call.number)?;
            left_of(socket_timeout(borrow_descriptor(thread.process, arguments[0] as i32).ok()?, which).ok()??)
        }
        None => return None,
    };
    thread.clock.now().checked_add(left)
}

pub fn shorten(call: &Call, thread: &Thread, left: Duration, patch: &mut Patch) -> io::Result<()> {
    let words = |unit: Duration| [left.as_secs(), (u128::from(left.subsec_nanos()) / unit.as_nanos()) as u64];
    match timeout_of(call) {
        Some(Timeout::Milliseconds(position)) => patch.arguments[position] = left.as_nanos().div_ceil(1_000_000) as u64,
        // In a place of its own, since the job's may be constant or shared.
        Some(Timeout::Timespec { position, .. }) => {
            patch.arguments[position] = scratch_below(call.stack, size_of::<libc::timespec>());
            thread.write_words(patch.arguments[position], &words(NANOSECOND))?;
        }
        Some(Timeout::CountedDown(position, unit)) => thread.write_words(call.arguments[position], &words(unit))?,
        None => {}
    }
    Ok(())
}

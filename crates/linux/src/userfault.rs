//! Another process's userfaultfd: its faults, the changes to its mappings, and filling in its pages.

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use crate::sys;

pub const PAGE: u64 = 4096;

pub struct Userfault(pub OwnedFd);

pub enum Message {
    Fault {
        address: u64,
    },
    Fork(Userfault),
    Remap {
        from: Range<u64>,
        to: u64,
    },
    /// Given back with `madvise`, and zero from now on.
    Remove(Range<u64>),
    Unmap(Range<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Done,
    /// The mappings are changing. Try again once the pending message has been read.
    Retry,
    /// Some of the addresses are not mapped, and no pending message says why. The others are done.
    Unmapped,
    /// The process has exited, or runs another program.
    Gone,
}

impl Userfault {
    pub fn read(&self) -> io::Result<Option<Message>> {
        let (message, child) = match sys::userfault_read(self.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        };
        let word = |index: usize| u64::from_ne_bytes(message.as_chunks().0[index]);
        Ok(Some(match (message[0], child) {
            (_, Some(child)) => Message::Fork(Self(child)),
            (0x12, _) => Message::Fault { address: word(2) & !(PAGE - 1) },
            (0x14, _) => Message::Remap { from: word(1)..word(1) + word(3), to: word(2) },
            (0x15, _) => Message::Remove(word(1)..word(2)),
            (0x16, _) => Message::Unmap(word(1)..word(2)),
            (other, _) => return Err(io::Error::other(format!("unknown userfaultfd message {other:#x}"))),
        }))
    }

    /// Places the pages that are still missing, and leaves those that are there alone.
    pub fn fill(&self, address: u64, pages: &[u8]) -> io::Result<Fill> {
        let (mut done, mut missed, mut outcome) = (0, false, Fill::Done);
        while done < pages.len() {
            // One call cannot span two mappings, so after a miss the pages go one by one.
            let end = if missed { done + PAGE as usize } else { pages.len() };
            let (placed, result) = sys::userfault_copy(self.as_fd(), address + done as u64, &pages[done..end]);
            done += placed;
            let Err(error) = result else { continue };
            match error.raw_os_error() {
                Some(libc::EAGAIN) if placed > 0 => {}
                Some(libc::EEXIST) => done += PAGE as usize,
                Some(libc::ENOENT) if self.is_changing() => return Ok(Fill::Retry),
                Some(libc::ENOENT) if !missed => missed = true,
                Some(libc::ENOENT) => (done, outcome) = (done + PAGE as usize, Fill::Unmapped),
                _ => return interpret(error),
            }
        }
        Ok(outcome)
    }

    /// Whether a change to the mappings has begun whose message is not yet fully delivered.
    pub fn is_changing(&self) -> bool {
        // The kernel looks for a pending change before it notices that the range is empty.
        sys::userfault_zero(self.as_fd(), 0, 0).is_err_and(|error| error.raw_os_error() == Some(libc::EAGAIN))
    }

    pub fn fill_zero(&self, address: u64) -> io::Result<Fill> {
        match sys::userfault_zero(self.as_fd(), address, PAGE) {
            Err(error) if error.raw_os_error() != Some(libc::EEXIST) => interpret(error),
            _ => Ok(Fill::Done),
        }
    }

    /// Lets the threads that wait for a page try again. If it is still missing, they fault again.
    pub fn wake(&self, address: u64) {
        // This fails only when the process is gone, and then nobody waits.
        let _ = sys::userfault_wake(self.as_fd(), address, PAGE);
    }
}

fn interpret(error: io::Error) -> io::Result<Fill> {
    match error.raw_os_error() {
        Some(libc::EAGAIN) => Ok(Fill::Retry),
        Some(libc::ENOENT) => Ok(Fill::Unmapped),
        Some(libc::ESRCH | libc::ENOSPC) => Ok(Fill::Gone),
        _ => Err(error),
    }
}

impl AsFd for Userfault {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

//! A second reference to every userfaultfd.
//!
//! When the last one closes, pages that are still missing read as zeros. Should the keeper die, this idle process
//! keeps them open, so the job stalls until the agent has killed it.

use std::{
    io::IoSlice,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, Stdio},
};

use afloat_linux::tools;
use anyhow::{Context, Result};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg, setsockopt, sockopt::SndBufForce};

pub struct Holder {
    socket: UnixStream,
    process: Child,
}

impl Holder {
    pub fn start() -> Result<Self> {
        let (socket, never_read) = UnixStream::pair()?;
        // Each descriptor takes up some of the socket's buffer.
        setsockopt(&socket, SndBufForce, &(256 << 20))?;
        let mut sleep = tools::command("sleep")?;
        let process = sleep.arg("infinity").stdin(OwnedFd::from(never_read)).stdout(Stdio::null()).spawn()?;
        Ok(Self { socket, process })
    }

    /// A descriptor that has been sent and not received stays open for as long as the receiving end does.
    pub fn hold(&self, fd: BorrowedFd<'_>) -> Result<()> {
        let (byte, rights) = ([IoSlice::new(b"!")], [fd.as_raw_fd()]);
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        let sent = sendmsg::<()>(self.socket.as_raw_fd(), &byte, &[ControlMessage::ScmRights(&rights)], flags, None);
        sent.map(drop).context("cannot secure the job's page faults")
    }

    /// Only for when every page is in, or the job is dead. Dropping a holder leaves its process running.
    pub fn dismiss(mut self) -> Result<()> {
        self.process.kill()?;
        Ok(self.process.wait().map(drop)?)
    }
}

//! A process that works beside the keeper, and answers its requests in lines of JSON over a socket.

use std::{
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

/// Either end. Each side sends one message and then waits for the other's, so nothing lingers in the buffer.
pub struct Channel(BufReader<UnixStream>);

impl Channel {
    /// The companion's end.
    pub fn from_stdin() -> Result<Self> {
        Ok(Self(BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into())))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        Ok(self.0.get_mut().write_all(&line)?)
    }

    /// None once the other side has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Ok(0) | Err(_) => Ok(None),
            Ok(_) => Ok(Some(serde_json::from_str(&line)?)),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

/// The process is killed when this is dropped.
pub struct Companion {
    child: Child,
    channel: Channel,
}

impl Companion {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = command.stdin(OwnedFd::from(theirs)).spawn()?;
        // A copy of its descriptors here would hide its death.
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Ok(Self { child, channel: Channel(BufReader::new(ours)) })
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        self.channel.send(request)?;
        self.channel.receive()?.context("it has exited")
    }

    pub fn has_died(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Drop for Companion {
    fn drop(&mut self) {
        self.kill();
    }
}

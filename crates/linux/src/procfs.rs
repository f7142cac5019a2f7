//! Looks into other processes.

use std::{
    fmt::Display,
    fs, io,
    os::fd::{OwnedFd, RawFd},
};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Empty once the process has gone. Its name, and those of its files, can be any bytes.
pub fn read(pid: impl Display, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
}

/// A copy of its descriptor.
pub fn borrow_descriptor(pid: i32, fd: RawFd) -> io::Result<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(pid).ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
    Ok(pidfd_getfd(process, fd, PidfdGetfdFlags::empty())?)
}

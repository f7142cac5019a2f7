//! Looks into other processes. One that has gone has no files, no descriptors and no fields.

use std::{
    fmt::Display,
    fs, io,
    os::fd::{OwnedFd, RawFd},
    path::PathBuf,
};

use nix::unistd::Pid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Its name, and those of its files, can be any bytes.
pub fn read(pid: impl Display, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
}

/// The rest of the line that begins with the key, in a file such as `status`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.trim_start().strip_prefix(':')?.trim()))
}

/// One of the sets of signals in `status`, with signal 1 as the lowest bit.
pub fn signal_set(status: &str, key: &str) -> u64 {
    field(status, key).and_then(|set| u64::from_str_radix(set, 16).ok()).unwrap_or(0)
}

pub fn signal_bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The field of `stat` that has this number in proc(5), from 3 on.
pub fn stat_field(pid: Pid, number: usize) -> Option<String> {
    Some(read(pid, "stat").rsplit(')').next()?.split_whitespace().nth(number - 3)?.to_owned())
}

/// A process's or a thread's id in its own PID namespace, which a restore keeps.
pub fn inner_id(pid: Pid) -> Option<i32> {
    field(&read(pid, "status"), "NSpid")?.split_whitespace().next_back()?.parse().ok()
}

pub fn name(pid: Pid) -> String {
    read(pid, "comm").trim().to_owned()
}

/// As its own job knows it.
pub fn describe(pid: Pid) -> String {
    format!("process {} ({})", inner_id(pid).unwrap_or_default(), name(pid))
}

fn numbers_in(folder: String) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn threads(pid: Pid) -> impl Iterator<Item = Pid> {
    numbers_in(format!("/proc/{pid}/task")).map(Pid::from_raw)
}

/// Zombies too, which no cgroup lists.
pub fn children(pid: Pid) -> Vec<Pid> {
    let lists: String = threads(pid).map(|thread| read(pid, &format!("task/{thread}/children"))).collect();
    lists.split_whitespace().flat_map(str::parse).map(Pid::from_raw).collect()
}

pub fn descriptor_numbers(pid: Pid) -> impl Iterator<Item = RawFd> {
    numbers_in(format!("/proc/{pid}/fd"))
}

/// Each with what it leads to.
pub fn descriptors(pid: Pid) -> impl Iterator<Item = (RawFd, PathBuf)> {
    descriptor_numbers(pid).filter_map(move |fd| Some((fd, fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?)))
}

/// A copy of its descriptor.
pub fn borrow_descriptor(pid: Pid, fd: RawFd) -> io::Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.as_raw()).ok_or(io::ErrorKind::NotFound)?;
    Ok(pidfd_getfd(pidfd_open(pid, PidfdFlags::empty())?, fd, PidfdGetfdFlags::empty())?)
}

/// A line of `maps`, or the first of a mapping's lines in `smaps`.
pub struct Mapping<'a> {
    pub addresses: std::ops::Range<u64>,
    pub permissions: &'a str,
    /// Empty for anonymous memory.
    pub name: &'a str,
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let addresses = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        Some(Self { addresses, permissions: fields.next()?, name: fields.nth(3).unwrap_or_default().trim_start() })
    }

    pub fn is_shared(&self) -> bool {
        self.permissions.ends_with('s')
    }
}

/// Whether the target of a descriptor, or the name of a mapping, is that of a file which has lost its name.
pub fn is_deleted(name: impl AsRef<std::ffi::OsStr>) -> bool {
    name.as_ref().as_encoded_bytes().ends_with(b" (deleted)")
}

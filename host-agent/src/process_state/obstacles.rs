//! States that no checkpoint can hold. Each is refused by name, since a checkpoint with a known flaw would be worse than none.

use std::fs;

use afloat_linux::{
    namespace::in_ipc_of,
    procfs::{self, describe},
};
use anyhow::Result;
use nix::{libc, unistd::Pid};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::{FrozenJob, tcp};
use crate::sandbox::{may_read_any_limits, name_of};

/// With a host's folder before it, a longer one is more than CRIU can handle.
const LONG_PATH: usize = 3800;

/// Most pass in a moment.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Obstacle(pub String);

/// Fails with an [`Obstacle`], unless it can clear each away.
pub fn clear(job: &FrozenJob, published_port: Option<u16>) -> Result<()> {
    let checks: [fn(&FrozenJob) -> Option<String>; 7] =
        [vector_extension, in_vfork, debugged, without_main_thread, unread_file_events, breaking_lease, message_queue];
    match checks.iter().find_map(|check| check(job)) {
        Some(obstacle) => Err(Obstacle(obstacle).into()),
        None => tcp::settle(job, published_port),
    }
}

/// What is likely behind a refusal by CRIU, whose own words would not say.
pub fn explain_refusal(job: &FrozenJob) -> Option<String> {
    at_descriptor_limit(job).or_else(|| long_path(job)).or_else(|| of_another_user(job))
}

fn vector_extension(_: &FrozenJob) -> Option<String> {
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("sve") {
        return Some("CRIU corrupts SVE registers, so this host must be booted with arm64.nosve".into());
    }
    None
}

/// CRIU cannot get hold of a thread that waits for a child which it holds too, and gives up only after ten seconds.
fn in_vfork(job: &FrozenJob) -> Option<String> {
    let waits = |thread: &Pid| {
        let call = procfs::read(thread, "syscall");
        let mut words = call.split(' ');
        let number = words.next()?.parse().ok()?;
        let flags = u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok()?;
        Some(match number {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_vfork => true,
            libc::SYS_clone => flags & libc::CLONE_VFORK as u64 != 0,
            _ => false,
        })
    };
    let thread = job.threads().find(|thread| waits(thread) == Some(true))?;
    Some(format!("{} waits in vfork for its child to start a program", describe(thread)))
}

fn with_status(job: &FrozenJob, holds: impl Fn(&str) -> bool) -> Option<String> {
    job.processes().find(|(_, process)| holds(&procfs::read(process, "status"))).map(|(_, process)| describe(process))
}

fn debugged(job: &FrozenJob) -> Option<String> {
    let process = with_status(job, |status| procfs::field(status, "TracerPid").is_some_and(|tracer| tracer != "0"))?;
    Some(format!("{process} is under a debugger or a tracer"))
}

fn without_main_thread(job: &FrozenJob) -> Option<String> {
    let process =
        with_status(job, |status| procfs::field(status, "State").is_some_and(|state| state.starts_with('Z')))?;
    Some(format!("the main thread of {process} has exited while others run on"))
}

fn unread_file_events(job: &FrozenJob) -> Option<String> {
    let mut watchers = job.leading_to("anon_inode:inotify");
    let behind = watchers
        .find(|it| it.borrow().is_ok_and(|file| rustix::io::ioctl_fionread(file).is_ok_and(|unread| unread > 0)))?;
    Some(format!("{} has inotify events that it has not read", describe(behind.process)))
}

/// Its holder would be told a second time.
fn breaking_lease(job: &FrozenJob) -> Option<String> {
    let locks = fs::read_to_string("/proc/locks").ok()?;
    let mut holders = locks
        .lines()
        .filter(|line| line.contains(" BREAKING "))
        .filter_map(|line| line.split_whitespace().nth(4)?.parse().ok());
    let holder = holders.find(|holder| job.processes().any(|(_, process)| process.as_raw() == *holder))?;
    Some(format!("a file lease of {} is being broken", describe(Pid::from_raw(holder))))
}

fn message_queue(job: &FrozenJob) -> Option<String> {
    let first = || {
        let queues = fsopen("mqueue", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&queues)?;
        let folder = fsmount(&queues, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
        Ok(fs::read_dir(name_of(&folder))?.next().transpose()?.map(|queue| queue.file_name()))
    };
    let name = in_ipc_of(job.init().ok()?, first).ok()??;
    Some(format!("it has the POSIX message queue /{}", name.display()))
}

fn at_descriptor_limit(job: &FrozenJob) -> Option<String> {
    job.processes().find_map(|(_, process)| {
        let limits = procfs::read(process, "limits");
        let limit: usize = limits
            .lines()
            .find_map(|line| line.strip_prefix("Max open files"))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()?;
        // CRIU needs a few of its own in the process.
        let is_full = procfs::descriptor_numbers(process).count() + 8 > limit;
        is_full.then(|| format!("{} is at its limit of {limit} open files", describe(process)))
    })
}

fn long_path(job: &FrozenJob) -> Option<String> {
    let long = job.descriptors.iter().find(|descriptor| descriptor.target.as_os_str().len() > LONG_PATH)?;
    Some(format!("{} has a file open whose path has {} bytes", describe(long.process), long.target.as_os_str().len()))
}

fn of_another_user(job: &FrozenJob) -> Option<String> {
    let init = procfs::read(job.init().ok().filter(|_| !may_read_any_limits())?, "status");
    let process = with_status(job, |status| {
        ["Uid", "Gid"].iter().any(|id| procfs::field(status, id) != procfs::field(&init, id))
    })?;
    Some(format!("{process} runs as another user than the job began as, and this host's agent lacks CAP_SYS_RESOURCE"))
}

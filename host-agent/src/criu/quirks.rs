//! States of a job that CRIU 4.2 restores wrongly without saying so, and what is done about each.

use std::{fs, os::fd::AsFd, path::PathBuf};

use afloat_linux::{cgroup::Cgroup, procfs, sys};
use anyhow::{Context, Result};
use nix::{libc, unistd::Pid};

fn entries(folder: String) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Each descriptor of a process, with what it leads to.
pub fn descriptors(pid: Pid) -> impl Iterator<Item = (i32, PathBuf)> {
    entries(format!("/proc/{pid}/fd"))
        .filter_map(|fd| Some((fd.file_name()?.to_str()?.parse().ok()?, fs::read_link(fd).ok()?)))
}

fn descriptor_field(pid: Pid, fd: i32, key: &str) -> Option<String> {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?;
    info.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
}

/// Says what a checkpoint of the frozen job would get wrong. These states usually pass in a moment.
pub fn awkward_state(job: &Cgroup) -> Option<&'static str> {
    let processes = job.processes();
    if processes.iter().any(|pid| has_zombie_with_high_code(*pid)) {
        Some("an exit code above 127, of a child that has not been waited for, will come back 128 less")
    } else if processes.iter().any(|pid| is_listing_shared_memory(*pid)) {
        Some("a listing of a folder in /dev/shm, which is under way, may skip or repeat names")
    } else {
        None
    }
}

/// CRIU cannot get hold of a thread that waits in `vfork` for a child that it holds too, and gives up only after ten seconds.
pub fn is_in_vfork(job: &Cgroup) -> bool {
    let waits = |thread: PathBuf| {
        let call = fs::read_to_string(thread.join("syscall")).ok()?;
        let mut words = call.split(' ');
        let (number, flags) = (words.next()?.parse().ok()?, words.next()?.trim_start_matches("0x"));
        Some(match number {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_vfork => true,
            libc::SYS_clone => u64::from_str_radix(flags, 16).ok()? & libc::CLONE_VFORK as u64 != 0,
            _ => false,
        })
    };
    job.processes().into_iter().flat_map(|pid| entries(format!("/proc/{pid}/task"))).any(|it| waits(it) == Some(true))
}

fn has_zombie_with_high_code(parent: Pid) -> bool {
    let lists =
        entries(format!("/proc/{parent}/task")).filter_map(|thread| fs::read_to_string(thread.join("children")).ok());
    let is_affected = |child: &str| {
        let stat = procfs::read(child, "stat");
        let fields: Vec<&str> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
        // The state and the wait status, counted from after the name.
        fields.first() == Some(&"Z")
            && fields.get(49).and_then(|status| status.parse::<u32>().ok()).is_some_and(|it| it & 0x8000 != 0)
    };
    lists.into_iter().any(|children| children.split_whitespace().any(is_affected))
}

/// A position in a folder of a tmpfs means nothing once the folder has been made again.
fn is_listing_shared_memory(pid: Pid) -> bool {
    descriptors(pid).filter(|(_, path)| path.starts_with("/dev/shm")).any(|(fd, _)| {
        let path = PathBuf::from(format!("/proc/{pid}/fd/{fd}"));
        path.is_dir() && descriptor_field(pid, fd, "pos:").is_some_and(|position| position != "0")
    })
}

/// A periodic timerfd whose last tick is unread comes back stopped. Call before the restored job runs.
pub fn restart_timers(job: &Cgroup) -> Result<()> {
    for pid in job.processes() {
        for (fd, _) in descriptors(pid).filter(|(_, target)| target == "anon_inode:[timerfd]") {
            let ticks = descriptor_field(pid, fd, "ticks:").and_then(|ticks| ticks.parse().ok()).unwrap_or(0);
            if ticks > 0 {
                let timer = procfs::borrow_descriptor(pid.as_raw(), fd);
                timer
                    .and_then(|timer| sys::restart_periodic_timer(timer.as_fd(), ticks))
                    .context("cannot restart a timer")?;
            }
        }
    }
    Ok(())
}

//! Asks the kernel what a deployment has left behind.

use std::{fs, path::Path, time::Duration};

use afloat_linux::{cgroup::Cgroup, process::wait_until};
use nix::unistd::Pid;

use crate::{Deployment, processes};

/// The kernel frees namespaces and loop devices a moment after their last user has gone.
#[track_caller]
pub fn assert_none(look: impl Fn() -> Vec<String>) {
    let _ = wait_until(Duration::from_secs(30), || Ok(look().is_empty()));
    assert_eq!(look(), Vec::<String>::new(), "something has leaked");
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// What must be gone once every job is final, while the service still runs.
pub fn of_jobs(deployment: &Deployment) -> Vec<String> {
    let cloud = deployment.cloud();
    let folders = [cloud.instances(), cloud.volumes(), deployment.dir.join("shared")];
    let is_marker = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".afloat-");
    let files = folders.into_iter().flat_map(entries).filter(|entry| !is_marker(entry));
    let cgroups = cloud.cgroup.existing_folders().into_iter().flat_map(entries).filter(|entry| entry.path().is_dir());
    let mut leaks: Vec<String> = files.chain(cgroups).map(|entry| entry.path().display().to_string()).collect();
    leaks.extend(cloud.cgroup.processes().into_iter().map(describe));
    leaks.extend(devices_and_mounts(&cloud.root));
    leaks.extend(deployment.cloud_process().into_iter().flat_map(namespaces_held_by));
    leaks
}

pub fn in_folder(folder: &Path, cgroup: &Cgroup) -> Vec<String> {
    let mut leaks: Vec<String> = processes::naming(folder).into_iter().map(describe).collect();
    leaks.extend(cgroup.existing_folders().iter().map(|folder| folder.display().to_string()));
    leaks.extend(devices_and_mounts(folder));
    leaks
}

pub fn after_stop(deployment: &Deployment) -> Vec<String> {
    let mut leaks = in_folder(&deployment.dir, &deployment.cloud().cgroup);
    // The user-mode network stack names no folder, but it writes to a log there.
    let logs_here =
        |pid: &Pid| fs::read_link(format!("/proc/{pid}/fd/2")).is_ok_and(|log| log.starts_with(&deployment.dir));
    leaks.extend(processes::all().filter(logs_here).map(describe));
    leaks
}

fn describe(pid: Pid) -> String {
    format!("process {pid}: {}", processes::read(pid, "cmdline"))
}

/// Mounts are looked for in every process's namespace.
fn devices_and_mounts(folder: &Path) -> Vec<String> {
    let name = folder.to_string_lossy();
    let devices =
        entries("/sys/block").filter_map(|device| fs::read_to_string(device.path().join("loop/backing_file")).ok());
    let mounts = processes::all().map(|pid| processes::read(pid, "mountinfo"));
    let lines = |text: String| text.lines().filter(|line| line.contains(&*name)).map(String::from).collect::<Vec<_>>();
    devices.chain(mounts).flat_map(lines).collect()
}

/// With its processes and mounts gone, only a descriptor can keep a namespace: its own, or a socket's in it.
fn namespaces_held_by(cloud: Pid) -> Vec<String> {
    let links = entries(format!("/proc/{cloud}/fd")).filter_map(|fd| fs::read_link(fd.path()).ok());
    let links: Vec<String> = links.map(|link| link.to_string_lossy().into_owned()).collect();
    let own_sockets = processes::read(cloud, "net/unix") + &processes::read(cloud, "net/tcp");
    let foreign = |link: &&String| {
        let inode = link.strip_prefix("socket:[").map(|rest| rest.trim_end_matches(']'));
        inode.is_some_and(|inode| !own_sockets.split_whitespace().any(|word| word == inode))
    };
    // The first is the router's.
    let namespaces =
        links.iter().filter(|link| ["net:", "mnt:", "pid:"].iter().any(|kind| link.starts_with(kind))).skip(1);
    namespaces.chain(links.iter().filter(foreign)).map(|link| format!("the cloud holds {link}")).collect()
}

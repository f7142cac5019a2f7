//! One control group. Its processes are found, frozen and killed through cgroup v2, which the hybrid layout has too.
//! Its limits are v1's where the controllers are.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::{
        signal::{Signal, kill},
        stat::{major, minor},
    },
    unistd::Pid,
};
use walkdir::WalkDir;

use crate::process::wait_until;

/// Only a process that is stuck in the kernel takes longer to die.
pub const KILL_LIMIT: Duration = Duration::from_secs(60);
const ROOT: &str = "/sys/fs/cgroup";
/// Where the hybrid layout has cgroup v2.
const V2: &str = "unified";
/// Those that Afloat itself uses. runc also joins the others.
const HIERARCHIES: [&str; 4] = [V2, "memory", "cpu", "pids"];
static UNIFIED: LazyLock<bool> = LazyLock::new(|| Path::new(ROOT).join("cgroup.controllers").exists());

#[derive(Clone, Debug)]
pub struct Cgroup(String);

impl Cgroup {
    /// `path` starts at the root of the hierarchy.
    pub fn new(path: &str) -> Self {
        Self(format!("/{}", path.trim_matches('/')))
    }

    pub fn path(&self) -> &str {
        &self.0
    }

    pub fn child(&self, name: &str) -> Self {
        Self::new(&format!("{}/{name}", self.0))
    }

    pub fn is_unified() -> bool {
        *UNIFIED
    }

    pub fn check_layout() -> Result<()> {
        let is_there = Self::new("").v2_folder().join("cgroup.procs").exists();
        ensure!(is_there, "cgroup v2 is mounted neither at {ROOT} nor at {ROOT}/{V2}");
        Ok(())
    }

    pub fn v2_folder(&self) -> PathBuf {
        self.folder(V2)
    }

    pub fn folder(&self, controller: &str) -> PathBuf {
        Path::new(ROOT).join(if *UNIFIED { "" } else { controller }).join(&self.0[1..])
    }

    fn file(&self, controller: &str, v1: &str, v2: &str) -> PathBuf {
        self.folder(controller).join(if *UNIFIED { v2 } else { v1 })
    }

    fn own_folders(&self) -> Vec<PathBuf> {
        let controllers = if *UNIFIED { &HIERARCHIES[..1] } else { &HIERARCHIES };
        let mounted = controllers.iter().filter(|name| *UNIFIED || Path::new(ROOT).join(name).exists());
        mounted.map(|name| self.folder(name)).collect()
    }

    pub fn create(&self) -> Result<()> {
        for folder in self.own_folders() {
            fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        if *UNIFIED {
            let folder = self.folder("");
            let parents: Vec<&Path> = folder.ancestors().skip(1).take_while(|path| path.starts_with(ROOT)).collect();
            for parent in parents.into_iter().rev() {
                write(&parent.join("cgroup.subtree_control"), "+cpu +io +memory +pids")?;
            }
        }
        Ok(())
    }

    /// Moves the calling process here.
    pub fn join(&self) -> Result<()> {
        self.create()?;
        self.own_folders().iter().try_for_each(|folder| write(&folder.join("cgroup.procs"), "0"))
    }

    /// Enough for it to be found and killed, at a fraction of the cost under v1.
    pub fn join_without_limits(&self) -> Result<()> {
        if *UNIFIED {
            return self.join();
        }
        self.take_in(Pid::from_raw(0))
    }

    /// Under v1 the process keeps its limits.
    pub fn take_in(&self, process: Pid) -> Result<()> {
        fs::create_dir_all(self.v2_folder())?;
        write(&self.v2_folder().join("cgroup.procs"), &process.to_string())
    }

    /// For a process that others' write-back waits for. Under v1, reclaim in its group would wait for that write-back.
    pub fn escape_v1_memory_limits() -> Result<()> {
        if *UNIFIED { Ok(()) } else { write(&Self::new("").folder("memory").join("cgroup.procs"), "0") }
    }

    pub fn limit_processes(&self, most: u32) -> Result<()> {
        write(&self.folder("pids").join("pids.max"), &most.to_string())
    }

    pub fn limit_memory(&self, bytes: u64) -> Result<()> {
        write(&self.file("memory", "memory.limit_in_bytes", "memory.max"), &bytes.to_string())
    }

    /// Limits direct writes to one device.
    pub fn limit_writes(&self, device: u64, bytes_per_second: Option<u64>) -> Result<()> {
        let limit = match (*UNIFIED, bytes_per_second) {
            (true, Some(rate)) => format!("wbps={rate}"),
            (true, None) => "wbps=max".into(),
            (false, rate) => rate.unwrap_or(0).to_string(),
        };
        let line = format!("{}:{} {limit}", major(device), minor(device));
        write(&self.file("blkio", "blkio.throttle.write_bps_device", "io.max"), &line)
    }

    /// Under v1 a write limit does not pass down to child groups, so those it is meant for must sit in this very one.
    pub fn submit_to_write_limits(&self) -> Result<()> {
        let folder = self.folder("blkio");
        if *UNIFIED || !Path::new(ROOT).join("blkio").exists() {
            return Ok(());
        }
        fs::create_dir_all(&folder)?;
        write(&folder.join("cgroup.procs"), "0")
    }

    /// The processes here and below, by their ids in the caller's PID namespace.
    pub fn processes(&self) -> Vec<Pid> {
        self.members("cgroup.procs")
    }

    pub fn threads(&self) -> Vec<Pid> {
        self.members("cgroup.threads")
    }

    fn members(&self, list: &str) -> Vec<Pid> {
        let lists = subtree(&self.v2_folder()).into_iter().map(|group| group.join(list));
        let text: String = lists.filter_map(|list| fs::read_to_string(list).ok()).collect();
        text.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid > 0).map(Pid::from_raw).collect()
    }

    /// A thread that is busy in the kernel stops only once it is done there.
    pub fn begin_freezing(&self) -> Result<()> {
        write(&self.v2_folder().join("cgroup.freeze"), "1")
    }

    pub fn is_frozen(&self) -> bool {
        counter(&self.v2_folder().join("cgroup.events"), "frozen ") == 1
    }

    pub fn exists(&self) -> bool {
        self.v2_folder().exists()
    }

    /// For a group that was made to stall at its limit.
    pub fn allow_oom_kills(&self) -> Result<()> {
        write(&self.file("memory", "memory.oom_control", "memory.high"), if *UNIFIED { "max" } else { "0" })
    }

    /// With its page cache. Zero where the kernel does not say.
    pub fn peak_memory(&self) -> u64 {
        counter(&self.file("memory", "memory.max_usage_in_bytes", "memory.peak"), "")
    }

    pub fn thaw(&self) -> Result<()> {
        write_if_there(&self.v2_folder(), "cgroup.freeze", "0")
    }

    /// Stops everything here and below where it is, so that none of it can react to what is done next.
    pub fn halt(&self) {
        for process in self.processes() {
            // It may have exited since it was listed.
            let _ = kill(process, Signal::SIGSTOP);
        }
    }

    pub fn begin_killing(&self) -> Result<()> {
        self.halt();
        write_if_there(&self.v2_folder(), "cgroup.kill", "1")
    }

    /// Kills everything here and below, and confirms that it is gone.
    pub fn kill(&self, limit: Duration) -> Result<()> {
        self.halt();
        let empty = wait_until(limit, || {
            // Each time, since something may be moving processes in.
            write_if_there(&self.v2_folder(), "cgroup.kill", "1")?;
            Ok(self.processes().is_empty())
        })?;
        ensure!(empty, "processes in cgroup {} survive SIGKILL after {limit:?}", self.0);
        Ok(())
    }

    /// Removes the empty group, and those below it, from every hierarchy.
    pub fn remove(&self) -> Result<()> {
        let removed = wait_until(Duration::from_secs(10), || {
            for group in self.existing_folders().iter().flat_map(|folder| subtree(folder).into_iter().rev()) {
                // Busy for a moment after its last process has exited.
                let _ = fs::remove_dir(group);
            }
            Ok(self.existing_folders().is_empty())
        })?;
        ensure!(removed, "cgroup {} is still in use", self.0);
        Ok(())
    }

    pub fn existing_folders(&self) -> Vec<PathBuf> {
        let hierarchies = fs::read_dir(ROOT).into_iter().flatten().flatten().map(|entry| entry.path());
        let roots: Vec<PathBuf> = if *UNIFIED { vec![ROOT.into()] } else { hierarchies.collect() };
        roots.into_iter().map(|root| root.join(&self.0[1..])).filter(|folder| folder.exists()).collect()
    }

    pub fn oom_kills(&self) -> u64 {
        counter(&self.file("memory", "memory.oom_control", "memory.events"), "oom_kill ")
    }

    /// What cannot be dropped under pressure: anonymous and shared memory.
    pub fn memory_in_use(&self) -> u64 {
        let keys = if *UNIFIED { ["anon ", "shmem "] } else { ["total_rss ", "total_shmem "] };
        keys.map(|key| counter(&self.folder("memory").join("memory.stat"), key)).iter().sum()
    }

    /// What its processes have written to files, and has not yet reached a disk.
    pub fn dirty_bytes(&self) -> u64 {
        counter(&self.folder("memory").join("memory.stat"), if *UNIFIED { "file_dirty " } else { "total_dirty " })
    }

    pub fn cpu_time(&self) -> Duration {
        Duration::from_micros(counter(&self.v2_folder().join("cpu.stat"), "usage_usec "))
    }

    pub fn refused_forks(&self) -> u64 {
        counter(&self.folder("pids").join("pids.events"), "max ")
    }

    pub fn thread_count(&self) -> u64 {
        counter(&self.folder("pids").join("pids.current"), "")
    }
}

/// Parents come before their children.
fn subtree(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path).collect()
}

fn write_if_there(folder: &Path, name: &str, value: &str) -> Result<()> {
    let result = write(&folder.join(name), value);
    if folder.exists() { result } else { Ok(()) }
}

fn write(file: &Path, value: &str) -> Result<()> {
    fs::write(file, value).with_context(|| format!("cannot write {value} to {}", file.display()))
}

fn counter(file: &Path, key: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap_or(0)
}

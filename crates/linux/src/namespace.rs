//! Namespaces belong to threads, so work in another one is done on a thread that then ends.

use std::{
    fs::File,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
    unistd::Pid,
};

use crate::{process::run, tools};

pub fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// From now on the calling thread's mounts are its own, and go when it and its children have gone.
pub fn isolate_mounts() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace (this needs root)")?;
    Ok(mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?)
}

pub fn isolate_network() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace (this needs root)")
}

pub fn mount_at(source: impl AsRef<Path>, target: &Path, kind: &str, flags: MsFlags, options: &str) -> Result<()> {
    mount(Some(source.as_ref()), target, Some(kind), flags, Some(options))
        .with_context(|| format!("cannot mount {} at {}", source.as_ref().display(), target.display()))
}

pub fn bind(source: impl AsRef<Path>, target: &Path) -> Result<()> {
    mount_at(source, target, "none", MsFlags::MS_BIND, "")
}

/// Does the work in that process's IPC namespace.
pub fn in_ipc_of<T: Send>(process: Pid, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_own_thread(|| {
        setns(File::open(format!("/proc/{process}/ns/ipc"))?, CloneFlags::CLONE_NEWIPC)?;
        work()
    })
}

/// Sets the last process id that was handed out in that process's PID namespace. With None it stays. Returns it.
pub fn last_pid_of(process: Pid, new: Option<i32>) -> Result<i32> {
    // Only a process in the namespace can ask, and it takes the next id itself.
    const SCRIPT: &str = "last=${1:-$(($$ - 1))}; echo $last >/proc/sys/kernel/ns_last_pid && echo $last";
    let mut shell = tools::command("busybox")?;
    shell.args(["sh", "-c", SCRIPT, "sh"]).args(new.map(|pid| pid.to_string()));
    on_own_thread(|| {
        setns(File::open(format!("/proc/{process}/ns/pid"))?, CloneFlags::CLONE_NEWPID)?;
        Ok(run(&mut shell)?.trim().parse()?)
    })
}

/// Keeps a network namespace alive.
pub struct Network(File);

impl Network {
    pub fn current() -> Result<Self> {
        Ok(Self(File::open("/proc/thread-self/ns/net")?))
    }

    pub fn of_process(pid: u32) -> Result<Self> {
        Ok(Self(File::open(format!("/proc/{pid}/ns/net"))?))
    }

    pub fn create() -> Result<Self> {
        on_own_thread(|| isolate_network().and_then(|()| Self::current()))
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self(self.0.try_clone()?))
    }

    /// A name for it that `ip` and other children understand.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }
}

impl AsRawFd for Network {
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        self.0.as_raw_fd()
    }
}

/// A mount namespace to go back to.
pub struct Mounts(File);

impl Mounts {
    pub fn current() -> Result<Self> {
        Ok(Self(File::open("/proc/thread-self/ns/mnt")?))
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            // A thread that shares its root and working folder with others cannot change its mounts.
            unshare(CloneFlags::CLONE_FS)?;
            setns(&self.0, CloneFlags::CLONE_NEWNS)?;
            work()
        })
    }
}

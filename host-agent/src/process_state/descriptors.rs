//! The processes of a job that stands still, and what each has open.

use std::{
    collections::{BTreeMap, HashSet},
    os::fd::{OwnedFd, RawFd},
    path::PathBuf,
};

use afloat_linux::{cgroup::Cgroup, procfs};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::sandbox::Confined;

/// A descriptor, as it is found again after a restore.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    /// By its id in the job.
    pub process: i32,
    pub fd: RawFd,
}

pub struct Descriptor {
    pub process: Pid,
    pub place: Place,
    /// A path in the job, or a name such as `socket:[7]`.
    pub target: PathBuf,
}

impl Descriptor {
    pub fn borrow(&self) -> Result<OwnedFd> {
        procfs::borrow_descriptor(self.process, self.place.fd)
            .with_context(|| format!("cannot look at {:?}", self.target))
    }

    /// Its entry in `fdinfo`.
    pub fn info(&self) -> String {
        procfs::read(self.process, &format!("fdinfo/{}", self.place.fd))
    }

    /// A path that leads to the open file.
    pub fn link(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", self.process, self.place.fd).into()
    }

    /// Those given to `open`.
    pub fn flags(&self) -> i32 {
        procfs::field(&self.info(), "flags").and_then(|flags| i32::from_str_radix(flags, 8).ok()).unwrap_or(0)
    }

    pub fn position(&self) -> u64 {
        procfs::field(&self.info(), "pos").and_then(|position| position.parse().ok()).unwrap_or(0)
    }

    pub fn socket_inode(&self) -> Option<u64> {
        self.target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    }
}

pub struct FrozenJob {
    processes: BTreeMap<i32, Pid>,
    pub descriptors: Vec<Descriptor>,
}

impl FrozenJob {
    /// Of a job that runs, it gives a rough picture.
    pub fn survey(job: &Cgroup) -> Self {
        let processes: BTreeMap<i32, Pid> =
            job.processes().into_iter().filter_map(|pid| Some((procfs::inner_id(pid)?, pid))).collect();
        let descriptors_of = |(&inner, &process): (&i32, &Pid)| {
            procfs::descriptors(process).map(move |(fd, target)| Descriptor {
                process,
                place: Place { process: inner, fd },
                target,
            })
        };
        Self { descriptors: processes.iter().flat_map(descriptors_of).collect(), processes }
    }

    /// Each with its id in the job.
    pub fn processes(&self) -> impl Iterator<Item = (i32, Pid)> {
        self.processes.iter().map(|(inner, pid)| (*inner, *pid))
    }

    pub fn threads(&self) -> impl Iterator<Item = Pid> {
        self.processes.values().flat_map(|process| procfs::threads(*process))
    }

    pub fn init(&self) -> Result<Pid> {
        self.processes.get(&1).copied().context("the job has ended")
    }

    pub fn root(&self) -> Result<Confined> {
        Confined::as_root(format!("/proc/{}/root", self.init()?).as_ref())
    }

    pub fn leading_to(&self, target: &str) -> impl Iterator<Item = &Descriptor> {
        self.descriptors.iter().filter(move |descriptor| descriptor.target.as_os_str() == target)
    }

    /// One descriptor for each.
    pub fn sockets(&self) -> impl Iterator<Item = &Descriptor> {
        let mut seen = HashSet::new();
        self.descriptors
            .iter()
            .filter(move |descriptor| descriptor.socket_inode().is_some_and(|inode| seen.insert(inode)))
    }

    pub fn borrow(&self, place: Place) -> Result<OwnedFd> {
        let missing = || format!("process {} has no descriptor {}", place.process, place.fd);
        procfs::borrow_descriptor(*self.processes.get(&place.process).with_context(missing)?, place.fd)
            .with_context(missing)
    }
}

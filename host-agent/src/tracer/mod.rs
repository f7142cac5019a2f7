//! Keeps the job's blocking calls as they were, through a freeze, a dump and a restore.
//!
//! A freeze interrupts every call as a signal would: a wait fails with EINTR or begins anew, and a long write comes back
//! short. So the tracer, a process beside the keeper, notes each interrupted call. When the job goes on, it leads the
//! thread into that call again, with the time or the bytes that are left, and only then lets signals reach it. It stays
//! attached until such a call returns, to put the thread's own arguments back.

mod call;
mod puppet;
mod registers;
mod repairs;
mod semaphores;
mod session;
mod sleepers;
mod thread;

use std::process::Command;

use afloat_linux::{cgroup::Cgroup, tools};
use afloat_snapshot::catalog::Section;
use anyhow::{Context, Result};
pub use repairs::Repair;
pub use semaphores::Semaphore;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use session::serve;

use crate::companion::Companion;

pub const SUBCOMMAND: &str = "trace";

/// The calls that a freeze has interrupted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Calls {
    calls: Vec<call::Call>,
    /// A thread whose call could not be told, so that a restore would end it with EINTR.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown: Option<String>,
}

impl Section for Calls {
    const NAME: &str = "calls";
}

/// In this order, around each freeze.
#[derive(Serialize, Deserialize)]
enum Request {
    Survey,
    Collect,
    Inspect(Vec<Semaphore>),
    Hold(Calls),
    Release(Vec<Repair>),
}

/// Its death kills the threads that it is attached to, since their arguments would stay changed.
pub struct Tracer(Companion);

impl Tracer {
    pub fn start(job: &Cgroup) -> Result<Self> {
        let mut command = Command::new(tools::sibling("host-agent")?);
        Companion::spawn(command.args([SUBCOMMAND, job.path()])).map(Self)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.0.ask(request).context("the process that keeps the job's waits has failed")
    }

    /// Just before the freeze, which makes the kernel forget how long each thread has slept.
    pub fn survey(&mut self) -> Result<()> {
        self.ask(&Request::Survey)
    }

    /// Once the job is frozen. Afterwards no thread is traced, so that CRIU can.
    pub fn collect(&mut self) -> Result<Calls> {
        self.ask(&Request::Collect)
    }

    /// After that. The group is thawed meanwhile, though no thread runs its own code, and then freezes again.
    pub fn inspect(&mut self, semaphores: Vec<Semaphore>) -> Result<Vec<Repair>> {
        self.ask(&Request::Inspect(semaphores))
    }

    /// Just before the thaw.
    pub fn hold(&mut self, calls: Calls) -> Result<()> {
        self.ask(&Request::Hold(calls))
    }

    /// Once the job is thawed. No thread runs its own code before the repairs are made.
    pub fn release(&mut self, repairs: Vec<Repair>) -> Result<()> {
        self.ask(&Request::Release(repairs))
    }

    pub fn has_died(&mut self) -> bool {
        self.0.has_died()
    }
}

//! Has a cooperative job save its own state. It says that it has by making a file, or by exiting.

use std::{
    collections::HashMap,
    time::{Duration, Instant, SystemTime},
};

use afloat_linux::{cgroup::Cgroup, process::wait_until, procfs};
use afloat_model::{spec::SaveSignal, units::Span};
use afloat_snapshot::Interrupt;
use anyhow::{Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{checkpoint::Wrecked, program::Program};
use crate::sandbox::Sandbox;

pub struct Cooperation {
    signal: Signal,
    timeout: Span,
    /// Until the job says that it has saved, and carries on.
    request: Option<Request>,
    began: Instant,
}

struct Request {
    at: Instant,
    /// The state folder's last change before the signal.
    folder: Option<SystemTime>,
}

/// Those that handle the signal and have no ancestor that does, since workers inherit their parent's handler.
fn listeners(job: &Cgroup, init: Option<Pid>, signal: Signal) -> Vec<Pid> {
    let read = |pid: Pid| (pid, procfs::read(pid, "status"));
    let statuses: HashMap<Pid, String> =
        job.processes().into_iter().filter(|pid| Some(*pid) != init).map(read).collect();
    let field = |pid: &Pid, key: &str| statuses.get(pid)?.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
    let parent = |pid: &Pid| field(pid, "PPid:")?.parse().ok().map(Pid::from_raw);
    // One that reads its signals from a descriptor has them blocked, and no handler.
    let by_mask = ["SigCgt:", "SigBlk:"].into_iter().map(|key| {
        let mask = |pid: &Pid| field(pid, key).and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
        // Every shell catches SIGINT, and only to end.
        let is_shell = |pid: &Pid| matches!(field(pid, "Name:"), Some("sh" | "dash" | "bash"));
        let handles =
            |pid: &Pid| mask(pid) >> (signal as i32 - 1) & 1 == 1 && !(signal == Signal::SIGINT && is_shell(pid));
        let is_topmost =
            |pid: &Pid| !std::iter::successors(parent(pid), parent).take(statuses.len()).any(|it| handles(&it));
        statuses.keys().copied().filter(|pid| handles(pid) && is_topmost(pid)).collect::<Vec<_>>()
    });
    by_mask.into_iter().find(|pids| !pids.is_empty()).unwrap_or_default()
}

impl Cooperation {
    pub fn new(signal: SaveSignal, timeout: Span) -> Result<Self> {
        Ok(Self { signal: signal.to_string().parse()?, timeout, request: None, began: Instant::now() })
    }

    /// Returns once the state is saved. The program may have exited.
    pub fn ask_to_save(
        &mut self,
        sandbox: &Sandbox,
        job: &Cgroup,
        program: &Program,
        abort: Interrupt<'_>,
    ) -> Result<()> {
        let signal = self.signal;
        self.look(sandbox)?;
        // A second signal could break into a save that is still under way.
        if self.request.is_none() {
            let listeners = listeners(job, program.pid(), signal);
            ensure!(!listeners.is_empty(), "none of the job's processes handles {signal} yet");
            sandbox.take_saved_mark()?;
            let request = Request { at: Instant::now(), folder: sandbox.state_changed_at() };
            ensure!(listeners.into_iter().filter(|pid| kill(*pid, signal).is_ok()).count() > 0, "the job is ending");
            self.request = Some(request);
        }
        let timeout = self.timeout;
        let is_done =
            || Ok(program.exit_code().is_some() || abort() || self.look(sandbox).map(|()| self.request.is_none())?);
        if !wait_until(timeout.0, is_done)? {
            bail!(
                "within {} of {signal} (--save-timeout), the job has neither made the file $AFLOAT_SAVED nor exited",
                self.timeout
            );
        }
        ensure!(!abort(), afloat_snapshot::Error::Interrupted);
        ensure!(self.request.is_none() || self.has_quit(sandbox, program)?, "the job has ended");
        Ok(())
    }

    /// Notices that a save has ended, in time or not.
    pub fn look(&mut self, sandbox: &Sandbox) -> Result<()> {
        if self.request.is_some() && sandbox.take_saved_mark()? {
            self.request = None;
        }
        Ok(())
    }

    fn has_saved_nothing(&self, sandbox: &Sandbox) -> bool {
        self.request.as_ref().is_some_and(|request| request.folder == sandbox.state_changed_at())
    }

    /// Whether the program has exited only to be started again. Fails if it has broken off, when its state may be half written.
    /// One that has let the time pass without touching its state has ignored the signal, and its end is a real one.
    pub fn has_quit(&self, sandbox: &Sandbox, program: &Program) -> Result<bool> {
        let Some((code, request)) = program.exit_code().zip(self.request.as_ref()) else { return Ok(false) };
        if program.exited_at().is_some_and(|at| at > request.at + self.timeout.0) && self.has_saved_nothing(sandbox) {
            return Ok(false);
        }
        let broke_off = || Wrecked::of(anyhow::anyhow!("the job exited with code {code} while it saved its state"));
        ensure!(code == 0 || code == 128 + self.signal as i32, broke_off());
        Ok(true)
    }

    /// Returns how long to leave the job in peace. One that has saved nothing may just have been at its end, and gets
    /// the time to reach it.
    pub fn begin_anew(&mut self, sandbox: &Sandbox) -> Duration {
        let peace = if self.has_saved_nothing(sandbox) { self.began.elapsed() * 2 } else { Duration::ZERO };
        (self.request, self.began) = (None, Instant::now());
        peace
    }
}

//! Decides which checkpoints get a [trial restore](super::trial), and runs one at a time beside the job.

use std::{
    io::Read,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use afloat_linux::{cgroup::KILL_LIMIT, files::remove_tree, process::wait_until, tools};
use afloat_model::checkpoint::CheckpointId;
use afloat_snapshot::Interrupt;
use anyhow::{Context, Result};

use super::{
    Keeper,
    trial::{self, Assignment, Verdict},
};

/// After a trial, this many times its CPU time passes before the next, so that trials take under 2% of a core.
const SPACING: u32 = 60;

pub struct Prover<'a> {
    keeper: &'a Keeper,
    /// The newest checkpoint, until it is tried.
    untried: Option<CheckpointId>,
    /// One whose every chunk has been read back.
    verified: Option<CheckpointId>,
    proven: Option<CheckpointId>,
    running: Option<(CheckpointId, Child)>,
    not_before: Instant,
}

impl<'a> Prover<'a> {
    pub fn new(keeper: &'a Keeper, restored_from: Option<CheckpointId>) -> Self {
        Self { keeper, untried: None, verified: restored_from, proven: None, running: None, not_before: Instant::now() }
    }

    pub fn note_commit(&mut self, checkpoint: CheckpointId) {
        self.untried = Some(checkpoint);
    }

    pub fn has_proven(&self, checkpoint: CheckpointId) -> bool {
        self.proven == Some(checkpoint)
    }

    /// It must not be deleted meanwhile.
    pub fn on_trial(&self) -> Option<CheckpointId> {
        self.running.as_ref().map(|(checkpoint, _)| *checkpoint)
    }

    pub fn not_before(&self) -> Instant {
        self.not_before
    }

    fn start(&mut self, checkpoint: CheckpointId) -> Result<()> {
        self.call_off()?;
        let assignment = Assignment { mailbox: self.keeper.mailbox.dir.clone(), checkpoint, verified: self.verified };
        let mut command = Command::new(tools::sibling("host-agent")?);
        command
            .arg(trial::SUBCOMMAND)
            .arg(serde_json::to_string(&assignment)?)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        self.running = Some((checkpoint, command.spawn().context("cannot start a trial restore")?));
        self.untried.take_if(|untried| *untried == checkpoint);
        Ok(())
    }

    /// Leaves nothing of the trial. Returns what it has printed.
    pub fn call_off(&mut self) -> Result<String> {
        let mut printed = String::new();
        let Some((_, mut trial)) = self.running.take() else { return Ok(printed) };
        let cgroup = &self.keeper.cgroups.trial;
        // It may not have joined its group yet.
        let _ = trial.kill();
        cgroup.kill(KILL_LIMIT)?;
        trial.wait()?;
        trial.stdout.context("the trial has no output")?.read_to_string(&mut printed)?;
        self.not_before = Instant::now() + cgroup.cpu_time() * SPACING;
        cgroup.remove()?;
        remove_tree(&trial::folder(&self.keeper.mailbox))?;
        Ok(printed)
    }

    fn verdict(&mut self) -> Result<Option<(CheckpointId, Verdict)>> {
        let Some((checkpoint, trial)) = &mut self.running else { return Ok(None) };
        let checkpoint = *checkpoint;
        if trial.try_wait()?.is_none() {
            return Ok(None);
        }
        let verdict =
            serde_json::from_str(&self.call_off()?).unwrap_or(Verdict::Inconclusive("its process has died".into()));
        match verdict {
            Verdict::Proven => {
                self.verified = Some(checkpoint);
                self.proven = Some(checkpoint);
            }
            Verdict::Inconclusive(_) => drop(self.untried.get_or_insert(checkpoint)),
            Verdict::Damaged(_) => self.verified = None,
            Verdict::Unrestorable(_) => {}
        }
        Ok(Some((checkpoint, verdict)))
    }

    /// Between checkpoints. Returns the verdict of a trial that has ended.
    pub fn attend(&mut self) -> Result<Option<(CheckpointId, Verdict)>> {
        // Under a notice, the job's last checkpoint needs all that the host has.
        if self.keeper.is_noticed() {
            return self.call_off().map(|_| None);
        }
        if let Some(checkpoint) = self.untried.filter(|_| self.running.is_none() && self.not_before <= Instant::now()) {
            self.start(checkpoint)?;
        }
        self.verdict()
    }

    /// Whatever it costs. None if it was interrupted.
    pub fn try_now(&mut self, checkpoint: CheckpointId, interrupt: Interrupt<'_>) -> Result<Option<Verdict>> {
        if self.on_trial() != Some(checkpoint) {
            self.start(checkpoint)?;
        }
        let mut verdict = None;
        // The trial gives up by itself on a store or a CRIU that makes no progress.
        wait_until(Duration::MAX, || {
            verdict = self.verdict()?;
            Ok(verdict.is_some() || interrupt())
        })?;
        self.call_off()?;
        Ok(verdict.map(|(_, verdict)| verdict))
    }

    pub fn forget(&mut self, checkpoint: CheckpointId) {
        self.untried.take_if(|untried| *untried == checkpoint);
    }
}

impl Drop for Prover<'_> {
    /// It has the store open, and keeps the job's disk mounted.
    fn drop(&mut self) {
        let _ = self.call_off().inspect_err(|error| tracing::warn!("cannot end a trial restore: {error:#}"));
    }
}

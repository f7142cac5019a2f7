//! The task's state machine: [`decide`] maps a task's rows, one input and the time to new rows and events.

mod acquire;
mod commands;
mod ending;
mod facts;
mod market;
mod observe;
mod place;
mod rank;
mod records;
mod risk;
mod settle;
mod supervise;

pub use commands::{Command, JobOrder, Refusal};
pub use place::{Census, Openings};
pub use records::*;

use crate::{
    Time,
    checkpoint::{Checkpoint, CheckpointState, OutputPosition},
    cost::{self, Charge},
    event::{Kind, NewEvent},
    group::Group,
    host::{Cordon, Host, Owner},
    ids::HostId,
    placement::Catalog,
    policy::{Clock, Policy},
    protocol::Journal,
    spec::JobSpec,
    volume::Volume,
};

/// The exit code of a task that has reached its time limit. It is the one that `timeout` gives.
pub const TIMED_OUT: i32 = 124;

/// Every row that a decision about one task reads or writes.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskView {
    pub spec: JobSpec,
    /// The last command to its array as a whole.
    pub job_order: Option<JobOrder>,
    /// For a rank. It is locked before the task, and when it changes every rank is due.
    pub group: Option<Group>,
    pub task: Task,
    /// The live attempt.
    pub attempt: Option<Attempt>,
    /// The hosts of `task.tenancies`. They are not locked, and only [`Effects::host_changes`] changes them.
    pub hosts: Vec<Host>,
    pub volume: Option<Volume>,
    /// The kept checkpoints, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// How much output opcenter holds.
    pub output: OutputPosition,
}

impl TaskView {
    /// With the size that its next host must give it.
    pub fn sized_spec(&self) -> JobSpec {
        self.spec.sized(self.task.size.unwrap_or(self.spec.size()))
    }
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// Time has passed, or a host or volume has changed.
    Tick,
    Command {
        command: Command,
        by: &'a str,
    },
    Journal {
        from: &'a HostId,
        journal: &'a Journal,
    },
}

pub struct Context<'a> {
    pub clock: Clock,
    pub policy: &'a Policy,
    pub catalog: &'a Catalog,
    /// None until a decision has asked for them.
    pub openings: Option<&'a Openings>,
    pub random: &'a mut dyn FnMut() -> u64,
}

/// What a task can do to a host. It is applied to the host as that is when the decision is committed.
#[derive(Clone, Debug, PartialEq)]
pub enum HostChange {
    Release { fault: Option<String> },
    SetAside { cause: String },
    Drain { cause: String },
}

impl HostChange {
    pub fn apply(self, host: &mut Host, now: Time) {
        match self {
            Self::Release { fault } => host.release(fault, now),
            Self::Drain { cause } => host.cordon = Some(Cordon { cause, drain: true, by: None }),
            Self::SetAside { cause } => drop(host.cordon.get_or_insert(Cordon { cause, drain: false, by: None })),
        }
    }
}

/// What to commit together with the new view.
#[derive(Debug, Default)]
pub struct Effects {
    /// Commit nothing, and decide again on the old view with [`Context::openings`], or with their census.
    pub needs_openings: bool,

    pub new_host: Option<Host>,
    pub host_changes: Vec<(HostId, HostChange)>,
    pub events: Vec<NewEvent>,
    /// Those that concern all ranks.
    pub job_events: Vec<NewEvent>,
    pub ended_attempt: Option<Attempt>,
    /// Those of hosts and volumes follow from their own rows.
    pub charges: Vec<Charge>,
    /// Output from here on is superseded.
    pub roll_back_output: Option<OutputPosition>,
    /// Nothing in the task's part of the store is needed any more.
    pub purge_store: bool,
    /// When to decide again if nothing else happens.
    pub due_at: Option<Time>,
}

pub fn decide(view: &mut TaskView, input: Input<'_>, context: Context<'_>) -> Result<Effects, Refusal> {
    let Context { clock, policy, catalog, openings, random } = context;
    let mut step = Step { view, clock, now: clock.now, policy, catalog, openings, random, effects: Effects::default() };
    step.heed_job_order();
    match input {
        Input::Command { command, by } => step.obey(command, by)?,
        _ if step.view.task.state.is_final() => {}
        Input::Journal { from, journal } => {
            // A host's notice comes first in the timeline, though the facts that it caused may arrive with it.
            step.announce_hosts();
            step.read_journal(from, journal);
        }
        Input::Tick => {}
    }
    if !step.view.task.state.is_final() {
        step.heed_group();
        step.advance();
        step.tell_group();
        step.charge();
    }
    if step.view.spec.task_count().is_some() {
        let noun = step.view.spec.task_noun();
        let events = step.effects.events.iter_mut().map(|event| &mut event.message);
        let Task { reason, outcome, .. } = &mut step.view.task;
        events
            .chain(reason)
            .chain(outcome.as_mut().map(|it| &mut it.reason))
            .for_each(|sentence| speak_of_task(sentence, noun));
    }
    Ok(step.effects)
}

/// In an array, "the job" would mean all of its tasks. What follows a quotation mark may be the user's own text.
fn speak_of_task(sentence: &mut String, noun: &str) {
    let own = sentence.find('"').unwrap_or(sentence.len());
    if sentence[..own].contains("he job") {
        sentence.replace_range(..own, &sentence[..own].replace("he job", &format!("he {noun}")));
    }
}

struct Step<'a> {
    view: &'a mut TaskView,
    clock: Clock,
    now: Time,
    policy: &'a Policy,
    catalog: &'a Catalog,
    openings: Option<&'a Openings>,
    random: &'a mut dyn FnMut() -> u64,
    effects: Effects,
}

impl Step<'_> {
    fn advance(&mut self) {
        self.announce_hosts();
        self.announce_volume();
        self.bury_hosts();
        self.replace_lost_volume();
        self.stop_waiting_for_last_word();
        if self.view.attempt.is_none() && self.view.task.wants_host() {
            // A shared host that it has just left may be its next one too, once that tenancy is over.
            self.release_idle_hosts();
            self.acquire();
        }
        // Acquiring can begin an attempt, or end the task.
        if let Some(attempt) = self.view.attempt.clone() {
            self.supervise(attempt);
        } else if !self.view.task.wants_host() {
            self.settle();
        }
        self.release_idle_hosts();
    }

    fn charge(&mut self) {
        let (task, effects) = (&self.view.task, &mut self.effects);
        let attempts = effects.ended_attempt.iter().chain(&self.view.attempt);
        effects.charges.extend(attempts.filter_map(|attempt| cost::of_attempt(task, attempt)));
        effects.charges.extend(cost::of_store(task, &self.catalog.storage));
        for tenancy in self.view.task.tenancies.clone() {
            self.charge_for(&tenancy, None);
        }
    }

    fn charge_for(&mut self, tenancy: &Tenancy, until: Option<Time>) {
        let host = self.host(&tenancy.host_id).filter(|host| matches!(host.owner, Owner::Pool(_)));
        let Some((host, launched_at)) = host.and_then(|host| Some((host, host.launched_at?))) else { return };
        let key = format!("{}/{}/{}", self.view.task.index, host.id, tenancy.since.timestamp_micros());
        let charges = cost::of_share(
            host,
            &key,
            self.view.spec.sized(tenancy.size).need().share_of(host.capacity),
            tenancy.since.max(launched_at),
            until,
        );
        self.effects.charges.extend(charges);
    }

    fn emit(&mut self, kind: Kind, message: impl Into<String>) -> &mut NewEvent {
        self.effects.events.push_mut(NewEvent::new(kind, message))
    }

    fn show(&mut self, state: JobState, reason: impl Into<Option<String>>, deadline: Option<Time>) {
        let task = &mut self.view.task;
        (task.state, task.reason, task.deadline) = (state, reason.into(), deadline);
        if let Some(deadline) = deadline {
            self.wake_at(deadline);
        }
    }

    fn wake_at(&mut self, time: Time) {
        if time > self.now {
            self.effects.due_at = Some(self.effects.due_at.map_or(time, |due| due.min(time)));
        }
    }

    fn host(&self, id: &HostId) -> Option<&Host> {
        self.view.hosts.iter().find(|host| host.id == *id)
    }

    fn change_host(&mut self, id: &HostId, change: HostChange) {
        if let Some(host) = self.view.hosts.iter_mut().find(|host| host.id == *id) {
            let before = host.clone();
            change.clone().apply(host, self.now);
            self.effects.host_changes.extend((*host != before).then(|| (id.clone(), change)));
        }
    }

    fn release_host(&mut self, id: &HostId, fault: Option<String>) {
        self.change_host(id, HostChange::Release { fault });
        self.announce_hosts();
    }

    fn kept(&mut self) -> impl DoubleEndedIterator<Item = &mut Checkpoint> {
        self.view.checkpoints.iter_mut().filter(|checkpoint| checkpoint.state == CheckpointState::Kept)
    }

    /// The first outcome stands, so that a fault in cleaning up never hides the cause.
    fn fail(&mut self, exit_code: Option<i32>, reason: String) {
        if self.view.task.outcome.is_none() {
            if exit_code.is_none() {
                self.lose_all_work();
            }
            let event = self.emit(Kind::TaskFailed, reason.clone());
            exit_code.map(|code| event.with("exit_code", code));
            self.conclude(JobState::Failed, exit_code, reason);
        }
    }

    fn conclude(&mut self, state: JobState, exit_code: Option<i32>, reason: String) {
        let task = &mut self.view.task;
        task.outcome.get_or_insert(Outcome { state, exit_code, reason, at: self.now });
        if task.intent == Intent::Suspend {
            task.intent = Intent::Run;
        }
    }
}

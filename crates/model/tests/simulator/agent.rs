//! Stand-ins for a host's agent, its watchdog and its keepers, whose jobs only count their steps.

use std::collections::BTreeMap;

use afloat_model::{
    Time,
    checkpoint::{CheckpointId, CheckpointInfo, Trigger},
    host::{EndCause, Host},
    ids::{HostId, TaskId},
    placement::{Architecture, Pool},
    protocol::{AttemptId, Begin, CloudSignals, Directive, Exit, Fact, Failure, FailureKind, JoinRequest, Journal},
    task::{Attempt, Input},
};
use rand::{RngExt, seq::IteratorRandom};

use crate::{
    ranks::{Member, Talk},
    world::{Fault, POOL, World},
};

/// How a job gets on, in seconds of its running time.
#[derive(Clone, Copy)]
pub struct Pace {
    pub step: f64,
    pub end: f64,
    /// None for a job that is never checkpointed, even on a notice.
    pub checkpoint_every: Option<f64>,
}

/// One task's part.
#[derive(Default)]
pub struct Store {
    pub checkpoints: Vec<CheckpointInfo>,
    pub damaged: Vec<CheckpointId>,
    /// Each time that the job has reached its end: the generation, and the code.
    pub results: Vec<(u32, i32)>,
    /// For a rank: what it had said and heard in each checkpoint.
    pub talk: BTreeMap<CheckpointId, Talk>,
}

pub struct Keeper {
    /// The last that it was given.
    pub orders: Attempt,
    pub newest_checkpoint: u32,
    pub facts: Vec<Fact>,
    acknowledged: usize,
    /// Some while a copy of the job runs here.
    pub steps: Option<f64>,
    pub pace: Pace,
    pub rank: Member,
}

#[derive(Default)]
pub struct Machine {
    pub pool: Option<Pool>,
    pub joined_as: Option<String>,
    pub ended: Option<EndCause>,
    pub reclaim_at: Option<Time>,
    pub cut_off_until: Time,
    lease_until: Time,
    is_registered: bool,
    pub keepers: BTreeMap<AttemptId, Keeper>,
    /// Reports that the network may yet deliver again.
    sent: Vec<Journal>,
}

impl Machine {
    pub fn instance(pool: Pool, up_at: Time) -> Self {
        Self { pool: Some(pool), cut_off_until: up_at, ..Self::default() }
    }

    pub fn copies_of(&self, task: &TaskId) -> usize {
        self.keepers
            .iter()
            .filter(|(id, keeper)| id.task_id == *task && keeper.steps.is_some() && self.ended.is_none())
            .count()
    }

    pub fn reboot(&mut self) {
        self.lease_until = Time::default();
    }
}

impl Keeper {
    fn has_stopped(&self) -> bool {
        matches!(self.facts.last(), Some(Fact::Stopped { .. }))
    }

    pub fn stop(&mut self, kind: Option<FailureKind>) {
        self.steps = None;
        self.facts.push(Fact::Stopped { failure: kind.map(|kind| Failure { kind, cause: "a fault".into() }) });
    }

    fn step(&mut self, store: &mut Store, is_noticed: bool, now: Time, strikes: impl Fn(Fault) -> bool) {
        let Attempt { directive, begin, generation, search_generation, .. } = self.orders;
        let exit = |code| Exit { code, cause: None, output: Default::default(), at: Some(now) };
        let is_whole = self.facts.iter().any(|fact| matches!(fact, Fact::Started | Fact::Restored { .. }));
        match (self.facts.last(), begin) {
            _ if self.has_stopped() => {}
            _ if strikes(Fault::KeeperDeath) => self.stop(Some(FailureKind::Host)),
            (None, _) if strikes(Fault::Prolog) => self.stop(Some(FailureKind::PrologOnHost)),
            (None, _) => {
                let checkpoints = store
                    .checkpoints
                    .iter()
                    .filter(|info| Some(info.id.generation) == search_generation)
                    .cloned()
                    .collect();
                let result =
                    store.results.iter().find(|(of, _)| Some(*of) == search_generation).map(|(_, code)| exit(*code));
                self.facts.push(Fact::Prepared { checkpoints, result });
            }
            _ if directive == Directive::Stop => self.stop(None),
            _ if !is_whole && (is_noticed || directive == Directive::Park) => self.stop(None),
            (Some(Fact::Exited { .. }), _) | (_, Some(Begin::Deliver { .. })) => self.stop(None),
            (_, None) => {}
            _ if self.orders.rank.is_some() => self.step_as_rank(store, is_noticed, now, strikes),
            (Some(Fact::Prepared { .. }), Some(Begin::Fresh)) => {
                assert!(store.newest_usable().is_none(), "the job starts over, though it has a checkpoint");
                self.steps = Some(0.0);
                self.facts.push(Fact::Started);
            }
            (Some(Fact::Prepared { .. }), Some(Begin::Restore { checkpoint, .. }))
                if strikes(Fault::Damage) || store.damaged.contains(&checkpoint) =>
            {
                store.damaged.push(checkpoint);
                self.stop(Some(FailureKind::Damaged));
            }
            (Some(Fact::Prepared { .. }), Some(Begin::Restore { checkpoint, .. })) => {
                let restored = store.checkpoints.iter().find(|info| info.id == checkpoint).unwrap();
                assert!(
                    !store.damaged.is_empty() || store.newest_usable() == Some(restored),
                    "the newest checkpoint is passed over"
                );
                self.steps = Some(restored.run_seconds);
                self.facts.push(Fact::Resumed { seconds: 0.0 });
            }
            (Some(Fact::Resumed { .. }), _) => self.facts.push(Fact::Restored { seconds: 0.0 }),
            _ if self.steps >= Some(self.pace.end) => {
                self.steps = None;
                let (_, code) = *store.results.push_mut((generation, i32::from(strikes(Fault::OwnFailure))));
                self.facts.push(Fact::Exited { exit: exit(code), stored: true });
            }
            _ => self.work(store, is_noticed || directive == Directive::Park, now),
        }
    }

    fn work(&mut self, store: &mut Store, park: bool, now: Time) {
        let steps = *self.steps.insert(self.steps.unwrap() + self.pace.step);
        let Some(every) = self.pace.checkpoint_every else { return };
        if park || steps % every == 0.0 {
            self.checkpoint(store, park, now);
        }
        if park {
            self.stop(None);
        }
    }

    pub fn checkpoint(&mut self, store: &mut Store, park: bool, now: Time) {
        // Now and then, and only once the next one is due, as on a real host.
        if self.newest_checkpoint % 5 == 1 && self.orders.rank.is_none() {
            let failure = self.newest_checkpoint.is_multiple_of(3).then(|| "a fault".into());
            self.facts.push(Fact::Tried { number: self.newest_checkpoint, failure });
        }
        self.newest_checkpoint += 1;
        let info = CheckpointInfo {
            id: CheckpointId { generation: self.orders.generation, number: self.newest_checkpoint },
            trigger: if park { Trigger::Final } else { Trigger::Periodic },
            taken_at: now,
            run_seconds: self.steps.unwrap(),
            output: Default::default(),
            size_bytes: 0,
            written_bytes: 0,
            pause_seconds: 0.0,
            duration_seconds: 0.0,
            memory_bytes: 0,
            gpu_bytes: 0,
            gpu_seconds: 0.0,
            cooperative: false,
            memory_limit_bytes: 0,
        };
        store.checkpoints.push(info.clone());
        self.facts.push(Fact::Checkpointed { info, request: 0 });
    }
}

impl Store {
    /// None once any is damaged, since which of the older ones are still kept is then opcenter's to say.
    fn newest_usable(&self) -> Option<&CheckpointInfo> {
        let is_of_this_try = |info: &&CheckpointInfo| self.results.iter().all(|(ended, _)| *ended < info.id.generation);
        self.checkpoints.last().filter(is_of_this_try).filter(|_| self.damaged.is_empty())
    }
}

impl World {
    pub fn join(&mut self, name: String) {
        let (id, capacity) = (HostId::from_random(self.rng.random()), self.db.pool.host_size());
        let request = JoinRequest {
            gpu: None,
            pool_token: String::new(),
            name: name.clone(),
            architecture: Architecture::X86_64,
            capacity,
        };
        self.db.add_host(Host::join(id.clone(), POOL.into(), &request, self.db.pool.lease, self.now));
        self.machines.insert(id, Machine { joined_as: Some(name), ..Machine::default() });
    }

    pub fn run_machine(&mut self, id: &HostId) {
        if self.is_up() && !self.machines[id].sent.is_empty() && self.strikes(Fault::Replay) {
            let old = self.machines[id].sent.iter().choose(&mut self.rng).unwrap().clone();
            self.deliver(id, &old);
        }
        if self.machines[id].ended.is_some() {
            return;
        }
        self.step_keepers(id);
        if self.is_up() && self.machines[id].cut_off_until <= self.now && !self.strikes(Fault::LostMessage) {
            self.talk(id);
        }
    }

    fn step_keepers(&mut self, id: &HostId) {
        let (now, machine) = (self.now, &self.machines[id]);
        let (is_fenced, is_noticed) =
            (machine.joined_as.is_some() && machine.lease_until <= now, machine.reclaim_at.is_some());
        for attempt in machine.keepers.keys().cloned().collect::<Vec<_>>() {
            let faults = [Fault::KeeperDeath, Fault::Prolog, Fault::Damage, Fault::OwnFailure, Fault::Delay];
            let faults: Vec<Fault> = faults.into_iter().filter(|fault| self.strikes(*fault)).collect();
            let keeper = self.machines.get_mut(id).unwrap().keepers.get_mut(&attempt).unwrap();
            if is_fenced && !keeper.has_stopped() {
                keeper.stop(Some(FailureKind::Fenced));
                self.reach("watchdog stopped a job");
            } else if !faults.contains(&Fault::Delay) {
                keeper.step(self.stores.entry(attempt.task_id).or_default(), is_noticed, now, |fault| {
                    faults.contains(&fault)
                });
            }
        }
    }

    fn talk(&mut self, id: &HostId) {
        let (now, machine) = (self.now, self.machines.get_mut(id).unwrap());
        if self.db.hosts[id].host.end.is_some() {
            // Only a joined machine can be alive and yet be turned away.
            machine.ended = Some(EndCause::Vanished);
            let name = machine.joined_as.clone().unwrap();
            self.reach("machine joined again");
            return self.join(name);
        }
        let (is_new, pool) = (!std::mem::replace(&mut machine.is_registered, true), machine.pool.clone());
        let signals = CloudSignals { reclaim_at: machine.reclaim_at, ..CloudSignals::default() };
        let unsent = |(attempt, keeper): (&AttemptId, &Keeper)| Journal {
            attempt: attempt.clone(),
            skipped: keeper.acknowledged,
            facts: keeper.facts[keeper.acknowledged..].to_vec(),
        };
        let journals: Vec<Journal> =
            machine.keepers.iter().map(unsent).filter(|journal| !journal.facts.is_empty()).collect();
        machine.sent.extend(journals.clone());
        let lease = self.change_host(id, |host| {
            if is_new {
                host.register(id.to_string(), pool, Vec::new(), now);
            }
            host.hear(signals);
            host.release.is_none().then(|| host.last_heartbeat = Some(now)).and(host.joined.as_ref().map(|it| it.lease))
        });
        journals.iter().for_each(|journal| self.deliver(id, journal));
        if self.strikes(Fault::LostMessage) {
            return;
        }

        let machine = self.machines.get_mut(id).unwrap();
        machine.lease_until = lease.map_or(machine.lease_until, |lease| now + lease);
        let mut before = std::mem::take(&mut machine.keepers);
        for row in self.db.tasks.values() {
            let Some(orders) = row.attempt.clone().filter(|attempt| attempt.host_id == *id) else { continue };
            let attempt = AttemptId { task_id: row.task.id.clone(), generation: orders.generation };
            let (facts, steps, newest, mut rank) = before
                .remove(&attempt)
                .map(|it| (it.facts, it.steps, it.newest_checkpoint, it.rank))
                .unwrap_or_default();
            let newest_checkpoint = row.task.newest_checkpoint.max(newest);
            rank.is_cooperative = self.db.jobs[&row.task.job_id].spec.cooperative.is_some();
            machine.keepers.insert(
                attempt,
                Keeper { orders, newest_checkpoint, acknowledged: facts.len(), facts, steps, pace: self.pace, rank },
            );
        }
        assert!(before.values().all(|keeper| keeper.steps.is_none()), "an attempt has ended while its job still runs");
    }

    fn deliver(&mut self, from: &HostId, journal: &Journal) {
        let id = &journal.attempt.task_id;
        let live = self.db.tasks[id].attempt.clone();
        if live.as_ref().is_some_and(|attempt| attempt.generation == journal.attempt.generation) {
            return self.decide(id, Input::Journal { from, journal });
        }
        self.reach("stale report");
        if live.is_some_and(|attempt| attempt.host_id == *from) {
            self.reach("stale report from the live attempt's host");
        }
        // Whatever is due anyway happens first, so that any change after it is the report's.
        self.decide(id, Input::Tick);
        self.decide(id, Input::Tick);
        let committed = |world: &Self| {
            let row = &world.db.tasks[id];
            (
                row.attempt.as_ref().map(|it| it.facts_read),
                row.checkpoints.clone(),
                row.task.outcome.clone(),
                row.task.generation,
            )
        };
        let before = committed(self);
        self.decide(id, Input::Journal { from, journal });
        assert_eq!(committed(self), before, "a stale attempt has committed something");
    }
}

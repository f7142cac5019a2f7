//! A stand-in for one attempt's keeper, whose job only counts its steps.

use afloat_model::{
    Time,
    checkpoint::{CheckpointId, CheckpointInfo, Trigger},
    protocol::{Begin, Directive, Exit, Fact},
    task::Attempt,
};

const STEPS: f64 = 12.0;

#[derive(Default)]
pub struct Store {
    pub checkpoints: Vec<CheckpointInfo>,
    /// The generations in which the job reached its end.
    pub results: Vec<u32>,
}

pub struct Keeper {
    /// The last that it was given.
    pub orders: Attempt,
    pub newest_checkpoint: u32,
    pub facts: Vec<Fact>,
    /// Some while a copy of the job runs here.
    pub steps: Option<f64>,
}

impl Keeper {
    pub fn new(orders: Attempt) -> Self {
        Self { orders, newest_checkpoint: 0, facts: Vec::new(), steps: None }
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.facts.last(), Some(Fact::Stopped { .. }))
    }

    fn stop(&mut self) {
        self.steps = None;
        self.facts.push(Fact::Stopped { failure: None });
    }

    pub fn step(&mut self, store: &mut Store, noticed: bool, now: Time) {
        let Attempt { directive, begin, generation, search_generation, .. } = self.orders;
        let exit = Exit { code: 0, cause: None, output: Default::default() };
        let is_whole = self.facts.iter().any(|fact| matches!(fact, Fact::Started | Fact::Restored { .. }));
        match (self.facts.last(), begin) {
            _ if self.has_stopped() => {}
            (None, _) => {
                let checkpoints = store
                    .checkpoints
                    .iter()
                    .filter(|info| Some(info.id.generation) == search_generation)
                    .cloned()
                    .collect();
                let result = search_generation.filter(|searched| store.results.contains(searched)).map(|_| exit);
                self.facts.push(Fact::Prepared { checkpoints, result });
            }
            _ if directive == Directive::Stop => self.stop(),
            _ if !is_whole && (noticed || directive == Directive::Park) => self.stop(),
            (Some(Fact::Exited { .. }), _) | (_, Some(Begin::Deliver { .. })) => self.stop(),
            (_, None) => {}
            (Some(Fact::Prepared { .. }), Some(Begin::Fresh)) => {
                assert!(store.checkpoints.is_empty(), "the job starts over, though it has a checkpoint");
                self.steps = Some(0.0);
                self.facts.push(Fact::Started);
            }
            (Some(Fact::Prepared { .. }), Some(Begin::Restore { checkpoint, .. })) => {
                let newest = store.checkpoints.last().unwrap();
                assert_eq!(checkpoint, newest.id, "the newest checkpoint is passed over");
                self.steps = Some(newest.run_seconds);
                self.facts.push(Fact::Resumed { seconds: 0.0 });
            }
            (Some(Fact::Resumed { .. }), _) => self.facts.push(Fact::Restored { seconds: 0.0 }),
            _ if self.steps >= Some(STEPS) => {
                self.steps = None;
                store.results.push(generation);
                self.facts.push(Fact::Exited { exit, stored: true });
            }
            _ => self.work(store, noticed || directive == Directive::Park, now),
        }
    }

    fn work(&mut self, store: &mut Store, park: bool, now: Time) {
        let steps = *self.steps.insert(self.steps.unwrap() + 1.0);
        if park || steps % 4.0 == 0.0 {
            self.newest_checkpoint += 1;
            let info = CheckpointInfo {
                id: CheckpointId { generation: self.orders.generation, number: self.newest_checkpoint },
                trigger: if park { Trigger::Final } else { Trigger::Periodic },
                taken_at: now,
                run_seconds: steps,
                output: Default::default(),
                size_bytes: 0,
                written_bytes: 0,
                pause_seconds: 0.0,
                duration_seconds: 0.0,
            };
            store.checkpoints.push(info.clone());
            self.facts.push(Fact::Checkpointed { info, request: 0 });
        }
        if park {
            self.stop();
        }
    }
}

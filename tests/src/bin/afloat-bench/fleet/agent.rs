//! An agent that speaks the real protocol at the pace of a host whose jobs are old, and runs nothing.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use afloat_client::AgentClient;
use afloat_cloud::LaunchRequest;
use afloat_model::{
    checkpoint::{CheckpointId, CheckpointInfo, Trigger},
    ids::{HostId, TaskId},
    protocol::{
        AttemptId, AttemptOrder, Begin, CloudSignals, Directive, Fact, Journal, PROTOCOL_VERSION, Registration, Report,
        UsageSample, gathering,
    },
};
use chrono::Utc;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

const RETRY: Duration = Duration::from_millis(250);
const SAMPLE_EVERY: Duration = Duration::from_secs(30);
/// Before the power goes, for the last checkpoint.
const LEAD: Duration = Duration::from_secs(15);

/// Each task's newest checkpoint. It outlasts the host, so the next one can find what was never reported.
pub type Store = Arc<Mutex<HashMap<TaskId, CheckpointInfo>>>;

struct Attempt {
    order: AttemptOrder,
    store: Store,
    facts: Vec<Fact>,
    acknowledged: usize,
    checkpoints: u32,
    next_sample: Instant,
    next_checkpoint: Instant,
}

impl Attempt {
    /// Its periods begin at random, as they would in a fleet that has run for long.
    fn new(order: AttemptOrder, store: Store) -> Self {
        let some_of = |period: Duration| Instant::now() + period.mul_f64(rand::random());
        let found = store.lock().get(&order.id.task_id).cloned().filter(|info| {
            Some(info.id.generation) == order.search_generation && info.id.number > order.newest_checkpoint
        });
        Self {
            checkpoints: found.as_ref().map_or(order.newest_checkpoint, |info| info.id.number),
            facts: vec![Fact::Prepared { checkpoints: Vec::from_iter(found), result: None }],
            acknowledged: 0,
            next_sample: some_of(SAMPLE_EVERY),
            next_checkpoint: some_of(order.spec.checkpoint_every.0.unwrap_or_default().0),
            order,
            store,
        }
    }

    fn checkpoint(&mut self, trigger: Trigger) {
        self.checkpoints += 1;
        self.next_checkpoint = Instant::now() + self.order.spec.checkpoint_every.0.unwrap_or_default().0;
        let info = CheckpointInfo {
            id: CheckpointId { generation: self.order.id.generation, number: self.checkpoints },
            trigger,
            taken_at: Utc::now(),
            run_seconds: 1.0,
            output: Default::default(),
            size_bytes: 1 << 28,
            written_bytes: 1 << 24,
            pause_seconds: 0.1,
            duration_seconds: 0.5,
            memory_bytes: 0,
            gpu_bytes: 0,
            gpu_seconds: 0.0,
            cooperative: false,
            memory_limit_bytes: 0,
        };
        self.store.lock().insert(self.order.id.task_id.clone(), info.clone());
        self.facts.push(Fact::Checkpointed { info, request: 0 });
    }

    fn advance(&mut self, time_is_up: bool) {
        let (has_begun, stopped) = (self.facts.len() > 1, Fact::Stopped { failure: None });
        match (self.order.directive, self.order.begin) {
            _ if self.facts.last() == Some(&stopped) => {}
            (Directive::Stop, _) => self.facts.push(stopped),
            (directive, _) if has_begun && (time_is_up || directive == Directive::Park) => {
                self.checkpoint(Trigger::Final);
                self.facts.push(stopped);
            }
            _ if has_begun && self.next_checkpoint <= Instant::now() => self.checkpoint(Trigger::Periodic),
            (_, Some(Begin::Fresh)) if !has_begun => self.facts.push(Fact::Started),
            (_, Some(Begin::Restore { .. })) if !has_begun => {
                self.facts.extend([Fact::Resumed { seconds: 0.1 }, Fact::Restored { seconds: 0.2 }])
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Agent {
    attempts: Mutex<HashMap<AttemptId, Attempt>>,
    cloud: Mutex<CloudSignals>,
    news: Notify,
    noticed: Notify,
    time_is_up: AtomicBool,
    store: Store,
}

impl Agent {
    pub fn new(store: Store) -> Self {
        Self { store, ..Self::default() }
    }

    pub fn give_notice(&self, notice: Duration) {
        self.cloud.lock().reclaim_at = Some(Utc::now() + notice);
        self.news.notify_one();
        self.noticed.notify_one();
    }

    /// Saves by its own clock, whether or not opcenter answers, and returns when the power goes.
    async fn last_out_notice(&self) {
        self.noticed.notified().await;
        let left = self.cloud.lock().reclaim_at.and_then(|at| (at - Utc::now()).to_std().ok());
        sleep(left.unwrap_or_default().saturating_sub(LEAD)).await;
        self.time_is_up.store(true, Ordering::Relaxed);
        self.advance().then(|| self.news.notify_one());
        sleep(LEAD).await;
    }

    pub async fn run(self: Arc<Self>, url: String, launch: LaunchRequest) {
        let registration = Registration {
            gpus: Vec::new(),
            address: None,
            protocol: PROTOCOL_VERSION,
            agent_version: "simulated".into(),
            instance_id: launch.host_id.to_string(),
            credential: format!("credential of {}", launch.host_id),
            pool: launch.pools().into_iter().next(),
            host_id: launch.host_id,
            join_token: launch.join_token,
            cpu_features: Vec::new(),
            fault: None,
        };
        let client = AgentClient::new(&url, &registration.credential, None).expect("the address is valid");
        while client.register(&registration).await.is_err() {
            sleep(RETRY).await;
        }
        tokio::select! {
            () = self.follow(&client, &registration.host_id) => {}
            () = self.keep_reporting(&client) => {}
            () = self.last_out_notice() => {}
        }
    }

    async fn follow(&self, client: &AgentClient, host: &HostId) {
        let mut known = None;
        loop {
            match client.assignment(host, known).await {
                Err(_) => sleep(RETRY).await,
                Ok(None) => {}
                Ok(Some(assignment)) => {
                    known = Some(assignment.version);
                    let mut attempts = self.attempts.lock();
                    attempts.retain(|id, _| assignment.attempts.iter().any(|order| order.id == *id));
                    for order in assignment.attempts {
                        let new = || Attempt::new(order.clone(), self.store.clone());
                        attempts.entry(order.id.clone()).or_insert_with(new).order = order.clone();
                    }
                    drop(attempts);
                    self.advance().then(|| self.news.notify_one());
                }
            }
            self.gather().await;
        }
    }

    async fn gather(&self) {
        let attempts = self.attempts.lock().len();
        sleep(gathering(attempts)).await;
    }

    /// True if there is something to tell.
    fn advance(&self) -> bool {
        let time_is_up = self.time_is_up.load(Ordering::Relaxed);
        let mut attempts = self.attempts.lock();
        attempts.values_mut().for_each(|attempt| attempt.advance(time_is_up));
        attempts.values().any(|attempt| attempt.facts.len() > attempt.acknowledged)
    }

    fn report(&self) -> Report {
        self.advance();
        let mut report = Report { cloud: *self.cloud.lock(), ..Report::default() };
        for (id, attempt) in self.attempts.lock().iter_mut() {
            let (skipped, facts) = (attempt.acknowledged, attempt.facts[attempt.acknowledged..].to_vec());
            report.journals.extend((!facts.is_empty()).then(|| Journal { attempt: id.clone(), skipped, facts }));
            if attempt.next_sample <= Instant::now() {
                attempt.next_sample += SAMPLE_EVERY;
                report.usage.push(UsageSample {
                    gpu: None,
                    attempt: id.clone(),
                    at: Utc::now(),
                    cpus: 1.0,
                    memory_bytes: 1 << 28,
                });
            }
        }
        report
    }

    async fn keep_reporting(&self, client: &AgentClient) {
        loop {
            let report = self.report();
            let pause = client.report(&report).await.map_or(RETRY, |receipt| {
                for Journal { attempt, skipped, facts } in &report.journals {
                    self.attempts
                        .lock()
                        .entry(attempt.clone())
                        .and_modify(|attempt| attempt.acknowledged = skipped + facts.len());
                }
                receipt.next.0
            });
            let _ = timeout(pause, self.news.notified()).await;
            self.gather().await;
        }
    }
}

//! The agent: it passes orders down to keepers, and their facts and output up to opcenter.

mod attempt;
mod calls;
mod logs;
mod metadata;
mod output;
mod relay;
mod store_keys;
mod usage;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    net::Ipv4Addr,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use afloat_client::AgentClient;
use afloat_linux::{
    files::{if_found, read_json, replace_durably, write_json},
    logging::Logging,
};
use afloat_model::{
    ids::HostId,
    protocol::{
        AttemptId, AttemptOrder, BootConfig, CloudSignals, Journal, LogLines, PROTOCOL_VERSION, Receipt, Registration,
        Report, UsageSample, gathering,
    },
};
use anyhow::Result;
use backon::{ConstantBuilder, Retryable};
use parking_lot::Mutex;
use tokio::{
    net::UnixDatagram,
    sync::{Notify, watch},
    task::block_in_place,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use self::metadata::Metadata;
use crate::{
    gpu::inventory::Inventory,
    lease::{self, Lease},
    machine,
    mailbox::{self, HostSettings, Mailbox},
    requirements, sandbox,
};

const BRISK: Duration = Duration::from_secs(2);
/// After this, a job's samples come no faster than heartbeats do.
const YOUTH: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_millis(250);

struct Agent {
    client: AgentClient,
    attempts_dir: PathBuf,
    settings: HostSettings,
    cloud: watch::Sender<CloudSignals>,
    /// By mailbox. Each changes whenever its keeper rings.
    bells: Mutex<HashMap<String, watch::Sender<()>>>,
    /// For each attempt, the facts that opcenter has not acknowledged.
    outbox: Mutex<BTreeMap<AttemptId, Journal>>,
    addresses: Mutex<BTreeMap<AttemptId, Ipv4Addr>>,
    /// Samples that are yet to be sent.
    usage: Mutex<Vec<UsageSample>>,
    /// When the newest attempt came.
    last_arrival: Mutex<Instant>,
    logs: Mutex<Vec<LogLines>>,
    report_now: Notify,
    logging: Logging,
}

pub async fn run(config: BootConfig, logging: Logging) -> Result<()> {
    let attempts_dir = config.state_dir.join("attempts");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&attempts_dir)?;
    let credential = credential(&config)?;
    let hidden_paths = config.hidden_paths.iter().chain([&config.state_dir]).cloned().collect();
    let agent = Arc::new(Agent {
        client: AgentClient::new(&config.opcenter_url, &credential, config.opcenter_authority.as_deref())?,
        settings: HostSettings {
            cgroup: config.cgroup.clone(),
            hidden_paths,
            restore_gate: config.restore_gate,
            criu_version: afloat_criu::version::installed().unwrap_or_default(),
            has_tools: true,
            gpus: block_in_place(|| gpus(&config)),
            lease: config.metadata_url.is_none().then(|| Lease::new(&config.state_dir, &config.cgroup)),
        },
        attempts_dir,
        cloud: Default::default(),
        bells: Default::default(),
        outbox: Mutex::default(),
        addresses: Mutex::default(),
        usage: Mutex::default(),
        last_arrival: Instant::now().into(),
        logs: Mutex::default(),
        report_now: Notify::new(),
        logging,
    });
    let bell = mailbox::listen(&agent.attempts_dir)?;
    bell.set_nonblocking(true)?;
    let metadata = config.metadata_url.as_deref().map(Metadata::new).transpose()?;

    // Notices reach the keepers that are already running, whether or not opcenter answers.
    let attempts = agent.adopt_attempts()?;
    let serve = async {
        agent.register(&config, credential, metadata.as_ref()).await?;
        tokio::spawn(relay::serve(agent.clone()));
        tokio::select! { () = agent.follow_assignments(&config.host_id, attempts) => Ok(()), result = agent.keep_reporting() => result }
    };
    tokio::select! {
        result = serve => result,
        result = agent.relay_bell(UnixDatagram::from_std(bell)?) => result,
        () = agent.watch_cloud(metadata.as_ref(), config.metadata_poll.0) => Ok(()),
    }
}

/// Stored before it is first sent, so that a restarted agent is still this host's.
fn credential(config: &BootConfig) -> Result<String> {
    let path = config.state_dir.join("credential");
    if let Some(credential) = if_found(fs::read_to_string(&path))? {
        return Ok(credential);
    }
    let credential = hex::encode(rand::random::<[u8; 24]>());
    replace_durably(&path, credential.as_bytes())?;
    Ok(credential)
}

/// Asked once for each boot: a driver that is busy at a restart must not cost a running job its GPUs.
fn gpus(config: &BootConfig) -> Inventory {
    let path = config.state_dir.join("gpus.json");
    let known = read_json::<(String, Inventory)>(&path).ok().flatten().filter(|(boot, _)| *boot == machine::boot_id());
    let take = || {
        let inventory = Inventory::take(config.gpus.as_deref())?;
        write_json(&path, &(machine::boot_id(), &inventory)).map(|()| inventory)
    };
    known.map_or_else(take, |(_, inventory)| Ok(inventory)).inspect_err(|error| warn!("{error:#}")).unwrap_or_default()
}

type Attempts = HashMap<AttemptId, watch::Sender<AttemptOrder>>;

impl Agent {
    fn adopt_attempts(self: &Arc<Self>) -> Result<Attempts> {
        let mut attempts = Attempts::new();
        for entry in fs::read_dir(&self.attempts_dir)? {
            if let Ok(orders) = Mailbox::at(entry?.path()).orders() {
                info!("adopting {:?}", orders.attempt.id);
                self.hear(orders.cloud);
                self.obey(&mut attempts, orders.attempt);
            }
        }
        Ok(attempts)
    }

    fn obey(self: &Arc<Self>, attempts: &mut Attempts, order: AttemptOrder) {
        if let Some(orders) = attempts.get(&order.id) {
            orders.send_if_modified(|known| std::mem::replace(known, order) != *known);
        } else {
            let (id, (orders, receiver)) = (order.id.clone(), watch::channel(order));
            *self.last_arrival.lock() = Instant::now();
            tokio::spawn(attempt::tend(self.clone(), receiver));
            attempts.insert(id, orders);
        }
    }

    async fn register(&self, config: &BootConfig, credential: String, metadata: Option<&Metadata>) -> Result<()> {
        let prepare = || -> Result<()> {
            requirements::check()?;
            sandbox::prepare_host()
        };
        // Once for each boot: a check that fails by chance at a restart must not cost a running job its host.
        let prepared = config.state_dir.join("prepared");
        let fault = if fs::read_to_string(&prepared).is_ok_and(|boot| boot == machine::boot_id()) {
            None
        } else {
            block_in_place(prepare).err().map(|error| format!("{error:#}"))
        };
        if fault.is_none() {
            fs::write(prepared, machine::boot_id())?;
        }
        let for_ever = ConstantBuilder::new().with_delay(RETRY).without_max_times();
        let (instance_id, pool) = match metadata {
            Some(metadata) => {
                ((|| metadata.instance_id()).retry(for_ever).await?, (|| metadata.pool()).retry(for_ever).await?)
            }
            None => Default::default(),
        };
        let registration = Registration {
            gpus: self.settings.gpus.gpus.clone(),
            address: machine::address(),
            protocol: PROTOCOL_VERSION,
            agent_version: env!("CARGO_PKG_VERSION").into(),
            host_id: config.host_id.clone(),
            instance_id,
            pool,
            cpu_features: machine::own_cpu_features()?,
            join_token: config.join_token.clone(),
            credential,
            fault,
        };
        let mut told = String::new();
        let tell = |error: &afloat_client::Error, _| {
            if std::mem::replace(&mut told, error.to_string()) != told {
                warn!("cannot register yet: {error}");
            }
        };
        let register = (|| self.client.register(&registration)).retry(for_ever);
        register.when(afloat_client::Error::is_transient).notify(tell).await?;
        info!("registered as {}", config.host_id);
        Ok(())
    }

    async fn follow_assignments(self: &Arc<Self>, host: &HostId, mut attempts: Attempts) {
        let (mut known, mut answered, mut told) = (None, Vec::new(), String::new());
        loop {
            let assignment = match self.client.assignment(host, known).await {
                Ok(Some(assignment)) => assignment,
                Ok(None) => continue,
                Err(error) => {
                    if !error.is_transient() && std::mem::replace(&mut told, error.to_string()) != told {
                        warn!("cannot get its orders: {error}");
                    }
                    sleep(RETRY).await;
                    continue;
                }
            };
            known = Some(assignment.version);
            self.hear(assignment.cloud);
            for call in assignment.calls.iter().filter(|call| !answered.contains(*call)) {
                tokio::spawn(calls::answer(self.clone(), call.clone()));
            }
            answered = assignment.calls;
            // Dropping an attempt's sender has it destroyed.
            attempts.retain(|id, _| assignment.attempts.iter().any(|order| order.id == *id));
            assignment.attempts.into_iter().for_each(|order| self.obey(&mut attempts, order));
            sleep(gathering(attempts.len())).await;
        }
    }

    /// Reports are the heartbeat. They have a loop and a connection of their own, and never wait for output.
    /// It ends only on a joined machine, once opcenter has given that up.
    async fn keep_reporting(&self) -> Result<()> {
        let (mut reachable, mut own_log) = (true, logs::Budget::for_agent());
        loop {
            let (cloud, usage) = (*self.cloud.borrow(), self.usage.lock().clone());
            // Before the logs, so that the lines which led to these facts are not sent after them.
            let journals = self.outbox.lock().values().filter(|journal| !journal.facts.is_empty()).cloned().collect();
            own_log.spend(self, None, "agent.log", &afloat_linux::logging::take_recent());
            let (report, sent_at) =
                (Report { cloud, journals, usage, logs: logs::batch(&self.logs.lock()) }, lease::uptime());
            let result = self.client.report(&report).await;
            let was_reachable = std::mem::replace(&mut reachable, result.is_ok());
            let pause = match result {
                Ok(receipt) => self.take_receipt(&report, receipt, sent_at),
                Err(error) if error.status() == Some(401) && self.settings.lease.is_some() => return Err(error.into()),
                Err(error) => {
                    if was_reachable {
                        warn!("cannot report; jobs run on: {error}");
                    }
                    RETRY
                }
            };
            let _ = timeout(pause, self.report_now.notified()).await;
            let attempts = self.outbox.lock().len();
            sleep(gathering(attempts)).await;
        }
    }

    /// Returns the time until the next report.
    fn take_receipt(&self, report: &Report, receipt: Receipt, sent_at: Duration) -> Duration {
        report.journals.iter().for_each(|sent| self.acknowledge(sent));
        self.usage.lock().drain(..report.usage.len());
        self.logs.lock().drain(..report.logs.len());
        if let Some((lease, granted)) = self.settings.lease.as_ref().zip(receipt.lease) {
            lease.extend(sent_at + granted.0).unwrap_or_else(|error| warn!("cannot extend the lease: {error:#}"));
        }
        // Young jobs are sampled often, and someone may be watching.
        if self.last_arrival.lock().elapsed() < YOUTH && !self.addresses.lock().is_empty() {
            receipt.next.0.min(BRISK)
        } else {
            receipt.next.0
        }
    }

    fn acknowledge(&self, sent: &Journal) {
        if let Some(journal) = self.outbox.lock().get_mut(&sent.attempt) {
            journal.facts.drain(..sent.facts.len());
            journal.skipped += sent.facts.len();
        }
    }

    async fn relay_bell(&self, bell: UnixDatagram) -> Result<()> {
        loop {
            let mut name = [0; 64];
            let len = bell.recv(&mut name).await?;
            self.bells.lock().get(&*String::from_utf8_lossy(&name[..len])).inspect(|bell| bell.send_replace(()));
        }
    }

    fn hear(&self, signals: CloudSignals) {
        let merge = |known: &mut CloudSignals| std::mem::replace(known, known.merge(signals)) != *known;
        if self.cloud.send_if_modified(merge) {
            info!("from the cloud: {signals:?}");
            self.report_now.notify_one();
        }
    }

    async fn watch_cloud(&self, metadata: Option<&Metadata>, period: Duration) {
        let Some(metadata) = metadata else { return std::future::pending().await };
        loop {
            match metadata.signals().await {
                Ok(signals) => self.hear(signals),
                Err(error) => warn!("cannot read the instance's metadata: {error:#}"),
            }
            sleep(period).await;
        }
    }
}

//! Runs one job under real keepers, with no agent and no opcenter, for the checks of a host.

use std::{fs, path::Path, process::Child, time::Duration};

use afloat_linux::{
    cgroup::Cgroup,
    namespace::{isolate_network, on_own_thread},
    process::{ip, wait_until},
};
use afloat_model::{
    checkpoint::{CheckpointId, CheckpointInfo, CheckpointKey, Stream},
    ids::JobId,
    policy::Policy,
    protocol::{AttemptId, AttemptOrder, Begin, CloudSignals, DataRules, Directive, Fact, StoreLocation, task_address},
    sizing::Leeway,
    spec::{JobSpec, Source},
};
use anyhow::{Context, Result, bail, ensure};

use crate::{
    gpu::inventory::Inventory,
    mailbox::{HostSettings, Mailbox, Orders},
    sandbox,
};

const DEPLOYMENT: &str = "self-test";
const PATIENCE: Duration = Duration::from_secs(180);

pub struct SelfTest {
    pub orders: Orders,
    mailbox: Mailbox,
    keeper: Option<Child>,
}

impl SelfTest {
    /// Leaves nothing behind, however `steps` ends.
    pub fn run<T: Send>(
        spec: JobSpec,
        gpus: Inventory,
        steps: impl FnOnce(&mut Self) -> Result<T> + Send,
    ) -> Result<T> {
        on_own_thread(|| {
            // The host's own firewall and routes stay as they are.
            isolate_network()?;
            ip("link set lo up\n")?;
            sandbox::prepare_host()?;
            let dir = tempfile::Builder::new().prefix("afloat-trial-").tempdir_in("/var/tmp")?;
            let cgroup = Cgroup::new(&format!("afloat-trial-{}", std::process::id()));
            let orders = first_orders(spec, gpus, dir.path(), &cgroup)?;
            let result =
                steps(&mut Self { mailbox: Mailbox::of(dir.path(), &orders.attempt.id), orders, keeper: None });
            cgroup.kill(PATIENCE).and_then(|()| cgroup.remove()).and(result)
        })
    }

    /// Starts the job in a new sandbox, or restores it there. Returns once it runs.
    pub fn begin(&mut self, from: Option<CheckpointId>) -> Result<()> {
        let attempt = &mut self.orders.attempt;
        attempt.id.generation += 1;
        attempt.begin = Some(from.map_or(Begin::Fresh, |checkpoint| Begin::Restore { checkpoint, eager: false }));
        (attempt.directive, attempt.checkpoint_request) = (Directive::Run, 0);
        self.mailbox = Mailbox::of(self.mailbox.dir.parent().context("the mailbox has no folder")?, &attempt.id);
        self.mailbox.send_inputs(&attempt.spec.files)?;
        self.mailbox.send_orders(&self.orders)?;
        let mut command =
            self.mailbox.keeper_command(self.mailbox.vacancy()?.context("a keeper is running already")?)?;
        self.keeper = Some(command.env("RUST_LOG", "error").spawn()?);
        self.await_fact("start", |fact| matches!(fact, Fact::Started | Fact::Restored { .. }).then_some(()))
    }

    fn facts(&self) -> Result<Vec<Fact>> {
        let facts = self.mailbox.facts()?.unwrap_or_default();
        match facts.last() {
            Some(Fact::CheckpointFailed { cause, .. }) => bail!("the dump failed: {cause}"),
            Some(Fact::Stopped { failure: Some(failure) }) => bail!("{}", failure.cause),
            _ => Ok(facts),
        }
    }

    fn await_that(&self, what: &str, mut holds: impl FnMut(&[Fact]) -> Result<bool>) -> Result<()> {
        let look = || {
            let facts = self.facts()?;
            let (holds, has_ended) = (holds(&facts)?, matches!(facts.last(), Some(Fact::Stopped { .. })));
            let errors = || fs::read_to_string(self.mailbox.spool(Stream::Stderr)).unwrap_or_default();
            ensure!(holds || !has_ended, "the job ended, and did not {what}. {}", errors().trim());
            Ok(holds)
        };
        ensure!(wait_until(PATIENCE, look)?, "the job did not {what}");
        Ok(())
    }

    fn await_fact<T>(&self, what: &str, pick: impl Fn(&Fact) -> Option<T>) -> Result<T> {
        self.await_that(what, |facts| Ok(facts.iter().any(|fact| pick(fact).is_some())))?;
        self.facts()?.iter().find_map(pick).context("the journal has shrunk")
    }

    pub fn await_output(&self, text: &str) -> Result<()> {
        self.await_that(&format!("print `{text}`"), |_| Ok(self.output()?.contains(text)))
    }

    pub fn await_more_output(&self) -> Result<()> {
        let printed = self.mailbox.spooled().stdout;
        self.await_that("print anything", |_| Ok(self.mailbox.spooled().stdout > printed))
    }

    /// Makes an empty file among the running job's.
    pub fn touch(&self, path: &str) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/root{path}", sandbox::Runc::new(&self.mailbox.dir, (0, 0)).init_pid()?), "")?)
    }

    /// All of it, since each checkpoint carries what nobody has fetched.
    pub fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(self.mailbox.spool(Stream::Stdout))?)
    }

    /// With `Park` it is the last one, and the job is killed.
    pub fn checkpoint(&mut self, directive: Directive) -> Result<CheckpointInfo> {
        let attempt = &mut self.orders.attempt;
        let newest = attempt.newest_checkpoint;
        attempt.directive = directive;
        attempt.checkpoint_request += u32::from(directive == Directive::Run);
        self.mailbox.send_orders(&self.orders)?;
        let info = self.await_fact("get its checkpoint", |fact| match fact {
            Fact::Checkpointed { info, .. } if info.id.number > newest => Some(info.clone()),
            _ => None,
        })?;
        self.orders.attempt.newest_checkpoint = info.id.number;
        self.orders.attempt.keep.push(info.id);
        if directive == Directive::Park {
            self.end(directive)?;
        }
        Ok(info)
    }

    /// With `Run`, it waits for the job's own end.
    pub fn end(&mut self, directive: Directive) -> Result<()> {
        self.orders.attempt.directive = directive;
        self.mailbox.send_orders(&self.orders)?;
        self.await_fact("stop", |fact| matches!(fact, Fact::Stopped { .. }).then_some(()))?;
        self.keeper.take().map_or(Ok(()), |mut keeper| keeper.wait().map(drop))?;
        self.await_that("succeed", |facts| {
            Ok(!facts.iter().any(|fact| matches!(fact, Fact::Exited { exit, .. } if exit.code != 0)))
        })
    }
}

fn first_orders(spec: JobSpec, gpus: Inventory, dir: &Path, cgroup: &Cgroup) -> Result<Orders> {
    let (job_id, policy) = (JobId("trial".into()), Policy::default());
    let host_paths =
        spec.mounts.iter().filter_map(|it| if let Source::Host(path) = &it.source { Some(path.into()) } else { None });
    fs::write(afloat_snapshot::store::shared_marker(dir, DEPLOYMENT), "")?;
    let attempt = AttemptOrder {
        id: AttemptId { task_id: job_id.task(0), generation: 0 },
        job_id,
        index: None,
        rank: None,
        leeway: Leeway::new(&spec, spec.size(), 0),
        data_rules: DataRules { readable_paths: host_paths.collect(), ..DataRules::default() },
        next_memory: spec.memory,
        spec,
        pool_hooks: None,
        address: task_address(0),
        store: StoreLocation::Shared { path: dir.to_owned() },
        deployment: DEPLOYMENT.into(),
        checkpoint_key: CheckpointKey(rand::random()),
        suspension: None,
        search_generation: None,
        begin: None,
        directive: Directive::Run,
        checkpoint_request: 0,
        keep: Vec::new(),
        newest_checkpoint: 0,
        expected_notice: policy.expected_notice,
        gpu_call_timeout: policy.gpu_call_timeout,
    };
    let host = HostSettings {
        cgroup: cgroup.path().to_owned(),
        hidden_paths: Vec::new(),
        restore_gate: None,
        criu_version: afloat_criu::version::installed()?,
        has_tools: false,
        gpus,
        lease: None,
    };
    Ok(Orders { attempt, cloud: CloudSignals::default(), host })
}

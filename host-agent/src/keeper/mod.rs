//! The keeper: one process that holds one attempt, from opening its store until nothing of the job is left.

mod capture;
mod checkpoint;
mod doors;
mod freezer;
mod growth;
mod helpers;
mod hooks;
mod inbox;
mod job_files;
mod limits;
mod memory;
mod output;
mod pacing;
mod program;
mod prover;
mod restore;
mod running;
mod sentinel;
pub mod shared_memory;
mod shell;
mod store;
pub mod trial;

use std::{sync::Arc, thread, time::Duration};

use afloat_criu::Refusal;
use afloat_linux::{
    cgroup::KILL_LIMIT,
    namespace::{Mounts, isolate_mounts},
};
use afloat_model::protocol::{Begin, Directive, Fact, Failure, FailureKind};
use afloat_snapshot::{
    Engine,
    manifest::{Machine, search},
    read::Snapshot,
    store::Store,
};
use anyhow::{Context, Result, bail};
use nix::sys::{
    prctl,
    resource::{Resource, getrlimit, setrlimit},
    stat::{Mode, umask},
};
pub use store::open_checkpoint;

use self::{
    freezer::Freezer,
    hooks::Moment,
    inbox::Inbox,
    job_files::JobFiles,
    output::Output,
    running::{Job, Origin, RunTime},
    sentinel::{Sentinel, Service, WatchedStore},
    store::OpenStore,
};
use crate::{
    gpu::{Allotment, Upset},
    machine,
    mailbox::{Cgroups, Journal, Mailbox, Orders},
    sandbox::{DiskSite, Outside, PrivateState, Sandbox, SandboxPlan},
};

const START_LIMIT: Duration = Duration::from_secs(120);

/// What every stage of the attempt works with.
struct Keeper {
    mailbox: Mailbox,
    /// As they were at the start: for the parts that never change.
    orders: Orders,
    inbox: Inbox,
    journal: Journal,
    cgroups: Cgroups,
    host_mounts: Mounts,
    freezer: Arc<Freezer>,
    sentinel: Arc<Sentinel>,
    hold: Arc<growth::Hold>,
}

/// All that does not depend on whether the job starts or is restored.
struct Prepared<'a> {
    keeper: &'a Keeper,
    store: Arc<dyn Store>,
    plan: &'a SandboxPlan,
    outside: &'a Outside,
    machine: Machine,
}

/// The sandbox and the machine, ready for the job to begin.
struct Stage<'a> {
    keeper: &'a Keeper,
    sandbox: Sandbox<'a>,
    machine: Machine,
    helpers: helpers::Helpers,
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        // A link that cannot be cut goes with the sandbox a moment later.
        let _ = self.sandbox.cut_link();
        self.stop_helpers();
        // Before its disk goes. A failure shows again when the keeper ends.
        let _ = self.keeper.kill_job();
    }
}

/// Marks an error with the kind of failure that opcenter should take it for.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Classified(FailureKind, String);

fn classify(kind: FailureKind) -> impl FnOnce(anyhow::Error) -> anyhow::Error {
    move |error| Classified(kind, format!("{error:#}")).into()
}

/// One line of bounded length, since it may quote the job's own file names.
fn describe(error: &anyhow::Error) -> String {
    let first_causes = error.chain().scan(false, |said_all, cause| {
        // The engine's errors already include their sources.
        (!std::mem::replace(said_all, cause.is::<afloat_snapshot::Error>())).then(|| cause.to_string())
    });
    first_causes.collect::<Vec<_>>().join(": ").replace(char::is_control, " ").chars().take(1000).collect()
}

fn raise_limit_of_open_files() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

pub fn keep(mailbox: Mailbox) -> Result<()> {
    let journal = mailbox.open_journal()?;
    let orders = mailbox.orders()?;
    let cgroups = mailbox.cgroups(&orders.host);
    let host_mounts = Mounts::current()?;
    // Before any thread starts, so that all share the namespace. Its mounts go when the keeper and the job have gone.
    isolate_mounts()?;
    cgroups.keeper.join_without_limits()?;
    prctl::set_name(c"afloat-keeper")?;
    // The job's first process becomes our child when runc leaves.
    prctl::set_child_subreaper(true)?;
    raise_limit_of_open_files()?;
    umask(Mode::from_bits_truncate(0o022));
    if let Some(lease) = orders.host.lease.clone() {
        lease.guard(mailbox.clone(), cgroups.job.clone());
    }
    let keeper = Keeper {
        inbox: Inbox::open(&mailbox, orders.clone())?,
        mailbox,
        orders,
        journal,
        freezer: Freezer::new(cgroups.job.clone()),
        sentinel: Arc::default(),
        cgroups,
        host_mounts,
        hold: Arc::default(),
    };

    // First, since it may be what mounts the store.
    let result = keeper.run_on_host(Moment::Prolog).map(|()| keeper.run_watched());

    // Should this fail, the keeper ends without saying "stopped", and the agent takes over the killing.
    keeper.kill_job()?;
    // A host that is being reclaimed needs no cleaning, and the job's next one is waiting.
    if result.is_ok() && !keeper.is_noticed() {
        keeper.run_on_host(Moment::Epilog)?;
    }
    keeper.journal.record(&Fact::Stopped { failure: result.flatten().err().and_then(|error| keeper.failure(&error)) })
}

impl Keeper {
    fn run_watched(&self) -> Result<()> {
        thread::scope(|scope| {
            let sentinel = scope.spawn(|| self.sentinel.stand(self));
            let result = self.prepare_and_run();
            self.sentinel.dismiss();
            sentinel.thread().unpark();
            result
        })
    }

    fn open_outside(&self) -> Result<(SandboxPlan, Outside)> {
        let gpus = Allotment::claim(self.orders.attempt.spec.gpus, &self.orders.host.gpus, &self.mailbox)?;
        let plan = SandboxPlan::new(&self.mailbox.dir, &self.mailbox, &self.orders, &gpus, &|| self.must_not_begin())?;
        gpus.meter(&self.mailbox);
        let outside = Outside::open(&plan, gpus, &self.mailbox, &self.host_mounts)?;
        if let Some(disk) = &outside.s3_disk {
            self.sentinel.watch_disk(disk);
        }
        Ok((plan, outside))
    }

    fn prepare_and_run(&self) -> Result<()> {
        let (store, outside) = thread::scope(|scope| {
            let outside = scope.spawn(|| self.open_outside());
            let store = OpenStore::open(&self.mailbox, &self.orders.attempt);
            (store, outside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        match (&store, &outside) {
            (Ok(store), Ok((plan, outside))) => self.run(
                Arc::new(WatchedStore { inner: store.store.clone(), sentinel: self.sentinel.clone() }),
                plan,
                outside,
            ),
            (Err(error), _) => Err(Classified(FailureKind::StoreUnavailable, describe(error)).into()),
            (_, Err(_)) if self.must_not_begin() => self.may_begin(),
            (_, Err(error)) => Err(anyhow::anyhow!("cannot make the job's sandbox: {}", describe(error))),
        }
    }

    fn run(&self, store: Arc<dyn Store>, plan: &SandboxPlan, outside: &Outside) -> Result<()> {
        let order = &self.orders.attempt;
        let found = order.search_generation.map(|generation| search(&*store, generation, order.newest_checkpoint));
        let (checkpoints, result) = found.transpose()?.unwrap_or_default();
        let machine = machine::describe(
            &self.orders.host.criu_version,
            order.spec.image_digest.clone(),
            outside.gpus.gpus.clone(),
        )?;
        let prepared = Prepared { keeper: self, store, plan, outside, machine };
        self.journal.record(&Fact::Prepared { checkpoints, result })?;

        let begin = loop {
            self.may_begin()?;
            match self.inbox.with(|orders| orders.attempt.begin) {
                Some(begin) => break begin,
                None => self.inbox.wait(Duration::from_secs(1)),
            }
        };
        match begin {
            Begin::Fresh => prepared.start()?.supervise(),
            Begin::Restore { checkpoint, .. } if order.spec.cooperative.is_some() => {
                prepared.restart(checkpoint)?.supervise()
            }
            Begin::Restore { checkpoint, eager } => prepared.restore(checkpoint, eager)?.supervise(),
            Begin::Deliver { generation } => output::restore_tails(
                &self.mailbox,
                &Snapshot::open_result(prepared.store, generation, &order.checkpoint_key)?,
            ),
        }
    }

    fn kill_job(&self) -> Result<()> {
        // First, since the job's first process cannot end before them.
        if self.cgroups.shells.exists() {
            self.cgroups.shells.kill(KILL_LIMIT)?;
        }
        self.freezer.kill_job()
    }

    fn is_noticed(&self) -> bool {
        self.inbox.with(|orders| orders.cloud.reclaim_at.is_some())
    }

    fn is_stopped(&self) -> bool {
        self.inbox.with(|orders| orders.attempt.directive == Directive::Stop)
    }

    /// A job that is not yet fully here is not worth bringing to a host that it must leave again.
    fn must_not_begin(&self) -> bool {
        self.inbox.with(|orders| orders.attempt.directive != Directive::Run || orders.cloud.reclaim_at.is_some())
    }

    /// What is on the job's GPUs, and would be in a checkpoint.
    fn gpu_bytes(&self) -> u64 {
        let is_captured = self.orders.attempt.spec.gpus > 0 && self.orders.attempt.spec.cooperative.is_none();
        is_captured.then(|| self.mailbox.gpu_use()).flatten().map_or(0, |latest| latest.memory_bytes)
    }

    fn may_begin(&self) -> Result<()> {
        if self.must_not_begin() {
            bail!(afloat_snapshot::Error::Interrupted);
        }
        Ok(())
    }

    /// None if the attempt merely did as it was told.
    fn failure(&self, error: &anyhow::Error) -> Option<Failure> {
        use afloat_snapshot::Error;
        let stopped = self.inbox.with(|orders| orders.attempt.directive != Directive::Run);
        let kind = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Classified(kind, _)), _) => *kind,
            (_, Some(Error::Interrupted)) if stopped => return None,
            (_, Some(Error::Interrupted)) => FailureKind::Noticed,
            (_, Some(Error::Damaged(_))) => FailureKind::Damaged,
            (_, Some(Error::Store(_))) => FailureKind::StoreUnavailable,
            (_, Some(Error::TooNew(_))) => FailureKind::Incompatible,
            // Only a refusal by CRIU, or by the GPUs' driver, counts against a checkpoint.
            _ if error.is::<Refusal>() || error.is::<Upset>() => FailureKind::Other,
            _ => FailureKind::Host,
        };
        Some(Failure { kind, cause: describe(error) })
    }
}

impl<'a> Prepared<'a> {
    fn disk_site(&self) -> DiskSite<'a> {
        DiskSite { dir: &self.keeper.mailbox.dir, name: "disk", outer_mounts: &self.keeper.host_mounts }
    }

    fn attach(&self, private: PrivateState) -> Result<Stage<'a>> {
        let keeper = self.keeper;
        keeper.sentinel.watch_disk(&private.disk);
        let sandbox = Sandbox::attach(self.plan, private, self.outside, &keeper.cgroups.job)?;
        Ok(Stage { keeper, sandbox, machine: self.machine.clone(), helpers: Default::default() })
    }

    fn start(self) -> Result<Job<'a>> {
        let keeper = self.keeper;
        let order = &keeper.orders.attempt;
        let make = || {
            let disk = self.disk_site().blank(&keeper.mailbox.cache(), order.spec.whole_disk())?;
            self.attach(PrivateState::create(self.plan, disk, self.plan.numbering(Default::default()), |_| Ok(()))?)
        };
        let stage = make().context("cannot make the job's sandbox")?;
        let sandbox = &stage.sandbox;
        sandbox.furnish(&keeper.mailbox.inputs()?).context("cannot lay out the job's files")?;
        let fetched = sandbox.fetch_inputs(&|| keeper.must_not_begin());
        keeper.may_begin().and(fetched.map_err(classify(FailureKind::Input)))?;
        keeper.run_in_sandbox(Moment::Prolog, sandbox, None)?;
        stage.line_up()?;
        keeper.mailbox.set_shipped(Default::default())?;
        let output = stage.launch()?;
        keeper.journal.record(&Fact::Started)?;
        let origin = Origin {
            engine: Engine::new(self.store, order.id.generation, &order.checkpoint_key),
            files: JobFiles::new(&sandbox.disk, None)?,
            run_time: RunTime::after(0.0),
            checkpoint: None,
        };
        let capture = capture::for_job(&stage)?;
        Job::new(stage, capture, output, origin)
    }
}

impl Stage<'_> {
    fn watch_mounts<T>(&self, request: impl FnOnce() -> T) -> T {
        self.keeper.sentinel.watch(Service::Mounts, request)
    }

    /// Runs the job's command on the files that are there.
    fn launch(&self) -> Result<Output> {
        let (output, pipes) = Output::open(&self.keeper.mailbox, self.keeper.orders.attempt.spec.output_limit)?;
        self.sandbox.runc.start(pipes)?.finish(START_LIMIT, || Ok(()))?;
        output.begin();
        Ok(output)
    }
}

//! The keeper: one process that holds one attempt, from opening its store until nothing of the job is left.

mod capture;
mod checkpoint;
mod cooperation;
mod doors;
mod growth;
mod helpers;
mod hooks;
mod inbox;
mod limits;
mod memory;
mod method;
mod output;
mod pacing;
mod program;
mod restore;
mod running;
mod shell;
mod store;

use std::{sync::Arc, thread, time::Duration};

use afloat_linux::namespace::{Mounts, isolate_mounts};
use afloat_model::protocol::{Begin, Directive, Fact, Failure, FailureKind};
use afloat_snapshot::{
    Engine,
    manifest::{Machine, search},
    read::Snapshot,
    store::Store,
    tree::Tree,
};
use anyhow::{Context, Result, bail};
use nix::sys::{
    prctl,
    resource::{Resource, getrlimit, setrlimit},
    stat::{Mode, umask},
};

use self::{hooks::Moment, inbox::Inbox, output::Output, running::Job, store::OpenStore};
use crate::{
    gpu::Upset,
    machine,
    mailbox::{Cgroups, Journal, Mailbox, Orders},
    sandbox::{Refusal, Sandbox},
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
    hold: Arc<growth::Hold>,
}

/// The store, the sandbox and the machine, ready for the job to begin.
struct Stage<'a> {
    keeper: &'a Keeper,
    store: Arc<dyn Store>,
    sandbox: &'a Sandbox,
    machine: Machine,
    helpers: helpers::Helpers,
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        // A link that cannot be cut goes with the sandbox a moment later.
        let _ = self.sandbox.cut_link();
        self.stop_helpers();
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
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    umask(Mode::from_bits_truncate(0o022));
    if let Some(lease) = orders.host.lease.clone() {
        lease.guard(mailbox.clone(), cgroups.job.clone());
    }
    let keeper = Keeper {
        inbox: Inbox::open(&mailbox, orders.clone())?,
        mailbox,
        orders,
        journal,
        cgroups,
        host_mounts,
        hold: Arc::default(),
    };

    // First, since it may be what mounts the store.
    let result = keeper.run_on_host(Moment::Prolog).map(|()| keeper.hold());

    // Should this fail, the keeper ends without saying "stopped", and the agent takes over the killing.
    keeper.cgroups.kill_job()?;
    // A host that is being reclaimed needs no cleaning, and the job's next one is waiting.
    if result.is_ok() && keeper.inbox.with(|orders| orders.cloud.reclaim_at.is_none()) {
        keeper.run_on_host(Moment::Epilog)?;
    }
    keeper.journal.record(&Fact::Stopped { failure: result.flatten().err().and_then(|error| keeper.failure(&error)) })
}

impl Keeper {
    fn hold(&self) -> Result<()> {
        let order = &self.orders.attempt;
        let (store, sandbox) = thread::scope(|scope| {
            let sandbox = scope.spawn(|| Sandbox::prepare(&self.mailbox, &self.orders, &|| self.must_not_begin()));
            (
                OpenStore::open(&self.mailbox, order),
                sandbox.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        });
        let result = match (&store, &sandbox) {
            (Ok(store), Ok(sandbox)) => self.run(store.store.clone(), sandbox),
            (Err(error), _) => Err(Classified(FailureKind::StoreUnavailable, describe(error)).into()),
            (_, Err(_)) if self.must_not_begin() => self.may_begin(),
            (_, Err(error)) => Err(anyhow::anyhow!("cannot make the job's sandbox: {}", describe(error))),
        };
        // Before its disk and its store are closed.
        self.cgroups.kill_job().and(result)
    }

    fn run(&self, store: Arc<dyn Store>, sandbox: &Sandbox) -> Result<()> {
        let order = &self.orders.attempt;
        let found = order.search_generation.map(|generation| search(&*store, generation, order.newest_checkpoint));
        let (checkpoints, result) = found.transpose()?.unwrap_or_default();
        let stage = Stage {
            keeper: self,
            store,
            sandbox,
            helpers: Default::default(),
            machine: machine::describe(
                &self.orders.host.criu_version,
                order.spec.image_digest.clone(),
                sandbox.gpus.gpus.clone(),
            )?,
        };
        self.journal.record(&Fact::Prepared { checkpoints, result })?;

        let begin = loop {
            self.may_begin()?;
            match self.inbox.with(|orders| orders.attempt.begin) {
                Some(begin) => break begin,
                None => self.inbox.wait(Duration::from_secs(1)),
            }
        };
        match begin {
            Begin::Fresh => stage.start()?.supervise(),
            Begin::Restore { checkpoint, .. } if order.spec.cooperative.is_some() => {
                stage.restart(checkpoint)?.supervise()
            }
            Begin::Restore { checkpoint, eager } => stage.restore(checkpoint, eager)?.supervise(),
            Begin::Deliver { generation } => {
                output::restore_tails(&self.mailbox, &Snapshot::open_result(stage.store.clone(), generation)?)
            }
        }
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

impl<'a> Stage<'a> {
    fn start(self) -> Result<Job<'a>> {
        let (keeper, sandbox) = (self.keeper, self.sandbox);
        let order = &keeper.orders.attempt;
        sandbox.assemble(order, &keeper.cgroups.job)?;
        sandbox.furnish(&keeper.mailbox.inputs()?).context("cannot lay out the job's files")?;
        let fetched = sandbox.fetch_inputs(&|| keeper.must_not_begin());
        keeper.may_begin().and(fetched.map_err(classify(FailureKind::Input)))?;
        keeper.run_in_sandbox(Moment::Prolog, sandbox, None)?;
        self.line_up()?;
        keeper.mailbox.set_shipped(Default::default())?;
        let output = self.launch()?;
        keeper.journal.record(&Fact::Started)?;
        let (engine, tree) = (Engine::new(self.store.clone(), order.id.generation), Tree::new(sandbox.disk.files()));
        let method = method::Method::for_job(&self)?;
        Job::new(self, method, (engine, tree), output, running::RunTime::after(0.0))
    }

    /// Runs the job's command on the files that are there.
    fn launch(&self) -> Result<Output> {
        let (output, pipes) = Output::open(&self.keeper.mailbox, self.keeper.orders.attempt.spec.output_limit)?;
        self.sandbox.runc.start(pipes)?.finish(START_LIMIT, || Ok(()))?;
        output.begin();
        Ok(output)
    }
}

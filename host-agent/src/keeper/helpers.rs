//! A rank's helpers. Each is a container beside it, with its files and its network, which a thread keeps running.

use std::{
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use afloat_linux::{
    cgroup::{Cgroup, KILL_LIMIT},
    files::remove_tree,
    process::wait_until,
};
use afloat_model::{
    protocol::{Fact, HELPER_TRIES},
    spec::{Helper, shell_command},
    units::{MIB, Size},
};
use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use parking_lot::Mutex;

use super::{Keeper, START_LIMIT, describe, hooks::last_of, program::Program};
use crate::{
    mailbox::Journal,
    sandbox::{Bundle, IN_MEMORY, Runc},
};

const MOST_MEMORY: Size = Size(256 * MIB);
const PAUSE: Duration = Duration::from_millis(250);
/// One that has run for this long has not failed in a row.
const STEADY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Helpers(Mutex<Vec<(Arc<Status>, JoinHandle<()>)>>);

#[derive(Default)]
struct Status {
    is_ready: AtomicBool,
    last_failure: OnceLock<String>,
    /// With how long it may take.
    must_stop: OnceLock<Duration>,
}

struct Supervisor {
    helper: Helper,
    bundle: Bundle,
    dir: PathBuf,
    cgroup: Cgroup,
    status: Arc<Status>,
}

struct Container {
    program: Program,
    output: JoinHandle<String>,
    cgroup: Cgroup,
    dir: PathBuf,
}

impl Helpers {
    /// Does nothing once they run.
    pub fn start(&self, keeper: &Keeper, bundle: &Bundle) -> Result<()> {
        let mut running = self.0.lock();
        for helper in keeper.orders.attempt.spec.helpers.iter().skip(running.len()) {
            let (name, status, mut bundle) =
                (format!("helper-{}", helper.name), Arc::<Status>::default(), bundle.clone());
            (bundle.order.spec.memory, bundle.gpu_memory) = (bundle.order.spec.memory.min(MOST_MEMORY), Size(0));
            // With the shells, so that it stands still while the job's files are saved.
            let (dir, cgroup) = (keeper.mailbox.dir.join(IN_MEMORY).join(&name), keeper.cgroups.shells.child(&name));
            let supervisor = Supervisor { helper: helper.clone(), bundle, dir, cgroup, status: status.clone() };
            let journal = keeper.mailbox.open_journal()?;
            running.push((status, thread::spawn(move || supervisor.keep_running(&journal))));
        }
        Ok(())
    }

    /// An error is the last failure of one that has been given up on.
    pub fn are_ready(&self) -> Result<bool, String> {
        self.0.lock().iter().try_fold(true, |all, (status, _)| match status.last_failure.get() {
            Some(cause) => Err(cause.clone()),
            None => Ok(all && status.is_ready.load(Ordering::Relaxed)),
        })
    }

    /// Returns once no process of any is left.
    pub fn stop(&self, grace: Duration) {
        let running = std::mem::take(&mut *self.0.lock());
        for (status, _) in &running {
            status.must_stop.get_or_init(|| grace);
        }
        running.into_iter().for_each(|(_, thread)| drop(thread.join()));
    }
}

impl Supervisor {
    fn must_stop(&self) -> bool {
        self.status.must_stop.get().is_some()
    }

    fn keep_running(&self, journal: &Journal) {
        let mut failures = 0;
        while failures < HELPER_TRIES {
            let started = Instant::now();
            let how = self.run_once().unwrap_or_else(|error| format!("could not be run: {}", describe(&error)));
            let was_steady = self.status.is_ready.swap(false, Ordering::Relaxed) && started.elapsed() > STEADY;
            if self.must_stop() {
                return;
            }
            failures = if was_steady { 1 } else { failures + 1 };
            let (cause, is_last) = (format!("the helper {} {how}", self.helper.name), failures == HELPER_TRIES);
            // Without the journal the keeper fails by itself.
            let _ = journal.record(&Fact::HelperFailed { cause: cause.clone(), is_last });
            is_last.then(|| self.status.last_failure.set(cause));
            thread::sleep(PAUSE);
        }
    }

    /// Says how it has ended. By then nothing of it is left, so that its next run finds its port free.
    fn run_once(&self) -> Result<String> {
        let helper = self.launch("main", &self.helper.command)?;
        let (deadline, has_ended) =
            (Instant::now() + self.helper.ready_timeout.0, || helper.program.exit_code().is_some() || self.must_stop());
        let mut checked = Ok(false);
        while matches!(checked, Ok(false)) && !has_ended() && Instant::now() < deadline {
            // Also gives one that fails at once the time to.
            thread::sleep(PAUSE);
            checked = self.check(deadline, &has_ended);
        }
        self.status.is_ready.store(matches!(checked, Ok(true)) && !has_ended(), Ordering::Relaxed);
        while matches!(checked, Ok(true)) && !has_ended() {
            thread::sleep(PAUSE / 5);
        }
        let how = match helper.program.exit_code() {
            Some(code) => format!("exited with code {code}"),
            None => format!("was not ready within {}", self.helper.ready_timeout),
        };
        let output =
            helper.stop(self.status.must_stop.get().copied().unwrap_or(self.bundle.order.spec.stop_grace.0))?;
        checked.map(|_| {
            if output.is_empty() { format!("{how}, and wrote no error") } else { format!("{how}: \"{output}\"") }
        })
    }

    fn check(&self, deadline: Instant, is_moot: &dyn Fn() -> bool) -> Result<bool> {
        let Some(line) = &self.helper.ready else { return Ok(true) };
        let check = self.launch("check", line)?;
        wait_until(deadline.saturating_duration_since(Instant::now()), || {
            Ok(check.program.exit_code().is_some() || is_moot())
        })?;
        let has_passed = check.program.exit_code() == Some(0);
        check.stop(Duration::ZERO).map(|_| has_passed)
    }

    fn launch(&self, name: &str, line: &str) -> Result<Container> {
        let (dir, cgroup) = (self.dir.join(name), self.cgroup.child(name));
        remove_tree(&dir)?;
        fs::create_dir_all(dir.join(IN_MEMORY))?;
        let mut bundle = Bundle { cgroup: cgroup.clone(), ..self.bundle.clone() };
        bundle.process.command = shell_command(line);
        bundle.write(&dir)?;
        let (runc, (reader, writer)) = (Runc::new(&dir, bundle.process.owner()), io::pipe()?);
        let (writer, output) = (File::from(OwnedFd::from(writer)), thread::spawn(|| last_of(reader)));
        runc.start([writer.try_clone()?, writer])?.finish(START_LIMIT, || Ok(()))?;
        Ok(Container { program: Program::watch(runc.init_pid()?, || {}), output, cgroup, dir })
    }
}

impl Container {
    /// A signal, a kill, and the proof that its cgroup is empty. Returns the end of its output.
    fn stop(self, grace: Duration) -> Result<String> {
        let _ = self.program.pid().map(|init| kill(init, Signal::SIGTERM));
        wait_until(grace, || Ok(self.program.exit_code().is_some()))?;
        self.cgroup.kill(KILL_LIMIT)?;
        self.cgroup.remove().and(remove_tree(&self.dir))?;
        Ok(self.output.join().unwrap_or_default())
    }
}

//! Runs prologs and epilogs, on the host or in the job's sandbox.

use std::{
    fs::{self, Permissions},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use afloat_linux::{process::wait_until, tools};
use afloat_model::{
    hook::{Hooks, executable},
    protocol::{Fact, FailureKind, RELAY},
    spec::DEFAULT_PATH,
    units::Span,
};
use anyhow::{Result, bail};

use super::{Classified, Keeper, describe};
use crate::sandbox::{Sandbox, identity};

/// Of the end of a hook's error output.
const QUOTED_BYTES: usize = 600;
const LOG_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Prolog,
    Epilog,
}

struct Hook<'a> {
    whose: &'static str,
    moment: Moment,
    script: &'a str,
    timeout: Span,
}

impl Moment {
    fn of<'a>(self, whose: &'static str, hooks: &'a Hooks) -> Option<Hook<'a>> {
        let script = if self == Self::Prolog { &hooks.prolog } else { &hooks.epilog };
        Some(Hook { whose, moment: self, script: script.as_ref()?, timeout: hooks.timeout })
    }

    fn name(self) -> &'static str {
        if self == Self::Prolog { "prolog" } else { "epilog" }
    }
}

impl Keeper {
    /// The pool's prolog comes first, and its epilog last.
    pub(super) fn run_on_host(&self, moment: Moment) -> Result<()> {
        let order = &self.orders.attempt;
        let of_pool = order.pool_hooks.as_ref().and_then(|hooks| moment.of("pool", hooks));
        let mut hooks: Vec<Hook<'_>> = of_pool
            .into_iter()
            .chain(moment.of("job", &order.spec.hooks).filter(|_| order.spec.hooks.on_host))
            .collect();
        if moment == Moment::Epilog {
            hooks.reverse();
        }
        for hook in hooks {
            // In the job's group, so that whatever it starts is found. In the host's mounts, so that what it mounts stays.
            self.cgroups.job.create()?;
            let mut command = tools::command("sh")?;
            command.args([
                "-c",
                r#"script=$1; shift; for group; do echo $$ >"$group/cgroup.procs" || exit; done; exec "$script""#,
                "sh",
            ]);
            command.arg(self.write(&hook)?).args(self.cgroups.job.existing_folders()).current_dir("/");
            command.env_clear().env("PATH", DEFAULT_PATH).envs(identity(order));
            // A pool's hooks run for members too, whose variables must not steer a root shell.
            if hook.whose == "job" {
                self.equip(&mut command, moment)?;
            }
            let result = self.host_mounts.run(|| self.supervise_hook(&hook, command));
            self.judge(&hook, result, true)?;
        }
        Ok(())
    }

    /// Gives a job's own hook on the host what the job has: its variables, `afloat` and `float`, and its rights.
    fn equip(&self, command: &mut Command, moment: Moment) -> Result<()> {
        let (order, afloat) = (&self.orders.attempt, tools::sibling("afloat")?);
        command.env("AFLOAT_URL", format!("http://{RELAY}")).env("AFLOAT_TOKEN", self.mailbox.new_hook_token()?);
        command.envs(order.spec.variables(&self.mailbox.secrets()?, identity(order)));
        // The job's own would be for its image.
        command.env("PATH", format!("{}:{DEFAULT_PATH}", afloat.parent().unwrap_or(&afloat).display()));
        if moment == Moment::Epilog {
            // So that it can read all of the job's log.
            let is_sent = || Ok(self.mailbox.shipped()?.is_none_or(|sent| sent.reaches(self.mailbox.spooled())));
            wait_until(LOG_PATIENCE, is_sent)?;
        }
        Ok(())
    }

    pub(super) fn run_in_sandbox(&self, moment: Moment, sandbox: &Sandbox<'_>, exit_code: Option<i32>) -> Result<()> {
        let order = &self.orders.attempt;
        let Some(hook) = moment.of("job", &self.orders.attempt.spec.hooks).filter(|_| !order.spec.hooks.on_host) else {
            return Ok(());
        };
        sandbox.set_script(
            Some(&self.write(&hook)?),
            exit_code.map(|code| ("AFLOAT_EXIT_CODE".into(), code.to_string())),
        )?;
        let result = self.supervise_hook(&hook, sandbox.runc.run_once(moment.name())?);
        self.judge(&hook, result, false)?;
        sandbox.set_script(None, None)
    }

    fn write(&self, hook: &Hook<'_>) -> Result<PathBuf> {
        let path = self.mailbox.dir.join(format!("{}-{}", hook.whose, hook.moment.name()));
        fs::write(&path, executable(hook.script))?;
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        Ok(path)
    }

    /// Leaves no process of it, however it ends.
    fn supervise_hook(&self, hook: &Hook<'_>, mut command: Command) -> Result<()> {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let errors = child.stderr.take().map(|errors| thread::spawn(|| last_of(errors)));
        let is_moot = || hook.moment == Moment::Prolog && self.must_not_begin();
        let in_time = wait_until(hook.timeout.0, || Ok(child.try_wait()?.is_some() || is_moot()));
        let status = child.try_wait()?;
        self.kill_job()?;
        let _ = child.kill().and_then(|()| child.wait());
        // Something that it has moved out of the group may still hold the pipe.
        wait_until(Duration::from_secs(1), || Ok(errors.as_ref().is_none_or(|reader| reader.is_finished())))?;
        let errors =
            errors.filter(|reader| reader.is_finished()).and_then(|reader| reader.join().ok()).unwrap_or_default();
        let quote = if errors.is_empty() { ", and wrote no error".to_owned() } else { format!(": \"{errors}\"") };
        match status {
            Some(status) if status.success() => Ok(()),
            None if in_time? => bail!(afloat_snapshot::Error::Interrupted),
            None => bail!("did not end within {}{quote}", hook.timeout),
            Some(status) => {
                bail!("{}{quote}", status.code().map_or("was killed".into(), |code| format!("exited with code {code}")))
            }
        }
    }

    /// A prolog's failure ends the attempt, and an epilog's is only told of.
    fn judge(&self, hook: &Hook<'_>, result: Result<()>, on_host: bool) -> Result<()> {
        let error = match result {
            Err(error) if !error.is::<afloat_snapshot::Error>() => error,
            other => return other,
        };
        let cause = format!("the {}'s {} {}", hook.whose, hook.moment.name(), describe(&error));
        match hook.moment {
            Moment::Prolog => {
                bail!(Classified(if on_host { FailureKind::PrologOnHost } else { FailureKind::PrologInSandbox }, cause))
            }
            Moment::Epilog => self.journal.record(&Fact::EpilogFailed { cause, on_host }),
        }
    }
}

pub(super) fn last_of(mut output: impl Read) -> String {
    let (mut last, mut piece) = (Vec::new(), [0; 8192]);
    while let Ok(len @ 1..) = output.read(&mut piece) {
        last.extend_from_slice(&piece[..len]);
        last.drain(..last.len().saturating_sub(QUOTED_BYTES));
    }
    String::from_utf8_lossy(&last).trim().to_owned()
}

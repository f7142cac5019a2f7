//! Starts, dumps and restores the container.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use afloat_criu::{
    Refusal,
    handshake::{ACTION_PROGRAM, Handshake, Stage},
    page_stream::Dump,
};
use afloat_linux::{
    cgroup::Cgroup,
    files::{if_found, remove_tree},
    process::wait_until,
    sys::pass_on,
    tools,
};
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;

use crate::mailbox::CRIU_LOG;

pub const CRIU_CONFIG: &str = "criu.conf";
const CONTAINER: &str = "job";

/// Those for which runc has no flag. Plugins are looked for where there are none: that for CUDA would repeat our calls.
const CRIU_OPTIONS: &str = "\
link-remap
ghost-limit 8192G
manage-cgroups=ignore
libdir .
";

#[derive(Clone, Copy, PartialEq)]
pub enum Loading {
    Eager,
    /// A pager listens in CRIU's working folder.
    Lazy,
}

pub struct Runc {
    dir: PathBuf,
    /// The job's user and group.
    owner: (u32, u32),
}

/// A run of runc in the background.
pub struct Invocation {
    child: Child,
    log: PathBuf,
    criu_log: PathBuf,
    /// For a dump or a restore.
    handshake: Option<Handshake>,
}

/// CRIU reads each process's resource limits, and in some containers and sandboxes even root lacks the right to.
pub fn may_read_any_limits() -> bool {
    rustix::thread::capability_is_in_bounding_set(rustix::thread::CapabilitySet::SYS_RESOURCE).unwrap_or(true)
}

impl Runc {
    pub fn new(dir: &Path, owner: (u32, u32)) -> Self {
        Self { dir: dir.to_owned(), owner }
    }

    pub fn images(&self) -> PathBuf {
        self.dir.join("images")
    }

    /// CRIU's working folder.
    pub fn work(&self) -> PathBuf {
        self.dir.join("criu")
    }

    /// Empties both folders, for a dump or a restore.
    pub fn clear(&self) -> Result<()> {
        [self.images(), self.work()]
            .iter()
            .try_for_each(|folder| remove_tree(folder).and_then(|()| Ok(fs::create_dir(folder)?)))
    }

    /// Frees the name of a container that has ended.
    pub fn forget(&self) -> Result<()> {
        remove_tree(&self.dir.join(super::IN_MEMORY).join("runc"))
    }

    fn command(&self, verb: &str) -> Result<Command> {
        let mut runc = tools::command("runc")?;
        if verb == "checkpoint" && self.must_pose_as_owner() {
            // Those of one's own real user can always be read. The effective user stays root.
            runc = tools::command("setpriv")?;
            let (user, group) = self.owner;
            runc.args([format!("--ruid={user}"), format!("--rgid={group}"), "--keep-groups".into()])
                .arg(tools::find("runc")?);
        }
        runc.arg("--root")
            .arg(self.dir.join(super::IN_MEMORY).join("runc"))
            .arg("--log")
            .arg(self.dir.join("runc.log"))
            .args(["--log-format", "json", verb]);
        // It lives too briefly to gain from more threads, or from collecting garbage.
        runc.env("GOMAXPROCS", "1").env("GOGC", "off");
        runc.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir(&self.dir);
        Ok(runc)
    }

    fn must_pose_as_owner(&self) -> bool {
        self.owner != (0, 0) && !may_read_any_limits()
    }

    fn criu_command(&self, verb: &str, options: &str) -> Result<Command> {
        // nftables refuses to work for a process whose real user is not its effective one.
        let lock = if self.must_pose_as_owner() { "skip" } else { "nftables" };
        fs::write(
            self.dir.join(CRIU_CONFIG),
            format!("{CRIU_OPTIONS}action-script ./{ACTION_PROGRAM}\nnetwork-lock {lock}\n{options}"),
        )?;
        let mut runc = self.command(verb)?;
        runc.arg("--image-path").arg(self.images()).arg("--work-path").arg(self.work());
        runc.args(["--tcp-established", "--file-locks", "--ext-unix-sk"]);
        Ok(runc)
    }

    fn spawn(&self, mut runc: Command, criu_log: &str) -> Result<Invocation> {
        let log = self.dir.join("runc.log");
        if_found(fs::remove_file(&log))?;
        let child = runc.arg(CONTAINER).spawn().context("cannot start runc")?;
        Ok(Invocation { child, log, criu_log: self.work().join(criu_log), handshake: None })
    }

    fn launch(&self, mut runc: Command, [stdout, stderr]: [File; 2]) -> Result<Invocation> {
        runc.args(["--detach", "--pid-file"]).arg(self.dir.join("pid")).stdout(stdout).stderr(stderr);
        self.spawn(runc, "restore.log")
    }

    pub fn start(&self, output: [File; 2]) -> Result<Invocation> {
        self.start_with_input(File::options().read(true).write(true).open("/dev/null")?, output)
    }

    pub fn start_with_input(&self, input: File, output: [File; 2]) -> Result<Invocation> {
        let mut runc = self.command("run")?;
        runc.arg("--no-new-keyring").stdin(input);
        self.launch(runc, output)
    }

    /// runc sends the terminal's other end to that socket.
    pub fn start_on_terminal(&self, socket: &str) -> Result<Invocation> {
        let mut runc = self.command("run")?;
        runc.args(["--no-new-keyring", "--console-socket", socket, "--detach", "--pid-file", "pid"]);
        self.spawn(runc, "restore.log")
    }

    /// Runs the container in the foreground, and exits with its code.
    pub fn run_once(&self, name: &str) -> Result<Command> {
        let mut runc = self.command("run")?;
        runc.args(["--no-new-keyring", name]);
        Ok(runc)
    }

    fn in_step(&self, stop_at: Stage, start: impl FnOnce() -> Result<Invocation>) -> Result<Invocation> {
        let handshake = Handshake::listen(&self.work(), &tools::sibling("host-agent")?, stop_at)?;
        let mut invocation = start()?;
        invocation.handshake = Some(handshake);
        Ok(invocation)
    }

    /// `inherited` has the files that CRIU is to take as they are, by their names in its images.
    pub fn restore(
        &self,
        output: [File; 2],
        loading: Loading,
        inherited: HashMap<String, OwnedFd>,
        stop_at: Stage,
    ) -> Result<Invocation> {
        let options: String =
            inherited.iter().map(|(name, file)| format!("inherit-fd fd[{}]:{name}\n", file.as_raw_fd())).collect();
        let mut runc = self.criu_command("restore", &options)?;
        runc.args((loading == Loading::Lazy).then_some("--lazy-pages"));
        if !inherited.is_empty() {
            pass_on(&mut runc, inherited.into_values().collect());
        }
        self.in_step(stop_at, || self.launch(runc, output))
    }

    /// The job must be frozen, and CRIU leaves it so. It drops the connections that wait to be accepted.
    pub fn dump(&self, job: &Cgroup) -> Result<Invocation> {
        // In the hybrid layout, runc would name v1's freezer.
        let options = format!("skip-in-flight\nfreeze-cgroup \"{}\"\n", job.v2_folder().display());
        let mut runc = self.criu_command("checkpoint", &options)?;
        runc.arg("--leave-running");
        // CRIU reads the id of a timer's main thread before it has set it, and gives up if that memory is zero.
        runc.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.perturb=126");
        self.in_step(Stage::PostDump, || self.spawn(runc, "dump.log"))
    }

    /// The container's first process, which has become the caller's child.
    pub fn init_pid(&self) -> Result<Pid> {
        Ok(Pid::from_raw(fs::read_to_string(self.dir.join("pid"))?.trim().parse()?))
    }
}

impl Invocation {
    pub fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Whether CRIU has done its work and waits, which it then does until [`Invocation::finish`].
    pub fn is_waiting(&mut self) -> bool {
        self.handshake.as_mut().is_some_and(Handshake::is_waiting)
    }

    /// Has a CRIU that waits undo its work, and waits until it has.
    pub fn abort(mut self, limit: Duration) -> Result<()> {
        if let Some(handshake) = &mut self.handshake {
            handshake.abort();
        }
        ensure!(wait_until(limit, || Ok(self.has_exited()))?, "runc did not finish within {limit:?}");
        Ok(())
    }

    /// The end of every log of a failure, and of the first success of each kind.
    fn keep_criu_log(&self, has_failed: bool) {
        let (Ok(log), Some(name)) = (fs::read(&self.criu_log), self.criu_log.file_name()) else { return };
        let is_first = File::create_new(self.log.with_file_name(name).with_extension("seen")).is_ok();
        let most = if has_failed { 32 << 10 } else { 4 << 10 };
        let heading = format!("--- {}, {}\n", name.display(), chrono::Utc::now());
        let kept = File::options().create(true).append(true).open(self.log.with_file_name(CRIU_LOG));
        if let (Ok(mut kept), true) = (kept, has_failed || is_first) {
            // Evidence is not worth failing for.
            let _ = kept.write_all(&[heading.as_bytes(), &log[log.len().saturating_sub(most)..]].concat());
        }
    }

    /// Waits for runc, unless `carry_on` fails first. A failure quotes CRIU's cause where there is one, or else runc's.
    pub fn finish(mut self, limit: Duration, carry_on: impl Fn() -> Result<()>) -> Result<()> {
        if let Some(handshake) = &mut self.handshake {
            handshake.go_on();
        }
        let exited = wait_until(limit, || carry_on().map(|()| self.has_exited()));
        ensure!(exited?, "runc did not finish within {limit:?}");
        let status = self.child.wait()?;
        self.keep_criu_log(!status.success());
        if status.success() {
            return Ok(());
        }
        carry_on()?;
        if let Some(refusal) = Refusal::in_log(&String::from_utf8_lossy(&fs::read(&self.criu_log).unwrap_or_default()))
        {
            bail!(refusal);
        }
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let last = log.lines().next_back().and_then(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        match last.as_ref().and_then(|entry| entry["msg"].as_str()) {
            Some(message) => bail!("runc says: {message}"),
            None => bail!("runc ended with {status}"),
        }
    }
}

impl Dump for Invocation {
    fn has_ended(&mut self) -> bool {
        self.is_waiting() || self.has_exited()
    }
}

impl Drop for Invocation {
    /// A runc that was given up on must not go on to start the job.
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

//! One `opcenter local`, in a folder of its own.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output},
};

use afloat_cloud_local::Layout;
use afloat_linux::{
    namespace::Network,
    process::{detach, nft},
};
use afloat_model::{
    checkpoint::CheckpointKey,
    ids::HostId,
    local::{LocalInstance, LocalResources},
    protocol::BootConfig,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, User},
};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::{
    JobHandle, StandInDriver, eventually, job_file, leaks, minio, postgres, processes, program, scratch_dir, until,
};

pub struct Deployment {
    scratch: TempDir,
    pub dir: PathBuf,
    /// Where the programs are, if they are not this build's.
    programs: Option<PathBuf>,
    tools: Option<OsString>,
    nvidia_root: Option<PathBuf>,
    opcenter: parking_lot::Mutex<Option<Child>>,
    /// As `DIR/env` has it.
    pub env: HashMap<String, String>,
    jobs: parking_lot::Mutex<Vec<String>>,
}

impl Deployment {
    pub fn start() -> Self {
        Self::with_config("{}")
    }

    pub fn with_config(yaml: &str) -> Self {
        Self::served_elsewhere(scratch_dir()).with_empty_database().begin(yaml)
    }

    pub fn in_folder(scratch: TempDir, name: &str, config: &str) -> Self {
        let mut deployment = Self::served_elsewhere(scratch);
        deployment.dir.set_file_name(name);
        deployment.begin(config)
    }

    pub fn installed(programs: &Path, tools: Option<&Path>) -> Self {
        let mut deployment = Self::served_elsewhere(scratch_dir());
        deployment.programs = Some(programs.into());
        deployment.tools = tools.map(Into::into).or(deployment.tools.take());
        deployment.begin("{}")
    }

    pub fn with_gpus(driver: &StandInDriver, config: &str) -> Self {
        let mut deployment = Self::served_elsewhere(scratch_dir());
        deployment.nvidia_root = Some(driver.root().into());
        deployment.with_empty_database().begin(config)
    }

    /// Spares opcenter its `initdb`.
    fn with_empty_database(self) -> Self {
        let folder = self.dir.join("postgres");
        let owner = User::from_name("postgres").ok().flatten().unwrap_or_else(postgres::nobody);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).expect("the scratch folder is writable");
        postgres::copy_empty_database(&folder.join("data"), &owner).expect("Postgres makes its folder");
        self
    }

    fn begin(mut self, config: &str) -> Self {
        fs::write(self.scratch().join("config.yaml"), config).expect("the scratch folder is writable");
        self.env = self.launch();
        self
    }

    fn program(&self, name: &str) -> Command {
        let mut command =
            Command::new(self.programs.as_ref().map_or_else(|| program(name), |folder| folder.join(name)));
        command.env_clear().current_dir(self.scratch());
        command
    }

    /// Only the command line, for an opcenter that someone else runs. They fill in `env`.
    pub fn served_elsewhere(scratch: TempDir) -> Self {
        let (dir, env) = (scratch.path().join("state"), HashMap::new());
        let (programs, tools) = (None, std::env::var_os("AFLOAT_TOOLS"));
        Self {
            scratch,
            dir,
            programs,
            tools,
            nvidia_root: None,
            env,
            opcenter: Default::default(),
            jobs: Default::default(),
        }
    }

    /// The address of `opcenter local`'s own Postgres.
    pub fn database_url(&self) -> String {
        format!("postgres://afloat@localhost/postgres?host={}", self.dir.join("postgres").display())
    }

    /// The one value that a query of that database gives.
    pub fn query(&self, sql: &str) -> String {
        let psql = afloat_linux::tools::postgres_folder(None).expect("set-up installs Postgres").join("psql");
        let answer = afloat_linux::process::run(Command::new(psql).args(["-XAtc", sql, &self.database_url()]));
        answer.expect("the query is sound").trim().to_owned()
    }

    pub fn checkpoint_key(&self, job: &JobHandle<'_>) -> CheckpointKey {
        let key =
            self.query(&format!("select checkpoint_key(checkpoint_seed, id || '-0') from job where id = '{}'", job.id));
        serde_json::from_value(key.into()).expect("the job has a key")
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    fn launch(&self) -> HashMap<String, String> {
        let (env, log) = (self.dir.join("env"), self.scratch().join("opcenter.log"));
        let _ = fs::remove_file(&env);
        let mut command = self.program("opcenter");
        command.args(["local", "--dir"]).arg(&self.dir).arg("--config").arg(self.scratch().join("config.yaml"));
        command.envs(minio::AWS_ENV).envs(self.tools.as_ref().map(|tools| ("AFLOAT_TOOLS", tools)));
        command.envs(self.nvidia_root.as_ref().map(|root| (afloat_linux::nvidia::ROOT_VARIABLE, root)));
        let mut opcenter = self.opcenter.lock();
        let child =
            opcenter.insert(detach(&mut command, &log).and_then(|it| Ok(it.spawn()?)).expect("opcenter starts"));
        let text = eventually("opcenter to be ready", || {
            assert!(
                matches!(child.try_wait(), Ok(None)),
                "opcenter has exited: {}",
                fs::read_to_string(&log).unwrap_or_default()
            );
            fs::read_to_string(&env).ok()
        });
        let pairs = text.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Starts it again with the same command.
    pub fn restart(&self) {
        assert_eq!(self.launch(), self.env, "the address and the token survive a restart");
    }

    /// Signals opcenter, and waits until it has exited. Returns whether it did so with success.
    pub fn signal(&self, signal: Signal) -> bool {
        let Some(mut child) = self.opcenter.lock().take() else { return false };
        let _ = kill(Pid::from_raw(child.id() as i32), signal);
        child.wait().is_ok_and(|status| status.success())
    }

    pub fn crash_and_restart(&self) {
        self.signal(Signal::SIGKILL);
        self.restart();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut afloat = self.program("afloat");
        afloat.envs(&self.env).args(args);
        afloat
    }

    /// Without the address and the token, and with the scratch folder for its home.
    pub fn float(&self) -> Command {
        let mut float = self.program("float");
        float.env("HOME", self.scratch());
        float
    }

    pub fn try_afloat(&self, args: &[&str]) -> Output {
        self.command(args).output().expect("afloat starts")
    }

    /// The arguments are separated by spaces.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.afloat(&line.split(' ').collect::<Vec<_>>()).trim_end().to_owned()
    }

    #[track_caller]
    pub fn afloat(&self, args: &[&str]) -> String {
        let output = self.try_afloat(args);
        assert!(output.status.success(), "afloat {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// What it says on stderr as it fails.
    #[track_caller]
    pub fn refusal(&self, args: &[&str]) -> String {
        let output = self.try_afloat(args);
        assert!(!output.status.success(), "afloat {args:?} succeeded");
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self, args: &[&str]) -> T {
        serde_json::from_str(&self.afloat(&[args, &["--json"]].concat())).expect("the output has its documented form")
    }

    /// Changes the local cloud's settings, written as `name=value name=value`.
    pub fn set(&self, settings: &str) {
        self.afloat(&["local", "settings"].into_iter().chain(settings.split(' ')).collect::<Vec<_>>());
    }

    pub fn set_secret(&self, name: &str, value: &str) {
        self.afloat(&["secret", "set", name, "--file", self.file("secret", value)]);
    }

    pub fn resources(&self) -> LocalResources {
        self.json(&["local", "resources"])
    }

    #[track_caller]
    pub fn submit(&self, options: &[&str], command: &[&str]) -> JobHandle<'_> {
        let id = self.afloat(&[&["submit"], options, &["--"], command].concat()).trim_end().to_owned();
        self.job(id)
    }

    pub fn job(&self, id: String) -> JobHandle<'_> {
        self.jobs.lock().push(id.clone());
        JobHandle { deployment: self, id }
    }

    /// Writes a file for the command line to read, and returns its name.
    pub fn file<'a>(&self, name: &'a str, content: impl AsRef<[u8]>) -> &'a str {
        fs::write(self.scratch().join(name), content).expect("the scratch folder is writable");
        name
    }

    /// Sends one of `tests/jobs` along with the command.
    #[track_caller]
    pub fn submit_file(&self, name: &str, options: &[&str], command: &[&str]) -> JobHandle<'_> {
        self.submit(&[&["--file", &job_file(name)], options].concat(), command)
    }

    /// Sends all files of a folder of `tests/jobs`.
    #[track_caller]
    pub fn submit_folder(&self, name: &str, options: &[&str], command: &[&str]) -> JobHandle<'_> {
        let paths = fs::read_dir(job_file(name)).expect("the folder exists").flatten().map(|entry| entry.path());
        let files: Vec<String> =
            paths.filter(|path| path.is_file()).map(|path| format!("--file={}", path.display())).collect();
        let files: Vec<&str> = files.iter().map(String::as_str).collect();
        self.submit(&[&files, options].concat(), command)
    }

    pub fn cloud(&self) -> Layout {
        Layout::create(&self.dir.join("cloud")).expect("the cloud's folder exists")
    }

    /// The processes on this deployment's instances whose command lines begin so.
    pub fn processes(&self, matches: impl Fn(&str) -> bool) -> Vec<Pid> {
        let mut pids = self.cloud().cgroup.processes();
        pids.retain(|pid| matches(&processes::read(*pid, "cmdline")));
        pids
    }

    pub fn agents(&self) -> Vec<Pid> {
        self.processes(|command| command.contains("host-agent run"))
    }

    pub fn keepers(&self) -> Vec<Pid> {
        self.processes(|command| command.starts_with("afloat-keeper"))
    }

    pub fn cloud_process(&self) -> Option<Pid> {
        processes::naming(&self.dir).into_iter().find(|pid| processes::read(*pid, "cmdline").contains(" local-cloud "))
    }

    /// The agent's state on an instance.
    pub fn instance_folder(&self, instance: &LocalInstance) -> PathBuf {
        self.cloud().instances().join(&instance.id)
    }

    pub fn instance_of(&self, host: &HostId) -> LocalInstance {
        let is_up = |it: &LocalInstance| it.host_id == *host && it.pid.is_some();
        eventually("the instance to be up", || self.resources().instances.into_iter().find(is_up))
    }

    /// Drops what passes between an instance and opcenter, or stops doing so. It fails if the instance has gone.
    pub fn partition(&self, instance: &LocalInstance, is_cut: bool) -> anyhow::Result<()> {
        let boot: BootConfig = serde_json::from_slice(&fs::read(self.instance_folder(instance).join("boot.json"))?)?;
        let port = boot.opcenter_url.rsplit(':').next().unwrap_or_default();
        let rules = format!("type filter hook input priority 0; tcp dport {port} drop; tcp sport {port} drop;");
        let table = format!("table inet cut {{ chain input {{ {rules} }}; }}\n");
        let script = if is_cut { table } else { table + "delete table inet cut\n" };
        let pid = instance.pid.ok_or(anyhow::anyhow!("the instance has not booted"))?;
        Network::of_process(pid)?.run(|| nft(&script))
    }

    /// Checks that the jobs, which must all be final, have left nothing.
    pub fn assert_released(&self) {
        until("every instance and volume to be released", || self.resources() == LocalResources::default());
        leaks::assert_none(|| leaks::of_jobs(self));
    }

    /// Checks that the jobs have left nothing, and then that stopping leaves nothing either.
    pub fn finish(self) {
        self.assert_released();
        assert!(self.signal(Signal::SIGTERM), "opcenter stops cleanly");
        leaks::assert_none(|| leaks::after_stop(&self));
    }

    fn print_evidence(&self) {
        for job in self.jobs.lock().iter().rev().take(5) {
            let events = self.try_afloat(&["events", job]);
            eprintln!("--- events of {job}\n{}", last_lines(&String::from_utf8_lossy(&events.stdout), 120));
            if !events.status.success() {
                break;
            }
        }
        let consoles =
            fs::read_dir(self.dir.join("cloud/logs")).into_iter().flatten().flatten().map(|entry| entry.path());
        for log in [self.scratch().join("opcenter.log"), self.dir.join("cloud/cloud.log")].into_iter().chain(consoles) {
            eprintln!("--- {}\n{}", log.display(), last_lines(&fs::read_to_string(&log).unwrap_or_default(), 25));
        }
    }
}

fn last_lines(text: &str, most: usize) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(most)..].join("\n")
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_evidence();
        }
        // Whatever state a failed test left it in: SIGTERM has the cloud cut its instances' power, and Postgres exit.
        self.signal(Signal::SIGKILL);
        let left = || processes::naming(&self.dir);
        for pid in left() {
            let _ = kill(pid, Signal::SIGTERM);
        }
        let _ = afloat_linux::process::wait_until(std::time::Duration::from_secs(60), || Ok(left().is_empty()));
    }
}

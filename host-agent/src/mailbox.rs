//! The folder through which the agent and one keeper talk. All of it is files, so either side can look again at any time.

use std::{
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    os::unix::{
        net::{UnixDatagram, UnixListener, UnixStream},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use afloat_linux::{
    cgroup::{Cgroup, KILL_LIMIT},
    files::{SocketFolder, if_found, read_json, remove_tree, try_lock, write_json},
    tools,
};
use afloat_model::{
    checkpoint::{OutputPosition, Stream},
    gpu::GpuUse,
    protocol::{AttemptId, AttemptOrder, CloudSignals, Fact, Failure, StoreKeys},
    spec::InputFile,
};
use anyhow::{Context, Result};
use nix::fcntl::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};

pub const KEEPER_LOG: &str = "keeper.log";
pub const CRIU_LOG: &str = "criu.log";
const DOOR: &str = "door";
const JOURNAL_HEADROOM: i64 = 16 << 10;
const BELL: &str = "bell";

/// Each value by its name.
pub type Secrets = std::collections::BTreeMap<String, String>;

/// All that a keeper knows of the world.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub attempt: AttemptOrder,
    pub cloud: CloudSignals,
    pub host: HostSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostSettings {
    pub cgroup: String,
    pub hidden_paths: Vec<PathBuf>,
    pub restore_gate: Option<SocketAddr>,
    pub criu_version: String,
    /// Whether jobs get `afloat` and `float`. Those of a self-test have no opcenter to ask.
    pub has_tools: bool,
    pub gpus: crate::gpu::inventory::Inventory,
    /// On a joined machine.
    pub lease: Option<crate::lease::Lease>,
}

/// The keeper and its helpers are apart from the job, so that the job's limits never hit them.
pub struct Cgroups {
    pub attempt: Cgroup,
    pub keeper: Cgroup,
    pub job: Cgroup,
    /// It exists once there has been one.
    pub shells: Cgroup,
    /// It exists while a trial restore does.
    pub trial: Cgroup,
}

impl Cgroups {
    /// The job goes first: without its pager it would read zeros for the pages that are still to load.
    pub fn destroy(&self) -> Result<()> {
        // One that waits for a mount's daemon dies only after that, and has SIGKILL pending until then.
        let _ = self.job.kill(Duration::from_secs(5));
        self.attempt.kill(KILL_LIMIT)?;
        // A runc that was starting the job may have got further in the meantime, and was caught by the second kill.
        self.attempt.remove()?;
        // Each removal takes the kernel a while.
        std::thread::spawn(afloat_linux::loop_device::remove_unused);
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Mailbox {
    pub dir: PathBuf,
}

impl Mailbox {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn of(attempts: &Path, id: &AttemptId) -> Self {
        Self::at(attempts.join(format!("{}.{}", id.task_id, id.generation)))
    }

    pub fn name(&self) -> String {
        self.dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn cgroups(&self, host: &HostSettings) -> Cgroups {
        let attempt = Cgroup::new(&host.cgroup).child(&self.name());
        Cgroups {
            keeper: attempt.child("keeper"),
            job: attempt.child("job"),
            shells: attempt.child("shells"),
            trial: attempt.child("trial"),
            attempt,
        }
    }

    pub fn orders(&self) -> Result<Orders> {
        read_json(&self.dir.join("orders.json"))?.context("there are no orders")
    }

    pub fn send_orders(&self, orders: &Orders) -> Result<()> {
        fs::create_dir_all(&self.dir)?;
        write_json(&self.dir.join("orders.json"), orders)?;
        ring(&self.dir, b"!");
        Ok(())
    }

    /// The orders go first, so that a half-removed mailbox is never adopted as an attempt yet to begin.
    pub fn remove(&self) -> Result<()> {
        if_found(fs::remove_file(self.dir.join("orders.json")))?;
        remove_tree(&self.dir)
    }

    pub fn inputs(&self) -> Result<Vec<InputFile>> {
        Ok(read_json(&self.dir.join("inputs.json"))?.unwrap_or_default())
    }

    pub fn send_inputs(&self, files: &[InputFile]) -> Result<()> {
        fs::create_dir_all(&self.dir)?;
        write_json(&self.dir.join("inputs.json"), &files)
    }

    pub fn secrets(&self) -> Result<Secrets> {
        Ok(read_json(&self.dir.join("secrets.json"))?.unwrap_or_default())
    }

    pub fn send_secrets(&self, secrets: &Secrets) -> Result<()> {
        fs::create_dir_all(&self.dir)?;
        write_json(&self.dir.join("secrets.json"), secrets)
    }

    /// It stands for the task at the relay, for as long as the attempt is here.
    pub fn new_hook_token(&self) -> Result<String> {
        let token = hex::encode(rand::random::<[u8; 24]>());
        write_json(&self.dir.join("hook-token.json"), &token).map(|()| token)
    }

    pub fn has_hook_token(&self, token: &str) -> bool {
        read_json::<String>(&self.dir.join("hook-token.json")).is_ok_and(|own| own.as_deref() == Some(token))
    }

    pub fn gpu_use(&self) -> Option<GpuUse> {
        read_json(&self.dir.join("gpu-use.json")).ok()?
    }

    pub fn set_gpu_use(&self, latest: GpuUse) -> Result<()> {
        write_json(&self.dir.join("gpu-use.json"), &latest)
    }

    /// For what all of the host's attempts share.
    pub fn cache(&self) -> PathBuf {
        self.dir.with_file_name("cache")
    }

    pub fn listen_at_door(&self) -> Result<UnixListener> {
        Ok(UnixListener::bind(SocketFolder::open(&self.dir)?.vacate(DOOR)?)?)
    }

    pub fn knock(&self) -> Result<UnixStream> {
        Ok(UnixStream::connect(SocketFolder::open(&self.dir)?.path().join(DOOR))?)
    }

    /// The watchdog has stopped the attempt.
    pub fn mark_fenced(&self) {
        // Without the mark, the attempt counts as failed. It is stopped either way.
        let _ = fs::write(self.dir.join("fenced"), "");
    }

    pub fn is_fenced(&self) -> bool {
        self.dir.join("fenced").exists()
    }

    /// It exists only if opcenter gives out keys for the store.
    pub fn store_keys(&self) -> PathBuf {
        self.dir.join("store-keys.json")
    }

    pub fn send_store_keys(&self, keys: &StoreKeys) -> Result<()> {
        fs::create_dir_all(&self.dir)?;
        write_json(&self.store_keys(), keys)
    }

    /// Some while no keeper runs. Passing it to [`Mailbox::keeper_command`] leaves no moment in which none holds it.
    pub fn vacancy(&self) -> Result<Option<File>> {
        try_lock(&self.dir.join("keeper.lock"))
    }

    pub fn keeper_command(&self, vacancy: File) -> Result<Command> {
        let mut keeper = Command::new(tools::sibling("host-agent")?);
        keeper.arg0("afloat-keeper").arg("keep").arg(&self.dir).stdin(vacancy).process_group(0);
        Ok(keeper)
    }

    /// A keeper calls this before it does anything else, so an attempt without a journal has never begun.
    pub fn open_journal(&self) -> Result<Journal> {
        let file = File::options().create(true).append(true).open(self.dir.join("journal"))?;
        Ok(Journal { file, dir: self.dir.clone(), secrets: self.secrets()? })
    }

    /// None if no keeper has begun. A line that is still being written is left for next time.
    pub fn facts(&self) -> Result<Option<Vec<Fact>>> {
        let text = if_found(fs::read(self.dir.join("journal")))?;
        let lines = |text: Vec<u8>| {
            text.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
        };
        Ok(text.map(lines))
    }

    /// Sparse, so that a byte's offset in it is its offset in the job's whole output.
    pub fn spool(&self, stream: Stream) -> PathBuf {
        self.dir.join(stream.as_str())
    }

    pub fn spooled(&self) -> OutputPosition {
        let len = |stream| fs::metadata(self.spool(stream)).map_or(0, |metadata| metadata.len());
        OutputPosition { stdout: len(Stream::Stdout), stderr: len(Stream::Stderr) }
    }

    /// How much output opcenter has. The keeper writes it once, when the spools are ready, and the agent from then on.
    pub fn shipped(&self) -> Result<Option<OutputPosition>> {
        read_json(&self.dir.join("shipped.json"))
    }

    pub fn set_shipped(&self, position: OutputPosition) -> Result<()> {
        write_json(&self.dir.join("shipped.json"), &position)
    }
}

pub struct Journal {
    file: File,
    dir: PathBuf,
    secrets: Secrets,
}

impl Journal {
    /// Hooks and tools are quoted in facts, and may have printed a secret or a part of one.
    fn without_secrets(&self, mut fact: Fact) -> Fact {
        if let Fact::Warning { message: text }
        | Fact::CheckpointFailed { cause: text, .. }
        | Fact::Uncapturable { cause: text }
        | Fact::Tried { failure: Some(text), .. }
        | Fact::HelperFailed { cause: text, .. }
        | Fact::EpilogFailed { cause: text, .. }
        | Fact::Stopped { failure: Some(Failure { cause: text, .. }) } = &mut fact
        {
            let parts =
                self.secrets.values().flat_map(|secret| [secret.trim()].into_iter().chain(secret.split([':', '\n'])));
            for part in parts.filter(|part| part.len() >= 4) {
                *text = text.replace(part, "[removed]");
            }
        }
        fact
    }

    pub fn record(&self, fact: &Fact) -> Result<()> {
        let fact = &self.without_secrets(fact.clone());
        // Beginning with a line end sets this apart from whatever a killed writer left unfinished.
        (&self.file)
            .write_all(format!("\n{}\n", serde_json::to_string(fact)?).as_bytes())
            .context("cannot write the journal")?;
        // So that it can still say that the host is full.
        let end = self.file.metadata()?.len() as i64;
        let _ = fallocate(&self.file, FallocateFlags::FALLOC_FL_KEEP_SIZE, end, JOURNAL_HEADROOM);
        tracing::info!("{fact:?}");
        ring_agent(&self.dir);
        Ok(())
    }
}

/// Names the mailbox, so that the agent need not look at all of them.
pub fn ring_agent(mailbox: &Path) {
    ring(mailbox.parent().unwrap_or(mailbox), mailbox.file_name().unwrap_or_default().as_encoded_bytes());
}

/// Tells whoever listens in the folder to look again. They also look by themselves, so a lost ring costs only time.
fn ring(folder: &Path, message: &[u8]) {
    let send = || -> Result<usize> {
        let (socket, folder) = (UnixDatagram::unbound()?, SocketFolder::open(folder)?);
        socket.set_nonblocking(true)?;
        Ok(socket.send_to(message, folder.path().join(BELL))?)
    };
    let _ = send();
}

pub fn listen(folder: &Path) -> Result<UnixDatagram> {
    let folder = SocketFolder::open(folder)?;
    Ok(UnixDatagram::bind(folder.vacate(BELL)?)?)
}

//! `host-agent join`: a user's own machine as a host.

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
    time::Duration,
};

use afloat_client::AgentClient;
use afloat_linux::{
    cgroup::{Cgroup, KILL_LIMIT},
    files::{if_found, lock_soon, read_json, remove_tree, replace_durably},
    logging::Logging,
};
use afloat_model::{
    gpu::Gpu,
    placement::Resources,
    protocol::{Admittance, BootConfig, JoinRequest},
    units::{GIB, Size, Span, TIB},
};
use anyhow::{Context, Result, ensure};
use backon::{ConstantBuilder, Retryable};
use tracing::{info, warn};

use crate::{agent, gpu::inventory::Inventory, lease::AGENT_LOCK, requirements};

#[derive(clap::Args)]
pub struct Options {
    /// opcenter's address, or those of several replicas with commas between them
    #[arg(long, env = "AFLOAT_URL")]
    url: String,
    /// What `afloat pool token NAME` has printed
    #[arg(long, env = "AFLOAT_POOL_TOKEN", hide_env_values = true)]
    token: String,
    /// A file with the output of `opcenter certificate`; no other authority is then trusted
    #[arg(long, env = "AFLOAT_CERTIFICATE", value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// A label for people [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// The CPUs to give to tasks [default: all]
    #[arg(long)]
    cpus: Option<f64>,
    /// The memory to give to tasks [default: nine tenths, less 1G and the GPUs' memory]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The GPUs to give to tasks [default: all]
    #[arg(long, value_name = "COUNT")]
    gpus: Option<usize>,
    /// The folder for the agent's state and the tasks' files
    #[arg(long, default_value = "/var/lib/afloat-agent")]
    dir: PathBuf,
}

impl Options {
    fn find_gpus(&self) -> Result<Vec<Gpu>> {
        if self.gpus == Some(0) {
            return Ok(Vec::new());
        }
        let found = Inventory::take(None).context("--gpus 0 joins without GPUs")?.gpus;
        let given = found.get(..self.gpus.unwrap_or(found.len()));
        Ok(given.with_context(|| format!("--gpus: this machine has {}", found.len()))?.to_vec())
    }

    fn machine(&self, gpus: &[Gpu]) -> Result<JoinRequest> {
        let on_gpus: u64 = gpus.iter().map(|gpu| gpu.memory.0).sum();
        let spare = (nix::sys::sysinfo::sysinfo()?.ram_total() / 10 * 9).saturating_sub(GIB + on_gpus);
        ensure!(
            spare > 0 || on_gpus == 0 || self.memory.is_some(),
            "a checkpoint moves the GPUs' {} into this machine's memory, which leaves none for tasks; give fewer --gpus, or --memory",
            Size(on_gpus)
        );
        let capacity = Resources {
            cpus: self.cpus.unwrap_or(std::thread::available_parallelism()?.get() as f64),
            memory: self.memory.unwrap_or(Size(spare)),
            gpus: gpus.len() as u32,
            // Tasks' disks are sparse, and seldom full, so none is promised.
            disk: Size(1024 * TIB),
        };
        let name = self
            .name
            .clone()
            .map_or_else(|| nix::unistd::gethostname().map(|name| name.to_string_lossy().into()), Ok)?;
        Ok(JoinRequest {
            pool_token: self.token.clone(),
            name,
            architecture: afloat_model::placement::Architecture::OWN,
            capacity,
            gpu: gpus.first().cloned(),
        })
    }
}

/// Once opcenter has given the host up, the machine joins again as a new one.
pub fn run(mut options: Options, logging: Logging) -> Result<()> {
    requirements::check()?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&options.dir)?;
    options.dir = options.dir.canonicalize()?;
    let dir = &options.dir;
    // The watchdog tries it now and then, to see whether there is an agent.
    let _lock =
        lock_soon(&dir.join(AGENT_LOCK))?.with_context(|| format!("another agent is running in {}", dir.display()))?;
    let read = |path: &PathBuf| fs::read_to_string(path).with_context(|| format!("the certificate {}", path.display()));
    let (authority, folder) = (options.certificate.as_ref().map(read).transpose()?, dir.metadata()?);
    let cgroup = format!("afloat-joined-{:x}-{}", folder.dev(), folder.ino());
    let gpus = options.find_gpus()?;
    loop {
        let runtime = tokio::runtime::Runtime::new()?;
        let Admittance { host_id, join_token, pool, hidden_paths } =
            runtime.block_on(admittance(&options, &gpus, authority.as_deref()))?;
        info!("this machine is host {host_id} of pool {pool}");
        let config = BootConfig {
            opcenter_url: options.url.clone(),
            opcenter_authority: authority.clone(),
            host_id,
            join_token,
            metadata_url: None,
            metadata_poll: Span::default(),
            state_dir: dir.clone(),
            cgroup: cgroup.clone(),
            hidden_paths,
            restore_gate: None,
            gpus: Some(gpus.iter().map(|gpu| gpu.uuid.clone()).collect()),
        };
        match runtime.block_on(agent::run(config, logging)) {
            Err(error) if error.downcast_ref().and_then(afloat_client::Error::status) == Some(401) => {
                wind_down(runtime)
            }
            other => return other,
        }
        warn!("opcenter has given this host up, so the machine joins again");
        let tasks = Cgroup::new(&cgroup);
        tasks.kill(KILL_LIMIT).and_then(|()| tasks.remove())?;
        remove_tree(&dir.join("attempts"))?;
        // The identity last, so that a crash in between is found out by opcenter's refusal again.
        for name in ["lease.json", "gpus.json", "credential", "host.json"] {
            if_found(fs::remove_file(dir.join(name)))?;
        }
    }
}

/// A task that comes out of blocking work finds the timers gone, and panics. That must end the task, and not the agent.
fn wind_down(runtime: tokio::runtime::Runtime) {
    let exit_on_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    drop(runtime);
    std::panic::set_hook(exit_on_panic);
}

async fn admittance(options: &Options, gpus: &[Gpu], authority: Option<&str>) -> Result<Admittance> {
    let path = options.dir.join("host.json");
    if let Some(admittance) = read_json(&path)? {
        return Ok(admittance);
    }
    let (client, machine) = (AgentClient::new(&options.url, "", authority)?, options.machine(gpus)?);
    let patience = ConstantBuilder::new().with_delay(Duration::from_secs(1)).without_max_times();
    let join = (|| client.join(&machine)).retry(patience).when(afloat_client::Error::is_transient);
    let admittance = join.notify(|error, _| warn!("cannot join yet: {error}")).await?;
    replace_durably(&path, &serde_json::to_vec(&admittance)?)?;
    Ok(admittance)
}

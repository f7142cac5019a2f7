//! opcenter's side of the local cloud.

use std::{os::unix::fs::PermissionsExt, path::Path, process::Command, time::Duration};

use afloat_cloud::{
    CloudError, CloudInstance, CloudVolume, Launch, LaunchRequest, Pace, Progress, Provider, Result, VolumeRequest,
    VolumeToken,
};
use afloat_linux::{
    files::SocketFolder,
    process::{detach, log_tail, stop_server},
};
use afloat_model::{
    host::EndCause,
    host_view::{is_in_system_folder, program_candidates},
    local::{LocalResources, LocalSettings},
    placement::Catalog,
    spec::{Invalid, JobSpec, TOOLS_DIR, WORK_DIR, invalid},
    units::Span,
};
use anyhow::{Context, bail};
use async_trait::async_trait;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;

use crate::{AgentAccess, CLOUD_SUBCOMMAND, Layout, Trap, call::Call, catalog, layout::API_SOCKET};

pub struct LocalProvider {
    pub layout: Layout,
    deployment: String,
    access: AgentAccess,
    http: reqwest::Client,
    folder: SocketFolder,
}

impl LocalProvider {
    pub fn new(folder: &Path, deployment: String, access: AgentAccess) -> anyhow::Result<Self> {
        let layout = Layout::create(folder)?;
        let folder = SocketFolder::open(&layout.root)?;
        let http = reqwest::Client::builder().unix_socket(folder.path().join(API_SOCKET)).tls_certs_only([]).build()?;
        Ok(Self { layout, deployment, access, http, folder })
    }

    /// Starts the cloud's process, unless it is running.
    pub async fn start(&self) -> anyhow::Result<()> {
        if self.call::<()>(Call::Open).await.is_ok() {
            return Ok(());
        }
        let log = self.layout.root.join("cloud.log");
        let mut command = Command::new(std::env::current_exe()?);
        detach(command.arg(CLOUD_SUBCOMMAND).arg(&self.layout.root).current_dir("/"), &log)?;
        let mut child = tokio::process::Command::from(command).spawn().context("cannot start the local cloud")?;
        // Ours exits at once if another replica has just started one, which then needs a moment to answer.
        let mut patience = 250;
        while self.call::<()>(Call::Open).await.is_err() {
            patience -= i32::from(child.try_wait()?.is_some());
            if patience == 0 {
                bail!("the local cloud did not start: {}", log_tail(&log));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub async fn is_running(&self) -> bool {
        tokio::net::UnixStream::connect(self.folder.path().join(API_SOCKET)).await.is_ok()
    }

    pub fn stop(&self) -> anyhow::Result<()> {
        let socket = self.folder.path().join(API_SOCKET);
        stop_server(&socket, Signal::SIGTERM, Duration::from_secs(120)).context("cannot stop the local cloud")
    }

    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let exchange = async { self.http.post("http://cloud/").json(&call).send().await?.json::<Result<T>>().await };
        exchange.await.map_err(|error| {
            let error = anyhow::Error::from(error);
            CloudError::Unknown(format!("the local cloud does not answer ({})", error.root_cause()))
        })?
    }

    pub async fn reclaim(&self, instance: String, notice: Span, trap: Trap) -> Result<()> {
        self.call(Call::Reclaim { instance, notice, trap }).await
    }

    pub async fn rebalance(&self, instance: String) -> Result<()> {
        self.call(Call::Rebalance { instance }).await
    }

    pub async fn evacuate(&self) -> Result<()> {
        self.call(Call::Evacuate).await
    }

    pub async fn resources(&self) -> Result<LocalResources> {
        self.call(Call::Resources).await
    }

    pub async fn settings(&self) -> Result<LocalSettings> {
        self.call(Call::Settings).await
    }

    pub async fn configure(&self, settings: LocalSettings) -> Result<()> {
        self.call(Call::Configure(settings)).await
    }
}

#[async_trait]
impl Provider for LocalProvider {
    fn name(&self) -> &'static str {
        "local"
    }

    fn pace(&self) -> Pace {
        Pace {
            poll: Duration::from_millis(40),
            retry: Duration::from_millis(500),
            sweep: Duration::from_millis(500),
            visibility: Duration::ZERO,
        }
    }

    /// Instances have this machine's programs, so a missing one is known before anything is rented.
    fn check(&self, spec: &JobSpec) -> std::result::Result<(), Invalid> {
        let runnable =
            |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        let visible =
            |path: &Path| is_in_system_folder(path) && path.canonicalize().is_ok_and(|it| is_in_system_folder(&it));
        let supplied = |path: &Path| spec.files.iter().any(|file| Path::new(WORK_DIR).join(&file.name) == path);
        let is_ours = spec.command.first().is_some_and(|program| {
            let is_tool = ["afloat", "float"].contains(&program.as_str()) || program.starts_with(TOOLS_DIR);
            is_tool || spec.links.contains_key(program) || (spec.nodes.is_some() && program.starts_with("afloat-"))
        });
        if is_ours || program_candidates(spec).iter().any(|path| supplied(path) || (visible(path) && runnable(path))) {
            return Ok(());
        }
        let program = spec.command.first().map_or("", String::as_str);
        let advice = if spec.files.iter().any(|file| file.name == program) {
            format!("to run the job's own file, write ./{program}")
        } else if program.contains(' ') {
            "to run a line of shell, write sh -c '…'".to_owned()
        } else if program.contains('/') {
            "a job sees only the host's system folders, so send your own programs with --file".to_owned()
        } else {
            format!("it is in none of {}", spec.search_path())
        };
        Err(invalid("command", format!("there is no program `{program}`: {advice}")))
    }

    async fn catalog(&self) -> Result<Catalog> {
        Ok(catalog::catalog())
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<Launch> {
        let (deployment, access) = (self.deployment.clone(), self.access.clone());
        self.call(Call::Launch { deployment, request: request.clone(), access }).await
    }

    async fn terminate(&self, instance: &str) -> Result<Progress<EndCause>> {
        self.call(Call::Terminate { instance: instance.into() }).await
    }

    async fn instances(&self) -> Result<Vec<CloudInstance>> {
        self.call(Call::Instances { deployment: self.deployment.clone() }).await
    }

    async fn create_volume(&self, request: &VolumeRequest) -> Result<String> {
        self.call(Call::CreateVolume { deployment: self.deployment.clone(), request: request.clone() }).await
    }

    async fn attach(&self, volume: &str, instance: &str) -> Result<Progress<String>> {
        self.call(Call::Attach { volume: volume.into(), instance: instance.into() }).await
    }

    async fn detach(&self, volume: &str, instance: &str, force: bool) -> Result<Progress<()>> {
        self.call(Call::Detach { volume: volume.into(), instance: instance.into(), force }).await
    }

    async fn delete_volume(&self, volume: &str) -> Result<Progress<()>> {
        self.call(Call::DeleteVolume { volume: volume.into() }).await
    }

    async fn volumes(&self) -> Result<Vec<CloudVolume>> {
        self.call(Call::Volumes { deployment: self.deployment.clone() }).await
    }

    async fn snapshot(&self, volume: &str, token: &VolumeToken) -> Result<Progress<String>> {
        self.call(Call::Snapshot { volume: volume.into(), token: token.clone() }).await.map(Progress::Done)
    }

    async fn delete_snapshot(&self, snapshot: &str) -> Result<()> {
        self.delete_volume(snapshot).await.map(drop)
    }

    async fn snapshots(&self) -> Result<Vec<CloudVolume>> {
        self.call(Call::Snapshots { deployment: self.deployment.clone() }).await
    }
}

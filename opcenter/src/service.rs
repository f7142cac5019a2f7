//! One replica: the API, the agents' routes and the reconcilers.

use std::{
    net::{Ipv4Addr, SocketAddr},
    os::unix::net::UnixStream,
    path::Path,
    sync::Arc,
    time::Duration,
};

use afloat_cloud_local::LocalProvider;
use afloat_linux::{files::SocketFolder, tools};
use afloat_model::spec::StoreKind;
use anyhow::{Context, Result, bail, ensure};
use axum::serve::ListenerExt;
use sqlx::PgPool;
use tokio::{
    net::{TcpListener, UnixListener},
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};
use tracing::info;

use crate::{api, app::App, config::Config, db, reconcile, stores, wakeups::Wakeups};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7070);
/// For requests in progress at a shutdown.
const DRAIN: Duration = Duration::from_secs(3);

pub struct Service {
    pub app: Arc<App>,
    servers: JoinSet<std::io::Result<()>>,
    background: JoinSet<()>,
}

pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// `opcenter serve`. Stopping it leaves the cloud and its jobs running.
pub async fn serve(config: Config, database_url: &str) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let cloud_dir = config.cloud.local.clone().context("cloud.local.dir: is missing from the configuration")?.dir;
    check_machine()?;
    let listener = bind(config.listen.unwrap_or(DEFAULT_ADDRESS)).await?;
    let pool = db::connect_to(database_url).await?;
    let cloud = local_provider(&pool, &config, &cloud_dir, &[]).await?;
    info!("serving on http://{}", listener.local_addr()?);
    let service = Service::start(pool, config, cloud, listener).await?;
    signals.next().await;
    service.stop().await;
    Ok(())
}

/// Finds what the local cloud would lack, before anything is started.
pub fn check_machine() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the local cloud makes namespaces and loop devices, so run this with sudo"
    );
    tools::sibling("host-agent")?;
    ["runc", "criu", "tini-static", "ip", "ss", "nft", "slirp4netns", "mkfs.ext4"]
        .iter()
        .try_for_each(|name| tools::find(name).map(drop))
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

pub async fn local_provider(
    pool: &PgPool,
    config: &Config,
    dir: &Path,
    hidden: &[&Path],
) -> Result<Arc<LocalProvider>> {
    let mut access = stores::local_agent_access(&config.stores);
    access.hidden_paths.extend(hidden.iter().map(|path| path.to_path_buf()));
    Ok(Arc::new(LocalProvider::new(dir, db::deployment::id(pool).await?, access)?))
}

impl Service {
    pub async fn start(pool: PgPool, config: Config, cloud: Arc<LocalProvider>, listener: TcpListener) -> Result<Self> {
        stores::locate(&config.stores, config.stores.default.unwrap_or(StoreKind::Volume))?;
        if let Some(check) = stores::check(&config.stores).await.into_iter().find(|check| !check.ok) {
            bail!("the {} cannot be used: {}", check.name, check.detail);
        }
        cloud.start().await?;
        let agents = agent_socket(&cloud.layout.replicas())?;
        let app = Arc::new(App {
            pool,
            config,
            provider: cloud.clone(),
            local_cloud: Some(cloud),
            offerings: Default::default(),
            wakeups: Wakeups::new(),
            stopping: Default::default(),
        });
        app.refresh_offerings().await?;

        let mut servers = JoinSet::new();
        let stopped = || app.stopping.clone().cancelled_owned();
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        servers.spawn(axum::serve(listener, api::routes(&app)).with_graceful_shutdown(stopped()).into_future());
        servers.spawn(axum::serve(agents, api::agent_routes(&app)).with_graceful_shutdown(stopped()).into_future());
        Ok(Self { background: reconcile::start(&app), servers, app })
    }

    pub async fn stop(mut self) {
        self.app.stopping.cancel();
        self.background.shutdown().await;
        let _ = tokio::time::timeout(DRAIN, self.servers.join_all()).await;
    }
}

/// Adds this replica to those that the local cloud passes agents to, and removes the dead ones.
fn agent_socket(replicas: &Path) -> Result<UnixListener> {
    let folder = SocketFolder::open(replicas)?;
    for socket in std::fs::read_dir(folder.path())?.flatten() {
        if UnixStream::connect(socket.path()).is_err() {
            folder.vacate(&socket.file_name().to_string_lossy())?;
        }
    }
    Ok(UnixListener::bind(folder.vacate(&format!("{:08x}.sock", rand::random::<u32>()))?)?)
}

//! One replica: the API, the agents' routes and the reconcilers.

use std::{
    net::{Ipv4Addr, SocketAddr},
    os::unix::net::UnixStream,
    path::Path,
    sync::Arc,
    time::Duration,
};

use afloat_linux::files::SocketFolder;
use anyhow::{Context, Result, ensure};
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use futures::FutureExt;
use sqlx::PgPool;
use tokio::{
    net::{TcpListener, UnixListener},
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};
use tracing::{info, warn};

use crate::{
    api, app::App, cloud::Cloud, config::Config, db, metrics::Metrics, reconcile, stores::Stores, tls::Tls,
    transitions, wakeups::Wakeups,
};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7070);
/// For requests and cloud calls in progress at a shutdown. Whatever is cut short is done again.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Service {
    app: Arc<App>,
    connections: Handle<SocketAddr>,
    tasks: JoinSet<()>,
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
    let start = async {
        let listener = bind(config.listen.unwrap_or(DEFAULT_ADDRESS)).await?;
        let (address, pool) = (listener.local_addr()?, db::connect_to(database_url).await?);
        let Tls { server, authority } = Tls::load(&config, address, &pool).await?;
        let (cloud, scheme) =
            (Cloud::open(&config, &pool, authority).await?, if server.is_some() { "https" } else { "http" });
        let service = Service::start(pool, config, cloud, listener, server).await?;
        info!("serving on {scheme}://{address}");
        anyhow::Ok(service)
    };
    let service = tokio::select! {
        service = start => service?,
        () = signals.next() => return Ok(()),
    };
    signals.next().await;
    info!("stopping; jobs run on");
    service.stop().await;
    Ok(())
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

impl Service {
    pub async fn start(
        pool: PgPool,
        mut config: Config,
        cloud: Cloud,
        listener: TcpListener,
        tls: Option<RustlsConfig>,
    ) -> Result<Self> {
        config.default_services_url(listener.local_addr()?, tls.is_some());
        let vault = crate::vault::Vault::open(&config)?;
        let deployment = db::deployment::id(&pool).await?;
        let stores = Stores::new(&config, cloud.keys, deployment.clone())?;
        stores.adopt_shared(&pool).await?;
        if let Some(check) = stores.check().await.into_iter().find(|check| !check.ok) {
            let fault = format!("the {} cannot be used: {}", check.name, check.detail);
            // Jobs need opcenter all the more while their store is full or away.
            ensure!(db::jobs::any_is_active(&pool).await?, fault);
            warn!("{fault}");
        }
        let app = Arc::new(App {
            deployment,
            pool,
            config,
            uses_tls: tls.is_some(),
            catalog: Arc::new(cloud.provider.catalog().await?).into(),
            provider: cloud.provider,
            local_cloud: cloud.local,
            stores,
            vault,
            switchboard: Default::default(),
            metrics: Metrics::new(),
            wakeups: Wakeups::default(),
            decisions: tokio::sync::Semaphore::new(transitions::TURNS),
            sweep_now: Default::default(),
            stopping: Default::default(),
        });
        let mut servers = Vec::new();
        if let Some(address) = app.config.metrics_listen {
            let metrics = axum::serve(bind(address).await?, api::metrics_routes(&app));
            servers.push(metrics.with_graceful_shutdown(app.stopping.clone().cancelled_owned()).into_future().boxed());
        }
        if let Some(local) = &app.local_cloud {
            local.start().await?;
            let agents = axum::serve(agent_socket(&local.layout.replicas())?, api::routes(&app));
            servers.push(agents.with_graceful_shutdown(app.stopping.clone().cancelled_owned()).into_future().boxed());
        }
        let (connections, routes) = (Handle::new(), api::routes(&app).into_make_service());
        let server = axum_server::from_tcp(listener.into_std()?)?.handle(connections.clone());
        servers.push(match tls {
            Some(tls) => server.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor)).serve(routes).boxed(),
            None => server.acceptor(NoDelayAcceptor).serve(routes).boxed(),
        });

        let mut tasks = reconcile::start(&app);
        for server in servers {
            tasks.spawn(server.map(|ended| ended.unwrap_or_else(|error| warn!("cannot serve: {error}"))));
        }
        Ok(Self { app, connections, tasks })
    }

    pub async fn stop(self) {
        self.app.stopping.cancel();
        self.connections.graceful_shutdown(Some(DRAIN));
        let _ = tokio::time::timeout(DRAIN, self.tasks.join_all()).await;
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

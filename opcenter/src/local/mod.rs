//! `opcenter local`: everything on one machine, in one folder.

mod postgres;

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::{DirBuilderExt, chown},
    path::Path,
    sync::Arc,
    time::Duration,
};

use afloat_cloud_local::LocalProvider;
use afloat_linux::files::{if_found, lock_soon, replace, replace_durably};
use afloat_model::users::Role;
use anyhow::{Context, Result, ensure};
use sqlx::PgPool;
use tokio::{net::TcpListener, task::block_in_place};
use tracing::{info, warn};

use self::postgres::Postgres;
use crate::{
    cloud::{self, Cloud},
    config::Config,
    db, secret,
    service::{self, Service, StopSignals},
};

const USER: &str = "admin";
const TOKEN_ID: &str = "local";
/// As long as a cloud's notice.
const EVACUATION: Duration = Duration::from_secs(120);

pub async fn run(dir: &Path, listen: Option<SocketAddr>, mut config: Config) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    ensure!(
        config.cloud.is_local(),
        "cloud.aws: `opcenter local` always runs on the local cloud; use `opcenter serve`"
    );
    ensure!(
        config.tls.enabled != Some(true) && config.tls.certificate.is_none(),
        "tls: `opcenter local` serves plain HTTP; use `opcenter serve`"
    );
    cloud::check_machine()?;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let dir = &dir.canonicalize()?;
    // One that was just killed may need a moment to let go.
    let _lock = lock_soon(&dir.join("lock"))?
        .with_context(|| format!("another `opcenter local` is running in {}", dir.display()))?;
    let listener = bind(dir, listen.or(config.listen)).await?;
    if config.stores.shared.is_none() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(config.stores.shared.insert(dir.join("shared")))?;
    }

    let key = config.secrets_key.get_or_insert(dir.join("secrets.key"));
    if key.starts_with(dir) && !key.exists() {
        afloat_linux::files::replace_durably(key, secret::generate().as_bytes())?;
    }

    let postgres = Postgres::new(&dir.join("postgres"))?;
    let mut cloud = None;
    let served = async {
        let pool = postgres.start().await?;
        let cloud = cloud.insert(cloud::local_provider(&pool, &config, &dir.join("cloud"), &[dir]).await?);
        serve(dir, pool, config, cloud.clone(), listener, &mut signals).await
    }
    .await;

    // After a failed start, jobs that an earlier run left on the cloud must run on.
    let cloud_stopped = match &cloud {
        Some(cloud) if served.is_ok() || is_idle(cloud).await => block_in_place(|| cloud.stop()),
        _ => Ok(()),
    };
    let postgres_stopped = block_in_place(|| postgres.stop());
    if_found(fs::remove_file(dir.join("env")))?;
    served.and(cloud_stopped).and(postgres_stopped)
}

async fn is_idle(cloud: &LocalProvider) -> bool {
    cloud.resources().await.is_ok_and(|resources| resources.instances.is_empty())
}

async fn serve(
    dir: &Path,
    pool: PgPool,
    config: Config,
    cloud: Arc<LocalProvider>,
    listener: TcpListener,
    signals: &mut StopSignals,
) -> Result<()> {
    let token = token(dir, &pool).await?;
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let service = Service::start(pool.clone(), config, Cloud::local(cloud.clone()), listener, None).await?;
    publish_env(dir, address, &token)?;
    info!("ready on http://{address}. To use it: source {}", dir.join("env").display());

    signals.next().await;
    tokio::select! {
        () = signals.next() => warn!("stopping at once: jobs will go back to their last checkpoints"),
        saved = tokio::time::timeout(EVACUATION, evacuate(&pool, &cloud)) => {
            if !matches!(saved, Ok(Ok(()))) {
                warn!("not every job could be saved: those will go back to their last checkpoints");
            }
        }
    }
    service.stop().await;
    Ok(())
}

/// Has every job take a last checkpoint, from which the next start carries on.
async fn evacuate(pool: &PgPool, cloud: &LocalProvider) -> Result<()> {
    let since = db::deployment::clock(pool).await?.now;
    cloud.evacuate().await?;
    info!("saving any running jobs before stopping; signal again to stop at once");
    loop {
        let (live, failing) = db::tasks::count_unsaved(pool, since).await?;
        if live == failing {
            ensure!(failing == 0, "{failing} jobs cannot be checkpointed");
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Prefers the last address, so that shells which have read `env` keep working after a restart.
async fn bind(dir: &Path, listen: Option<SocketAddr>) -> Result<TcpListener> {
    if let Some(address) = listen {
        return service::bind(address).await;
    }
    let port = if_found(fs::read_to_string(dir.join("port")))?.and_then(|port| port.parse().ok()).unwrap_or(0);
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
        Ok(listener) => listener,
        Err(_) => service::bind((Ipv4Addr::LOCALHOST, 0).into()).await?,
    };
    replace(&dir.join("port"), listener.local_addr()?.port().to_string().as_bytes())?;
    Ok(listener)
}

/// The one in the folder, unless that is missing or has been revoked.
async fn token(dir: &Path, pool: &PgPool) -> Result<String> {
    let path = dir.join("token");
    if let Some(token) = if_found(fs::read_to_string(&path))?
        && db::tokens::exists(pool, token.trim()).await?
    {
        return Ok(token.trim().to_owned());
    }
    let token = secret::generate();
    db::users::create(pool, USER, Role::Admin).await?;
    db::tokens::revoke(pool, TOKEN_ID, None).await?;
    db::tokens::create(pool, TOKEN_ID, USER, "opcenter local", &token).await?;
    replace_durably(&path, token.as_bytes())?;
    Ok(token)
}

fn publish_env(dir: &Path, address: SocketAddr, token: &str) -> Result<()> {
    let draft = dir.join(".env.new");
    replace(&draft, format!("export AFLOAT_URL=http://{address}\nexport AFLOAT_TOKEN={token}\n").as_bytes())?;
    // The file is for whoever ran sudo, and for nobody else.
    let id = |name| std::env::var(name).ok()?.parse().ok();
    chown(&draft, id("SUDO_UID"), id("SUDO_GID"))?;
    Ok(fs::rename(draft, dir.join("env"))?)
}

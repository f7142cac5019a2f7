//! What the handlers and reconcilers of one replica share. None of it is state that a restart would lose.

use std::sync::Arc;

use afloat_cloud::Provider;
use afloat_cloud_local::LocalProvider;
use afloat_model::placement::Catalog;
use parking_lot::RwLock;
use sqlx::PgPool;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{config::Config, metrics::Metrics, stores::Stores, tunnels::Switchboard, vault::Vault, wakeups::Wakeups};

pub struct App {
    pub pool: PgPool,
    pub config: Config,
    pub deployment: String,
    pub uses_tls: bool,
    pub provider: Arc<dyn Provider>,
    /// The same provider, when it is the local cloud, for the calls that only that one has.
    pub local_cloud: Option<Arc<LocalProvider>>,
    pub stores: Stores,
    pub vault: Vault,
    pub switchboard: Switchboard,
    /// Kept here so that no transaction has to wait for the cloud.
    pub catalog: RwLock<Arc<Catalog>>,
    pub metrics: Metrics,
    pub wakeups: Wakeups,
    /// For those that requests bring. Decisions wait for one another's locks, and must leave connections for heartbeats and users.
    pub decisions: Semaphore,
    pub sweep_now: Notify,
    pub stopping: CancellationToken,
}

impl App {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub async fn refresh_catalog(&self) -> anyhow::Result<()> {
        let catalog = self.provider.catalog().await?;
        *self.catalog.write() = Arc::new(catalog);
        Ok(())
    }
}

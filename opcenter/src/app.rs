//! What the handlers and reconcilers of one replica share. None of it is state that a restart would lose.

use std::sync::{Arc, PoisonError, RwLock};

use afloat_cloud::Provider;
use afloat_cloud_local::LocalProvider;
use afloat_model::placement::Offering;
use sqlx::PgPool;
use tokio_util::sync::CancellationToken;

use crate::{config::Config, wakeups::Wakeups};

pub struct App {
    pub pool: PgPool,
    pub config: Config,
    pub provider: Arc<dyn Provider>,
    /// The same provider, when it is the local cloud, for the calls that only that one has.
    pub local_cloud: Option<Arc<LocalProvider>>,
    /// Kept here so that no transaction has to wait for the cloud.
    pub offerings: RwLock<Vec<Offering>>,
    pub wakeups: Wakeups,
    pub stopping: CancellationToken,
}

impl App {
    pub fn offerings(&self) -> Vec<Offering> {
        self.offerings.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub async fn refresh_offerings(&self) -> anyhow::Result<()> {
        let offerings = self.provider.offerings().await?;
        *self.offerings.write().unwrap_or_else(PoisonError::into_inner) = offerings;
        Ok(())
    }
}

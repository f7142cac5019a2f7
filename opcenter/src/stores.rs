//! The stores that opcenter itself can reach: `shared` and `s3`. A volume is only ever touched by an agent.

use std::sync::Arc;

use afloat_cloud_local::AgentAccess;
use afloat_model::{
    api::Check,
    ids::TaskId,
    protocol::StoreLocation,
    spec::{Invalid, StoreKind, invalid},
};
use afloat_snapshot::store::{Store, open_s3, open_shared};
use anyhow::{Result, bail};

use crate::config::StoresConfig;

/// None for a volume, whose location is known only once it is attached.
pub fn locate(config: &StoresConfig, kind: StoreKind) -> Result<Option<StoreLocation>, Invalid> {
    let location = match kind {
        StoreKind::Volume => return Ok(None),
        StoreKind::Shared => config.shared.clone().map(|path| StoreLocation::Shared { path }),
        StoreKind::S3 => config.s3.clone().map(StoreLocation::S3),
    };
    let missing =
        || invalid("store", format!("this opcenter has no {kind} store; set stores.{kind} in its configuration"));
    location.map(Some).ok_or_else(missing)
}

async fn with_store(
    location: StoreLocation,
    task: TaskId,
    work: impl FnOnce(Arc<dyn Store>) -> afloat_snapshot::Result<()> + Send + 'static,
) -> Result<()> {
    let run = move || match &location {
        StoreLocation::Shared { path } => Ok(work(open_shared(path, &task)?)?),
        StoreLocation::S3(s3) => Ok(work(open_s3(s3, &task)?)?),
        StoreLocation::Volume { .. } => bail!("a volume is not reachable from opcenter"),
    };
    tokio::task::spawn_blocking(run).await?
}

pub async fn purge(location: StoreLocation, task: TaskId) -> Result<()> {
    with_store(location, task, |store| store.delete_all()).await
}

/// Writes and deletes an object in each store that is configured.
pub async fn check(config: &StoresConfig) -> Vec<Check> {
    let mut checks = Vec::new();
    for kind in [StoreKind::Shared, StoreKind::S3] {
        let Ok(Some(location)) = locate(config, kind) else { continue };
        let place = TaskId(format!("check-{:08x}", rand::random::<u32>()));
        let result =
            with_store(location, place, |store| store.publish("probe", b"afloat").and_then(|()| store.delete_all()));
        let result = result.await.map(|()| "takes writes".to_owned()).map_err(|error| format!("{error:#}"));
        checks.push(Check::new(&format!("{kind} store"), result));
    }
    checks
}

/// Local instances have no role of their own, so their agents borrow opcenter's keys and its way to the endpoint.
pub fn local_agent_access(config: &StoresConfig) -> AgentAccess {
    let mut access = AgentAccess { hidden_paths: config.shared.iter().cloned().collect(), ..AgentAccess::default() };
    if let Some(s3) = &config.s3 {
        access.env = std::env::vars().filter(|(name, _)| name.starts_with("AWS_") || name == "HOME").collect();
        let endpoint = s3.endpoint.as_ref().and_then(|endpoint| reqwest::Url::parse(endpoint).ok());
        let on_loopback = endpoint.filter(|url| matches!(url.host_str(), Some("127.0.0.1" | "localhost")));
        access.loopback_ports.extend(on_loopback.and_then(|url| url.port_or_known_default()));
    }
    access
}

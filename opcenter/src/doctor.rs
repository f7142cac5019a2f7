//! `opcenter doctor`: all that a start would check, and the cloud's dry runs. It launches nothing.

use std::path::Path;

use afloat_model::api::Check;
use anyhow::Result;

use crate::{cloud::Cloud, config::Config, db, service::DEFAULT_ADDRESS, stores::Stores, tls::Tls, vault::Vault};

/// Adds the check, and passes on the value that later checks need.
fn note<T>(checks: &mut Vec<Check>, name: &str, result: Result<T>, passed: impl FnOnce(&T) -> String) -> Option<T> {
    checks.push(Check::new(name, result.as_ref().map(passed).map_err(|error| format!("{error:#}"))));
    result.ok()
}

pub async fn run(config: &Path, database_url: &str) -> Vec<Check> {
    let mut checks = Vec::new();
    examine(&mut checks, config, database_url).await;
    checks
}

/// Stops at a fault that the remaining checks would only repeat.
async fn examine(checks: &mut Vec<Check>, path: &Path, database_url: &str) -> Option<()> {
    let config = note(checks, "configuration", Config::read(path), |_| format!("{} is valid", path.display()))?;
    note(checks, "secrets key", Vault::open(&config), |_| "is valid, or there is none".into());
    let pool = note(checks, "database", db::connect_to(database_url).await, |_| "is up to date".into())?;
    let tls = Tls::load(&config, config.listen.unwrap_or(DEFAULT_ADDRESS), &pool).await;
    let tls = note(checks, "tls", tls, |tls| if tls.server.is_some() { "has a certificate" } else { "is off" }.into());
    let cloud = Cloud::open(&config, &pool, tls.and_then(|tls| tls.authority)).await;
    let cloud = note(checks, "cloud", cloud, |cloud| format!("{} can be used", cloud.provider.name()))?;
    let catalog = cloud.provider.catalog().await.map_err(Into::into);
    note(checks, "instance types", catalog, |catalog| format!("{} pools are on offer", catalog.offerings.len()));
    checks.extend(cloud.provider.diagnose(config.stores.s3.as_ref()).await);
    let deployment = db::deployment::id(&pool).await.map_err(Into::into);
    let stores = deployment.and_then(|deployment| Stores::new(&config, cloud.keys, deployment));
    let stores = note(checks, "default store", stores, |stores| format!("is {}", stores.default))?;
    checks.extend(stores.check().await);
    Some(())
}

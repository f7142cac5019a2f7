//! The stores that opcenter itself can reach: `shared` and `s3`. A volume is only ever touched by an agent.

use std::{fs, path::Path, sync::Arc};

use afloat_model::{
    api::Check,
    ids::TaskId,
    protocol::StoreLocation,
    spec::{Invalid, StoreKind, invalid},
};
use afloat_snapshot::store::{Keys, Store, open_mounted, open_s3, open_shared, shared_marker};
use anyhow::{Result, anyhow, bail};
use sqlx::PgPool;
use tracing::{info, warn};

use crate::{
    config::{Config, StoresConfig},
    db,
};

pub struct Stores {
    config: StoresConfig,
    keys: Keys,
    deployment: String,
    pub default: StoreKind,
}

impl Stores {
    pub fn new(config: &Config, keys: Keys, deployment: String) -> Result<Self> {
        let usual = if config.cloud.is_local() { StoreKind::Volume } else { StoreKind::S3 };
        let stores =
            Self { config: config.stores.clone(), keys, deployment, default: config.stores.default.unwrap_or(usual) };
        let kind = stores.default;
        stores.locate(kind).map_err(|_| anyhow!("stores.{kind}: is missing, and {kind} is the default store"))?;
        Ok(stores)
    }

    /// Marks each `shared` folder that is in use as this deployment's, and follows one that an admin has moved.
    pub async fn adopt_shared(&self, pool: &PgPool) -> Result<()> {
        let configured = self.config.shared.as_deref();
        for old in db::shared_stores::in_use(pool).await?.iter().filter(|old| Some(old.as_path()) != configured) {
            match configured.filter(|new| self.is_marked(new) && !self.is_marked(old) && is_vacated(old)) {
                Some(new) => {
                    info!("the shared store has moved from {} to {}", old.display(), new.display());
                    db::shared_stores::follow_move(pool, old, new).await?;
                }
                None if is_vacated(old) => {}
                None => self.mark(old),
            }
        }
        if let Some(folder) = configured {
            self.mark(folder);
        }
        Ok(())
    }

    fn is_marked(&self, folder: &Path) -> bool {
        shared_marker(folder, &self.deployment).exists()
    }

    /// A store that is full or away must not keep opcenter from starting.
    fn mark(&self, folder: &Path) {
        if !self.is_marked(folder)
            && let Err(error) = fs::write(shared_marker(folder, &self.deployment), "")
        {
            warn!("cannot mark {} as this deployment's store: {error}", folder.display());
        }
    }

    pub fn kinds(&self) -> Vec<StoreKind> {
        [StoreKind::Volume, StoreKind::S3, StoreKind::Shared]
            .into_iter()
            .filter(|it| self.locate(*it).is_ok())
            .collect()
    }

    /// None for a volume, whose location is known only once it is attached.
    pub fn locate(&self, kind: StoreKind) -> Result<Option<StoreLocation>, Invalid> {
        let location = match kind {
            StoreKind::Volume => return Ok(None),
            StoreKind::Shared => self.config.shared.clone().map(|path| StoreLocation::Shared { path }),
            StoreKind::S3 => self.config.s3.clone().map(StoreLocation::S3),
        };
        let missing =
            || invalid("store", format!("this opcenter has no {kind} store; set stores.{kind} in its configuration"));
        location.map(Some).ok_or_else(missing)
    }

    async fn with_store(
        &self,
        location: StoreLocation,
        task: TaskId,
        open_folder: impl FnOnce(&Path, &TaskId) -> afloat_snapshot::Result<Arc<dyn Store>> + Send + 'static,
        work: impl FnOnce(Arc<dyn Store>) -> afloat_snapshot::Result<()> + Send + 'static,
    ) -> Result<()> {
        let keys = self.keys.clone();
        let run = move || match &location {
            StoreLocation::Shared { path } => Ok(work(open_folder(path, &task)?)?),
            StoreLocation::S3(s3) => Ok(work(open_s3(s3, &task, keys)?)?),
            StoreLocation::Volume { .. } => bail!("a volume is not reachable from opcenter"),
        };
        tokio::task::spawn_blocking(run).await?
    }

    pub async fn purge(&self, location: StoreLocation, task: TaskId) -> Result<()> {
        let deployment = self.deployment.clone();
        let open = move |path: &Path, task: &TaskId| open_shared(path, &deployment, task);
        self.with_store(location, task, open, |store| store.delete_all()).await
    }

    /// Writes and deletes an object in each store that is configured.
    pub async fn check(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for kind in [StoreKind::Shared, StoreKind::S3] {
            let Ok(Some(location)) = self.locate(kind) else { continue };
            let place = TaskId(format!("check-{:08x}", rand::random::<u32>()));
            // A write that fails can leave a draft.
            let probe = |store: Arc<dyn Store>| store.publish("probe", b"afloat").and(store.delete_all());
            // `doctor` may come before the first start, which marks the folder.
            let result =
                self.with_store(location, place, open_mounted, probe).await.map(|()| "takes writes".to_owned());
            let advise = |error: anyhow::Error| {
                let fault = error.to_string();
                format!("{}. {}", fault.trim_end_matches('.'), advice(kind, &fault))
            };
            checks.push(Check::new(&format!("{kind} store"), result.map_err(advise)));
        }
        checks
    }
}

fn is_vacated(folder: &Path) -> bool {
    fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none())
}

fn advice(kind: StoreKind, fault: &str) -> &'static str {
    let says = |codes: &[&str]| codes.iter().any(|code| fault.contains(code));
    match kind {
        StoreKind::S3 if says(&["NoSuchBucket"]) => "Create the bucket, or correct stores.s3.bucket.",
        StoreKind::S3 if says(&["PermanentRedirect", "AuthorizationHeaderMalformed"]) => {
            "Set stores.s3.region to the bucket's region."
        }
        StoreKind::S3 if says(&["AccessDenied"]) => "Let opcenter get, put, delete and list objects in the bucket.",
        StoreKind::S3 => "Check stores.s3, and opcenter's AWS credentials.",
        _ => "Check stores.shared, and that it is mounted.",
    }
}

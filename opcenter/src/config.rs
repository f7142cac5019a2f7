//! The configuration file.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use afloat_model::{
    document::{self, section},
    policy::Policy,
    protocol::S3Location,
    spec::StoreKind,
};
use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "section")]
    pub cloud: CloudConfig,
    #[serde(deserialize_with = "section")]
    pub stores: StoresConfig,
    #[serde(deserialize_with = "section")]
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudConfig {
    #[serde(deserialize_with = "optional_section")]
    pub local: Option<LocalCloudConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalCloudConfig {
    pub dir: PathBuf,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoresConfig {
    pub default: Option<StoreKind>,
    /// A folder that opcenter and every host have mounted at this path.
    pub shared: Option<PathBuf>,
    #[serde(deserialize_with = "optional_section")]
    pub s3: Option<S3Location>,
}

fn optional_section<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<T>, D::Error> {
    section(input).map(Some)
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let config: Self = document::parse(&fs::read_to_string(path)?).map_err(|error| anyhow!(error))?;
            config.policy.validate().map_err(|error| anyhow!(error))?;
            let absolute = config.stores.shared.as_ref().is_none_or(|path| path.is_absolute());
            ensure!(absolute, "stores.shared: must be an absolute path");
            Ok(config)
        };
        read().with_context(|| path.display().to_string())
    }
}

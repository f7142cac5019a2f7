//! Users' secrets. The database holds them encrypted, and never the key.

use std::collections::BTreeMap;

use afloat_model::{
    spec::{Invalid, JobSpec, invalid},
    units::{KIB, Size},
};
use anyhow::{Context, ensure};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{app::App, config::Config, db, secret::digest, transitions::Result};

const LARGEST: Size = Size(64 * KIB);
const SHORTEST_KEY: usize = 32;
const KEY_VARIABLE: &str = "AFLOAT_SECRETS_KEY";

pub struct Vault(Option<LessSafeKey>);

/// A value opens only under its own owner and name, so rows cannot be swapped.
fn label(owner: &str, name: &str) -> Aad<String> {
    Aad::from(format!("{owner}/{name}"))
}

impl Vault {
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let read = |path: &std::path::Path| {
            std::fs::read_to_string(path).with_context(|| format!("secrets_key: {}", path.display()))
        };
        let text = config.secrets_key.as_deref().map(read).transpose()?.or(std::env::var(KEY_VARIABLE).ok());
        let Some(text) = text.as_deref().map(|text| text.trim_start_matches('\u{feff}').trim()) else {
            return Ok(Self(None));
        };
        ensure!(text.len() >= SHORTEST_KEY, "secrets_key: must have {SHORTEST_KEY} random characters or more");
        Ok(Self(Some(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &digest(text))?))))
    }

    fn key(&self) -> std::result::Result<&LessSafeKey, Invalid> {
        let advice =
            format!("this opcenter has no key for secrets; set secrets_key in its configuration, or {KEY_VARIABLE}");
        self.0.as_ref().ok_or_else(|| invalid("secrets", advice))
    }

    pub fn seal(&self, owner: &str, name: &str, value: &str) -> std::result::Result<Vec<u8>, Invalid> {
        if value.is_empty() || value.len() as u64 > LARGEST.0 || value.contains('\0') {
            return Err(invalid("value", format!("must be text of 1 byte to {LARGEST}")));
        }
        let (nonce, mut sealed) = (rand::random::<[u8; NONCE_LEN]>(), value.as_bytes().to_vec());
        let result =
            self.key()?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), label(owner, name), &mut sealed);
        result.map(|()| [&nonce[..], &sealed].concat()).map_err(|_| invalid("value", "cannot be encrypted"))
    }

    fn unseal(&self, owner: &str, name: &str, mut sealed: Vec<u8>) -> std::result::Result<String, Invalid> {
        let key = self.key()?;
        let mut open = || {
            let (nonce, body) = sealed.split_first_chunk_mut()?;
            let plain = key.open_in_place(Nonce::assume_unique_for_key(*nonce), label(owner, name), body).ok()?;
            String::from_utf8(plain.to_vec()).ok()
        };
        open().ok_or_else(|| invalid("secrets", format!("secret {name} was stored under another key; set it again")))
    }
}

pub async fn value_of(app: &App, owner: &str, name: &str) -> Result<Option<String>> {
    let sealed = db::secrets::get(&app.pool, owner, name).await?;
    Ok(sealed.map(|sealed| app.vault.unseal(owner, name, sealed)).transpose()?)
}

/// Those that the job names, and no others.
pub async fn values_for(app: &App, owner: &str, spec: &JobSpec) -> Result<BTreeMap<String, String>> {
    let mut values = BTreeMap::new();
    for name in spec.secret_names() {
        let unknown =
            || invalid("secrets", format!("{owner} has no secret {name}; `afloat secret set {name}` stores one"));
        values.insert(name.into(), value_of(app, owner, name).await?.ok_or_else(unknown)?);
    }
    Ok(values)
}

//! Small documents in a catalog, for the state of a job that CRIU's images and its files do not hold.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Result};

/// Stored as JSON. A new field needs a default, and one that an older reader must not ignore needs a new section.
pub trait Section: Serialize + DeserializeOwned {
    const NAME: &str;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sections(pub(crate) BTreeMap<String, Vec<u8>>);

impl Sections {
    pub fn insert<S: Section>(&mut self, section: &S) -> Result<()> {
        let failed = |error: serde_json::Error| Error::Local { what: S::NAME.into(), source: error.into() };
        self.0.insert(S::NAME.into(), serde_json::to_vec(section).map_err(failed)?);
        Ok(())
    }

    pub fn get<S: Section>(&self) -> Result<Option<S>> {
        // It has passed the catalog's checks, so it is as it was written.
        let unreadable = |_| Error::TooNew(format!("a form of the section `{}`", S::NAME));
        self.0.get(S::NAME).map(|json| serde_json::from_slice(json).map_err(unreadable)).transpose()
    }
}

//! Page identity: XXH3-128 under a random secret, so that no input can be crafted to collide ahead of time.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Secret(#[serde(with = "hex")] [u8; 192]);

impl Secret {
    pub fn random() -> Self {
        Self(std::array::from_fn(|_| rand::random()))
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn hash(&self, bytes: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_secret(&self.0, bytes).expect("192 bytes is the default length of a secret")
    }
}

/// Checking a chunk through its pages' hashes gives those hashes for free, so the store need not hold them.
pub(crate) fn chunk_checksum(page_hashes: &[u128]) -> u128 {
    let bytes: Vec<u8> = page_hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect();
    XxHash3_128::oneshot(&bytes)
}

pub(crate) fn object_checksum(bytes: &[u8]) -> String {
    format!("{:032x}", XxHash3_128::oneshot(bytes))
}

pub(crate) fn is_zero(page: &[u8]) -> bool {
    static ZEROS: [u8; crate::PAGE] = [0; crate::PAGE];
    page == &ZEROS[..page.len()]
}

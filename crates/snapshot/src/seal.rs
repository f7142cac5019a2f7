//! Encrypts chunks and catalogs with their task's key, in AES-256-GCM. The tag and a random nonce follow the ciphertext.

use afloat_model::checkpoint::CheckpointKey;
use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest::{SHA256, digest},
};

const TAG_LEN: usize = 16;
pub const OVERHEAD: usize = TAG_LEN + NONCE_LEN;

pub struct Seal {
    key: LessSafeKey,
    /// Tells a wrong key from damage.
    pub key_id: String,
}

impl Seal {
    pub fn new(key: &CheckpointKey) -> Self {
        let unbound = UnboundKey::new(&AES_256_GCM, &key.0).expect("the key has 256 bits");
        Self { key: LessSafeKey::new(unbound), key_id: hex::encode(&digest(&SHA256, &key.0).as_ref()[..8]) }
    }

    /// Seals the first `len` bytes in place, and returns their new length. There must be room for [`OVERHEAD`] more.
    pub fn close(&self, buffer: &mut [u8], len: usize) -> usize {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let (plain, rest) = buffer.split_at_mut(len);
        let tag = self.key.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), plain);
        rest[..TAG_LEN].copy_from_slice(tag.expect("nothing here nears GCM's limit of 64 GiB").as_ref());
        rest[TAG_LEN..OVERHEAD].copy_from_slice(&nonce);
        len + OVERHEAD
    }

    /// None unless the bytes are as they were sealed. `room` must be as long as they are.
    pub fn open<'a>(&self, sealed: &[u8], room: &'a mut [u8]) -> Option<&'a [u8]> {
        let (rest, nonce) = sealed.split_last_chunk::<NONCE_LEN>()?;
        let (ciphertext, tag) = rest.split_last_chunk::<TAG_LEN>()?;
        let plain = room.get_mut(..ciphertext.len())?;
        self.key
            .open_separate_gather(Nonce::assume_unique_for_key(*nonce), Aad::empty(), ciphertext, tag, plain)
            .ok()?;
        Some(plain)
    }
}

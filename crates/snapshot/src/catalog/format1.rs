//! Reads the catalog of format 1, which is postcard. That goes by position, so the types that it names must keep their fields.

use serde::Deserialize;

use super::{Blob, Catalog, ChunkLocation, Contents, Entry};
use crate::Secret;

/// What format 1 kept as files among CRIU's images, and the section that each is now.
pub(crate) const SECTION_FILES: [(&str, &str); 3] =
    [("afloat-lengths.json", "lengths"), ("cuda-processes.json", "cuda"), ("inodes.json", "inodes")];

#[derive(Deserialize)]
struct Stored {
    chunks: Vec<Option<ChunkLocation>>,
    images: Vec<(String, Blob)>,
    files: Vec<Entry>,
    output_tails: [Blob; 2],
}

pub(super) fn decode(plain: &[u8], secret: Secret) -> Option<Catalog> {
    let Stored { chunks, images, files, output_tails } = postcard::from_bytes(plain).ok()?;
    Some(Catalog { secret, chunks, contents: Contents { images, files, output_tails, ..Contents::default() } })
}

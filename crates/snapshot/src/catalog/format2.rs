//! The catalog of format 2, in Protocol Buffers. A field that older readers may skip just gets a new tag. One that they
//! must not skip also gets a name in `required`.

use std::collections::BTreeMap;

use prost::Message;

use super::{Blob, Catalog, ChunkLocation, Contents, Entry, EntryKind, Extent, Sections, Source};
use crate::{Error, Result, Secret, codec::Codec};

const DISK: &str = "disk";
/// The disk, and each section that this version can restore.
const KNOWN_FEATURES: [&str; 8] =
    [DISK, "calls", "cuda", "deleted-files", "devices", "lengths", "mounted-files", "processes"];
const CODECS: [Codec; 4] = [Codec::Raw, Codec::Lz4, Codec::Sparse, Codec::SparseLz4];

#[derive(Message)]
struct StoredCatalog {
    #[prost(string, repeated, tag = "1")]
    required: Vec<String>,
    #[prost(bytes, tag = "2")]
    secret: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    chunks: Vec<StoredChunk>,
    #[prost(btree_map = "string, message", tag = "4")]
    images: BTreeMap<String, StoredBlob>,
    #[prost(message, repeated, tag = "5")]
    files: Vec<StoredEntry>,
    #[prost(message, required, tag = "6")]
    stdout_tail: StoredBlob,
    #[prost(message, required, tag = "7")]
    stderr_tail: StoredBlob,
    #[prost(message, optional, tag = "8")]
    disk: Option<StoredBlob>,
    #[prost(btree_map = "string, bytes", tag = "9")]
    sections: BTreeMap<String, Vec<u8>>,
}

/// With no pages, it stands for a number that is not in use.
#[derive(Message)]
struct StoredChunk {
    #[prost(uint32, tag = "1")]
    pack: u32,
    #[prost(uint32, tag = "2")]
    offset: u32,
    #[prost(uint32, tag = "3")]
    stored_len: u32,
    #[prost(uint32, tag = "4")]
    pages: u32,
    #[prost(uint32, tag = "5")]
    codec: u32,
    #[prost(bytes, tag = "6")]
    checksum: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct StoredBlob {
    #[prost(uint64, tag = "1")]
    len: u64,
    #[prost(uint32, repeated, tag = "2")]
    pages: Vec<u32>,
    /// For each extent: 0 for zeros, twice the slot plus 1 for a run, and plus 2 for a repeat.
    #[prost(uint64, repeated, tag = "3")]
    sources: Vec<u64>,
}

/// With no `kind`, it is a folder.
#[derive(Message)]
struct StoredEntry {
    #[prost(bytes, tag = "1")]
    path: Vec<u8>,
    #[prost(oneof = "StoredKind", tags = "2, 3, 4, 5")]
    kind: Option<StoredKind>,
    #[prost(uint32, tag = "6")]
    mode: u32,
    #[prost(uint32, tag = "7")]
    uid: u32,
    #[prost(uint32, tag = "8")]
    gid: u32,
    /// Seconds and nanoseconds of the modification, and then of the access.
    #[prost(sint64, repeated, tag = "9")]
    times: Vec<i64>,
    /// Each name, followed by its value.
    #[prost(bytes, repeated, tag = "10")]
    xattrs: Vec<Vec<u8>>,
}

#[derive(prost::Oneof)]
enum StoredKind {
    #[prost(message, tag = "2")]
    File(StoredBlob),
    #[prost(bytes, tag = "3")]
    Symlink(Vec<u8>),
    #[prost(bytes, tag = "4")]
    HardLink(Vec<u8>),
    #[prost(uint64, tag = "5")]
    Special(u64),
}

impl StoredChunk {
    fn of(chunk: ChunkLocation) -> Self {
        Self {
            pack: chunk.pack,
            offset: chunk.offset,
            stored_len: chunk.stored_len,
            pages: chunk.pages.into(),
            codec: chunk.codec as u32,
            checksum: chunk.checksum.to_le_bytes().into(),
        }
    }

    fn read(self) -> Option<ChunkLocation> {
        Some(ChunkLocation {
            pack: self.pack,
            offset: self.offset,
            stored_len: self.stored_len,
            pages: self.pages.try_into().ok()?,
            codec: *CODECS.get(self.codec as usize)?,
            checksum: u128::from_le_bytes(self.checksum.try_into().ok()?),
        })
    }
}

impl StoredBlob {
    fn of(blob: &Blob) -> Self {
        let source = |extent: &Extent| match extent.source {
            Source::Zero => 0,
            Source::Run(slot) => 2 * u64::from(slot) + 1,
            Source::Repeat(slot) => 2 * u64::from(slot) + 2,
        };
        Self {
            len: blob.len,
            pages: blob.extents.iter().map(|extent| extent.pages).collect(),
            sources: blob.extents.iter().map(source).collect(),
        }
    }

    fn read(self) -> Blob {
        let extent = |(pages, source): (u32, u64)| {
            let source = match source {
                0 => Source::Zero,
                odd if odd % 2 == 1 => Source::Run((odd / 2) as u32),
                even => Source::Repeat((even / 2 - 1) as u32),
            };
            Extent { pages, source }
        };
        Blob { len: self.len, extents: self.pages.into_iter().zip(self.sources).map(extent).collect() }
    }
}

impl StoredEntry {
    fn of(entry: &Entry) -> Self {
        let kind = match &entry.kind {
            EntryKind::Folder => None,
            EntryKind::File(blob) => Some(StoredKind::File(StoredBlob::of(blob))),
            EntryKind::Symlink { target } => Some(StoredKind::Symlink(target.clone())),
            EntryKind::HardLink { to } => Some(StoredKind::HardLink(to.clone())),
            EntryKind::Special { device } => Some(StoredKind::Special(*device)),
        };
        Self {
            path: entry.path.clone(),
            kind,
            mode: entry.mode,
            uid: entry.uid,
            gid: entry.gid,
            times: vec![entry.modified.0, entry.modified.1, entry.accessed.0, entry.accessed.1],
            xattrs: entry.xattrs.iter().flat_map(|(name, value)| [name.clone(), value.clone()]).collect(),
        }
    }

    fn read(self) -> Option<Entry> {
        let kind = match self.kind {
            None => EntryKind::Folder,
            Some(StoredKind::File(blob)) => EntryKind::File(blob.read()),
            Some(StoredKind::Symlink(target)) => EntryKind::Symlink { target },
            Some(StoredKind::HardLink(to)) => EntryKind::HardLink { to },
            Some(StoredKind::Special(device)) => EntryKind::Special { device },
        };
        let times: &[i64; 4] = self.times.first_chunk()?;
        Some(Entry {
            path: self.path,
            kind,
            mode: self.mode,
            uid: self.uid,
            gid: self.gid,
            modified: (times[0], times[1]),
            accessed: (times[2], times[3]),
            xattrs: self.xattrs.as_chunks().0.iter().map(|[name, value]| (name.clone(), value.clone())).collect(),
        })
    }
}

pub(super) fn encode(catalog: &Catalog) -> Vec<u8> {
    let contents = &catalog.contents;
    let disk = contents.disk.as_ref().map(|_| DISK.to_owned());
    let stored = StoredCatalog {
        required: contents.sections.0.keys().cloned().chain(disk).collect(),
        secret: catalog.secret.as_bytes().into(),
        chunks: catalog.chunks.iter().map(|chunk| chunk.map(StoredChunk::of).unwrap_or_default()).collect(),
        images: contents.images.iter().map(|(name, blob)| (name.clone(), StoredBlob::of(blob))).collect(),
        files: contents.files.iter().map(StoredEntry::of).collect(),
        stdout_tail: StoredBlob::of(&contents.output_tails[0]),
        stderr_tail: StoredBlob::of(&contents.output_tails[1]),
        disk: contents.disk.as_ref().map(StoredBlob::of),
        sections: contents.sections.0.clone(),
    };
    stored.encode_to_vec()
}

/// None if the bytes are no catalog.
pub(super) fn decode(plain: &[u8]) -> Result<Option<Catalog>> {
    let Ok(stored) = StoredCatalog::decode(plain) else { return Ok(None) };
    match stored.required.iter().find(|feature| !KNOWN_FEATURES.contains(&feature.as_str())) {
        Some(unknown) => Err(Error::TooNew(format!("the feature `{unknown}`"))),
        None => Ok(stored.read()),
    }
}

impl StoredCatalog {
    fn read(self) -> Option<Catalog> {
        let contents = Contents {
            images: self.images.into_iter().map(|(name, blob)| (name, blob.read())).collect(),
            files: self.files.into_iter().map(StoredEntry::read).collect::<Option<_>>()?,
            output_tails: [self.stdout_tail.read(), self.stderr_tail.read()],
            disk: self.disk.map(StoredBlob::read),
            sections: Sections(self.sections),
        };
        let chunks = self.chunks.into_iter().map(StoredChunk::read).collect();
        Some(Catalog { secret: Secret::from_bytes(&self.secret)?, chunks, contents })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> Vec<u8> {
        encode(&Catalog { secret: Secret::random(), chunks: Vec::new(), contents: Contents::default() })
    }

    #[test]
    fn a_new_field_is_skipped_unless_it_is_required() {
        let mut grown = empty();
        prost::encoding::string::encode(40, &"a map of addresses".to_owned(), &mut grown);
        assert!(matches!(decode(&grown), Ok(Some(_))));
        prost::encoding::string::encode(1, &"addresses".to_owned(), &mut grown);
        assert!(matches!(decode(&grown), Err(Error::TooNew(what)) if what.contains("addresses")));
    }
}

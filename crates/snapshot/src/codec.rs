//! Compression of one chunk, tried only while it pays.

use lz4::block::{CompressionMode, compress_to_buffer, decompress_to_buffer};
use serde::{Deserialize, Serialize};

use crate::CHUNK;

/// Stored by position: add variants at the end only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    Raw,
    Lz4,
}

/// The most that encoding may write before it finds that it does not pay.
pub const MAX_ENCODED: usize = CHUNK + CHUNK / 64;

#[derive(Default)]
pub struct Encoder {
    failures: u32,
    to_skip: u32,
}

impl Encoder {
    /// Returns the codec and the length of what it wrote to `out`.
    pub fn encode(&mut self, pages: &[u8], out: &mut [u8]) -> (Codec, usize) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
        } else if let Ok(len) = compress_to_buffer(pages, Some(CompressionMode::FAST(1)), false, out)
            && len < pages.len() - pages.len() / 8
        {
            self.failures = 0;
            return (Codec::Lz4, len);
        } else {
            // Data that does not compress comes in long runs.
            self.failures = (self.failures + 1).min(4);
            self.to_skip = (1 << self.failures) / 2 - 1;
        }
        out[..pages.len()].copy_from_slice(pages);
        (Codec::Raw, pages.len())
    }
}

/// None if `stored` is not exactly `out.len()` bytes in that codec.
pub fn decode<'a>(codec: Codec, stored: &'a [u8], out: &'a mut [u8]) -> Option<&'a [u8]> {
    match codec {
        Codec::Raw => (stored.len() == out.len()).then_some(stored),
        Codec::Lz4 => {
            let len = decompress_to_buffer(stored, Some(out.len() as i32), out).ok()?;
            (len == out.len()).then_some(out)
        }
    }
}

//! Compression of one chunk, tried only while it pays.
//!
//! Memory is often mostly zero words: sparse arrays, small numbers, unused capacity. Leaving those out is several
//! times faster than LZ4, which is then worth its time only when the store is what the session waits for.

use lz4::block::{CompressionMode, compress_to_buffer, decompress_to_buffer};
use serde::Deserialize;

use crate::CHUNK;

/// Stored by position: add variants at the end only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Codec {
    Raw,
    Lz4,
    /// For each 64 words of 8 bytes, a little-endian mask of those that are not zero. Then those words.
    Sparse,
    SparseLz4,
}

/// The most that encoding may write before it finds that it does not pay.
pub const MAX_ENCODED: usize = CHUNK + CHUNK / 32;
pub const MAX_STORED: usize = MAX_ENCODED + crate::seal::OVERHEAD;
const WORD: usize = 8;
const GROUP: usize = 64;
type Word = [u8; WORD];

#[derive(Default)]
pub struct Encoder {
    failures: u32,
    to_skip: u32,
    between: Vec<u8>,
}

impl Encoder {
    /// Returns the codec and the length of what it wrote to `out`, which has room for [`MAX_ENCODED`] bytes.
    pub fn encode(&mut self, pages: &[u8], out: &mut [u8], store_is_behind: bool) -> (Codec, usize) {
        if !is_sparse(pages) {
            return self.lz4_or_copy(pages, out, [Codec::Lz4, Codec::Raw]);
        }
        if !store_is_behind {
            return (Codec::Sparse, drop_zero_words(pages, out));
        }
        let mut between = std::mem::take(&mut self.between);
        between.resize(MAX_ENCODED, 0);
        let len = drop_zero_words(pages, &mut between);
        let encoded = self.lz4_or_copy(&between[..len], out, [Codec::SparseLz4, Codec::Sparse]);
        self.between = between;
        encoded
    }

    fn lz4_or_copy(&mut self, bytes: &[u8], out: &mut [u8], [compressed, copied]: [Codec; 2]) -> (Codec, usize) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
        } else if let Ok(len) =
            compress_to_buffer(bytes, Some(CompressionMode::FAST(1)), false, &mut out[..MAX_ENCODED])
            && len < bytes.len() - bytes.len() / 8
        {
            self.failures = 0;
            return (compressed, len);
        } else {
            // Data that does not compress comes in long runs.
            self.failures = (self.failures + 1).min(5);
            self.to_skip = (1 << self.failures) / 2 - 1;
        }
        out[..bytes.len()].copy_from_slice(bytes);
        (copied, bytes.len())
    }
}

/// By a sample, whose odd stride does not fall in step with a structure's size.
fn is_sparse(pages: &[u8]) -> bool {
    let sample = pages.as_chunks::<WORD>().0.iter().step_by(61);
    let count = sample.len();
    sample.filter(|word| **word == [0; WORD]).count() * 2 > count
}

fn drop_zero_words(pages: &[u8], out: &mut [u8]) -> usize {
    let groups = pages.as_chunks::<WORD>().0.as_chunks::<GROUP>().0;
    let (masks, words) = out.as_chunks_mut::<WORD>().0.split_at_mut(groups.len());
    let mut kept = 0;
    for (group, mask_out) in groups.iter().zip(masks) {
        let room: &mut [Word; GROUP] = words[kept..].first_chunk_mut().expect("there is room for every word");
        let (mut mask, mut count) = (0u64, 0);
        // Without a branch, since whether a word is zero cannot be predicted.
        for word in group {
            let is_set = *word != [0; WORD];
            room[count % GROUP] = *word;
            count += usize::from(is_set);
            mask = mask * 2 + u64::from(is_set);
        }
        *mask_out = mask.reverse_bits().to_le_bytes();
        kept += count;
    }
    (groups.len() + kept) * WORD
}

fn restore_zero_words(stored: &[u8], out: &mut [u8]) -> Option<()> {
    out.fill(0);
    let groups = out.as_chunks_mut::<WORD>().0.as_chunks_mut::<GROUP>().0;
    let (masks, words) = stored.as_chunks::<WORD>().0.split_at_checked(groups.len())?;
    let mut words = words.iter();
    for (group, mask) in groups.iter_mut().zip(masks) {
        let mut mask = u64::from_le_bytes(*mask);
        while mask != 0 {
            group[mask.trailing_zeros() as usize] = *words.next()?;
            mask &= mask - 1;
        }
    }
    words.next().is_none().then_some(())
}

/// `room` must have [`MAX_ENCODED`] bytes twice over. None if `stored` is not `len` bytes in that codec.
pub fn decode<'a>(codec: Codec, stored: &'a [u8], len: usize, room: &'a mut [u8]) -> Option<&'a [u8]> {
    let (first, second) = room.split_at_mut(MAX_ENCODED);
    let bytes = match codec {
        Codec::Raw | Codec::Sparse => stored,
        Codec::Lz4 | Codec::SparseLz4 => {
            let len = decompress_to_buffer(stored, Some(MAX_ENCODED as i32), first).ok()?;
            &first[..len]
        }
    };
    match codec {
        Codec::Raw | Codec::Lz4 => (bytes.len() == len).then_some(bytes),
        Codec::Sparse | Codec::SparseLz4 => restore_zero_words(bytes, &mut second[..len]).map(|()| &second[..len]),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::PAGE;

    fn pages(count: usize, zero_in_256: u8, mask: u64) -> Vec<u8> {
        let word = |_| if rand::random::<u8>() < zero_in_256 { 0 } else { rand::random::<u64>() & mask };
        (0..count * PAGE / WORD).map(word).flat_map(u64::to_le_bytes).collect()
    }

    fn round_trip(pages: &[u8], behind: bool) -> Codec {
        let (mut stored, mut room) = (vec![0xaa; MAX_ENCODED], vec![0xaa; 2 * MAX_ENCODED]);
        let (codec, len) = Encoder::default().encode(pages, &mut stored, behind);
        assert!(decode(codec, &stored[..len], pages.len(), &mut room) == Some(pages));
        codec
    }

    #[test]
    fn each_kind_of_data_gets_the_codec_that_pays() {
        assert_eq!(round_trip(&pages(64, 0, u64::MAX), true), Codec::Raw);
        assert_eq!(round_trip(&pages(64, 0, 0xf), false), Codec::Lz4);
        assert_eq!(round_trip(&pages(64, 200, 0xf), false), Codec::Sparse);
        assert_eq!(round_trip(&pages(64, 200, 0xf), true), Codec::SparseLz4);
        assert_eq!(round_trip(&pages(64, 160, u64::MAX), true), Codec::Sparse);
    }

    #[test]
    fn the_sparse_codecs_read_what_version_1_wrote() {
        // Words 1 and 511 of one page, as masks and words; and then the same as one LZ4 block.
        let sparse = [&[2][..], &[0; 62], &[0x80], b"first...", b"last...."].concat();
        let packed = [&[0x2f, 2, 0, 1, 0, 42, 0xf0, 2, 0x80][..], b"first...", b"last...."].concat();
        let page = [&[0; 8][..], b"first...", &[0; PAGE - 24], b"last...."].concat();
        for (codec, stored) in [(Codec::Sparse, sparse), (Codec::SparseLz4, packed)] {
            assert!(decode(codec, &stored, PAGE, &mut vec![0; 2 * MAX_ENCODED]) == Some(&page), "{codec:?}");
        }
    }

    #[test]
    fn data_that_only_looks_sparse_in_the_sample_still_fits() {
        let mut dense = pages(64, 0, u64::MAX);
        dense.as_chunks_mut::<WORD>().0.iter_mut().step_by(61).for_each(|word| *word = [0; WORD]);
        assert_eq!([round_trip(&dense, false), round_trip(&dense, true)], [Codec::Sparse; 2]);
    }

    proptest! {
        #[test]
        fn any_pages_come_back(count in 1..=64usize, zeros: u8, mask: u64, behind: bool) {
            round_trip(&pages(count, zeros, mask), behind);
        }

        #[test]
        fn garbage_never_panics(stored: Vec<u8>, codec in prop::sample::select(&[Codec::Raw, Codec::Lz4, Codec::Sparse, Codec::SparseLz4])) {
            let decoded = decode(codec, &stored, PAGE, &mut vec![0; 2 * MAX_ENCODED]).map(<[u8]>::len);
            prop_assert!(decoded.is_none_or(|len| len == PAGE));
        }
    }
}

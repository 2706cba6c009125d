//! Cutting a file into pieces, at places that its content decides.
//!
//! An image of memory gains and loses whole pages, which shifts all that follows. Cuts that move with
//! the pages leave the later pieces as they were.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use serde::{Deserialize, Serialize};
use sord_host::in_parallel;
use sord_protocol::Digest;

const PAGE: usize = 4096;
const SMALLEST: u32 = 256 << 10;
pub(super) const LARGEST: u32 = 2 << 20;
/// One page in two to the power of this ends a piece.
const RARITY: u32 = 7;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Piece(pub(super) Digest, pub(super) u32);

/// A large file is cut in parts, on several processors if that `is_urgent`.
pub(super) fn cut_file(path: &Path, size: u64, is_urgent: bool) -> io::Result<Vec<Piece>> {
    const PART: u64 = 64 << 20;
    let cut_part = |start: u64| {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(start))?;
        cut(file, PART.min(size - start))
    };
    let starts = (0..size).step_by(PART as usize);
    let parts =
        if is_urgent { in_parallel(starts, cut_part) } else { starts.map(cut_part).collect() };
    Ok(parts.into_iter().collect::<io::Result<Vec<_>>>()?.concat())
}

fn cut(mut file: impl Read, size: u64) -> io::Result<Vec<Piece>> {
    let mut buffer = vec![0; size.min(SMALLEST.into()) as usize];
    let (mut pieces, mut hasher, mut left) = (Vec::new(), blake3::Hasher::new(), size);
    while left > 0 {
        let bytes = &mut buffer[..left.min(SMALLEST.into()) as usize];
        file.read_exact(bytes)?;
        left -= bytes.len() as u64;
        let mut rest = &*bytes;
        while let Some(end) = next_cut(hasher.count() as usize, rest) {
            pieces.push(finish(hasher.update(&rest[..end])));
            rest = &rest[end..];
        }
        hasher.update(rest);
    }
    pieces.extend((hasher.count() > 0).then(|| finish(&mut hasher)));
    Ok(pieces)
}

/// Where in `bytes` a piece ends, which has `so_far` bytes before them.
fn next_cut(so_far: usize, bytes: &[u8]) -> Option<usize> {
    let mut pages = bytes.as_chunks::<PAGE>().0.iter().zip((PAGE..).step_by(PAGE));
    let ends_piece = |page, length| {
        length >= LARGEST as usize || (length >= SMALLEST as usize && is_landmark(page))
    };
    pages.find(|(page, end)| ends_piece(*page, so_far + end)).map(|(_, end)| end)
}

/// A few of its words decide, so that this costs nothing beside the hash.
fn is_landmark(page: &[u8; PAGE]) -> bool {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let words = page.as_chunks::<8>().0.iter().step_by(61).map(|word| u64::from_le_bytes(*word));
    words
        .fold(1, |mixed: u64, word| (mixed.rotate_left(32) ^ word).wrapping_mul(GOLDEN))
        .leading_zeros()
        >= RARITY
}

fn finish(hasher: &mut blake3::Hasher) -> Piece {
    let piece = Piece(hasher.finalize().into(), hasher.count() as u32);
    hasher.reset();
    piece
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_that_are_inserted_change_only_the_pieces_around_them() {
        let mut bytes = vec![0; (32 << 20) + 17];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        let before = cut(&bytes[..], bytes.len() as u64).unwrap();
        let mut rest = &bytes[..];
        for Piece(digest, length) in &before {
            assert_eq!(*digest, blake3::hash(rest.split_off(..*length as usize).unwrap()).into());
        }
        assert!(rest.is_empty() && before.len() > 30);

        bytes.splice(1 << 20..1 << 20, [7; 3 * PAGE]);
        let after = cut(&bytes[..], bytes.len() as u64).unwrap();
        assert!(after.iter().filter(|piece| !before.contains(piece)).count() <= 3);
    }
}

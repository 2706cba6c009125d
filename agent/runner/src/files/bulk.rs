//! Reading and writing a cache's large files past the kernel's page cache.
//!
//! Such a file has to reach the disk before it counts, and is mostly read once. Keeping it in memory
//! as well would take longer than the disk does, and push out what the machine's owner is using.

use std::{
    fs::File,
    io::{self, BufRead, Read, Write},
    ops::Range,
};

use rustix::fs::{OFlags, fcntl_setfl};

/// From this size on, a file is large.
pub(crate) const LARGE: u64 = 64 << 20;
/// No disk's blocks are larger.
const BLOCK: usize = 4096;
const PIECE: usize = 1 << 20;

/// A buffer that a disk can fill or empty directly.
pub(crate) struct Piece {
    bytes: Vec<u8>,
    aligned: Range<usize>,
}

/// Reads a file of any size from its start.
pub(crate) struct Reader {
    file: File,
    piece: Piece,
    unread: Range<usize>,
    left: u64,
}

impl Piece {
    pub(crate) fn for_file(size: u64) -> Self {
        let length = size.min(PIECE as u64) as usize;
        if size < LARGE {
            return Self { bytes: vec![0; length], aligned: 0..length };
        }
        let bytes = vec![0; length + BLOCK];
        let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK;
        Self { bytes, aligned: start..start + length }
    }

    /// As much of it as `left` bytes need.
    pub(crate) fn up_to(&mut self, left: u64) -> &mut [u8] {
        let length = left.min(self.aligned.len() as u64) as usize;
        &mut self.bytes[self.aligned.clone()][..length]
    }
}

/// A file system that cannot do this goes on as usual.
pub(crate) fn bypass_memory(file: &File, size: u64) {
    if size >= LARGE {
        let _ = fcntl_setfl(file, OFlags::DIRECT);
    }
}

/// Writes a [`Piece`], or the shorter last one, which has to go the usual way.
pub(crate) fn write(mut file: &File, piece: &[u8], is_large: bool) -> io::Result<()> {
    if is_large && !piece.len().is_multiple_of(BLOCK) {
        fcntl_setfl(file, OFlags::empty())?;
    }
    file.write_all(piece)
}

impl Reader {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        let left = file.metadata()?.len();
        bypass_memory(&file, left);
        Ok(Self { file, piece: Piece::for_file(left), unread: 0..0, left })
    }

    pub(crate) fn left(&self) -> u64 {
        self.left
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let piece = self.piece.up_to(u64::MAX);
        if self.unread.is_empty() && self.left > 0 {
            let length = (self.file.read(piece)? as u64).min(self.left);
            self.left = if length == 0 { 0 } else { self.left - length };
            self.unread = 0..length as usize;
        }
        Ok(&piece[self.unread.clone()])
    }

    fn consume(&mut self, amount: usize) {
        self.unread.start += amount;
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

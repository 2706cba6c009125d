//! Many files as one stream: each is its digest, its size as eight big-endian bytes, and its content.

use std::{
    fs::File,
    io::{self, BufRead, Read, Write},
    path::Path,
};

use sord_protocol::Digest;

use super::{At, FileError, bulk::Piece};

/// Large enough that hashing runs at full speed, and small enough to stay in the processor's cache.
pub const BUFFER: usize = 256 << 10;

/// One of a user's files, ready to be read as its part of a bundle.
pub fn part(digest: Digest, path: &Path) -> Result<impl Read + use<>, FileError> {
    let file = File::open(path).at(path)?;
    let size = file.metadata().at(path)?.len();
    Ok(io::Cursor::new(header(digest, size)).chain(file.take(size)))
}

pub(crate) fn header(digest: Digest, size: u64) -> Vec<u8> {
    [&digest.0[..], &size.to_be_bytes()].concat()
}

/// Stands in for files that are gone, so that the receiver finds them damaged.
pub fn send_none(digests: &[Digest], sink: &mut impl Write) -> io::Result<()> {
    digests.iter().try_for_each(|digest| sink.write_all(&header(*digest, 0)))
}

/// The digest and size of the next file, whose content [`copy`] then takes.
pub fn next(reader: &mut impl BufRead) -> Result<Option<(Digest, u64)>, FileError> {
    if reader.fill_buf().map_err(FileError::Transfer)?.is_empty() {
        return Ok(None);
    }
    let (mut digest, mut size) = ([0; 32], [0; 8]);
    reader
        .read_exact(&mut digest)
        .and_then(|()| reader.read_exact(&mut size))
        .map_err(FileError::Transfer)?;
    Ok(Some((Digest(digest), u64::from_be_bytes(size))))
}

/// Gives a file's content to `write` in pieces, and checks it against its digest.
pub fn copy(
    reader: &mut impl Read,
    (digest, mut left): (Digest, u64),
    mut write: impl FnMut(&[u8]) -> Result<(), FileError>,
) -> Result<(), FileError> {
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), Piece::for_file(left));
    while left > 0 {
        let piece = buffer.up_to(left);
        reader.read_exact(piece).map_err(FileError::Transfer)?;
        hasher.update(piece);
        write(piece)?;
        left -= piece.len() as u64;
    }
    if Digest::from(hasher.finalize()) == digest {
        Ok(())
    } else {
        Err(FileError::Mismatch(digest))
    }
}

/// Copies all of `source` in the pieces in which it comes, which `io::copy` would cut smaller.
pub fn pour(mut source: impl BufRead, sink: &mut impl Write) -> io::Result<u64> {
    let mut total = 0;
    loop {
        let piece = source.fill_buf()?;
        let length @ 1.. = piece.len() else { return Ok(total) };
        sink.write_all(piece)?;
        source.consume(length);
        total += length as u64;
    }
}

//! Many files as one stream: each is its digest, its size as eight big-endian bytes, and its content.

use std::{
    fs::File,
    io::{self, BufRead, Read, Write},
    path::Path,
};

use sord_protocol::Digest;

use super::{At, FileError};

/// Large enough that hashing runs at full speed, and small enough to stay in the processor's cache.
pub const BUFFER: usize = 256 << 10;

/// One file, ready to be read as its part of a bundle.
pub fn part(digest: Digest, path: &Path) -> Result<impl Read + use<>, FileError> {
    let file = File::open(path).at(path)?;
    let size = file.metadata().at(path)?.len();
    let header = [&digest.0[..], &size.to_be_bytes()].concat();
    Ok(io::Cursor::new(header).chain(file.take(size)))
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

/// Copies a file's content to `file`, which is at `path`, and checks it against its digest.
pub fn copy(
    reader: &mut impl BufRead,
    (digest, mut left): (Digest, u64),
    mut file: &File,
    path: &Path,
) -> Result<(), FileError> {
    let mut hasher = blake3::Hasher::new();
    while left > 0 {
        let buffer = reader.fill_buf().map_err(FileError::Transfer)?;
        if buffer.is_empty() {
            return Err(FileError::Transfer(io::ErrorKind::UnexpectedEof.into()));
        }
        let length = left.min(buffer.len() as u64) as usize;
        hasher.update(&buffer[..length]);
        file.write_all(&buffer[..length]).at(path)?;
        reader.consume(length);
        left -= length as u64;
    }
    if Digest::from(hasher.finalize()) == digest {
        Ok(())
    } else {
        Err(FileError::Mismatch(digest))
    }
}

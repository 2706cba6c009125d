//! CBOR values on a byte stream, each after its length as four big-endian bytes.

use std::io::{self, Read, Write};

use serde::{Serialize, de::DeserializeOwned};

/// Room for a job's megabyte of arguments, twice over.
pub const LARGEST: usize = 4 << 20;

pub fn to_cbor(value: &impl Serialize) -> Vec<u8> {
    cbor4ii::serde::to_vec(Vec::new(), value).expect("plain data encodes into memory")
}

pub fn from_cbor<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    cbor4ii::serde::from_slice(bytes)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.to_string()))
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut frame =
        cbor4ii::serde::to_vec(vec![0; 4], value).expect("plain data encodes into memory");
    let length = u32::try_from(frame.len() - 4).unwrap_or(u32::MAX);
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

/// Checks a frame's header before anything is allocated for it.
pub fn length(header: [u8; 4], largest: usize) -> io::Result<usize> {
    match u32::from_be_bytes(header) as usize {
        length if length <= largest => Ok(length),
        length => {
            let why = format!("a frame of {length} bytes is over the limit of {largest}");
            Err(io::Error::new(io::ErrorKind::InvalidData, why))
        }
    }
}

pub fn write(mut writer: impl Write, value: &impl Serialize) -> io::Result<()> {
    writer.write_all(&encode(value))
}

pub fn read<T: DeserializeOwned>(reader: impl Read) -> io::Result<T> {
    from_cbor(&read_bytes(reader)?)
}

pub(crate) fn read_bytes(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; 4];
    reader.read_exact(&mut header)?;
    let mut body = vec![0; length(header, LARGEST)?];
    reader.read_exact(&mut body)?;
    Ok(body)
}

/// Takes the first frame's body out of `bytes`, if all of it is there.
pub(crate) fn take(bytes: &mut Vec<u8>) -> Option<Vec<u8>> {
    let end = 4 + u32::from_be_bytes(*bytes.first_chunk()?) as usize;
    let body = bytes.get(4..end)?.to_vec();
    bytes.drain(..end);
    Some(body)
}

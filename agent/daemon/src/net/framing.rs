//! [`frame`]s on asynchronous streams.

use std::{fmt, io};

use serde::{Serialize, de::DeserializeOwned};
use sord_runner::frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A stream to another node, or to this one.
pub(crate) type Channel = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl fmt::Debug for dyn Duplex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Channel")
    }
}

pub(crate) async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    value: &impl Serialize,
) -> io::Result<()> {
    stream.write_all(&frame::encode(value)).await?;
    stream.flush().await
}

pub(crate) async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    frame::from_cbor(&receive_bytes(stream, frame::LARGEST).await?)
}

/// For a report or an audit, which this node has asked a member for.
pub(crate) async fn receive_large<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    frame::from_cbor(&receive_bytes(stream, 64 * frame::LARGEST).await?)
}

/// Memory is taken as the bytes come, not as the header claims.
pub(crate) async fn receive_bytes(
    stream: &mut (impl AsyncRead + Unpin),
    largest: usize,
) -> io::Result<Vec<u8>> {
    let length = frame::length(stream.read_u32().await?.to_be_bytes(), largest)?;
    let mut body = Vec::with_capacity(length.min(16 << 10));
    match stream.take(length as u64).read_to_end(&mut body).await? == length {
        true => Ok(body),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use proptest::{prelude::*, test_runner::RngSeed};
    use sord_protocol::Message;

    use super::*;

    #[test]
    fn an_oversized_frame_is_refused_at_its_header() {
        let error = block_on(receive::<Message>(&mut &[0xff; 4][..])).unwrap_err();
        assert!(error.to_string().contains("over the limit"), "{error}");
    }

    #[test]
    fn deep_nesting_is_refused() {
        let nested = [[0xa1, 0x61, b'x'].repeat(100_000), vec![0]].concat();
        assert!(frame::from_cbor::<serde::de::IgnoredAny>(&nested).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn noise_is_an_error_and_the_next_frame_is_still_read(noise: Vec<u8>) {
            let stream = [&(noise.len() as u32).to_be_bytes(), &noise[..], &frame::encode(&7)].concat();
            let mut stream = stream.as_slice();
            prop_assert!(block_on(receive::<Message>(&mut stream)).is_err());
            prop_assert_eq!(block_on(receive::<u8>(&mut stream))?, 7);
        }
    }
}

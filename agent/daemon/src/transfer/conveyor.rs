//! Carrying a stream between the event loop and a thread that works on the disk.
//!
//! Bytes cross in large pieces, a few of which may wait. So both sides work at once, and neither is
//! woken for each packet.

use std::io::{self, BufRead, Cursor, Read, Write};

use sord_protocol::Digest;
use sord_runner::Cache;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};

use crate::blocking::blocking;

const PIECE: usize = 512 << 10;
const WAITING: usize = 4;

/// A stream's bytes, for a thread that may block.
pub(crate) struct Arriving {
    pieces: mpsc::Receiver<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
}

/// Takes bytes for a stream, on a thread that may block.
pub(crate) struct Leaving(mpsc::Sender<Vec<u8>>);

/// Has `work` read `source`, off the event loop. Nothing reaches it before a piece is full or the stream ends.
pub(crate) async fn read_off_loop<T: Send + 'static>(
    mut source: impl AsyncRead + Unpin,
    work: impl FnOnce(&mut Arriving) -> T + Send + 'static,
) -> T {
    let (sender, pieces) = mpsc::channel(WAITING);
    let carry = async move {
        loop {
            let piece = fill(&mut source).await;
            let is_last = !piece.as_ref().is_ok_and(|piece| piece.len() == PIECE);
            if sender.send(piece).await.is_err() || is_last {
                drop(sender);
                return std::future::pending().await;
            }
        }
    };
    tokio::select! {
        done = blocking(move || work(&mut Arriving { pieces, piece: Cursor::default() })) => done,
        never = carry => never,
    }
}

/// Has `work` write all of `sink`, off the event loop.
pub(crate) async fn write_off_loop(
    mut sink: impl AsyncWrite + Unpin,
    work: impl FnOnce(&mut io::BufWriter<Leaving>) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let (sender, mut pieces) = mpsc::channel(WAITING);
    let write = blocking(move || {
        let mut leaving = io::BufWriter::with_capacity(PIECE, Leaving(sender));
        work(&mut leaving).and_then(|()| leaving.flush())
    });
    let carry = async {
        while let Some(piece) = pieces.recv().await {
            sink.write_all(&piece).await?;
        }
        Ok(())
    };
    tokio::try_join!(write, carry)?;
    sink.shutdown().await
}

async fn fill(source: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let (mut piece, mut filled) = (vec![0; PIECE], 0);
    while filled < PIECE {
        match source.read(&mut piece[filled..]).await? {
            0 => break,
            length => filled += length,
        }
    }
    piece.truncate(filled);
    Ok(piece)
}

impl BufRead for Arriving {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.piece.fill_buf()?.is_empty()
            && let Some(piece) = self.pieces.blocking_recv()
        {
            self.piece = Cursor::new(piece?);
        }
        self.piece.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.piece.consume(amount);
    }
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        Read::read(&mut self.piece, buffer)
    }
}

impl Write for Leaving {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.0.blocking_send(piece.to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Streams files out of a cache, in constant memory.
pub(crate) async fn write_bundle(
    cache: Cache,
    digests: Vec<Digest>,
    sink: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    write_off_loop(sink, move |sink| cache.send(&digests, sink)).await
}

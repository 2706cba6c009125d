//! The stream that is kept open to each peer for the protocol's messages.

use std::{io, mem, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sord_accounting::Versions;
use sord_protocol::{AttemptId, Digest, JobId, Order, User};
use sord_runner::{Stream, frame};
use sord_trust::Signed;
use tokio::{
    io::AsyncWriteExt,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
};

use super::framing::Channel;

/// Longer than any pause between heartbeats. After it the connection is free to close.
const IDLE: Duration = Duration::from_secs(15);
/// Messages for a peer that is this far behind are dropped, as a lossy network would.
const BACKLOG: usize = 4096;
const BACKLOG_IN_BYTES: usize = 64 << 20;

/// The first frame on every stream: what it is for.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Opening {
    /// Frames follow, each a message.
    Messages,
    /// Asks for some of an attempt's inputs, as a bundle.
    Inputs { attempt: AttemptId, digests: Vec<Digest> },
    /// Asks for the manifest `list` of an attempt's files, or for some of the files on it.
    Outputs { attempt: AttemptId, list: Digest, digests: Vec<Digest> },
    /// Asks for the `index` of a checkpoint that this attempt made, or for some of its pieces. A node that is
    /// to resume from it shows its order.
    Pieces {
        attempt: AttemptId,
        index: Digest,
        digests: Vec<Digest>,
        warrant: Option<Signed<Order>>,
    },
    /// Asks for lists and files that a workflow's tasks have left.
    Supplies { workflow: JobId, user: User, digests: Vec<Digest> },
    /// Asks for an attempt's output from `offset` on, as plain bytes.
    Log { attempt: AttemptId, stream: Stream, offset: u64, follow: bool },
    /// Answered by whether the attempt still reads its input.
    Feed {
        attempt: AttemptId,
        offset: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
        last: bool,
    },
    /// Starts a comparison of the pool's policy and totals.
    Bulletins(Versions),
    /// Questions to an aggregator follow.
    Desk,
    /// Asks for an audit of the ledger.
    Audit,
    /// Each empty frame that follows asks for the metrics.
    Metrics,
    /// Asks to be dialled back.
    Probe,
    /// Offers to relay, since the sender has peers on more than one network.
    Junction,
    /// Asks for the plan and the spot load.
    Plan,
    /// Asks which files a running attempt has written to.
    Partials { attempt: AttemptId },
    /// Answered by whether there is such a file, and then by its bytes from `offset` on.
    Partial { attempt: AttemptId, path: sord_profiles::Text, offset: u64 },
}

/// A frame, with its part of the bytes that may wait.
type Waiting = (Vec<u8>, OwnedSemaphorePermit);

#[derive(Debug)]
pub(super) struct Link {
    frames: mpsc::Sender<Waiting>,
    room: Arc<Semaphore>,
}

impl Link {
    /// Starts a task that writes frames to the stream once it is open.
    pub(super) fn spawn(opened: oneshot::Receiver<Channel>) -> Self {
        let (sender, frames) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            if let Ok(stream) = opened.await
                && let Err(error) = write(stream, frames).await
            {
                tracing::debug!(%error, "a stream of messages broke");
            }
        });
        Self { frames: sender, room: Arc::new(Semaphore::new(BACKLOG_IN_BYTES)) }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.frames.is_closed()
    }

    /// Says whether there was room for it.
    pub(super) fn send(&self, frame: Vec<u8>) -> bool {
        let room = self.room.clone().try_acquire_many_owned(frame.len() as u32);
        room.is_ok_and(|room| self.frames.try_send((frame, room)).is_ok())
    }
}

async fn write(mut stream: Channel, mut frames: mpsc::Receiver<Waiting>) -> io::Result<()> {
    let (mut opening, mut batch) = (frame::encode(&Opening::Messages), Vec::new());
    loop {
        match tokio::time::timeout(IDLE, frames.recv_many(&mut batch, 64)).await {
            Err(_) => frames.close(),
            Ok(0) => return stream.shutdown().await,
            Ok(_) => {
                let mut bytes = mem::take(&mut opening);
                batch.iter().for_each(|(frame, _)| bytes.extend(frame));
                stream.write_all(&bytes).await?;
                stream.flush().await?;
                batch.clear();
            }
        }
    }
}

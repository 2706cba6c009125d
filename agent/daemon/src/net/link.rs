//! The stream that is kept open to each peer for the protocol's messages.

use std::{io, time::Duration};

use serde::{Deserialize, Serialize};
use sord_protocol::{AttemptId, Digest};
use sord_runner::{Stream, frame};
use tokio::{
    io::AsyncWriteExt,
    sync::{mpsc, oneshot},
};

use super::framing::Channel;
use crate::accounts::Versions;

/// Longer than any pause between heartbeats. After it the connection is free to close.
const IDLE: Duration = Duration::from_secs(15);
/// Messages for a peer that is this far behind are dropped, as a lossy network would.
const BACKLOG: usize = 4096;

/// The first frame on every stream: what it is for.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Opening {
    /// Frames follow, each a message.
    Messages,
    /// Asks for some of an attempt's inputs, as a bundle.
    Inputs {
        attempt: AttemptId,
        digests: Vec<Digest>,
    },
    Outputs {
        attempt: AttemptId,
        digests: Vec<Digest>,
    },
    /// Asks for an attempt's output from `offset` on, as plain bytes.
    Log {
        attempt: AttemptId,
        stream: Stream,
        offset: u64,
        follow: bool,
    },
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
}

/// Starts a task that writes frames to the stream once it is open.
pub(super) fn spawn(opened: oneshot::Receiver<Channel>) -> mpsc::Sender<Vec<u8>> {
    let (sender, frames) = mpsc::channel(BACKLOG);
    tokio::spawn(async move {
        if let Ok(stream) = opened.await
            && let Err(error) = write(stream, frames).await
        {
            tracing::debug!(%error, "a stream of messages broke");
        }
    });
    sender
}

async fn write(mut stream: Channel, mut frames: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    let mut batch = vec![frame::encode(&Opening::Messages)];
    loop {
        match tokio::time::timeout(IDLE, frames.recv_many(&mut batch, 64)).await {
            Err(_) => frames.close(),
            Ok(0) => return stream.shutdown().await,
            Ok(_) => {
                stream.write_all(&batch.concat()).await?;
                stream.flush().await?;
                batch.clear();
            }
        }
    }
}

//! The files of an attempt that is still running, as they are at present.

use std::io::{self, Seek, SeekFrom};

use sord_profiles::Text;
use sord_protocol::AttemptId;
use sord_runner::{Partial, bundle};
use sord_trust::NodeId;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use super::{holding::holding_for, paced};
use crate::{
    agent::Agent,
    blocking::blocking,
    net::{Opening, framing, framing::Channel},
    traffic::Urgency,
};

pub(crate) async fn list(
    agent: &Agent,
    node: NodeId,
    attempt: AttemptId,
) -> io::Result<Vec<Partial>> {
    framing::receive(&mut agent.node.open(node, &Opening::Partials { attempt }).await?).await
}

/// Gives `None` if the attempt has no such file.
pub(crate) async fn open(
    agent: &Agent,
    (node, attempt): (NodeId, AttemptId),
    path: Text,
    offset: u64,
) -> io::Result<Option<Channel>> {
    let mut channel = agent.node.open(node, &Opening::Partial { attempt, path, offset }).await?;
    Ok(framing::receive::<bool>(&mut channel).await?.then_some(channel))
}

/// An attempt that has yet to be staged, or has been cleared, has none.
pub(crate) async fn serve_list(
    agent: &Agent,
    (peer, attempt): (NodeId, AttemptId),
    channel: &mut Channel,
) -> io::Result<()> {
    holding_for(agent, peer, attempt).await?;
    let folder = agent.runner.folder(attempt);
    framing::send(channel, &blocking(move || folder.partials()).await.unwrap_or_default()).await
}

/// It stops at the file's present end, however fast the job writes.
pub(crate) async fn serve_file(
    agent: &Agent,
    (peer, attempt): (NodeId, AttemptId),
    (path, offset): (Text, u64),
    channel: Channel,
) -> io::Result<()> {
    holding_for(agent, peer, attempt).await?;
    let mut channel = paced(agent, peer, channel, Urgency::Whenever);
    let folder = agent.runner.folder(attempt);
    let opened = blocking(move || {
        let mut file = folder.open_partial(path.as_path())?;
        let size = file.metadata()?.len();
        let left = size - file.seek(SeekFrom::Start(offset.min(size)))?;
        io::Result::Ok(tokio::fs::File::from_std(file).take(left))
    });
    let opened = opened.await;
    framing::send(&mut channel, &opened.is_ok()).await?;
    if let Ok(file) = opened {
        tokio::io::copy_buf(&mut BufReader::with_capacity(bundle::BUFFER, file), &mut channel)
            .await?;
    }
    channel.shutdown().await
}

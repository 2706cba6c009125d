//! Asking an attempt's other node for its files and logs, and sending it standard input.

use std::{
    io::{self, SeekFrom},
    ops::Range,
    time::Duration,
};

use sord_profiles::Bytes;
use sord_protocol::{AttemptId, Digest, Job, JobId, Outcome, User};
use sord_runner::{Cache, Copies, FileError, Journal, Stream, bundle};
use sord_trust::NodeId;
use tokio::{
    fs::File,
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWrite, AsyncWriteExt},
};
use tokio_util::io::InspectReader;

use super::conveyor::{Arriving, read_off_loop};
use crate::{
    agent::Agent,
    blocking::blocking,
    net::{Opening, framing},
    traffic::Urgency,
};

/// So many fit in one frame.
pub(super) const DIGESTS_PER_REQUEST: usize = 50_000;
const RECONNECT: Duration = Duration::from_millis(500);

/// With `copies`, large files that have to be fetched are also copied for the job as they come.
pub(crate) async fn fetch_inputs(
    agent: &Agent,
    keeper: NodeId,
    (attempt, urgency, takes_turns): (AttemptId, Urgency, bool),
    (user, manifest): (&User, Digest),
    copies: &mut Option<Copies>,
) -> Result<(), FileError> {
    let source = Source {
        agent,
        job: attempt.job,
        node: keeper,
        urgency,
        takes_turns,
        request: &|digests| Opening::Inputs { attempt, digests },
    };
    source.fetch_manifest(&agent.pool.cache(user), manifest, copies).await
}

/// Brings an attempt's logs and files to this node's disk.
pub(crate) async fn collect(
    agent: &Agent,
    attempt: AttemptId,
    node: NodeId,
    user: User,
    outcome: &Outcome,
) -> io::Result<()> {
    if !outcome.has_files() && outcome.lengths() == [0; 3] {
        return Ok(());
    }
    let (job, results) = (attempt.job, agent.results.clone());
    blocking(move || results.create(job)).await?;
    for (stream, length) in
        Stream::ALL.into_iter().zip(outcome.lengths()).filter(|(_, length)| *length > 0)
    {
        let request = Opening::Log { attempt, stream, offset: 0, follow: false };
        let log = open(agent, node, &request, (Bytes(length), Urgency::Whenever)).await?;
        let path = agent.results.log(job, stream);
        let save = move |log: &mut Arriving| {
            let mut file = std::fs::File::create(path)?;
            match bundle::pour(log, &mut file)? == length {
                true => file.sync_data(),
                false => Err(io::Error::other("the transfer of its output broke off")),
            }
        };
        read_off_loop(log.take(length), save).await?;
    }
    if outcome.has_files() {
        collect_files(agent, (attempt, node), user, outcome).await?;
    }
    let results = agent.results.clone();
    blocking(move || results.sync(job)).await
}

/// An array's are on the lists that its journal names, which must be here already.
async fn collect_files(
    agent: &Agent,
    (attempt, node): (AttemptId, NodeId),
    user: User,
    outcome: &Outcome,
) -> io::Result<()> {
    let (job, results, cache) = (attempt.job, agent.results.clone(), agent.pool.cache(&user));
    let (own, [.., journal]) = (outcome.outputs, outcome.lengths());
    let hold = move || {
        let chapters =
            Journal::open(&results.log(job, Stream::Journal), own.map_or(journal, |_| 0))?;
        let lists =
            own.into_iter().chain(chapters.map_while(Result::ok).filter_map(|it| it.heading.files));
        let held: Vec<_> = lists.map(|list| (user.clone(), list)).collect();
        results.hold(job, &held).map(|()| held)
    };
    for (_, list) in blocking(hold).await? {
        let request = &|digests| Opening::Outputs { attempt, list, digests };
        match (Source { agent, job, node, urgency: Urgency::Whenever, takes_turns: false, request })
            .fetch_manifest(&cache, list, &mut None)
            .await
        {
            // No further try would mend it. `fetch` names the file, and brings the others.
            Err(error @ FileError::Mismatch(_)) => {
                tracing::error!(%job, %error, "a result is damaged")
            }
            fetched => fetched.map_err(io::Error::other)?,
        }
    }
    Ok(())
}

/// Copies a part of the output that is on this node's disk.
pub(crate) async fn copy_kept(
    agent: &Agent,
    (job, stream): (JobId, Stream),
    part: Range<u64>,
    sink: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    if part.is_empty() {
        return Ok(());
    }
    let mut file = File::open(agent.results.log(job, stream)).await?;
    file.seek(SeekFrom::Start(part.start)).await?;
    let mut file =
        tokio::io::BufReader::with_capacity(bundle::BUFFER, file.take(part.end - part.start));
    tokio::io::copy_buf(&mut file, sink).await.map(drop)
}

/// Copies the output that a job had made by its last checkpoint, if this node has one.
async fn copy_checkpointed(
    agent: &Agent,
    job: Job,
    (stream, mut offset): (Stream, u64),
    sink: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    if job.recovery.kept.is_none() {
        return Ok(());
    }
    let (store, id) = (agent.checkpoints.clone(), job.id);
    let Some(pieces) = blocking(move || Some(store.kept(&job)?.log(&store.of(id), stream))).await
    else {
        let salvaged =
            tokio::fs::metadata(agent.results.log(id, stream)).await.map_or(0, |log| log.len());
        return copy_kept(agent, (id, stream), offset..salvaged, sink).await;
    };
    for (path, length) in pieces {
        if offset < length {
            let piece = tokio::fs::read(path).await?;
            sink.write_all(piece.get(offset as usize..).unwrap_or_default()).await?;
        }
        offset = offset.saturating_sub(length);
    }
    Ok(())
}

/// Copies an array's output to `sink`, which grows whenever the results of a batch come.
pub(crate) async fn relay_array_log(
    agent: &Agent,
    (id, stream): (JobId, Stream),
    (mut offset, follow): (u64, bool),
    mut sink: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let length = |job: &Job| {
        job.array
            .as_ref()
            .filter(|_| job.has_results_here())
            .map_or(0, |array| array.lengths()[stream as usize])
    };
    loop {
        let job = agent.job_when(id, |job| !follow || length(job) > offset).await;
        let Some(job) = job.map_err(io::Error::other)? else { return Ok(()) };
        copy_kept(agent, (id, stream), offset..length(&job), &mut sink).await?;
        offset = offset.max(length(&job));
        if !follow || job.conclusion().is_some() {
            return Ok(());
        }
    }
}

/// Copies one attempt's output to `sink`: from its node while it runs, and from this node's disk once
/// it has ended. Returns at its end, or when another attempt takes its place.
pub(crate) async fn relay_log(
    agent: &Agent,
    attempt: AttemptId,
    stream: Stream,
    (mut offset, follow): (u64, bool),
    mut sink: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let superseded = |job: &Job| job.attempts() > attempt.number;
    let has_begun = |job: &Job| !follow || superseded(job) || node_running(job, attempt).is_some();
    while let Some(job) = agent.job_when(attempt.job, has_begun).await.map_err(io::Error::other)? {
        if superseded(&job) {
            break;
        }
        if job.conclusion().is_some() {
            return match job.outcome().map_or(0, |outcome| outcome.lengths()[stream as usize]) {
                0 => copy_checkpointed(agent, job, (stream, offset), &mut sink).await,
                length => copy_kept(agent, (job.id, stream), offset..length, &mut sink).await,
            };
        }
        let Some(node) = node_running(&job, attempt) else {
            return copy_checkpointed(agent, job, (stream, offset), &mut sink).await;
        };
        let opening = Opening::Log { attempt, stream, offset, follow };
        let live = async {
            let copied = async {
                copy_counting(agent.node.open(node, &opening).await?, &mut sink, &mut offset).await
            };
            let copied = copied.await;
            if follow {
                tokio::time::sleep(RECONNECT).await;
            }
            copied
        };
        tokio::select! {
            copied = live => if !follow { return copied },
            _ = agent.job_when(attempt.job, superseded) => {}
        }
    }
    Ok(())
}

/// Says whether the attempt still reads its input. One that was handed back unbegun has read nothing,
/// so the next takes its place.
pub(crate) async fn feed(
    agent: &Agent,
    AttemptId { job: id, number }: AttemptId,
    offset: u64,
    bytes: Vec<u8>,
    last: bool,
) -> io::Result<bool> {
    let superseded = |job: &Job| job.setbacks.iter().any(|setback| setback.attempt >= number);
    let running = |job: &Job| {
        Some(job.attempt())
            .filter(|it| it.number >= number)
            .and_then(|it| Some((it, node_running(job, it)?)))
    };
    loop {
        let job = agent
            .job_when(id, |job| superseded(job) || running(job).is_some())
            .await
            .map_err(io::Error::other)?;
        let job = job.filter(|job| job.conclusion().is_none() && !superseded(job));
        let Some((attempt, node)) = job.as_ref().and_then(running) else { return Ok(false) };
        let opening = Opening::Feed { attempt, offset, bytes: bytes.clone(), last };
        let fed = async { framing::receive(&mut agent.node.open(node, &opening).await?).await };
        match fed.await {
            Ok(open) => return Ok(open),
            Err(_) => _ = tokio::time::timeout(RECONNECT, agent.job_when(id, superseded)).await,
        }
    }
}

fn node_running(job: &Job, attempt: AttemptId) -> Option<NodeId> {
    let placement =
        job.placement().filter(|placed| placed.attempt() == attempt && placed.started.is_some())?;
    Some(placement.contact.id)
}

/// `offset` is exact wherever the future is dropped.
async fn copy_counting(
    source: framing::Channel,
    sink: &mut (impl AsyncWrite + Unpin),
    offset: &mut u64,
) -> io::Result<()> {
    let mut source = tokio::io::BufReader::with_capacity(64 << 10, source);
    loop {
        let bytes = source.fill_buf().await?;
        if bytes.is_empty() {
            return Ok(());
        }
        let written = sink.write(bytes).await?;
        source.consume(written);
        *offset += written as u64;
    }
}

/// What stays on this node is not paced.
async fn open(
    agent: &Agent,
    node: NodeId,
    request: &Opening,
    (size, urgency): (Bytes, Urgency),
) -> io::Result<framing::Channel> {
    let channel = agent.node.open_for(size, node, request).await?;
    Ok(if node == agent.id() { channel } else { agent.traffic.incoming.pace(channel, urgency) })
}

pub(super) struct Source<'a> {
    pub(super) agent: &'a Agent,
    pub(super) job: JobId,
    pub(super) node: NodeId,
    pub(super) urgency: Urgency,
    /// Whether it waits for files that are on their way for another task, whatever else comes with those.
    pub(super) takes_turns: bool,
    pub(super) request: &'a (dyn Fn(Vec<Digest>) -> Opening + Sync),
}

impl Source<'_> {
    /// A bundle of these files, which have this size. Its job shows its progress if that waits for it.
    pub(super) async fn open(
        &self,
        digests: Vec<Digest>,
        size: Bytes,
    ) -> Result<impl AsyncRead + Unpin + use<>, FileError> {
        let gauge =
            (self.urgency != Urgency::Background).then(|| self.agent.gauges.open(self.job, size));
        let opened =
            open(self.agent, self.node, &(self.request)(digests), (size, self.urgency)).await;
        Ok(InspectReader::new(opened.map_err(FileError::Transfer)?, move |bytes| {
            gauge.iter().for_each(|count| count(bytes))
        }))
    }

    async fn fetch_manifest(
        &self,
        cache: &Cache,
        list: Digest,
        copies: &mut Option<Copies>,
    ) -> Result<(), FileError> {
        self.fetch_missing(cache, vec![list], |_| Bytes::ZERO, &mut None).await?;
        let reader = cache.clone();
        let manifest = blocking(move || reader.manifest(list)).await?;
        let mut verdict = Ok(());
        for digests in Vec::from_iter(manifest.digests()).chunks(DIGESTS_PER_REQUEST) {
            match self
                .fetch_missing(cache, digests.to_vec(), |missing| manifest.size_of(missing), copies)
                .await
            {
                mismatch @ Err(FileError::Mismatch(_)) => verdict = mismatch,
                fetched => fetched?,
            }
        }
        verdict
    }

    pub(super) async fn fetch_missing(
        &self,
        cache: &Cache,
        digests: Vec<Digest>,
        size_of: impl Fn(&[Digest]) -> Bytes,
        copies: &mut Option<Copies>,
    ) -> Result<(), FileError> {
        let (asked, cache) = (cache.clone(), cache.clone());
        let mut missing = blocking(move || asked.missing(digests)).await;
        let mut _claim = None;
        if self.takes_turns && !missing.is_empty() {
            let (paths, asked) =
                (missing.iter().map(|digest| cache.path(*digest)).collect(), cache.clone());
            _claim = Some(self.agent.claims.claim(paths).await);
            missing = blocking(move || asked.absent(missing)).await;
        }
        if missing.is_empty() {
            return Ok(());
        }
        let source = self.open(missing.clone(), size_of(&missing)).await?;
        let (mut made, received) = (copies.take(), cache.clone());
        let receive = move |files: &mut Arriving| (received.receive(files, made.as_mut()), made);
        let verdict;
        (verdict, *copies) = read_off_loop(source, receive).await;
        verdict?;
        match blocking(move || cache.absent(missing)).await.is_empty() {
            true => Ok(()),
            false => Err(FileError::Transfer(io::ErrorKind::UnexpectedEof.into())),
        }
    }
}

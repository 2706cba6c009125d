//! A workflow on its keeper's disk: the graph among its inputs, and the records in its journal. All of it blocks.
//!
//! Its inputs are never laid out. They list each instalment of the graph, and by their digests all the files
//! that its tasks are sent, so that those are kept and handed over as any job's are.

use std::{collections::BTreeMap, io, sync::Arc};

use sord_profiles::{Bytes, NodeName, Text};
use sord_protocol::{Chronicle, Digest, Graph, Instalment, Job, JobId, Lap, Product, Record, User};
use sord_runner::{
    Cache, Entry, FileError, Heading, Journal, Kind, Manifest, Stream, TaskResult, frame,
};

use crate::agent::Agent;

const GRAPH: &str = "graph-";
/// Each rewrites the list of the workflow's inputs.
pub(crate) const MOST_INSTALMENTS: usize = 1_000;

/// What an instalment adds to a workflow's inputs.
#[derive(Debug, Default)]
pub(crate) struct Dossier {
    documents: BTreeMap<Digest, Vec<u8>>,
    files: BTreeMap<Digest, u64>,
}

impl Dossier {
    /// Gives the digest of a task's inputs, and their size.
    pub(crate) fn add(&mut self, inputs: &Manifest) -> (Digest, Bytes) {
        let files = inputs
            .entries()
            .iter()
            .filter_map(|entry| Some((entry.kind.digest()?, entry.kind.size().0)));
        self.files.extend(files);
        (self.document(frame::to_cbor(inputs)), inputs.size())
    }

    /// The files that have to have been uploaded, with their sizes.
    pub(crate) fn files(&self) -> impl Iterator<Item = (Digest, u64)> {
        self.files.iter().map(|(digest, size)| (*digest, *size))
    }

    /// Gives the workflow's inputs from now on, and their size.
    pub(crate) fn save(
        mut self,
        cache: &Cache,
        earlier: &Manifest,
        instalment: Vec<u8>,
    ) -> Result<(Digest, Bytes), FileError> {
        let lists = self.documents.iter().map(|(digest, bytes)| (*digest, bytes.len() as u64));
        let known = earlier.digests();
        let new: BTreeMap<_, _> =
            self.files().chain(lists).filter(|(digest, _)| !known.contains(digest)).collect();
        let (size, number) = (instalment.len() as u64, instalments(earlier).count());
        let graph = file(&format!("{GRAPH}{number:06}"), self.document(instalment), size);
        let new = new.into_iter().map(|(digest, size)| file(&digest.to_string(), digest, size));
        let all = Manifest::try_from(
            earlier.entries().iter().cloned().chain(new).chain([graph]).collect::<Vec<_>>(),
        )?;
        let list = self.document(frame::to_cbor(&all));
        cache.save_all(&self.documents).map(|()| (list, all.size()))
    }

    fn document(&mut self, bytes: Vec<u8>) -> Digest {
        *self.documents.entry(blake3::hash(&bytes).into()).insert_entry(bytes).key()
    }
}

pub(crate) fn instalments(inputs: &Manifest) -> impl Iterator<Item = Digest> {
    let graphs = inputs.entries().iter().filter(|entry| entry.path.0.starts_with(GRAPH.as_bytes()));
    graphs.filter_map(|entry| entry.kind.digest())
}

pub(crate) fn graph(cache: &Cache, inputs: Digest) -> io::Result<Graph> {
    let inputs = cache.manifest(inputs).map_err(io::Error::other)?;
    let read = |digest| cache.document::<Instalment>(digest).map_err(io::Error::other);
    Graph::of(instalments(&inputs).map(read).collect::<io::Result<Vec<_>>>()?)
        .map_err(io::Error::other)
}

/// Lists of what it takes to read the graphs of the workflows that have results here, which need their names.
pub(crate) fn graphs_of_results(agent: &Agent) -> io::Result<Vec<(User, Digest)>> {
    let mut lists = Vec::new();
    for id in agent.results.with_tasks()? {
        let job = agent.store.job(id).map_err(io::Error::other)?.filter(Job::is_workflow);
        let Some((Some(inputs), user)) =
            job.map(|job| (job.spec.task.inputs, job.spec.user.clone()))
        else {
            continue;
        };
        let cache = agent.pool.cache(&user);
        let Ok(all) = cache.manifest(inputs) else { continue };
        let entries: Vec<_> = instalments(&all)
            .chain([inputs])
            .zip(0..)
            .map(|(digest, place)| file(&format!("{place}"), digest, 0))
            .collect();
        let list = Manifest::try_from(entries).and_then(|needed| cache.note(&needed));
        lists.push((user, list.map_err(io::Error::other)?));
    }
    Ok(lists)
}

pub(crate) fn unfold(
    agent: &Agent,
    (workflow, user): (JobId, &User),
    inputs: Digest,
    journal: u64,
) -> io::Result<(Arc<Graph>, Vec<Record>)> {
    let chapters = Journal::open(&agent.results.log(workflow, Stream::Journal), journal)?;
    let records = chapters.filter_map(|chapter| chapter.map(|it| it.heading.record).transpose());
    Ok((graph(&agent.pool.cache(user), inputs)?.into(), records.collect::<io::Result<_>>()?))
}

/// Gives the records as they were written, and the journal's new length.
pub(crate) fn chronicle(
    agent: &Agent,
    (workflow, user): (JobId, &User),
    from: [u64; 3],
    tasks: Vec<Chronicle>,
) -> io::Result<(Vec<Record>, u64)> {
    if tasks.is_empty() {
        return Ok((Vec::new(), from[2]));
    }
    let logs: Vec<_> = tasks.iter().map(|it| (it.job, [it.lengths[0], it.lengths[1], 0])).collect();
    agent.results.merge(workflow, from, &logs)?;
    let (mut chapters, mut records) = (Vec::new(), Vec::new());
    for Chronicle { job, node, lengths: [out, err, journal], usage, mut record, earlier, laps } in
        tasks
    {
        if journal > 0 || earlier.is_some() {
            let files =
                files_of_array(agent, (job, journal), &record, (&agent.pool.cache(user), earlier));
            match files {
                Ok(product) => record.product = product,
                Err(FileError::Disk { error, .. }) => return Err(error),
                Err(error) => {
                    record.ending = sord_protocol::Ending::BadOutput(format!(
                        "its files could not be kept: {error}"
                    ))
                }
            }
            agent
                .results
                .hold(workflow, record.product.map(|it| (user.clone(), it.list)).as_slice())?;
        }
        let mut rest = Lap { logs: [out, err], cpu: usage.cpu, active: usage.active };
        for (record, mut lap) in laps {
            lap.logs = [0, 1].map(|stream| lap.logs[stream].min(rest.logs[stream]));
            rest.logs = [0, 1].map(|stream| rest.logs[stream] - lap.logs[stream]);
            (rest.cpu, rest.active) =
                (rest.cpu.saturating_sub(lap.cpu), rest.active.saturating_sub(lap.active));
            chapters.push(chapter(&node, record, lap));
        }
        records.push(record.clone());
        chapters.push(chapter(&node, record, rest));
    }
    let length =
        Journal::append(&agent.results.log(workflow, Stream::Journal), from[2], &chapters)?;
    if from[2] == 0 {
        agent.results.sync(workflow)?;
    }
    Ok((records, length))
}

fn chapter(
    node: &NodeName,
    record: Record,
    Lap { logs, cpu, active }: Lap,
) -> (Heading, Vec<TaskResult>) {
    let result = TaskResult { task: record.task, ending: record.ending.clone(), logs, cpu, active };
    let (tasks, files) = (
        [record.task].into_iter().collect(),
        record.product.filter(|_| record.is_kept).map(|it| it.list),
    );
    (Heading { node: node.clone(), tasks, logs, files, record: Some(record) }, vec![result])
}

/// Makes the results of a job's other crews part of its own. Gives all their files, and any flaw in those.
pub(crate) fn join(
    agent: &Agent,
    (lead, user): (JobId, &User),
    (from, crews): ([u64; 3], &[(JobId, [u64; 3])]),
    (lists, named): (&[(u32, Product)], &[Text]),
) -> io::Result<(Option<Product>, Option<String>)> {
    let cache = agent.pool.cache(user);
    agent.results.merge(lead, from, crews)?;
    let (files, flaw) = match Manifest::of_crews(&cache, lists, named) {
        Ok((files, flaw)) if !files.entries().is_empty() => (files, flaw),
        Ok((_, flaw)) => return Ok((None, flaw)),
        Err(FileError::Disk { error, .. }) => return Err(error),
        Err(error) => return Ok((None, Some(format!("its files could not be kept: {error}")))),
    };
    let list = cache.save(&files).map_err(io::Error::other)?;
    agent.results.hold(lead, &[(user.clone(), list)])?;
    Ok((Some(Product { list, size: files.size(), is_by_task: false }), flaw))
}

/// Those of its tasks that have succeeded, in this run or in an `earlier` one.
fn files_of_array(
    agent: &Agent,
    (array, journal): (JobId, u64),
    record: &Record,
    (cache, earlier): (&Cache, Option<Digest>),
) -> Result<Option<Product>, FileError> {
    let unreadable = |error| FileError::Disk { path: "the journal of its tasks".into(), error };
    let chapters =
        Journal::open(&agent.results.log(array, Stream::Journal), journal).map_err(unreadable)?;
    let lists = chapters.filter_map(|chapter| chapter.map(|it| it.heading.files).transpose());
    let has_succeeded = |entry: &&Entry| {
        entry
            .by_task()
            .is_some_and(|(task, _)| record.left.as_ref().is_none_or(|left| !left.contains(task)))
    };
    let mut entries = Vec::new();
    for list in earlier.map(Ok).into_iter().chain(lists) {
        entries.extend(
            cache
                .manifest(list.map_err(unreadable)?)?
                .entries()
                .iter()
                .filter(has_succeeded)
                .cloned(),
        );
        if entries.len() > Manifest::MOST_ENTRIES {
            return Err(FileError::TooMany);
        }
    }
    let files = Manifest::try_from(entries)?;
    let save = || Ok(Product { list: cache.save(&files)?, size: files.size(), is_by_task: true });
    (!files.entries().is_empty()).then(save).transpose()
}

fn file(path: &str, digest: Digest, size: u64) -> Entry {
    Entry { path: path.into(), kind: Kind::File { digest, size, mode: 0o600, modified: None } }
}

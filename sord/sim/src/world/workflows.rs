//! Make-believe workflows and ranks: graphs and journals in memory, and files that are only a name and a size.

use std::{sync::Arc, time::Duration};

use sord_profiles::Bytes;
use sord_protocol::{
    AttemptId, Chronicle, Digest, Ending, Graph, Input, Instalment, JobId, JobSpec, Outcome,
    Product, Repeat, Report, Request, RequestId,
};

use sord_trust::NodeId;

use super::World;

/// How long a service takes to listen, and where it does.
const LISTENING: (Duration, u16) = (Duration::from_millis(20), 4000);
const BYTES_A_SECOND: f64 = 100e6;

/// The files of a task, on their way from one host to another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Transfer {
    pub list: Digest,
    pub from: usize,
    pub to: usize,
}

impl World {
    /// Gives each task the command that takes so long, and leaves files of this size if it names any outputs.
    pub fn script(
        &mut self,
        tasks: &mut Instalment,
        truths: impl IntoIterator<Item = (Duration, Bytes)>,
    ) {
        for (step, (runtime, size)) in tasks.steps.iter_mut().zip(truths) {
            self.sizes.extend((!step.outputs.is_empty()).then_some((self.runtimes.len(), size)));
            step.command = self.command_that_takes(runtime);
        }
    }

    /// Puts a graph where any keeper can read it.
    pub fn publish(&mut self, graph: &Arc<Graph>) -> Digest {
        let inputs = self.new_digest();
        self.graphs.insert(inputs, graph.clone());
        inputs
    }

    pub fn deploy(
        &mut self,
        host: usize,
        mut spec: JobSpec,
        deadline: Option<Duration>,
        graph: Arc<Graph>,
    ) -> RequestId {
        (spec.task.repeat, spec.task.inputs) = (Repeat::Graph, Some(self.publish(&graph)));
        spec.needs.tasks = graph.tasks().end;
        self.request(host, Request::Deploy { spec: spec.into(), deadline, graph })
    }

    pub(super) fn unfold(&mut self, host: usize, workflow: JobId, inputs: Digest, journal: u64) {
        let records = self.hosts[host].disk.journals.get(&workflow).map_or(&[][..], Vec::as_slice);
        let read = records
            .get(..journal as usize)
            .map(|records| (self.graphs[&inputs].clone(), records.to_vec()));
        self.input_after(
            self.hosts[host].disk.delay,
            host,
            Input::Unfolded(workflow, read.ok_or("it is cut short".into())),
        );
    }

    /// A journal's length is the number of its records.
    pub(super) fn chronicle(
        &mut self,
        host: usize,
        workflow: JobId,
        from: u64,
        tasks: Vec<Chronicle>,
    ) {
        let records: Vec<_> = tasks.into_iter().map(|task| task.record).collect();
        let journal = self.hosts[host].disk.journals.entry(workflow).or_default();
        journal.splice(from as usize.., records.clone());
        let written = Ok((records, journal.len() as u64));
        self.input_after(self.hosts[host].disk.delay, host, Input::Chronicled(workflow, written));
    }

    pub(super) fn join(&mut self, host: usize, lead: JobId, lists: &[(u32, Product)]) {
        let joined = Ok((lists.first().map(|(_, product)| *product), None));
        self.input_after(self.hosts[host].disk.delay, host, Input::Joined(lead, joined));
    }

    /// What a keeper has of a job once it has collected this outcome.
    pub(super) fn bring_home(&mut self, (from, to): (usize, usize), job: JobId, outcome: &Outcome) {
        self.hosts[to].disk.files.extend(outcome.outputs);
        if let Some(journal) = self.hosts[from].disk.journals.get(&job).cloned() {
            let kept =
                journal.iter().filter(|record| record.is_kept).filter_map(|record| record.product);
            self.hosts[to].disk.files.extend(kept.map(|product| product.list));
            self.hosts[to].disk.journals.insert(job, journal);
        }
    }

    /// How long the files that a host lacks for a job take to come.
    pub(super) fn copying_time(&self, host: usize, spec: &JobSpec) -> Duration {
        let supplies = spec.task.part.iter().flat_map(|part| &part.supplies);
        let lacking =
            supplies.filter(|supply| !self.hosts[host].disk.files.contains(&supply.product.list));
        Duration::from_secs_f64(
            lacking.map(|supply| supply.product.size.0 as f64 / BYTES_A_SECOND).sum(),
        )
    }

    /// Brings a job's supplies to its host, or says what it lacks of other hosts.
    pub(super) fn provide(&mut self, host: usize, spec: &JobSpec) -> Result<(), Ending> {
        let mut peers = spec.task.crew.iter().flat_map(|crew| &crew.peers);
        if let Some(peer) = peers.find(|peer| self.is_cut_off(host, peer.id)) {
            return Err(Ending::OutOfReach(peer.id));
        }
        let Some(part) = &spec.task.part else { return Ok(()) };
        for supply in &part.supplies {
            let (list, holders) = (
                supply.product.list,
                supply.from.iter().map(|place| part.holders[usize::from(*place)].id),
            );
            let (answering, silent): (Vec<_>, Vec<_>) =
                holders.partition(|node| self.reaches(host, self.number(*node)));
            let mut sources =
                [host].into_iter().chain(answering.iter().map(|node| self.number(*node)));
            let from = sources.find(|it| self.hosts[*it].disk.files.contains(&list));
            let from = from.ok_or(Ending::Unsupplied { task: supply.task, silent })?;
            self.transfers.extend(self.hosts[host].disk.files.insert(list).then_some(Transfer {
                list,
                from,
                to: host,
            }));
        }
        match part.services.iter().find(|service| self.is_cut_off(host, service.node.id)) {
            Some(service) => {
                Err(Ending::Unsupplied { task: service.task, silent: vec![service.node.id] })
            }
            None => Ok(()),
        }
    }

    pub(super) fn listen(&mut self, host: usize, attempt: AttemptId, spec: &JobSpec) {
        if spec.needs.is_service() {
            self.input_after(
                LISTENING.0,
                host,
                Input::Report(attempt, Report::Listening(LISTENING.1)),
            );
        }
    }

    /// Has a command that ran to its end fail, or leave its files.
    pub(super) fn leave_files(&mut self, host: usize, command: usize, outcome: &mut Outcome) {
        if outcome.ending != Ending::Exited(0) || outcome.returns.is_some() {
            return;
        }
        if self.failing_commands.contains(&command) {
            outcome.ending = Ending::Exited(1);
        } else if let Some(&size) = self.sizes.get(&command) {
            let list = self.new_digest();
            self.hosts[host].disk.files.insert(list);
            (outcome.outputs, outcome.size) = (Some(list), size);
        }
    }

    fn is_cut_off(&self, host: usize, from: NodeId) -> bool {
        !self.reaches(host, self.number(from)) || self.walls.contains(&(host, self.number(from)))
    }

    fn new_digest(&mut self) -> Digest {
        Digest(rand::RngExt::random(&mut self.rng))
    }
}

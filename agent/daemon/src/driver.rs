//! The event loop: it feeds the node its inputs, and hands each output to whatever carries it out.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use sord_protocol::{AttemptId, Contact, Input, Node, Outbox, Output, Reply, RequestId, Write};
use sord_runner::frame;
use sord_trust::Notice;
use tokio::sync::{mpsc, oneshot};

use crate::{
    Error,
    agent::Agent,
    attempts::Attempts,
    blocking::blocking,
    bookkeeping,
    handle::Command,
    incoming,
    net::{Event, Network, Opener},
    scribe::Scribe,
    traffic::Urgency,
    transfer, workflows,
};

/// The tasks that carry heartbeats share the loop's thread, and get it back at least this often.
const LONGEST_TURN: Duration = Duration::from_millis(5);

/// A disk that hangs keeps the agent from stopping for no longer than this.
const LAST_WRITES: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    agent: Arc<Agent>,
    node: Node,
    outbox: Outbox,
    network: Network,
    attempts: Attempts,
    requests: HashMap<RequestId, oneshot::Sender<Reply>>,
    last_request: u64,
    scribe: Scribe,
}

impl Driver {
    pub(crate) fn new(agent: Arc<Agent>, node: Node, outbox: Outbox, network: Network) -> Self {
        Self {
            agent,
            node,
            outbox,
            network,
            attempts: Attempts::default(),
            requests: HashMap::new(),
            last_request: 0,
            scribe: Scribe::default(),
        }
    }

    /// Runs until `stop`, or until this node is revoked. Jobs go on under their supervisors.
    pub(crate) async fn run(
        mut self,
        mut commands: mpsc::Receiver<Command>,
        stop: impl Future,
    ) -> Result<(), Error> {
        tokio::pin!(stop);
        let mut yielded = Instant::now();
        loop {
            self.dispatch();
            if yielded.elapsed() > LONGEST_TURN {
                tokio::task::yield_now().await;
                yielded = Instant::now();
            }
            let pause = self.node.next_wake().since(self.agent.clock.now());
            if pause.is_zero() {
                self.input(Input::Wake);
                continue;
            }
            tokio::select! {
                event = self.network.next() => self.on_network(event)?,
                written = self.scribe.written(&self.agent) => self.input(written),
                Some(command) = commands.recv() => self.on_command(command),
                () = tokio::time::sleep(pause) => {}
                _ = &mut stop => break,
            }
        }
        self.input(Input::Leave);
        self.dispatch();
        let saving = tokio::time::timeout(LAST_WRITES, self.scribe.finish(&self.agent));
        let _ = tokio::join!(self.network.close(), saving);
        Ok(())
    }

    fn input(&mut self, input: Input) {
        self.node.handle(self.agent.clock.now(), input, &mut self.outbox);
    }

    fn on_command(&mut self, command: Command) {
        match command {
            Command::Input(input) => self.input(input),
            Command::Inspect(read) => read(&self.node),
            Command::Open(node, opener) => self.open(node, opener),
            Command::OpenForBulk(node, opener) => self.network.open_for_bulk(node, opener),
            Command::Knock(address) => self.network.knock(address),
            Command::TakeJunction(node) => self.network.take_junction(node),
            Command::Request(request, reply) => {
                self.last_request += 1;
                self.requests.insert(RequestId(self.last_request), reply);
                self.input(Input::Request(RequestId(self.last_request), request));
            }
        }
    }

    fn on_network(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Input(input) => {
                match &input {
                    Input::Connected { standing, .. } => {
                        tokio::spawn(bookkeeping::greet(self.agent.clone(), standing.clone()));
                    }
                    Input::Cloned => tracing::error!(
                        "another machine has this node's key, so this one leaves the pool and takes \
                         no jobs; stop it, and run `sord join --new-identity TOKEN`"
                    ),
                    _ => {}
                }
                self.input(input)
            }
            Event::Stream(peer, channel) => {
                _ = tokio::spawn(incoming::serve(self.agent.clone(), peer, channel))
            }
            Event::Notice(notice) => return self.revoke(notice),
            Event::Refused(sord_trust::Rejection::OtherPool) => {}
            Event::Refused(rejection) => tracing::warn!(%rejection, "a node turned this one away"),
        }
        Ok(())
    }

    fn dispatch(&mut self) {
        while let Some(output) = self.outbox.pop() {
            match output {
                Output::Send { to, message } => {
                    let frame = frame::encode(&message);
                    self.agent.metrics.sent.inc_by(frame.len() as u64);
                    self.network.send(to, frame, || self.node.addresses_of(to));
                }
                Output::Store(seq, write) => {
                    self.agent.metrics.count(&write);
                    if let Write::Job(_, Some(job)) = &write
                        && !job.is_open()
                    {
                        self.agent.note_closed(job);
                    }
                    self.scribe.push(seq, write);
                }
                Output::Process(attempt, order) => self.attempts.order(&self.agent, attempt, order),
                Output::Collect { attempt, node, user, outcome } => {
                    self.errand(|agent| async move {
                        let result = transfer::collect(&agent, attempt, node, user, &outcome).await;
                        Input::Collected(attempt, result.map_err(|error| error.to_string()))
                    })
                }
                Output::Fetch { job, from, user, inputs } => self.errand(|agent| async move {
                    let attempt = AttemptId { job, number: 0 };
                    let fetched = transfer::fetch_inputs(
                        &agent,
                        from,
                        (attempt, Urgency::Whenever, false),
                        (&user, inputs),
                        &mut None,
                    )
                    .await;
                    Input::Fetched { job, from, whole: fetched.is_ok() }
                }),
                Output::Merge { array, from, batches } => self.chore(
                    move |agent| agent.results.merge(array, from, &batches),
                    move |merged| Input::Merged(array, merged),
                ),
                Output::Unfold { workflow, user, inputs, journal } => self.chore(
                    move |agent| workflows::unfold(agent, (workflow, &user), inputs, journal),
                    move |read| Input::Unfolded(workflow, read),
                ),
                Output::Chronicle { workflow, user, from, tasks } => self.chore(
                    move |agent| workflows::chronicle(agent, (workflow, &user), from, tasks),
                    move |written| Input::Chronicled(workflow, written),
                ),
                Output::Join { lead, user, from, crews, lists, named } => self.chore(
                    move |agent| {
                        workflows::join(agent, (lead, &user), (from, &crews), (&lists, &named))
                    },
                    move |joined| Input::Joined(lead, joined),
                ),
                Output::Retire { workflow, user } => {
                    let loans = self.agent.loans.clone();
                    tokio::task::spawn_blocking(move || loans.end(workflow, user.as_ref()));
                }
                Output::Secure { attempt, node, checkpoint, kept } => {
                    self.errand(|agent| async move {
                        Input::Secured(
                            attempt.job,
                            transfer::checkpoints::secure(
                                &agent,
                                (attempt, node),
                                checkpoint.index,
                                kept,
                            )
                            .await,
                        )
                    })
                }
                Output::DropCheckpoints(job) => {
                    let agent = self.agent.clone();
                    tokio::spawn(
                        async move { crate::clearing::retire_checkpoints(&agent, job).await },
                    );
                }
                Output::Merged(batch) => {
                    let results = self.agent.results.clone();
                    tokio::task::spawn_blocking(move || results.discard(batch));
                }
                Output::Delivered(job) => {
                    let results = self.agent.results.clone();
                    // Failing that, the copy is only kept for longer.
                    tokio::task::spawn_blocking(move || results.mark_collected(job));
                }
                Output::Reply(id, reply) => {
                    _ = self.requests.remove(&id).map(|asker| asker.send(reply))
                }
                Output::Changed(job) => _ = self.agent.changes.send(job),
                Output::List(key) => self.network.list(key),
                Output::Consult(id, ask) => {
                    if let Some(beyond) = self.agent.beyond.clone() {
                        self.errand(|_| async move { Input::Advised(id, beyond.advise(ask).await) })
                    }
                }
                Output::Explore => self.network.explore(),
                Output::Lookup(lookup, key) => self.network.look_up(lookup, &key),
            }
        }
        self.scribe.start(&self.agent);
    }

    /// Does something slow away from the loop, and tells the node how it went.
    fn errand<F>(&self, errand: impl FnOnce(Arc<Agent>) -> F)
    where
        F: Future<Output = Input> + Send + 'static,
    {
        let (node, errand) = (self.agent.node.clone(), errand(self.agent.clone()));
        tokio::spawn(async move { node.input(errand.await).await });
    }

    /// The same for work on the disk.
    fn chore<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Agent) -> std::io::Result<T> + Send + 'static,
        tell: impl FnOnce(Result<T, String>) -> Input + Send + 'static,
    ) {
        self.errand(|agent| async move {
            tell(blocking(move || work(&agent)).await.map_err(|error| error.to_string()))
        });
    }

    fn open(&mut self, Contact { id: node, addresses }: Contact, opener: Opener) {
        if node == self.agent.id() {
            let (near, far) = tokio::io::duplex(sord_runner::bundle::BUFFER);
            tokio::spawn(incoming::serve(self.agent.clone(), node, Box::new(far)));
            let _ = opener.send(Box::new(near));
        } else {
            self.network.open(node, opener, || [self.node.addresses_of(node), addresses].concat());
        }
    }

    fn revoke(&mut self, notice: Notice) -> Result<(), Error> {
        for &node in &notice.statement.nodes {
            if node == self.agent.id() {
                return Err(Error::Revoked);
            }
            tracing::info!(node = %format_args!("{node:.8}"), "a node is revoked");
            self.network.expel(node);
            self.input(Input::Revoked(node));
        }
        // The charter may name a revoked node, or bear its signature.
        self.agent.accounts.board.send_modify(|_| ());
        let store = self.agent.store.clone();
        tokio::task::spawn_blocking(move || {
            // If it is not saved, the next connection brings it back.
            store
                .put_notice(&notice)
                .inspect_err(|error| tracing::warn!(%error, "cannot save a revocation"))
        });
        Ok(())
    }
}

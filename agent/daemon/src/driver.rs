//! The event loop: it feeds the node its inputs, and hands each output to whatever carries it out.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use sord_protocol::{Contact, Input, Node, Outbox, Output, Reply, RequestId, Seq, Write};
use sord_runner::frame;
use sord_trust::Notice;
use tokio::sync::{mpsc, oneshot};

use crate::{
    Error, accounts,
    agent::Agent,
    attempts::Attempts,
    handle::{Command, blocking},
    net::{Event, Network, Opener},
    transfer,
};

/// Between tries at a write that failed.
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    agent: Arc<Agent>,
    node: Node,
    outbox: Outbox,
    network: Network,
    attempts: Attempts,
    requests: HashMap<RequestId, oneshot::Sender<Reply>>,
    last_request: u64,
    /// Writes gather here while one batch is on its way to the disk, and go together as the next.
    unwritten: (Seq, Vec<Write>),
    writing: bool,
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
            unwritten: Default::default(),
            writing: false,
        }
    }

    /// Runs until `stop`, or until this node is revoked. Jobs go on under their supervisors.
    pub(crate) async fn run(
        mut self,
        mut commands: mpsc::Receiver<Command>,
        stop: impl Future,
    ) -> Result<(), Error> {
        tokio::pin!(stop);
        loop {
            self.dispatch();
            let pause = self.node.next_wake().since(self.agent.clock.now());
            if pause.is_zero() {
                self.input(Input::Wake);
                tokio::task::consume_budget().await;
                continue;
            }
            tokio::select! {
                event = self.network.next() => self.on_network(event)?,
                Some(command) = commands.recv() => self.on_command(command),
                () = tokio::time::sleep(pause) => {}
                _ = &mut stop => break,
            }
        }
        self.input(Input::Leave);
        self.dispatch();
        self.network.close().await;
        Ok(())
    }

    fn input(&mut self, input: Input) {
        self.writing &= !matches!(input, Input::Durable(_));
        self.node.handle(self.agent.clock.now(), input, &mut self.outbox);
    }

    fn on_command(&mut self, command: Command) {
        match command {
            Command::Input(input) => self.input(input),
            Command::Inspect(read) => read(&self.node),
            Command::Open(node, opener) => self.open(node, opener),
            Command::Knock(address) => self.network.knock(address),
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
                if let Input::Connected { standing, .. } = &input {
                    tokio::spawn(accounts::greet(self.agent.clone(), standing.clone()));
                }
                self.input(input)
            }
            Event::Stream(peer, channel) => {
                _ = tokio::spawn(transfer::serve(self.agent.clone(), peer, channel))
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
                    self.unwritten.0 = seq;
                    self.unwritten.1.push(write);
                }
                Output::Process(attempt, order) => self.attempts.order(&self.agent, attempt, order),
                Output::Collect { attempt, node, user, outcome } => {
                    let agent = self.agent.clone();
                    tokio::spawn(async move {
                        let result = transfer::collect(&agent, attempt, node, user, &outcome).await;
                        agent
                            .node
                            .input(Input::Collected(
                                attempt,
                                result.map_err(|error| error.to_string()),
                            ))
                            .await;
                    });
                }
                Output::Reply(id, reply) => {
                    _ = self.requests.remove(&id).map(|asker| asker.send(reply))
                }
                Output::Changed(job) => _ = self.agent.changes.send(job),
                Output::List(key) => self.network.list(key),
                Output::Explore => self.network.explore(),
                Output::Lookup(lookup, key) => self.network.look_up(lookup, &key),
            }
        }
        if !self.writing && !self.unwritten.1.is_empty() {
            self.writing = true;
            tokio::spawn(write(
                self.agent.clone(),
                self.unwritten.0,
                mem::take(&mut self.unwritten.1),
            ));
        }
    }

    fn open(&mut self, Contact { id: node, addresses }: Contact, opener: Opener) {
        if node == self.agent.id() {
            let (near, far) = tokio::io::duplex(sord_runner::bundle::BUFFER);
            tokio::spawn(transfer::serve(self.agent.clone(), node, Box::new(far)));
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

async fn write(agent: Arc<Agent>, seq: Seq, writes: Vec<Write>) {
    let writes = Arc::new(writes);
    for tries in 0_u64.. {
        let (writer, writes) = (agent.clone(), writes.clone());
        let Err(error) = blocking(move || writer.store.write(&writes, &writer.accounts)).await
        else {
            break;
        };
        if tries % 60 == 0 {
            tracing::error!(%error, "cannot write the store; no job is taken until it can");
        }
        agent.node.input(Input::StoreFailed(error.to_string())).await;
        tokio::time::sleep(RETRY).await;
    }
    agent.node.input(Input::Durable(seq)).await;
}

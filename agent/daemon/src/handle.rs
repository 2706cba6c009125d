//! How tasks reach the event loop.

use std::{io, net::SocketAddr, time::Duration};

use sord_profiles::Bytes;
use sord_protocol::{Contact, Input, Node, Reply, Request};
use sord_trust::NodeId;
use tokio::sync::{mpsc, oneshot};

use crate::net::{Opener, Opening, framing, framing::Channel};

pub(crate) enum Command {
    Input(Input),
    Request(Request, oneshot::Sender<Reply>),
    Inspect(Box<dyn FnOnce(&Node) + Send>),
    /// With any addresses beyond those that the node knows.
    Open(Contact, Opener),
    OpenForBulk(NodeId, Opener),
    Knock(SocketAddr),
    TakeJunction(NodeId),
}

#[derive(Debug, Clone)]
pub(crate) struct Handle(mpsc::Sender<Command>);

impl Handle {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Command>) {
        let (sender, receiver) = mpsc::channel(256);
        (Self(sender), receiver)
    }

    pub(crate) async fn input(&self, input: Input) {
        self.send(Command::Input(input)).await;
    }

    pub(crate) async fn knock(&self, address: SocketAddr) {
        self.send(Command::Knock(address)).await;
    }

    pub(crate) async fn take_junction(&self, node: NodeId) {
        self.send(Command::TakeJunction(node)).await;
    }

    pub(crate) async fn request(&self, request: Request) -> Reply {
        self.call(|reply| Command::Request(request, reply)).await
    }

    pub(crate) async fn inspect<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> T {
        self.call(|reply| Command::Inspect(Box::new(|node| _ = reply.send(read(node))))).await
    }

    /// A stream to a node, which may be this one.
    pub(crate) async fn open(&self, node: NodeId, opening: &Opening) -> io::Result<Channel> {
        self.open_at(Contact { id: node, addresses: Vec::new() }, opening).await
    }

    /// A stream that is to bring so many bytes.
    pub(crate) async fn open_for(
        &self,
        size: Bytes,
        node: NodeId,
        opening: &Opening,
    ) -> io::Result<Channel> {
        const BULK: Bytes = Bytes::mib(16);
        /// A firewall may drop TCP without a word.
        const PATIENCE: Duration = Duration::from_secs(1);
        if size >= BULK {
            let (opener, opened) = oneshot::channel();
            self.send(Command::OpenForBulk(node, opener)).await;
            if let Ok(Ok(mut stream)) = tokio::time::timeout(PATIENCE, opened).await {
                return framing::send(&mut stream, opening).await.map(|()| stream);
            }
        }
        self.open(node, opening).await
    }

    pub(crate) async fn open_at(&self, node: Contact, opening: &Opening) -> io::Result<Channel> {
        let (opener, opened) = oneshot::channel();
        self.send(Command::Open(node, opener)).await;
        let mut stream =
            opened.await.map_err(|_| io::Error::other("the node cannot be reached"))?;
        framing::send(&mut stream, opening).await?;
        Ok(stream)
    }

    /// Once the loop has ended, the process is about to: a task has nothing left to do but wait.
    async fn call<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> T {
        let (sender, receiver) = oneshot::channel();
        self.send(command(sender)).await;
        match receiver.await {
            Ok(answer) => answer,
            Err(_) => std::future::pending().await,
        }
    }

    async fn send(&self, command: Command) {
        if self.0.send(command).await.is_err() {
            std::future::pending().await
        }
    }
}

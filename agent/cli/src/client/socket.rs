//! HTTP over the agent's Unix socket.

use std::{
    io::{BufWriter, Read, Write},
    net::SocketAddr,
    os::unix::net::UnixStream,
    path::PathBuf,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ureq::{
    Agent, Error,
    config::Config,
    http::Uri,
    unversioned::{
        resolver::{ResolvedSocketAddrs, Resolver},
        transport::{Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport},
    },
};

/// An HTTP client that sends every request to `socket`, whatever its host, through buffers of this size.
pub(super) fn client(socket: PathBuf, buffer: usize) -> Agent {
    let config = Config::builder().http_status_as_error(false).proxy(None).build();
    Agent::with_parts(config, Socket(socket, buffer), NoLookup)
}

#[derive(Debug)]
struct Socket(PathBuf, usize);

/// A request's head and body are sent together, so that the agent wakes once.
#[derive(Debug)]
struct Connection(BufWriter<UnixStream>, LazyBuffers);

#[derive(Debug)]
struct NoLookup;

impl Connector for Socket {
    type Out = Connection;

    fn connect(&self, _: &ConnectionDetails, _: Option<()>) -> Result<Option<Connection>, Error> {
        let stream = sord_runner::short_path(&self.0, |path| UnixStream::connect(path))?;
        Ok(Some(Connection(BufWriter::new(stream), LazyBuffers::new(self.1, self.1))))
    }
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.1
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        Ok(self.0.write_all(&self.1.output()[..amount])?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, Error> {
        self.0.flush()?;
        let amount = self.0.get_ref().read(self.1.input_append_buf())?;
        self.1.input_appended(amount);
        Ok(amount > 0)
    }

    /// Between requests, the only thing to read is that the agent has hung up.
    fn is_open(&mut self) -> bool {
        poll(&mut [PollFd::new(self.0.get_ref(), PollFlags::IN)], Some(&Timespec::default()))
            == Ok(0)
    }
}

impl Resolver for NoLookup {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let mut addresses = self.empty();
        addresses.push(SocketAddr::from(([0; 4], 0)));
        Ok(addresses)
    }
}

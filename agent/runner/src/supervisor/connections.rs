//! The agent's connections to a supervisor. None of them can make it wait.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    mem,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::{UnixListener, UnixStream},
    },
};

use crate::{Event, Instruction, frame, outgoing::Outgoing};

/// So many events wait beyond those that a socket holds.
const MOST_WAITING: usize = 16;

pub(super) struct Connections {
    listener: UnixListener,
    open: BTreeMap<u64, Connection>,
    accepted: u64,
    /// The one that is told of events.
    watcher: Option<u64>,
    has_lost_its_watcher: bool,
}

struct Connection {
    stream: UnixStream,
    /// What has come of its next frames.
    inbox: Vec<u8>,
    outgoing: Outgoing,
}

impl From<UnixStream> for Connection {
    fn from(stream: UnixStream) -> Self {
        Self { stream, inbox: Vec::new(), outgoing: Outgoing::default() }
    }
}

impl Connections {
    pub(super) fn new(listener: UnixListener, first: UnixStream) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        first.set_nonblocking(true)?;
        let open = [(0, first.into())].into();
        Ok(Self { listener, open, accepted: 0, watcher: Some(0), has_lost_its_watcher: false })
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.open.values().map(|it| it.stream.as_fd()).chain([self.listener.as_fd()])
    }

    /// Those that have events to take.
    pub(super) fn blocked(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.open.values().filter(|it| it.outgoing.backlog() > 0).map(|it| it.stream.as_fd())
    }

    /// One that has failed is noticed when it is read.
    pub(super) fn flush(&mut self) {
        self.open.values_mut().for_each(|it| _ = it.outgoing.flush(&it.stream));
    }

    /// The next instruction that has come whole, with its connection. One that is not understood is
    /// skipped.
    pub(super) fn receive(&mut self) -> Option<(u64, Instruction)> {
        while let Ok((stream, _)) = self.listener.accept() {
            self.accepted += 1;
            if stream.set_nonblocking(true).is_ok() {
                self.open.insert(self.accepted, stream.into());
            }
        }
        for id in self.open.keys().copied().collect::<Vec<_>>() {
            let Some(Connection { stream, inbox, .. }) = self.open.get_mut(&id) else { continue };
            let read = stream.read_to_end(inbox);
            while let Some(body) = frame::take(inbox) {
                if let Ok(instruction) = frame::from_cbor(&body) {
                    return Some((id, instruction));
                }
            }
            if !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                self.hang_up(id);
            }
        }
        None
    }

    pub(super) fn make_watcher(&mut self, connection: u64) {
        self.watcher = Some(connection);
    }

    pub(super) fn is_watched(&self) -> bool {
        self.watcher.is_some()
    }

    /// An agent that takes no more is told no more. Its connection stays open, or it would take the
    /// attempt to have ended.
    pub(super) fn tell(&mut self, event: &Event) {
        if self.watcher.is_some_and(|watcher| !self.answer(watcher, event)) {
            (self.watcher, self.has_lost_its_watcher) = (None, true);
        }
    }

    /// Says whether it is on its way.
    pub(super) fn answer(&mut self, connection: u64, event: &Event) -> bool {
        let open = self.open.get_mut(&connection).filter(|it| it.outgoing.backlog() < MOST_WAITING);
        open.is_some_and(|Connection { stream, outgoing, .. }| {
            outgoing.push(event);
            outgoing.flush(stream).is_ok()
        })
    }

    pub(super) fn hang_up(&mut self, connection: u64) {
        self.open.remove(&connection);
        self.has_lost_its_watcher |= self.watcher.take_if(|it| *it == connection).is_some();
    }

    /// Since the last call.
    pub(super) fn has_lost_its_watcher(&mut self) -> bool {
        mem::take(&mut self.has_lost_its_watcher)
    }
}

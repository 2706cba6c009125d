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

use crate::{Event, Instruction, frame};

pub(super) struct Connections {
    listener: UnixListener,
    /// Each with what has come of its next frames.
    open: BTreeMap<u64, (UnixStream, Vec<u8>)>,
    accepted: u64,
    /// The one that is told of events.
    watcher: Option<u64>,
    has_lost_its_watcher: bool,
}

impl Connections {
    pub(super) fn new(listener: UnixListener, first: UnixStream) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        first.set_nonblocking(true)?;
        let open = [(0, (first, Vec::new()))].into();
        Ok(Self { listener, open, accepted: 0, watcher: Some(0), has_lost_its_watcher: false })
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.open.values().map(|(stream, _)| stream.as_fd()).chain([self.listener.as_fd()])
    }

    /// The next instruction that has come whole, with its connection. One that is not understood is
    /// skipped.
    pub(super) fn receive(&mut self) -> Option<(u64, Instruction)> {
        while let Ok((stream, _)) = self.listener.accept() {
            self.accepted += 1;
            if stream.set_nonblocking(true).is_ok() {
                self.open.insert(self.accepted, (stream, Vec::new()));
            }
        }
        for id in self.open.keys().copied().collect::<Vec<_>>() {
            let Some((stream, inbox)) = self.open.get_mut(&id) else { continue };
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

    /// Says whether it was sent.
    pub(super) fn answer(&self, connection: u64, event: &Event) -> bool {
        self.open.get(&connection).is_some_and(|(stream, _)| frame::write(stream, event).is_ok())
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

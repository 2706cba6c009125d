//! Frames on their way into a socket that must not make its writer wait.

use std::{
    collections::VecDeque,
    io::{self, Write},
    os::unix::net::UnixStream,
};

use serde::Serialize;

use crate::frame;

#[derive(Debug, Default)]
pub(crate) struct Outgoing {
    frames: VecDeque<Vec<u8>>,
    /// Of the first.
    sent: usize,
}

impl Outgoing {
    pub(crate) fn push(&mut self, value: &impl Serialize) {
        self.frames.push_back(frame::encode(value));
    }

    pub(crate) fn backlog(&self) -> usize {
        self.frames.len()
    }

    /// Writes as much as a non-blocking socket takes. If its other end is gone, all are dropped.
    pub(crate) fn flush(&mut self, mut socket: &UnixStream) -> io::Result<()> {
        while let Some(frame) = self.frames.front() {
            match socket.write(&frame[self.sent..]) {
                Ok(sent) if self.sent + sent < frame.len() => self.sent += sent,
                Ok(_) => (_, self.sent) = (self.frames.pop_front(), 0),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => {
                    *self = Self::default();
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

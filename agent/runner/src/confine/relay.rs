//! Passing the output of several ranks on in whole lines, and keeping each one's last.

use std::{
    collections::VecDeque,
    io::{self, PipeReader, Read},
    os::fd::{AsFd, BorrowedFd},
};

/// A line that is longer than this is passed on in pieces.
const LONGEST_LINE: usize = 16 << 10;
/// A pipe that has room takes this much without blocking.
const ATOMIC: usize = 4096;
/// With so much waiting, the ranks are held up.
const BACKLOG: usize = 256 << 10;
const TAIL: usize = 2048;

/// One stream of one rank.
pub(super) struct Tap {
    pipe: Option<PipeReader>,
    unfinished: Vec<u8>,
    tail: Vec<u8>,
}

/// One of the job's two streams.
pub(super) struct Outlet {
    sink: BorrowedFd<'static>,
    waiting: VecDeque<u8>,
}

impl Tap {
    pub(super) fn new(pipe: PipeReader) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self { pipe: Some(pipe), unfinished: Vec::new(), tail: Vec::new() })
    }

    pub(super) fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    pub(super) fn tail(&self) -> &[u8] {
        &self.tail
    }

    /// Takes a pipe's worth at most. With `all`, a line that is unfinished is passed on too.
    pub(super) fn read(&mut self, outlet: &mut Outlet, all: bool) {
        const PIPE: u64 = 64 << 10;
        let before = self.unfinished.len();
        let read = self.pipe.as_mut().map(|pipe| pipe.take(PIPE).read_to_end(&mut self.unfinished));
        self.pipe.take_if(|_| matches!(read, Some(Ok(length)) if (length as u64) < PIPE));
        self.tail.extend(&self.unfinished[before..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        let lines = self
            .unfinished
            .iter()
            .rposition(|byte| matches!(byte, b'\n' | b'\r'))
            .map_or(0, |end| end + 1);
        let is_due = all || self.pipe.is_none() || self.unfinished.len() - lines > LONGEST_LINE;
        outlet
            .waiting
            .extend(self.unfinished.drain(..if is_due { self.unfinished.len() } else { lines }));
    }
}

impl Outlet {
    pub(super) fn both() -> [Self; 2] {
        [rustix::stdio::stdout(), rustix::stdio::stderr()]
            .map(|sink| Self { sink, waiting: VecDeque::new() })
    }

    /// While there is anything to write.
    pub(super) fn sink(&self) -> Option<BorrowedFd<'_>> {
        (!self.waiting.is_empty()).then_some(self.sink)
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() > BACKLOG
    }

    /// It blocks unless the sink has room. What a sink that has failed would not take is dropped.
    pub(super) fn write(&mut self) {
        let (front, _) = self.waiting.as_slices();
        let written = rustix::io::retry_on_intr(|| {
            rustix::io::write(self.sink, &front[..front.len().min(ATOMIC)])
        });
        self.waiting.drain(..written.unwrap_or(self.waiting.len()));
    }

    pub(super) fn flush(&mut self) {
        while !self.waiting.is_empty() {
            self.write();
        }
    }
}

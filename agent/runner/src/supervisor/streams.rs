//! A job's standard streams.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    time::{Duration, Instant},
};

use sord_host::Disk;
use sord_profiles::Bytes;

use crate::{Folder, LOG_CAP, files::is_for_want_of_space};

/// A disk that is full for this long holds the job up, and loses none of its output.
const PATIENCE: Duration = Duration::from_secs(60);

/// An output stream, on its way to its file.
pub(super) struct Log {
    pipe: PipeReader,
    file: File,
    /// What has been read and not yet written.
    unwritten: Vec<u8>,
    stuck_since: Option<Instant>,
    length: u64,
    /// For each command. Past it the stream is drained, so that the job never blocks on it.
    cap: u64,
    /// The present command's bytes.
    seen: u64,
    failure: Option<io::Error>,
}

pub(super) struct Stdin {
    pipe: Option<PipeWriter>,
    /// What the job has yet to take.
    waiting: Vec<u8>,
    /// The connection that waits to hear that it has, and whether the input then ends.
    feeder: Option<(u64, bool)>,
    /// Absent if it is never to be fed.
    fed: Option<u64>,
}

impl Log {
    /// Between tries at a disk that is full.
    pub(super) const PAUSE: Duration = Duration::from_millis(250);

    pub(super) fn create(pipe: PipeReader, path: &Path) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        // A job that resumes has its output so far there.
        let file = File::options().create(true).append(true).open(path)?;
        let (length, unwritten, cap) = (file.metadata()?.len(), Vec::new(), LOG_CAP.0);
        Ok(Self {
            pipe,
            file,
            unwritten,
            stuck_since: None,
            length,
            cap,
            seen: length,
            failure: None,
        })
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.stuck_since.is_some()
    }

    /// Copies a pipe's worth at most, and says whether there may be more.
    pub(super) fn copy(&mut self) -> bool {
        const PIPE: u64 = 64 << 10;
        let mut read = 0;
        if !self.is_stuck() {
            // It ends with an error when the pipe is empty.
            let _ = (&mut self.pipe).take(PIPE).read_to_end(&mut self.unwritten);
            read = self.unwritten.len() as u64;
            self.unwritten.truncate(self.cap.saturating_sub(self.seen).min(read) as usize);
            self.seen += read;
        }
        let was_stuck = self.is_stuck();
        self.write();
        read == PIPE || was_stuck
    }

    /// Says whether all that the command wrote has been dealt with.
    pub(super) fn drain(&mut self) -> bool {
        while self.copy() && !self.is_stuck() {}
        !self.is_stuck()
    }

    /// Marks where the output was cut, if it was. Gives the reason if any of it was lost otherwise.
    pub(super) fn end_command(&mut self, folder: &Folder) -> Option<String> {
        if let dropped @ 1.. = std::mem::take(&mut self.seen).saturating_sub(self.cap) {
            let mark = format!("\n[sord: cut at {LOG_CAP}; {dropped} more bytes were dropped]\n");
            self.unwritten = mark.into();
            self.write();
        }
        let failure = self.failure.take()?;
        let is_full = Disk::of(&folder.0).usable() == Bytes::ZERO;
        Some(if is_full { "its node's disk is full".into() } else { failure.to_string() })
    }

    pub(super) fn sync(&mut self) -> io::Result<()> {
        if self.length > 0 { self.file.sync_data() } else { Ok(()) }
    }

    fn write(&mut self) {
        while !self.unwritten.is_empty() && self.failure.is_none() {
            match self.file.write(&self.unwritten) {
                Ok(written) => {
                    self.unwritten.drain(..written);
                    self.length += written as u64;
                }
                Err(error) if !is_for_want_of_space(&error) => self.failure = Some(error),
                Err(error) => match self.stuck_since.get_or_insert_with(Instant::now).elapsed() {
                    waited if waited < PATIENCE => return,
                    _ => self.failure = Some(error),
                },
            }
        }
        self.unwritten.clear();
        self.stuck_since = None;
    }
}

impl AsFd for Log {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

impl Stdin {
    pub(super) fn new(pipe: PipeWriter) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self { pipe: Some(pipe), waiting: Vec::new(), feeder: None, fed: Some(0) })
    }

    /// The bytes so far, if somebody may be typing them.
    pub(super) fn fed(&self) -> Option<Bytes> {
        self.fed.map(Bytes)
    }

    pub(super) fn leave_empty(&mut self) {
        (self.pipe, self.fed) = (None, None);
    }

    /// The pipe, while something waits for room in it.
    pub(super) fn blocked(&self) -> Option<&PipeWriter> {
        self.pipe.as_ref().filter(|_| !self.waiting.is_empty())
    }

    /// What was fed already is skipped. Gives the connection that was waiting, if one was.
    pub(super) fn feed(&mut self, from: u64, offset: u64, bytes: &[u8], last: bool) -> Option<u64> {
        match self.fed.and_then(|fed| fed.checked_sub(offset)) {
            Some(seen) => {
                let new = bytes.get(seen as usize..).unwrap_or_default();
                self.fed = self.fed.map(|fed| fed + new.len() as u64);
                self.waiting.extend(new);
            }
            // After a gap, the job would read something other than what was sent.
            None => self.pipe = None,
        }
        self.feeder.replace((from, last)).map(|(earlier, _)| earlier)
    }

    /// Once the job has taken a feed, gives its connection, and whether the job still reads.
    pub(super) fn pour(&mut self) -> Option<(u64, bool)> {
        while let Some(pipe) = self.pipe.as_mut().filter(|_| !self.waiting.is_empty()) {
            match pipe.write(&self.waiting) {
                Ok(written) => _ = self.waiting.drain(..written),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
                Err(_) => self.pipe = None,
            }
        }
        self.waiting.clear();
        let (connection, last) = self.feeder.take()?;
        self.pipe.take_if(|_| last);
        Some((connection, self.pipe.is_some()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_commands_output_is_cut_at_the_cap_with_a_mark() {
        let folder = tempfile::tempdir().unwrap();
        let (path, (reader, mut writer)) = (folder.path().join("log"), io::pipe().unwrap());
        let mut log = Log { cap: 4, ..Log::create(reader, &path).unwrap() };
        for output in ["0123456789", "ab"] {
            writer.write_all(output.as_bytes()).unwrap();
            assert!(log.drain() && log.end_command(&Folder(folder.path().into())).is_none());
        }
        let text = std::fs::read_to_string(path).unwrap();
        assert!(
            text.starts_with("0123\n[sord: cut")
                && text.ends_with("6 more bytes were dropped]\nab"),
            "{text}"
        );
        assert_eq!(log.length(), text.len() as u64);
    }

    #[test]
    fn input_that_is_sent_twice_arrives_once() {
        let (reader, writer) = io::pipe().unwrap();
        let mut stdin = Stdin::new(writer).unwrap();
        for (offset, bytes, last) in [(0, "ab", false), (0, "abcd", false), (4, "e", true)] {
            stdin.feed(7, offset, bytes.as_bytes(), last);
            assert_eq!(stdin.pour(), Some((7, !last)));
        }
        assert_eq!(io::read_to_string(reader).unwrap(), "abcde");
    }
}

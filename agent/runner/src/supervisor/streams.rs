//! A job's standard streams, and the agent's connections.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc::SyncSender,
    },
    thread,
    time::Duration,
};

use super::Signal;
use crate::{Event, Instruction, LOG_CAP, files::is_for_want_of_space, frame};

/// Copies a stream to its file. Past the cap it is drained, so that the job never blocks on it.
pub(super) fn keep(mut pipe: PipeReader, mut file: File, cap: u64) -> io::Result<()> {
    let kept = copy(&mut (&mut pipe).take(cap), &mut file);
    let dropped = io::copy(&mut pipe, &mut io::sink())?;
    if kept? == cap && dropped > 0 {
        writeln!(file, "\n[sord: cut at {LOG_CAP}; {dropped} more bytes were dropped]")?;
    }
    file.sync_data()
}

/// `io::copy` would splice, which holds the pipe's lock while it waits for the disk.
fn copy(from: &mut impl Read, to: &mut File) -> io::Result<u64> {
    let mut buffer = vec![0; 64 << 10];
    let mut total = 0;
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(total),
            length => {
                write_patiently(to, &buffer[..length])?;
                total += length as u64;
            }
        }
    }
}

/// A disk that is full for a minute holds the job up, and loses none of its output.
fn write_patiently(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    const PAUSE: Duration = Duration::from_millis(250);
    let mut tries = 0..240;
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if is_for_want_of_space(&error) && tries.next().is_some() => {
                thread::sleep(PAUSE)
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct Stdin {
    pipe: Option<PipeWriter>,
    fed: Arc<AtomicU64>,
}

impl Stdin {
    fn feed(&mut self, offset: u64, bytes: &[u8], last: bool) -> bool {
        let seen = self.fed.load(Ordering::Relaxed).checked_sub(offset);
        let new = seen.map(|seen| bytes.get(seen as usize..).unwrap_or_default());
        self.fed.fetch_add(new.map_or(0, |new| new.len() as u64), Ordering::Relaxed);
        // After a gap, the job would read something other than what was sent.
        let written =
            new.zip(self.pipe.as_mut()).is_some_and(|(new, pipe)| pipe.write_all(new).is_ok());
        if last || !written {
            self.pipe = None;
        }
        self.pipe.is_some()
    }
}

/// Takes the agent's connections, for as long as the process lives. Gives a running count of the
/// bytes of standard input, if there is any.
pub(super) fn listen(
    listener: UnixListener,
    stdin: Option<PipeWriter>,
    signals: SyncSender<Signal>,
) -> Option<Arc<AtomicU64>> {
    let stdin = Stdin { pipe: stdin, fed: Arc::default() };
    let fed = stdin.pipe.is_some().then(|| stdin.fed.clone());
    let stdin = Arc::new(Mutex::new(stdin));
    thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            let (stdin, signals) = (stdin.clone(), signals.clone());
            thread::spawn(move || obey(&connection, &stdin, &signals));
        }
    });
    fed
}

fn obey(
    connection: &UnixStream,
    stdin: &Mutex<Stdin>,
    signals: &SyncSender<Signal>,
) -> io::Result<()> {
    loop {
        let signal = match frame::read(connection)? {
            Instruction::Watch => Signal::Watch(connection.try_clone()?),
            Instruction::Pace(pace) => Signal::Pace(pace),
            Instruction::Halt(halted) => Signal::Halt(halted),
            Instruction::Patterns(patterns) => Signal::Patterns(patterns),
            Instruction::Stop(ending) => Signal::Stop(ending),
            Instruction::Feed { offset, bytes, last } => {
                let open =
                    stdin.lock().unwrap_or_else(PoisonError::into_inner).feed(offset, &bytes, last);
                frame::write(connection, &Event::Fed(open))?;
                continue;
            }
        };
        signals.send(signal).map_err(io::Error::other)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_past_the_cap_is_dropped_with_a_mark() {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"0123456789").unwrap();
        drop(writer);
        let log = tempfile::NamedTempFile::new().unwrap();
        keep(reader, log.reopen().unwrap(), 4).unwrap();
        let text = std::fs::read_to_string(log.path()).unwrap();
        assert!(text.starts_with("0123\n[sord: cut at") && text.contains("6 more bytes"), "{text}");
    }

    #[test]
    fn input_that_is_sent_twice_arrives_once() {
        let (reader, writer) = io::pipe().unwrap();
        let mut stdin = Stdin { pipe: Some(writer), fed: Arc::default() };
        assert!(stdin.feed(0, b"ab", false) && stdin.feed(0, b"abcd", false));
        assert!(!stdin.feed(4, b"e", true));
        assert_eq!(io::read_to_string(reader).unwrap(), "abcde");
    }
}

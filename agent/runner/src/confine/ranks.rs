//! Running a crew: the command once for each of its ranks, until all have succeeded or one has failed.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{FdFlags, fcntl_setfd},
    process::{self, Pid, PidfdFlags, WaitOptions},
};
use sord_protocol::{Crew, Ending};

use super::{
    Program, Word,
    dialogue::Order,
    pmi::{Call, Caller, Exchange},
    program::ending_of,
    program::last_words,
    relay::{Outlet, Tap},
};
use crate::frame;

const DONE_VARIABLE: &str = "SORD_CHECKPOINT_DONE";
/// Built from `preload/finalize.rs`, which says what it is for.
const PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/finalize.so"));
const LONGEST_CALL: usize = 8 << 10;

pub(super) struct Ranks {
    ranks: Vec<Rank>,
    exchange: Exchange,
    outlets: [Outlet; 2],
    /// The file by which the whole crew says that it has saved its state, and whether that has been made.
    done: Option<(PathBuf, bool)>,
    _preloaded: tempfile::TempPath,
}

struct Rank {
    number: u32,
    pid: Pid,
    /// It can be read once the rank has ended, and is then dropped.
    life: Option<OwnedFd>,
    pmi: Option<UnixStream>,
    call: Vec<u8>,
    taps: [Tap; 2],
    caller: Caller,
}

impl Ranks {
    /// The inner error is that of a program that cannot be found.
    pub(super) fn start(
        program: &Program,
        command: &mut Command,
        crew: &Crew,
    ) -> io::Result<Result<Self, Ending>> {
        let variable = |name: &str| {
            program.variables().find_map(|(key, value)| (key == name).then_some(value))
        };
        let done = variable(DONE_VARIABLE).map(PathBuf::from);
        let gpus = variable("CUDA_VISIBLE_DEVICES").unwrap_or_default().to_string_lossy();
        let (gpus, count) = (gpus.split(',').collect::<Vec<_>>(), crew.ranks().len());
        let library = tempfile::Builder::new().prefix(".sord-").suffix(".so").tempfile()?;
        library.as_file().write_all(PRELOAD)?;
        let library = library.into_temp_path();
        let preloaded: Vec<_> =
            variable("LD_PRELOAD").into_iter().chain([library.as_os_str()]).collect();
        command.envs((!PRELOAD.is_empty()).then(|| ("LD_PRELOAD", preloaded.join(":".as_ref()))));
        let mut ranks = Vec::new();
        for (local, number) in crew.ranks().enumerate() {
            let (pmi, theirs) = UnixStream::pair()?;
            fcntl_setfd(&theirs, FdFlags::empty())?;
            let ((out, stdout), (err, stderr)) = (io::pipe()?, io::pipe()?);
            let numbers = [
                ("SORD_RANK", number),
                ("SORD_RANKS", crew.total()),
                ("PMI_RANK", number),
                ("PMI_SIZE", crew.total()),
                ("PMI_FD", theirs.as_raw_fd() as u32),
                ("MPI_LOCALRANKID", local as u32),
                ("MPI_LOCALNRANKS", count as u32),
            ];
            let own_gpus = gpus.chunks(gpus.len().div_ceil(count)).nth(local).unwrap_or_default();
            command
                .envs(numbers.map(|(name, value)| (name, value.to_string())))
                .env("CUDA_VISIBLE_DEVICES", own_gpus.join(","));
            command.envs(done.iter().map(|done| (DONE_VARIABLE, done_file(done, number))));
            command
                .stdin(if number == 0 { Stdio::inherit() } else { Stdio::null() })
                .stdout(stdout)
                .stderr(stderr);
            let pid = match program.spawn(command, None)? {
                Ok(pid) => pid,
                Err(ending) => return Ok(Err(ending)),
            };
            pmi.set_nonblocking(true)?;
            let (life, taps) = (
                Some(process::pidfd_open(pid, PidfdFlags::empty())?),
                [Tap::new(out)?, Tap::new(err)?],
            );
            ranks.push(Rank {
                number,
                pid,
                life,
                pmi: Some(pmi),
                call: Vec::new(),
                taps,
                caller: Caller::default(),
            });
        }
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let done = done.map(|done| (done, false));
        let mut crew = Self {
            ranks,
            exchange: Exchange::new(crew),
            outlets: Outlet::both(),
            done,
            _preloaded: library,
        };
        crew.clear_done_files();
        Ok(Ok(crew))
    }

    pub(super) fn attend(mut self, supervisor: &mut BufReader<&UnixStream>) -> io::Result<Ending> {
        let failure = loop {
            if self.wait(supervisor)
                && let Order::Pass { barrier, entries } = frame::read(&mut *supervisor)?
            {
                self.exchange.pass(barrier, &entries);
            }
            self.relay(false);
            if let Some(failure) = self.answer().or_else(|| self.reap()) {
                break Some(failure);
            }
            let Some(entered) = self.living().map(|rank| rank.caller.entered).min() else {
                break None;
            };
            if let Some(arrival) = self.exchange.arrival(entered) {
                frame::write(*supervisor.get_ref(), &Word::Arrived(arrival))?;
            }
            self.mind_done_files();
        };
        self.relay(true);
        Ok(failure.map_or(Ending::Exited(0), |(index, ending)| {
            let Rank { number, taps: [out, err], .. } = &self.ranks[index];
            let last_lines =
                last_words(if err.tail().is_empty() { out.tail() } else { err.tail() });
            Ending::Rank { rank: *number, ending: Box::new(ending), last_lines }
        }))
    }

    fn living(&self) -> impl Iterator<Item = &Rank> {
        self.ranks.iter().filter(|rank| rank.life.is_some())
    }

    /// Waits for anything to happen, and writes what there is room for. Says whether there is an order.
    fn wait(&mut self, supervisor: &BufReader<&UnixStream>) -> bool {
        /// For the files by which ranks say that they have saved their state.
        const LOOK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
        let readable = |source| PollFd::from_borrowed_fd(source, PollFlags::IN);
        let mut sources = vec![readable(supervisor.get_ref().as_fd())];
        let sinks: Vec<usize> =
            (0..2).filter(|stream| self.outlets[*stream].sink().is_some()).collect();
        sources.extend(
            self.outlets
                .iter()
                .filter_map(Outlet::sink)
                .map(|sink| PollFd::from_borrowed_fd(sink, PollFlags::OUT)),
        );
        for rank in &self.ranks {
            let taps = rank.taps.iter().zip(&self.outlets).filter(|(_, outlet)| !outlet.is_full());
            let own = rank.life.iter().map(AsFd::as_fd).chain(rank.pmi.iter().map(AsFd::as_fd));
            sources.extend(own.chain(taps.filter_map(|(tap, _)| tap.source())).map(readable));
        }
        let is_read = !supervisor.buffer().is_empty();
        // An interrupted wait is one in which nothing happened.
        let _ = is_read || poll(&mut sources, self.done.as_ref().map(|_| &LOOK)).is_ok();
        let is_ready: Vec<bool> =
            sources[..=sinks.len()].iter().map(|source| !source.revents().is_empty()).collect();
        sinks
            .into_iter()
            .zip(&is_ready[1..])
            .filter(|(_, is_ready)| **is_ready)
            .for_each(|(stream, _)| self.outlets[stream].write());
        is_read || is_ready[0]
    }

    /// With `all`, it blocks until everything that they have written is passed on.
    fn relay(&mut self, all: bool) {
        for (stream, outlet) in self.outlets.iter_mut().enumerate() {
            for rank in &mut self.ranks {
                if all || !outlet.is_full() {
                    rank.taps[stream].read(outlet, all);
                }
            }
            if all {
                outlet.flush();
            }
        }
    }

    /// Answers the ranks' calls, and gives the place of one that has aborted.
    fn answer(&mut self) -> Option<(usize, Ending)> {
        for (index, rank) in self.ranks.iter_mut().enumerate() {
            while let Some(length) = rank.next_call() {
                match self
                    .exchange
                    .hear(&String::from_utf8_lossy(&rank.call[..length]), &mut rank.caller)
                {
                    Call::Answer(answer) => rank.say(&answer),
                    Call::Abort(code) => return Some((index, Ending::Exited(code.max(1)))),
                    Call::Later => break,
                }
                rank.call.drain(..length);
            }
        }
        None
    }

    /// Gives the place of a rank that has failed.
    fn reap(&mut self) -> Option<(usize, Ending)> {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let Some(index) =
                self.ranks.iter().position(|rank| rank.pid == pid && rank.life.is_some())
            else {
                continue;
            };
            self.ranks[index].life = None;
            match ending_of(status) {
                // The others would wait for it for ever.
                Ending::Exited(0) if self.ranks[index].caller.uses_mpi => {
                    return Some((index, Ending::BadOutput("did not call MPI_Finalize".into())));
                }
                Ending::Exited(0) => {}
                ending => return Some((index, ending)),
            }
        }
        None
    }

    /// Makes the crew's file when every rank has made its own, and takes theirs away when that has gone.
    fn mind_done_files(&mut self) {
        let Some((done, is_made)) = self.done.clone() else { return };
        if is_made && !done.exists() {
            self.clear_done_files();
        } else if !is_made && self.living().all(|rank| done_file(&done, rank.number).exists()) {
            self.relay(true);
            self.done = Some((done.clone(), File::create(&done).is_ok()));
        }
    }

    fn clear_done_files(&mut self) {
        if let Some((done, is_made)) = &mut self.done {
            self.ranks.iter().for_each(|rank| _ = fs::remove_file(done_file(done, rank.number)));
            *is_made = false;
        }
    }
}

impl Rank {
    /// The length of the first line that it has sent. One that has hung up, or sends more than any call, is not heard again.
    fn next_call(&mut self) -> Option<usize> {
        let room = LONGEST_CALL.saturating_sub(self.call.len()) as u64;
        self.pmi.take_if(|pmi| pmi.take(room).read_to_end(&mut self.call).is_ok());
        Some(self.call.iter().position(|byte| *byte == b'\n')? + 1)
    }

    /// One that does not read its answers gets no more.
    fn say(&mut self, line: &str) {
        self.pmi.take_if(|pmi| pmi.write_all(line.as_bytes()).is_err());
    }
}

fn done_file(of_crew: &Path, rank: u32) -> PathBuf {
    of_crew.with_extension(rank.to_string())
}

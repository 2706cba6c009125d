//! A supervisor's loop: it runs the job's command, once or for each task, and serves its streams,
//! its agent and its watchdog meanwhile.

use std::{io, os::fd::AsFd, time::Duration};

use rustix::event::{PollFd, PollFlags, poll};
use sord_host::Tree;
use sord_profiles::Bytes;
use sord_protocol::{Arrival, Ending};

use super::{
    batch::{Batch, Turn},
    connections::Connections,
    disk_guard,
    freezing::Freezer,
    streams::{Log, Stdin},
    watchdog::Watchdog,
};
use crate::{
    Event, Folder, Instruction, Stream,
    cgroups::JobGroups,
    confine::{Init, Pipes, Ran, Saving, Word},
    control::{Launch, Record, Setup},
};

/// A job's confinement, ready for its command. Its fields are dropped in an order that matters.
pub(super) struct Shift {
    init: Init,
    groups: JobGroups,
    tree: Tree,
    logs: [Log; 2],
    stdin: Stdin,
    folder: Folder,
    memory: Option<Bytes>,
    saving: Option<Saving>,
    /// A cluster's machine has no agent.
    has_sentry: bool,
}

/// A shift that has its command.
struct Work<'a> {
    init: &'a mut Init,
    logs: &'a mut [Log; 2],
    stdin: &'a mut Stdin,
    folder: &'a Folder,
    connections: &'a mut Connections,
    watchdog: Watchdog<'a>,
    freezer: Freezer<'a>,
    batch: Option<Batch<'a>>,
    arrival: Option<Arrival>,
    /// A service's port, and whether it has been seen to listen there.
    port: Option<(u16, bool)>,
    has_sentry: bool,
}

impl Shift {
    pub(super) fn prepare(setup: &Setup, folder: &Folder) -> io::Result<Self> {
        let groups = setup.cgroups.create(setup.memory)?;
        let ((stdin, feed), (out, stdout), (err, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let pipes = Pipes { stdin, stdout, stderr };
        let mut init = Init::spawn(&setup.confinement, folder, &groups, pipes)?;
        let log = |pipe, stream| Log::create(pipe, &folder.log(stream));
        let logs = [log(out, Stream::Stdout)?, log(err, Stream::Stderr)?];
        init.await_confinement()?;
        let (tree, stdin) = (Tree::beneath(init.pid()), Stdin::new(feed)?);
        Ok(Self {
            init,
            groups,
            tree,
            logs,
            stdin,
            folder: folder.clone(),
            memory: setup.memory,
            saving: setup.confinement.saving.clone(),
            has_sentry: !setup.is_tied,
        })
    }

    pub(super) fn work(&mut self, launch: &Launch, connections: &mut Connections) -> Record {
        let Self { init, groups, tree, logs, stdin, folder, memory, saving, has_sentry } = self;
        if launch.program.command.is_empty() {
            return Ending::Exited(0).into();
        }
        let batch = launch.batch.as_ref().map(|terms| Batch::begin(terms, folder)).transpose();
        let batch = match batch {
            Ok(batch) => batch,
            Err(error) => return Ending::CannotStart(error.to_string()).into(),
        };
        if !launch.stdin {
            stdin.leave_empty();
        }
        init.load(&launch.program);
        let mut watchdog = Watchdog::new(launch, *memory, folder, groups, tree);
        let freezer = Freezer::new(saving.as_ref(), folder, &mut watchdog);
        let (arrival, port) = (None, launch.port.map(|port| (port, false)));
        Work {
            init,
            logs,
            stdin,
            folder,
            connections,
            watchdog,
            freezer,
            batch,
            arrival,
            port,
            has_sentry: *has_sentry,
        }
        .run()
    }
}

impl Work<'_> {
    fn run(mut self) -> Record {
        let ending = loop {
            let task = match self.batch.as_mut().and_then(|batch| batch.next(self.logs)) {
                Some(Turn::Task(task)) => Some(task),
                Some(Turn::Sequel(sequel)) => {
                    self.init.follow_with(sequel);
                    None
                }
                None => None,
            };
            let (ending, is_last) = self.run_command(task);
            let Some(batch) = &mut self.batch else { break ending };
            batch.note(ending.clone(), self.watchdog.last_command(), self.logs);
            while !is_last && self.watchdog.is_paused() && !self.batch_is_over() {
                self.serve();
            }
            if is_last || self.batch_is_over() {
                break self.watchdog.interruption().unwrap_or(Ending::Exited(0));
            }
        };
        let synced = self.logs.iter_mut().try_for_each(Log::sync);
        let saved = synced.and_then(|()| self.batch.take().map_or(Ok(()), Batch::save));
        let (usage, behaviour, findings) = self.watchdog.finish(self.stdin.fed());
        let ending = match saved {
            Err(error) => Ending::Vanished(format!("its results could not be kept: {error}")),
            Ok(()) => ending,
        };
        Record { usage, behaviour: Some(behaviour), findings, ..ending.into() }
    }

    /// Also says whether nothing more can be run.
    fn run_command(&mut self, task: Option<u32>) -> (Ending, bool) {
        self.init.run(task);
        self.watchdog.begin_command();
        let ran = loop {
            if let Some(ran) = self.serve() {
                break ran;
            }
        };
        let has_died = ran.ending.is_none();
        let ending = self.watchdog.end_command(ran);
        if matches!(ending, Ending::DiskFull { .. }) {
            disk_guard::make_room(self.folder);
        }
        while !self.logs.iter_mut().all(Log::drain) {
            std::thread::sleep(Log::PAUSE);
        }
        let flaw = self.logs.iter_mut().filter_map(|log| log.end_command(self.folder)).last();
        let ending = match (ending, flaw) {
            (Ending::Exited(0), Some(cause)) => {
                Ending::BadOutput(format!("its output could not be kept: {cause}"))
            }
            (ending, _) => ending,
        };
        (ending, has_died || self.watchdog.interruption().is_some())
    }

    fn batch_is_over(&self) -> bool {
        self.watchdog.interruption().is_some() || self.batch.as_ref().is_none_or(Batch::is_over)
    }

    /// Waits until there is something to do, and does it. Gives the command's end, if that has come.
    fn serve(&mut self) -> Option<Ran> {
        let [has_reported, has_output @ .., has_message] = self.wait();
        self.init.flush();
        self.connections.flush();
        for (log, _) in
            self.logs.iter_mut().zip(has_output).filter(|(log, has)| *has || log.is_stuck())
        {
            log.copy();
        }
        if has_message {
            while let Some((connection, instruction)) = self.connections.receive() {
                self.obey(connection, instruction);
            }
        }
        if let Some((connection, open)) = self.stdin.pour() {
            self.connections.answer(connection, &Event::Fed(open));
        }
        match has_reported.then(|| self.init.hear()) {
            Some(Word::Ran(ran)) => return Some(ran),
            Some(Word::Restored) => {
                self.freezer.thaw(&mut self.watchdog);
                self.watchdog.tick(None);
            }
            Some(Word::Arrived(arrival)) => {
                self.connections.tell(&Event::Arrived(self.arrival.insert(arrival).clone()))
            }
            Some(Word::Saved(saved)) => self.freeze(saved),
            None if let Some(saved) = self.freezer.has_saved_itself() => self.freeze(saved),
            None => {}
        }
        if self.watchdog.until_next_tick().is_zero() {
            self.watchdog.tick(self.stdin.fed());
            if self.has_sentry && self.connections.is_watched() {
                self.watchdog.doze_if_quiet();
            }
            self.freezer.release_latecomer();
            if let Some((port, false)) =
                self.port.filter(|(port, _)| self.watchdog.listens_on(*port))
            {
                self.port = Some((port, true));
                self.connections.tell(&Event::Listening(port));
            }
        }
        let closure = self.batch.as_mut().and_then(Batch::close_if_due);
        for event in self.watchdog.take_events().into_iter().chain(closure.map(Event::Closed)) {
            self.connections.tell(&event);
        }
        if self.connections.has_lost_its_watcher() {
            self.watchdog.lift_limit();
        }
        if self.freezer.is_frozen() && !self.connections.is_watched() {
            self.freezer.thaw(&mut self.watchdog);
        }
        None
    }

    /// Holds a job still whose state has been `saved`, and tells the agent either way.
    fn freeze(&mut self, saved: Result<(), String>) {
        let frozen = saved.and_then(|()| self.freezer.freeze(&mut self.watchdog));
        let has_all_output = self.logs.iter_mut().all(Log::drain);
        let frozen = frozen
            .and_then(|it| has_all_output.then_some(it).ok_or("its node's disk is full".into()));
        if frozen.is_err() {
            self.freezer.thaw(&mut self.watchdog);
        }
        self.connections.tell(&Event::Frozen(frozen));
    }

    /// Whether there is a report, standard output, standard error, and anything from the agent.
    fn wait(&self) -> [bool; 4] {
        let wanted = |log: &Log| if log.is_stuck() { PollFlags::empty() } else { PollFlags::IN };
        let mut sources = vec![PollFd::new(&*self.init, PollFlags::IN)];
        sources.extend(self.logs.iter().map(|log| PollFd::new(log, wanted(log))));
        sources.extend(
            self.connections.sources().map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)),
        );
        let agent = 3..sources.len();
        let blocked =
            self.stdin.blocked().map(|it| it.as_fd()).into_iter().chain(self.connections.blocked());
        let blocked = blocked.chain(self.init.is_blocked().then(|| self.init.as_fd()));
        sources.extend(blocked.map(|it| PollFd::from_borrowed_fd(it, PollFlags::OUT)));

        let retry = self.logs.iter().any(Log::is_stuck).then_some(Log::PAUSE);
        let closing = self.batch.as_ref().and_then(Batch::until_closing);
        let patience = retry
            .into_iter()
            .chain(closing)
            .chain(self.freezer.until_next_look())
            .fold(self.watchdog.until_next_tick(), Duration::min);
        // An interrupted wait is one in which nothing happened.
        let _ = poll(&mut sources, patience.try_into().ok().as_ref());
        let is_ready = |source: &PollFd<'_>| !source.revents().is_empty();
        let [report, out, err] = [0, 1, 2].map(|source| is_ready(&sources[source]));
        [report, out, err, sources[agent].iter().any(is_ready)]
    }

    fn obey(&mut self, connection: u64, instruction: Instruction) {
        self.watchdog.wake(if let Instruction::Rouse(pulse) = instruction {
            Some(pulse)
        } else {
            None
        });
        match instruction {
            Instruction::Rouse(_) => {}
            // An agent that has just come may have missed anything that was told before.
            Instruction::Watch => {
                self.connections.make_watcher(connection);
                if self.freezer.is_frozen() {
                    self.freezer.thaw(&mut self.watchdog);
                }
                self.watchdog.greet();
                let closure = self.batch.as_ref().and_then(Batch::closure);
                let port =
                    self.port.and_then(|(port, is_open)| is_open.then_some(Event::Listening(port)));
                let news =
                    [closure.map(Event::Closed), self.arrival.clone().map(Event::Arrived), port];
                news.iter().flatten().for_each(|event| self.connections.tell(event));
            }
            Instruction::Pace(pace) => self.watchdog.set_pace(pace),
            Instruction::Halt(halted) => self.watchdog.halt(halted, self.stdin.fed()),
            Instruction::Patterns(patterns) => self.watchdog.set_patterns(patterns),
            Instruction::Checkpoint { grace } => {
                if let Err(why) = self.freezer.begin(grace, self.init, &mut self.watchdog) {
                    self.freeze(Err(why));
                }
            }
            Instruction::Thaw if self.freezer.is_frozen() => self.freezer.thaw(&mut self.watchdog),
            Instruction::Thaw => {}
            Instruction::Pass { barrier, entries } => {
                if let Some(arrival) =
                    self.arrival.as_mut().filter(|it| it.is_waiting && it.barrier == barrier)
                {
                    arrival.is_waiting = false;
                    self.init.pass(barrier, entries);
                }
            }
            Instruction::Stop(ending) => self.watchdog.interrupt(ending),
            Instruction::Feed { offset, bytes, last } => {
                // An earlier feed that is still waiting was given up on, and is sent again.
                let abandoned = self.stdin.feed(connection, offset, &bytes, last);
                abandoned.into_iter().for_each(|earlier| self.connections.hang_up(earlier));
            }
        }
    }
}

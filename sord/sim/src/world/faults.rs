//! What can befall one host.

use std::time::Duration;

use sord_protocol::Ending;

use super::{Event, World, processes::Folder};

impl World {
    /// Kills the agent without a word. Its jobs go on, and what was not yet on disk is gone.
    pub fn crash(&mut self, host: usize) {
        self.hosts[host].agent = None;
        self.hosts[host].processor.lift_limits(self.now);
        self.watch_processes(host);
    }

    /// Kills it between a write and the news that the write is durable.
    pub fn crash_after_next_write(&mut self, host: usize) {
        if let Some(agent) = &mut self.hosts[host].agent {
            agent.is_doomed = true;
        }
    }

    /// Stops the whole machine, which ends its processes. Nothing in their folders is trusted.
    pub fn power_off(&mut self, host: usize) {
        self.crash(host);
        let vanished = Ending::Vanished("its machine restarted".into());
        for attempt in self.hosts[host].processor.attempts().collect::<Vec<_>>() {
            self.end(host, attempt, vanished.clone());
        }
        for (attempt, folder) in &mut self.hosts[host].folders {
            *folder = Folder::Ended(Box::new(vanished.clone().into()), self.now);
            let starts =
                self.starts.iter_mut().filter(|it| (it.attempt, it.host) == (*attempt, host));
            starts.for_each(|start| start.was_cut_off = true);
        }
    }

    /// A node's clock is set from the calendar at each boot, so that is when it can step.
    pub fn reboot(&mut self, host: usize, ahead: Duration) {
        self.power_off(host);
        self.hosts[host].ahead = ahead;
        self.start(host);
    }

    /// Stops the agent for a while. Its inputs pile up.
    pub fn stall(&mut self, host: usize, time: Duration) {
        if let Some(agent) = &mut self.hosts[host].agent {
            agent.backlog.get_or_insert_default();
            self.schedule(time, host, Event::Resume);
        }
    }

    /// Closes its lid for a while: nothing runs, nothing reaches it, and its clock jumps.
    pub fn suspend(&mut self, host: usize, time: Duration) {
        self.hosts[host].asleep_until = self.now + time;
        self.hosts[host].processor.set_frozen(self.now, true);
        self.stall(host, time);
        self.schedule(time, host, Event::Resume);
    }

    pub(super) fn resume(&mut self, host: usize) {
        if self.is_asleep(host) {
            return;
        }
        self.hosts[host].processor.set_frozen(self.now, false);
        self.watch_processes(host);
        let agent = self.hosts[host].agent.as_mut();
        let backlog = agent.and_then(|agent| agent.backlog.take()).unwrap_or_default();
        backlog.into_iter().for_each(|input| self.input(host, input));
    }

    pub(super) fn is_asleep(&self, host: usize) -> bool {
        self.now < self.hosts[host].asleep_until
    }
}

//! Telling a job's waiting from its computing, by looking now and then at which threads want to run.
//!
//! A thread that is ready and has no processor still counts as computing, so a crowded node does not
//! make a job look like one that waits.

use std::time::Duration;

use sord_profiles::{Cores, Usage};

#[derive(Debug, Clone, Default)]
pub(super) struct Activity {
    waiting: Duration,
    busy: Duration,
    /// The time for which each thread wanted to run, summed.
    wanted: Duration,
    /// At the last look.
    runnable: Option<u32>,
}

impl Activity {
    /// Notes that `runnable` threads were found, after `elapsed` in which the job was not paused.
    pub(super) fn look(&mut self, elapsed: Duration, runnable: u32) {
        *(if runnable == 0 { &mut self.waiting } else { &mut self.busy }) += elapsed;
        self.wanted += elapsed * runnable;
        self.runnable = Some(runnable);
    }

    /// Fills in the waiting and the parallelism. The processor time must be final.
    pub(super) fn conclude(mut self, usage: &mut Usage) {
        let unseen = usage.active.saturating_sub(self.waiting + self.busy);
        self.look(unseen, self.runnable.unwrap_or(0));
        // Threads that the looks missed show in the processor time.
        let wanted = self.wanted.max(usage.cpu.saturating_sub(self.waiting));
        let parallelism = wanted.div_duration_f64(self.busy.max(Duration::from_micros(1)));
        let parallelism = if self.busy.is_zero() { 1.0 } else { parallelism.max(1.0) };
        usage.parallelism = Cores::about(parallelism.min(1e6));
        let idle = usage.active.saturating_sub(usage.cpu.div_f64(parallelism));
        usage.waiting = self.waiting.min(idle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waiting and the parallelism, from one look each second.
    fn measured(looks: &[u32], cpu: u64) -> (u64, f64) {
        let mut activity = Activity::default();
        looks.iter().for_each(|runnable| activity.look(Duration::from_secs(1), *runnable));
        let (cpu, active) = (Duration::from_secs(cpu), Duration::from_secs(looks.len() as u64));
        let mut usage = Usage { cpu, active, ..Usage::default() };
        activity.conclude(&mut usage);
        (usage.waiting.as_secs(), usage.parallelism.get())
    }

    #[test]
    fn waiting_is_told_from_computing_and_from_being_crowded_out() {
        assert_eq!(measured(&[0, 0, 0, 0], 0), (4, 1.0));
        assert_eq!(measured(&[1, 1, 0, 0], 2), (2, 1.0));
        assert_eq!(measured(&[1, 1, 1, 1], 1), (0, 1.0));
        assert_eq!(measured(&[4, 4, 4, 0], 6), (1, 4.0));
        assert_eq!(measured(&[0, 0, 0, 0], 1), (3, 1.0));
    }
}

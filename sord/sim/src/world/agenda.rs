//! What comes next, on any host.

use std::{
    cmp::{Ordering, Reverse},
    collections::BinaryHeap,
};

use sord_protocol::Time;

/// Events come in the order in which they were scheduled, and before the alarms of the same instant.
pub(super) struct Agenda<E> {
    events: BinaryHeap<Scheduled<E>>,
    alarms: BinaryHeap<Reverse<(Time, usize)>>,
    scheduled: u64,
}

pub(super) enum Due<E> {
    Event(Box<E>),
    Alarm,
}

struct Scheduled<E> {
    turn: Reverse<(Time, u64)>,
    host: usize,
    event: Box<E>,
}

impl<E> Default for Agenda<E> {
    fn default() -> Self {
        Self { events: BinaryHeap::new(), alarms: BinaryHeap::new(), scheduled: 0 }
    }
}

impl<E> Agenda<E> {
    pub(super) fn schedule(&mut self, at: Time, host: usize, event: E) {
        self.scheduled += 1;
        let turn = Reverse((at, self.scheduled));
        self.events.push(Scheduled { turn, host, event: Box::new(event) });
    }

    pub(super) fn set_alarm(&mut self, at: Time, host: usize) {
        self.alarms.push(Reverse((at, host)));
    }

    /// Whatever is next, with its time and host, unless that is after `end`.
    pub(super) fn pop(&mut self, end: Time) -> Option<(Time, usize, Due<E>)> {
        let alarm = self.alarms.peek().map(|Reverse((at, _))| *at).filter(|at| *at <= end);
        let event = self.events.peek().map(|Scheduled { turn: Reverse((at, _)), .. }| *at);
        match event.filter(|at| *at <= alarm.unwrap_or(end)) {
            Some(at) => self.events.pop().map(|next| (at, next.host, Due::Event(next.event))),
            None if alarm.is_none() => None,
            None => self.alarms.pop().map(|Reverse((at, host))| (at, host, Due::Alarm)),
        }
    }
}

impl<E> Ord for Scheduled<E> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.turn.cmp(&other.turn)
    }
}

impl<E> PartialOrd for Scheduled<E> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<E> PartialEq for Scheduled<E> {
    fn eq(&self, other: &Self) -> bool {
        self.turn == other.turn
    }
}

impl<E> Eq for Scheduled<E> {}

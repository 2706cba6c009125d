//! One entry in the accounts, and what it adds to a report.

use std::fmt;

use serde::{Deserialize, Serialize};
use sord_profiles::NodeName;
use sord_protocol::{Event, JobState};
use sord_trust::{NodeId, Standing};

/// The version of a record's encoding.
const VERSION: u32 = 1;

/// Milliseconds since 1970.
pub type Moment = i64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record<E = Event> {
    version: u32,
    /// Its place in its chain, from 1.
    pub number: u64,
    /// By its node's calendar.
    pub at: Moment,
    /// What its node was called.
    pub name: NodeName,
    pub event: E,
}

/// The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Only a newer version can read it, or its node had no right to write it. It counts for nothing.
    Other = 0,
    Admitted = 1,
    Alert = 2,
    Policy = 3,
    Completed = 4,
    /// A job ended, and missed no deadline.
    Concluded = 5,
    Missed = 6,
    Lost = 7,
}

/// The columns by which a record is found and summed. All follow from its body and its writer.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Charge {
    pub(crate) at: Moment,
    pub(crate) kind: Kind,
    pub(crate) user: String,
    /// Its name, a space, and the start of its id.
    pub(crate) node: String,
    pub(crate) app: String,
    /// [`Flag`]s.
    pub(crate) flags: i64,
    pub(crate) cpu_millis: i64,
    pub(crate) core_millis: i64,
    /// In millionths.
    pub(crate) price: i64,
    pub(crate) penalty: i64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Flag {
    Job = 1,
    Failed = 2,
    Lost = 4,
    Met = 8,
    Missed = 16,
    Promised = 32,
}

/// Who wrote a chain.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Writer {
    pub(crate) node: NodeId,
    /// If it is a client, the only user that it speaks for.
    pub(crate) client: Option<String>,
}

impl Record {
    pub(crate) fn new(number: u64, at: Moment, name: NodeName, event: Event) -> Self {
        Self { version: VERSION, number, at, name, event }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        cbor4ii::serde::to_vec(Vec::new(), self).expect("plain data encodes into memory")
    }

    pub(crate) fn decode(body: &[u8]) -> Option<Self> {
        cbor4ii::serde::from_slice(body).ok().filter(|record: &Self| record.version == VERSION)
    }

    /// The place that a record claims, even if only a newer version can read the rest.
    pub(crate) fn number_of(body: &[u8]) -> Option<u64> {
        let record: Record<serde::de::IgnoredAny> = cbor4ii::serde::from_slice(body).ok()?;
        Some(record.number)
    }
}

impl Kind {
    pub(crate) fn of(event: &Event) -> Self {
        match event {
            Event::Admitted { .. } => Self::Admitted,
            Event::Completed { .. } => Self::Completed,
            Event::Concluded { summary, .. } if summary.state == JobState::Lost => Self::Lost,
            Event::Concluded { summary, .. } if summary.deadline_met == Some(false) => Self::Missed,
            Event::Concluded { .. } => Self::Concluded,
            Event::Alert { .. } => Self::Alert,
            Event::Policy { .. } => Self::Policy,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl From<&Standing> for Writer {
    fn from(standing: &Standing) -> Self {
        Self { node: standing.node, client: standing.user.clone() }
    }
}

impl Charge {
    pub(crate) fn of(body: &[u8], writer: &Writer) -> Self {
        let mut charge = Self {
            at: 0,
            kind: Kind::Other,
            user: String::new(),
            node: String::new(),
            app: String::new(),
            flags: 0,
            cpu_millis: 0,
            core_millis: 0,
            price: 0,
            penalty: 0,
        };
        // A client runs nothing and sets no policy.
        let may_say = |record: &Record| {
            writer.client.is_none() || matches!(record.event, Event::Concluded { .. })
        };
        if let Some(record) = Record::decode(body).filter(may_say) {
            charge.fill(&record, writer);
        }
        charge
    }

    fn fill(&mut self, Record { at, name, event, .. }: &Record, writer: &Writer) {
        (self.at, self.kind) = (*at, Kind::of(event));
        let mut node = (name, writer.node);
        if let Some(subject) = event.subject() {
            self.user = column(writer.client.as_ref().unwrap_or(&subject.user.0));
            self.app = column(&subject.app);
        }
        match event {
            Event::Completed { subject, usage, .. } => {
                let millis = |seconds: f64| (seconds * 1000.0).round() as i64;
                self.cpu_millis = millis(usage.cpu.as_secs_f64());
                // Its cores are a share and not a cap, so it may have used more.
                let held = millis(usage.active.as_secs_f64() * subject.cores.get());
                self.core_millis = held.max(self.cpu_millis);
            }
            Event::Concluded { summary, .. } => {
                node = (&summary.name, summary.node);
                (self.price, self.penalty) =
                    (summary.dues.price.millionths(), summary.dues.penalty.millionths());
                let flags = [
                    (Flag::Job, true),
                    (Flag::Failed, summary.state == JobState::Failed),
                    (Flag::Lost, summary.state == JobState::Lost),
                    (Flag::Met, summary.deadline_met == Some(true)),
                    (Flag::Missed, summary.deadline_met == Some(false)),
                    (Flag::Promised, summary.promised.is_some()),
                ];
                self.flags =
                    flags.into_iter().map(|(flag, holds)| flag as i64 * i64::from(holds)).sum();
            }
            _ => {}
        }
        self.node = format!("{} {:.8}", node.0, node.1);
    }
}

/// PostgreSQL takes no NUL in text, nor a very long value in an index.
fn column(text: &str) -> String {
    text[..text.floor_char_boundary(256)].replace('\0', "\u{fffd}")
}

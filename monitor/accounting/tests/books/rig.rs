//! Nodes with ledgers, and books in either kind of database.

#[path = "server.rs"]
mod server;

use std::time::Duration;

use rusqlite::Connection;
use sord_accounting::{Books, Ledger, Location, Moment, Shipment};
use sord_profiles::{Confidence, Cores, Usage};
use sord_protocol::{AttemptId, Event, JobState, Subject, Summary, User};
use sord_trust::{NodeId, PoolId, PublicKey, Role, SecretKey, Standing};
use tempfile::TempDir;

use self::server::Server;

pub(crate) const POOL: PoolId = PoolId(PublicKey([7; 32]));
/// The start of 2027.
pub(crate) const NEW_YEAR: Moment = 1_798_761_600_000;

pub(crate) struct Node {
    pub(crate) standing: Standing,
    pub(crate) store: Connection,
    pub(crate) ledger: Ledger,
    name: String,
}

/// A database that lasts as long as this does.
pub(crate) enum Database {
    Sqlite(TempDir),
    Postgres(Server),
}

impl Node {
    pub(crate) fn new(seed: u8, name: &str) -> Self {
        let (key, mut store) =
            (SecretKey::from_seed([seed; 32]), Connection::open_in_memory().unwrap());
        let standing = Standing { node: NodeId::of(&key), role: Role::Member, user: None };
        let ledger = Ledger::open(&mut store, POOL, key, name.parse().unwrap(), NEW_YEAR).unwrap();
        Self { standing, store, ledger, name: name.into() }
    }

    /// The three records of a job that this node kept and ran, on two cores of which it used one.
    pub(crate) fn job(&self, user: &str, app: &str, seconds: u64, met: Option<bool>) -> [Event; 3] {
        let attempt = AttemptId { job: seconds.into(), number: 1 };
        let subject =
            Subject { attempt, user: User(user.into()), app: app.into(), cores: Cores::whole(2) };
        let (time, promised) = (Duration::from_secs(seconds), met.map(|_| Confidence::DEFAULT));
        let summary = Summary {
            node: self.standing.node,
            name: self.name.parse().unwrap(),
            state: JobState::Succeeded,
            deadline_met: met,
            promised,
            submitted: time,
            started: Some(time),
            ended: Duration::ZERO,
            cpu: time,
            peak_memory: Default::default(),
            declared_time: None,
            declared_memory: None,
            dues: Default::default(),
        };
        let usage = Usage { cpu: time, active: time, ..Usage::default() };
        [
            Event::Admitted { subject: subject.clone(), promised },
            Event::Completed { subject: subject.clone(), exit_code: Some(0), usage },
            Event::Concluded { subject, summary },
        ]
    }

    pub(crate) fn write(&mut self, at: Moment, events: &[Event]) {
        self.ledger.append(&mut self.store, at, &events.iter().collect::<Vec<_>>()).unwrap();
    }

    pub(crate) fn next_shipment(&mut self, books: &mut Books) -> Option<Shipment> {
        let held = books.heads(self.standing.node).unwrap();
        let own = self.ledger.heads(&mut self.store).unwrap();
        let (started, _) =
            own.into_iter().find(|(started, head)| held.get(started) != Some(head))?;
        Some(self.ledger.shipment(&mut self.store, started, held.get(&started).copied()).unwrap())
    }
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub(crate) fn postgres() -> Self {
        Self::Postgres(Server::new())
    }

    pub(crate) fn location(&self) -> Location {
        match self {
            Self::Sqlite(folder) => Location::Sqlite(folder.path().join("accounts.sqlite")),
            Self::Postgres(server) => Location::postgres(&server.url()).unwrap(),
        }
    }

    pub(crate) fn books(&self) -> Books {
        Books::open(&self.location(), POOL).unwrap()
    }
}

//! A node's ledger, the bulletins that it holds, and how far each aggregator has come.

mod desk;

use std::{collections::BTreeMap, time::Duration};

use sord_accounting::{Board, Bulletin, Heads, Ledger, Location};
use sord_protocol::{Event, Write};
use sord_trust::{NodeId, PoolId};
use tokio::{sync::watch, time::timeout};

use self::desk::Desk;
pub(crate) use self::desk::{Answer, Question};
use crate::store::{Shelf, Store};

#[derive(Debug)]
pub(crate) struct Accounts {
    pub(crate) ledger: Ledger,
    pub(crate) board: watch::Sender<Board>,
    /// Held while the charter is read, changed and signed.
    pub(crate) amending: tokio::sync::Mutex<()>,
    /// Whether this node was asked to aggregate.
    pub(crate) is_willing: bool,
    pub(crate) desk: Desk,
    pub(crate) written: watch::Sender<Written>,
    /// What each aggregator last said that it holds of the ledger.
    pub(crate) delivered: watch::Sender<BTreeMap<NodeId, Heads>>,
}

/// Counts of the ledger's records.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Written {
    pub(crate) all: u64,
    /// Up to the last that anyone could be waiting for. An admission can go with what follows it.
    pub(crate) pressing: u64,
}

impl Accounts {
    pub(crate) fn open(
        store: &Store,
        ledger: Ledger,
        books: (Location, PoolId),
        is_willing: bool,
    ) -> Result<Self, sord_accounting::Error> {
        let all = length(&store.read(|sql| ledger.heads(sql))?);
        Ok(Self {
            ledger,
            board: watch::Sender::new(Board::restore(store.all(Shelf::Bulletins)?)),
            is_willing,
            amending: Default::default(),
            desk: Desk::new(books),
            written: watch::Sender::new(Written { all, pressing: all }),
            delivered: watch::Sender::new(
                store.get(Shelf::Settings, "delivered")?.unwrap_or_default(),
            ),
        })
    }

    /// All of them or none, and on disk when it returns. It blocks.
    pub(crate) fn write(
        &self,
        store: &Store,
        writes: &[Write],
    ) -> Result<(), sord_accounting::Error> {
        let events: Vec<&Event> = writes.iter().filter_map(Write::event).collect();
        store.write(writes, (&self.ledger, &events)).map(|()| self.wrote(&events))
    }

    /// The same for a bulletin, with any event that tells of it.
    pub(crate) fn put_bulletin(
        &self,
        store: &Store,
        (key, bulletin): (&str, &Bulletin),
        event: Option<&Event>,
    ) -> Result<(), sord_accounting::Error> {
        store
            .put_bulletin(key, bulletin, (&self.ledger, event.as_slice()))
            .map(|()| self.wrote(event.as_slice()))
    }

    fn wrote(&self, events: &[&Event]) {
        self.written.send_if_modified(|written| {
            written.all += events.len() as u64;
            if events.iter().any(|event| !matches!(event, Event::Admitted { .. })) {
                written.pressing = written.all;
            }
            !events.is_empty()
        });
    }

    pub(crate) fn records(&self) -> u64 {
        self.written.borrow().all
    }

    /// The records that the aggregator which is furthest behind has yet to get.
    pub(crate) fn backlog(&self) -> u64 {
        self.records().saturating_sub(self.least_held(&self.delivered.borrow()))
    }

    /// Those of the records so far that it still lacks, after this long to get them.
    pub(crate) async fn backlog_after(&self, patience: Duration) -> u64 {
        let (records, mut delivered) = (self.records(), self.delivered.subscribe());
        let _ =
            timeout(patience, delivered.wait_for(|held| self.least_held(held) >= records)).await;
        records.saturating_sub(self.least_held(&self.delivered.borrow()))
    }

    /// Waits briefly for an aggregator to have all that this node has written.
    pub(crate) async fn flush(&self, aggregator: NodeId) {
        let (pressing, mut delivered) =
            (self.written.borrow().pressing, self.delivered.subscribe());
        let is_delivered =
            delivered.wait_for(|held| held.get(&aggregator).map_or(0, length) >= pressing);
        let _ = timeout(Duration::from_secs(1), is_delivered).await;
    }

    fn least_held(&self, delivered: &BTreeMap<NodeId, Heads>) -> u64 {
        let board = self.board.borrow();
        let held = board.aggregators().map(|contact| delivered.get(&contact.id).map_or(0, length));
        held.min().unwrap_or(0)
    }
}

pub(crate) fn length(heads: &Heads) -> u64 {
    heads.values().fold(0, |sum, head| sum.saturating_add(head.length))
}

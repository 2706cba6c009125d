//! A node's own records. They live in its store, so that each is saved with the change that it tells of.

use std::collections::BTreeMap;

use serde_bytes::ByteBuf;
use sord_profiles::NodeName;
use sord_protocol::Event;
use sord_trust::{NodeId, PoolId, SecretKey};

use crate::{
    Chain, Error, Head, Moment, Record, Shipment, Sql,
    record::Writer,
    sql::{Value, collect, transaction},
    tables,
};

/// A shipment ends at the first seal past this many records.
const SHIPMENT: i64 = 2000;
/// However many events come together, no more than this go under one seal.
const MOST_UNDER_A_SEAL: usize = 500;

#[derive(Debug)]
pub struct Ledger {
    key: SecretKey,
    name: NodeName,
    chain: Chain,
}

impl Ledger {
    /// Starts a chain, which takes no room until it has a record.
    pub fn open(
        sql: &mut dyn Sql,
        pool: PoolId,
        key: SecretKey,
        name: NodeName,
        now: Moment,
    ) -> Result<Self, Error> {
        transaction(sql, |sql| tables::prepare(sql, pool))?;
        let mut chain = Chain { node: NodeId::of(&key), started: now };
        // A machine with no clock of its own may start at the same moment every time.
        while tables::head(sql, chain)?.length > 0 {
            chain.started += 1;
        }
        Ok(Self { key, name, chain })
    }

    pub fn name(&self) -> &NodeName {
        &self.name
    }

    /// When the chain that it is writing started.
    pub fn started(&self) -> Moment {
        self.chain.started
    }

    /// Call it inside the transaction that makes the changes.
    pub fn append(&self, sql: &mut dyn Sql, now: Moment, events: &[&Event]) -> Result<(), Error> {
        for events in events.chunks(MOST_UNDER_A_SEAL) {
            let head = tables::head(sql, self.chain)?;
            let encode = |(number, event): (u64, &&Event)| {
                ByteBuf::from(
                    Record::new(number, now, self.name.clone(), Event::clone(event)).encode(),
                )
            };
            let bodies: Vec<ByteBuf> = (head.length + 1..).zip(events).map(encode).collect();
            let heads = tables::heads_after(head, &bodies);
            let seal = heads[heads.len() - 1].sealed(&self.key);
            let writer = Writer { node: self.chain.node, client: None };
            tables::append(sql, (self.chain, &writer), (&bodies, &heads), &seal)?;
        }
        Ok(())
    }

    /// How far each of this node's chains goes, by when it started.
    pub fn heads(&self, sql: &mut dyn Sql) -> Result<BTreeMap<Moment, Head>, Error> {
        tables::heads_of(sql, self.chain.node)
    }

    /// The next records of a chain, for an aggregator that holds so much of it. They end at the last
    /// seal before any damage.
    pub fn shipment(
        &self,
        sql: &mut dyn Sql,
        started: Moment,
        held: Option<Head>,
    ) -> Result<Shipment, Error> {
        let chain = Chain { started, ..self.chain };
        let held = held.unwrap_or(chain.origin());
        let last = held.length as i64 + SHIPMENT + MOST_UNDER_A_SEAL as i64;
        let rows = collect(
            sql,
            "SELECT body, seal FROM records WHERE chain = $1 AND number > $2 AND number <= $3 ORDER BY number",
            &[chain.id(), held.length as i64, last].map(Value::Integer),
            |row| (ByteBuf::from(row.bytes(0)), row.bytes(1).to_vec()),
        )?;
        let (mut bodies, seals): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let heads = tables::heads_after(held, &bodies);
        let holding =
            |(head, seal): (&Head, &Vec<u8>)| tables::seal_in(seal).filter(|seal| **seal == *head);
        let seal = heads.iter().zip(&seals).rev().find_map(holding);
        let seal = seal.ok_or(Error::Damaged("a ledger's records are not as they were sealed"))?;
        bodies.truncate((seal.length - held.length) as usize);
        Ok(Shipment { started, bodies, seal })
    }
}

//! An aggregator's copy of every node's ledger.
//!
//! The books themselves say how much of each chain they hold, and take only what comes next. So a
//! record counts once however often it is shipped, and what the books lose is shipped again.

use std::collections::BTreeMap;

use sord_trust::{NodeId, PoolId, Standing};

use crate::{
    Audit, Chain, Charter, Error, Filter, Grouping, Head, Location, Moment, Period, Shipment, Sql,
    audit, record::Writer, sql::transaction, tables, tally::Tallies,
};

/// It holds all that a report reads, so a report never touches the records' bodies.
const INDEX: &str = "CREATE INDEX IF NOT EXISTS records_by_time ON records
    (at, chain, number, kind, flags, cpu_millis, core_millis, price, penalty, user_name, node, app)";

/// Its methods block. After an error, open it again.
pub struct Books {
    pub(crate) sql: Box<dyn Sql + Send>,
    pub(crate) tallies: Tallies,
}

impl Books {
    pub fn open(location: &Location, pool: PoolId) -> Result<Self, Error> {
        let mut sql = location.connect()?;
        transaction(&mut *sql, |sql| tables::prepare(sql, pool).and_then(|()| sql.batch(INDEX)))?;
        Ok(Self { sql, tallies: Tallies::default() })
    }

    /// How much is held of each of a node's chains, by when it started.
    pub fn heads(&mut self, node: NodeId) -> Result<BTreeMap<Moment, Head>, Error> {
        tables::heads_of(&mut *self.sql, node)
    }

    /// Checks a shipment's hashes and signature, and takes it in.
    pub fn ingest(&mut self, from: &Standing, shipment: &Shipment) -> Result<(), Error> {
        let Shipment { started, bodies, seal } = shipment;
        let chain = Chain { node: from.node, started: *started };
        transaction(&mut *self.sql, |sql| {
            let held = tables::head(sql, chain)?;
            if held.length.checked_add(bodies.len() as u64) != Some(seal.length) {
                return Err(Error::OutOfTurn(held.length));
            }
            let heads = tables::heads_after(held, bodies);
            if !heads.last().is_some_and(|last| last.bears(seal, chain)) {
                return Err(Error::Forged);
            }
            tables::append(sql, (chain, &Writer::from(from)), (bodies, &heads), seal)
        })
    }

    /// The users who have reached their core-hours at `now`, as [`Totals`](crate::Totals) has them.
    pub fn exhausted(
        &mut self,
        charter: &Charter,
        now: Moment,
    ) -> Result<BTreeMap<String, (f64, Period, Moment)>, Error> {
        let mut exhausted = BTreeMap::new();
        for period in charter.periods() {
            for (user, sums) in self.report(&Filter::since(period.start(now)), Grouping::User)? {
                let used = sums.core_millis as f64 / 3.6e6;
                if charter
                    .core_hours(&user)
                    .is_some_and(|(limit, of)| of == period && used >= limit)
                {
                    exhausted.insert(user, (used, period, period.start(now)));
                }
            }
        }
        Ok(exhausted)
    }

    /// Reports after it are of the records as it saw them.
    pub fn audit(&mut self) -> Result<Audit, Error> {
        self.tallies = Tallies::default();
        audit(&mut *self.sql)
    }
}

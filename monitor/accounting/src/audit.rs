//! Checking that the tables hold exactly what their nodes signed.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::{
    Chain, Error, Head, Record, Sql,
    record::{Charge, Writer},
    sql::{Row, Value, collect, transaction},
    tables,
};

/// Past this, an audit only counts.
const MOST_FAULTS: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub records: u64,
    /// How far each chain is said to go.
    pub heads: Vec<(Chain, Head)>,
    pub faults: Vec<Fault>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// Absent for records that belong to no chain.
    pub chain: Option<Chain>,
    pub records: RangeInclusive<u64>,
    pub flaw: Flaw,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flaw {
    Altered,
    Dropped,
    Reordered,
    /// The hashes agree, but not with a signature: they were computed anew, or the records added.
    Forged,
}

/// A pass over one chain's records, in order.
struct Walk<'a> {
    chain: Chain,
    writer: &'a Writer,
    /// As the last record gives it, so that one fault is not blamed on all that follow.
    head: Head,
    /// Whether that is what the next record was hashed after.
    is_linked: bool,
    /// The latest seal, with the head that it should be for.
    seal: Option<(Head, Vec<u8>)>,
    audit: &'a mut Audit,
}

pub fn audit(sql: &mut dyn Sql) -> Result<Audit, Error> {
    transaction(sql, |sql| {
        let mut audit = Audit::default();
        let chains = tables::chains(sql, "TRUE", &[])?;
        for (chain, (head, writer)) in &chains {
            audit.heads.push((*chain, *head));
            let walk = Walk {
                chain: *chain,
                writer,
                head: chain.origin(),
                is_linked: true,
                seal: None,
                audit: &mut audit,
            };
            walk.run(sql, *head)?;
        }
        let known: BTreeMap<i64, Chain> = chains.keys().map(|chain| (chain.id(), *chain)).collect();
        let query = "SELECT chain, MIN(number), MAX(number) FROM records GROUP BY chain";
        for (id, first, last) in
            collect(sql, query, &[], |row| (row.integer(0), row.integer(1), row.integer(2)))?
        {
            if !known.contains_key(&id) {
                audit.note(None, first as u64..=last as u64, Flaw::Forged);
            }
        }
        Ok(audit)
    })
}

impl Audit {
    /// The records that `other` has of these chains and this one lacks, where it should have them.
    pub fn lacks(&self, other: &[(Chain, Head)]) -> Vec<Fault> {
        let own: BTreeMap<Chain, Head> = self.heads.iter().copied().collect();
        let lacking = other.iter().filter_map(|(chain, theirs)| {
            let own = own.get(chain).copied().unwrap_or(chain.origin());
            let (records, flaw) = match own.length.cmp(&theirs.length) {
                std::cmp::Ordering::Less => (own.length + 1..=theirs.length, Flaw::Dropped),
                std::cmp::Ordering::Equal if own != *theirs => (1..=own.length, Flaw::Forged),
                _ => return None,
            };
            Some(Fault { chain: Some(*chain), records, flaw })
        });
        lacking.collect()
    }

    /// Neighbours with the same flaw are one fault.
    fn note(&mut self, chain: Option<Chain>, records: RangeInclusive<u64>, flaw: Flaw) {
        let is_full = self.faults.len() >= MOST_FAULTS;
        match self.faults.last_mut() {
            Some(last)
                if (last.chain, last.flaw) == (chain, flaw)
                    && last.records.end().checked_add(1) == Some(*records.start()) =>
            {
                last.records = *last.records.start()..=*records.end();
            }
            _ if is_full => {}
            _ => self.faults.push(Fault { chain, records, flaw }),
        }
    }
}

impl Walk<'_> {
    fn run(mut self, sql: &mut dyn Sql, stated: Head) -> Result<(), Error> {
        let faults_before = self.audit.faults.len();
        sql.query(
            "SELECT at, kind, user_name, node, app, flags, cpu_millis, core_millis, price, penalty, \
             number, body, hash, seal FROM records WHERE chain = $1 ORDER BY number",
            &[Value::Integer(self.chain.id())],
            &mut |row| {
                self.step(row);
                Ok(())
            },
        )?;
        let last = self.head;
        if last.length < stated.length {
            self.note(last.length + 1..=stated.length, Flaw::Dropped);
        }
        // While every hash follows from the one before, the last signature vouches for them all.
        let is_vouched =
            self.seal.as_ref().is_some_and(|(head, seal)| *head == last && self.holds(last, seal));
        if !is_vouched || self.audit.faults.len() > faults_before {
            self.check_every_seal(sql, last.length >= stated.length, faults_before)?;
        } else if last != stated {
            self.note(last.length..=last.length, Flaw::Altered);
        }
        Ok(())
    }

    fn step(&mut self, row: &dyn Row) {
        let (number, body) = (row.integer(10) as u64, row.bytes(11));
        let stored = Head { length: number, hash: row.bytes(12).try_into().unwrap_or_default() };
        if number > self.head.length + 1 {
            self.note(self.head.length + 1..=number - 1, Flaw::Dropped);
            self.is_linked = false;
        }
        let computed = self.head.after(body);
        let is_hashed = !self.is_linked || computed == stored;
        let is_misplaced = Record::number_of(body).is_some_and(|claimed| claimed != number);
        if is_misplaced {
            self.note(number..=number, Flaw::Reordered);
        } else if !is_hashed || !is_charged(row, &Charge::of(body, self.writer)) {
            self.note(number..=number, Flaw::Altered);
        }
        (self.head, self.is_linked) = (stored, !is_misplaced);
        if !row.bytes(13).is_empty() {
            self.seal = Some((stored, row.bytes(13).to_vec()));
        }
        self.audit.records += 1;
    }

    /// Finds the first run of records whose seal does not hold, unless a fault in it is named already.
    fn check_every_seal(
        &mut self,
        sql: &mut dyn Sql,
        is_whole: bool,
        named_from: usize,
    ) -> Result<(), Error> {
        let seals = collect(
            sql,
            "SELECT number, hash, seal FROM records WHERE chain = $1 AND LENGTH(seal) > 0 ORDER BY number",
            &[Value::Integer(self.chain.id())],
            |row| {
                let head = Head {
                    length: row.integer(0) as u64,
                    hash: row.bytes(1).try_into().unwrap_or_default(),
                };
                (head.length, self.holds(head, row.bytes(2)))
            },
        )?;
        let unsealed = is_whole.then_some((self.head.length, false));
        let mut first = 1;
        for (last, holds) in seals.into_iter().chain(unsealed) {
            let overlaps =
                |fault: &Fault| *fault.records.start() <= last && *fault.records.end() >= first;
            if !holds && first <= last && !self.audit.faults[named_from..].iter().any(overlaps) {
                self.note(first..=last, Flaw::Forged);
                break;
            }
            first = last.saturating_add(1);
        }
        Ok(())
    }

    fn holds(&self, head: Head, seal: &[u8]) -> bool {
        tables::seal_in(seal).is_some_and(|seal| head.bears(&seal, self.chain))
    }

    fn note(&mut self, records: RangeInclusive<u64>, flaw: Flaw) {
        self.audit.note(Some(self.chain), records, flaw);
    }
}

fn is_charged(row: &dyn Row, charge: &Charge) -> bool {
    charge.columns().into_iter().enumerate().all(|(column, value)| match value {
        Value::Integer(integer) => row.integer(column) == integer,
        Value::Text(text) => row.text(column) == text,
        Value::Bytes(bytes) => row.bytes(column) == bytes,
    })
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

//! Sums and lists of records.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    ops::RangeInclusive,
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use sord_trust::NodeId;

use crate::{
    Books, Chain, Error, Filter, Grouping, Kind, Moment, Record, Sums,
    sql::{Value, collect},
    sums::DAY,
    tally::Groups,
};

const PAGE: i64 = 4000;

/// Where a page of records ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor(Moment, i64, i64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// Oldest first.
    pub records: Vec<Listed>,
    pub next: Option<Cursor>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub chain: Chain,
    pub kind: Kind,
    /// Whom it counts for, which a client cannot choose.
    pub user: String,
    pub record: Record,
}

impl Books {
    /// In the order of their keys.
    pub fn report(&mut self, filter: &Filter, by: Grouping) -> Result<Vec<(String, Sums)>, Error> {
        Ok(label(self.tallies.sum(&mut *self.sql, filter, by)?, by))
    }

    /// The next records of these kinds.
    pub fn list(
        &mut self,
        filter: &Filter,
        kinds: RangeInclusive<Kind>,
        after: Option<Cursor>,
    ) -> Result<Page, Error> {
        let Cursor(at, chain, number) = after.unwrap_or(Cursor(Moment::MIN, 0, 0));
        let filter = Filter { since: filter.since.max(at), ..filter.clone() };
        let rest =
            [*kinds.start() as i64, *kinds.end() as i64, at, chain, number].map(Value::Integer);
        let query = format!(
            "SELECT at, chain, number, user_name, body, chains.node, started \
             FROM records JOIN chains ON chain = id \
             WHERE {} AND kind BETWEEN $5 AND $6 AND (at, chain, number) > ($7, $8, $9) \
             ORDER BY at, chain, number LIMIT {PAGE}",
            Filter::CONDITION
        );
        let rows =
            collect(&mut *self.sql, &query, &[&filter.parameters()[..], &rest].concat(), |row| {
                let listed = || {
                    let (record, node) =
                        (Record::decode(row.bytes(4))?, row.text(5).parse::<NodeId>().ok()?);
                    let chain = Chain { node, started: row.integer(6) };
                    Some(Listed {
                        chain,
                        kind: Kind::of(&record.event),
                        user: row.text(3).into(),
                        record,
                    })
                };
                (Cursor(row.integer(0), row.integer(1), row.integer(2)), listed())
            })?;
        let next = rows.last().map(|(cursor, _)| *cursor).filter(|_| rows.len() as i64 == PAGE);
        Ok(Page { records: rows.into_iter().filter_map(|(_, listed)| listed).collect(), next })
    }
}

/// Days become their period's name. A node is known by its name alone, unless another shares it.
fn label(sums: Groups, by: Grouping) -> Vec<(String, Sums)> {
    let name_in = |key: &str| key.split(' ').next().unwrap_or_default().to_owned();
    let mut bearers: HashMap<String, u32> = HashMap::new();
    sums.keys().for_each(|key| *bearers.entry(name_in(key)).or_default() += 1);
    let mut labelled = BTreeMap::<String, Sums>::new();
    for (key, sums) in sums {
        let label = match by {
            Grouping::Period(period) => {
                period.label(key.parse::<i64>().unwrap_or(0).saturating_mul(DAY))
            }
            Grouping::Node if bearers[&name_in(&key)] == 1 => name_in(&key),
            _ => key,
        };
        *labelled.entry(label).or_default() += sums;
    }
    labelled.into_iter().collect()
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('.').map(str::parse).collect::<Result<Vec<i64>, _>>().as_deref() {
            Ok(&[at, chain, number]) => Ok(Self(at, chain, number)),
            _ => Err("it is not the `next` of an earlier page"),
        }
    }
}

//! Adding up records, without reading the same ones for every report.
//!
//! Chains only grow. So the sums of recent reports are kept, with how long each chain was, and a
//! report that is asked for again adds only what has come since. They are kept in memory alone, so
//! the books hold nothing that an audit does not check.

use std::collections::{HashMap, VecDeque};

use crate::{
    Error, Filter, Grouping, Kind, Sql, Sums,
    sql::{Value, collect, transaction},
    sums::DAY,
};

const MOST_KEPT: usize = 8;

/// By user, node, application or the number of the day.
pub(crate) type Groups = HashMap<String, Sums>;

/// The most recently used is the last.
#[derive(Default)]
pub(crate) struct Tallies(VecDeque<Tally>);

struct Tally {
    filter: Filter,
    by: Grouping,
    /// By the chain's id.
    lengths: HashMap<i64, i64>,
    groups: Groups,
}

impl Tallies {
    /// "The last seven days" starts at another moment each time, but its whole days are the same.
    pub(crate) fn sum(
        &mut self,
        sql: &mut dyn Sql,
        filter: &Filter,
        by: Grouping,
    ) -> Result<Groups, Error> {
        let to_midnight = (DAY - filter.since.rem_euclid(DAY)) % DAY;
        let midnight = filter.since.saturating_add(to_midnight).min(filter.until);
        transaction(sql, |sql| {
            let tally = self.take(sql, Filter { since: midnight, ..filter.clone() }, by)?;
            let mut groups = tally.groups.clone();
            self.0.push_back(tally);
            add(sql, &Filter { until: midnight, ..filter.clone() }, by, None, &mut groups)?;
            Ok(groups)
        })
    }

    /// One that is up to date.
    fn take(&mut self, sql: &mut dyn Sql, filter: Filter, by: Grouping) -> Result<Tally, Error> {
        let read = collect(sql, "SELECT id, length FROM chains", &[], |row| {
            (row.integer(0), row.integer(1))
        });
        let lengths = HashMap::from_iter(read?);
        let place = self.0.iter().position(|tally| tally.filter == filter && tally.by == by);
        let kept = place.and_then(|place| self.0.remove(place));
        self.0.drain(..self.0.len().saturating_sub(MOST_KEPT - 1));

        // Books that were restored from a backup have shrunk.
        let has_only_grown = |kept: &Tally| {
            kept.lengths.iter().all(|(chain, length)| lengths.get(chain) >= Some(length))
        };
        let Some(mut tally) = kept.filter(has_only_grown) else {
            let mut groups = Groups::new();
            add(sql, &filter, by, None, &mut groups)?;
            return Ok(Tally { filter, by, lengths, groups });
        };
        for (chain, length) in lengths {
            let counted = tally.lengths.insert(chain, length).unwrap_or(0);
            if counted < length {
                add(sql, &filter, by, Some([chain, counted]), &mut tally.groups)?;
            }
        }
        Ok(tally)
    }
}

/// With `after`, only the records of that chain which follow that number.
fn add(
    sql: &mut dyn Sql,
    filter: &Filter,
    by: Grouping,
    after: Option<[i64; 2]>,
    groups: &mut Groups,
) -> Result<(), Error> {
    let key = match by {
        Grouping::User => "user_name".into(),
        Grouping::Node => "node".into(),
        Grouping::App => "app".into(),
        Grouping::Period(_) => format!("CAST(at / {DAY} AS TEXT)"),
    };
    let (sums, grouped) = match sql.groups_quickly() {
        true => (
            "COUNT(*), CAST(SUM(cpu_millis) AS BIGINT), CAST(SUM(core_millis) AS BIGINT), \
             CAST(SUM(price) AS BIGINT), CAST(SUM(penalty) AS BIGINT)",
            "GROUP BY 1, 2",
        ),
        false => ("1, cpu_millis, core_millis, price, penalty", ""),
    };
    let (condition, billed) = (Filter::CONDITION, Kind::Completed as i64);
    let recent = if after.is_some() { "AND chain = $5 AND number > $6" } else { "" };
    let query = format!(
        "SELECT {key}, flags, {sums} FROM records \
         WHERE {condition} AND kind >= {billed} {recent} {grouped}"
    );
    let after = after.into_iter().flatten().map(Value::Integer);
    let parameters: Vec<Value<'_>> = filter.parameters().into_iter().chain(after).collect();
    sql.query(&query, &parameters, &mut |row| {
        let part = Sums::of([1, 2, 3, 4, 5, 6].map(|column| row.integer(column)));
        match groups.get_mut(row.text(0)) {
            Some(sums) => *sums += part,
            None => _ = groups.insert(row.text(0).into(), part),
        }
        Ok(())
    })
}

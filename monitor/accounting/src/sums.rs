//! What is summed, over which records, and by what.

use std::{ops::AddAssign, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Moment, Period, record::Flag, sql::Value};

pub(crate) const DAY: i64 = 86_400_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub since: Moment,
    /// The first moment that is left out.
    pub until: Moment,
    pub user: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grouping {
    User,
    Node,
    App,
    Period(Period),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    /// Those that ended, each once, however many attempts it had.
    pub jobs: u64,
    pub failed: u64,
    pub lost: u64,
    /// Of every attempt.
    pub cpu_millis: i64,
    /// Each attempt's cores times its time running, or its processor time if that is more.
    pub core_millis: i64,
    pub deadlines_met: u64,
    pub deadlines_missed: u64,
    /// The deadlines among those that had been promised.
    pub promises_kept: u64,
    pub promises_broken: u64,
    /// What users owe, and what they are owed, in millionths.
    #[serde(default)]
    pub price: i64,
    #[serde(default)]
    pub penalty: i64,
}

impl Filter {
    pub(crate) const CONDITION: &str =
        "at >= $1 AND at < $2 AND (CAST($3 AS BIGINT) = 0 OR user_name = $4)";

    pub fn since(since: Moment) -> Self {
        Self { since, until: Moment::MAX, user: None }
    }

    pub(crate) fn parameters(&self) -> [Value<'_>; 4] {
        let user = Value::Text(self.user.as_deref().unwrap_or_default());
        [
            Value::Integer(self.since),
            Value::Integer(self.until),
            Value::Integer(self.user.is_some().into()),
            user,
        ]
    }
}

impl Sums {
    /// Of some records that have the same flags.
    pub(crate) fn of([flags, records, cpu_millis, core_millis, price, penalty]: [i64; 6]) -> Self {
        let count = |all: &[Flag]| {
            records as u64 * u64::from(all.iter().all(|flag| flags & *flag as i64 != 0))
        };
        Self {
            jobs: count(&[Flag::Job]),
            failed: count(&[Flag::Failed]),
            lost: count(&[Flag::Lost]),
            cpu_millis,
            core_millis,
            price,
            penalty,
            deadlines_met: count(&[Flag::Met]),
            deadlines_missed: count(&[Flag::Missed]),
            promises_kept: count(&[Flag::Met, Flag::Promised]),
            promises_broken: count(&[Flag::Missed, Flag::Promised]),
        }
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.failed += other.failed;
        self.lost += other.lost;
        self.cpu_millis = self.cpu_millis.saturating_add(other.cpu_millis);
        self.core_millis = self.core_millis.saturating_add(other.core_millis);
        self.deadlines_met += other.deadlines_met;
        self.deadlines_missed += other.deadlines_missed;
        self.promises_kept += other.promises_kept;
        self.promises_broken += other.promises_broken;
        self.price = self.price.saturating_add(other.price);
        self.penalty = self.penalty.saturating_add(other.penalty);
    }
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "user" => Ok(Self::User),
            "node" => Ok(Self::Node),
            "app" | "application" => Ok(Self::App),
            period => period
                .parse()
                .map(Self::Period)
                .map_err(|_| "choose user, node, app, day, week or month"),
        }
    }
}

//! The pool's policy, which flows down, and the totals against which nodes apply it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use sord_profiles::{Cores, NodeName, Rules};
use sord_protocol::{Address, Limits, User};
use sord_trust::{NodeId, Statement};

use crate::Moment;

/// All of a pool's policy, signed whole by the authority or an admin.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    pub version: u64,
    pub issued: Moment,
    /// It aggregates without being asked to, for as long as it is allowed.
    pub founder: NodeId,
    /// The nodes that may aggregate.
    pub aggregators: BTreeSet<NodeId>,
    pub everyone: Allowance,
    /// What is set here replaces what is set for everyone.
    pub users: BTreeMap<String, Allowance>,
    /// For the integrity monitor.
    pub rules: Rules,
}

impl Statement for Charter {
    const KIND: &'static str = "charter";
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub cores: Option<Cap<Cores>>,
    pub core_hours: Option<Cap<(f64, Period)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Cap<T> {
    Unlimited,
    At(T),
}

/// A calendar period in UTC. A week starts on Monday.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Day,
    Week,
    Month,
}

/// An aggregator's word to every node: whether it takes records, and where.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Post {
    /// Rises with each that the aggregator signs.
    pub serial: u64,
    pub name: NodeName,
    pub is_open: bool,
    pub addresses: Vec<Address>,
}

impl Statement for Post {
    const KIND: &'static str = "post";
}

/// An aggregator's word to the members: who has reached their limit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub serial: u64,
    /// Their core-hours, with the period and its start.
    pub used: BTreeMap<String, (f64, Period, Moment)>,
}

impl Statement for Totals {
    const KIND: &'static str = "totals";
}

impl Charter {
    pub const MOST_USERS: usize = 10_000;
    pub const MOST_AGGREGATORS: usize = 8;

    pub fn founded_by(founder: NodeId, now: Moment) -> Self {
        Self {
            version: 0,
            issued: now,
            founder,
            aggregators: [founder].into(),
            everyone: Allowance::default(),
            users: BTreeMap::new(),
            rules: Rules::default(),
        }
    }

    /// Of two with the same version the earlier stands, so a machine that imports the authority key
    /// does not unseat the founder.
    pub fn precedence(&self) -> (u64, Moment) {
        (self.version, self.issued.saturating_neg())
    }

    /// What applies to a user.
    pub fn allowance(&self, user: &str) -> Allowance {
        let own = self.users.get(user).copied().unwrap_or_default();
        Allowance {
            cores: own.cores.or(self.everyone.cores),
            core_hours: own.core_hours.or(self.everyone.core_hours),
        }
    }

    /// The most core-hours that a user may have, and in what period.
    pub(crate) fn core_hours(&self, user: &str) -> Option<(f64, Period)> {
        self.allowance(user).core_hours?.limit()
    }

    /// The periods over which any limit runs.
    pub fn periods(&self) -> BTreeSet<Period> {
        let allowances = self.users.values().chain([&self.everyone]);
        allowances.filter_map(|allowance| Some(allowance.core_hours?.limit()?.1)).collect()
    }

    /// What applies at `now`, given the aggregators' latest totals.
    pub fn limits<'a>(&self, totals: impl IntoIterator<Item = &'a Totals>, now: Moment) -> Limits {
        let used = totals.into_iter().flat_map(|totals| &totals.used);
        let exhausted = used.filter_map(|(user, &(used, period, start))| {
            let (limit, _) =
                self.core_hours(user).filter(|(limit, of)| *of == period && used >= *limit)?;
            let end = period.end(start);
            let why = format!(
                "{user} has used up the limit of {limit} core-hours a {period}, until {}",
                date(end).strftime("%F 00:00 UTC")
            );
            (now < end).then(|| (User(user.clone()), why))
        });
        let own = self
            .users
            .iter()
            .filter_map(|(user, own)| Some((User(user.clone()), own.cores?.limit())));
        Limits {
            cores: self.everyone.cores.and_then(Cap::limit),
            cores_of: own.collect(),
            exhausted: exhausted.collect(),
        }
    }
}

impl<T> Cap<T> {
    pub fn limit(self) -> Option<T> {
        match self {
            Self::Unlimited => None,
            Self::At(limit) => Some(limit),
        }
    }
}

impl Period {
    /// When the one that holds `moment` began.
    pub fn start(self, moment: Moment) -> Moment {
        midnight(self.first_day(moment))
    }

    pub fn end(self, moment: Moment) -> Moment {
        let length = match self {
            Self::Day => 1.day(),
            Self::Week => 1.week(),
            Self::Month => 1.month(),
        };
        midnight(self.first_day(moment).saturating_add(length))
    }

    pub(crate) fn label(self, moment: Moment) -> String {
        let format = match self {
            Self::Day => "%F",
            Self::Week => "%G-W%V",
            Self::Month => "%Y-%m",
        };
        date(moment).strftime(format).to_string()
    }

    fn first_day(self, moment: Moment) -> Date {
        let day = date(moment);
        match self {
            Self::Day => day,
            Self::Week => day.saturating_sub(day.weekday().to_monday_zero_offset().days()),
            Self::Month => day.first_of_month(),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = [Self::Day, Self::Week, Self::Month]
            .into_iter()
            .find(|period| period.to_string() == text);
        named.ok_or("choose day, week or month")
    }
}

fn date(moment: Moment) -> Date {
    TimeZone::UTC.to_datetime(Timestamp::from_millisecond(moment).unwrap_or_default()).date()
}

fn midnight(day: Date) -> Moment {
    TimeZone::UTC.to_timestamp(day.into()).map_or(Moment::MAX, |moment| moment.as_millisecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Moment {
        text.parse::<Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn periods_follow_the_calendar() {
        let friday = at("2027-01-01T13:00Z");
        let describe =
            |period: Period| (period.label(friday), period.start(friday), period.end(friday));
        assert_eq!(
            describe(Period::Day),
            ("2027-01-01".into(), at("2027-01-01T00Z"), at("2027-01-02T00Z"))
        );
        assert_eq!(
            describe(Period::Week),
            ("2026-W53".into(), at("2026-12-28T00Z"), at("2027-01-04T00Z"))
        );
        assert_eq!(
            describe(Period::Month),
            ("2027-01".into(), at("2027-01-01T00Z"), at("2027-02-01T00Z"))
        );
    }

    #[test]
    fn a_user_is_exhausted_until_the_period_ends_or_the_limit_is_raised() {
        let now = at("2027-01-05T13:00Z");
        let mut charter = Charter::founded_by(NodeId(sord_trust::PublicKey([0; 32])), now);
        charter.everyone.core_hours = Some(Cap::At((10.0, Period::Week)));
        let used = [("ada".into(), (11.0, Period::Week, Period::Week.start(now)))].into();
        let totals = Totals { serial: 1, used };

        let why = charter.limits([&totals], now).exhausted.into_values().next();
        assert_eq!(
            why.unwrap(),
            "ada has used up the limit of 10 core-hours a week, until 2027-01-11 00:00 UTC"
        );
        assert!(charter.limits([&totals], at("2027-01-11T00Z")).exhausted.is_empty());
        charter
            .users
            .insert("ada".into(), Allowance { cores: None, core_hours: Some(Cap::Unlimited) });
        assert!(charter.limits([&totals], now).exhausted.is_empty());
    }
}

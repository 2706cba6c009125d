use std::{fmt, ops::Range, str::FromStr};

use jiff::{
    Timestamp, ToSpan, ZonedDateTime,
    civil::{Date, Time},
};
use serde::{Deserialize, Serialize};

use super::UnitError;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const EVERY_DAY: u8 = 0x7f;

/// Hours of the week, by a node's own clock: `18:00-08:00`, `sat-sun`, or `mon-fri 19:00-07:30`.
///
/// Hours that cross midnight belong to the day on which they begin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Window {
    text: String,
    /// Monday is the lowest bit.
    days: u8,
    opens: Time,
    closes: Time,
}

impl Window {
    /// The times from `now` on at which none of `windows` is open. The last begins within about
    /// `days`, and never ends.
    pub fn closures(windows: &[Self], now: &ZonedDateTime, days: i32) -> Vec<Range<Timestamp>> {
        let dates = (-1..=days).map(|day| now.date().saturating_add(day.days()));
        let spells = dates.flat_map(|date| windows.iter().filter_map(move |it| it.on(date, now)));
        let mut spells: Vec<_> = spells.collect();
        spells.sort_by_key(|spell| spell.start);
        let (mut closures, mut open_until) = (Vec::new(), now.timestamp());
        for spell in spells {
            if spell.start > open_until {
                closures.push(open_until..spell.start);
            }
            open_until = open_until.max(spell.end);
        }
        closures.push(open_until..Timestamp::MAX);
        closures
    }

    fn on(&self, date: Date, now: &ZonedDateTime) -> Option<Range<Timestamp>> {
        let local = |date: Date, time| now.time_zone().to_timestamp(date.to_datetime(time)).ok();
        let last = if self.closes > self.opens { date } else { date.tomorrow().ok()? };
        let is_its_day = self.days >> date.weekday().to_monday_zero_offset() & 1 == 1;
        is_its_day.then_some(local(date, self.opens)?..local(last, self.closes)?)
    }
}

impl FromStr for Window {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let words: String = text.to_lowercase().replace('–', "-").split_whitespace().collect();
        let (named_days, hours) =
            words.split_at(words.find(char::is_numeric).unwrap_or(words.len()));
        let read = || {
            let days = if named_days.is_empty() && !hours.is_empty() {
                EVERY_DAY
            } else {
                days(named_days)?
            };
            let hours = if hours.is_empty() { "00:00-24:00" } else { hours };
            let (opens, closes) = hours.split_once('-').filter(|(from, to)| from != to)?;
            Some(Self {
                text: text.trim().into(),
                days,
                opens: time(opens)?,
                closes: time(closes)?,
            })
        };
        read().ok_or_else(|| {
            UnitError::malformed(
                text,
                "a window, such as 18:00-08:00, sat-sun or 'mon-fri 19:00-07:30'",
            )
        })
    }
}

/// `sat`, `mon-fri` or `fri-mon,wed`.
fn days(text: &str) -> Option<u8> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name));
    text.split(',').try_fold(0, |days, part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (day(first)?, day(last)?);
        Some(
            (0..=(last + 7 - first) % 7)
                .fold(days, |days, later| days | 1 << ((first + later) % 7)),
        )
    })
}

fn time(text: &str) -> Option<Time> {
    match text.split(':').map(str::parse).collect::<Result<Vec<i8>, _>>().ok()?[..] {
        [24, 0] => Some(Time::midnight()),
        [hour, minute] => Time::new(hour, minute, 0, 0).ok(),
        [hour, minute, second] => Time::new(hour, minute, second, 0).ok(),
        _ => None,
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl TryFrom<String> for Window {
    type Error = UnitError;

    fn try_from(text: String) -> Result<Self, UnitError> {
        text.parse()
    }
}

impl From<Window> for String {
    fn from(window: Window) -> String {
        window.text
    }
}

#[cfg(test)]
mod tests {
    use jiff::{civil::date, tz::TimeZone};

    use super::*;

    /// From noon on Friday 25 October 2030, two days before the clocks go back.
    fn closures(windows: &[&str]) -> Vec<String> {
        let paris = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = date(2030, 10, 25).at(12, 0, 0, 0).to_zoned_datetime(paris).unwrap();
        let windows: Vec<Window> = windows.iter().map(|text| text.parse().unwrap()).collect();
        let show = |at: Timestamp| at.strftime("%a %H:%M").to_string();
        let closures = Window::closures(&windows, &now, 7);
        closures
            .iter()
            .take(2)
            .map(|it| format!("{} to {}", show(it.start), show(it.end)))
            .collect()
    }

    #[test]
    fn nights_and_weekends_join_up_and_follow_the_local_clock() {
        assert_eq!(
            closures(&["Mon - Fri 18:00 – 8:00", "saturday,sun", "sun 18:00-08:00"]),
            ["Fri 10:00 to Fri 16:00", "Mon 07:00 to Mon 17:00"]
        );
        assert_eq!(closures(&["09:00-24:00"])[0], "Fri 22:00 to Sat 07:00");
        assert_eq!(closures(&["fri-mon"])[0], "Mon 23:00 to Thu 23:00");
    }

    #[test]
    fn what_is_no_window_is_refused() {
        for text in ["", "nights", "18-8", "18:00", "08:00-08:00", "mon 25:00-26:00", "t", "mon,"] {
            assert!(text.parse::<Window>().is_err(), "{text}");
        }
    }
}

//! Results go to standard output, for people or as JSON. All else goes to standard error.

use std::{
    env,
    fmt::Display,
    fs,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use serde::Serialize;
use sord_profiles::{Bytes, Human};

use crate::exit::{Exit, output_error};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Console {
    pub(crate) json: bool,
}

impl Console {
    pub(crate) fn print(
        self,
        document: &impl Serialize,
        for_people: impl FnOnce() -> String,
    ) -> Result<Exit> {
        let mut text = if self.json { serde_json::to_string(document)? } else { for_people() };
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        io::stdout().write_all(text.as_bytes()).map_err(output_error)?;
        Ok(Exit::DONE)
    }

    /// Something that the user must hear, even through a script.
    pub(crate) fn warn(self, message: impl Display) {
        let _ = io::stderr().write_all(format!("sord: {message}\n").as_bytes());
    }

    /// Something for whoever is watching. A script's standard error is left to the job.
    pub(crate) fn note(self, message: impl Display) {
        if self.is_watched() {
            self.warn(message);
        }
    }

    pub(crate) fn is_watched(self) -> bool {
        io::stderr().is_terminal()
    }
}

/// A bar that clears itself. There is none for what takes no time, or off a terminal.
pub(crate) fn progress(what: impl Into<String>, total: u64) -> ProgressBar {
    const WORTH_A_BAR: Bytes = Bytes::mib(4);
    if total < WORTH_A_BAR.0 {
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
    ProgressBar::new(total)
        .with_style(style.expect("the template is valid"))
        .with_message(what.into())
        .with_finish(ProgressFinish::AndClear)
}

/// Likewise for so many tasks, of which some are `done` already.
pub(crate) fn tally(total: u32, done: u32) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {msg}");
    ProgressBar::new(total.into())
        .with_style(style.expect("the template is valid"))
        .with_position(done.into())
        .with_finish(ProgressFinish::AndClear)
}

pub(crate) fn now() -> ZonedDateTime {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(|| own_zone().unwrap_or_else(TimeZone::system));
    Timestamp::now().to_zoned_datetime(ZONE.clone())
}

/// Finding the zone's name as well would list the whole database, which takes longer than a bid.
fn own_zone() -> Option<TimeZone> {
    let rules = env::var_os("TZ").is_none().then(|| fs::read("/etc/localtime"))?;
    TimeZone::tzif("Local", &rules.ok()?).ok()
}

/// A moment, given in seconds since 1970, with its date unless that is today's.
pub(crate) fn moment(seconds: f64) -> String {
    let now = now();
    let then = Timestamp::from_second(seconds as i64).unwrap_or_default();
    let then = then.to_zoned_datetime(now.time_zone().clone());
    let format = if then.date() == now.date() { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" };
    then.strftime(format).to_string()
}

pub(crate) fn unix_now() -> f64 {
    Timestamp::now().as_duration().as_secs_f64()
}

pub(crate) fn span(seconds: f64) -> String {
    Human::seconds(seconds).to_string()
}

/// "1 node", "2 nodes".
pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

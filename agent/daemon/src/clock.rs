//! The protocol's clock.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use sord_accounting::Moment;
use sord_host::clock::{boot_id, since_boot};
use sord_protocol::Time;

/// The time since boot, plus an offset that is fixed for each boot from the calendar.
///
/// So a step of the calendar moves no deadline, and stored times still hold after a reboot.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    offset: Duration,
}

impl Clock {
    pub(crate) fn open(file: &Path) -> Self {
        let text = fs::read_to_string(file).unwrap_or_default();
        let saved = text.strip_prefix(&boot_id()).and_then(|micros| micros.trim().parse().ok());
        let offset = saved.map(Duration::from_micros).unwrap_or_else(|| {
            let offset = unix_now().saturating_sub(since_boot());
            // Without the file, the next start takes the calendar's word again.
            let _ = fs::write(file, format!("{} {}\n", boot_id(), offset.as_micros()));
            offset
        });
        Self { offset }
    }

    pub(crate) fn now(self) -> Time {
        Time::ZERO + self.offset + since_boot()
    }

    /// Seconds since 1970, by the calendar as it is set now.
    pub(crate) fn to_unix(self, time: Time) -> f64 {
        let now = self.now();
        let seconds = (unix_now() + time.since(now)).saturating_sub(now.since(time)).as_secs_f64();
        (seconds * 1000.0).round() / 1000.0
    }
}

pub(crate) fn unix_now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn moment_now() -> Moment {
    unix_now().as_millis() as Moment
}

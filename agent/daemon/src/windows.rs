//! Telling the node when it is on offer, by this machine's calendar and time zone.

use std::ops::Range;
use std::{sync::Arc, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use sord_profiles::Window;
use sord_protocol::{Input, Time};

use crate::{agent::Agent, clock::Clock};

/// Nothing is promised or booked beyond this on a node that has windows.
const DAYS_AHEAD: i32 = 35;
/// The calendar may have been set meanwhile.
const REFRESH: Duration = Duration::from_secs(60);

pub(crate) fn closures(windows: &[Window], clock: Clock) -> Vec<Range<Time>> {
    if windows.is_empty() {
        return Vec::new();
    }
    let (calendar, now) = (Timestamp::now(), clock.now());
    let time = |at: Timestamp| {
        if at == Timestamp::MAX {
            Time::NEVER
        } else {
            now + calendar.duration_until(at).unsigned_abs()
        }
    };
    let spans =
        Window::closures(windows, &calendar.to_zoned_datetime(TimeZone::system()), DAYS_AHEAD);
    spans.into_iter().map(|span| time(span.start)..time(span.end)).collect()
}

pub(crate) async fn keep_up(agent: Arc<Agent>, windows: Vec<Window>) {
    loop {
        tokio::time::sleep(REFRESH).await;
        agent.node.input(Input::Closures(closures(&windows, agent.clock))).await;
    }
}

//! A plan laid out in time, for people to look at. No decision is made from it.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};
use sord_profiles::{Cores, Human};

use super::{Booking, Capacity, Plan, Terms, forecast::forecast};
use crate::{Finish, JobId, Time};

/// Forecasting takes time in the square of their number.
const MOST_SPANS: usize = 200;

/// All of its times are counted from now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// Of each plan, the most urgent first.
    pub spans: Vec<Span>,
    /// When the node is not on offer.
    pub closures: Vec<Range<Duration>>,
}

/// One job or reservation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// Shown only to its keeper.
    pub job: Option<JobId>,
    pub commitment: Commitment,
    pub cores: Cores,
    /// Absent if it waits for a job of whose length nothing is known.
    pub start: Option<Duration>,
    pub finish: Option<Finish>,
    pub due: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Commitment {
    Promise,
    /// It has a deadline, and was promised nothing.
    Effort,
    /// It has no deadline.
    Filler,
    Reservation,
}

impl Plan {
    /// None begins before it `opens`.
    pub(super) fn spans(&self, now: Time, capacity: &Capacity, opens: Time) -> Vec<Span> {
        let protecting = self.is_protecting();
        let mut order = self.in_order(|booking| booking.urgency(protecting));
        order.truncate(MOST_SPANS);
        let bookings: Vec<&Booking> = order.iter().map(|(_, booking)| *booking).collect();
        let forecasts = forecast(now, capacity, &bookings);
        let spans = order.iter().zip(forecasts).map(|((attempt, booking), forecast)| {
            let is_at_work = booking.run().is_some_and(|run| run.granted > 0.0);
            let wait = if is_at_work { Some(0.0) } else { forecast.map(|it| it.wait()) };
            Span {
                job: Some(attempt.job),
                commitment: booking.terms.into(),
                cores: booking.cores,
                start: wait
                    .filter(|wait| wait.is_finite())
                    .map(|wait| Human::seconds(wait).0.max(opens.since(now))),
                finish: forecast.and_then(|it| it.finish()),
                due: booking.due().map(|due| due.since(now)),
            }
        });
        spans.collect()
    }
}

impl From<Terms> for Commitment {
    fn from(terms: Terms) -> Self {
        match terms {
            Terms::Promise { .. } => Self::Promise,
            Terms::Effort { .. } => Self::Effort,
            Terms::Filler => Self::Filler,
        }
    }
}

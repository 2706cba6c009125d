//! Sharing this node's link among transfers: within its cap, and the more urgent first.

mod claims;
mod gauge;

use std::{
    collections::BTreeMap,
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use sord_profiles::Bytes;
use sord_protocol::Time;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep_until},
};

pub(crate) use self::{claims::Claims, gauge::Gauges};
use crate::net::framing::Channel;

/// A transfer that is outranked moves for this long, and then waits for that long. It never stops, since
/// the other may be held up by something else.
const TURN: Duration = Duration::from_millis(10);
const GIVING_WAY: Duration = Duration::from_millis(150);
/// A transfer that has not moved for this long is in nobody's way.
const STALLED: Duration = Duration::from_millis(500);

/// Less is more urgent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Due(Time),
    Whenever,
    /// Nobody is waiting for it.
    Background,
}

#[derive(Debug)]
pub(crate) struct Traffic {
    pub(crate) outgoing: Arc<Lane>,
    pub(crate) incoming: Arc<Lane>,
}

/// One direction.
#[derive(Debug)]
pub(crate) struct Lane {
    cap: Option<Bytes>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// When the cap will have been paid for all that has passed.
    free_at: Instant,
    /// When a transfer of each urgency last moved.
    moved: BTreeMap<Urgency, Instant>,
}

struct Paced {
    channel: Channel,
    lane: Arc<Lane>,
    urgency: Urgency,
    pause: Option<Pin<Box<Sleep>>>,
    /// When it last stopped giving way.
    resumed: Instant,
}

impl From<Option<Time>> for Urgency {
    fn from(due: Option<Time>) -> Self {
        due.map_or(Self::Whenever, Self::Due)
    }
}

impl Traffic {
    pub(crate) fn new(cap: Option<Bytes>) -> Self {
        let lane = || {
            Arc::new(Lane {
                cap,
                state: Mutex::new(State { free_at: Instant::now(), moved: BTreeMap::new() }),
            })
        };
        Self { outgoing: lane(), incoming: lane() }
    }

    pub(crate) fn cap(&self) -> Option<Bytes> {
        self.outgoing.cap
    }
}

impl Lane {
    pub(crate) fn pace(self: &Arc<Self>, channel: Channel, urgency: Urgency) -> Channel {
        Box::new(Paced {
            channel,
            lane: self.clone(),
            urgency,
            pause: None,
            resumed: Instant::now(),
        })
    }

    /// The most that may pass at one go.
    fn portion(&self) -> usize {
        self.cap.map_or(usize::MAX, |cap| cap.scaled(TURN.as_secs_f64()).0.max(1024) as usize)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Paced {
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(cx));
            self.pause = None;
        }
        Poll::Ready(())
    }

    fn count(&mut self, bytes: usize) {
        let (now, mut state) = (Instant::now(), self.lane.state());
        state.moved.insert(self.urgency, now);
        state.moved.retain(|_, moved| now - *moved < STALLED);
        if let Some(cap) = self.lane.cap {
            // Timers are late, so a little of what was left unused may be made up for.
            state.free_at = state.free_at.max(now - TURN)
                + Duration::from_secs_f64(bytes as f64 / cap.0 as f64);
        }
        let is_outranked = state.moved.keys().next().is_some_and(|first| *first < self.urgency);
        if is_outranked && now > self.resumed + TURN {
            self.resumed = now + GIVING_WAY;
        }
        let until = state.free_at.max(self.resumed);
        self.pause = (until > now).then(|| Box::pin(sleep_until(until)));
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        self.lane.state().moved.remove(&self.urgency);
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_turn(cx));
        let mut portion = ReadBuf::new(
            buffer.initialize_unfilled_to(buffer.remaining().min(self.lane.portion())),
        );
        ready!(Pin::new(&mut self.channel).poll_read(cx, &mut portion))?;
        let length = portion.filled().len();
        buffer.advance(length);
        self.count(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(cx));
        let portion = &bytes[..bytes.len().min(self.lane.portion())];
        let length = ready!(Pin::new(&mut self.channel).poll_write(cx, portion))?;
        self.count(length);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.channel).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.channel).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// The seconds that a megabyte takes.
    async fn send(traffic: &Traffic, urgency: Urgency) -> f64 {
        let (began, mut sink) =
            (Instant::now(), traffic.outgoing.pace(Box::new(tokio::io::empty()), urgency));
        sink.write_all(&vec![0; 1 << 20]).await.unwrap();
        began.elapsed().as_secs_f64()
    }

    #[tokio::test(start_paused = true)]
    async fn two_transfers_share_one_cap_and_the_more_urgent_goes_first() {
        let traffic = Traffic::new(Some(Bytes::mib(1)));
        let (slack, urgent) = tokio::join!(
            send(&traffic, Urgency::Whenever),
            send(&traffic, Urgency::Due(Time::ZERO))
        );
        assert!(
            (1.0..1.2).contains(&urgent) && (1.9..2.2).contains(&slack),
            "{urgent} s and {slack} s"
        );
    }
}

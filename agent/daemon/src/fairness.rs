//! What one user or one peer may have of the agent at a time, so that none can crowd out the rest.

use std::{
    collections::HashMap,
    hash::Hash,
    num::NonZeroU32,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The shares of those who have gone are cleared away whenever there are this many more.
const TIDY_EVERY: usize = 256;

#[derive(Debug)]
pub(crate) struct Shares<K>(Mutex<HashMap<K, Arc<Share>>>);

#[derive(Debug)]
pub(crate) struct Share {
    rate: DefaultDirectRateLimiter,
    places: Arc<Semaphore>,
    turns: Semaphore,
    transfers: Semaphore,
    feeds: Semaphore,
}

/// What is waited for, because others of the same user's or peer's have it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    /// So many of the [`Share::TURNS`], for work that ends by itself.
    Turns(u32),
    /// Each holds a thread for as long as its other end likes.
    Transfer,
    /// Each holds a piece of standard input for as long as its job likes.
    Feed,
}

impl<K> Default for Shares<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash> Shares<K> {
    /// `rate` is how much it may do in a second, and also at once.
    pub(crate) fn of(&self, key: K, rate: NonZeroU32) -> Arc<Share> {
        let mut shares = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !shares.contains_key(&key) && shares.len().is_multiple_of(TIDY_EVERY) {
            shares.retain(|_, share| Arc::strong_count(share) > 1);
        }
        shares.entry(key).or_insert_with(|| Arc::new(Share::new(rate))).clone()
    }
}

impl Share {
    /// Connections to the API, or streams from a peer.
    pub(crate) const PLACES: usize = 4096;
    pub(crate) const TURNS: u32 = 32;

    fn new(rate: NonZeroU32) -> Self {
        Self {
            rate: RateLimiter::direct(Quota::per_second(rate)),
            places: Arc::new(Semaphore::new(Self::PLACES)),
            turns: Semaphore::new(Self::TURNS as usize),
            transfers: Semaphore::new(16),
            feeds: Semaphore::new(256),
        }
    }

    pub(crate) fn place(&self) -> Option<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_owned().ok()
    }

    /// Counts against the rate, or else says how long it is until that can be.
    pub(crate) fn spend(&self, cost: NonZeroU32) -> Result<(), Duration> {
        let verdict = self.rate.check_n(cost).unwrap_or(Ok(()));
        verdict.map_err(|not_until| not_until.wait_time_from(self.rate.clock().now()))
    }

    pub(crate) async fn in_lane<T>(&self, lane: Lane, work: impl Future<Output = T>) -> T {
        let _permit = match lane {
            Lane::Turns(turns) => self.turns.acquire_many(turns.min(Self::TURNS)).await,
            Lane::Transfer => self.transfers.acquire().await,
            Lane::Feed => self.feeds.acquire().await,
        };
        work.await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn one_who_has_used_up_their_share_has_taken_none_of_anothers() {
        let (shares, rate) = (Shares::default(), NonZeroU32::MIN.saturating_add(9));
        let [noisy, quiet] = ["noisy", "quiet"].map(|name| shares.of(name, rate));
        noisy.spend(rate).unwrap();
        let places: Vec<_> = std::iter::from_fn(|| noisy.place()).collect();
        let mut stuck =
            Box::pin(noisy.in_lane(Lane::Turns(u32::MAX), std::future::pending::<()>()));
        assert!((&mut stuck).now_or_never().is_none());

        let has_room = |share: &Share| {
            let turn = share.in_lane(Lane::Turns(1), async {}).now_or_never();
            [share.spend(rate).is_ok(), share.place().is_some(), turn.is_some()]
        };
        assert_eq!(places.len(), Share::PLACES);
        assert_eq!([has_room(&noisy), has_room(&quiet)], [[false; 3], [true; 3]]);
    }
}

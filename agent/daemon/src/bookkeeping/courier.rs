//! Carrying the ledger to each aggregator. Nothing else ever waits for this.

use std::{sync::Arc, time::Duration};

use sord_accounting::{Heads, Moment};
use sord_protocol::Contact;

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Trouble, line::Line};
use crate::{
    accounts::{Answer, Question, length},
    agent::Agent,
    blocking::blocking,
    store::Shelf,
};

/// Between shipments, so that a busy node sends its records in batches.
const PAUSE: Duration = Duration::from_millis(50);
/// How long records that nobody waits for may wait for company.
const LINGER: Duration = Duration::from_secs(2);
/// A quiet stream is kept this long.
const IDLE: Duration = Duration::from_secs(30);
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];

struct Courier {
    agent: Arc<Agent>,
    aggregator: Contact,
}

/// Keeps one courier for each aggregator. They all start afresh when one of those has restarted.
pub(super) async fn run(agent: Arc<Agent>) {
    let mut board = agent.accounts.board.subscribe();
    loop {
        let posts: Vec<_> = board.borrow().posts().cloned().collect();
        let mut couriers = JoinSet::new();
        for aggregator in board.borrow().aggregators() {
            couriers.spawn(Courier { agent: agent.clone(), aggregator }.run());
        }
        let _ = board.wait_for(|board| board.posts().ne(&posts)).await;
    }
}

impl Courier {
    async fn run(self) {
        let mut written = self.agent.accounts.written.subscribe();
        let (mut backoff, mut shipped) = (BACKOFF[0], 0);
        loop {
            let _ = written.wait_for(|written| written.all > shipped).await;
            match self.visit(&mut backoff).await {
                Ok(all) => shipped = all,
                Err(trouble) => {
                    match trouble {
                        Trouble::Refused(_) | Trouble::Ledger(_) if backoff == BACKOFF[0] => {
                            tracing::warn!(%trouble, "records are held back")
                        }
                        _ => tracing::debug!(%trouble, "records are held back"),
                    }
                    sleep(backoff).await;
                    backoff = (backoff * 2).min(BACKOFF[1]);
                }
            }
            self.remember().await;
        }
    }

    /// Ships records as they come, until none has for a while. Gives how many the ledger then had.
    async fn visit(&self, backoff: &mut Duration) -> Result<u64, Trouble> {
        let mut line = Line::to(&self.agent, &self.aggregator).await?;
        let Answer::Heads(mut held) = line.ask(&Question::Heads).await? else {
            return Err(Trouble::Beside);
        };
        self.note(&held);
        let mut written = self.agent.accounts.written.subscribe();
        loop {
            let all = written.borrow().all;
            self.catch_up(&mut line, &mut held).await?;
            *backoff = BACKOFF[0];
            sleep(PAUSE).await;
            if timeout(IDLE, written.wait_for(|written| written.all > all)).await.is_err() {
                return Ok(all);
            }
            let _ = timeout(LINGER, written.wait_for(|written| written.pressing > all)).await;
        }
    }

    /// A chain that is refused holds up no other.
    async fn catch_up(&self, line: &mut Line, held: &mut Heads) -> Result<(), Trouble> {
        let agent = self.agent.clone();
        let own = blocking(move || agent.store.read(|sql| agent.accounts.ledger.heads(sql))).await;
        let mut refusal = None;
        for (started, head) in own? {
            match self.ship(line, held, started, head.length).await {
                Err(trouble @ (Trouble::Refused(_) | Trouble::Ledger(_))) => {
                    refusal = Some(trouble)
                }
                shipped => shipped?,
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    async fn ship(
        &self,
        line: &mut Line,
        held: &mut Heads,
        started: Moment,
        until: u64,
    ) -> Result<(), Trouble> {
        while held.get(&started).map_or(0, |head| head.length) < until {
            let (agent, from) = (self.agent.clone(), held.get(&started).copied());
            let shipment = blocking(move || {
                agent.store.read(|sql| agent.accounts.ledger.shipment(sql, started, from))
            });
            let shipment = shipment.await?;
            let head = *shipment.seal;
            line.ask(&Question::Ingest(shipment)).await?;
            held.insert(started, head);
            self.note(held);
        }
        Ok(())
    }

    fn note(&self, held: &Heads) {
        self.agent.accounts.delivered.send_modify(|delivered| {
            let before = delivered.insert(self.aggregator.id, held.clone()).unwrap_or_default();
            if let Some(lost @ 1..) = length(&before).checked_sub(length(held)) {
                tracing::warn!(
                    lost,
                    "an aggregator lacks records that it had, and gets them again"
                );
            }
        });
    }

    /// So that the backlog is still known after a restart. Delivery does not depend on it.
    async fn remember(&self) {
        let (agent, delivered) =
            (self.agent.clone(), self.agent.accounts.delivered.borrow().clone());
        let _ = blocking(move || match agent.store.get(Shelf::Settings, "delivered")? {
            Some(stored) if delivered == stored => Ok(()),
            _ => agent.store.put(Shelf::Settings, "delivered", Some(&delivered)),
        })
        .await;
    }
}

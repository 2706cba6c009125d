//! Questions to an aggregator's books, and the thread that answers them.

use std::{
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
    thread,
};

use serde::{Deserialize, Serialize};
use sord_accounting::{
    Audit, Books, Cursor, Error, Filter, Grouping, Kind, Location, Page, Shipment, Sums,
};
use sord_trust::{PoolId, Standing};
use tokio::sync::{Notify, mpsc, oneshot};

use super::Heads;
use crate::store;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Question {
    /// How much is held of the asker's ledger.
    Heads,
    Ingest(Shipment),
    Report(Filter, Grouping),
    List(Filter, RangeInclusive<Kind>, Option<Cursor>),
    Audit,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Heads(Heads),
    Ingested,
    Report(Vec<(String, Sums)>),
    List(Page),
    Audit(Audit),
}

type Errand = Box<dyn FnOnce(Result<&mut Books, Error>) -> Health + Send>;

/// What an errand has shown of the books.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Health {
    Sound,
    ToBeReopened,
    Corrupt,
}

/// The books have a thread of their own, which starts when they are first needed.
#[derive(Debug)]
pub(crate) struct Desk {
    books: (Location, PoolId),
    errands: OnceLock<mpsc::Sender<Errand>>,
    pub(crate) ingested: Notify,
}

impl Desk {
    pub(crate) fn new(books: (Location, PoolId)) -> Self {
        Self { books, errands: OnceLock::new(), ingested: Notify::new() }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.books.0, Location::Postgres(_))
    }

    /// A connection that has broken meanwhile, as when the database restarted, is replaced once.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Books) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let work = Arc::new(work);
        match self.try_once(work.clone()).await {
            Err(Error::Postgres(_)) => self.try_once(work).await,
            done => done,
        }
    }

    async fn try_once<T: Send + 'static>(
        &self,
        work: Arc<impl Fn(&mut Books) -> Result<T, Error> + Send + Sync + 'static>,
    ) -> Result<T, Error> {
        let (reply, done) = oneshot::channel();
        let errand: Errand = Box::new(move |books| {
            let result = books.and_then(&*work);
            let health = match &result {
                Err(Error::Sqlite(error)) if store::is_corruption(error) => Health::Corrupt,
                Err(Error::Postgres(_) | Error::Sqlite(_)) => Health::ToBeReopened,
                _ => Health::Sound,
            };
            let _ = reply.send(result);
            health
        });
        let _ = self.errands.get_or_init(|| spawn(self.books.clone())).send(errand).await;
        done.await.unwrap_or(Err(Error::Damaged("their thread has failed")))
    }

    pub(crate) async fn answer(
        &self,
        asker: &Standing,
        question: Question,
    ) -> Result<Answer, Error> {
        let (asker, is_shipment) = (asker.clone(), matches!(question, Question::Ingest(_)));
        let answer = self.call(move |books| {
            // A client sees only its own user's.
            let own = |filter: &Filter| Filter {
                user: asker.user.clone().or(filter.user.clone()),
                ..*filter
            };
            Ok(match &question {
                Question::Heads => Answer::Heads(books.heads(asker.node)?),
                Question::Ingest(shipment) => {
                    books.ingest(&asker, shipment).map(|()| Answer::Ingested)?
                }
                Question::Report(filter, by) => Answer::Report(books.report(&own(filter), *by)?),
                Question::List(filter, kinds, after) => {
                    Answer::List(books.list(&own(filter), kinds.clone(), *after)?)
                }
                Question::Audit if asker.user.is_some() => Answer::Audit(Audit::default()),
                Question::Audit => Answer::Audit(books.audit()?),
            })
        });
        answer.await.inspect(|_| _ = is_shipment.then(|| self.ingested.notify_one()))
    }
}

fn spawn((location, pool): (Location, PoolId)) -> mpsc::Sender<Errand> {
    let (sender, mut errands) = mpsc::channel::<Errand>(16);
    thread::spawn(move || {
        let mut kept = None;
        while let Some(errand) = errands.blocking_recv() {
            let health = match kept.take().map_or_else(|| Books::open(&location, pool), Ok) {
                Ok(mut books) => {
                    let health = errand(Ok(&mut books));
                    kept = (health == Health::Sound).then_some(books);
                    health
                }
                Err(error) => errand(Err(error)),
            };
            if let (Health::Corrupt, Location::Sqlite(path)) = (health, &location) {
                let aside = store::set_aside(path);
                tracing::error!(
                    ?aside,
                    "the books are damaged, and are rebuilt from the nodes' ledgers"
                );
            }
        }
    });
    sender
}

//! Questions to an aggregator's books, and the thread that answers them.

use std::{
    io,
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sord_accounting::{
    Audit, Books, Cursor, Error, Filter, Grouping, Kind, Location, Page, Shipment, Sums,
};
use sord_protocol::Contact;
use sord_trust::{PoolId, Standing};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::timeout,
};

use super::{Heads, aggregator};
use crate::{
    agent::Agent,
    net::{Opening, framing, framing::Channel},
    store,
};

/// Longer than a courier keeps a quiet stream.
const IDLE: Duration = Duration::from_secs(90);
/// An aggregator that is there says hello within this time.
const HELLO: Duration = Duration::from_secs(5);
/// For the audit of a hundred million records.
const LONGEST_ANSWER: Duration = Duration::from_secs(1800);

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

#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("this node knows of no aggregator; `sord policy` shows which nodes may be one")]
    NoAggregator,
    #[error("the aggregator cannot be reached ({0}); nodes keep their records until it is back")]
    Unreachable(#[from] io::Error),
    #[error("the aggregator says: {}", .0.escape_debug())]
    Refused(String),
    #[error("the aggregator answered another question")]
    Beside,
    #[error(transparent)]
    Ledger(#[from] Error),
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
pub(super) struct Desk {
    books: (Location, PoolId),
    errands: OnceLock<mpsc::Sender<Errand>>,
    pub(super) ingested: Notify,
}

/// A stream to an aggregator's desk.
pub(super) struct Line(Channel);

impl Desk {
    pub(super) fn new(books: (Location, PoolId)) -> Self {
        Self { books, errands: OnceLock::new(), ingested: Notify::new() }
    }

    pub(super) fn is_remote(&self) -> bool {
        matches!(self.books.0, Location::Postgres(_))
    }

    /// A connection that has broken meanwhile, as when the database restarted, is replaced once.
    pub(super) async fn call<T: Send + 'static>(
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

    async fn answer(&self, asker: &Standing, question: Question) -> Result<Answer, Error> {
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

pub(crate) async fn serve_desk(
    agent: &Agent,
    asker: &Standing,
    channel: &mut Channel,
) -> io::Result<()> {
    let desk = &agent.accounts.desk;
    if desk.is_remote() && aggregator::is_open(agent) {
        // A database that has frozen gets no hello out, so the asker turns to another aggregator.
        let _ = timeout(HELLO, desk.answer(asker, Question::Heads)).await?;
    }
    framing::send(channel, &()).await?;
    loop {
        let question = timeout(IDLE, framing::receive(channel)).await??;
        let answer = match aggregator::is_open(agent) {
            true => desk.answer(asker, question).await.map_err(|error| error.to_string()),
            false => Err("this node does not aggregate".into()),
        };
        framing::send(channel, &answer).await?;
    }
}

impl Line {
    pub(super) async fn to(agent: &Agent, aggregator: &Contact) -> io::Result<Self> {
        let connect = async {
            let mut channel = agent.node.open_at(aggregator.clone(), &Opening::Desk).await?;
            framing::receive::<()>(&mut channel).await.map(|()| Self(channel))
        };
        timeout(HELLO, connect).await?
    }

    pub(super) async fn ask(&mut self, question: &Question) -> Result<Answer, Trouble> {
        framing::send(&mut self.0, question).await?;
        let answer =
            timeout(LONGEST_ANSWER, framing::receive_large::<Result<Answer, String>>(&mut self.0));
        answer.await.map_err(io::Error::from)??.map_err(Trouble::Refused)
    }
}

/// Asks the first aggregator to answer, once it has this node's own records.
pub(crate) async fn consult(agent: &Agent, question: &Question) -> Result<Answer, Trouble> {
    let mut aggregators: Vec<Contact> = agent.accounts.board.borrow().aggregators().collect();
    // This node's own books come first, then the founder's, so that each report has one source.
    let founder = agent.accounts.board.borrow().charter().map(|charter| charter.founder);
    aggregators
        .sort_by_key(|aggregator| (aggregator.id != agent.id(), Some(aggregator.id) != founder));
    let mut trouble = Trouble::NoAggregator;
    for aggregator in aggregators {
        let asked = async {
            let mut line = Line::to(agent, &aggregator).await?;
            agent.accounts.flush(aggregator.id).await;
            line.ask(question).await
        };
        match asked.await {
            Ok(answer) => return Ok(answer),
            Err(error) => trouble = error,
        }
    }
    Err(trouble)
}

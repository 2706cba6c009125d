//! Asking an aggregator, and answering as one.

use std::{io, time::Duration};

use sord_accounting::Error;
use sord_protocol::Contact;
use sord_trust::Standing;
use tokio::time::timeout;

use super::aggregator;
use crate::{
    accounts::{Answer, Question},
    agent::Agent,
    net::{Opening, framing, framing::Channel},
};

/// Longer than a courier keeps a quiet stream.
const IDLE: Duration = Duration::from_secs(90);

/// An aggregator that is there says hello within this time.
const HELLO: Duration = Duration::from_secs(5);

/// For the audit of a hundred million records.
const LONGEST_ANSWER: Duration = Duration::from_secs(1800);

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

/// A stream to an aggregator's desk.
pub(super) struct Line(Channel);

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

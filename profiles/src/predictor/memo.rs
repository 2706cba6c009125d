//! The predictor's knowledge in pieces, so that a job's end rewrites only a few small ones.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    conduct::Conduct,
    model::{Habits, Model},
};
use crate::{AppId, Record, Run, SharedRun};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Memo {
    Run(String, Run),
    SharedRun(SharedRun),
    Habits(String, Habits),
    Conduct(String, AppId, Conduct),
    Model(Model),
    Record(Record),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoKey {
    Run(u64),
    SharedRun(u64),
    Habits(String),
    Conduct(String, AppId),
    Model,
    Record,
}

/// A memo to store, or with `None` to delete.
pub type Change = (MemoKey, Option<Box<Memo>>);

impl Memo {
    pub(super) fn stored(self) -> Change {
        let key = match &self {
            Self::Run(_, run) => MemoKey::Run(run.id),
            Self::SharedRun(run) => MemoKey::SharedRun(run.id),
            Self::Habits(user, _) => MemoKey::Habits(user.clone()),
            Self::Conduct(user, application, _) => MemoKey::Conduct(user.clone(), *application),
            Self::Model(_) => MemoKey::Model,
            Self::Record(_) => MemoKey::Record,
        };
        (key, Some(Box::new(self)))
    }
}

impl fmt::Display for MemoKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(id) => write!(f, "run/{id:x}"),
            Self::SharedRun(id) => write!(f, "shared/{id:x}"),
            Self::Habits(user) => write!(f, "habits/{user}"),
            Self::Conduct(user, application) => write!(f, "conduct/{application}/{user}"),
            Self::Model => write!(f, "model"),
            Self::Record => write!(f, "record"),
        }
    }
}

//! Workflows, apart from any node: what one is, how far it has come, and where its tasks should go.
//!
//! An application is a [`Graph`] of processes. Data goes along its edges, as the files that a task leaves,
//! and so do channels, from a task to a service. A [`Course`] says which tasks are ready, and which nodes
//! have their data. A [`Mapping`] puts each ready task on a host, by the work that lies behind it and the
//! copies that it would need. The copies and launches are never stored. They follow from those two, which
//! every event revises.
//!
//! A keeper drives them with real events. An [`Outlook`] drives them with expected ones, to quote the whole.

mod appraisal;
mod course;
mod graph;
mod mapping;
mod outlook;
mod sequels;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    appraisal::Appraisal,
    course::{Course, Hitch, Stage},
    mapping::Mapping,
    outlook::Outlook,
};
pub use self::{
    course::Record,
    graph::{Flaw, Graph, GraphError, Instalment, Step, Terms, check_task_name, order},
    outlook::{Assignment, Copying, Schedule},
};

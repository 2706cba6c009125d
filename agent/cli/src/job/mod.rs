//! Commands about jobs.

pub(crate) mod agreement;
pub(crate) mod apps;
pub(crate) mod bids;
mod draft;
pub(crate) mod drawing;
pub(crate) mod ending;
pub(crate) mod flags;
mod inputs;
pub(crate) mod logs;
pub(crate) mod outputs;
mod program;
pub(crate) mod recovery;
pub(crate) mod reservation;
pub(crate) mod run;
mod stdin;
pub(crate) mod submission;
pub(crate) mod tasks;
pub(crate) mod view;
mod workflow;

use sord_daemon::schema::Job;

use crate::client::{self, Client, escaped};

fn look_up(client: &Client, id: &str) -> client::Result<Job> {
    // An empty id, as from an unset variable, would name the list of jobs.
    let id = Some(id.trim()).filter(|id| !id.is_empty()).unwrap_or(" ");
    client.get(&format!("jobs/{}", escaped(id)))
}

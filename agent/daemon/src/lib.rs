//! The agent: the driver that joins the protocol to a real machine.
//!
//! One event loop owns the [`sord_protocol::Node`]. Around it are the network (libp2p, behind a
//! gate that only the pool's own nodes pass), the store (SQLite), a task for each attempt, the
//! transfers of files and logs, and the HTTP API. Nothing on the loop waits for a disk or a process.

mod accounts;
mod agent;
mod api;
mod attempts;

mod blocking;

mod bookkeeping;
mod checkpoints;
mod clearing;
mod clock;
mod doctor;
mod driver;
mod enrol;
mod error;
mod fairness;
mod gateway;
mod handle;
mod incoming;
mod job_meter;
mod lending;
mod loans;
mod metrics;
mod net;
mod outlook;
mod process;
mod random;
mod results;
mod scraping;
mod scribe;
mod sensing;
mod settings;
mod spot_load;
mod start;
mod state;
mod store;
mod traffic;
mod transfer;
mod watches;
mod windows;
mod workflows;

pub use api::{description, schema};
pub use error::Error;
pub use process::run;
pub use results::Retention;
pub use settings::{Brokerage, GatewaySettings, Settings};
pub use sord_accounting::Location;
pub use state::{AuthorityKey, Joined, StateFolder};

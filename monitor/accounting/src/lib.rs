//! The accounts: what ran, for whom, and whether it kept its deadline.
//!
//! Each node appends [`Record`]s to its [`Ledger`], in chains that it hashes and signs. It ships them
//! to every aggregator, whose [`Books`] take in each record once, and answer reports. Both are the
//! same tables, behind [`Sql`], so one [`audit`] checks either. The [`Charter`] is the policy that
//! flows the other way.

mod audit;
mod board;
mod books;
mod chain;
mod charter;
mod error;
mod findings;
mod ledger;
mod record;
mod report;
mod sql;
mod sums;
mod tables;
mod tally;

pub use audit::{Audit, Fault, Flaw, audit};
pub use board::{Board, Bulletin, Topic, Versions};
pub use books::Books;
pub use chain::{Chain, Head, Shipment};
pub use charter::{Allowance, Cap, Charter, Period, Post, Totals};
pub use error::Error;
pub use findings::{Findings, Heads, Statement};
pub use ledger::Ledger;
pub use record::{Kind, Moment, Record};
pub use report::{Cursor, Listed, Page};
pub use sql::{Location, Sql};
pub use sums::{Filter, Grouping, Sums};

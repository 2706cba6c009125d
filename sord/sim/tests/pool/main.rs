//! Whole pools of real nodes, joined through the public API and run in virtual time.
#![cfg(test)]

mod accounting;
mod arrays;
mod awarding;
mod cancelling;
mod chaos;
mod handing;
mod harness;
mod overlay;
mod pacing;
mod querying;
mod queueing;
mod restarts;
mod silence;
mod sweeping;

//! Whole pools of real nodes, joined through the public API and run in virtual time.
#![cfg(test)]

mod accounting;
mod arrays;
mod awarding;
mod booking;
mod cancelling;
mod chaos;
mod handing;
mod harness;
mod moving;
mod negotiating;
mod overlay;
mod pacing;
mod querying;
mod queueing;
mod ranks;
mod recovering;
mod restarts;
mod silence;
mod sweeping;
mod workflows;

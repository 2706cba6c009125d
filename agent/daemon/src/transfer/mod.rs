//! What goes between an attempt's two nodes outside the protocol: files, checkpoints, logs and standard input.
//! Each goes on a stream of its own, so none can hold up a heartbeat.

pub(crate) mod checkpoints;
mod claims;
mod conveyor;
mod fetch;
mod gauge;
pub(crate) mod partials;
mod serve;
pub(crate) mod supplies;
mod traffic;

pub(crate) use self::{
    claims::Claims,
    conveyor::read_off_loop,
    fetch::{collect, copy_kept, feed, fetch_inputs, relay_array_log, relay_log},
    gauge::Gauges,
    serve::{serve, write_bundle},
    traffic::{Traffic, Urgency},
};

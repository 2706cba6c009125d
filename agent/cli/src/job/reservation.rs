//! `sord reserve`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use sord_daemon::schema::JobRequest;
use sord_profiles::{Bytes, Cores, Money, Requirement, parse_duration};

use super::{draft::until, flags, submission};
use crate::{
    client::Client,
    console::{Console, moment},
    exit::{Exit, Misuse},
};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("end").required(true))]
pub(crate) struct ReservationFlags {
    /// When it begins: 2h, 22:00 or an RFC 3339 time [default: now]
    #[arg(long, value_name = "WHEN", value_parser = flags::moment)]
    start: Option<Instant>,
    /// How long it lasts
    #[arg(long = "for", alias = "duration", alias = "length", group = "end", value_name = "DURATION", value_parser = parse_duration)]
    length: Option<Duration>,
    /// When it ends
    #[arg(long, group = "end", value_name = "WHEN", value_parser = flags::moment)]
    until: Option<Instant>,
    /// On one node [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cores: Option<Cores>,
    /// [default: its cores' share of the node's, up to half]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Bytes>,
    /// How many GPUs it holds
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpus: u32,
    /// What its node must have, as for a job. Repeatable
    #[arg(long, value_name = "EXPR")]
    require: Vec<Requirement>,
    /// How often it may be booked anew if its node fails
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// What to call it in lists
    #[arg(long)]
    name: Option<String>,
    /// What the accounts are to report as owed for it
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    price: Option<Money>,
    /// What they are to report as owed to you, if the pool breaks a term
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    penalty: Option<Money>,
}

pub(crate) fn reserve(client: &Client, flags: ReservationFlags, console: Console) -> Result<Exit> {
    let ReservationFlags { start, cores, memory, gpus, require, retries, name, .. } = flags;
    let begins = start.unwrap_or_else(Instant::now);
    let Some(length) = flags.length.or_else(|| flags.until?.checked_duration_since(begins)) else {
        bail!(Misuse(
            "--until is before --start; both are counted from now, so give a date or use --for"
                .into()
        ));
    };
    let (price, penalty) = (flags.price.unwrap_or_default(), flags.penalty.unwrap_or_default());
    let (start, length) = (start.map(until), Some(length.as_secs_f64()));
    let booking = submission::offer(
        client,
        &JobRequest {
            start,
            length,
            cores,
            memory,
            gpus,
            require,
            retries,
            name,
            price,
            penalty,
            ..JobRequest::default()
        },
    )?;
    if let (Some(node), Some(start), Some(end)) = (&booking.node, booking.start_at, booking.until) {
        console.note(format_args!(
            "{node} is booked from {} to {}; run jobs there with --booking {}",
            moment(start),
            moment(end),
            booking.id
        ));
    }
    console.print(&booking, || booking.id.clone())
}

//! `sord agreement`, `sord renegotiate`, and counter-offers, for people.

use std::time::Instant;

use anyhow::Result;
use clap::{ArgGroup, Args};
use sord_daemon::schema::{Agreement, CounterOffer, Offers, Renegotiation, Terms};
use sord_profiles::Confidence;

use super::{draft::until, flags, look_up, view};
use crate::{
    client::Client,
    console::{Console, count, moment, span},
    exit::Exit,
    table::{Table, or_dash},
};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("terms").required(true).multiple(true))]
pub(crate) struct NewTerms {
    job: String,
    /// When it must have ended: 10m from now, 17:00 or an RFC 3339 time
    #[arg(long, group = "terms", value_name = "WHEN", value_parser = flags::moment)]
    deadline: Option<Instant>,
    /// The least chance of meeting the deadline that will do
    #[arg(long, group = "terms", value_name = "P")]
    confidence: Option<Confidence>,
}

pub(crate) fn show(client: &Client, id: &str, console: Console) -> Result<Exit> {
    let agreement: Agreement = client.get(&format!("agreements/{}", look_up(client, id)?.id))?;
    console.print(&agreement, || describe(&agreement))
}

pub(crate) fn renegotiate(client: &Client, terms: NewTerms, console: Console) -> Result<Exit> {
    let path = format!("agreements/{}/renegotiate", look_up(client, &terms.job)?.id);
    let agreement: Agreement = client.post(
        &path,
        &Renegotiation { deadline: terms.deadline.map(until), confidence: terms.confidence },
    )?;
    console.print(&agreement, || {
        format!(
            "Job {} is due at {}.",
            agreement.id,
            deadline(&agreement.terms).unwrap_or_default()
        )
    })
}

/// Each as the flags that would take it.
pub(crate) fn counter_offers(offers: &Offers) -> String {
    let row = |CounterOffer { term, node, offer }: &CounterOffer| {
        let time = |flag: &str, seconds: Option<f64>| {
            seconds.map(|seconds| format!("--{flag} {}s", seconds.ceil()))
        };
        let flags = match term.as_str() {
            "confidence" => {
                [offer.confidence.map(|odds| format!("--confidence {}", odds.get())), None]
            }
            "cores" => [
                offer.cores.map(|cores| format!("--cores {cores}")),
                time("runtime", offer.runtime),
            ],
            "start" => [time("start", offer.start), time("deadline", offer.deadline)],
            _ => [time("deadline", offer.deadline), None],
        };
        [flags.into_iter().flatten().collect::<Vec<_>>().join(" "), node.clone()]
    };
    match offers.counter_offers.is_empty() {
        true => String::new(),
        false => format!(
            "\n{}",
            Table::new(["COUNTER-OFFER", "FROM"], offers.counter_offers.iter().map(row))
        ),
    }
}

fn describe(agreement: &Agreement) -> String {
    let phases = agreement.phases.iter().map(|it| {
        [moment(it.at), it.phase.replace('_', " "), or_dash(it.attempt), or_dash(it.node.as_ref())]
    });
    let mut text = format!(
        "{}\n{}",
        heading(agreement),
        Table::new(["AT", "PHASE", "ATTEMPT", "NODE"], phases)
    );
    if !agreement.verdicts.is_empty() {
        let verdicts = agreement
            .verdicts
            .iter()
            .map(|it| [it.term.replace('_', " "), it.verdict.replace('_', " "), it.why.clone()]);
        text += &format!("\n{}", Table::new(["TERM", "VERDICT", "WHY"], verdicts));
    }
    text
}

fn heading(agreement: &Agreement) -> Table {
    let Agreement { id, state, terms, .. } = agreement;
    let mut table = Table::default();
    table.field("agreement", id.clone());
    table.field("state", state.clone());
    table.field("user", terms.user.clone());
    table.field("resources", view::needs((terms.cores, terms.memory, terms.gpus), &terms.require));
    table.field("start", terms.start_at.map(moment));
    table.field("length", terms.length.map(span));
    table.field("deadline", deadline(terms));
    table.field("fault tolerance", fault_tolerance(terms));
    for (name, agreed, due) in [
        ("price", terms.price, agreement.price_due),
        ("penalty", terms.penalty, agreement.penalty_due),
    ] {
        let due = if agreement.verdicts.is_empty() {
            String::new()
        } else {
            format!(", of which {due} is due")
        };
        table.field(name, (agreed > 0.0).then(|| format!("{agreed}{due}")));
    }
    table.field("revision", (terms.revision > 0).then(|| terms.revision.to_string()));
    for it in &agreement.signatures {
        let verdict = if it.verified { "verified" } else { "NOT VALID" };
        table.field(
            "signed by",
            format!("the {} {:.8}: {:.16}…, {verdict}", it.party, it.node_id, it.signature),
        );
    }
    table
}

fn deadline(terms: &Terms) -> Option<String> {
    let promised = terms.promised.map_or("nothing".into(), |odds| Confidence::of(odds).to_string());
    Some(format!(
        "{}, with {} asked for and {promised} promised",
        moment(terms.deadline_at?),
        Confidence::of(terms.confidence?)
    ))
}

fn fault_tolerance(terms: &Terms) -> String {
    let every =
        terms.checkpoint_every.map(|every| format!(" every {}", span(every))).unwrap_or_default();
    let saved = terms
        .checkpoint
        .as_ref()
        .map(|by| format!("checkpoints by {by}{every}, "))
        .unwrap_or_default();
    format!(
        "{saved}{}, lost after {} of silence",
        count(terms.retries, "further attempt"),
        span(terms.lost_after)
    )
}

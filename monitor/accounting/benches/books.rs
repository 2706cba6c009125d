//! Ingesting, reporting on and auditing a million records: `cargo bench --bench books`.
//!
//! Twenty nodes have a month's jobs of 200 users and 500 applications. It needs PostgreSQL's server.

#![cfg(test)]

#[path = "../tests/books/rig.rs"]
mod rig;

use std::time::{Duration, Instant};

use rig::{Database, NEW_YEAR, Node};
use sord_accounting::{Books, Filter, Grouping, Period};

const NODES: u8 = 20;
const JOBS_OF_A_NODE: u64 = 16_667;
const MONTH: u64 = 30 * 86_400_000;

fn main() {
    let mut nodes: Vec<Node> = (0..NODES).map(busy_node).collect();
    for (name, database) in [("SQLite", Database::sqlite()), ("PostgreSQL", Database::postgres())] {
        let mut books = database.books();
        let (records, time) = ingest(&mut nodes, &mut books);
        println!(
            "{name}: {records} records, ingested at {:.0} a second",
            records as f64 / time.as_secs_f64()
        );
        for by in [Grouping::User, Grouping::Node, Grouping::App, Grouping::Period(Period::Day)] {
            let started = Instant::now();
            let rows = books.report(&Filter::since(0), by).unwrap();
            println!("  by {by:?}: {} rows in {:.2?}", rows.len(), started.elapsed());
        }
        let started = Instant::now();
        assert_eq!(books.audit().unwrap().faults, []);
        println!("  audited in {:.2?}", started.elapsed());
    }
}

fn busy_node(number: u8) -> Node {
    let mut node = Node::new(number, &format!("node-{number}"));
    for job in 0..JOBS_OF_A_NODE {
        let mixed = (job * 20 + u64::from(number)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
        let (user, app) =
            (format!("user{}", mixed % 200), format!("python3 job{}.py", mixed / 200 % 500));
        let at = NEW_YEAR + (job * MONTH / JOBS_OF_A_NODE + mixed % 1000) as i64;
        node.write(at, &node.job(&user, &app, 1 + mixed % 3600, Some(!mixed.is_multiple_of(19))));
    }
    node
}

/// The nodes take turns, as after the aggregator has been away. Only its side is timed.
fn ingest(nodes: &mut [Node], books: &mut Books) -> (usize, Duration) {
    let (mut records, mut time, mut before) = (0, Duration::ZERO, usize::MAX);
    while std::mem::replace(&mut before, records) != records {
        for node in &mut *nodes {
            let Some(shipment) = node.next_shipment(books) else { continue };
            let started = Instant::now();
            books.ingest(&node.standing, &shipment).unwrap();
            (records, time) = (records + shipment.records(), time + started.elapsed());
        }
    }
    (records, time)
}

//! From ledgers to reports and audits. Each scenario runs on SQLite and on a real PostgreSQL.

#![cfg(test)]

mod rig;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use rig::{Database, NEW_YEAR, Node, POOL};
use sord_accounting::{Books, Error, Filter, Flaw, Grouping, Kind, Location, Period, Sums, audit};
use sord_trust::{PoolId, PublicKey, Role};

const DAY: i64 = 86_400_000;

macro_rules! on_both {
    ($($scenario:ident),*) => {
        mod sqlite {$(
            #[test]
            fn $scenario() {
                super::$scenario(&super::Database::sqlite());
            }
        )*}
        mod postgres {$(
            #[test]
            #[ignore = "needs PostgreSQL's server"]
            fn $scenario() {
                super::$scenario(&super::Database::postgres());
            }
        )*}
    };
}

on_both!(
    reports_sum_by_user_node_application_and_period,
    a_report_that_is_asked_for_again_follows_the_books,
    a_record_counts_once_and_only_as_its_node_signed_it,
    a_client_speaks_only_of_its_own_users_jobs,
    an_audit_names_what_was_altered_dropped_or_reordered,
    long_lists_come_whole_in_pages,
    books_of_the_first_version_open_whole
);

impl Node {
    fn deliver(&mut self, books: &mut Books) {
        while let Some(shipment) = self.next_shipment(books) {
            books.ingest(&self.standing, &shipment).unwrap();
        }
    }
}

fn report(books: &mut Books, filter: &Filter, by: Grouping) -> Vec<(String, u64, f64)> {
    let rows = books.report(filter, by).unwrap();
    rows.into_iter().map(|(key, sums)| (key, sums.jobs, sums.cpu_millis as f64 / 1000.0)).collect()
}

fn rows<const N: usize>(rows: [(&str, u64, f64); N]) -> Vec<(String, u64, f64)> {
    rows.into_iter().map(|(key, jobs, cpu)| (key.into(), jobs, cpu)).collect()
}

fn tamper(database: &Database, statements: &str) {
    match database.location() {
        Location::Sqlite(path) => {
            rusqlite::Connection::open(path).unwrap().execute_batch(statements).unwrap()
        }
        Location::Postgres(config) => {
            config.connect(::postgres::NoTls).unwrap().batch_execute(statements).unwrap()
        }
    }
}

fn books_of_the_first_version_open_whole(database: &Database) {
    let mut node = Node::new(1, "one");
    node.write(NEW_YEAR, &node.job("ada", "xz", 10, None));
    node.deliver(&mut database.books());
    tamper(
        database,
        "DROP INDEX records_by_time; ALTER TABLE records DROP COLUMN price; \
         ALTER TABLE records DROP COLUMN penalty; UPDATE accounts SET version = 1",
    );

    let (mut books, mut priced) = (database.books(), node.job("ada", "xz", 20, None));
    if let [.., sord_protocol::Event::Concluded { summary, .. }] = &mut priced {
        summary.dues.price = "2.5".parse().unwrap();
    }
    node.write(NEW_YEAR, &priced);
    node.deliver(&mut books);
    let (_, sums) = books.report(&Filter::since(0), Grouping::User).unwrap().remove(0);
    assert_eq!((sums.jobs, sums.cpu_millis, sums.price), (2, 30_000, 2_500_000));
    assert_eq!(books.audit().unwrap().faults, []);
}

fn reports_sum_by_user_node_application_and_period(database: &Database) {
    let (mut books, mut one, mut two) =
        (database.books(), Node::new(1, "one"), Node::new(2, "two"));
    one.write(NEW_YEAR, &one.job("ada", "xz", 10, Some(true)));
    one.write(NEW_YEAR + DAY, &one.job("bob'; --\0", "xz", 20, None));
    two.write(NEW_YEAR + 31 * DAY, &two.job("ada", "cc", 40, Some(false)));
    one.deliver(&mut books);
    two.deliver(&mut books);

    let all = Filter::since(0);
    let ada = Sums {
        jobs: 2,
        cpu_millis: 50_000,
        core_millis: 100_000,
        deadlines_met: 1,
        deadlines_missed: 1,
        promises_kept: 1,
        promises_broken: 1,
        ..Sums::default()
    };
    assert_eq!(books.report(&all, Grouping::User).unwrap()[0], ("ada".into(), ada));
    assert_eq!(
        report(&mut books, &all, Grouping::Node),
        rows([("one", 2, 30.0), ("two", 1, 40.0)])
    );
    assert_eq!(report(&mut books, &all, Grouping::App), rows([("cc", 1, 40.0), ("xz", 2, 30.0)]));
    assert_eq!(
        report(&mut books, &all, Grouping::Period(Period::Month)),
        rows([("2027-01", 2, 30.0), ("2027-02", 1, 40.0)])
    );
    let first_day = Filter { since: NEW_YEAR, until: NEW_YEAR + DAY, user: None };
    assert_eq!(report(&mut books, &first_day, Grouping::App), rows([("xz", 1, 10.0)]));
    let nobody = Filter { user: Some(String::new()), ..all.clone() };
    assert_eq!(report(&mut books, &nobody, Grouping::App), []);

    let mut namesake = Node::new(3, "one");
    namesake.write(NEW_YEAR, &namesake.job("ada", "xz", 1, None));
    namesake.deliver(&mut books);
    assert_eq!(report(&mut books, &all, Grouping::Node).len(), 3);
    assert!(matches!(
        Books::open(&database.location(), PoolId(PublicKey([0; 32]))),
        Err(Error::OtherPool(POOL))
    ));
}

fn a_report_that_is_asked_for_again_follows_the_books(database: &Database) {
    let (mut books, mut one, mut two) =
        (database.books(), Node::new(1, "one"), Node::new(2, "two"));
    let since = |books: &mut Books, moment| report(books, &Filter::since(moment), Grouping::User);
    for (at, seconds) in [(10, 1), (20, 2), (DAY, 4)] {
        one.write(NEW_YEAR + at, &one.job("ada", "xz", seconds, None));
    }
    one.deliver(&mut books);
    assert_eq!(since(&mut books, NEW_YEAR + 10), rows([("ada", 3, 7.0)]));
    assert_eq!(since(&mut books, NEW_YEAR + 11), rows([("ada", 2, 6.0)]));

    one.write(NEW_YEAR + 2 * DAY, &one.job("ada", "xz", 8, None));
    two.write(NEW_YEAR, &two.job("ada", "xz", 16, None));
    two.write(NEW_YEAR + DAY, &two.job("ada", "xz", 32, None));
    [&mut one, &mut two].into_iter().for_each(|node| node.deliver(&mut books));
    assert_eq!(since(&mut books, NEW_YEAR + 11), rows([("ada", 4, 46.0)]));

    tamper(database, "DELETE FROM records; DELETE FROM chains");
    two.deliver(&mut books);
    assert_eq!(since(&mut books, NEW_YEAR + 11), rows([("ada", 1, 32.0)]));
}

fn a_record_counts_once_and_only_as_its_node_signed_it(database: &Database) {
    let (mut books, mut node) = (database.books(), Node::new(1, "one"));
    node.write(NEW_YEAR, &node.job("ada", "xz", 10, None));
    let shipment = node.next_shipment(&mut books).unwrap();
    assert!(matches!(books.ingest(&Node::new(2, "two").standing, &shipment), Err(Error::Forged)));
    books.ingest(&node.standing, &shipment).unwrap();
    assert!(matches!(books.ingest(&node.standing, &shipment), Err(Error::OutOfTurn(3))));

    (0..2).for_each(|_| node.write(NEW_YEAR, &node.job("ada", "xz", 10, None)));
    node.store
        .execute_batch("UPDATE records SET body = REPLACE(body, 'ada', 'bob') WHERE number = 8")
        .unwrap();
    let intact = node.next_shipment(&mut books).unwrap();
    books.ingest(&node.standing, &intact).unwrap();
    let altered = node.ledger.shipment(&mut node.store, intact.started, Some(*intact.seal));
    assert!(matches!(altered, Err(Error::Damaged(_))));
    assert_eq!(report(&mut books, &Filter::since(0), Grouping::User), rows([("ada", 2, 20.0)]));
    assert_eq!(audit(&mut node.store).unwrap().faults[0].records, 8..=8);
}

fn a_client_speaks_only_of_its_own_users_jobs(database: &Database) {
    let (mut books, mut client) = (database.books(), Node::new(1, "laptop"));
    (client.standing.role, client.standing.user) = (Role::Client, Some("guest".into()));
    client.write(NEW_YEAR, &client.job("ada", "xz", 1000, None));
    client.deliver(&mut books);
    assert_eq!(report(&mut books, &Filter::since(0), Grouping::User), rows([("guest", 1, 0.0)]));
    assert_eq!(books.audit().unwrap().faults, []);
}

fn an_audit_names_what_was_altered_dropped_or_reordered(database: &Database) {
    use Flaw::{Altered, Dropped, Forged, Reordered};
    let (mut books, mut node) = (database.books(), Node::new(1, "one"));
    for seconds in 1..=4 {
        node.write(NEW_YEAR, &node.job("ada", "xz", seconds, None));
        node.deliver(&mut books);
    }
    assert_eq!(books.audit().map(|audit| (audit.records, audit.faults)).unwrap(), (12, vec![]));
    tamper(database, "CREATE TABLE kept AS SELECT * FROM records");
    let swap = "UPDATE records SET number = -number WHERE number IN (2, 8); UPDATE records SET number = 10 + number WHERE number < 0";
    for (tampering, found) in [
        ("UPDATE records SET cpu_millis = 1 WHERE number = 5", vec![(5..=5, Altered)]),
        ("UPDATE records SET user_name = 'bob' WHERE number IN (7, 8)", vec![(7..=8, Altered)]),
        ("UPDATE records SET body = hash WHERE number = 4", vec![(4..=4, Altered)]),
        ("DELETE FROM records WHERE number = 5", vec![(5..=5, Dropped)]),
        (
            "DELETE FROM records WHERE number IN (1, 11, 12)",
            vec![(1..=1, Dropped), (11..=12, Dropped)],
        ),
        (swap, vec![(2..=2, Reordered), (8..=8, Reordered)]),
        ("UPDATE records SET seal = hash WHERE number = 12", vec![(10..=12, Forged)]),
        ("UPDATE records SET chain = 1 WHERE number = 2", vec![(2..=2, Dropped), (2..=2, Forged)]),
    ] {
        tamper(database, tampering);
        let faults = books.audit().unwrap().faults.into_iter();
        assert_eq!(
            faults.map(|fault| (fault.records, fault.flaw)).collect::<Vec<_>>(),
            found,
            "{tampering}"
        );
        tamper(database, "DELETE FROM records; INSERT INTO records SELECT * FROM kept");
    }

    // Cut cleanly at a seal, the books are sound in themselves. The node's ledger shows the loss.
    tamper(
        database,
        "DELETE FROM records WHERE number > 9; UPDATE chains SET length = 9, hash = (SELECT hash FROM records WHERE number = 9)",
    );
    let (cut, ledger) = (books.audit().unwrap(), audit(&mut node.store).unwrap());
    assert_eq!((cut.faults.len(), &cut.lacks(&ledger.heads)[0].records), (0, &(10..=12)));
}

fn long_lists_come_whole_in_pages(database: &Database) {
    let (mut books, mut node) = (database.books(), Node::new(1, "one"));
    let events: Vec<_> =
        (0..4500).flat_map(|seconds| node.job("ada", "xz", seconds, None)).collect();
    node.write(NEW_YEAR, &events);
    node.deliver(&mut books);
    let (mut numbers, mut after) = (Vec::new(), None);
    loop {
        let page = books.list(&Filter::since(0), Kind::Concluded..=Kind::Lost, after).unwrap();
        numbers.extend(page.records.iter().map(|listed| listed.record.number));
        let Some(next) = page.next else { break };
        after = Some(next.to_string().parse().unwrap());
    }
    assert!(numbers.into_iter().eq((1..=4500).map(|job| 3 * job)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(40)
    })]

    /// Shipments are made, delayed, repeated and lost in any order.
    #[test]
    fn however_shipments_fare_each_record_counts_once(steps in vec((0..3, any::<prop::sample::Index>()), 1..40)) {
        let database = Database::sqlite();
        let (mut books, mut node) = (database.books(), Node::new(1, "one"));
        let (mut on_their_way, mut jobs) = (Vec::new(), 1);
        node.write(NEW_YEAR, &node.job("ada", "xz", 1, None));
        for (step, pick) in steps {
            if step == 0 {
                node.write(NEW_YEAR, &node.job("ada", "xz", 1, None));
                jobs += 1;
            } else if step == 1 || on_their_way.is_empty() {
                on_their_way.extend(node.next_shipment(&mut books));
            } else {
                let taken = books.ingest(&node.standing, pick.get(&on_their_way));
                prop_assert!(matches!(taken, Ok(()) | Err(Error::OutOfTurn(_))));
            }
        }
        node.deliver(&mut books);
        prop_assert_eq!(report(&mut books, &Filter::since(0), Grouping::User), rows([("ada", jobs, jobs as f64)]));
        prop_assert_eq!(books.audit().unwrap().faults, []);
    }
}

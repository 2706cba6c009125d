//! The tables that a ledger and the books have in common.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_bytes::ByteBuf;
use sord_trust::{NodeId, PoolId, Signed};

use crate::{
    Chain, Error, Head, Moment, Sql,
    record::{Charge, Writer},
    sql::{Row, Value, collect},
};

const VERSION: i64 = 2;
/// A record's `seal` is empty unless it was the last of those that came together.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS accounts (version BIGINT NOT NULL, pool TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS chains (
        id BIGINT PRIMARY KEY, node TEXT NOT NULL, started BIGINT NOT NULL, client TEXT NOT NULL,
        length BIGINT NOT NULL, hash BYTEA NOT NULL);
    CREATE INDEX IF NOT EXISTS chains_by_node ON chains (node);
    CREATE TABLE IF NOT EXISTS records (
        chain BIGINT NOT NULL, number BIGINT NOT NULL, at BIGINT NOT NULL, kind BIGINT NOT NULL,
        user_name TEXT NOT NULL, node TEXT NOT NULL, app TEXT NOT NULL, flags BIGINT NOT NULL,
        cpu_millis BIGINT NOT NULL, core_millis BIGINT NOT NULL,
        body BYTEA NOT NULL, hash BYTEA NOT NULL, seal BYTEA NOT NULL,
        price BIGINT NOT NULL, penalty BIGINT NOT NULL, PRIMARY KEY (chain, number));";
const FROM_VERSION_1: &str = "
    ALTER TABLE records ADD COLUMN price BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE records ADD COLUMN penalty BIGINT NOT NULL DEFAULT 0;
    DROP INDEX IF EXISTS records_by_time;
    UPDATE accounts SET version = 2;";
const COLUMNS: usize = 15;
/// Each statement is a round trip to PostgreSQL, so it takes many rows.
const ROWS_AT_ONCE: [usize; 3] = [256, 16, 1];

/// Makes the tables if they are not there, and checks whose they are.
pub(crate) fn prepare(sql: &mut dyn Sql, pool: PoolId) -> Result<(), Error> {
    sql.batch(SCHEMA)?;
    let read = |row: &dyn Row| (row.integer(0), row.text(1).parse::<PoolId>());
    match collect(sql, "SELECT version, pool FROM accounts", &[], read)?.pop() {
        Some((VERSION, Ok(theirs))) if theirs == pool => Ok(()),
        Some((1, Ok(theirs))) if theirs == pool => sql.batch(FROM_VERSION_1),
        Some((1..=VERSION, Ok(theirs))) => Err(Error::OtherPool(theirs)),
        Some((1..=VERSION, Err(_))) => Err(Error::Damaged("they name no pool")),
        Some(_) => Err(Error::Newer),
        None => {
            let values = [Value::Integer(VERSION), Value::Text(&pool.to_string())];
            sql.execute("INSERT INTO accounts VALUES ($1, $2)", &values)
        }
    }
}

/// The chains whose row meets `condition`, each with its writer.
pub(crate) fn chains(
    sql: &mut dyn Sql,
    condition: &str,
    parameters: &[Value<'_>],
) -> Result<BTreeMap<Chain, (Head, Writer)>, Error> {
    let query = format!("SELECT node, started, client, length, hash FROM chains WHERE {condition}");
    let rows = collect(sql, &query, parameters, |row| {
        let chain = Chain { node: row.text(0).parse().ok()?, started: row.integer(1) };
        let client = Some(row.text(2).to_owned()).filter(|user| !user.is_empty());
        let hash = row.bytes(4).try_into().unwrap_or_default();
        Some((
            chain,
            (Head { length: row.integer(3) as u64, hash }, Writer { node: chain.node, client }),
        ))
    })?;
    Ok(rows.into_iter().flatten().collect())
}

pub(crate) fn heads_of(sql: &mut dyn Sql, node: NodeId) -> Result<BTreeMap<Moment, Head>, Error> {
    let found = chains(sql, "node = $1", &[Value::Text(&node.to_string())])?;
    Ok(found.into_iter().map(|(chain, (head, _))| (chain.started, head)).collect())
}

pub(crate) fn head(sql: &mut dyn Sql, chain: Chain) -> Result<Head, Error> {
    let found = chains(sql, "id = $1", &[Value::Integer(chain.id())])?;
    Ok(found.get(&chain).map_or(chain.origin(), |(head, _)| *head))
}

/// The head after each of `bodies`.
pub(crate) fn heads_after(head: Head, bodies: &[ByteBuf]) -> Vec<Head> {
    let extend = |head: &mut Head, body: &ByteBuf| {
        *head = head.after(body);
        Some(*head)
    };
    bodies.iter().scan(head, extend).collect()
}

/// Adds records to a chain. `seal` is for the last of `heads`.
pub(crate) fn append(
    sql: &mut dyn Sql,
    (chain, writer): (Chain, &Writer),
    (bodies, heads): (&[ByteBuf], &[Head]),
    seal: &Signed<Head>,
) -> Result<(), Error> {
    let charges: Vec<Charge> = bodies.iter().map(|body| Charge::of(body, writer)).collect();
    let sealed = cbor4ii::serde::to_vec(Vec::new(), seal).expect("plain data encodes into memory");
    let id = Value::Integer(chain.id());
    let rows = bodies.iter().zip(heads).zip(&charges).map(|((body, head), charge)| {
        let seal = if head.length == seal.length { &sealed[..] } else { &[] };
        let [at, kind, user, node, app, flags, cpu, cores, price, penalty] = charge.columns();
        let [body, hash, seal] = [body, &head.hash[..], seal].map(Value::Bytes);
        [
            id,
            Value::Integer(head.length as i64),
            at,
            kind,
            user,
            node,
            app,
            flags,
            cpu,
            cores,
            body,
            hash,
            seal,
            price,
            penalty,
        ]
    });
    insert(sql, &rows.collect::<Vec<_>>())?;

    let (node, client) = (chain.node.to_string(), writer.client.as_deref().unwrap_or_default());
    sql.execute(
        "INSERT INTO chains VALUES ($1, $2, $3, $4, $5, $6) \
         ON CONFLICT (id) DO UPDATE SET length = $5, hash = $6",
        &[
            id,
            Value::Text(&node),
            Value::Integer(chain.started),
            Value::Text(client),
            Value::Integer(seal.length as i64),
            Value::Bytes(&seal.hash),
        ],
    )
}

pub(crate) fn seal_in(bytes: &[u8]) -> Option<Signed<Head>> {
    cbor4ii::serde::from_slice(bytes).ok()
}

fn insert(sql: &mut dyn Sql, mut rows: &[[Value<'_>; COLUMNS]]) -> Result<(), Error> {
    static STATEMENTS: LazyLock<[String; 3]> = LazyLock::new(|| ROWS_AT_ONCE.map(insertion));
    for (size, statement) in ROWS_AT_ONCE.into_iter().zip(&*STATEMENTS) {
        while let Some(batch) = rows.split_off(..size) {
            sql.execute(statement, batch.as_flattened())?;
        }
    }
    Ok(())
}

fn insertion(rows: usize) -> String {
    let row = |row: usize| {
        let places: Vec<String> =
            (1..=COLUMNS).map(|column| format!("${}", row * COLUMNS + column)).collect();
        format!("({})", places.join(","))
    };
    format!("INSERT INTO records VALUES {}", (0..rows).map(row).collect::<Vec<_>>().join(","))
}

impl Charge {
    /// In the table's order, from `at` to `core_millis`, and then its last two.
    pub(crate) fn columns(&self) -> [Value<'_>; 10] {
        [
            Value::Integer(self.at),
            Value::Integer(self.kind as i64),
            Value::Text(&self.user),
            Value::Text(&self.node),
            Value::Text(&self.app),
            Value::Integer(self.flags),
            Value::Integer(self.cpu_millis),
            Value::Integer(self.core_millis),
            Value::Integer(self.price),
            Value::Integer(self.penalty),
        ]
    }
}

//! All that a node must not forget, in one SQLite file for each pool.

mod witness;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, params, types::Type};
use serde::{Serialize, de::DeserializeOwned};
use sord_accounting::{Ledger, Sql};
use sord_profiles::NodeName;
use sord_protocol::{Alert, Digest, Event, Job, JobId, Stored, Time, User, Write};
use sord_runner::frame;
use sord_trust::{Notice, PoolId, SecretKey};

use self::witness::Witness;
use crate::{
    Error,
    clock::{moment_now, unix_now},
    error::Context,
};

/// The version of the tables, and of the CBOR in them.
const VERSION: u32 = 3;

const SCHEMA: &str = "
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, user TEXT NOT NULL, submitted INTEGER NOT NULL,
        open INTEGER NOT NULL, body BLOB NOT NULL);
    CREATE INDEX jobs_by_time ON jobs (submitted);
    CREATE INDEX open_jobs ON jobs (submitted) WHERE open;
    CREATE TABLE items (
        shelf TEXT NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (shelf, key));";

/// The kinds of small record, each of which is read whole at the start.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Shelf {
    Alerts,
    Bulletins,
    Contracts,
    Memos,
    Peers,
    Settings,
    Notices,
    Tokens,
    Watches,
}

/// Its methods block. Reads have a connection of their own, and never wait for a write.
#[derive(Debug)]
pub(crate) struct Store {
    writer: Mutex<Connection>,
    reader: Mutex<Connection>,
    witness: Witness,
}

/// The events that tell of a change, with the ledger that they go into.
type Entries<'a> = (&'a Ledger, &'a [&'a Event]);

enum Unusable {
    Newer,
    Damaged(String),
    Failed(rusqlite::Error),
}

impl Store {
    /// A damaged file is set aside, and the new one gets a new epoch, so no job runs again. One that
    /// has only lost its latest writes keeps its history.
    pub(crate) fn open(path: &Path) -> Result<(Self, Stored), Error> {
        if !path.exists() {
            create(path)?;
        }
        match Self::load(path, Witness::beside(path).at(path)?) {
            Ok(opened) => Ok(opened),
            Err(Unusable::Newer) => Err(Error::Newer(path.into())),
            Err(Unusable::Failed(error)) => Err(Error::Store { path: path.into(), error }),
            Err(Unusable::Damaged(why)) => {
                let aside = set_aside(path).at(path)?;
                tracing::error!(%why, aside = %aside.display(), "the store is damaged, and its jobs are forgotten");
                Self::open(path)
            }
        }
    }

    /// All of them or none, and on disk when it returns.
    pub(crate) fn write(
        &self,
        writes: &[Write],
        entries: Entries<'_>,
    ) -> Result<(), sord_accounting::Error> {
        self.record(entries, |transaction| {
            writes.iter().try_for_each(|write| apply(transaction, write))
        })
    }

    pub(crate) fn put_bulletin(
        &self,
        key: &str,
        bulletin: &impl Serialize,
        entries: Entries<'_>,
    ) -> Result<(), sord_accounting::Error> {
        self.record(entries, |transaction| put(transaction, Shelf::Bulletins, key, Some(bulletin)))
    }

    /// Makes a change, and appends the events that tell of it to the ledger: both or neither.
    fn record(
        &self,
        (ledger, events): Entries<'_>,
        change: impl FnOnce(&Connection) -> rusqlite::Result<()>,
    ) -> Result<(), sord_accounting::Error> {
        let mut connection = lock(&self.writer);
        let transaction = connection.transaction()?;
        change(&transaction)?;
        ledger.append(&mut &*transaction, moment_now(), events)?;
        let commits = commits(&transaction)? + 1;
        put(&transaction, Shelf::Settings, "commits", Some(&commits))?;
        transaction.commit()?;
        self.witness.note(commits);

        Ok(())
    }

    pub(crate) fn open_ledger(
        &self,
        pool: PoolId,
        key: SecretKey,
        name: NodeName,
    ) -> Result<Ledger, sord_accounting::Error> {
        Ledger::open(&mut *lock(&self.writer), pool, key, name, moment_now())
    }

    /// For a short read of the ledger.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&mut dyn Sql) -> T) -> T {
        read(&mut *lock(&self.reader))
    }

    /// For a long one, which must hold up no other.
    pub(crate) fn own_reader(&self) -> rusqlite::Result<Connection> {
        Connection::open(lock(&self.reader).path().unwrap_or_default())
    }

    /// `None` deletes.
    pub(crate) fn put(
        &self,
        shelf: Shelf,
        key: &str,
        value: Option<&impl Serialize>,
    ) -> rusqlite::Result<()> {
        put(&lock(&self.writer), shelf, key, value)
    }

    pub(crate) fn put_notice(&self, notice: &Notice) -> rusqlite::Result<()> {
        self.put(Shelf::Notices, &Digest(notice.statement.digest()).to_string(), Some(notice))
    }

    /// In the order in which they were put.
    pub(crate) fn all<T: DeserializeOwned>(&self, shelf: Shelf) -> rusqlite::Result<Vec<T>> {
        let connection = lock(&self.reader);
        let mut query =
            connection.prepare_cached("SELECT body FROM items WHERE shelf = ? ORDER BY rowid")?;
        query.query_map([shelf.name()], body)?.collect()
    }

    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        shelf: Shelf,
        key: &str,
    ) -> rusqlite::Result<Option<T>> {
        get(&lock(&self.reader), shelf, key)
    }

    pub(crate) fn job(&self, id: JobId) -> rusqlite::Result<Option<Job>> {
        let connection = lock(&self.reader);
        let mut query = connection.prepare_cached("SELECT body FROM jobs WHERE id = ?")?;
        query.query_row([id.to_string()], body).optional()
    }

    /// The latest jobs that are no longer open, of one user or of all.
    pub(crate) fn closed_jobs(&self, user: Option<&User>, most: u32) -> rusqlite::Result<Vec<Job>> {
        let connection = lock(&self.reader);
        let whose = if user.is_some() { "user = ?1" } else { "?1 IS NULL" };
        let mut query = connection.prepare_cached(&format!(
            "SELECT body FROM jobs WHERE NOT open AND {whose} ORDER BY submitted DESC LIMIT ?2"
        ))?;
        query.query_map(params![user.map(|user| &user.0), most], body)?.collect()
    }

    fn load(path: &Path, witness: Witness) -> Result<(Self, Stored), Unusable> {
        let writer = Connection::open(path)?;
        match writer.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? {
            VERSION => {}
            // Later ones only added kinds of job, which an agent of those times would misread.
            1 | 2 => writer.pragma_update(None, "user_version", VERSION)?,
            0 => return Err(Unusable::Damaged("it is empty".into())),
            _ => return Err(Unusable::Newer),
        }
        let verdict: String = writer.pragma_query_value(None, "quick_check", |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Unusable::Damaged(verdict));
        }
        writer.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -512;
             CREATE INDEX IF NOT EXISTS jobs_by_user ON jobs (user, submitted)",
        )?;
        let commits = commits(&writer)?;
        if commits < witness.commits() {
            forget_unfinished(&writer, &aside(path))?;
        }
        witness.note(commits);
        let open = "SELECT body FROM jobs WHERE open ORDER BY submitted";
        let jobs = writer.prepare(open)?.query_map([], body)?.collect::<Result<_, _>>()?;

        let store = Self {
            writer: Mutex::new(writer),
            reader: Mutex::new(Connection::open(path)?),
            witness,
        };
        let stored = Stored {
            epoch: store
                .get(Shelf::Settings, "epoch")?
                .ok_or(Unusable::Damaged("it has no epoch".into()))?,
            jobs,
            contracts: store.all(Shelf::Contracts)?,
            peers: store.all(Shelf::Peers)?,
            memos: store.all(Shelf::Memos)?,
            limits: Default::default(),
            punctuality: store.get(Shelf::Settings, "punctuality")?.unwrap_or_default(),
            write_offs: store.get(Shelf::Settings, "write-offs")?.unwrap_or_default(),
            uptime: store.get(Shelf::Settings, "uptime")?.unwrap_or_default(),
            draining: store.get(Shelf::Settings, "draining")?.unwrap_or(false),
        };
        Ok((store, stored))
    }
}

impl Shelf {
    fn name(self) -> &'static str {
        match self {
            Self::Alerts => "alerts",
            Self::Bulletins => "bulletins",
            Self::Contracts => "contracts",
            Self::Memos => "memos",
            Self::Peers => "peers",
            Self::Settings => "settings",
            Self::Notices => "notices",
            Self::Tokens => "tokens",
            Self::Watches => "watches",
        }
    }
}

impl From<rusqlite::Error> for Unusable {
    fn from(error: rusqlite::Error) -> Self {
        match is_corruption(&error)
            || matches!(error, rusqlite::Error::FromSqlConversionFailure(..))
        {
            true => Self::Damaged(error.to_string()),
            false => Self::Failed(error),
        }
    }
}

pub(crate) fn is_corruption(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// It gets its name only when complete, so a store that is empty has been damaged.
fn create(path: &Path) -> Result<(), Error> {
    Witness::beside(path).at(path)?.note(0);
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).at(path)?;
    let fill = || {
        let connection = Connection::open(draft.path())?;
        connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION};"))?;
        begin_epoch(&connection)?;
        connection.execute_batch("COMMIT")
    };
    fill().map_err(|error| Error::Store { path: path.into(), error })?;
    draft.persist(path).map(drop).at(path)
}

fn begin_epoch(connection: &Connection) -> rusqlite::Result<()> {
    put(connection, Shelf::Settings, "epoch", Some(&(unix_now().as_nanos() as u64)))
}

fn commits(connection: &Connection) -> rusqlite::Result<u64> {
    Ok(get(connection, Shelf::Settings, "commits")?.unwrap_or(0))
}

/// What it has as waiting may have run since.
fn forget_unfinished(connection: &Connection, aside: &Path) -> rusqlite::Result<()> {
    tracing::error!(
        aside = %aside.display(),
        "the store is damaged: it has lost its latest writes, so its unfinished jobs are forgotten"
    );
    connection.execute("VACUUM INTO ?", [aside.to_string_lossy()])?;
    connection.execute_batch("BEGIN; DELETE FROM jobs WHERE open")?;
    connection.execute("DELETE FROM items WHERE shelf = ?", [Shelf::Contracts.name()])?;
    begin_epoch(connection)?;
    connection.execute_batch("COMMIT")
}

fn aside(path: &Path) -> PathBuf {
    path.with_extension(format!("damaged-{}", unix_now().as_millis()))
}

pub(crate) fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = aside(path);
    for suffix in ["-wal", "-shm", ""] {
        let with_suffix = |path: &Path| {
            PathBuf::from_iter([[path.as_os_str(), suffix.as_ref()].join("".as_ref())])
        };
        if with_suffix(path).exists() {
            fs::rename(with_suffix(path), with_suffix(&aside))?;
        }
    }
    Ok(aside)
}

fn apply(transaction: &Connection, write: &Write) -> rusqlite::Result<()> {
    match write {
        Write::Event(_) => Ok(()),
        Write::Alert(alert) => put_alert(transaction, alert),
        Write::Uptime(uptime) => put(transaction, Shelf::Settings, "uptime", Some(uptime)),
        Write::Punctuality(record) => {
            put(transaction, Shelf::Settings, "punctuality", Some(record))
        }
        Write::WriteOffs(tickets) => put(transaction, Shelf::Settings, "write-offs", Some(tickets)),
        Write::Job(id, job) => put_job(transaction, *id, job.as_deref()),
        Write::Contract(id, contract) => {
            put(transaction, Shelf::Contracts, &id.to_string(), contract.as_ref())
        }
        Write::Peer(id, peer) => put(
            transaction,
            Shelf::Peers,
            &id.to_string(),
            peer.as_ref().map(|peer| (id, peer)).as_ref(),
        ),
        Write::Memo(key, memo) => put(transaction, Shelf::Memos, &key.to_string(), memo.as_ref()),
        Write::Draining(draining) => put(transaction, Shelf::Settings, "draining", Some(draining)),
    }
}

fn get<T: DeserializeOwned>(
    connection: &Connection,
    shelf: Shelf,
    key: &str,
) -> rusqlite::Result<Option<T>> {
    let mut query =
        connection.prepare_cached("SELECT body FROM items WHERE shelf = ? AND key = ?")?;
    query.query_row([shelf.name(), key], body).optional()
}

fn put_job(connection: &Connection, id: JobId, job: Option<&Job>) -> rusqlite::Result<()> {
    let Some(job) = job else {
        return connection.execute("DELETE FROM jobs WHERE id = ?", [id.to_string()]).map(drop);
    };
    let submitted = job.submitted.since(Time::ZERO).as_micros() as i64;
    let mut statement = connection.prepare_cached(
        "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET open = ?4, body = ?5",
    )?;
    statement
        .execute(params![
            id.to_string(),
            job.spec.user.0,
            submitted,
            job.is_open(),
            frame::to_cbor(job)
        ])
        .map(drop)
}

/// The oldest make way.
fn put_alert(connection: &Connection, alert: &Alert) -> rusqlite::Result<()> {
    const MOST_ALERTS: u32 = 10_000;
    put(connection, Shelf::Alerts, &alert.id(), Some(alert))?;
    let prune = "DELETE FROM items WHERE rowid IN
        (SELECT rowid FROM items WHERE shelf = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
    connection.execute(prune, params![Shelf::Alerts.name(), MOST_ALERTS]).map(drop)
}

fn put(
    connection: &Connection,
    shelf: Shelf,
    key: &str,
    value: Option<&impl Serialize>,
) -> rusqlite::Result<()> {
    let changed = match value.map(frame::to_cbor) {
        Some(body) => connection
            .prepare_cached(
                "INSERT INTO items VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET body = ?3",
            )?
            .execute(params![shelf.name(), key, body]),
        None => connection
            .prepare_cached("DELETE FROM items WHERE shelf = ? AND key = ?")?
            .execute([shelf.name(), key]),
    };
    changed.map(drop)
}

fn body<T: DeserializeOwned>(row: &Row<'_>) -> rusqlite::Result<T> {
    let unreadable =
        |error: io::Error| rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, error.into());
    frame::from_cbor(&row.get::<_, Vec<u8>>(0)?).map_err(unreadable)
}

fn lock(connection: &Mutex<Connection>) -> MutexGuard<'_, Connection> {
    connection.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_store_is_set_aside_and_its_successor_has_another_epoch() {
        let damages: [fn(&mut Vec<u8>); 3] = [
            Vec::clear,
            |bytes| bytes.truncate(bytes.len() / 2),
            |bytes| bytes[4096..8192].fill(0),
        ];
        for damage in damages {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("store.sqlite");
            let (store, first) = Store::open(&path).unwrap();
            store.put(Shelf::Settings, "draining", Some(&true)).unwrap();
            drop(store);
            let again = Store::open(&path).unwrap().1;
            assert_eq!((again.epoch, again.draining), (first.epoch, true));

            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(&path, bytes).unwrap();
            assert_ne!(Store::open(&path).unwrap().1.epoch, first.epoch);
            let names =
                fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name());
            assert!(names.into_iter().any(|name| name.to_string_lossy().contains("damaged")));
        }
    }

    #[test]
    fn a_store_of_an_earlier_version_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.sqlite");
        Connection::open(&path).unwrap().execute_batch(include_str!("version-1.sql")).unwrap();
        // The second time it is as an agent of version 2 leaves it, and the third as this one does.
        for version in [None, Some(2), None] {
            version.inspect(|it| {
                Connection::open(&path).unwrap().pragma_update(None, "user_version", it).unwrap()
            });
            let (store, stored) = Store::open(&path).unwrap();
            let state =
                |id: &str| store.job(id.parse().unwrap()).unwrap().unwrap().state().to_string();
            let states = ["jolm5vdvxlwz", "3zfh5ne6oyzc", "jrsrfqmej3sj"].map(state);
            assert!(
                states == ["succeeded", "succeeded", "queued"] && stored.draining,
                "{states:?}"
            );
        }
    }

    #[test]
    fn a_newer_store_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.sqlite");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", VERSION + 1).unwrap();
        assert!(matches!(Store::open(&path), Err(Error::Newer(_))));
    }
}

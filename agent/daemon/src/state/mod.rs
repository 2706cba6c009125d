//! The state folder: which pool a node is in, and founding, joining or leaving one.
//!
//! Each pool that a node has been in keeps a folder of its own, and none is ever deleted. So no
//! command can destroy an authority key or a result.

mod identity;
mod layout;

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use sord_trust::{NodeId, PoolId, Role, Token, Trust};

pub use self::identity::AuthorityKey;
use self::identity::replace;
pub(crate) use self::{
    identity::{Identity, Membership},
    layout::PoolFolder,
};
use crate::{Error, clock::unix_now, error::Context, random::new_key, store::Store};

/// The version of the folder's layout and of the files in it.
const FORMAT: u32 = 1;

/// A state folder, locked for as long as this lives.
#[derive(Debug)]
pub struct StateFolder {
    path: PathBuf,
    _lock: File,
}

/// What `sord join` has stored.
#[derive(Debug, Clone)]
pub struct Joined {
    pub pool: PoolId,
    pub node: NodeId,
    pub role: Role,
    /// Nothing had to change.
    pub already: bool,
}

impl StateFolder {
    /// The system service's.
    pub const SYSTEM: &str = "/var/lib/sord";

    pub fn socket(folder: &Path) -> PathBuf {
        folder.join("agent.sock")
    }

    /// The one in which a gateway keeps what it has of its parent pool.
    pub fn of_parent(folder: &Path) -> PathBuf {
        folder.join("parent")
    }

    /// Whether `folder` is some agent's, and so holds keys.
    pub fn is_at(folder: &Path) -> bool {
        folder.join("format").is_file() && folder.join("pools").is_dir()
    }

    /// Whether `path` is such a folder, or lies among the keys and jobs that one holds.
    pub fn guards(path: &Path) -> bool {
        let is_pools =
            |above: &Path| above.ends_with("pools") && above.parent().is_some_and(Self::is_at);
        Self::is_at(path) || path.ancestors().any(is_pools)
    }

    /// Creates the folder if need be. Everything that this process writes from here on is private.
    pub fn lock(path: &Path) -> Result<Self, Error> {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o066));
        fs::create_dir_all(path).at(path)?;
        let path = path.canonicalize().at(path)?;
        let lock = File::options().append(true).create(true).open(path.join("lock")).at(&path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::Locked(path)),
            locked => locked.at(&path)?,
        }
        let folder = Self { path, _lock: lock };
        folder.check_format()?;
        Ok(folder)
    }

    /// Stores an invitation, for the agent to present. `switch` allows leaving a pool that needs
    /// this node.
    pub fn join(&self, token: &Token, switch: bool) -> Result<Joined, Error> {
        let (id, role) = (token.invitation.pool, token.invitation.role);
        let pool = self.pool(id);
        let known = Identity::load(&pool.identity()).ok();
        let standing = known.as_ref().and_then(|known| match &known.membership {
            Membership::Admitted(certificate) => Some(certificate.standing()),
            _ => None,
        });
        if let Some(standing) =
            standing.filter(|standing| standing.role == role || pool.authority().exists())
        {
            self.enter(id, switch)?;
            return Ok(Joined {
                pool: id,
                node: standing.node,
                role: standing.role,
                already: true,
            });
        }
        Trust::new(id).check_token(token, unix_now().as_secs()).map_err(Error::Rejected)?;
        self.may_enter(id, switch)?;

        let usable = known.filter(|known| !matches!(known.membership, Membership::Revoked));
        let key = usable.map_or_else(new_key, |known| known.key);
        let (node, seeds) = (NodeId::of(&key), token.addresses.clone());
        self.create(&pool)?;
        Identity { key, membership: Membership::Invited(Box::new(token.clone())), seeds }
            .save(&pool.identity())?;
        self.enter(id, switch)?;
        Ok(Joined { pool: id, node, role, already: false })
    }

    /// The folder in which a gateway joins a token's pool as its parent.
    pub fn parent_for(&self, token: &Token) -> Result<Self, Error> {
        if self.pool_id()? == Some(token.invitation.pool) {
            return Err(Error::Loop);
        } else if token.invitation.role == Role::Client {
            return Err(Error::NoParent);
        }
        Self::lock(&Self::of_parent(&self.path))
    }

    /// Sets aside all that the node has in a token's pool, which a cloned machine shares with its
    /// original: its key, its jobs and its ledger. Gives where that went, if there was any.
    pub fn shed_identity(&self, token: &Token) -> Result<Option<PathBuf>, Error> {
        let pool = self.pool(token.invitation.pool);
        Trust::new(pool.id).check_token(token, unix_now().as_secs()).map_err(Error::Rejected)?;
        if !pool.path.exists() {
            return Ok(None);
        }
        let aside = pool.path.with_extension(format!("shed-{}", unix_now().as_secs()));
        fs::rename(&pool.path, &aside).at(&pool.path)?;
        Ok(Some(aside))
    }

    /// Reads the key without the lock, so that it can be backed up while the agent runs.
    pub fn export_authority(path: &Path) -> Result<AuthorityKey, Error> {
        let pool = current(path)?.ok_or(Error::NoAuthority)?;
        AuthorityKey::load(&pool.authority())?.ok_or(Error::NoAuthority)
    }

    /// Makes this node an admin of the key's pool.
    pub fn import_authority(&self, authority: &AuthorityKey, switch: bool) -> Result<(), Error> {
        self.may_enter(authority.pool(), switch)?;
        let pool = self.pool(authority.pool());
        self.create(&pool)?;
        replace(&pool.authority(), (authority.reveal() + "\n").as_bytes())?;
        let admitted = Identity::load(&pool.identity())
            .is_ok_and(|i| matches!(i.membership, Membership::Admitted(_)));
        if !admitted {
            Identity::founder(authority).save(&pool.identity())?;
        }
        self.enter(pool.id, switch)
    }

    /// The pool that the node is in. If there is none, one is founded.
    pub(crate) fn pool_or_found(&self) -> Result<(PoolFolder, Identity), Error> {
        if let Some(pool) = current(&self.path)? {
            return Identity::load(&pool.identity()).map(|identity| (pool, identity));
        }
        let authority = AuthorityKey(new_key());
        self.import_authority(&authority, false)?;
        tracing::info!(pool = %format_args!("{:.8}", authority.pool()), "founded a new pool; `sord invite` lets others in, and to be in another pool a node needs `sord join`");
        self.pool_or_found()
    }

    pub(crate) fn pool_id(&self) -> Result<Option<PoolId>, Error> {
        Ok(current(&self.path)?.map(|pool| pool.id))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether other local users may call the agent. They reach a parent pool only through the gateway.
    pub(crate) fn is_service(&self) -> bool {
        let is_parents = self
            .path
            .parent()
            .is_some_and(|own| Self::is_at(own) && Self::of_parent(own) == self.path);
        !is_parents
            && (rustix::process::geteuid().is_root() || self.path == Path::new(Self::SYSTEM))
    }

    /// Lets them reach the socket. They can list nothing, and every file is private.
    pub(crate) fn open_to_users(&self) -> io::Result<()> {
        let mode = self.path.metadata()?.permissions().mode();
        fs::set_permissions(&self.path, fs::Permissions::from_mode(mode | 0o011))?;
        fs::set_permissions(Self::socket(&self.path), fs::Permissions::from_mode(0o666))
    }

    fn check_format(&self) -> Result<(), Error> {
        let file = self.path.join("format");
        match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                replace(&file, format!("{FORMAT}\n").as_bytes())
            }
            bytes => match String::from_utf8_lossy(&bytes.at(&file)?).trim().parse::<u32>() {
                Ok(FORMAT) => Ok(()),
                Ok(newer) if newer > FORMAT => Err(Error::Newer(self.path.clone())),
                _ => Err(Error::Damaged(file)),
            },
        }
    }

    fn pool(&self, id: PoolId) -> PoolFolder {
        pool_in(&self.path, id)
    }

    fn create(&self, pool: &PoolFolder) -> Result<(), Error> {
        let folders = [(pool.attempts(), 0o711), (pool.results(), 0o700), (pool.caches(), 0o700)];
        folders.iter().try_for_each(|(path, mode)| {
            fs::DirBuilder::new().recursive(true).mode(*mode).create(path).at(path)
        })
    }

    fn enter(&self, id: PoolId, switch: bool) -> Result<(), Error> {
        self.may_enter(id, switch)?;
        replace(&self.path.join("pool"), format!("{id}\n").as_bytes())
    }

    fn may_enter(&self, id: PoolId, switch: bool) -> Result<(), Error> {
        let leaving = current(&self.path).ok().flatten().filter(|pool| pool.id != id && !switch);
        let Some(pool) = leaving.filter(|pool| pool.store().exists()) else { return Ok(()) };
        let (_, stored) = Store::open(&pool.store())?;
        let why = if pool.authority().exists() && !stored.peers.is_empty() {
            "holds the authority key, and has other members,"
        } else if !stored.jobs.is_empty() || !stored.contracts.is_empty() {
            "has unfinished jobs"
        } else {
            return Ok(());
        };
        Err(Error::Committed { pool: pool.id, why })
    }
}

fn pool_in(state: &Path, id: PoolId) -> PoolFolder {
    PoolFolder { id, path: state.join("pools").join(id.to_string()) }
}

fn current(state: &Path) -> Result<Option<PoolFolder>, Error> {
    let file = state.join("pool");
    match fs::read(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => {
            let id = String::from_utf8_lossy(&bytes.at(&file)?).trim().parse();
            id.map(|id| Some(pool_in(state, id))).map_err(|_| Error::Damaged(file))
        }
    }
}

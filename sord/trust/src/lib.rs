//! Who belongs to a pool, and how anyone can check it with no server to ask.
//!
//! A pool is named by its authority's public key. An [`Invitation`] is a key that the authority, or
//! an admin, signed with a role and an expiry. A joiner signs its own id with that key, and any
//! member countersigns the [`Application`] into a [`Certificate`]. [`Trust`] checks certificates
//! against the pool's key and the [`Revocation`]s heard so far.
//!
//! Nothing here does I/O, reads a clock or draws randomness: times and keys come in as arguments.

mod certificate;
mod decree;
mod invitation;
mod keys;
mod revocation;
mod signed;
mod trust;

pub use certificate::{Application, Certificate, Lineage, Signatory, Standing};
pub use decree::Decree;
pub use invitation::{Invitation, InvitationId, Role, Token, TokenError, UnixTime};
pub use keys::{IdError, NodeId, PoolId, PublicKey, SecretKey};
pub use revocation::{Notice, Revocation};
pub use signed::{Signed, Statement};
pub use trust::{Rejection, Trust};

//! What the pool's policy allows each user at present, as the driver has worked it out.

use std::collections::BTreeMap;

use sord_profiles::Cores;

use crate::User;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    /// The cores that a user's jobs at one keeper may have at once.
    pub cores: Option<Cores>,
    /// The users for whom that differs.
    pub cores_of: BTreeMap<User, Option<Cores>>,
    /// The users who have used up their core-hours, each with the words that tell them so.
    pub exhausted: BTreeMap<User, String>,
}

impl Limits {
    pub(crate) fn cores(&self, user: &User) -> Option<Cores> {
        self.cores_of.get(user).copied().unwrap_or(self.cores)
    }
}

//! Local users, through the system's name service.

use std::ffi::CString;

use nix::unistd::{Gid, Uid, User, getgrouplist};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Account {
    pub const NOBODY: Self = Self { uid: 65534, gid: 65534, groups: Vec::new() };

    /// A person's account. Those of root and of system services are never given out.
    pub fn of_person(name: &str) -> Option<Self> {
        const FIRST_PERSON: u32 = 1000;
        let user = User::from_name(name).ok()??;
        let groups = getgrouplist(&CString::new(name).ok()?, user.gid).ok()?;
        let groups = groups.into_iter().map(Gid::as_raw).filter(|gid| *gid >= 100).collect();
        let account = Self { uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups };
        (account.uid >= FIRST_PERSON && account.gid != 0).then_some(account)
    }
}

/// A user who has no name goes by their number.
pub fn login_name(uid: u32) -> String {
    let user = User::from_uid(Uid::from_raw(uid)).ok().flatten();
    user.map_or_else(|| format!("uid-{uid}"), |user| user.name)
}

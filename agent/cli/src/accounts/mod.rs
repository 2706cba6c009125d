//! The commands for the accounts and the policy.

pub(crate) mod audit;
pub(crate) mod policy;
mod swf;
pub(crate) mod usage;

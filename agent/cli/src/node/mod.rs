//! Commands about nodes and the pool.

pub(crate) mod access;
pub(crate) mod agent;
pub(crate) mod dashboard;
pub(crate) mod doctor;
pub(crate) mod membership;
pub(crate) mod pool;
pub(crate) mod profile;

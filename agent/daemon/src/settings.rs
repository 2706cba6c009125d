//! What an agent is told to be.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use sord_accounting::Location;
use sord_host::Offer;
use sord_profiles::NodeName;
use sord_protocol::Lending;
use sord_runner::Cluster;
use sord_trust::Token;

use crate::Retention;

#[derive(Debug, Clone)]
pub struct Settings {
    pub state: PathBuf,
    pub name: NodeName,
    pub listen: SocketAddr,
    /// Each as `host:port`.
    pub peers: Vec<String>,
    pub http: Option<SocketAddr>,
    pub offer: Offer,
    /// Used unless the node is in that pool already.
    pub invitation: Option<Token>,
    pub unconfined: bool,
    pub landlock: bool,
    /// Programs that checkpoint jobs, by the names that jobs ask for.
    pub checkpointers: BTreeMap<String, PathBuf>,
    pub retention: Retention,
    /// Whether it aggregates, if the pool's policy allows. The founder does so unasked.
    pub aggregator: bool,
    /// Where, if not in the state folder.
    pub database: Option<Location>,
    pub brokerage: Option<Brokerage>,
}

/// What an agent stands for, beside its machine.
#[derive(Debug, Clone)]
pub enum Brokerage {
    /// In its machine's place.
    Coupler(Cluster),
    Gateway(GatewaySettings),
}

#[derive(Debug, Clone)]
pub struct GatewaySettings {
    /// What the domain is called in its parent.
    pub name: NodeName,
    pub listen: SocketAddr,
    pub peers: Vec<String>,
    pub policy: PathBuf,
    pub read_policy: fn(&Path) -> Result<Lending, String>,
}

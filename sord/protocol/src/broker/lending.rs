//! A domain's policy: who may use how much of what and when, and what the parent is told.

use std::{collections::BTreeMap, ops::Range, path::PathBuf};

use sord_profiles::{Amount, Bytes, Cores, Human, NodeName, Requirement, Share, Window};

use crate::{Ask, Decline, Members, Reason, Time, User};

/// By default nothing is lent, and no job leaves.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lending {
    pub publish: Publicity,
    /// The virtual resources, by name.
    pub resources: BTreeMap<NodeName, Members>,
    /// The first that applies to a job decides.
    pub grants: Vec<Grant>,
    /// The domain's own users whose jobs may go to the parent.
    pub send_up: Users,
    /// Folders that hold the same files in the domain as in its parent.
    pub shares: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Publicity {
    Everything,
    Totals,
    /// Only the virtual resources, and nothing outside them is lent.
    #[default]
    Resources,
}

/// Names, in which a leading `*` stands for any beginning.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Users(pub Vec<String>);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grant {
    pub users: Users,
    /// If there are none, it is of all that is lent.
    pub resources: Vec<NodeName>,
    /// The most that all its users may have at once.
    pub cores: Option<Cores>,
    pub memory: Option<Bytes>,
    pub gpus: Option<u32>,
    /// If there are none, it always applies.
    pub hours: Vec<Window>,
    /// The times outside those hours, in order, as the driver has worked them out.
    pub closures: Vec<Range<Time>>,
}

impl Lending {
    /// The key by which a job requires a virtual resource.
    pub const RESOURCE: &str = "resource";

    pub fn is_veiled(&self) -> bool {
        self.publish != Publicity::Everything
    }

    /// The grant under which a job would run now.
    pub(super) fn grant(&self, now: Time, ask: &Ask) -> Result<&Grant, Decline> {
        let wanted = wanted_resource(ask);
        if let Some(name) =
            wanted.as_ref().filter(|name| !self.resources.keys().any(|it| it.as_str() == *name))
        {
            return Err(Decline::new(Reason::Requirement, format!("has no resource {name}")));
        }
        let theirs = || self.grants.iter().filter(|grant| grant.covers(ask));
        theirs().find(|grant| grant.opens(now) == now).ok_or_else(|| {
            match theirs().map(|it| it.opens(now)).min() {
                Some(opens) => Decline::new(
                    Reason::Closed,
                    format!(
                        "lends nothing to {} for another {}",
                        ask.user,
                        Human(opens.since(now))
                    ),
                ),
                None => Decline::new(
                    Reason::Limit,
                    format!(
                        "does not lend {} to {}",
                        wanted.as_deref().unwrap_or("anything"),
                        ask.user
                    ),
                ),
            }
        })
    }

    /// The nodes that a job may run on under `grant`. If there are none, it may run on any.
    pub(super) fn members(&self, grant: &Grant, ask: &Ask) -> Vec<Members> {
        let wanted = wanted_resource(ask);
        let is_given = |name: &NodeName| match &wanted {
            Some(wanted) => name.as_str() == wanted,
            None if grant.resources.is_empty() => self.publish == Publicity::Resources,
            None => grant.resources.contains(name),
        };
        self.resources.iter().filter(|(name, _)| is_given(name)).map(|(_, it)| it.clone()).collect()
    }

    /// A folder of the same name is not the same folder.
    pub(super) fn has_folders_of(&self, ask: &Ask) -> Result<(), Decline> {
        let is_common = |path| {
            self.shares.iter().any(|it| Share { path: it.clone(), writable: false }.covers(path))
        };
        match ask
            .needs
            .require
            .iter()
            .filter_map(Requirement::wanted_share)
            .find(|path| !is_common(path))
        {
            Some(path) => {
                Err(Decline::new(Reason::Requirement, format!("has no share {}", path.display())))
            }
            None => Ok(()),
        }
    }
}

impl Users {
    pub(super) fn include(&self, user: &User) -> bool {
        self.0
            .iter()
            .any(|name| name.strip_prefix('*').map_or(*name == user.0, |end| user.0.ends_with(end)))
    }
}

impl Grant {
    /// Whether it is about such a job. One that names no resource may be on any.
    pub(super) fn covers(&self, ask: &Ask) -> bool {
        let is_among = |name: String| self.resources.iter().any(|it| it.as_str() == name);
        self.users.include(&ask.user)
            && (self.resources.is_empty() || wanted_resource(ask).is_none_or(is_among))
    }

    pub(super) fn has_room(&self, needs: Amount, held: Amount) -> Result<(), Decline> {
        if let Some(most) = self.memory.filter(|_| needs.memory == Bytes::ZERO) {
            return Err(Decline::new(
                Reason::Limit,
                format!("lends {most} of memory at once, so a job has to declare --memory"),
            ));
        }
        let excess = |amount: Amount| {
            let cores = self.cores.filter(|most| amount.cores > *most).map(|most| most.counted());
            let memory = self
                .memory
                .filter(|most| amount.memory > *most)
                .map(|most| format!("{most} of memory"));
            cores
                .or(memory)
                .or(self.gpus.filter(|most| amount.gpus > *most).map(|most| format!("{most} GPUs")))
        };
        match (excess(needs), excess([needs, held].into_iter().sum())) {
            (Some(most), _) => {
                Err(Decline::new(Reason::Limit, format!("lends at most {most} at once")))
            }
            (_, Some(most)) => Err(Decline::new(
                Reason::Booked,
                format!("lends {most} at once, and has too little of that left"),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn closes(&self, now: Time) -> Option<Time> {
        self.closures.iter().map(|closure| closure.start).find(|start| *start > now)
    }

    fn opens(&self, now: Time) -> Time {
        self.closures
            .iter()
            .find(|closure| closure.contains(&now))
            .map_or(now, |closure| closure.end)
    }
}

pub(super) fn resource_in(requirement: &Requirement) -> Option<String> {
    Some(requirement.wanted_label()?.strip_prefix(Lending::RESOURCE)?.strip_prefix('=')?.into())
}

fn wanted_resource(ask: &Ask) -> Option<String> {
    ask.needs.require.iter().find_map(resource_in)
}

//! What the parent is told of a domain. Where names are hidden, no text of the domain's passes.

use sord_profiles::{Amount, Front, FrontKind};
use sord_trust::Role;

use super::{Gateway, Lending, Publicity};
use crate::{Ask, Decline, Ending, Members, Presence, Reason, Route, Sighting, Tally};

impl Lending {
    /// The domain as it is published, from a census of it.
    pub fn front(&self, census: &[Sighting]) -> Front {
        let offers = |it: &&Sighting| {
            it.role != Role::Client
                && matches!(it.presence, Presence::Present(_))
                && it.cores.get() > 0.0
        };
        let amount = |it: &Sighting| Amount { cores: it.cores, memory: it.memory, gpus: it.gpus };
        let nodes = || census.iter().filter(offers);
        let has = |members: &Members, it: &Sighting| members.include(&it.name, &it.labels);
        let is_lent = |it: &&Sighting| {
            self.publish != Publicity::Resources
                || self.resources.values().any(|members| has(members, it))
        };
        let resources = self.resources.iter().map(|(name, members)| {
            (name.clone(), nodes().filter(|it| has(members, it)).map(amount).sum())
        });
        let shown = nodes().filter(|_| !self.is_veiled()).map(|it| (it.name.clone(), amount(it)));
        Front {
            total: nodes().filter(is_lent).map(amount).sum(),
            parts: resources.chain(shown).take(Front::MOST_PARTS).collect(),
            ..Front::empty(FrontKind::Domain)
        }
    }

    /// An ending as the parent may hear of it.
    pub fn veil(&self, ending: Ending) -> Ending {
        const ASK: &str = "the domain's admin can tell why";
        /// How the reasons begin that name only the job's own program or files.
        const JOBS_OWN: [&str; 2] = ["cannot run `", "cannot write to "];
        match ending {
            _ if !self.is_veiled() => ending,
            Ending::Vanished(_) => Ending::Vanished(
                "a machine in the domain failed, and no other took the job over".into(),
            ),
            Ending::CannotStart(why) if !JOBS_OWN.iter().any(|words| why.starts_with(words)) => {
                Ending::CannotStart(ASK.into())
            }
            Ending::BadOutput(why) if names_a_path(&why) => {
                Ending::BadOutput(format!("its results could not be kept; {ASK}"))
            }
            ending => ending,
        }
    }
}

impl Gateway {
    /// One decline in place of all those in `tally`, of which the first is the most hopeful.
    pub(super) fn refusal(&self, route: Route, ask: &Ask, tally: &Tally) -> Decline {
        let reasons =
            || tally.answers.iter().filter_map(|it| Some(it.verdict.as_ref().err()?.reason));
        let reason =
            match reasons().find(|reason| !matches!(reason, Reason::Loop | Reason::Requirement)) {
                _ if ask.needs.is_probe() && reasons().any(|reason| reason == Reason::Loop) => {
                    Reason::Loop
                }
                // The gateway itself has answered.
                Some(Reason::Absent) => Reason::Busy,
                first => first.unwrap_or(Reason::Requirement),
            };
        let detail = match reason {
            _ if route == Route::Parent => format!("in the parent pool, {}", tally.reasons()),
            _ if !self.lending.is_veiled() => format!("in its domain, {}", tally.reasons()),
            Reason::Requirement => "has no machine that meets the job's requirements".into(),
            Reason::Deadline | Reason::Promises => "cannot promise the deadline".into(),
            Reason::Limit => format!("has lent {} all that it will", ask.user),
            reason if reason.may_pass() => "has no room at present".into(),
            _ => "has no machine that would take the job".into(),
        };
        Decline { earliest: tally.earliest(), ..Decline::new(reason, detail) }
    }
}

/// Such a text is about a machine. Any other is about the job's own files.
fn names_a_path(text: &str) -> bool {
    text.starts_with('/') || text.contains(" /")
}

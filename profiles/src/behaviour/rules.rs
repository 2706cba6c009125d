//! What a pool does about alerts.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{AlertKind, Pattern};

/// By default every alert is only reported.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    actions: BTreeMap<AlertKind, Action>,
    /// Oldest first.
    patterns: Vec<Pattern>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    #[default]
    Report,
    /// Until an admin lets the job go on.
    Pause,
    Kill,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RulesError {
    #[error("`{}` is not an action; the actions are report, pause and kill", .0.escape_debug())]
    Action(String),
    #[error("the pool has {} confirmed patterns, which is its limit", Rules::MOST_PATTERNS)]
    TooManyPatterns,
    #[error("a program's name has at most {} bytes", Rules::LONGEST_NAME)]
    LongName,
}

impl Rules {
    pub const MOST_PATTERNS: usize = 128;
    /// As in a file system.
    const LONGEST_NAME: usize = 255;

    pub fn action(&self, kind: AlertKind) -> Action {
        self.actions.get(&kind).copied().unwrap_or_default()
    }

    pub fn set_action(&mut self, kind: AlertKind, action: Action) {
        match action {
            Action::Report => self.actions.remove(&kind),
            _ => self.actions.insert(kind, action),
        };
    }

    pub fn patterns(&self) -> &[Pattern] {
        &self.patterns
    }

    /// Confirming a pattern twice changes nothing.
    pub fn confirm(&mut self, pattern: Pattern) -> Result<(), RulesError> {
        match &pattern {
            _ if self.patterns.contains(&pattern) => {}
            Pattern::Program(name) if name.len() > Self::LONGEST_NAME => {
                return Err(RulesError::LongName);
            }
            _ if self.patterns.len() >= Self::MOST_PATTERNS => {
                return Err(RulesError::TooManyPatterns);
            }
            _ => self.patterns.push(pattern),
        }
        Ok(())
    }

    pub fn retract(&mut self, pattern: &Pattern) {
        self.patterns.retain(|confirmed| confirmed != pattern);
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Report => "report",
            Self::Pause => "pause",
            Self::Kill => "kill",
        }
    }
}

impl FromStr for Action {
    type Err = RulesError;

    fn from_str(text: &str) -> Result<Self, RulesError> {
        let is_named = |action: &Self| action.name().eq_ignore_ascii_case(text.trim());
        let action = [Self::Report, Self::Pause, Self::Kill].into_iter().find(is_named);
        action.ok_or_else(|| RulesError::Action(text.into()))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_bounded_and_kept_once() {
        let mut rules = Rules::default();
        for port in (0..Rules::MOST_PATTERNS as u16).chain([7]) {
            rules.confirm(Pattern::Port(port)).unwrap();
        }
        assert_eq!(rules.confirm(Pattern::Port(999)), Err(RulesError::TooManyPatterns));
        rules.retract(&Pattern::Port(7));
        assert_eq!(rules.confirm(Pattern::Program("x".repeat(256))), Err(RulesError::LongName));
        assert_eq!(rules.confirm(Pattern::Port(999)), Ok(()));
    }

    #[test]
    fn names_are_read_as_people_type_them() {
        for kind in AlertKind::ALL {
            assert_eq!(kind.name().replace('_', "-").to_uppercase().parse(), Ok(kind));
        }
        assert_eq!(" Kill".parse(), Ok(Action::Kill));
        assert!("leak".parse::<AlertKind>().unwrap_err().to_string().contains("memory_leak"));
    }
}

//! Requirements on a node's facts: their syntax here, their meaning in `check`.

mod check;

use std::{cmp::Ordering, fmt, path::Path, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Bytes, JOB_FOLDER, PROGRAM_FOLDERS, SYSTEM_FOLDERS, UnitError, is_name};

/// A condition such as `memory>=16GiB` or `site=paris`.
///
/// It crosses the wire as text, and a key that a node does not know is a label that it lacks. So
/// an older node declines a newer constraint rather than dropping it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Requirement {
    key: String,
    comparison: Comparison,
    value: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RequirementError {
    #[error("`{0}` is not a requirement: write KEY=VALUE, or use !=, <, <=, > or >=")]
    Syntax(String),
    #[error("`{0}` is a name, so it takes only = or !=")]
    Unordered(String),
    #[error("`{key}` is compared as a number, and `{value}` is not one")]
    NotANumber { key: String, value: String },
    #[error(transparent)]
    Size(#[from] UnitError),
    #[error("a requirement may be at most {} bytes", Requirement::LONGEST)]
    TooLong,
}

impl Requirement {
    const LONGEST: usize = 4200;

    /// `key=value`.
    pub fn equals(key: &str, value: &str) -> Result<Self, RequirementError> {
        format!("{key}={value}").parse()
    }

    /// What a node must have for a job to find `program` there, if that can be told beforehand.
    pub fn to_run(program: &str) -> Option<Self> {
        let path = Path::new(program);
        let is_listed =
            PROGRAM_FOLDERS.iter().any(|folder| path.parent() == Some(Path::new(folder)));
        let is_seen = SYSTEM_FOLDERS.iter().chain(&[JOB_FOLDER]).any(|seen| path.starts_with(seen));
        if is_listed || !program.contains('/') {
            Self::equals("program", program).ok()
        } else if path.is_absolute() && !is_seen {
            Self::equals("share", program).ok()
        } else {
            None
        }
    }

    /// The `key=value` of a label that a node must have, under which the pool indexes that node.
    pub fn wanted_label(&self) -> Option<String> {
        (self.subject() == Subject::Label && self.comparison == Comparison::Equal)
            .then(|| self.to_string())
    }

    /// The name or id in `node=…`.
    pub fn wanted_node(&self) -> Option<&str> {
        (self.subject() == Subject::Node && self.comparison == Comparison::Equal)
            .then_some(&self.value)
    }

    /// The folder in `share=…`.
    pub fn wanted_share(&self) -> Option<&Path> {
        (self.subject() == Subject::Share && self.comparison == Comparison::Equal)
            .then(|| Path::new(&self.value))
    }

    pub fn names_a_node(&self) -> bool {
        self.subject() == Subject::Node
    }

    /// Whether it is about what a node is called or labelled, and not about what it can do.
    pub fn is_about_names(&self) -> bool {
        matches!(self.subject(), Subject::Node | Subject::Label)
    }

    fn subject(&self) -> Subject {
        Subject::of(&self.key)
    }

    fn validate(&self) -> Result<(), RequirementError> {
        use Subject::*;
        let ordered = !matches!(self.comparison, Comparison::Equal | Comparison::NotEqual);
        let numeric = || match self.value.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok(()),
            _ => Err(RequirementError::NotANumber {
                key: self.key.clone(),
                value: self.value.clone(),
            }),
        };
        match self.subject() {
            Memory | GpuMemory => Ok(self.value.parse::<Bytes>().map(drop)?),
            Cores | Marks | Gpus => numeric(),
            Label if ordered => numeric(),
            Kernel if !self.value.starts_with(|c: char| c.is_ascii_digit()) => numeric(),
            Kernel => Ok(()),
            _ if ordered => Err(RequirementError::Unordered(self.key.clone())),
            _ => Ok(()),
        }
    }
}

impl FromStr for Requirement {
    type Err = RequirementError;

    fn from_str(text: &str) -> Result<Self, RequirementError> {
        if text.len() > Self::LONGEST {
            return Err(RequirementError::TooLong);
        }
        let syntax = || RequirementError::Syntax(text.escape_debug().to_string());
        let (key, rest) = text.split_at(text.find(['=', '!', '<', '>']).ok_or_else(syntax)?);
        let (comparison, value) = Comparison::SIGNS
            .iter()
            .find_map(|(sign, comparison)| Some((*comparison, rest.strip_prefix(sign)?.trim())))
            .ok_or_else(syntax)?;
        let key = key.trim();
        let stray_sign = value.starts_with(['=', '<', '>']);
        if !is_name(key) || value.is_empty() || stray_sign || value.contains(char::is_control) {
            return Err(syntax());
        }
        let requirement = Self { key: key.to_owned(), comparison, value: value.to_owned() };
        requirement.validate()?;
        Ok(requirement)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = Comparison::SIGNS.iter().rfind(|(_, known)| *known == self.comparison);
        write!(f, "{}{}{}", self.key, sign.map_or("", |(sign, _)| sign), self.value)
    }
}

impl TryFrom<String> for Requirement {
    type Error = RequirementError;

    fn try_from(text: String) -> Result<Self, RequirementError> {
        text.parse()
    }
}

impl From<Requirement> for String {
    fn from(requirement: Requirement) -> String {
        requirement.to_string()
    }
}

pub(crate) fn is_fact(key: &str) -> bool {
    Subject::of(key) != Subject::Label
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Subject {
    Arch,
    Cores,
    CpuFeature,
    CpuModel,
    Edition,
    GpuMemory,
    GpuModel,
    Gpus,
    Kernel,
    Label,
    Library,
    Marks,
    Memory,
    Node,
    Os,
    Program,
    Share,
}

impl Subject {
    fn of(key: &str) -> Self {
        match key {
            "arch" => Self::Arch,
            "cores" => Self::Cores,
            "cpu.feature" => Self::CpuFeature,
            "cpu.model" => Self::CpuModel,
            "file.edition" => Self::Edition,
            "gpu.memory" => Self::GpuMemory,
            "gpu.model" => Self::GpuModel,
            "gpus" => Self::Gpus,
            "kernel" => Self::Kernel,
            "library" => Self::Library,
            "marks" => Self::Marks,
            "memory" => Self::Memory,
            "node" => Self::Node,
            "os" => Self::Os,
            "program" => Self::Program,
            "share" => Self::Share,
            _ => Self::Label,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// Longer signs come first, so that the first prefix to match is the right one.
    const SIGNS: [(&str, Self); 7] = [
        ("==", Self::Equal),
        ("!=", Self::NotEqual),
        ("<=", Self::AtMost),
        (">=", Self::AtLeast),
        ("<", Self::Less),
        (">", Self::Greater),
        ("=", Self::Equal),
    ];

    fn holds(self, have: Ordering) -> bool {
        match self {
            Self::Equal => have.is_eq(),
            Self::NotEqual => have.is_ne(),
            Self::Less => have.is_lt(),
            Self::AtMost => have.is_le(),
            Self::Greater => have.is_gt(),
            Self::AtLeast => have.is_ge(),
        }
    }
}

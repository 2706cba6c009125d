//! What nodes and labels are called.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// What people call a node. Unlike its id, it need not be unique.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeName(String);

/// A name or label that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    #[error("`{0}` must be 1 to 64 letters, digits, dots, dashes or underscores")]
    Name(String),
    #[error("`{0}` is not a label: write KEY=VALUE, as in site=paris")]
    NoValue(String),
    #[error("the value of label `{0}` must be 1 to 256 bytes, with no control characters")]
    Value(String),
    #[error("`{0}` is a fact that every node has, so it cannot be a label")]
    Reserved(String),
}

impl NodeName {
    /// Stands where there was no node.
    pub fn none() -> Self {
        Self("-".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for NodeName {
    type Error = LabelError;

    fn try_from(name: String) -> Result<Self, LabelError> {
        if is_name(&name) { Ok(Self(name)) } else { Err(LabelError::Name(name)) }
    }
}

impl FromStr for NodeName {
    type Err = LabelError;

    fn from_str(name: &str) -> Result<Self, LabelError> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether it is 1 to 64 letters, digits, dots, dashes or underscores.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

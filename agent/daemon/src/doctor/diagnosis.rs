use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What one of the doctor's checks found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// `identity`, `neighbours`, `reachability`, `clock`, `offer`, `confinement`, `limits`,
    /// `checkpoints`, `disk`, `store` or `ledger`; and `cluster`, or `parent` and `policy`.
    pub check: String,
    pub status: Health,
    pub detail: String,
    /// Null if all is well.
    pub remedy: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// The node works, though not as well as it could.
    Warning,
    Problem,
}

impl Diagnosis {
    pub(crate) fn ok(check: &str, detail: impl Into<String>) -> Self {
        Self { check: check.into(), status: Health::Ok, detail: detail.into(), remedy: None }
    }

    pub(crate) fn warning(
        check: &str,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { status: Health::Warning, remedy: Some(remedy.into()), ..Self::ok(check, detail) }
    }

    pub fn problem(check: &str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { status: Health::Problem, ..Self::warning(check, detail, remedy) }
    }
}

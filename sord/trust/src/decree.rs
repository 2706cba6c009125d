use serde::{Deserialize, Serialize};

use crate::{Signed, Statement, invitation::Admission};

/// Something that only the authority or an admin may say, with proof that its signer is one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(bound = "T: Statement")]
pub struct Decree<T> {
    pub statement: Signed<T>,
    pub(crate) issuer: Vec<Signed<Admission>>,
}

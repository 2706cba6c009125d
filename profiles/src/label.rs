//! Labels, which may not pass for a node's facts.

use std::str::FromStr;

use crate::{LabelError, is_name, requirement};

/// Something that an admin says of a node, such as `site=paris`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Label {
    pub key: String,
    pub value: String,
}

impl FromStr for Label {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        let (key, value) = text.split_once('=').ok_or_else(|| LabelError::NoValue(text.into()))?;
        let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
        if !is_name(&key) {
            Err(LabelError::Name(key))
        } else if requirement::is_fact(&key) {
            Err(LabelError::Reserved(key))
        } else if !(1..=256).contains(&value.len()) || value.contains(char::is_control) {
            Err(LabelError::Value(key))
        } else {
            Ok(Self { key, value })
        }
    }
}

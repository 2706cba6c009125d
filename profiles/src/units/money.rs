use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::UnitError;

/// An amount in whatever currency or credits a pool's people have agreed on. It is exact to a millionth.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Money(i64);

impl Money {
    pub const ZERO: Self = Self(0);
    const MOST: f64 = 1e6;

    pub fn millionths(self) -> i64 {
        self.0
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::ZERO
    }
}

impl TryFrom<f64> for Money {
    type Error = UnitError;

    fn try_from(amount: f64) -> Result<Self, UnitError> {
        match (0.0..=Self::MOST).contains(&amount) {
            true => Ok(Self((amount * 1e6).round() as i64)),
            false => Err(UnitError::out_of_range(amount, "from 0 to 1000000")),
        }
    }
}

impl From<Money> for f64 {
    fn from(money: Money) -> f64 {
        money.0 as f64 / 1e6
    }
}

impl FromStr for Money {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let malformed = |_| UnitError::malformed(text, "an amount with no currency, such as 12.50");
        text.trim().parse::<f64>().map_err(malformed)?.try_into()
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

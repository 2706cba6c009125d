use std::{fmt, iter::Sum, ops, str::FromStr};

use serde::{Deserialize, Serialize};

use super::UnitError;

/// A share of the processor, exact to a thousandth of a core. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Cores(u32);

impl Cores {
    pub const ZERO: Self = Self(0);
    pub const LEAST: Self = Self(1);
    pub const ONE: Self = Self(1000);

    pub const fn whole(count: u32) -> Self {
        Self(count.saturating_mul(1000))
    }

    /// The nearest share to a measured figure; anything negative is none.
    pub fn about(count: f64) -> Self {
        Self((count * 1000.0).round() as u32)
    }

    pub fn get(self) -> f64 {
        f64::from(self.0) / 1000.0
    }

    /// Such as `1 core` or `0.5 cores`.
    pub fn counted(self) -> String {
        format!("{self} {}", if self == Self::ONE { "core" } else { "cores" })
    }

    /// How many processors this share touches.
    pub fn ceil(self) -> u32 {
        self.0.div_ceil(1000)
    }
}

impl TryFrom<f64> for Cores {
    type Error = UnitError;

    fn try_from(count: f64) -> Result<Self, UnitError> {
        if (0.0..=1e6).contains(&count) {
            Ok(Self::about(count))
        } else {
            Err(UnitError::out_of_range(count, "from 0 to 1000000 cores"))
        }
    }
}

impl From<Cores> for f64 {
    fn from(cores: Cores) -> f64 {
        cores.get()
    }
}

impl FromStr for Cores {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let malformed = |_| UnitError::malformed(text, "a number of cores, such as 4 or 0.5");
        text.trim().parse::<f64>().map_err(malformed)?.try_into()
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl ops::Add for Cores {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Cores {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Cores {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::ZERO, ops::Add::add)
    }
}

/// Speed by the built-in benchmark.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Marks(pub u32);

impl Marks {
    /// One core of a 2.45 GHz AMD Zen 3.
    pub const REFERENCE: Self = Self(1000);

    pub fn from_speed(speed: f64) -> Self {
        Self((speed * f64::from(Self::REFERENCE.0)).round() as u32)
    }

    /// How many reference cores this is worth. Never zero, so that it can divide.
    pub fn speed(self) -> f64 {
        f64::from(self.0.max(1)) / f64::from(Self::REFERENCE.0)
    }
}

impl fmt::Display for Marks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An amount of computing, in seconds of one reference core.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Work(pub f64);

/// The probability that a job ends by its deadline.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Confidence(f64);

impl Confidence {
    /// What a job asks for unless it says otherwise.
    pub const DEFAULT: Self = Self(0.9);
    /// Asks for the best bid, however unsure.
    pub const ANY: Self = Self(0.0);

    /// A computed probability, with rounding error trimmed off.
    pub fn of(probability: f64) -> Self {
        Self(if probability.is_nan() { 0.0 } else { probability.clamp(0.0, 1.0) })
    }

    pub fn get(self) -> f64 {
        self.0
    }
}

impl TryFrom<f64> for Confidence {
    type Error = UnitError;

    fn try_from(probability: f64) -> Result<Self, UnitError> {
        if (0.0..=1.0).contains(&probability) {
            Ok(Self(probability))
        } else {
            Err(UnitError::out_of_range(probability, "from 0 to 1, such as 0.9"))
        }
    }
}

impl From<Confidence> for f64 {
    fn from(confidence: Confidence) -> f64 {
        confidence.0
    }
}

impl FromStr for Confidence {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let (number, scale) = match text.trim().strip_suffix('%') {
            Some(number) => (number.trim_end(), 100.0),
            None => (text.trim(), 1.0),
        };
        let malformed = |_| UnitError::malformed(text, "a confidence, such as 0.9 or 90%");
        (number.parse::<f64>().map_err(malformed)? / scale).try_into()
    }
}

/// Rounded down and never 100%: no bid is a certainty.
impl fmt::Display for Confidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", ((self.0 * 1000.0 + 1e-6).floor() / 10.0).min(99.9))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_may_be_fractions_but_not_nonsense() {
        assert_eq!("0.5".parse(), Ok(Cores(500)));
        assert_eq!(Cores(500).ceil(), 1);
        for text in ["-1", "nan", "inf", "two", ""] {
            assert!(text.parse::<Cores>().is_err(), "{text}");
        }
    }

    #[test]
    fn confidence_is_a_fraction_or_a_percentage() {
        assert_eq!("95 %".parse(), Ok(Confidence(0.95)));
        assert_eq!("0.9".parse::<Confidence>().unwrap().to_string(), "90%");
        assert!("90".parse::<Confidence>().unwrap_err().to_string().contains("from 0 to 1"));
    }
}

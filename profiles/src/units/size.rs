use std::{fmt, iter::Sum, ops, str::FromStr};

use serde::{Deserialize, Serialize};

use super::UnitError;

/// An amount of memory or disk. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const ZERO: Self = Self(0);

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }
}

/// `4G` and `4GiB` are binary, as in Slurm and Docker; `4GB` is decimal. A bare number is refused,
/// because Slurm reads it as mebibytes and most other tools as bytes.
impl FromStr for Bytes {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let malformed = || UnitError::malformed(text, "a size, such as 512MiB or 4GiB");
        let trimmed = text.trim();
        let digits = trimmed.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, unit) = trimmed.split_at(digits.unwrap_or(trimmed.len()));
        let count: f64 = number.parse().map_err(|_| malformed())?;
        let unit = unit.trim().to_ascii_lowercase();
        let factor = match unit.as_str() {
            "" if count == 0.0 => 1.0,
            "" => {
                let hint = format!("add a unit, as in {number}MiB or {number}GiB");
                return Err(UnitError::ambiguous(text, hint));
            }
            "b" => 1.0,
            _ => factor_of(&unit).ok_or_else(malformed)?,
        };
        let bytes = (count * factor).round();
        if bytes > (1u64 << 60) as f64 {
            return Err(UnitError::out_of_range(text, "at most 1024 PiB"));
        }
        Ok(Self(bytes as u64))
    }
}

fn factor_of(unit: &str) -> Option<f64> {
    let mut letters = unit.chars();
    let power = "kmgtp".find(letters.next()?)? as i32 + 1;
    match letters.as_str() {
        "" | "i" | "ib" => Some(1024f64.powi(power)),
        "b" => Some(1000f64.powi(power)),
        _ => None,
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
        let power = (self.0.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
        let count = self.0 as f64 / 1024f64.powi(power as i32);
        // Rounded down, so that an offer that is shown can also be asked for.
        write!(f, "{} {}", (count * 10.0).floor() / 10.0, UNITS[power])
    }
}

impl ops::Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Bytes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, ops::Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, bytes) in [
            ("4G", 4 << 30),
            ("4 gib", 4 << 30),
            ("4Gi", 4 << 30),
            ("4GB", 4_000_000_000),
            ("2.5G", 5 << 29),
            (" 100MiB ", 100 << 20),
            ("12B", 12),
            ("0", 0),
        ] {
            assert_eq!(text.parse(), Ok(Bytes(bytes)), "{text}");
        }
    }

    #[test]
    fn a_size_without_a_unit_gets_a_hint() {
        let error = "4096".parse::<Bytes>().unwrap_err();
        assert_eq!(error.to_string(), "`4096` is ambiguous: add a unit, as in 4096MiB or 4096GiB");
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "G", "-1G", "1,5G", "4 gigs", "1e99G", "99999999P", "4é"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_shown_rounded_down() {
        assert_eq!(Bytes::gib(16).to_string(), "16 GiB");
        assert_eq!((Bytes::gib(16) - Bytes(1)).to_string(), "15.9 GiB");
        assert_eq!(Bytes::ZERO.to_string(), "0 B");
    }
}

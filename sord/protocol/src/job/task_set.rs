//! The numbers of an array's tasks.

use std::{
    fmt,
    ops::{BitOrAssign, SubAssign},
    str::FromStr,
};

use roaring::RoaringBitmap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_bytes::ByteBuf;

/// A set of task numbers, such as `1-5000` or `0-90:10,95`. Ranges take next to no memory.
#[derive(Clone, Default, PartialEq)]
pub struct TaskSet(RoaringBitmap);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TaskSetError {
    #[error("`{0:.40}` is not a task or a range; write 7, 1-5000, 0-90:10, or several with commas")]
    Syntax(String),
    #[error("`{0:.40}` counts down; write the lower number first")]
    Backwards(String),
    #[error("a task's number is at most {}", u32::MAX)]
    TooLarge,
    #[error("an array has at most {} tasks", TaskSet::MOST)]
    TooMany,
}

impl TaskSet {
    pub const MOST: u32 = 10_000_000;

    pub fn len(&self) -> u32 {
        self.0.len().try_into().unwrap_or(u32::MAX)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, task: u32) -> bool {
        self.0.contains(task)
    }

    pub fn insert(&mut self, task: u32) {
        self.0.insert(task);
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter()
    }

    /// Those that are in both.
    #[must_use]
    pub fn among(&self, others: &Self) -> Self {
        Self(&self.0 & &others.0)
    }

    /// Takes out the lowest `count`, or all if there are no more.
    pub fn take_first(&mut self, count: u32) -> Self {
        let first = Self::from_iter(self.iter().take(count as usize));
        self.0.remove_smallest(count.into());
        first
    }

    /// Takes out those above `last`.
    pub fn take_after(&mut self, last: u32) -> Self {
        let mut later = self.clone();
        later.0.remove_range(..=last);
        *self -= &later;
        later
    }

    /// Adds `7`, `1-5000` or `0-90:10`.
    fn add(&mut self, part: &str) -> Result<(), TaskSetError> {
        let number = |text: &str| match text.trim() {
            digits if !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit()) => {
                digits.parse::<u32>().map_err(|_| TaskSetError::TooLarge)
            }
            _ => Err(TaskSetError::Syntax(part.into())),
        };
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        if step == 0 || (part.contains(':') && !range.contains('-')) {
            return Err(TaskSetError::Syntax(part.into()));
        }
        let span = last.checked_sub(first).ok_or_else(|| TaskSetError::Backwards(part.into()))?;
        if self.len().saturating_add(span / step) >= Self::MOST {
            return Err(TaskSetError::TooMany);
        }
        match step {
            1 => _ = self.0.insert_range(first..=last),
            _ => self.0.extend((first..=last).step_by(step as usize)),
        }
        Ok(())
    }
}

impl FromStr for TaskSet {
    type Err = TaskSetError;

    fn from_str(text: &str) -> Result<Self, TaskSetError> {
        let mut tasks = Self::default();
        text.split(',').try_for_each(|part| tasks.add(part.trim()))?;
        Ok(tasks)
    }
}

/// As it would be typed.
impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.iter();
        let mut runs =
            std::iter::from_fn(|| rest.next_range()).map(|it| it.into_inner()).peekable();
        let mut comma = "";
        while let Some((first, mut last)) = runs.next() {
            write!(f, "{}{first}", std::mem::replace(&mut comma, ","))?;
            if last > first {
                write!(f, "-{last}")?;
                continue;
            }
            let step = runs.peek().map_or(0, |(next, _)| next - first);
            while let Some((next, _)) = runs.next_if(|(from, to)| from == to && from - last == step)
            {
                last = next;
            }
            match last - first {
                0 => {}
                span if span == step => write!(f, ",{last}")?,
                _ => write!(f, "-{last}:{step}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromIterator<u32> for TaskSet {
    fn from_iter<I: IntoIterator<Item = u32>>(tasks: I) -> Self {
        let mut bitmap = RoaringBitmap::from_iter(tasks);
        bitmap.optimize();
        Self(bitmap)
    }
}

impl BitOrAssign<&Self> for TaskSet {
    fn bitor_assign(&mut self, others: &Self) {
        self.0 |= &others.0;
        self.0.optimize();
    }
}

impl SubAssign<&Self> for TaskSet {
    fn sub_assign(&mut self, others: &Self) {
        self.0 -= &others.0;
    }
}

/// Text in JSON, and a Roaring bitmap in CBOR.
impl Serialize for TaskSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_str(self);
        }
        let mut bytes = Vec::with_capacity(self.0.serialized_size());
        self.0.serialize_into(&mut bytes).map_err(serde::ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for TaskSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return String::deserialize(deserializer)?.parse().map_err(D::Error::custom);
        }
        let bytes = ByteBuf::deserialize(deserializer)?;
        let tasks = Self(RoaringBitmap::deserialize_from(&bytes[..]).map_err(D::Error::custom)?);
        if tasks.len() > Self::MOST {
            Err(D::Error::custom(TaskSetError::TooMany))
        } else {
            Ok(tasks)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn what_is_typed_is_taken_and_told_back_in_its_shortest_form() {
        let cases = [
            ("1-1000000", "1-1000000", 1_000_000),
            (" 0 - 90 : 10 , 95", "0-90:10,95", 11),
            ("3,1,2,2,007", "1-3,7", 4),
            ("4294967295", "4294967295", 1),
        ];
        for (typed, told, count) in cases {
            let tasks: TaskSet = typed.parse().unwrap();
            assert_eq!((&*tasks.to_string(), tasks.len()), (told, count));
        }
    }

    #[test]
    fn what_is_unclear_is_refused_with_its_cause() {
        let refusal = |text: &str| text.parse::<TaskSet>().unwrap_err();
        for text in ["", "1,", "-3", "1-", "1..5", "1-9:0", "1:9", "1-9%2", "+1", "1e3"] {
            assert!(matches!(refusal(text), TaskSetError::Syntax(_)), "{text}");
        }
        assert_eq!(refusal("9-1"), TaskSetError::Backwards("9-1".into()));
        assert_eq!(refusal("1-4294967296"), TaskSetError::TooLarge);
        assert_eq!(refusal("0-10000000"), TaskSetError::TooMany);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_set_survives_being_told_and_being_split(
            numbers in prop::collection::vec(0..60_u32, 1..40),
            at in 0..60_u32,
        ) {
            let whole = TaskSet::from_iter(numbers);
            prop_assert_eq!(&whole.to_string().parse::<TaskSet>()?, &whole);
            let (mut middle, mut joined) = (whole.clone(), TaskSet::default());
            let parts = [middle.take_after(at), middle.take_first(at / 8), middle];
            parts.iter().for_each(|part| joined |= part);
            prop_assert_eq!(parts.iter().map(TaskSet::len).sum::<u32>(), whole.len());
            prop_assert_eq!(joined, whole);
        }
    }
}

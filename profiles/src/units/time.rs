use std::{fmt, time::Duration};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, ToSpan, ZonedDateTime, civil};

use super::UnitError;

const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// A time of day that passed less than this long ago may be a slip as easily as tomorrow's.
const JUST_PASSED: SignedDuration = SignedDuration::from_hours(6);

/// Reads `90s`, `1.5h`, `1h 30m`, `7d` or `01:30:00`.
///
/// `90` and `1:30` are refused, because Slurm and other tools disagree on what they mean.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let trimmed = text.trim();
    if let Ok(number) = trimmed.parse::<f64>() {
        if number == 0.0 {
            return Ok(Duration::ZERO);
        }
        if number.is_finite() && number > 0.0 {
            return Err(UnitError::ambiguous(text, format!("write {number}s or {number}m")));
        }
    }
    if let Some((high, low)) = two_numbers(trimmed) {
        let hint = format!("write {high}h{low}m or {high}m{low}s");
        return Err(UnitError::ambiguous(text, hint));
    }
    let span =
        || trimmed.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let signed = in_one_unit(trimmed)
        .or_else(span)
        .ok_or_else(|| UnitError::malformed(text, "a duration, such as 90s, 1h30m or 7d"))?;
    Duration::try_from(signed)
        .ok()
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| UnitError::out_of_range(text, "from 0 to 10 years"))
}

/// Any number that a program might print, such as `0.30000000000000004s`, and also `1.5d`.
fn in_one_unit(text: &str) -> Option<SignedDuration> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86_400.0)];
    let seconds = |(unit, seconds)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * seconds);
    SignedDuration::try_from_secs_f64(units.into_iter().find_map(seconds)?).ok()
}

/// Reads a duration, `17:00`, `tomorrow 17:00`, `2030-05-01 17:00` or an RFC 3339 time, and gives
/// how long after `now` that is.
pub fn parse_deadline(text: &str, now: &ZonedDateTime) -> Result<Duration, UnitError> {
    let left = match moment(text.trim(), now)? {
        Some(moment) => Duration::try_from(now.timestamp().duration_until(moment)).ok(),
        None => Some(parse_duration(text).map_err(|error| match error {
            UnitError::Malformed { .. } => {
                UnitError::malformed(text, "a time, such as 10m, 17:00 or 2030-05-01T17:00Z")
            }
            other => other,
        })?),
    };
    left.filter(|left| !left.is_zero() && *left <= LONGEST)
        .ok_or_else(|| UnitError::out_of_range(text, "in the future, by at most 10 years"))
}

/// The moment that `text` names, or `None` if it is not written as one.
fn moment(text: &str, now: &ZonedDateTime) -> Result<Option<Timestamp>, UnitError> {
    let local = |time: civil::DateTime| {
        let zoned = time.to_zoned_datetime(now.time_zone().clone());
        zoned.map(|zoned| zoned.timestamp()).map_err(|_| UnitError::malformed(text, "a real time"))
    };
    let tomorrow = now.date().saturating_add(1.day());

    if let Ok(moment) = text.parse::<Timestamp>() {
        return Ok(Some(moment));
    }
    if let Some(time) = text.strip_prefix("tomorrow").and_then(|rest| clock(rest.trim())) {
        return local(tomorrow.to_datetime(time)).map(Some);
    }
    if let Some(time) = clock(text) {
        if text.len() < "00:00".len() {
            let (hour, minute) = (time.hour(), time.minute());
            let hint = format!("write 0{text} for the time of day, or {hour}h{minute}m from now");
            return Err(UnitError::ambiguous(text, hint));
        }
        let today = local(now.date().to_datetime(time))?;
        return match now.timestamp().duration_since(today) {
            ago if ago.is_negative() => Ok(Some(today)),
            ago if ago >= JUST_PASSED => local(tomorrow.to_datetime(time)).map(Some),
            _ => {
                let hint = format!("it has just passed; write 'tomorrow {text}' if you mean that");
                Err(UnitError::ambiguous(text, hint))
            }
        };
    }
    if let (8, Ok(time)) = (text.len(), text.parse::<civil::Time>()) {
        let (hour, minute) = (time.hour(), time.minute());
        let hint = format!("write {text:.5} for the time of day, or {hour}h{minute}m from now");
        return Err(UnitError::ambiguous(text, hint));
    }
    match text.parse::<civil::DateTime>() {
        Ok(time) if text.contains(':') => local(time).map(Some),
        Ok(_) => Err(UnitError::ambiguous(text, format!("add the time, as in '{text} 17:00'"))),
        Err(_) => Ok(None),
    }
}

fn clock(text: &str) -> Option<civil::Time> {
    let (hour, minute) = two_numbers(text)?;
    civil::Time::new(hour.try_into().ok()?, minute.try_into().ok()?, 0, 0).ok()
}

fn two_numbers(text: &str) -> Option<(u32, u32)> {
    let (high, low) = text.split_once(':')?;
    Some((high.parse().ok()?, low.parse().ok()?))
}

/// Shows a duration in at most two units, in a form that [`parse_duration`] reads.
#[derive(Debug, Clone, Copy)]
pub struct Human(pub Duration);

impl Human {
    pub fn seconds(seconds: f64) -> Self {
        Self(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(LONGEST))
    }
}

impl fmt::Display for Human {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = self.0.as_secs_f64();
        let seconds = exact.round() as u64;
        let (high, high_unit, low, low_unit) = match seconds {
            _ if exact < 0.9995 => return write!(f, "{:.0}ms", exact * 1000.0),
            ..60 => return write!(f, "{}s", (exact * 10.0).round() / 10.0),
            60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
            3600..86400 => (seconds / 3600, 'h', seconds % 3600 / 60, 'm'),
            _ => (seconds / 86400, 'd', seconds % 86400 / 3600, 'h'),
        };
        match low {
            0 => write!(f, "{high}{high_unit}"),
            _ => write!(f, "{high}{high_unit}{low}{low_unit}"),
        }
    }
}

/// A time limit as Slurm writes one. It is rounded up, and zero stands for no limit.
pub fn slurm_minutes(text: &str) -> Option<u64> {
    if ["infinite", "unlimited", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Some(0);
    }
    let number = |part: &str| part.parse::<u32>().ok().map(u64::from);
    let (days, clock) =
        text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let (hours, minutes, seconds) =
        match (days, &*clock.split(':').map(number).collect::<Option<Vec<_>>>()?) {
            (None, &[minutes]) => (0, minutes, 0),
            (None, &[minutes, seconds]) => (0, minutes, seconds),
            (Some(_), &[hours]) => (hours, 0, 0),
            (Some(_), &[hours, minutes]) => (hours, minutes, 0),
            (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
            _ => return None,
        };
    Some((days.map_or(Some(0), number)? * 24 + hours) * 60 + minutes + seconds.div_ceil(60))
}

#[cfg(test)]
mod tests {
    use jiff::tz::{Offset, TimeZone};

    use super::*;

    fn at_six_in_the_evening(text: &str) -> Result<u64, String> {
        let zone = TimeZone::fixed(Offset::constant(2));
        let now = civil::date(2030, 5, 1).at(18, 0, 0, 0).to_zoned_datetime(zone).unwrap();
        parse_deadline(text, &now).map(|left| left.as_secs()).map_err(|error| error.to_string())
    }

    #[test]
    fn clear_durations_are_taken() {
        for (text, seconds) in [
            ("90s", 90),
            ("1h 30m", 5400),
            ("1.5h", 5400),
            ("01:30:00", 5400),
            ("1.5d", 129_600),
            ("2.0000000000000004s", 2),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn ambiguous_durations_get_both_readings() {
        let message = |text| parse_duration(text).unwrap_err().to_string();
        assert_eq!(message("90"), "`90` is ambiguous: write 90s or 90m");
        assert_eq!(message("1:30"), "`1:30` is ambiguous: write 1h30m or 1m30s");
        assert!(message("-5s").contains("out of range"));
    }

    #[test]
    fn deadlines_are_durations_or_moments() {
        for (text, hours) in [
            ("2h", 2),
            ("19:00", 1),
            ("08:00", 14),
            ("tomorrow 17:00", 23),
            ("2030-05-02 18:00", 24),
            ("2030-05-01T18:00:00Z", 2),
        ] {
            assert_eq!(at_six_in_the_evening(text), Ok(hours * 3600), "{text}");
        }
    }

    #[test]
    fn doubtful_deadlines_get_a_hint() {
        for (text, hint) in [
            ("17:00", "'tomorrow 17:00'"),
            ("1:30", "01:30"),
            ("19:00:00", "write 19:00 for the time of day, or 19h0m"),
            ("2030-05-03", "add the time"),
            ("2020-01-01T00:00:00Z", "in the future"),
            ("soon", "not a time"),
        ] {
            let message = at_six_in_the_evening(text).unwrap_err();
            assert!(message.contains(hint), "{text}: {message}");
        }
    }
}

//! The integrity monitor's change detector on a recorded series, row by row.

use std::fmt;

use serde::Serialize;
use sord_integrity::{Change, Detector};

/// Cells that stand for a value that was not recorded.
const GAPS: [&str; 6] = ["", "na", "n/a", "null", "none", "-"];

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Alert {
    /// As its row has it.
    pub timestamp: String,
    pub value: f64,
    /// What was seen, and what was expected.
    pub detail: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SeriesError {
    #[error("it has no rows with both a timestamp and a value")]
    Empty,
    #[error("line {0}: a row needs a timestamp and a value, separated by a comma")]
    NoValue(usize),
    #[error("line {line}: the value `{:.40}` is not a number", .text.escape_debug().to_string())]
    NotANumber { line: usize, text: String },
    #[error("line {0}: its timestamp has no digit; remove the row if it is a title or a total")]
    NoTimestamp(usize),
    #[error("line {0}: a quotation mark is never closed")]
    OpenQuote(usize),
}

/// How a file's rows are laid out, as its first shows.
struct Layout {
    separator: char,
    timestamp: usize,
    value: usize,
    has_header: bool,
}

/// One alert for each episode in a CSV file. None depends on a later row.
pub fn alerts(csv: &[u8]) -> Result<Vec<Alert>, SeriesError> {
    let (text, ..) = encoding_rs::UTF_8.decode(csv);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_row = |(_, line): &(usize, &str)| {
        !line.starts_with('#') && line.contains(|letter: char| !" \t,;".contains(letter))
    };
    let mut lines = (1..).zip(text.lines()).filter(is_row).peekable();
    let &(number, first) = lines.peek().ok_or(SeriesError::Empty)?;
    let layout = Layout::of(number, first)?;

    let (mut detector, mut alerts, mut has_values) = (Detector::default(), Vec::new(), false);
    for (number, line) in lines.skip(layout.has_header.into()) {
        let (timestamp, value) = layout.read(number, line)?;
        has_values |= value.is_finite();
        if let Some(change) = detector.observe(value).filter(|change| change.is_onset) {
            alerts.push(Alert { timestamp, value, detail: describe(change) });
        }
    }
    if has_values { Ok(alerts) } else { Err(SeriesError::Empty) }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.timestamp.replace(char::is_control, " "), self.detail)
    }
}

impl Layout {
    fn of(number: usize, first: &str) -> Result<Self, SeriesError> {
        // Where the decimal mark is a comma, cells are separated by something else.
        let separator = ['\t', ';'].into_iter().find(|it| first.contains(*it)).unwrap_or(',');
        let names = cells(number, first, separator)?;
        let column = |name: &str| names.iter().position(|cell| cell.eq_ignore_ascii_case(name));
        let value = column("value").unwrap_or(1);
        let timestamp = column("timestamp").unwrap_or(usize::from(value == 0));
        let cell = names.get(value).ok_or(SeriesError::NoValue(number))?;
        Ok(Self { separator, timestamp, value, has_header: parse(cell, separator).is_none() })
    }

    fn read(&self, number: usize, line: &str) -> Result<(String, f64), SeriesError> {
        let cells = cells(number, line, self.separator)?;
        let cell = |column: usize| cells.get(column).ok_or(SeriesError::NoValue(number));
        let text = cell(self.value)?;
        let malformed = || SeriesError::NotANumber { line: number, text: text.clone() };
        let value = parse(text, self.separator).ok_or_else(malformed)?;
        let timestamp = cell(self.timestamp)?;
        if value.is_finite() && !timestamp.contains(char::is_numeric) {
            return Err(SeriesError::NoTimestamp(number));
        }
        Ok((timestamp.clone(), value))
    }
}

fn cells(number: usize, line: &str, separator: char) -> Result<Vec<String>, SeriesError> {
    let mut is_quoted = false;
    let ends_a_cell = |letter: char| {
        is_quoted ^= letter == '"';
        letter == separator && !is_quoted
    };
    let cells = line.split(ends_a_cell).map(|cell| cell.replace('"', "").trim().into()).collect();
    if is_quoted { Err(SeriesError::OpenQuote(number)) } else { Ok(cells) }
}

/// A gap is NaN, which the detector skips.
fn parse(cell: &str, separator: char) -> Option<f64> {
    if GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(cell)) {
        return Some(f64::NAN);
    }
    let number = cell.trim_end_matches('%').trim_end();
    if separator == ',' { number.parse().ok() } else { number.replace(',', ".").parse().ok() }
}

fn describe(change: Change) -> String {
    let [seen, nearest, lowest, highest] =
        [change.seen, change.nearest, change.lowest, change.highest].map(four_digits);
    let what = match change.span {
        1 => format!("the value is {seen}"),
        span => format!("the average over {span} rows is {seen}"),
    };
    match (lowest..=highest).contains(&seen) {
        true => format!("{what}; expected a level that it has had before, such as {nearest}"),
        false => format!("{what}; expected {lowest} to {highest}"),
    }
}

fn four_digits(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// A hundred rows with one spike.
    fn series(row: impl Fn(u32, &str) -> String) -> String {
        (0..100).map(|at| row(at, if at == 70 { "9.5" } else { "1.5" })).collect()
    }

    fn csv(values: &[f64]) -> Vec<u8> {
        let rows = values.iter().enumerate().map(|(row, value)| format!("{row},{value}\n"));
        rows.collect::<String>().into()
    }

    #[test]
    fn a_series_is_read_however_it_was_saved() {
        let plain = series(|at, value| format!("t{at},{value}\n"));
        let quoted = series(|at, value| format!("\"a, b\", {value} ,\"t{at}\"\r\n"));
        let european = series(|at, value| format!("t{at};{}%\r", value.replace('.', ",")));
        let tabbed = format!("\u{feff}time\tload\n{}", plain.replace(',', "\t"));
        let files: [Vec<u8>; 5] = [
            plain.clone().into(),
            format!("# by hand\ntimestamp,value\n\nt,\nt,NaN\n{plain},\n").into(),
            format!("\u{feff}host,Value,Timestamp\r\n{quoted}").into(),
            european.into(),
            tabbed.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for file in files {
            let lines: Vec<_> = alerts(&file).unwrap().iter().map(Alert::to_string).collect();
            assert_eq!(lines, ["t70 the value is 9.5; expected 1.5 to 1.5"]);
        }
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for (file, message) in [
            ("t,v\n\n1,2\n2,high\n", "line 4: the value `high` is not a number"),
            ("t,v\n1\n", "line 2: a row needs"),
            ("t,v\n\"1,2\n", "line 2: a quotation mark"),
            ("t,v\n1,2\nTotal,2\n", "line 3: its timestamp has no digit"),
            ("\n", "it has no rows"),
            ("t,v\n1,\n2,\n", "it has no rows"),
        ] {
            let error = alerts(file.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(100)
        })]

        #[test]
        fn later_rows_change_no_earlier_alert(
            mut past in vec(0.0..100.0, 30..300),
            future in vec(any::<f64>(), 1..100),
        ) {
            past.push(1000.0);
            let earlier = alerts(&csv(&past)).unwrap();
            let mut all = alerts(&csv(&[&past[..], &future].concat())).unwrap();
            all.retain(|alert| alert.timestamp.parse::<usize>().unwrap() < past.len());
            prop_assert!(!earlier.is_empty());
            prop_assert_eq!(all, earlier);
        }

        #[test]
        fn any_bytes_give_alerts_or_an_error_of_one_line(
            bytes in vec(prop::sample::select(b"019.,;e-\"\t\r\n #x\xff\xfe".to_vec()), 0..200),
        ) {
            let lines = match alerts(&bytes) {
                Ok(alerts) => alerts.iter().map(Alert::to_string).collect(),
                Err(error) => vec![error.to_string()],
            };
            prop_assert!(lines.iter().all(|line| !line.contains(char::is_control)));
        }
    }
}

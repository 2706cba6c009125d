//! Job logs in the Standard Workload Format: one job a line, in 18 fields, with -1 for unknown.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use flate2::read::MultiGzDecoder;
use sord_profiles::{AppId, Bytes, Cores, Hint, Key, Signature, Traits};

const FIELDS: [&str; 18] = [
    "job number",
    "submit time",
    "wait time",
    "run time",
    "processors",
    "CPU time",
    "memory",
    "requested processors",
    "requested time",
    "requested memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding job",
    "think time",
];
const LONGEST_LINE: usize = 64 << 10;
const MOST_JOBS: usize = 20_000_000;
/// Three centuries in seconds, and more than any count in a log.
const LARGEST_TIME: f64 = 1e10;

/// One job of a log. Times are in seconds.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// As it was written.
    pub number: Box<str>,
    pub submitted: f64,
    pub request: Request,
    pub wait: f64,
    /// Absent for a job that never ran.
    pub runtime: Option<f64>,
}

/// All that is known of a job when it is submitted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Request {
    pub user: i64,
    pub executable: Option<i64>,
    pub processors: u32,
    pub time: Option<f64>,
    /// Its requested memory, group, queue and partition.
    pub settings: [i64; 4],
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Open(io::Error),
    #[error("line {line}: {fault}")]
    Damaged { line: usize, fault: Fault },
    #[error("it holds no jobs")]
    Empty,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("has {0} fields, and a job in the Standard Workload Format has 18")]
    Fields(usize),
    #[error("the {field} is `{}`, which is not a number", text.escape_debug())]
    NotANumber { field: &'static str, text: String },
    #[error("the {0} is over the limit of {LARGEST_TIME} seconds")]
    TooLarge(&'static str),
    #[error("is longer than the limit of {LONGEST_LINE} bytes")]
    TooLong,
    #[error("is past the limit of {MOST_JOBS} jobs")]
    TooMany,
}

impl Request {
    /// A log has no arguments, so the settings stand for them. The requested time is a limit.
    pub fn signature(&self) -> Signature {
        let application = self.executable.map(|number| AppId(Key(number as u64)));
        let arguments = Key::of([self.settings.map(i64::to_le_bytes).as_flattened()]);
        let traits = Traits {
            application,
            lineage: application.map_or(Key(u64::MAX), |application| application.0),
            shape: arguments,
            arguments,
            numbers: [0.0; Traits::NUMBERS],
            input: Bytes::ZERO,
            cores: Cores::whole(self.processors),
            hint: self.time.map(|seconds| Hint::Limit(seconds.max(0.001) as f32)),
        };
        Signature { name: Default::default(), traits }
    }
}

/// Reads a log, through gzip if its name ends in `.gz`.
pub fn open(path: &Path) -> Result<Vec<Entry>, LogError> {
    let file = File::open(path).map_err(LogError::Open)?;
    match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        true => read(BufReader::new(MultiGzDecoder::new(file))),
        false => read(BufReader::new(file)),
    }
}

/// The jobs of a log, in the order in which they were submitted.
pub fn read(mut log: impl BufRead) -> Result<Vec<Entry>, LogError> {
    let (mut entries, mut bytes) = (Vec::new(), Vec::new());
    for line in 1.. {
        let damaged = |fault| LogError::Damaged { line, fault };
        bytes.clear();
        let mut limited = log.by_ref().take(LONGEST_LINE as u64 + 1);
        match limited.read_until(b'\n', &mut bytes).map_err(|error| damaged(error.into()))? {
            0 => break,
            length if length > LONGEST_LINE => return Err(damaged(Fault::TooLong)),
            _ if entries.len() > MOST_JOBS => return Err(damaged(Fault::TooMany)),
            _ => entries.extend(parse(&String::from_utf8_lossy(&bytes)).map_err(damaged)?),
        }
    }
    entries.sort_by(|a: &Entry, b| a.submitted.total_cmp(&b.submitted));
    if entries.is_empty() { Err(LogError::Empty) } else { Ok(entries) }
}

/// Gives nothing for a comment or a blank line.
fn parse(line: &str) -> Result<Option<Entry>, Fault> {
    let data = line.trim_start_matches('\u{feff}').split(';').next().unwrap_or_default();
    let words: Vec<&str> = data.split_whitespace().collect();
    match words.len() {
        0 => return Ok(None),
        count if count < FIELDS.len() => return Err(Fault::Fields(count)),
        // Some tools add columns of their own, but a second job is a lost line break.
        count if count >= 2 * FIELDS.len() - 1 => return Err(Fault::Fields(count)),
        _ => {}
    }
    let mut numbers = [0.0; FIELDS.len()];
    for ((number, word), field) in numbers.iter_mut().zip(&words).zip(FIELDS) {
        let parsed = word.parse().ok().filter(|number: &f64| number.is_finite());
        *number = parsed.ok_or_else(|| Fault::NotANumber { field, text: format!("{word:.40}") })?;
    }
    if let Some(time) = [1, 2, 3, 8].into_iter().find(|time| numbers[*time] > LARGEST_TIME) {
        return Err(Fault::TooLarge(FIELDS[time]));
    }
    let known = |field: usize| Some(numbers[field]).filter(|number| *number > 0.0);
    let request = Request {
        user: numbers[11] as i64,
        executable: (numbers[13] >= 0.0).then_some(numbers[13] as i64),
        processors: known(7).or(known(4)).map_or(1, |count| count.ceil() as u32),
        time: known(8),
        settings: [9, 12, 14, 15].map(|field| numbers[field] as i64),
    };
    Ok(Some(Entry {
        number: words[0].into(),
        submitted: known(1).unwrap_or(0.0),
        request,
        wait: known(2).unwrap_or(0.0),
        runtime: known(3),
    }))
}

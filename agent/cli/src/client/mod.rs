//! Calls to the agent's API.

mod socket;

use std::{
    io::{self, Read},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};
use sord_daemon::{StateFolder, schema::Problem};
use ureq::{
    AsSendBody,
    http::{Method, Request},
};

pub(crate) type Result<T> = std::result::Result<T, CallError>;

#[derive(Debug, Clone)]
pub(crate) struct Client {
    http: ureq::Agent,
    state: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(
        "no agent is running on {}; start one with `sord agent`, or name its folder with --state",
        .0.display()
    )]
    NoAgent(PathBuf),
    #[error("the agent on {} is another user's; only a system service is open to all", .0.display())]
    NotOurs(PathBuf),
    #[error("the connection to the agent broke: {0}")]
    Broken(io::Error),
    #[error("{}", problem.error)]
    Refused { status: u16, problem: Box<Problem> },
    #[error("the agent's answer is not understood; is it the same version of sord? ({0})")]
    Garbled(serde_json::Error),
}

impl Client {
    /// Long enough for an agent to be upgraded and started again.
    pub(crate) const RESTART: Duration = Duration::from_secs(300);

    pub(crate) fn new(state: PathBuf) -> Self {
        Self::with_buffers(state, 8 << 10)
    }

    /// One for files and logs. Large buffers would slow a short command down.
    pub(crate) fn for_bulk(&self) -> Self {
        Self::with_buffers(self.state.clone(), sord_runner::bundle::BUFFER)
    }

    fn with_buffers(state: PathBuf, size: usize) -> Self {
        Self { http: socket::client(StateFolder::socket(&state), size), state }
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        document(self.open(Method::GET, path, ())?)
    }

    pub(crate) fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(Method::POST, path, body)
    }

    /// A POST with no body. Its length is stated, so nothing is left to write once the agent answers.
    pub(crate) fn trigger(&self, path: &str) -> Result<impl Read + 'static> {
        self.open(Method::POST, path, "")
    }

    pub(crate) fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        document(self.open(method, path, serde_json::to_vec(body).map_err(CallError::Garbled)?)?)
    }

    /// Makes a request beneath `/v1/`, and gives the body of a successful answer.
    pub(crate) fn open(
        &self,
        method: Method,
        path: &str,
        body: impl AsSendBody,
    ) -> Result<impl Read + 'static> {
        let request = Request::builder().method(method).uri(format!("http://sord/v1/{path}"));
        let response = (request.body(body).map_err(ureq::Error::from))
            .and_then(|request| self.http.run(request))
            .map_err(|error| self.explain(error.into_io()))?;
        let status = response.status();
        let body = response.into_body().into_reader();
        match status.is_success() {
            true => Ok(body),
            false => Err(CallError::Refused { status: status.as_u16(), problem: document(body)? }),
        }
    }

    fn explain(&self, error: io::Error) -> CallError {
        use io::ErrorKind::{ConnectionRefused, NotADirectory, NotFound, PermissionDenied};
        match error.kind() {
            NotFound | NotADirectory | ConnectionRefused => CallError::NoAgent(self.state.clone()),
            PermissionDenied => CallError::NotOurs(self.state.clone()),
            _ => CallError::Broken(error),
        }
    }
}

impl CallError {
    fn may_pass(&self) -> bool {
        matches!(self, Self::NoAgent(_) | Self::Broken(_) | Self::Refused { status: 503, .. })
    }
}

/// Repeats a call, which must be safe to repeat, while the agent is away or starting.
pub(crate) fn persist<T>(patience: Duration, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    const PAUSE: Duration = Duration::from_millis(50);
    let mut failing_since = None;
    loop {
        let started = Instant::now();
        let error = match call() {
            Err(error) if error.may_pass() => error,
            result => return result,
        };
        // A long call that broke shows that the agent was there meanwhile.
        if matches!(error, CallError::Broken(_)) && started.elapsed() > 20 * PAUSE {
            failing_since = None;
        }
        if failing_since.get_or_insert_with(Instant::now).elapsed() >= patience {
            return Err(error);
        }
        thread::sleep(PAUSE);
    }
}

/// A user's text as one part of a path or query.
pub(crate) fn escaped(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub(crate) fn document<T: DeserializeOwned>(mut body: impl Read) -> Result<T> {
    let mut bytes = Vec::new();
    body.read_to_end(&mut bytes).map_err(CallError::Broken)?;
    serde_json::from_slice(&bytes).map_err(CallError::Garbled)
}

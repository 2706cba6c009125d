//! Errors as responses, and extractors that give them.

use std::{error::Error, fmt::Display, io};

use axum::{
    Json,
    extract::{FromRequest, FromRequestParts, Path, Query, Request, rejection::JsonRejection},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde::de::DeserializeOwned;
use sord_protocol::{Refusal, Reply};
use sord_runner::FileError;

use super::schema::{Bids, Offers, Problem};
use crate::blocking::blocking;

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct Failure(StatusCode, Box<Problem>);

impl Failure {
    pub(super) fn new(status: StatusCode, error: impl Display) -> Self {
        Self(status, Box::new(Problem { error: error.to_string(), ..Problem::default() }))
    }

    /// Whether it says that no node would take a job.
    pub(super) fn is_for_want_of_a_bid(&self) -> bool {
        self.1.answers.is_some()
    }

    /// Says which of a workflow's tasks it is about.
    pub(super) fn in_task(mut self, name: &str) -> Self {
        self.1.error = format!("task `{:.200}`: {}", name.escape_debug().to_string(), self.1.error);
        self
    }

    pub(super) fn with(mut self, offers: Offers) -> Self {
        self.1.offers = Some(Offers { declined: Vec::new(), ..offers });
        self
    }

    pub(super) fn invalid(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(super) fn forbidden(error: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub(super) fn not_found(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub(super) fn conflict(error: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, error)
    }

    pub(super) fn unanswered(node: impl Display, error: io::Error) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format_args!("{node} does not answer: {error}"))
    }

    pub(super) fn cleared() -> Self {
        Self::new(StatusCode::GONE, "the job's result was collected, and has since been cleared")
    }

    pub(super) fn internal(error: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

/// Any reply but the one that was hoped for.
impl From<Reply> for Failure {
    fn from(reply: Reply) -> Self {
        let Reply::Refused(refusal) = reply else {
            return Self::internal("the node answered another question");
        };
        let error = refusal.to_string();
        let (status, answers) = match refusal {
            Refusal::Invalid(_) => (StatusCode::BAD_REQUEST, None),
            Refusal::NoBid(tally) => (StatusCode::CONFLICT, Some(Bids::from(tally))),
            Refusal::Cannot(_) | Refusal::Cores { .. } | Refusal::Cloned => {
                (StatusCode::CONFLICT, None)
            }
            Refusal::Store(_) => (StatusCode::INSUFFICIENT_STORAGE, None),
            Refusal::TooManyJobs(_) => (StatusCode::TOO_MANY_REQUESTS, None),
        };
        Self(status, Box::new(Problem { error, answers, offers: None }))
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Disk { error, .. } => error.into(),
            error => Self::invalid(error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => {
                Self::new(StatusCode::INSUFFICIENT_STORAGE, "the agent's disk is full")
            }
            _ => Self::internal(error),
        }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::internal(format_args!("the store failed: {error}"))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        (self.0, challenge, Json(self.1)).into_response()
    }
}

/// A JSON body, whatever its declared type: no cookie authorises anything, so that protects nothing.
pub(super) struct Document<T>(pub(super) T);

impl<T: DeserializeOwned + Send + 'static, S: Send + Sync> FromRequest<S> for Document<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = axum::body::Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|error| Failure::new(error.status(), error.body_text()))?;
        let is_small = bytes.len() < 64 << 10;
        let cause = |it: JsonRejection| {
            Failure::invalid(it.source().map_or(it.body_text(), ToString::to_string))
        };
        let parse = move || Json::from_bytes(&bytes).map_err(cause);
        Ok(Self(if is_small { parse() } else { blocking(parse).await }?.0))
    }
}

macro_rules! with_json_errors {
    ($($ours:ident: $theirs:ident),*) => {$(
        pub(super) struct $ours<T>(pub(super) T);

        impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for $ours<T> {
            type Rejection = Failure;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
                let parsed = $theirs::from_request_parts(parts, state).await;
                parsed.map(|parsed| Self(parsed.0)).map_err(|error| Failure::invalid(error.body_text()))
            }
        }
    )*};
}

with_json_errors!(InPath: Path, InQuery: Query);

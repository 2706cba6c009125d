//! Who is calling: the user at the other end of the socket, or the one that a bearer token names.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use sord_protocol::{Job, JobId, User};
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::{
    failure::{Failure, Result},
    schema::ApiToken,
};
use crate::{
    agent::Agent,
    blocking::blocking,
    fairness::{Share, Shares},
    store::Shelf,
};

/// A call to an agent that is starting waits this long for it.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) const REQUESTS_A_SECOND: NonZeroU32 = NonZeroU32::new(10_000).expect("it is not zero");

#[derive(Debug)]
pub(super) struct Connection {
    /// The user id that the kernel gives, for a connection to the socket.
    pub(super) uid: Option<u32>,
    /// In the share of the first user who called on it.
    pub(super) place: OnceLock<(Arc<Share>, OwnedSemaphorePermit)>,
}

#[derive(Debug, Clone)]
pub(crate) enum Readiness {
    /// With what it is waiting for.
    Starting(String),
    Ready(Arc<Agent>),
}

#[derive(Debug, Clone)]
pub(super) struct Api {
    pub(super) readiness: watch::Receiver<Readiness>,
    /// The name service may be a remote directory, so each user is looked up once.
    names: Arc<Mutex<HashMap<u32, String>>>,
    shares: Arc<Shares<User>>,
}

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) agent: Arc<Agent>,
    pub(super) user: User,
    pub(super) rights: Rights,
    pub(super) by_token: bool,
    pub(super) share: Arc<Share>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rights {
    /// Over their own jobs.
    Own,
    /// Over everyone's. It is the most that a token has.
    Overseer,
    /// Root, or the agent's owner.
    Admin,
}

impl Api {
    pub(super) fn new(readiness: watch::Receiver<Readiness>) -> Self {
        Self { readiness, names: Arc::default(), shares: Arc::default() }
    }

    pub(super) fn agent_now(&self) -> Result<Arc<Agent>> {
        match &*self.readiness.borrow() {
            Readiness::Ready(agent) => Ok(agent.clone()),
            Readiness::Starting(why) => Err(Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("the agent is not ready: {why}"),
            )),
        }
    }

    async fn agent(&self) -> Result<Arc<Agent>> {
        let mut readiness = self.readiness.clone();
        let _ = tokio::time::timeout(
            PATIENCE,
            readiness.wait_for(|state| matches!(state, Readiness::Ready(_))),
        )
        .await;
        self.agent_now()
    }

    async fn name_of(&self, uid: u32) -> String {
        let names = || self.names.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(name) = names().get(&uid) {
            return name.clone();
        }
        let name = blocking(move || sord_host::login_name(uid)).await;
        names().insert(uid, name.clone());
        name
    }
}

impl FromRequestParts<Api> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Api) -> Result<Self> {
        parts.extensions.remove().ok_or_else(|| Failure::internal("the request was not admitted"))
    }
}

impl Caller {
    pub(super) async fn identify(parts: &Parts, api: &Api) -> Result<Self> {
        let caller = |agent, user: User, rights, by_token| {
            let share = api.shares.of(user.clone(), REQUESTS_A_SECOND);
            Self { agent, user, rights, by_token, share }
        };
        if let Some(uid) = parts.extensions.get::<Arc<Connection>>().and_then(|it| it.uid) {
            let is_admin = uid == 0 || uid == rustix::process::geteuid().as_raw();
            let rights = if is_admin { Rights::Admin } else { Rights::Own };
            return Ok(caller(api.agent().await?, User(api.name_of(uid).await), rights, false));
        }
        let unauthorised = |why| Failure::new(StatusCode::UNAUTHORIZED, why);
        let header = parts
            .headers
            .get(AUTHORIZATION)
            .and_then(|header| header.to_str().ok()?.split_once(' '));
        let (_, token) =
            header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(
                || unauthorised("this needs a bearer token, which `sord token create` makes"),
            )?;
        let (agent, key) = (api.agent().await?, token_key(token.trim()));
        let store = agent.store.clone();
        let known = blocking(move || store.get::<(String, ApiToken)>(Shelf::Tokens, &key)).await?;
        let (_, known) = known.filter(|(_, known)| !known.has_expired()).ok_or_else(|| {
            unauthorised("this token is unknown here, or has expired, or was revoked")
        })?;
        let rights = if known.oversees { Rights::Overseer } else { Rights::Own };
        Ok(caller(agent, User(known.user), rights, true))
    }

    pub(super) fn may_see(&self, user: &User) -> bool {
        self.rights != Rights::Own || self.user == *user
    }

    /// The only user whose jobs it may see, unless it may see everyone's.
    pub(super) fn only_user(&self) -> Option<User> {
        (self.rights == Rights::Own).then(|| self.user.clone())
    }

    /// The only user whose accounts it may see, unless it may see everyone's.
    pub(super) fn accountable(&self) -> Option<String> {
        self.agent.certificate.standing().user.or_else(|| self.only_user().map(|user| user.0))
    }

    pub(super) fn must_be_admin(&self) -> Result<()> {
        (self.rights == Rights::Admin)
            .then_some(())
            .ok_or_else(|| Failure::forbidden("only root or the agent's owner may do this"))
    }

    /// For what would run as the job's user, which is more than overseeing it.
    pub(super) async fn own_job(&self, id: &str) -> Result<Job> {
        let job = self.job(id).await?;
        let is_own = self.rights == Rights::Admin || self.user == job.spec.user;
        is_own.then_some(job).ok_or_else(|| Failure::forbidden("only the job's user may do this"))
    }

    /// Another user's job is as absent as one that never was.
    pub(super) async fn job(&self, id: &str) -> Result<Job> {
        let job = match id.parse::<JobId>() {
            Ok(id) => self.agent.job(id).await?.filter(|job| self.may_see(&job.spec.user)),
            Err(_) => None,
        };
        job.ok_or_else(|| {
            Failure::not_found(format_args!(
                "you have no job `{}` on this node; `sord jobs` lists them",
                id.escape_debug()
            ))
        })
    }
}

/// Only a token's hash is stored.
pub(super) fn token_key(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_string()
}

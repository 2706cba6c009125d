//! The agent's process: its event loop, and the one or two nodes that it runs.

use std::{fs, time::Duration};

use sord_profiles::Cores;
use sord_runner::Coupler;
use sord_trust::NodeId;
use tokio::sync::watch;

use crate::{
    Brokerage, Error, Settings, StateFolder,
    agent::beyond::{Beyond, Other},
    error::Context,
    gateway,
    start::serve,
};

/// Runs an agent until it is told to stop. The calling binary must hand
/// [`sord_runner::SUBCOMMAND`] to [`sord_runner::supervise`].
pub fn run(settings: Settings) -> Result<(), Error> {
    let state = StateFolder::lock(&settings.state)?;
    raise_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Each transfer holds one, and the store must find one however many peers stall theirs.
        .max_blocking_threads(4096)
        .build()
        .to("start the event loop")?;
    let result = runtime.block_on(begin(settings, &state));
    // A transfer may be waiting on a peer, and nothing that it holds is worth waiting for.
    runtime.shutdown_timeout(Duration::from_millis(200));
    for folder in [state.path(), &StateFolder::of_parent(state.path())] {
        let _ = fs::remove_file(StateFolder::socket(folder));
    }
    result
}

async fn begin(mut settings: Settings, state: &StateFolder) -> Result<(), Error> {
    if let Some(token) = settings.invitation.take() {
        state.join(&token, false)?;
    }
    match settings.brokerage.take() {
        None => serve(settings, state, None).await,
        Some(Brokerage::Gateway(own)) => gateway::run(settings, own, state).await,
        Some(Brokerage::Coupler(cluster)) => {
            let id = NodeId::of(&state.pool_or_found()?.1.key).to_string();
            let coupler = Coupler::new(cluster, &state.path().join("cluster"), &id)
                .to("couple to the cluster")?;
            (settings.offer.cores, settings.offer.memory) = (Some(Cores::ZERO), None);
            serve(
                settings,
                state,
                Some((Beyond::Cluster(coupler.into()), watch::Sender::new(Other::Starting))),
            )
            .await
        }
    }
}

/// Each job and each follower holds a few descriptors, and the usual soft limit is 1024.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(65_536);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: current.map(|now| now.max(wanted)), maximum },
    );
}

//! Which state folder a command means, when it is not told.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use sord_daemon::StateFolder;

/// The user's own agent if there is one, and otherwise the system's.
pub(crate) fn of_running_agent(named: Option<PathBuf>) -> Result<PathBuf> {
    let has_socket = |folder: &PathBuf| StateFolder::socket(folder).exists();
    let running = || users().into_iter().chain([StateFolder::SYSTEM.into()]).find(has_socket);
    named.or_else(running).or_else(users).context(NO_HOME)
}

/// The folder to start an agent on, or to join. Root means the system's, where that is in use.
pub(crate) fn of_own_agent(named: Option<PathBuf>) -> Result<PathBuf> {
    let system = PathBuf::from(StateFolder::SYSTEM);
    let system = (rustix::process::geteuid().is_root() && system.is_dir()).then_some(system);
    named.or(users().filter(|own| own.is_dir())).or(system).or_else(users).context(NO_HOME)
}

const NO_HOME: &str = "there is no home folder to keep state in; name a folder with --state";

fn users() -> Option<PathBuf> {
    let base = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(base.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("sord"))
}

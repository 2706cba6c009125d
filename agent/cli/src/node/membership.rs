//! Commands that change the state folder itself, and so need no agent.

use std::{
    error::Error,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;
use sord_daemon::{AuthorityKey, Joined, StateFolder};
use sord_trust::Token;

use crate::{console::Console, exit::Exit};

#[derive(Debug, Args)]
pub(crate) struct JoinFlags {
    /// What `sord invite` printed, or - to read it from standard input
    token: String,
    /// Leave a pool that still needs this node. Nothing is deleted
    #[arg(long)]
    switch: bool,
    /// Join with a new key, and none of this folder's jobs. It is for a machine that was cloned
    #[arg(long)]
    new_identity: bool,
    /// Join it as this pool's parent, for `sord agent --gateway`
    #[arg(long)]
    parent: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum AuthorityAction {
    /// Print the key. Whoever has it can invite and revoke
    Export,
    /// Make this node an admin of the key's pool
    Import {
        /// What `sord authority export` printed, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Leave a pool that still needs this node. Nothing is deleted
        #[arg(long)]
        switch: bool,
    },
}

pub(crate) fn join(state: &Path, flags: &JoinFlags, console: Console) -> Result<Exit> {
    let token: Token = match flags.token.as_str() {
        "-" => read_secret(Path::new("-"))?,
        token => token.parse()?,
    };
    let own = StateFolder::lock(state)?;
    let folder = if flags.parent { own.parent_for(&token)? } else { own };
    if flags.new_identity
        && let Some(aside) = folder.shed_identity(&token)?
    {
        console.warn(format_args!("the old key and its jobs are now in {}", aside.display()));
    }
    let Joined { pool, node, role, already } = folder.join(&token, flags.switch)?;
    let system = Path::new(StateFolder::SYSTEM);
    if state != system && system.is_dir() && rustix::process::geteuid().is_root() {
        let (used, system) = (state.display(), system.display());
        console.warn(format_args!("this is for {used}; for the service, add --state {system}"));
    }
    let joined = json!({ "pool": pool.to_string(), "node_id": node.to_string(), "role": role });
    console.print(&joined, || match already {
        true => format!("This node is already in pool {pool:.8}, with the role {role}."),
        false => {
            let agent = match (flags.parent, state == system) {
                (true, _) => "`sord agent --gateway POLICY.toml`",
                (false, true) => "the service, or `sord agent`",
                (false, false) => "`sord agent`",
            };
            format!("Stored the invitation to pool {pool:.8}, as {role}. Now start {agent}.")
        }
    })
}

pub(crate) fn authority(state: &Path, action: AuthorityAction, console: Console) -> Result<Exit> {
    match action {
        AuthorityAction::Export => {
            let key = StateFolder::export_authority(state)?;
            let exported = json!({ "pool": key.pool().to_string(), "key": key.reveal() });
            console.print(&exported, || key.reveal())
        }
        AuthorityAction::Import { file, switch } => {
            let key: AuthorityKey = read_secret(&file)?;
            StateFolder::lock(state)?.import_authority(&key, switch)?;
            console.print(&json!({ "pool": key.pool().to_string() }), || {
                format!(
                    "This node holds the authority of pool {:.8}. Now start `sord agent`.",
                    key.pool()
                )
            })
        }
    }
}

/// Reads a token or key from a file, or from standard input if that is `-`.
pub(super) fn read_secret<T>(path: &Path) -> Result<T>
where
    T: FromStr<Err: Error + Send + Sync + 'static>,
{
    const LONGEST: u64 = 1 << 20;
    let parse =
        |source: &mut dyn Read| anyhow::Ok(io::read_to_string(source.take(LONGEST))?.parse()?);
    if path == Path::new("-") {
        return parse(&mut io::stdin());
    }
    let read = || parse(&mut File::open(path)?);
    read().with_context(|| path.display().to_string())
}

//! The command line's grammar.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, error::ErrorKind};
use sord_profiles::parse_duration;

use crate::{
    accounts::{policy::PolicyAction, usage::UsageFlags},
    console::Console,
    flag_file::FlagFile,
    integrity::{AlertAction, WatchFlags},
    job::{agreement::NewTerms, flags::JobFlags, reservation::ReservationFlags},
    node::{
        access::{InviteFlags, RevokeFlags, TokenAction},
        agent::AgentFlags,
        membership::{AuthorityAction, JoinFlags},
    },
    sbatch::Script,
    sim::Simulation,
};

/// Pools Linux machines with no server, and runs jobs on them under deadlines
#[derive(Debug, Parser)]
#[command(name = "sord", version, args_override_self = true, max_term_width = 100)]
#[command(after_help = "New here? `sord demo` shows a pool at work.")]
pub(crate) struct Cli {
    /// The agent's folder [default: ~/.local/state/sord, then /var/lib/sord]
    #[arg(long, global = true, env = "SORD_STATE", value_name = "DIR", display_order = 900)]
    pub(crate) state: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long, global = true, display_order = 901)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Start a throwaway pool on this machine, and run real jobs on it
    Demo {
        /// How many agents to start
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(2..=64))]
        nodes: u32,
    },
    /// Ask who can run a job, and on what odds
    Bid(Box<JobFlags>),
    /// Run a job, with its output, files and exit code as if it ran here
    Run(Box<JobFlags>),
    /// Submit a job, and print its id
    Submit(Box<JobFlags>),
    /// List your jobs
    Jobs {
        /// Also the finished ones beyond the latest 100, or 1000 with --json
        #[arg(long)]
        all: bool,
    },
    /// Show a job, and why it waits or failed
    Show {
        job: String,
        /// Draw a workflow's graph, as text or for Graphviz
        #[arg(long, value_name = "HOW", num_args = 0..=1, require_equals = true, default_missing_value = "text")]
        graph: Option<crate::job::drawing::Drawing>,
    },
    /// Print a job's standard output and standard error
    Logs {
        job: String,
        /// Go on until the job ends
        #[arg(short, long)]
        follow: bool,
        /// Only this task of an array, or of a workflow
        #[arg(long, value_name = "N|NAME")]
        task: Option<String>,
    },
    /// List the tasks of an array or a workflow, each with its exit code
    Tasks {
        job: String,
        /// Such as 7 or 1-100, or a name [default: all]
        tasks: Option<String>,
        /// Only those that failed or were lost
        #[arg(long)]
        failed: bool,
    },
    /// Go on with a lost job from its last checkpoint, or with the tasks that did not succeed
    Resume {
        job: String,
        /// Throw its checkpoint away, and start again
        #[arg(long)]
        from_zero: bool,
    },
    /// Checkpoint a job now, and wait until its keeper has the copy
    Checkpoint { job: String },
    /// Move a running job to another node, with no work lost
    Migrate {
        job: String,
        /// A name or id [default: the best bidder]
        node: Option<String>,
    },
    /// Book cores, memory and GPUs ahead, and print the booking's id
    Reserve(ReservationFlags),
    /// Show a job's signed terms and phases, and afterwards the verdict on each term
    Agreement { job: String },
    /// Propose a new deadline or confidence for a job
    Renegotiate(NewTerms),
    /// Wait for jobs to end, and exit with the first code that is not 0
    Wait {
        #[arg(required = true)]
        jobs: Vec<String>,
    },
    /// Stop jobs
    Cancel {
        #[arg(required = true)]
        jobs: Vec<String>,
    },
    /// Bring back the files that a job left
    Fetch {
        job: String,
        #[arg(default_value = ".", value_name = "DIR")]
        folder: PathBuf,
        /// Only these tasks of an array, or this one of a workflow
        #[arg(long, value_name = "TASKS")]
        task: Option<String>,
    },
    /// Show what has been learned of your applications, and how stated odds have held up
    Apps,
    /// List what the integrity monitor has found, or act on it
    Alerts {
        #[command(subcommand)]
        action: Option<AlertAction>,
    },
    /// Point the integrity monitor at a process that is no job
    Watch(WatchFlags),
    /// Found a pool, or rejoin the one in the state folder
    Agent(Box<AgentFlags>),
    /// Print a token with which other machines can join
    Invite(InviteFlags),
    /// Store an invitation; then start `sord agent`
    Join(JoinFlags),
    /// Put a node out of the pool, or close an invitation
    Revoke(RevokeFlags),
    /// Back up or restore the pool's authority key
    #[command(subcommand)]
    Authority(AuthorityAction),
    /// Manage bearer tokens for the API over TCP
    #[command(subcommand)]
    Token(TokenAction),
    /// Show this node; exit with 0 once it is ready
    Status {
        /// Give an agent that is starting this long
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        wait: Option<Duration>,
    },
    /// List the whole pool
    Nodes,
    /// Print the dashboard's address, with a token that sees what you do
    Ui {
        /// How long the address works
        #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
        expires: Duration,
    },
    /// Show what a node is and has
    Profile {
        /// A name or id [default: this node]
        node: Option<String>,
    },
    /// Check this node, and give the remedy for whatever is wrong
    Doctor,
    /// Let this node take no more jobs, and move away those that can be checkpointed
    Drain,
    /// Let this node take jobs again
    Undrain,
    /// Sum what jobs have used, and how many met their deadlines
    Usage(UsageFlags),
    /// Verify every chain and signature in the accounts
    Audit,
    /// Show or change the pool's limits and aggregators
    Policy {
        #[command(subcommand)]
        action: Option<PolicyAction>,
    },
    /// Replay logs and simulate pools
    #[command(subcommand)]
    Sim(Simulation),
    /// Print shell completions, the man page, or a reference
    Generate { what: Generated },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Generated {
    /// Completions for Bash
    Bash,
    /// Completions for fish
    Fish,
    /// Completions for zsh
    Zsh,
    /// The man page
    Man,
    /// Every command and flag, in Markdown
    Markdown,
    /// The API's description
    Openapi,
}

impl Cli {
    /// Reads the process's arguments, and the file of flags that they may name. Flags on the command
    /// line come after the file's, so they replace single values and add to lists.
    pub(crate) fn from_process() -> Self {
        let mut words: Vec<OsString> = std::env::args_os().collect();
        let matches = Self::command().get_matches_from(&words);
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let arguments = cli.job().map_or(0, |job| job.command.len().saturating_sub(1));
        let (Some(path), Some(name)) = (cli.take_flag_file(&mut words), matches.subcommand_name())
        else {
            return cli;
        };
        let (file, sbatch) = match name == "agent" || is_toml(&path) {
            true => (
                FlagFile::read(&path, &Self::command(), name)
                    .unwrap_or_else(|error| unreadable(error)),
                None,
            ),
            false => {
                let Script { flags, command, sbatch, remarks } =
                    Script::read(&path).unwrap_or_else(|error| unreadable(error));
                remarks.iter().for_each(|remark| Console { json: cli.json }.warn(remark));

                (FlagFile { flags, command, tasks: Vec::new() }, Some(sbatch))
            }
        };
        let is_subcommand = |at: &usize| words[*at] == name && words[at - 1] != "--state";
        let after = (1..words.len()).find(is_subcommand).map_or(words.len(), |at| at + 1);
        words.splice(after..after, file.flags.into_iter().map(OsString::from));

        if sbatch.is_some() {
            // The script's own arguments may look like flags.
            let at = words.len() - arguments;
            words.splice(
                at..at,
                ["--".into()].into_iter().chain(file.command.iter().map(OsString::from)),
            );
        }
        let mut cli = Self::parse_from(words);
        if let Some(job) = cli.job() {
            if job.command.is_empty() {
                job.command = file.command.into_iter().map(OsString::from).collect();
            }
            job.sbatch = sbatch;
            job.workflow = (!file.tasks.is_empty()).then_some((path, file.tasks));
        }
        cli
    }

    /// A job's file stands where its command would, and is taken out of `words`.
    fn take_flag_file(&mut self, words: &mut Vec<OsString>) -> Option<PathBuf> {
        if let Command::Agent(agent) = &self.command {
            return agent.config.clone();
        }
        let command = &self.job()?.command;
        let at = words.len() - command.len();
        let path = Path::new(command.first()?);
        let is_file = is_toml(path) || Script::is_at(path);
        (is_file && words[at - 1] != "--").then(|| words.remove(at).into())
    }

    fn job(&mut self) -> Option<&mut JobFlags> {
        match &mut self.command {
            Command::Bid(job) | Command::Run(job) | Command::Submit(job) => Some(job),
            _ => None,
        }
    }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"))
}

fn unreadable(error: anyhow::Error) -> ! {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{error:#}\n")).exit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        Cli::command().debug_assert();
    }
}

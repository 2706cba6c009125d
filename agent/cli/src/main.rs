//! The `sord` binary: the agent, and the commands that talk to it.
//!
//! Every command but `agent`, `join`, `authority`, `generate` and `sim` is a client of the HTTP API on the
//! agent's socket. It is this process, never the agent, that reads a user's inputs and writes their outputs.

mod accounts;
mod args;
mod client;
mod console;
mod demo;
mod exit;
mod failure;
mod flag_file;
mod generate;
mod integrity;
mod job;
mod node;
mod sbatch;
mod sim;
mod state;
mod table;

use std::process::ExitCode;

use crate::{
    args::{Cli, Command},
    client::Client,
    console::Console,
    exit::Exit,
};

fn main() -> ExitCode {
    // A supervisor forks, so this comes before anything that could start a thread.
    if std::env::args_os().nth(1).is_some_and(|word| word == sord_runner::SUBCOMMAND) {
        return sord_runner::supervise().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == sord_runner::DEPUTY) {
        let done = sord_runner::deputise().inspect_err(|error| eprintln!("sord: {error}"));
        return done.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = Cli::from_process();
    let console = Console { json: cli.json };
    let stands_for_a_job = matches!(cli.command, Command::Run(_));
    let exit = dispatch(cli, console);
    exit.unwrap_or_else(|error| failure::report(&error, console, stands_for_a_job)).into()
}

fn dispatch(Cli { state, command, .. }: Cli, console: Console) -> anyhow::Result<Exit> {
    let client = || state::of_running_agent(state.clone()).map(Client::new);
    let own_folder = || state::of_own_agent(state.clone());
    match command {
        Command::Agent(flags) => node::agent::run(own_folder()?, *flags),
        Command::Join(flags) => node::membership::join(&own_folder()?, &flags, console),
        Command::Authority(action) => node::membership::authority(&own_folder()?, action, console),
        Command::Invite(flags) => node::access::invite(&client()?, flags, console),
        Command::Revoke(flags) => node::access::revoke(&client()?, flags, console),
        Command::Token(action) => node::access::token(&client()?, action, console),
        Command::Status { wait } => node::pool::status(&client()?, wait, console),
        Command::Nodes => node::pool::nodes(&client()?, console),
        Command::Ui { expires } => node::dashboard::address(&client()?, expires, console),
        Command::Doctor => node::doctor::examine(&client()?, console),
        Command::Drain => node::pool::drain(&client()?, true, console),
        Command::Undrain => node::pool::drain(&client()?, false, console),
        Command::Profile { node } => node::profile::show(&client()?, node, console),
        Command::Bid(flags) => job::bids::ask(&client()?, *flags, console),
        Command::Run(flags) => job::run::run(&client()?, *flags, console),
        Command::Submit(flags) => job::submission::submit(&client()?, *flags, console),
        Command::Jobs { all } => job::view::list(&client()?, all, console),
        Command::Show { job, graph: Some(how) } => {
            job::drawing::draw(&client()?, &job, how, console)
        }
        Command::Show { job, graph: None } => job::view::show(&client()?, &job, console),
        Command::Logs { job, follow, task } => {
            job::logs::print(&client()?, (&job, task), follow, console)
        }
        Command::Tasks { job, tasks, failed } => {
            job::tasks::list(&client()?, &job, (tasks, failed), console)
        }
        Command::Resume { job, from_zero } => {
            job::recovery::resume(&client()?, &job, from_zero, console)
        }
        Command::Checkpoint { job } => job::recovery::checkpoint(&client()?, &job, console),
        Command::Migrate { job, node } => job::recovery::migrate(&client()?, &job, node, console),
        Command::Reserve(flags) => job::reservation::reserve(&client()?, flags, console),
        Command::Agreement { job } => job::agreement::show(&client()?, &job, console),
        Command::Renegotiate(terms) => job::agreement::renegotiate(&client()?, terms, console),
        Command::Wait { jobs } => job::ending::wait(&client()?, &jobs, console),
        Command::Cancel { jobs } => job::ending::cancel(&client()?, &jobs, console),
        Command::Fetch { job, folder, task } => {
            job::outputs::fetch(&client()?, (&job, task), &folder, console)
        }
        Command::Usage(flags) => accounts::usage::report(&client()?, flags, console),
        Command::Audit => accounts::audit::run(&client()?, console),
        Command::Policy { action } => accounts::policy::run(&client()?, action, console),
        Command::Apps => job::apps::list(&client()?, console),
        Command::Alerts { action } => integrity::alerts(&client()?, action, console),
        Command::Watch(flags) => integrity::watch(&client()?, flags, console),
        Command::Sim(simulation) => sim::run(simulation, console),
        Command::Generate { what } => generate::print(what),
        Command::Demo { nodes } => demo::run(nodes, console),
    }
}

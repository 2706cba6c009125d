//! `sord generate`: what follows from the command line's grammar and from the API's routes.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};

use crate::{
    args::{Cli, Generated},
    exit::{Exit, output_error},
};

const EXIT_STATUS: &str = "The exit code is 0 when done, 1 on a failure or if nobody bids, and 2 for wrong usage. \
    `run` and `wait` give the job's own code, and 125 if it was refused, lost or cancelled.";

const EXAMPLES: [(&str, &str); 3] = [
    ("sord demo", "Shows a throwaway pool at work."),
    ("sord bid --runtime 1m --deadline 17:00", "Asks who can do a minute's work by then."),
    ("sord run -- python3 fit.py data.csv", "Sends both files, and brings the results back."),
];

pub(crate) fn print(what: Generated) -> Result<Exit> {
    let (mut sord, mut text) = (Cli::command().disable_help_subcommand(true), Vec::new());
    sord.build();
    match what {
        Generated::Bash => clap_complete::generate(Shell::Bash, &mut sord, "sord", &mut text),
        Generated::Fish => clap_complete::generate(Shell::Fish, &mut sord, "sord", &mut text),
        Generated::Zsh => clap_complete::generate(Shell::Zsh, &mut sord, "sord", &mut text),
        Generated::Man => man_page(&sord, &mut text)?,
        Generated::Markdown => markdown(&sord, &mut text)?,
        Generated::Openapi => text.extend(sord_daemon::description().to_pretty_json()?.bytes()),
    }
    io::stdout().write_all(&text).map_err(output_error)?;
    Ok(Exit::DONE)
}

/// One command, with only those arguments that are its own.
struct Entry<'a> {
    usage: String,
    about: String,
    arguments: Vec<&'a Arg>,
    /// An earlier command that has the very same arguments.
    like: Option<&'a str>,
}

fn entries<'a>(parent: &'a Command, found: &mut Vec<Entry<'a>>) {
    let own = |command: &'a Command| -> Vec<&'a Arg> {
        let arguments = command.get_arguments();
        arguments.filter(|it| !it.is_global_set() && it.get_id() != "help").collect()
    };
    for (index, command) in parent.get_subcommands().enumerate() {
        let arguments = own(command);
        let mut earlier = parent.get_subcommands().take(index);
        let like = earlier.find(|other| arguments.len() > 5 && own(other) == arguments);
        let usage = command.clone().render_usage().to_string();
        found.push(Entry {
            usage: usage.trim_start_matches("Usage: ").replace(" [OPTIONS]", ""),
            about: command.get_about().map_or_default(ToString::to_string),
            arguments: arguments
                .into_iter()
                .filter(|it| like.is_none() && it.get_help().is_some())
                .collect(),
            like: like.map(Command::get_name),
        });
        entries(command, found);
    }
}

fn all_entries(sord: &Command) -> Vec<Entry<'_>> {
    let mut found = Vec::new();
    entries(sord, &mut found);
    found
}

fn name(argument: &Arg) -> String {
    argument.get_short().map_or(argument.to_string(), |short| format!("-{short}, {argument}"))
}

fn meaning(argument: &Arg) -> String {
    let help = argument.get_help().map_or_default(ToString::to_string);
    let is_switch = !argument.get_action().takes_values();
    let choices: Vec<_> =
        argument.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
    let choices =
        (!is_switch && !choices.is_empty()).then(|| format!(" [one of: {}]", choices.join(", ")));
    let default = argument.get_default_values().first().filter(|_| !is_switch);
    let default = default.map(|value| format!(" [default: {}]", value.display()));
    let variable = argument.get_env().map(|name| format!(" [env: {}]", name.display()));
    [Some(help), choices, default, variable].into_iter().flatten().collect()
}

fn man_page(sord: &Command, out: &mut Vec<u8>) -> io::Result<()> {
    let man = Man::new(sord.clone()).manual("sord");
    man.render_title(out)?;
    man.render_name_section(out)?;
    Roff::new()
        .control("SH", ["SYNOPSIS"])
        .text([bold("sord"), roman(" COMMAND [FLAGS] [ARGUMENTS]")])
        .to_writer(out)?;
    man.render_options_section(out)?;
    let mut page = Roff::new();
    page.control("SH", ["EXAMPLES"]);
    for (line, meaning) in EXAMPLES {
        page.control("TP", []).text([bold(line)]).text([roman(meaning)]);
    }
    page.control("SH", ["COMMANDS"]);
    for Entry { usage, about, arguments, like } in all_entries(sord) {
        page.control("SS", [&*usage]).text([roman(about + ".")]);
        if let Some(other) = like {
            page.text([roman("It has the flags of "), bold(format!("sord {other}")), roman(".")]);
        }
        for argument in arguments {
            page.control("TP", []).text([bold(name(argument))]).text([roman(meaning(argument))]);
        }
    }
    page.control("SH", ["EXIT STATUS"]).text([roman(EXIT_STATUS)]);
    page.control("SH", ["SEE ALSO"]).text([roman("The manual, in /usr/share/doc/sord.")]);
    page.to_writer(out)
}

fn markdown(sord: &Command, out: &mut Vec<u8>) -> io::Result<()> {
    writeln!(
        out,
        "# Commands\n\n`sord generate markdown` writes this page.\n\n{EXIT_STATUS}\n\nEvery command takes these:"
    )?;
    table(sord.get_arguments().filter(|it| it.is_global_set()).collect(), out)?;
    for Entry { usage, about, arguments, like } in all_entries(sord) {
        let like = like.map_or_default(|other| format!(" It has the flags of `sord {other}`."));
        writeln!(out, "\n## `{usage}`\n\n{about}.{like}")?;
        table(arguments, out)?;
    }
    Ok(())
}

fn table(arguments: Vec<&Arg>, out: &mut Vec<u8>) -> io::Result<()> {
    if !arguments.is_empty() {
        writeln!(out, "\n| Argument | Meaning |\n|---|---|")?;
    }
    arguments.into_iter().try_for_each(|argument| {
        let [name, meaning] = [name(argument), meaning(argument)].map(|it| it.replace('|', "\\|"));
        writeln!(out, "| `{name}` | {meaning} |")
    })
}

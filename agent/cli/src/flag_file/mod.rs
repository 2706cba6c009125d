//! A command's flags as a TOML file. Each key is turned into its flag, so the two cannot disagree.

pub(crate) mod lending;
mod tasks;

use std::{borrow::Cow, error::Error, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Command};
use sord_host::in_parallel;
use sord_profiles::Bytes;
use toml::de::{DeTable, DeValue};
use toml_parser::{Source, lexer::Token};

pub(crate) use self::tasks::FileTask;
use self::tasks::Written;

/// Room for a job's megabyte of arguments, with their quotes.
const LARGEST: Bytes = Bytes::mib(2);
const LARGEST_WORKFLOW: Bytes = Bytes::mib(64);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct FlagFile {
    /// Each as `--name=value`.
    pub(crate) flags: Vec<String>,
    pub(crate) command: Vec<String>,
    /// If it has any, it is a workflow.
    pub(crate) tasks: Vec<FileTask>,
}

/// Where the lines of a part of a text end.
struct Lines {
    before: usize,
    ends: Vec<usize>,
}

/// One subcommand of the whole command line.
struct Grammar<'a> {
    cli: Command,
    name: &'a str,
}

impl FlagFile {
    pub(crate) fn read(path: &Path, cli: &Command, subcommand: &str) -> Result<Self> {
        let read = || {
            let text = text_of(path, LARGEST_WORKFLOW)?.with_context(|| {
                format!("it is over the limit of {LARGEST}, or {LARGEST_WORKFLOW} for a workflow")
            })?;
            let file = Self::parse(&text, cli, subcommand)?;
            ensure!(
                text.len() as u64 <= LARGEST.0 || !file.tasks.is_empty(),
                "it is over the limit of {LARGEST}"
            );
            Ok(file)
        };
        read().with_context(|| path.display().to_string())
    }

    pub(crate) fn parse(text: &str, cli: &Command, name: &str) -> Result<Self> {
        let mut grammar = Grammar { cli: cli.clone(), name };
        grammar.cli.build();
        let text = with_plain_spaces(text);
        let parts = tasks::cut(&text);
        // A cut may have fallen inside a task or a string, so only the whole can say what is wrong.
        let in_parts = (parts.len() > 1).then(|| Self::of_parts(&parts, &grammar).ok());
        in_parts.flatten().map_or_else(|| Self::of_parts(&[&text], &grammar), Ok)
    }

    fn of_parts(parts: &[&str], grammar: &Grammar<'_>) -> Result<Self> {
        let mut lines = 0;
        let placed = parts.iter().map(|part| {
            let before = lines;
            lines += part.bytes().filter(|byte| *byte == b'\n').count();
            (*part, before)
        });
        let (mut whole, mut written) = (Self::default(), Vec::new());
        for part in in_parallel(placed, |part| Self::of_part(part, grammar)) {
            let (Self { flags, command, .. }, tasks) = part?;
            ensure!(flags.is_empty() || whole.flags.is_empty(), "two parts may repeat a key");
            whole.flags.extend(flags);
            whole.command.extend(command);
            written.push(tasks);
        }
        Ok(Self { tasks: tasks::link(written)?, ..whole })
    }

    /// It has so many lines before it.
    fn of_part(
        (text, before): (&str, usize),
        grammar: &Grammar<'_>,
    ) -> Result<(Self, Vec<Written>)> {
        let table = DeTable::parse(text).map_err(|error| explain(error, text))?;
        let (mut file, mut written, lines) = (Self::default(), Vec::new(), Lines::of(text, before));
        for (key, value) in table.get_ref() {
            let (line, name, value) = (lines.at(key.span().start), key.get_ref(), value.get_ref());
            match name == "tasks" && grammar.name != "agent" {
                true => written = tasks::read(value, grammar, (&lines, line))?,
                false => file
                    .add(grammar, name, value)
                    .with_context(|| format!("line {line}: `{}`", name.escape_debug()))?,
            }
        }
        Ok((file, written))
    }

    fn add(&mut self, grammar: &Grammar<'_>, key: &str, value: &DeValue<'_>) -> Result<()> {
        let arg = grammar.arg(key, if grammar.name == "agent" { &[] } else { &["tasks"] })?;
        if arg.is_positional() {
            self.command = command(value)?;
            return Ok(());
        }
        let flags = flags(arg, value)?;
        grammar.check(&flags)?;
        self.flags.extend(flags);
        Ok(())
    }
}

impl Lines {
    fn of(text: &str, before: usize) -> Self {
        Self { before, ends: text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    /// The number of the line that has this byte.
    fn at(&self, offset: usize) -> usize {
        self.before + self.ends.partition_point(|end| *end < offset) + 1
    }
}

impl Grammar<'_> {
    /// The `others` are keys that are no flags.
    fn arg(&self, key: &str, others: &[&str]) -> Result<&Arg> {
        let key = key.replace('_', "-");
        let all = self.cli.find_subcommand(self.name).into_iter().flat_map(Command::get_arguments);
        let args = all.filter(|arg| !["help", "config", "json"].contains(&name_of(arg)));
        let mut args: Vec<&Arg> = args.collect();
        args.sort_by_key(|arg| arg.is_global_set());
        let is_called = |arg: &Arg| {
            name_of(arg) == key || arg.get_all_aliases().is_some_and(|all| all.contains(&&*key))
        };
        args.iter().copied().find(|arg| is_called(arg)).ok_or_else(|| {
            let names: Vec<&str> =
                args.iter().map(|arg| name_of(arg)).chain(others.iter().copied()).collect();
            // By its letters alone, `cpus` would be nearest to `gpus`.
            let typed = format!("{key:.64}").to_lowercase().replace("cpu", "core");
            let is_after =
                others.contains(&"after") && (typed.starts_with("dep") || typed == "needs");
            let nearest = if is_after { "after" } else { nearest(&typed, names.iter().copied()) };
            anyhow!("there is no such key; the nearest is `{nearest}`, among {}", names.join(", "))
        })
    }

    fn check(&self, flags: &[String]) -> Result<()> {
        let words = ["sord", self.name].into_iter().chain(flags.iter().map(String::as_str));
        let Err(error) = self.cli.clone().try_get_matches_from(words) else { return Ok(()) };
        Err(cause(&error))
    }
}

/// Gives `None` for a file that is larger than `most`.
fn text_of(path: &Path, most: Bytes) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(most.0 + 1).read_to_end(&mut bytes)? as u64 > most.0 {
        return Ok(None);
    }
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_garbled, "it is not in UTF-8; save it as that");
    Ok(Some(text.into_owned()))
}

/// What is wrong with a value, in words that name no flag.
pub(crate) fn cause(error: &clap::Error) -> anyhow::Error {
    anyhow!(error.source().map_or(error.kind().to_string(), ToString::to_string))
}

fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> &'a str {
    let typed = format!("{typed:.128}");
    names
        .max_by_key(|name| ((strsim::jaro_winkler(name, &typed) * 1e6) as u32, *name))
        .unwrap_or_default()
}

fn command(value: &DeValue<'_>) -> Result<Vec<String>> {
    ensure!(
        value.is_array(),
        r#"write it as a list, such as ["python3", "fit.py"] or ["sh", "-c", "a | b"]"#
    );
    values(value)
}

fn flags(arg: &Arg, value: &DeValue<'_>) -> Result<Vec<String>> {
    let long = name_of(arg);
    Ok(match (arg.get_action(), value) {
        (ArgAction::SetTrue, DeValue::Boolean(set)) => {
            Vec::from_iter(set.then(|| format!("--{long}")))
        }
        (ArgAction::SetTrue, _) => bail!("it takes true or false"),
        (ArgAction::Append, _) => {
            values(value)?.iter().map(|value| format!("--{long}={value}")).collect()
        }
        _ => vec![format!("--{long}={}", scalar(value)?)],
    })
}

/// Text that was pasted from a web page has no-break spaces, which TOML allows only in strings.
fn with_plain_spaces(text: &str) -> Cow<'_, str> {
    let is_odd = |letter: char| letter.is_whitespace() && !letter.is_ascii();
    if text.is_ascii() || !text.contains(is_odd) {
        return text.into();
    }
    let mut plain = text.to_owned();
    for (at, odd) in text.match_indices(is_odd) {
        plain.replace_range(at..at + odd.len(), &" ".repeat(odd.len()));
    }
    let piece = |token: Token| {
        let is_string = token.kind().encoding().is_some();
        &(if is_string { text } else { &plain })[token.span().start()..token.span().end()]
    };
    Source::new(&plain).lex().map(piece).collect::<String>().into()
}

/// Names what an editor has done to a file, where that is why it cannot be read.
fn explain(error: toml::de::Error, text: &str) -> anyhow::Error {
    let at = error.span().map_or(0, |span| span.start);
    let line = text.as_bytes()[..at].iter().filter(|byte| **byte == b'\n').count();
    match text.split('\n').nth(line).unwrap_or_default().trim_end() {
        text if text.contains('\r') => {
            anyhow!("its lines end in a bare CR; save it with LF or CRLF")
        }
        text if text.contains(['“', '”', '‘', '’']) => anyhow!(error)
            .context(format!("line {}: write straight quotes for the curly ones", line + 1)),
        _ => error.into(),
    }
}

fn name_of(arg: &Arg) -> &str {
    arg.get_long().unwrap_or(arg.get_id().as_str())
}

/// A list gives its items, and a table gives each of its entries as `KEY=VALUE`.
fn values(value: &DeValue<'_>) -> Result<Vec<String>> {
    match value {
        DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
        DeValue::Table(entries) => (entries.iter())
            .map(|(key, value)| Ok(format!("{}={}", key.get_ref(), scalar(value.get_ref())?)))
            .collect(),
        single => Ok(vec![scalar(single)?]),
    }
}

/// A number stays as it was written, so that 3.10 is not turned into 3.1.
fn scalar(value: &DeValue<'_>) -> Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(truth) => truth.to_string(),
        DeValue::Datetime(moment) => moment.to_string(),
        DeValue::Array(_) => bail!("a list stands where one value should"),
        DeValue::Table(_) => bail!("a table stands where one value should"),
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::args::Cli;

    fn job(text: &str) -> Result<FlagFile, String> {
        FlagFile::parse(text, &Cli::command(), "submit").map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn keys_become_flags_however_the_file_was_saved() {
        let text = "command = ['fit', 3.10]\ncores = 2\ninputs = ['a', '-b']\ntime_limit = '1h'\n\
                    [env]\nMODE = 'x=y'\n";
        let flags = ["--cores=2", "--env=MODE=x=y", "--input=a", "--input=-b", "--time-limit=1h"];
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let file = job(&text).unwrap();
            assert_eq!(file.flags, flags);
            assert_eq!(file.command, ["fit", "3.10"]);
        }
    }

    #[test]
    fn odd_spaces_count_as_spaces_except_in_strings() {
        let file = job("\u{3000}name\u{a0}=\u{a0}'a\u{a0}b'\u{202f}# c\n").unwrap();
        assert_eq!(file.flags, ["--name=a\u{a0}b"]);
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (text, message) in [
            ("cores = 1\nruntime = 90", "line 2: `runtime`: `90` is ambiguous"),
            ("\n\ncpus = 1", "line 3: `cpus`: there is no such key; the nearest is `cores`"),
            ("dedline = '1h'", "the nearest is `deadline`, among deadline, confidence,"),
            ("TimeLimit = '1h'", "the nearest is `time-limit`"),
            ("command = 'make all'", "write it as a list"),
            ("memory = ['1G', '2G']", "a list stands where one value should"),
            ("name = fit", "line 1"),
            ("cores = 1\nname = “fit”", "line 2: write straight quotes"),
            ("cores = 1\rname = 'fit'\r", "bare CR"),
        ] {
            let error = job(text).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn a_long_workflow_is_read_in_parts_as_if_it_were_read_whole() {
        let task = |n: u32, more: &str| {
            format!(
                "[tasks.t{n}]\ncommand = ['true']\nafter = ['t{}']\n{more}\n",
                n.saturating_sub(1)
            )
            .replace("after = ['t0']", "")
        };
        let workflow =
            |more: fn(u32) -> String| -> String { (0..5000).map(|n| task(n, &more(n))).collect() };
        let mut cli = Cli::command();
        cli.build();
        let grammar = Grammar { cli, name: "submit" };
        for text in [
            workflow(|_| String::new()) + "[env]\nA = 1",
            workflow(|n| format!("[tasks.t{n}.env]\nA = {n}")),
            workflow(|n| format!("env.A = '''\n[tasks.u{n}]\ncommand = ['no']\n'''")),
        ] {
            assert!(tasks::cut(&text).len() > 2);
            assert_eq!(job(&text).unwrap(), FlagFile::of_parts(&[&text], &grammar).unwrap());
        }
        assert!(
            job(&format!("[env]\nA = 1\n{}[env]\nB = 1", workflow(|_| String::new()))).is_err()
        );
        let twice = workflow(|_| String::new()) + &task(7, "");
        assert!(job(&twice).unwrap_err().contains("line 20001"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(100)
        })]

        #[test]
        fn a_value_never_becomes_another_flag(value in "[-= a-z\"\\\\#\n]{1,20}") {
            let file = job(&format!("name = {value:?}")).unwrap();
            prop_assert_eq!(file.flags, [format!("--name={value}")]);
        }
    }
}

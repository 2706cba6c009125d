//! A gateway's policy as a TOML file.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sord_profiles::{Front, Label};
use sord_protocol::{Grant, Lending, Members, Publicity, Users};
use toml::de::{DeTable, DeValue};

use super::{LARGEST, Lines, explain, nearest, scalar, text_of, values, with_plain_spaces};

/// Of grants, and of the names in one resource. A job carries the names of those that it may use.
const MOST: usize = 1024;

pub(crate) fn read(path: &Path) -> Result<Lending, String> {
    let read = || {
        parse(
            &text_of(path, LARGEST)?
                .with_context(|| format!("it is over the limit of {LARGEST}"))?,
        )
    };
    read().map_err(|error| format!("{}: {error:#}", path.display()))
}

pub(crate) fn parse(text: &str) -> Result<Lending> {
    let text = with_plain_spaces(text);
    let (table, lines) =
        (DeTable::parse(&text).map_err(|error| explain(error, &text))?, Lines::of(&text, 0));
    let (mut lending, mut publish) = (Lending::default(), None);
    let (mut resources, mut grants) = (None, None);
    each_key(
        table.get_ref(),
        &lines,
        &["publish", "send-up", "shares", "resources", "lend"],
        |key, value| {
            match key {
                "publish" => publish = Some(publicity(value)?),
                "send-up" => lending.send_up = users(value)?,
                "shares" => lending.shares = shares(value)?,
                "resources" => {
                    resources =
                        Some(value.as_table().context("write each as a table [resources.NAME]")?)
                }
                _ => {
                    grants = Some(
                        value
                            .as_array()
                            .context("write each grant as a table [[lend]], with two brackets")?,
                    )
                }
            }
            Ok(())
        },
    )?;
    lending.publish = publish
        .context(r#"it has no `publish`, which is "everything", "totals" or "resources""#)?;
    for (name, value) in resources.into_iter().flatten() {
        let at = || format!("line {}", lines.at(name.span().start));
        let keys = value
            .get_ref()
            .as_table()
            .with_context(|| format!("{}: write it as a table [resources.NAME]", at()))?;
        let members = members(keys, &lines)?;
        ensure!(members != Members::default(), "{}: a resource needs `nodes` or `labels`", at());
        lending.resources.insert(name.get_ref().parse().with_context(at)?, members);
    }
    for value in grants.into_iter().flat_map(|grants| grants.iter()) {
        let line = lines.at(value.span().start);
        let keys = value
            .get_ref()
            .as_table()
            .with_context(|| format!("line {line}: write each grant as a table [[lend]]"))?;
        let grant = grant(keys, &lines, &lending)?;
        ensure!(
            !grant.users.0.is_empty(),
            r#"line {line}: a grant needs `users`, such as ["alice"] or ["*"]"#
        );
        lending.grants.push(grant);
    }
    ensure!(
        lending.grants.len() <= MOST && lending.resources.len() <= Front::MOST_PARTS,
        "it may have {MOST} grants and {} resources",
        Front::MOST_PARTS
    );
    ensure!(
        lending.publish != Publicity::Resources || !lending.resources.is_empty(),
        "it publishes only resources, and has no [resources.NAME]"
    );
    Ok(lending)
}

fn each_key<'a>(
    table: &'a DeTable<'a>,
    lines: &Lines,
    known: &[&str],
    mut take: impl FnMut(&str, &'a DeValue<'a>) -> Result<()>,
) -> Result<()> {
    table.iter().try_for_each(|(key, value)| {
        let name = key.get_ref().replace('_', "-");
        let unknown = || {
            anyhow!(
                "there is no such key here; the nearest is `{}`, among {}",
                nearest(&name, known.iter().copied()),
                known.join(", ")
            )
        };
        let taken =
            if known.contains(&&*name) { take(&name, value.get_ref()) } else { Err(unknown()) };
        taken.with_context(|| {
            format!("line {}: `{}`", lines.at(key.span().start), key.get_ref().escape_debug())
        })
    })
}

fn members(keys: &DeTable<'_>, lines: &Lines) -> Result<Members> {
    let mut members = Members::default();
    each_key(keys, lines, &["nodes", "labels"], |key, value| {
        match key {
            "nodes" => members.nodes = some(value)?,
            _ => {
                members.labels =
                    some::<Label>(value)?.into_iter().map(|it| (it.key, it.value)).collect()
            }
        }
        Ok(())
    })?;
    Ok(members)
}

fn grant(keys: &DeTable<'_>, lines: &Lines, lending: &Lending) -> Result<Grant> {
    let mut grant = Grant::default();
    each_key(
        keys,
        lines,
        &["users", "resources", "cores", "memory", "gpus", "hours"],
        |key, value| {
            match key {
                "users" => grant.users = users(value)?,
                "cores" => grant.cores = Some(scalar(value)?.parse()?),
                "memory" => grant.memory = Some(scalar(value)?.parse()?),
                "gpus" => {
                    grant.gpus = Some(scalar(value)?.parse().context("it takes a whole number")?)
                }
                "hours" => grant.hours = some(value)?,
                _ => grant.resources = some(value)?,
            }
            match grant.resources.iter().find(|name| !lending.resources.contains_key(name)) {
                Some(name) => bail!("there is no [resources.{name}]"),
                None => Ok(()),
            }
        },
    )?;
    Ok(grant)
}

/// An empty list would read as none, and mean all.
fn some<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
    value: &DeValue<'_>,
) -> Result<Vec<T>> {
    let items = values(value)?;
    ensure!(
        (1..=MOST).contains(&items.len()),
        "it takes from one to {MOST} values; leave it out for no restriction"
    );
    items.iter().map(|item| Ok(item.trim().parse()?)).collect()
}

fn publicity(value: &DeValue<'_>) -> Result<Publicity> {
    Ok(match &*scalar(value)?.trim().to_lowercase() {
        "everything" => Publicity::Everything,
        "totals" => Publicity::Totals,
        "resources" => Publicity::Resources,
        _ => bail!(r#"it is "everything", "totals" or "resources""#),
    })
}

fn users(value: &DeValue<'_>) -> Result<Users> {
    const HINT: &str = r#"write a list of names, such as ["alice", "*@site-b"] or ["*"]"#;
    ensure!(value.is_array() || value.is_str(), HINT);
    let names: Vec<String> = values(value)?.iter().map(|name| name.trim().into()).collect();
    let is_odd = |name: &&String| {
        name.is_empty() || name.strip_prefix('*').unwrap_or(name).contains(['*', ','])
    };
    match names.iter().find(is_odd) {
        Some(name) => bail!("`{}` is no user's name; {HINT}", name.escape_debug()),
        None => Ok(Users(names)),
    }
}

fn shares(value: &DeValue<'_>) -> Result<Vec<PathBuf>> {
    let paths: Vec<PathBuf> = values(value)?.iter().map(|path| path.trim().into()).collect();
    ensure!(paths.iter().all(|path| path.is_absolute()), "a share is an absolute path");
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use sord_profiles::Cores;

    use super::*;

    const EXAMPLE: &str = include_str!("../../../../docs/examples/gateway/policy.toml");

    #[test]
    fn the_example_reads_as_it_is_written() {
        let lending = parse(EXAMPLE).unwrap();
        assert_eq!((lending.publish, lending.resources.len()), (Publicity::Resources, 2));
        let limits: Vec<_> = lending.grants.iter().map(|it| (it.cores, it.hours.len())).collect();
        assert_eq!(limits, [(Some(Cores::whole(8)), 0), (Some(Cores::whole(64)), 2)]);
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (text, why) in [
            ("", "it has no `publish`"),
            (
                "publish = 'totals'\n[[lend]]\nuser = 'a'",
                "line 3: `user`: there is no such key here; the nearest is `users`",
            ),
            ("publish = 'totals'\n[lend]\nusers = 'a'", "with two brackets"),
            (
                "publish = 'totals'\n[[lend]]\nusers = 'a'\nresources = ['big']",
                "line 4: `resources`: there is no [resources.big]",
            ),
            ("publish = 'totals'\n[[lend]]\nusers = 'a'\nhours = []", "leave it out"),
            ("publish = 'totals'\nsend-up = true", "write a list of names"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(why), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

        /// As when it is read while an editor is still writing it.
        #[test]
        fn a_file_that_is_cut_short_publishes_no_more(length in 0..EXAMPLE.len()) {
            prop_assert!(parse(&EXAMPLE[..length]).ok().is_none_or(|it| it.publish == Publicity::Resources));
        }
    }
}

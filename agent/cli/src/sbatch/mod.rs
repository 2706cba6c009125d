//! A Slurm batch script as a job: its `#SBATCH` lines become flags, with Slurm's meanings.

mod directives;
mod meanings;

use std::{
    fs::File,
    io::Read,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use sord_profiles::{Bytes, Text};
use sord_protocol::Sbatch;

use self::meanings::Wishes;
use crate::exit::Misuse;

/// It travels with the job's arguments.
const LARGEST: Bytes = Bytes(512 << 10);

#[derive(Debug, PartialEq)]
pub(crate) struct Script {
    /// Each as `--name=value`.
    pub(crate) flags: Vec<String>,
    pub(crate) command: Vec<String>,
    pub(crate) sbatch: Sbatch,
    /// What its user is to be told will not be as under Slurm.
    pub(crate) remarks: Vec<String>,
}

impl Script {
    /// By its name, or else by its directives.
    pub(crate) fn is_at(path: &Path) -> bool {
        const HEAD: Bytes = Bytes(16 << 10);
        let is_named = path.extension().is_some_and(|it| it == "sbatch" || it == "slurm");
        let has_directives = |text: &str| text.starts_with("#!") && text.contains("\n#SBATCH");
        is_named
            || (path.is_file()
                && head(path, HEAD)
                    .is_ok_and(|it| has_directives(&String::from_utf8_lossy(&as_unix_text(&it)))))
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path.metadata()?.len() <= LARGEST.0, "it is over the limit of {LARGEST}");
            // A relative path that leaves the folder would be taken for a file that has to be sent.
            let is_outside = path.components().any(|part| part == Component::ParentDir);
            let name = if is_outside { path.canonicalize()? } else { path.into() };
            Self::parse(&head(path, LARGEST)?, name.to_str().context("its path must be UTF-8")?)
        };
        let mut script = read().with_context(|| path.display().to_string())?;
        script
            .remarks
            .iter_mut()
            .for_each(|remark| *remark = format!("{}: {remark}", path.display()));
        Ok(script)
    }

    /// Its commands may be in any encoding.
    fn parse(script: &[u8], path: &str) -> Result<Self> {
        let script = as_unix_text(script);
        let text = &*String::from_utf8_lossy(&script).into_owned();
        let first = text.lines().next().unwrap_or_default();
        ensure!(!first.contains('\r'), "its lines end in a bare CR; save it with LF or CRLF");
        let interpreter = first.strip_prefix("#!").map(str::trim).filter(|it| !it.is_empty());
        let interpreter =
            interpreter.context("its first line must name its interpreter, as in #!/bin/bash")?;
        let words = interpreter.splitn(2, [' ', '\t']).map(str::trim).chain([path]);

        let (directives, mut remarks) = directives::read(text)?;
        let mut wishes = Wishes::default();
        directives.iter().try_for_each(|directive| wishes.take(directive))?;
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        let (flags, sbatch) = wishes.settle(&name, &mut remarks)?;
        let command: Vec<String> = words.map(String::from).collect();
        let sbatch = Sbatch { script: Text(script), word: command.len() - 1, ..sbatch };
        Ok(Self { flags, command, sbatch, remarks })
    }
}

/// Sees to it that a script's output comes back to `folder`, or stays in a share. Gives the files here that
/// it is to replace or add to, which have to go along for that.
pub(crate) fn provide_for_output(
    sbatch: &mut Sbatch,
    (folder, is_shared): (&Path, bool),
    shares: &[PathBuf],
    outputs: &mut Vec<PathBuf>,
) -> Result<Vec<PathBuf>> {
    let mut inputs = Vec::new();
    for pattern in sbatch.output.iter_mut().chain(&mut sbatch.error).filter(|it| *it != "/dev/null")
    {
        let path = PathBuf::from(&*pattern);
        let inside = path.strip_prefix(folder).unwrap_or(&path);
        let is_inside = inside
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_inside && !(is_shared && shares.iter().any(|it| folder.join(&path).starts_with(it)))
        {
            bail!(Misuse(format!(
                "the script's output would go to {pattern}, and be lost with the job's own files; name a path inside {}",
                folder.display()
            )));
        } else if is_shared {
            continue;
        }
        *pattern = inside.to_string_lossy().into();
        inputs.extend(folder.join(inside).is_file().then(|| inside.to_owned()));
        if !outputs.is_empty() && !outputs.iter().any(|output| inside.starts_with(output)) {
            ensure!(
                !pattern.contains('%'),
                Misuse(format!(
                    "with --output, the script's own {pattern} would not come back; leave --output out, or name a folder that holds it"
                ))
            );
            outputs.push(inside.into());
        }
    }
    Ok(inputs)
}

/// A shell reads neither a byte-order mark nor Windows' line endings.
fn as_unix_text(script: &[u8]) -> Vec<u8> {
    let lines = script
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(script)
        .split_inclusive(|byte| *byte == b'\n');
    lines
        .flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |line| [line, b"\n"]))
        .flatten()
        .copied()
        .collect()
}

fn head(path: &Path, most: Bytes) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most.0).read_to_end(&mut bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn parse(lines: &str) -> Result<Script> {
        Script::parse(format!("#!/bin/bash -e\n{lines}\necho\n").as_bytes(), "job.sbatch")
    }

    #[test]
    fn directives_mean_what_they_do_to_slurm() {
        for (directives, flag) in [
            ("--time=90", "--time-limit=90m"),
            ("-t 1:30", "--time-limit=2m"),
            ("-t2:00:00", "--time-limit=120m"),
            ("--time 1-2", "--time-limit=1560m"),
            ("--time=1-0:5 # a day", "--time-limit=1445m"),
            ("-n 2 -c 3", "--cores=6"),
            ("-N 1 --ntasks-per-node=4", "--cores=4"),
            ("--mem=500", "--memory=500MiB"),
            ("--mem-per-cpu=2G --cpus-per-task=3", "--memory=6144MiB"),
            ("--gres=gpu", "--gpus=1"),
            ("--gres=gpu:a100:2", "--require=gpu.model=a100"),
            ("-n2 --gpus-per-task=2", "--gpus=4"),
            ("--array=0-15:4%2", "--array=0-15:4"),
            ("--job='my fit'", "--name=my fit"),
            ("-J a -J b", "--name=b"),
            ("--export=ALL,N=3", "--env=N=3"),
        ] {
            let script = parse(&format!("#SBATCH {directives}")).unwrap();
            assert!(script.flags.iter().any(|it| it == flag), "{directives}: {:?}", script.flags);
            assert_eq!(script.command, ["/bin/bash", "-e", "job.sbatch"]);
        }
    }

    #[test]
    fn a_script_from_windows_is_the_same_script() {
        let saved = "\u{feff}#!/bin/bash -e\r\n#SBATCH -c 2\r\necho\r\n";
        assert_eq!(
            Script::parse(saved.as_bytes(), "job.sbatch").unwrap(),
            parse("#SBATCH -c 2").unwrap()
        );
    }

    #[test]
    fn each_directive_that_is_not_honoured_is_named() {
        let script =
            parse("#SBATCH -p long --exclusive --mail-user me\n##SBATCH --hold\nls\n#SBATCH -c 4")
                .unwrap();
        let remarks = script.remarks.join("\n");
        for named in ["line 2: `-p long`", "line 2: `--exclusive`", "`--mail-user me`", "line 5"] {
            assert!(remarks.contains(named), "{remarks}");
        }
        assert!(script.flags.contains(&"--cores=1".into()) && !remarks.contains("hold"));
    }

    #[test]
    fn a_script_that_would_go_wrong_without_a_directive_is_refused() {
        let error = parse("#SBATCH -N 4\n#SBATCH --dependency=afterok:7").unwrap_err().to_string();
        assert!(
            error.contains("line 2: `-N 4`") && error.contains("line 3: `--dependency"),
            "{error}"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_directive_becomes_anything_but_flags(lines in "(#SBATCH( (-[tcnNJaGé]|--(mem|gres|time|export)=?)? ?['\"#é0-9:,%G-]{0,12}){0,3}\n){0,4}") {
            let flags = parse(&lines).map(|script| script.flags).unwrap_or_default();
            prop_assert!(flags.iter().all(|flag| flag.starts_with("--") && flag.contains('=')));
        }
    }
}

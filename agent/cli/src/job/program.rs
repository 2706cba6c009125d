//! What a job's program needs of a node, judged from what its name means on this machine.

use std::{
    cell::RefCell,
    collections::HashMap,
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use sord_daemon::schema::JobRequest;
use sord_host::Executable;
use sord_profiles::{PROGRAM_FOLDERS, Requirement, SYSTEM_FOLDERS, Text};

use super::inputs::Inputs;
use crate::exit::Refusal;

pub(super) struct Surroundings<'a> {
    /// What a relative path starts from.
    pub(super) folder: &'a Path,
    pub(super) shares: &'a [PathBuf],
    pub(super) inputs: &'a Inputs,
    /// Whether an earlier task makes a file.
    pub(super) is_made: &'a dyn Fn(&Path) -> bool,
    pub(super) lookups: &'a Lookups,
}

/// The environment that each bare program has been found in, if any.
#[derive(Debug, Clone, Default)]
pub(super) struct Lookups(RefCell<HashMap<PathBuf, Option<PathBuf>>>);

impl Lookups {
    fn in_environment(&self, program: &Path) -> Option<PathBuf> {
        let find = || on_path(program).filter(|found| environment_of(found).is_some());
        self.0.borrow_mut().entry(program.into()).or_insert_with(find).clone()
    }
}

impl Surroundings<'_> {
    /// Adds the requirements that the command's program implies.
    pub(super) fn provide_for(&self, request: &mut JobRequest) -> Result<()> {
        let Some(program) = request.command.first().cloned() else { return Ok(()) };
        self.keep_environment(program.as_path(), request)?;
        if let Ok(name) = program.as_path().strip_prefix(self.folder)
            && request.chdir.is_none()
            && !self.is_on_nodes(program.as_path())
        {
            bail!(Refusal(format!(
                "no node has `{program}`; name it as `./{}`, and it is sent along",
                name.display()
            )));
        }
        if !program.0.contains(&b'/')
            || program.as_path().is_absolute()
            || (self.is_made)(program.as_path())
        {
            return Ok(());
        }
        let file = self.folder.join(program.as_path());
        match file.metadata() {
            Ok(found) if is_runnable(&found) => {}
            Ok(_) => {
                bail!(Refusal(format!("`{program}` is not executable; `chmod +x` makes it so")))
            }
            // A share need not be mounted here, and `--input` may bring a file from elsewhere.
            Err(_) if request.chdir.is_some() || self.is_sent(program.as_path()) => return Ok(()),
            Err(error) => bail!(Refusal(format!("`{program}`: {error}"))),
        }
        match Executable::inspect(&file).with_context(|| program.to_string())? {
            Executable::Binary { arch, libraries, has_own_path } => {
                let finds_its_own = has_own_path || request.env.contains_key("LD_LIBRARY_PATH");
                let libraries =
                    libraries.iter().filter(|name| self.is_systems(name, finds_its_own));
                let needs =
                    libraries.map(|name| ("library", &**name)).chain(arch.map(|a| ("arch", a)));
                request
                    .require
                    .extend(needs.flat_map(|(key, value)| Requirement::equals(key, value)));
                Ok(())
            }
            Executable::Script(words) => self.interpret(&program, &words, request),
            Executable::Other => Ok(()),
        }
    }

    fn interpret(&self, script: &Text, words: &[String], request: &mut JobRequest) -> Result<()> {
        if words.last().is_some_and(|word| word.ends_with('\r')) {
            bail!(Refusal(format!(
                "`{script}` has Windows line endings, so Linux cannot read its #! line; \
                 `dos2unix` converts it"
            )));
        }
        let is_env = words.first().is_some_and(|first| first.ends_with("/env"));
        let is_setting = |word: &&String| word.starts_with('-') || word.contains('=');
        let Some(interpreter) = words.iter().skip(is_env.into()).find(|word| !is_setting(word))
        else {
            return Ok(());
        };
        self.keep_environment(Path::new(interpreter), request)?;
        if interpreter.contains('/') || !request.env.contains_key("PATH") {
            request.require.extend(Requirement::to_run(interpreter));
        }
        Ok(())
    }

    /// A program of a virtualenv or conda environment runs from there or not at all. The system's
    /// program of the same name would give other results, and nothing would say so.
    fn keep_environment(&self, program: &Path, request: &mut JobRequest) -> Result<()> {
        let is_bare = program.components().count() == 1 && program.is_relative();
        let found = match is_bare {
            true if request.env.contains_key("PATH") => None,
            true => self.lookups.in_environment(program),
            false => Some(self.folder.join(program)),
        };
        let Some((bin, root)) = found.as_deref().and_then(environment_of) else { return Ok(()) };
        if self.shares.iter().any(|share| root.starts_with(share)) {
            let path = format!("{}:{}", bin.display(), PROGRAM_FOLDERS.join(":"));
            request.env.entry("PATH".into()).or_insert(path.as_str().into());
            request.require.push(Requirement::equals("share", &root.to_string_lossy())?);
        } else if !SYSTEM_FOLDERS.iter().any(|folder| program.starts_with(folder)) {
            bail!(Refusal(format!(
                "`{}` belongs to the environment {}, which no node shares. Put the environment in \
                 a folder that agents offer with --share, or name an installed program by its full \
                 path, such as /usr/bin/{}",
                program.display(),
                root.display(),
                program.file_name().unwrap_or_default().display()
            )));
        }
        Ok(())
    }

    /// A program that finds its own libraries still takes the C library from the system.
    fn is_systems(&self, library: &str, finds_its_own: bool) -> bool {
        let name = library.split('@').next().unwrap_or(library);
        let is_core = ["libc.so", "libm.so"].iter().any(|core| name.starts_with(core));
        !self.inputs.has_file_called(name) && (is_core || !finds_its_own)
    }

    fn is_on_nodes(&self, path: &Path) -> bool {
        SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
            || self.shares.iter().any(|share| path.starts_with(share))
    }

    fn is_sent(&self, program: &Path) -> bool {
        let name = program.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| self.inputs.has_file_called(name))
    }
}

/// The folder that holds a program, and the environment that this is the `bin` of.
fn environment_of(program: &Path) -> Option<(&Path, &Path)> {
    let bin = program.parent().filter(|folder| folder.ends_with("bin"))?;
    let root = bin.parent()?;
    ["pyvenv.cfg", "conda-meta"].iter().any(|mark| root.join(mark).exists()).then_some((bin, root))
}

fn on_path(program: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(program));
    candidates.find(|file| file.metadata().is_ok_and(|found| is_runnable(&found)))
}

fn is_runnable(file: &std::fs::Metadata) -> bool {
    file.is_file() && file.permissions().mode() & 0o111 != 0
}

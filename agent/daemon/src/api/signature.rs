//! Which application a requested job is.

use std::{
    collections::HashMap,
    path::{Component, Path, PathBuf},
};

use sord_profiles::{Bytes, Cores, Files, Hint, Identity, Signature, Text};
use sord_protocol::Digest;
use sord_runner::Kind;

use super::{failure::Result, schema::JobRequest, submission::duration};

/// A request's files, by the names that its command has for them.
struct Named<'a> {
    /// With their hashes, where those were given.
    files: HashMap<PathBuf, (Bytes, Option<Digest>)>,
    /// The system's programs that the application is made of.
    programs: Vec<(&'a Text, Digest)>,
    besides: Bytes,
}

impl JobRequest {
    /// There is none without a command. It is taken to read so many bytes `besides` its own inputs.
    pub(super) fn signature(
        &self,
        mut hash: impl FnMut(&Text) -> Option<Digest>,
        besides: Bytes,
    ) -> Result<Option<Signature>> {
        let Some(identity) = Identity::of(&self.command) else { return Ok(None) };
        let sent = self.inputs.entries().iter().filter_map(|entry| match entry.kind {
            Kind::File { digest, size, .. } => Some((&entry.path, Bytes(size), Some(digest))),
            _ => None,
        });
        let shared = self.shared_files.iter().map(|file| (&file.path, file.size, file.digest));
        let files =
            sent.chain(shared).map(|(path, size, hash)| (plain(path.as_path()), (size, hash)));
        let installed = identity.files(&self.command).filter_map(|word| Some((word, hash(word)?)));
        let named = Named { files: files.collect(), programs: installed.collect(), besides };

        let env: Vec<_> =
            self.env.iter().map(|(name, value)| (name.as_str().into(), value.clone())).collect();
        let hint =
            Hint::of(duration("runtime", self.runtime)?, duration("time_limit", self.time_limit)?);
        Ok(Signature::of(
            &self.command,
            &env,
            &named,
            Cores::about(self.cores.unwrap_or(Cores::ONE).get() * f64::from(self.ranks.max(1))),
            hint,
        ))
    }
}

impl Files for Named<'_> {
    fn hash(&self, word: &Text) -> Option<[u8; 32]> {
        let given = self.files.get(&plain(word.as_path())).and_then(|(_, digest)| *digest);
        let installed = || Some(self.programs.iter().find(|(name, _)| *name == word)?.1);
        Some(given.or_else(installed)?.0)
    }

    fn size(&self, path: &Path) -> Option<Bytes> {
        (!self.files.is_empty()).then(|| Some(self.files.get(&plain(path))?.0))?
    }

    fn total(&self) -> Bytes {
        self.besides + self.files.values().map(|(size, _)| *size).sum()
    }
}

fn plain(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

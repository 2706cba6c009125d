//! Laying a job's inputs out in its folder.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{PermissionsExt, lchown},
    path::Path,
};

use sord_host::Account;

use crate::{
    Cache, Copies, FileError, Kind, Manifest,
    files::{At, lay_out_copy},
    finish_folder, lay_out,
};

pub(crate) fn lay_out_inputs(
    inputs: &Manifest,
    work: &Path,
    (cache, mut copies): (&Cache, Copies),
    owner: Option<&Account>,
) -> Result<(), FileError> {
    let hand_over = |path: &Path| owner.map_or(Ok(()), |owner| give(path, owner)).at(path);
    for parent in inputs.parents() {
        let (path, mode) = (work.join(parent), fs::Permissions::from_mode(Kind::folder_mode()));
        fs::create_dir_all(&path).and_then(|()| fs::set_permissions(&path, mode)).at(parent)?;
        hand_over(&path)?;
    }
    for entry in inputs.entries() {
        let path = work.join(entry.path.as_path());
        let from_cache = |mut file: &File| {
            let Kind::File { digest, .. } = entry.kind else { return Ok(()) };
            let mut source =
                File::open(cache.path(digest)).map_err(|_| FileError::Missing(digest))?;
            io::copy(&mut source, &mut file).map(drop).at(entry.path.as_path())
        };
        match entry.kind.digest().and_then(|digest| copies.0.remove(&digest)) {
            Some(copy) => lay_out_copy(&entry.kind, &path, copy)?,
            None => lay_out(&entry.kind, &path, from_cache)?,
        }
        hand_over(&path)?;
    }
    let mut innermost_first = inputs.entries().iter().rev();
    innermost_first
        .try_for_each(|entry| finish_folder(&entry.kind, &work.join(entry.path.as_path())))
}

pub(crate) fn give(path: &Path, account: &Account) -> io::Result<()> {
    lchown(path, Some(account.uid), Some(account.gid))
}

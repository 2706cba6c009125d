//! Laying a job's inputs out in its folder.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{PermissionsExt, lchown},
    path::Path,
};

use sord_host::Account;

use crate::{Cache, FileError, Kind, Manifest, files::At, finish_folder, lay_out};

pub(crate) fn lay_out_inputs(
    inputs: &Manifest,
    work: &Path,
    cache: &Cache,
    owner: Option<&Account>,
) -> Result<(), FileError> {
    let hand_over = |path: &Path| owner.map_or(Ok(()), |owner| give(path, owner)).at(path);
    for parent in inputs.parents() {
        let (path, mode) = (work.join(parent), fs::Permissions::from_mode(Kind::folder_mode()));
        fs::create_dir(&path).and_then(|()| fs::set_permissions(&path, mode)).at(parent)?;
        hand_over(&path)?;
    }
    for entry in inputs.entries() {
        let path = work.join(entry.path.as_path());
        lay_out(&entry.kind, &path, |mut file| {
            let Kind::File { digest, .. } = entry.kind else { return Ok(()) };
            let mut source =
                File::open(cache.path(digest)).map_err(|_| FileError::Missing(digest))?;
            io::copy(&mut source, &mut file).map(drop).at(entry.path.as_path())
        })?;
        hand_over(&path)?;
    }
    let mut innermost_first = inputs.entries().iter().rev();
    innermost_first
        .try_for_each(|entry| finish_folder(&entry.kind, &work.join(entry.path.as_path())))
}

pub(crate) fn give(path: &Path, account: &Account) -> io::Result<()> {
    lchown(path, Some(account.uid), Some(account.gid))
}

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufRead, Read, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use serde::de::DeserializeOwned;
use sord_protocol::{Digest, User};
use tempfile::{NamedTempFile, TempPath};

use super::{At, FileError, Manifest, bulk, bundle};
use crate::frame;

/// One user's files, each named by its hash. No user can learn what another has sent.
///
/// A file has its name only once all of it is on disk, and its time is when it was last wanted.
#[derive(Debug, Clone, PartialEq)]
pub struct Cache(PathBuf);

/// Second copies of large files, made as they arrived, so that a job can have them without their
/// being read again. Those that are not taken are deleted.
#[derive(Debug, Default)]
pub struct Copies(pub(crate) BTreeMap<Digest, TempPath>);

impl Cache {
    pub fn of(caches: &Path, user: &User) -> Self {
        Self(caches.join(&blake3::hash(user.0.as_bytes()).to_hex()[..32]))
    }

    /// One that is not a user's.
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Deletes every other file.
    pub fn retain(&self, kept: impl IntoIterator<Item = Digest>) -> Result<(), FileError> {
        self.create()?;
        let kept: BTreeSet<PathBuf> = kept.into_iter().map(|digest| self.path(digest)).collect();
        let files = fs::read_dir(&self.0).at(&self.0)?.flatten().map(|file| file.path());
        files
            .filter(|path| !kept.contains(path))
            .try_for_each(|path| fs::remove_file(&path).at(&path))
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.0.join(digest.to_string())
    }

    /// Those that it lacks, once any that the disk has damaged are deleted. It reads all the others.
    pub fn missing(&self, digests: impl IntoIterator<Item = Digest>) -> Vec<Digest> {
        self.absent(digests.into_iter().inspect(|digest| {
            let path = self.path(*digest);
            if hash_cached(&path).is_ok_and(|found| found != *digest) {
                let _ = fs::remove_file(path);
            }
        }))
    }

    /// Those that it has no file for. The others are marked as wanted, so that they are not cleared.
    pub fn absent(&self, digests: impl IntoIterator<Item = Digest>) -> Vec<Digest> {
        digests.into_iter().filter(|digest| touch(&self.path(*digest)).is_err()).collect()
    }

    /// Writes the files as a [`bundle`]. One that is gone is sent empty, so that the receiver finds it
    /// damaged, and does not take it for a broken connection.
    pub fn send(&self, digests: &[Digest], sink: &mut impl Write) -> io::Result<()> {
        for &digest in digests {
            match File::open(self.path(digest)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    sink.write_all(&bundle::header(digest, 0))?
                }
                opened => {
                    let file = bulk::Reader::new(opened?)?;
                    sink.write_all(&bundle::header(digest, file.left()))?;
                    bundle::pour(file, sink)?;
                }
            }
        }
        Ok(())
    }

    /// Takes in a [`bundle`]. A file that does not match its hash costs none of the others.
    pub fn receive(
        &self,
        reader: &mut impl BufRead,
        mut copies: Option<&mut Copies>,
    ) -> Result<(), FileError> {
        let (mut received, mut verdict) = (Vec::new(), Ok(()));
        self.create()?;
        while let Some(header) = bundle::next(reader)? {
            match self.spool(reader, header, copies.as_deref_mut()) {
                Err(mismatch @ FileError::Mismatch(_)) => verdict = Err(mismatch),
                spooled => received.push((header.0, spooled?)),
            }
        }
        self.commit(received).and(verdict)
    }

    /// Takes in one file.
    pub fn receive_one(
        &self,
        reader: &mut impl Read,
        digest: Digest,
        size: u64,
    ) -> Result<(), FileError> {
        self.create()?;
        self.commit(vec![(digest, self.spool(reader, (digest, size), None)?)])
    }

    pub fn save(&self, manifest: &Manifest) -> Result<Digest, FileError> {
        let bytes = frame::to_cbor(manifest);
        let digest = blake3::hash(&bytes).into();
        if !self.missing([digest]).is_empty() {
            self.receive_one(&mut bytes.as_slice(), digest, bytes.len() as u64)?;
        }
        Ok(digest)
    }

    /// Saves many documents at one go.
    pub fn save_all(&self, documents: &BTreeMap<Digest, Vec<u8>>) -> Result<(), FileError> {
        self.create()?;
        let missing = self.missing(documents.keys().copied());
        let spool = |digest: Digest| {
            let bytes = &documents[&digest];
            Ok((digest, self.spool(&mut bytes.as_slice(), (digest, bytes.len() as u64), None)?))
        };
        self.commit(missing.into_iter().map(spool).collect::<Result<_, FileError>>()?)
    }

    /// Saves one that can be made again, without waiting for the disk.
    pub fn note(&self, manifest: &Manifest) -> Result<Digest, FileError> {
        let (bytes, mut draft) = (frame::to_cbor(manifest), self.draft()?);
        let digest = blake3::hash(&bytes).into();
        draft.write_all(&bytes).at(&self.0)?;
        if !self.missing([digest]).is_empty() {
            draft.persist(self.path(digest)).map_err(|error| error.error).at(&self.0)?;
        }
        Ok(digest)
    }

    pub fn manifest(&self, digest: Digest) -> Result<Manifest, FileError> {
        self.document(digest)
    }

    pub fn document<T: DeserializeOwned>(&self, digest: Digest) -> Result<T, FileError> {
        const LARGEST: u64 = 256 << 20;
        let path = self.path(digest);
        let mut bytes = Vec::new();
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(FileError::Missing(digest))
            }
            opened => opened.at(&path),
        }?;
        file.take(LARGEST).read_to_end(&mut bytes).at(&path)?;
        if Digest::from(blake3::hash(&bytes)) != digest {
            return Err(FileError::Mismatch(digest));
        }
        frame::from_cbor(&bytes).at(&path)
    }

    pub(crate) fn draft(&self) -> Result<NamedTempFile, FileError> {
        self.create()?;
        NamedTempFile::new_in(&self.0).at(&self.0)
    }

    /// Moves a file here as a draft. It takes no other's place, which ext4 would first flush it for.
    pub(crate) fn draft_from(&self, path: &Path) -> io::Result<TempPath> {
        let rename = |draft: &Path| fs::rename(path, draft);
        Ok(tempfile::Builder::new().rand_bytes(16).make_in(&self.0, rename)?.into_temp_path())
    }

    /// Takes in a manifest and its files from another cache on the same disk. Any that are not there are
    /// left for whoever wants them to miss.
    pub fn take_from(&self, other: &Self, list: Digest) -> Result<(), FileError> {
        let digests = other.manifest(list)?.digests().into_iter().chain([list]);
        let files: Vec<_> = digests
            .map(|digest| (digest, other.path(digest)))
            .filter(|(_, path)| touch(path).is_ok())
            .collect();
        self.adopt(&files)
    }

    /// Takes in files that nothing will change any more, by linking rather than copying them.
    pub(crate) fn adopt(&self, files: &[(Digest, PathBuf)]) -> Result<(), FileError> {
        self.create()?;
        self.sync(files.iter().map(|(_, path)| path.as_path()))?;
        for (digest, path) in files.iter().filter(|(it, _)| !self.missing([*it]).is_empty()) {
            match fs::hard_link(path, self.path(*digest)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(error).at(path);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn spool(
        &self,
        reader: &mut impl Read,
        (digest, size): (Digest, u64),
        copies: Option<&mut Copies>,
    ) -> Result<TempPath, FileError> {
        let (draft, is_large) =
            (|| NamedTempFile::new_in(&self.0).at(&self.0), size >= bulk::LARGE);
        let file = draft()?;
        bulk::bypass_memory(file.as_file(), size);
        let mut copy = (is_large && copies.is_some()).then(draft).transpose()?;
        bundle::copy(reader, (digest, size), |piece| {
            bulk::write(file.as_file(), piece, is_large).at(&self.0)?;
            copy.iter_mut().try_for_each(|copy| copy.write_all(piece)).at(&self.0)
        })?;
        if let Some((copies, copy)) = copies.zip(copy) {
            copies.0.insert(digest, copy.into_temp_path());
        }
        Ok(file.into_temp_path())
    }

    fn commit(&self, files: Vec<(Digest, TempPath)>) -> Result<(), FileError> {
        if files.is_empty() {
            return Ok(());
        }
        self.sync(files.iter().map(|(_, path)| &**path))?;
        for (digest, path) in files {
            path.persist(self.path(digest)).map_err(|error| error.error).at(&self.0)?;
        }
        File::open(&self.0).and_then(|folder| folder.sync_all()).at(&self.0)
    }

    /// One flush of the file system is quicker than very many of single files.
    fn sync<'a>(
        &self,
        mut files: impl ExactSizeIterator<Item = &'a Path>,
    ) -> Result<(), FileError> {
        match files.len() {
            ..=16 => files
                .try_for_each(|path| File::open(path).and_then(|file| file.sync_data()).at(path)),
            _ => rustix::fs::syncfs(File::open(&self.0).at(&self.0)?).at(&self.0),
        }
    }

    fn create(&self) -> Result<(), FileError> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0).at(&self.0)
    }
}

pub fn hash_file(path: &Path) -> Result<Digest, FileError> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(path).at(path)?).at(path)?;
    Ok(hasher.finalize().into())
}

fn hash_cached(path: &Path) -> io::Result<Digest> {
    let mut hasher = blake3::Hasher::new();
    bundle::pour(bulk::Reader::new(File::open(path)?)?, &mut hasher)?;
    Ok(hasher.finalize().into())
}

/// Lets the owner read what a job left unreadable.
pub(crate) fn make_readable(path: &Path, mode: u32, needed: u32) -> io::Result<()> {
    if mode & needed == needed {
        return Ok(());
    }
    fs::set_permissions(path, fs::Permissions::from_mode(mode | needed))
}

fn touch(path: &Path) -> rustix::io::Result<()> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    rustix::fs::utimensat(
        CWD,
        path,
        &Timestamps { last_access: now, last_modification: now },
        AtFlags::empty(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_and_true_files_get_in_and_only_for_their_user() {
        let folder = tempfile::tempdir().unwrap();
        let [alice, bob] =
            ["alice", "bob"].map(|name| Cache::of(folder.path(), &User(name.into())));
        let digest = Digest::from(blake3::hash(b"hello"));
        assert!(matches!(
            alice.receive_one(&mut &b"jello"[..], digest, 5),
            Err(FileError::Mismatch(_))
        ));
        assert!(matches!(
            alice.receive_one(&mut &b"hell"[..], digest, 5),
            Err(FileError::Transfer(_))
        ));
        assert_eq!(fs::read_dir(&alice.0).unwrap().count(), 0);

        alice.receive_one(&mut &b"hello"[..], digest, 5).unwrap();
        assert_eq!((alice.missing([digest]), bob.missing([digest])), (vec![], vec![digest]));

        let mut stream = Vec::new();
        alice.send(&[digest], &mut stream).unwrap();
        bob.receive(&mut stream.as_slice(), None).unwrap();
        assert_eq!(fs::read(bob.path(digest)).unwrap(), b"hello");
    }

    #[test]
    fn a_large_file_of_any_length_is_kept_sent_and_copied_whole() {
        let folder = tempfile::tempdir().unwrap();
        let [alice, bob] =
            ["alice", "bob"].map(|name| Cache::of(folder.path(), &User(name.into())));
        let mut content = vec![0; bulk::LARGE as usize + 5000];
        blake3::Hasher::new().finalize_xof().fill(&mut content);
        let digest = Digest::from(blake3::hash(&content));
        alice.receive_one(&mut &content[..], digest, content.len() as u64).unwrap();

        let (mut stream, mut copies) = (Vec::new(), Copies::default());
        alice.send(&[digest], &mut stream).unwrap();
        bob.receive(&mut &stream[..], Some(&mut copies)).unwrap();
        assert!(
            bob.missing([digest]).is_empty() && fs::read(&copies.0[&digest]).unwrap() == content
        );
    }
}

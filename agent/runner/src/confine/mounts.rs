//! The file system that a job sees: built up from nothing, so what is not named here is not there.

use std::{
    ffi::CString,
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_bind_recursive,
    mount_change, unmount,
};
use sord_profiles::{JOB_FOLDER, SYSTEM_FOLDERS};

use super::{HOME, IMAGE, Method, Namespaces, SCRATCH, Saving, Step, sys};
use crate::Folder;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const GPU_CONTROL_DEVICES: [&str; 3] = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"];

struct NewRoot(PathBuf);

/// Replaces the caller's root. It must be in mount and PID namespaces of its own.
pub(super) fn enter(
    folder: &Folder,
    namespaces: &Namespaces,
    saving: Option<&Saving>,
) -> io::Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .step("detach the mounts")?;
    let root = NewRoot(folder.0.join("root"));
    root.mount("tmpfs", "/", MountFlags::NODEV, "mode=755,size=1m")?;

    for system in SYSTEM_FOLDERS.map(Path::new) {
        match fs::read_link(system) {
            Ok(target) => symlink(target, root.at(system))?,
            Err(_) if system.is_dir() => root.bind(system, system, true)?,
            Err(_) => {}
        }
    }
    // Under systemd, this is a link into /run.
    if let Some(resolver) =
        fs::canonicalize("/etc/resolv.conf").ok().filter(|path| !root.at(path).exists())
    {
        root.bind(&resolver, &resolver, true)?;
    }
    root.devices(namespaces)?;
    root.mount("proc", "/proc", MountFlags::NODEV | MountFlags::NOEXEC, "")?;
    for (source, target) in
        [(folder.work(), JOB_FOLDER), (folder.home(), HOME), (folder.tmp(), "/tmp")]
    {
        root.bind(&source, Path::new(target), false)?;
    }
    symlink("../tmp", root.at("/var/tmp"))?;
    if let Some(saving) = saving {
        root.bind(&folder.image(), Path::new(IMAGE), false)?;
        if !matches!(saving.method, Method::Signal(_)) {
            // Saved processes need what they had in shared memory too.
            root.bind(&folder.shared_memory(), Path::new("/dev/shm"), false)?;
            root.mount("tmpfs", SCRATCH, MountFlags::NODEV, "mode=1777,size=16m")?;
        }
    }
    for share in &namespaces.shares {
        root.bind(&share.path, &share.path, !share.writable)?;
    }
    // The state folder may lie inside something that is shown, under whatever name that has.
    let shown = SYSTEM_FOLDERS
        .iter()
        .map(Path::new)
        .chain(namespaces.shares.iter().map(|s| s.path.as_path()));
    for shown in shown {
        let inside =
            shown.canonicalize().ok().and_then(|real| namespaces.hidden.strip_prefix(real).ok());
        if let Some(inside) = inside {
            root.mount("tmpfs", shown.join(inside), MountFlags::RDONLY, "mode=0,size=4k")?;
        }
    }

    std::env::set_current_dir(&root.0)?;
    rustix::process::pivot_root(".", ".").step("change the root")?;
    unmount(".", UnmountFlags::DETACH).step("drop the old root")?;
    let sealed = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    rustix::mount::mount_remount("/", sealed, "").step("seal the root")
}

impl NewRoot {
    fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    fn mount(
        &self,
        kind: &str,
        path: impl AsRef<Path>,
        flags: MountFlags,
        options: &str,
    ) -> io::Result<()> {
        let target = self.at(&path);
        fs::create_dir_all(&target)?;
        mount(kind, &target, kind, flags | MountFlags::NOSUID, CString::new(options)?.as_c_str())
            .step(format_args!("mount {}", path.as_ref().display()))
    }

    fn bind(&self, source: &Path, path: &Path, read_only: bool) -> io::Result<()> {
        let target = self.at(path);
        let bind = || {
            mount_point(source, &target)?;
            mount_bind_recursive(source, &target)?;
            sys::restrict_mount(&target, read_only)
        };
        bind().step(format_args!("mount {}", path.display()))
    }

    fn devices(&self, namespaces: &Namespaces) -> io::Result<()> {
        let control = GPU_CONTROL_DEVICES.iter().filter(|_| !namespaces.gpus.is_empty());
        let names = DEVICES.iter().chain(control).map(|name| name.to_string());
        let gpus = namespaces.gpus.iter().map(|minor| format!("nvidia{minor}"));
        for device in
            names.chain(gpus).map(|name| Path::new("/dev").join(name)).filter(|path| path.exists())
        {
            mount_point(&device, &self.at(&device))?;
            mount_bind(&device, self.at(&device))
                .step(format_args!("mount {}", device.display()))?;
        }
        let links = [
            ("fd", "/proc/self/fd"),
            ("stdin", "fd/0"),
            ("stdout", "fd/1"),
            ("stderr", "fd/2"),
            ("ptmx", "pts/ptmx"),
        ];
        links.iter().try_for_each(|(name, target)| symlink(target, self.at("/dev").join(name)))?;
        self.mount("devpts", "/dev/pts", MountFlags::NOEXEC, "newinstance,ptmxmode=0666")?;
        let options = format!("mode=1777,size={}", namespaces.shared_memory.0.max(4096));
        self.mount("tmpfs", "/dev/shm", MountFlags::NODEV, &options)
    }
}

fn mount_point(source: &Path, target: &Path) -> io::Result<()> {
    match target.parent().filter(|_| !source.is_dir()) {
        Some(parent) => fs::create_dir_all(parent).and_then(|()| File::create(target).map(drop)),
        None => fs::create_dir_all(target),
    }
}

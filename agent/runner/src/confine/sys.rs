//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::{
    ffi::CString,
    io, mem,
    os::{
        fd::RawFd,
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::Path,
    process::Command,
    ptr,
    time::Duration,
};

use rustix::process::Pid;
use sord_profiles::{Bytes, Usage};

/// Forks, into new namespaces if `flags` names any. The child gets `None`.
///
/// Refuses unless the process has a single thread.
pub(crate) fn fork_into(flags: libc::c_int) -> io::Result<Option<Pid>> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("cannot fork a process that has threads"));
    }
    // SAFETY: With no new stack and no sharing flags, `clone` is `fork`. No other thread exists, so
    // the child inherits no lock that is held and no half-changed memory.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) })?;
    Ok(Pid::from_raw(pid as i32))
}

/// Ends a forked child without running the destructors of what it shares with its parent.
pub(crate) fn exit_now() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

/// Closes every descriptor but the standard three and `kept`. The caller must never return to their
/// owners.
pub(crate) fn close_all_but(kept: RawFd) -> io::Result<()> {
    let open = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> =
        open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && *fd != kept) {
        // SAFETY: Only a forked child calls this, and it ends by `exit_now`, so the objects that own
        // these descriptors are never used or dropped.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Makes a mount and all beneath it ignore set-id bits and devices, and perhaps read-only.
pub(crate) fn restrict_mount(path: &Path, read_only: bool) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let access = if read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
    let attr_set = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | access;
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (attributes, size) = (&raw const attributes, size_of_val(&attributes));
    // SAFETY: Both pointers are valid for the call, and the size is the structure's own.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::AT_RECURSIVE,
            attributes,
            size,
        )
    };
    check(result).map(drop)
}

/// Leaves the agent's session keyring, which may hold its owner's tickets, for an empty one.
pub(crate) fn leave_keyring() {
    // SAFETY: A null name is allowed, and asks for an anonymous keyring. Failure means that there
    // are no keyrings here.
    unsafe {
        libc::syscall(
            libc::SYS_keyctl,
            libc::KEYCTL_JOIN_SESSION_KEYRING,
            ptr::null::<libc::c_char>(),
        )
    };
}

/// Undoes what `nohup` or a shell's `&` did to the agent, which a job would inherit.
pub(crate) fn reset_signals() {
    for signal in (1..32).filter(|signal| *signal != libc::SIGPIPE) {
        // SAFETY: The default disposition runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Has a command lead a session of its own and adopt its orphans, so that all of a job is one tree.
pub(crate) fn make_root_of_all(command: &mut Command) {
    let lead = || {
        rustix::process::setsid()?;
        Ok(rustix::process::set_child_subreaper(Some(Pid::INIT))?)
    };
    // SAFETY: The closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(lead) };
}

/// Makes a time namespace for the caller's children.
pub(crate) fn unshare_time() -> io::Result<()> {
    // SAFETY: This flag unshares no memory and no descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWTIME) }?)
}

/// Whether the caller is the first process of a job that has namespaces.
pub(crate) fn is_in_own_namespace() -> bool {
    std::process::id() == 1
}

/// Kills every other process in the caller's PID namespace, if the caller is its first process.
pub(crate) fn kill_namespace() {
    if is_in_own_namespace() {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(-1, libc::SIGKILL) };
    }
}

/// What all the children that have been waited for have used, with all that they waited for.
pub(crate) fn childrens_usage() -> Usage {
    // SAFETY: `rusage` is plain integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: The pointer is valid for the call, which fails only if it is not.
    unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage) };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let blocks = |count: libc::c_long| Bytes(count as u64 * 512);
    Usage {
        cpu: time(usage.ru_utime) + time(usage.ru_stime),
        peak_memory: Bytes(usage.ru_maxrss as u64 * 1024),
        read: blocks(usage.ru_inblock),
        written: blocks(usage.ru_oublock),
        ..Usage::default()
    }
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

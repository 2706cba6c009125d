//! The first process of a job: it confines itself, starts the command, and leaves no survivor.

use std::{
    fs,
    io::{self, PipeReader, PipeWriter},
    os::fd::AsRawFd,
    process::Command,
};

use rustix::{
    fs::Mode,
    process::{self, DumpableBehavior, Gid, Pid, Signal, Uid, WaitOptions},
    thread,
};
use sord_host::{Account, Tree};
use sord_protocol::Ending;

use super::{Identity, Step, mounts, second_layer, sys};
use crate::{Folder, cgroups::JobGroups, control::Launch, frame};

/// Low enough that the machine's owner hardly notices.
const NICENESS: i32 = 10;

/// The job's ends of its pipes.
pub(crate) struct Pipes {
    pub(crate) stdin: PipeReader,
    pub(crate) stdout: PipeWriter,
    pub(crate) stderr: PipeWriter,
    /// Takes the [`Ending`].
    pub(crate) report: PipeWriter,
}

/// Starts the job, and gives the id of its first process.
pub(crate) fn spawn(
    launch: &Launch,
    folder: &Folder,
    groups: &JobGroups,
    pipes: Pipes,
) -> io::Result<Pid> {
    let own = (process::geteuid().as_raw(), process::getegid().as_raw());
    let flags = match (&launch.confinement.namespaces, &launch.confinement.identity) {
        (None, _) => 0,
        (Some(_), Identity::Switch(_)) => {
            libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC
        }
        (Some(_), Identity::Keep) => {
            libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUSER
        }
    };
    if let Some(child) = sys::fork_into(flags).step("create namespaces")? {
        return Ok(child);
    }
    let Pipes { stdin, stdout, stderr, report } = &pipes;
    let kept = vec![stdin.as_raw_fd(), stdout.as_raw_fd(), stderr.as_raw_fd(), report.as_raw_fd()];
    let confined =
        sys::close_all_but(kept).and_then(|()| confine(launch, folder, groups, &pipes, own));
    let Pipes { stdin, stdout, stderr, report } = pipes;
    let ending = confined
        .and_then(|()| run(launch, stdin, stdout, stderr))
        .unwrap_or_else(|error| Ending::CannotStart(error.to_string()));
    // If the supervisor is gone, nobody is left to tell.
    let _ = frame::write(report, &ending);
    sys::exit_now()
}

fn confine(
    launch: &Launch,
    folder: &Folder,
    groups: &JobGroups,
    pipes: &Pipes,
    own: (u32, u32),
) -> io::Result<()> {
    let confinement = &launch.confinement;
    // Standard input is the supervisor's socket, whose being open says that it is alive.
    rustix::stdio::dup2_stdin(&pipes.stdin)?;
    if confinement.namespaces.is_some() && confinement.identity == Identity::Keep {
        map_ids(own).step("map the user")?;
    }
    groups.enter().step("enter the cgroup")?;
    process::setsid()?;
    process::umask(Mode::from_raw_mode(0o022));
    // Both are courtesies that some kernels lack: be first to go when memory runs out, and yield
    // to the owner also where each session is scheduled as a group.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    let _ = fs::write("/proc/self/autogroup", NICENESS.to_string());

    if let Some(namespaces) = &confinement.namespaces {
        mounts::enter(folder, namespaces)?;
    }
    std::env::set_current_dir(&launch.chdir)
        .step(format_args!("enter {}", launch.chdir.display()))?;
    if let Identity::Switch(account) = &confinement.identity {
        switch_to(account, pipes).step("drop root")?;
    }
    sys::leave_keyring();
    sys::reset_signals();
    thread::set_no_new_privs(true)?;
    if let Some(namespaces) =
        confinement.namespaces.as_ref().filter(|namespaces| namespaces.landlock)
    {
        second_layer::restrict(&namespaces.shares).step("apply Landlock")?;
    }
    // The job runs as the same user, and must not read this process or take it over.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    process::set_child_subreaper(Some(process::getpid()))?;
    Ok(process::setpriority_process(None, process::getpriority_process(None)?.max(NICENESS))?)
}

/// Root is never mapped, so the command starts with no capability, even in its own namespaces.
fn map_ids((uid, gid): (u32, u32)) -> io::Result<()> {
    let inside = |id| if id == 0 { Account::NOBODY.uid } else { id };
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{} {uid} 1", inside(uid)))?;
    fs::write("/proc/self/gid_map", format!("{} {gid} 1", inside(gid)))
}

fn switch_to(account: &Account, pipes: &Pipes) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    // Opening /dev/stdout opens the pipe anew, which only its owner may do.
    rustix::fs::fchown(&pipes.stdin, Some(uid), None)?;
    rustix::fs::fchown(&pipes.stdout, Some(uid), None)?;
    rustix::fs::fchown(&pipes.stderr, Some(uid), None)?;
    thread::set_thread_groups(
        &account.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>(),
    )?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

fn run(
    launch: &Launch,
    stdin: PipeReader,
    stdout: PipeWriter,
    stderr: PipeWriter,
) -> io::Result<Ending> {
    let Some((program, arguments)) = launch.command.split_first() else {
        return Ok(Ending::Exited(0));
    };
    let spawned = Command::new(program.as_os_str())
        .args(arguments.iter().map(|argument| argument.as_os_str()))
        .env_clear()
        .envs(launch.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())))
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .spawn();
    // Otherwise a job that closes its input would never be seen to have done so.
    rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
    let command = match spawned {
        Ok(child) => Pid::from_child(&child),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(Ending::NoSuchProgram(program.clone()));
        }
        Err(error) => return Err(error).step(format_args!("run `{program}`")),
    };
    let status = loop {
        match process::wait(WaitOptions::empty())? {
            Some((pid, status)) if pid == command => break status,
            _ => {}
        }
    };
    end_survivors();
    Ok(match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => Ending::Exited(code as u8),
        (None, signal) => Ending::Signalled(signal.unwrap_or_default() as u8),
    })
}

/// Orphans come to this process, so when it has no child left, nothing of the job is.
fn end_survivors() {
    loop {
        sys::kill_namespace();
        for pid in Tree::beneath(process::getpid()).pids() {
            let _ = process::kill_process(pid, Signal::KILL);
        }
        if process::wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}

//! The first process of a job: it confines itself, and then runs the [`command`] whenever it is told.

use std::{
    fs,
    io::{self, PipeReader, PipeWriter},
    net::Shutdown,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    fs::Mode,
    process::{self, DumpableBehavior, Gid, Pid, Signal, Uid, WaitOptions},
    stdio, thread,
};
use sord_host::{Account, OwnIo};
use sord_profiles::JOB_FOLDER;

use super::{Confinement, Identity, Program, Ran, Step, command, mounts, second_layer, sys};
use crate::{Folder, cgroups::JobGroups, frame};

/// Low enough that the machine's owner hardly notices.
const NICENESS: i32 = 10;

/// The job's ends of its pipes.
pub(crate) struct Pipes {
    pub(crate) stdin: PipeReader,
    pub(crate) stdout: PipeWriter,
    pub(crate) stderr: PipeWriter,
}

/// A supervisor's hold on the first process. It can be read when that has something to report.
///
/// Whatever is sent to one that has died is lost, which shows in [`await_end`](Self::await_end).
pub(crate) struct Init {
    pid: Pid,
    socket: UnixStream,
}

impl Init {
    pub(crate) fn spawn(
        confinement: &Confinement,
        folder: &Folder,
        groups: &JobGroups,
        pipes: Pipes,
    ) -> io::Result<Self> {
        const OWN: libc::c_int = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC;
        let own = (process::geteuid().as_raw(), process::getegid().as_raw());
        let flags = match (&confinement.namespaces, &confinement.identity) {
            (None, _) => 0,
            (Some(_), Identity::Switch(_)) => OWN,
            (Some(_), Identity::Keep) => OWN | libc::CLONE_NEWUSER,
        };
        let (socket, supervisor) = UnixStream::pair()?;
        if let Some(pid) = sys::fork_into(flags).step("create namespaces")? {
            return Ok(Self { pid, socket });
        }
        let confined = adopt(pipes)
            .and_then(|()| sys::close_all_but(supervisor.as_raw_fd()))
            .map(|()| OwnIo::open())
            .and_then(|io| confine(confinement, folder, groups, own).map(|()| io));
        let verdict = confined.as_ref().map(drop).map_err(ToString::to_string);
        // If the supervisor is gone, nobody is left to tell.
        let _ = frame::write(&supervisor, &verdict)
            .and_then(|()| command::serve(&supervisor, confined?));
        sys::exit_now()
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    pub(crate) fn await_confinement(&mut self) -> io::Result<()> {
        frame::read::<Result<(), String>>(&self.socket)?.map_err(io::Error::other)
    }

    pub(crate) fn load(&mut self, program: &Program) {
        let _ = frame::write(&self.socket, program);
    }

    pub(crate) fn run(&mut self, task: Option<u32>) {
        let _ = frame::write(&self.socket, &task);
    }

    pub(crate) fn await_end(&mut self) -> Ran {
        frame::read(&self.socket).unwrap_or_else(|_| {
            self.reap();
            Ran { ending: None, usage: sys::childrens_usage(), moved: Default::default() }
        })
    }

    fn reap(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}

impl AsFd for Init {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.reap();
    }
}

fn adopt(Pipes { stdin, stdout, stderr }: Pipes) -> io::Result<()> {
    stdio::dup2_stdin(stdin)?;
    stdio::dup2_stdout(stdout)?;
    Ok(stdio::dup2_stderr(stderr)?)
}

fn confine(
    confinement: &Confinement,
    folder: &Folder,
    groups: &JobGroups,
    own: (u32, u32),
) -> io::Result<()> {
    if confinement.namespaces.is_some() && confinement.identity == Identity::Keep {
        map_ids(own).step("map the user")?;
    }
    process::setsid()?;
    process::umask(Mode::from_raw_mode(0o022));
    groups.enter().step("enter the cgroup")?;
    // Both are courtesies that some kernels lack: be first to go when memory runs out, and yield
    // to the owner also where each session is scheduled as a group.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    let _ = fs::write("/proc/self/autogroup", NICENESS.to_string());

    let own_folder = match &confinement.namespaces {
        Some(namespaces) => mounts::enter(folder, namespaces).map(|()| JOB_FOLDER.into())?,
        None => folder.work(),
    };
    std::env::set_current_dir(own_folder).step("enter its folder")?;
    if let Identity::Switch(account) = &confinement.identity {
        switch_to(account).step("drop root")?;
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

fn switch_to(account: &Account) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    // Opening /dev/stdout opens the pipe anew, which only its owner may do.
    for pipe in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        rustix::fs::fchown(pipe, Some(uid), None)?;
    }
    thread::set_thread_groups(
        &account.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>(),
    )?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

//! The first process of a job: it confines itself, and then runs the [`command`] whenever it is told.

use std::{
    fs,
    io::{self, PipeReader, PipeWriter},
    net::Shutdown,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
};

use rustix::{
    fs::Mode,
    process::{self, DumpableBehavior, Gid, Pid, Signal, Uid, WaitOptions},
    stdio, thread,
};
use sord_host::{Account, OwnIo};
use sord_profiles::JOB_FOLDER;
use sord_protocol::Sequel;

use super::{
    Confinement, Identity, Program, Ran, Step, Word, command, criu, dialogue::Order, mounts,
    second_layer, sys,
};
use crate::{Folder, cgroups::JobGroups, frame, outgoing::Outgoing};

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
/// Whatever is sent to one that has died is lost, which shows in [`hear`](Self::hear).
pub(crate) struct Init {
    pid: Pid,
    socket: UnixStream,
    /// It may be writing output meanwhile, which only the supervisor takes.
    passes: Outgoing,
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
            (Some(_), Identity::Switch(_)) if !confinement.has_criu() => OWN,
            (Some(_), _) => OWN | libc::CLONE_NEWUSER,
        };
        let mapped = match &confinement.identity {
            Identity::Switch(account) if confinement.has_criu() => Some(account),
            _ => None,
        };
        // Its groups will have no ids in its user namespace, so it has to be born with them.
        mapped.map(join_groups).transpose()?;
        let (socket, supervisor) = UnixStream::pair()?;
        if let Some(pid) = sys::fork_into(flags).step("create namespaces")? {
            drop(supervisor);
            let init = Self { pid, socket, passes: Outgoing::default() };
            if let Some(account) = mapped {
                map_account(pid, account).step("map the user")?;
                frame::write(&init.socket, &true)?;
            }
            return Ok(init);
        }
        let confined = adopt(pipes)
            .and_then(|()| sys::close_all_but(supervisor.as_raw_fd()))
            .and_then(|()| mapped.map_or(Ok(true), |_| frame::read(&supervisor)))
            .map(|_| OwnIo::open())
            .and_then(|io| confine(confinement, folder, groups, own).map(|()| io));
        let verdict = confined.as_ref().map(drop).map_err(ToString::to_string);
        // If the supervisor is gone, nobody is left to tell.
        let _ = frame::write(&supervisor, &verdict)
            .and_then(|()| command::serve(&supervisor, confined?, confinement.saving.as_ref()));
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
        let _ = frame::write(&self.socket, &Order::Run(task));
    }

    pub(crate) fn follow_with(&mut self, sequel: &Sequel) {
        let _ = frame::write(&self.socket, &Order::FollowWith(sequel.clone()));
    }

    pub(crate) fn save(&mut self) {
        let _ = frame::write(&self.socket, &Order::Save);
    }

    pub(crate) fn pass(&mut self, barrier: u32, entries: Arc<str>) {
        self.passes.push(&Order::Pass { barrier, entries });
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.passes.backlog() > 0
    }

    pub(crate) fn flush(&mut self) {
        if self.is_blocked() {
            let _ =
                self.socket.set_nonblocking(true).and_then(|()| self.passes.flush(&self.socket));
            let _ = self.socket.set_nonblocking(false);
        }
    }

    pub(crate) fn hear(&mut self) -> Word {
        frame::read(&self.socket).unwrap_or_else(|_| {
            self.reap();
            Word::Ran(Ran {
                ending: None,
                usage: sys::childrens_usage(),
                moved: Default::default(),
            })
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
        map_ids(own, confinement.has_criu()).step("map the user")?;
    }
    process::setsid()?;
    process::umask(Mode::from_raw_mode(0o022));
    groups.enter().step("enter the cgroup")?;
    // Both are courtesies that some kernels lack: be first to go when memory runs out, and yield
    // to the owner also where each session is scheduled as a group.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    let _ = fs::write("/proc/self/autogroup", NICENESS.to_string());

    let own_folder = match &confinement.namespaces {
        Some(namespaces) => mounts::enter(folder, namespaces, confinement.saving.as_ref())
            .map(|()| JOB_FOLDER.into())?,
        None => folder.work(),
    };
    std::env::set_current_dir(own_folder).step("enter its folder")?;
    if confinement.saving.as_ref().is_some_and(|saving| saving.is_restored()) {
        criu::carry_clocks_on().step("set its clocks")?;
    }
    match &confinement.identity {
        Identity::Switch(_) if confinement.has_criu() => {
            thread::set_keep_capabilities(true)?;
            switch_to(&Account::NOBODY).step("drop root")?;
        }
        Identity::Switch(account) => {
            join_groups(account).and_then(|()| switch_to(account)).step("drop root")?
        }
        Identity::Keep => {}
    }
    if confinement.has_criu() {
        criu::keep_capabilities().step("drop capabilities")?;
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
///
/// A process that is to be restored elsewhere has the same ids on every node.
fn map_ids((uid, gid): (u32, u32), is_portable: bool) -> io::Result<()> {
    let inside = |id| if id == 0 || is_portable { Account::NOBODY.uid } else { id };
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{} {uid} 1", inside(uid)))?;
    fs::write("/proc/self/gid_map", format!("{} {gid} 1", inside(gid)))
}

/// Root is mapped too, for the first process to make the mounts as. It then gives that up for good.
fn map_account(init: Pid, account: &Account) -> io::Result<()> {
    let map = |file, id| {
        fs::write(format!("/proc/{init}/{file}"), format!("0 0 1\n{} {id} 1", Account::NOBODY.uid))
    };
    map("uid_map", account.uid).and_then(|()| map("gid_map", account.gid))
}

fn join_groups(account: &Account) -> io::Result<()> {
    let groups: Vec<Gid> = account.groups.iter().copied().map(Gid::from_raw).collect();
    Ok(thread::set_thread_groups(&groups)?)
}

fn switch_to(account: &Account) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    // Opening /dev/stdout opens the pipe anew, which only its owner may do.
    for pipe in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        rustix::fs::fchown(pipe, Some(uid), None)?;
    }

    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

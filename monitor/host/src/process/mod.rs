//! A tree of processes, and what it is using.
//!
//! Reading `/proc` costs tens of microseconds for each file that is opened. So a tree is kept from one
//! look to the next, with its files open. A process's clock takes one cheap call to read, and while
//! that stands still little else about the process can have changed.

mod file;
mod member;
mod sockets;
mod stat;

use std::{
    collections::{BTreeSet, HashSet},
    mem,
    time::{Duration, Instant},
};

use rustix::process::Pid;
use sord_profiles::Bytes;

pub use self::member::OwnIo;
use self::{member::Member, sockets::Listeners};

/// Listing a process's descriptors is the dearest step, so a survey does it for a third of a tree,
/// within these bounds.
const FEWEST_LISTED: usize = 4;
const MOST_LISTED: usize = 32;
/// Sharing is measured afresh after this long, even if little seems to have changed.
const SHARING_HOLDS: Duration = Duration::from_secs(60);

/// A process's descendants, as they were at the last [`refresh`](Self::refresh).
#[derive(Debug)]
pub struct Tree {
    root: Pid,
    counts_root: bool,
    /// The root comes first, and parents before their children.
    members: Vec<Member>,
    has_run: bool,
    sharing: Option<Sharing>,
    moved: Bytes,
    /// The sum of its members' counts of that. It falls when an orphan takes its count with it.
    reported: Bytes,
    surveys: u64,
}

/// What takes longer to find out than a tree's size.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    /// Read and written so far, whether from a disk, the cache or a pipe.
    pub moved: Bytes,
    /// The names of the programs that are running, each once.
    pub programs: Vec<String>,
    /// The TCP ports that are listened on, each once.
    pub ports: Vec<u16>,
}

/// How much of the quick figure for memory was counted more than once.
#[derive(Debug)]
struct Sharing {
    overcount: Bytes,
    measured: Instant,
    /// The memory that has been touched, or has come or gone with a process, since then.
    churn: Bytes,
}

impl Tree {
    /// All that is beneath `root`. Its own processor time counts too, since that of orphans ends there.
    pub fn beneath(root: Pid) -> Self {
        let mut tree = Self {
            root,
            counts_root: false,
            members: Vec::new(),
            has_run: true,
            sharing: None,
            moved: Bytes::ZERO,
            reported: Bytes::ZERO,
            surveys: 0,
        };
        tree.refresh();
        tree
    }

    /// `root`, and all that is beneath it. What they have read and written so far does not count.
    pub fn from_root(root: Pid) -> Self {
        let mut tree = Self { counts_root: true, ..Self::beneath(root) };
        tree.survey();
        tree.moved = Bytes::ZERO;
        tree
    }

    /// An orphan stays a member, wherever it is adopted.
    pub fn refresh(&mut self) {
        let mut found: Vec<Pid> =
            self.members.is_empty().then_some(self.root).into_iter().collect();
        let (mut churn, mut has_run) = (Bytes::ZERO, false);
        self.members.retain_mut(|member| {
            let Some(news) = member.refresh() else {
                (churn, has_run) = (churn + member.memory, true);
                return false;
            };
            found.extend(news.children);
            (churn, has_run) = (churn + news.touched, has_run || news.has_run);
            true
        });
        // The root adopts orphans without running, but only once some member has.
        if has_run || self.has_run {
            let root = self.members.first_mut().filter(|first| first.pid == self.root);
            found.extend(root.map_or_default(Member::children));
        }
        churn = churn + self.admit(found);
        self.sharing.iter_mut().for_each(|sharing| sharing.churn = sharing.churn + churn);
        self.has_run = has_run;
    }

    pub fn root(&self) -> Pid {
        self.root
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.counted().map(|member| member.pid)
    }

    /// When the root started, in ticks since the boot, unless it has ended. With its id, that tells it
    /// from every other process.
    pub fn root_started(&self) -> Option<u64> {
        let root = self.members.first().filter(|first| first.pid == self.root)?;
        (!root.has_ended()).then_some(root.stat.started)
    }

    /// Whether any member had a processor between the last two refreshes.
    pub fn has_run(&self) -> bool {
        self.has_run
    }

    pub fn processes(&self) -> u32 {
        self.counted().count() as u32
    }

    pub fn threads(&self) -> u32 {
        self.counted().map(|member| member.stat.threads).sum()
    }

    /// How many of those are running, or would be if they had a processor.
    pub fn runnable(&self) -> u32 {
        self.counted().map(|member| member.runnable).sum()
    }

    pub fn waits_for_disk(&self) -> bool {
        self.counted().any(|member| member.waits_for_disk)
    }

    pub fn waits_for_stdin(&self) -> bool {
        self.counted().any(Member::waits_for_stdin)
    }

    /// Includes the descendants that have ended and been waited for.
    pub fn cpu(&self) -> Duration {
        self.members.iter().map(Member::cpu).sum()
    }

    /// What cannot be dropped, so not file cache. Pages that are shared count once for each sharer.
    pub fn quick_memory(&self) -> Bytes {
        self.counted().map(|member| member.memory).sum()
    }

    /// The same with each shared page counted once, to within a few percent.
    pub fn memory(&mut self) -> Bytes {
        let quick = self.quick_memory();
        match &self.sharing {
            _ if self.processes() <= 1 => quick,
            Some(sharing) if sharing.holds(quick) => quick - sharing.overcount,
            _ => self.exact_memory(),
        }
    }

    /// The kernel walks every page table for this.
    pub fn exact_memory(&mut self) -> Bytes {
        let exact = self.counted().map(Member::own_share_of_memory).sum();
        let overcount = self.quick_memory() - exact;
        self.sharing = Some(Sharing { overcount, measured: Instant::now(), churn: Bytes::ZERO });
        exact
    }

    /// The most that any one process has of files mapped into its memory.
    pub fn most_mapped(&self) -> Bytes {
        self.counted().map(|member| member.stat.resident - member.memory).max().unwrap_or_default()
    }

    pub fn survey(&mut self) -> Survey {
        self.members.iter_mut().for_each(Member::survey);
        self.list_sockets();
        let reported = self.members.iter().map(|member| member.moved).sum();
        self.moved = self.moved + (reported - mem::replace(&mut self.reported, reported));
        let programs = distinct(self.counted().filter_map(|member| member.program.as_ref()));
        let ports = distinct(self.counted().flat_map(|member| member.sockets.ports()));
        Survey { moved: self.moved, programs, ports }
    }

    /// The same for much less. It misses a socket that a process opens in the place of another descriptor,
    /// and without touching new memory.
    pub fn skim(&mut self) -> Survey {
        self.members.iter_mut().for_each(Member::presume_sockets);
        self.survey()
    }

    fn counted(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| self.counts_root || member.pid != self.root)
    }

    /// Adds those that are new, with all their descendants. Gives their memory.
    fn admit(&mut self, mut found: Vec<Pid>) -> Bytes {
        let mut known: HashSet<Pid> = self.members.iter().map(|member| member.pid).collect();
        let mut memory = Bytes::ZERO;
        while let Some(pid) = found.pop() {
            if known.insert(pid)
                && let Some((member, children)) = Member::meet(pid)
            {
                found.extend(children);
                memory = memory + member.memory;
                self.members.push(member);
            }
        }
        memory
    }

    /// Those that have waited longest go first.
    fn list_sockets(&mut self) {
        self.surveys += 1;
        let most = self.members.len().div_ceil(3).clamp(FEWEST_LISTED, MOST_LISTED);
        let is_due =
            |it: &&mut Member| it.sockets.is_stale && (self.counts_root || it.pid != self.root);
        let mut due: Vec<_> = self.members.iter_mut().filter(is_due).collect();
        due.sort_by_key(|member| member.sockets.listed);
        let mut listeners = Listeners::default();
        for member in due.into_iter().take(most) {
            member.sockets.list(member.pid, self.surveys, &mut listeners);
        }
    }
}

impl Sharing {
    fn holds(&self, quick: Bytes) -> bool {
        let slight = (quick - self.overcount).scaled(0.05).max(Bytes::mib(1));
        self.churn <= slight && self.measured.elapsed() < SHARING_HOLDS
    }
}

fn distinct<'a, T: Ord + Clone + 'a>(items: impl Iterator<Item = &'a T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        os::fd::OwnedFd,
        process::{Child, Command, Stdio},
    };

    use super::*;

    fn shell(script: &str, stderr: impl Into<Stdio>) -> (Child, Tree) {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        let child = command.spawn().unwrap();
        let tree = Tree::from_root(Pid::from_child(&child));
        (child, tree)
    }

    /// Sends a line, and waits for one.
    fn exchange(child: &mut Child) {
        writeln!(child.stdin.as_mut().unwrap(), "go").unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    }

    #[test]
    fn a_tree_follows_births_programs_and_deaths() {
        let (mut child, mut tree) = shell("read x; echo; read x; echo; cat | cat", Stdio::null());
        exchange(&mut child);
        tree.refresh();
        let before = tree.survey();
        assert_eq!((tree.processes(), before.programs.len()), (1, 1));

        exchange(&mut child);
        exchange(&mut child);
        tree.refresh();
        let after = tree.survey();
        assert_eq!((tree.processes(), after.programs.len()), (3, 2));
        assert!(after.moved > before.moved && tree.memory() <= tree.quick_memory());

        assert!(tree.root_started().is_some());
        child.wait().unwrap();
        tree.refresh();
        assert_eq!((tree.processes(), tree.root_started()), (0, None));
    }

    #[test]
    fn only_its_own_listening_sockets_are_a_trees() {
        let [own, _other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let port = own.local_addr().unwrap().port();
        let (mut child, mut tree) = shell("read x; echo; read x", OwnedFd::from(own));
        exchange(&mut child);
        tree.refresh();
        assert_eq!(tree.survey().ports, [port]);
        child.wait().unwrap();
    }
}

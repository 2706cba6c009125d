//! Hosts in network namespaces, joined by a bridge that is in a namespace too. Nothing that they
//! send can reach the real network.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use super::eventually;

pub(crate) struct Lan {
    switch: Namespace,
    /// Its hosts are at 10.76.NUMBER.1 and onwards.
    number: u8,
    ports: usize,
    hosts: Vec<Namespace>,
}

/// It lasts while its process waits on a pipe from this one.
struct Namespace(Child);

impl Lan {
    pub(crate) fn new() -> Self {
        Self::numbered(73)
    }

    pub(crate) fn numbered(number: u8) -> Self {
        let switch = Namespace::new();
        run_on(switch.0.id(), "ip link add bridge0 up type bridge mcast_snooping 0");
        Self { switch, number, ports: 0, hosts: Vec::new() }
    }

    /// Plugs in another host, and gives the id of a process on it.
    pub(crate) fn host(&mut self) -> u32 {
        let host = Namespace::new();
        let id = host.0.id();
        self.hosts.push(host);
        self.plug_in(id, "eth0");
        run_on(id, "ip link set lo up");
        id
    }

    pub(crate) fn plug_in(&mut self, host: u32, interface: &str) {
        self.ports += 1;
        let (switch, Self { number, ports: port, .. }) = (self.switch.0.id(), self);
        run_on(
            switch,
            &format!("ip link add port{port} type veth peer name {interface} netns {host}"),
        );
        run_on(switch, &format!("ip link set port{port} master bridge0 up"));
        run_on(host, &format!("ip address add 10.76.{number}.{port}/24 dev {interface}"));
        run_on(host, &format!("ip link set {interface} up"));
    }

    /// Replaces the nftables rules for the packets that reach a host.
    pub(crate) fn filter(host: u32, rules: &[&str]) {
        let rules: String = rules.iter().map(|rule| format!("{rule} ; ")).collect();
        let chain = format!("chain input {{ type filter hook input priority 0 ; {rules} }}");
        run_on(host, &format!("nft flush ruleset ; table inet test {{ {chain} ; }}"));
    }
}

/// Runs a command, split at its spaces, in the network of this process.
#[track_caller]
pub(crate) fn run_on(host: u32, line: &str) {
    let mut command = Command::new("nsenter");
    command.args(["--net", "--target", &host.to_string()]).args(line.split(' '));
    assert!(command.status().unwrap().success(), "{line}");
}

impl Namespace {
    fn new() -> Self {
        let holder = Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn();
        let mut namespace = Self(holder.unwrap());
        let own = fs::read_link("/proc/self/ns/net").unwrap();
        eventually("the namespace exists", || {
            assert!(namespace.0.try_wait().unwrap().is_none(), "this test needs root");
            fs::read_link(format!("/proc/{}/ns/net", namespace.0.id())).is_ok_and(|net| net != own)
        });
        namespace
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes the pipe.
        self.0.wait().unwrap();
    }
}

//! Hosts in network namespaces, joined by a bridge that is in a namespace too. Nothing that they
//! send can reach the real network.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use super::eventually;

pub(crate) struct Lan {
    switch: Namespace,
    hosts: Vec<Namespace>,
}

/// It lasts while its process waits on a pipe from this one.
struct Namespace(Child);

impl Lan {
    pub(crate) fn new() -> Self {
        let switch = Namespace::new();
        switch.ip("link add bridge0 type bridge mcast_snooping 0");
        switch.ip("link set bridge0 up");
        Self { switch, hosts: Vec::new() }
    }

    /// Plugs in another host, and gives the id of a process on it.
    pub(crate) fn host(&mut self) -> u32 {
        let (host, number) = (Namespace::new(), self.hosts.len() + 1);
        let id = host.0.id();
        self.switch.ip(&format!("link add port{number} type veth peer name eth0 netns {id}"));
        self.switch.ip(&format!("link set port{number} master bridge0 up"));
        host.ip(&format!("address add 10.76.73.{number}/24 dev eth0"));
        host.ip("link set eth0 up");
        host.ip("link set lo up");
        self.hosts.push(host);
        id
    }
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

    fn ip(&self, line: &str) {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.0.id().to_string(), "ip"]).args(line.split(' '));
        assert!(command.status().unwrap().success(), "ip {line}");
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes the pipe.
        self.0.wait().unwrap();
    }
}

//! Networks that let little through, or have more than one way.

use std::fs;

use crate::harness::{Lab, Lan, Node, eventually, noise, run_on};

/// As behind a NAT or a strict firewall.
const ONLY_OUT: &str = "iifname != lo ct state new drop";

fn on(host: u32, lab: &Lab, name: &str, inviter: &Node, flags: &str) -> Node {
    lab.node(name).on_host(host).joined(&inviter.sord("invite").text()).started(flags)
}

/// Far more than a relay lets through by default.
#[track_caller]
fn assert_works(lab: &Lab, keeper: &Node, worker: &str) {
    let data = noise(8 << 20);
    lab.write("data", &data);
    let require = format!("--require node={worker}");
    eventually("it bids", || keeper.sord(&format!("bid {require}")).output().status.success());
    let run = keeper.sord(&format!("run {require} --input data")).stdin("fed");
    assert_eq!(
        run.script("cat; cat data data >twice; echo $SORD_NODE").text(),
        format!("fed{worker}")
    );
    assert!(fs::read(lab.work("twice")).unwrap() == data.repeat(2));
    fs::remove_file(lab.work("twice")).unwrap();
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn two_nodes_that_can_only_dial_out_work_for_each_other_through_a_relay_and_then_another() {
    let (lab, mut lan) = (Lab::new(), Lan::new());
    let mut hub = lab.node("hub").on_host(lan.host()).started("--cores 0");
    let [left, right] = ["left", "right"].map(|name| {
        let host = lan.host();
        // Two that dial each other by UDP at once would get through that alone.
        Lan::filter(host, &[ONLY_OUT, "iifname != lo ip saddr 10.76.73.2-10.76.73.3 drop"]);
        on(host, &lab, name, &hub, "")
    });
    for node in [&left, &right] {
        eventually("it has a relay", || node.finding("reachability").contains("through a relay"));
    }
    assert_works(&lab, &hub, "left");
    assert_works(&lab, &left, "right");

    let spare = on(lan.host(), &lab, "spare", &hub, "--cores 0");
    spare.await_neighbours(3);
    hub.stop(rustix::process::Signal::TERM);
    right.await_pool(&["left", "right", "spare"]);
    assert_works(&lab, &right, "left");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn with_udp_blocked_tcp_serves_also_through_a_relay() {
    let (lab, mut lan) = (Lab::new(), Lan::new());
    let hosts = [(); 3].map(|()| lan.host());
    Lan::filter(hosts[0], &["meta l4proto udp drop"]);
    for host in &hosts[1..] {
        Lan::filter(*host, &["meta l4proto udp drop", ONLY_OUT]);
    }
    let hub = lab.node("hub").on_host(hosts[0]).started("");
    let (left, right) =
        (on(hosts[1], &lab, "left", &hub, ""), on(hosts[2], &lab, "right", &hub, ""));
    assert!(hub.finding("reachability").contains("only by TCP"));
    assert_works(&lab, &left, "hub");
    eventually("it has a relay", || right.finding("reachability").contains("through a relay"));
    assert_works(&lab, &left, "right");
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn default_settings_work_with_ipv6_alone() {
    let (lab, mut lan) = (Lab::new(), Lan::new());
    let hosts = [1, 2].map(|number| {
        let host = lan.host();
        run_on(host, "ip -4 address flush dev eth0");
        run_on(host, &format!("ip address add fd76::{number}/64 dev eth0 nodad"));
        host
    });
    let a = lab.node("a").on_host(hosts[0]).started("");
    let b = on(hosts[1], &lab, "b", &a, "");
    assert_works(&lab, &a, "b");
    assert!(b.finding("reachability").contains("a can dial this node by UDP and TCP"));
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn a_host_with_several_interfaces_joins_two_networks_that_have_no_route_between_them() {
    let (lab, mut east, mut west) = (Lab::new(), Lan::numbered(1), Lan::numbered(200));
    let (both, in_the_east, in_the_west) = (east.host(), east.host(), west.host());
    west.plug_in(both, "eth1");
    // Each has the same container bridges, whose addresses come first and lead nowhere.
    for (host, bridge) in
        [both, in_the_east, in_the_west].into_iter().flat_map(|host| (0..6).map(move |n| (host, n)))
    {
        run_on(host, &format!("ip link add docker{bridge} up type bridge"));
        run_on(host, &format!("ip address add 10.0.{bridge}.1/24 dev docker{bridge}"));
    }
    let middle = lab.node("middle").on_host(both).started("");
    let eastern = on(in_the_east, &lab, "east", &middle, "");
    let western = on(in_the_west, &lab, "west", &middle, "");
    assert_works(&lab, &western, "middle");
    assert_works(&lab, &middle, "east");
    assert_works(&lab, &eastern, "west");
}

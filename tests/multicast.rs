//! Default settings, on a network of several hosts.

use crate::harness::{Lab, Lan, eventually};

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn three_hosts_join_by_mdns_alone_and_a_stranger_gets_nothing() {
    let (lab, mut lan) = (Lab::new(), Lan::new());
    let a = lab.node("a").on_host(lan.host()).started("");
    let token = a.sord("invite --no-addresses").text();
    let [b, c] =
        ["b", "c"].map(|name| lab.node(name).on_host(lan.host()).joined(&token).started(""));
    let stranger = lab.node("stranger").on_host(lan.host()).started("--log sord=debug");

    for node in [&a, &b, &c] {
        node.await_pool(&["a", "b", "c"]);
    }
    assert_eq!(b.sord("run --require node=c").script("echo $SORD_NODE").text(), "c");

    eventually("the stranger is turned away", || stranger.log().contains("another pool"));
    stranger.await_pool(&["stranger"]);
    stranger.sord("run --require node!=stranger -- true").says(125, "no node can take this job");
    a.sord("run --require node=stranger -- true").says(125, "no node can take this job");
    assert_eq!(a.sord("nodes --json").json().as_array().unwrap().len(), 3);
}

//! Founding, inviting, joining and revoking.

use rustix::process::Signal;

use crate::harness::{Lab, eventually};

#[test]
fn a_node_joins_while_the_founder_is_off_and_is_remembered() {
    let lab = Lab::new();
    let (mut a, _b) = lab.pair("");
    let token = a.sord("invite").text();
    a.stop(Signal::TERM);

    let c = lab.node("c").joined(&token).started("");
    c.await_pool(&["b", "c"]);
    a.start("");
    a.await_pool(&["a", "b", "c"]);
    assert!(!a.log().contains(&token[5..40]) && !c.log().contains(&token[5..40]));
}

#[test]
fn a_token_with_no_address_waits_for_a_peer_and_says_so() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    lab.write("token", format!("{}\r\n", a.sord("invite --no-addresses").text()));
    let mut b = lab.node("b");
    b.launch("--join-file token");
    eventually("b explains", || b.log().contains("name one with --peer"));
    b.sord("status").says(1, "no member of the pool has answered");

    b.stop(Signal::TERM);
    b.start(&format!("--join-file token --peer {}", a.status("listen")));
    a.await_pool(&["a", "b"]);
}

#[test]
fn each_role_can_do_only_its_own() {
    let lab = Lab::new();
    let a = lab.found("a", "--cores 0");
    let member = lab.join(&a, "member", "");
    let admin =
        lab.node("admin").joined(&a.sord("invite --role admin").text()).started("--cores 0");
    let token = admin.sord("invite --role client --user carol").text();
    let client = lab.node("client").joined(&token).started("");

    member.sord("invite").says(1, "only the founder and admins");
    client.sord("revoke member").says(1, "only the founder and admins");
    assert_eq!(client.sord("run").script("echo $USER on $SORD_NODE").text(), "carol on member");
    member.sord("run --require node=client -- true").says(125, "no node can take this job");
}

#[test]
fn a_revoked_node_is_put_out_and_its_invitation_is_closed() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    let token = a.sord("invite").text();
    let [mut b, c] = ["b", "c"].map(|name| lab.node(name).joined(&token).started(""));

    assert!(a.sord("revoke b").text().starts_with("Revoked b."));
    assert_eq!(b.await_exit(), Some(1));
    b.agent_command("").says(1, "this node was revoked");
    c.await_pool(&["a", "c"]);
    lab.node("d").joined(&token).agent_command("").says(1, "the invitation was revoked");

    let _b = b.joined(&a.sord("invite").text()).started("");
    c.await_pool(&["a", "b", "c"]);
}

#[test]
fn a_failed_join_says_why() {
    let lab = Lab::new();
    let (a, b) = (lab.found("a", ""), lab.node("b"));
    let token = a.sord("invite").text();
    b.sord("join hello").says(1, "this is not an invitation");
    b.sord("join").arg(&token[..token.len() - 9]).says(1, "cut short or mistyped");
    a.sord("join").arg(&token).says(1, "an agent is already running");

    let brief = a.sord("invite --expires 1ms").text();
    eventually("the invitation expires", || !b.sord("join").arg(&brief).output().status.success());
    b.sord("join").arg(&brief).says(1, "the invitation has expired");
}

#[test]
fn the_authority_key_survives_a_join_and_can_be_restored() {
    let lab = Lab::new();
    let (mut a, b) = lab.pair("");
    let key = a.sord("authority export").text();
    let elsewhere = lab.found("other", "").sord("invite").text();
    a.stop(Signal::TERM);

    a.sord("join").arg(&elsewhere).says(1, "holds the authority key, and has other members");
    assert_eq!(a.sord("authority export").text(), key);
    b.sord("authority export").says(1, "does not hold its pool's authority key");

    let heir = lab.node("heir");
    heir.sord("authority import").stdin(key).says(0, "");
    let heir = heir.started(&format!("--peer {}", b.status("listen")));
    let _c = lab.join(&heir, "c", "");
    b.await_pool(&["b", "c", "heir"]);
}

#[test]
fn a_second_agent_on_the_same_folder_or_port_disturbs_nothing() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    a.agent_command("").says(1, "an agent is already running");
    let same_port = format!("--listen {}", a.status("listen"));
    lab.node("b").agent_command(&same_port).says(1, "choose another address with --listen");
    assert_eq!(a.sord("run -- echo still here").text(), "still here");
}

#[test]
fn an_agent_takes_its_flags_from_a_file() {
    let lab = Lab::new();
    lab.write("agent.toml", "cores = 0.5\nmemory = '1GiB'\n[labels]\nsite = 'paris'\nrack = 3\n");
    let a = lab.found("a", "--config agent.toml --memory 512MiB");
    let profile = a.sord("profile --json").json();
    assert_eq!((&profile["cores"], &profile["memory"]), (&0.5.into(), &(512 << 20).into()));
    assert_eq!(profile["labels"], serde_json::json!({ "site": "paris", "rack": "3" }));
    assert!(a.sord("profile a").text().contains("0.5, set by --cores"));

    lab.write("bad.toml", "\nmemory = 4096\n");
    a.agent_command("--config bad.toml").says(2, "bad.toml: line 2: `memory`: `4096` is ambiguous");
}

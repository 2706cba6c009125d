//! Figure 3 of "The Virtual Resource Manager": a top domain over two sites. A has a nested pool and a
//! Slurm cluster, and B an HTCondor pool.

use rustix::process::Signal;

use super::{OPEN, assert_unseen, billed, clusters::PROMPT, running_job};
use crate::harness::{Campus, Lab, Node, eventually};

#[test]
#[ignore = "needs root, Slurm and HTCondor"]
fn jobs_land_where_they_can_be_promised_and_are_mended_as_near_as_can_be() {
    let lab = Lab::new().open_to_other_users();
    let campus = Campus::new(&lab);
    let (slurm, htcondor) = (campus.slurm(&lab, PROMPT), campus.htcondor(&lab));
    let top = campus.node(&lab, "top").started("--cores 0");
    let gateway = |name, parent| lab.gateway(campus.node(&lab, name), parent, OPEN, "--cores 0");
    let [a, b] = [("secret-a", "site-a"), ("secret-b", "site-b")]
        .map(|(name, site)| gateway(name, (&top, site)));
    let nested = gateway("secret-gate", (&a, "secret-pool"));
    let mut workers = ["secret-0", "secret-1"].map(|name| {
        campus.node(&lab, name).joined(&nested.sord("invite").text()).started("--cores 0.1")
    });
    let in_a = slurm.login_node(lab.node("secret-slurm"), &a, &[]).started("--cluster slurm");
    let in_b =
        htcondor.login_node(lab.node("secret-htcondor"), &b, &[]).started("--cluster htcondor");
    [(&a, 2), (&b, 1), (&nested, 2)]
        .iter()
        .for_each(|(gateway, count)| gateway.await_neighbours(*count));

    // The nested pool's tenths of a core are too slow for it, and B makes no plans.
    let marks = crate::harness::number(
        &a.sord("bid --json --require node=secret-slurm").json()["bids"][0],
        "marks",
    );
    let tight = format!("--runtime {:.0}s --deadline 200m", 6.0 * marks);
    let bids = top.sord(&format!("bid --json {tight}")).json();
    assert_eq!(bids["bids"].as_array().unwrap().len(), 1, "{bids}");
    assert!(bids["declined"].as_array().unwrap().iter().any(|it| it["node"] == "site-b"), "{bids}");
    let job = top.sord(&format!("run --json {tight}")).script("seq 3000000 | cksum > sum").json();
    assert!(
        job["node"] == "site-a" && job["deadline_met"] == true && job["promise"].is_object(),
        "{job}"
    );
    assert_eq!(a.sord("jobs --json").json()[0]["node"], "secret-slurm");
    top.sord("run --require node=site-b --runtime 1s --deadline 1h -- true").says(125, "site-b");
    assert_eq!(top.sord("run --require node=site-b -- printenv SORD_NODE").text(), "site-b");

    let set = |node: &Node, command| _ = node.sord(command).text();
    [&in_a, &in_b].iter().for_each(|coupler| set(coupler, "drain"));
    let job = top
        .sord("submit --retries 3 --lost-after 1s")
        .script("[ $SORD_NODE = site-b ] || sleep 600")
        .text();
    let is_on = |keeper: &Node, node: &str| {
        eventually(&format!("it runs on {node}"), || running_job(keeper)["node"] == node)
    };
    let first = usize::from(running_job(&nested)["node"] == "secret-1");
    workers[first].stop(Signal::KILL);
    is_on(&nested, &format!("secret-{}", 1 - first));
    set(&in_a, "undrain");
    workers[1 - first].stop(Signal::KILL);
    is_on(&a, "secret-slurm");
    let shown = top.job(&job);
    assert!(shown["attempts"] == 1 && shown["state"] == "running", "{shown}");

    set(&in_a, "drain");
    set(&in_b, "undrain");
    slurm.ask("scontrol update NodeName=localhost State=DOWN Reason=test");
    top.sord(&format!("wait {job}")).says(0, "");
    assert_eq!((&top.job(&job)["node"], &top.job(&job)["attempts"]), (&"site-b".into(), &2.into()));

    eventually("the accounts agree", || {
        let (above, below) =
            (billed(&top, "root"), billed(&a, "root@parent") + billed(&b, "root@parent"));
        above > 0.0 && (above - below).abs() < 0.002
    });
    assert_unseen(&top, "site-a", "secret");
    assert_unseen(&top, "site-b", "localhost");
}

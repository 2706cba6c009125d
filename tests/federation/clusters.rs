use std::fs;

use rustix::process::Signal;

use super::{billed, runs_jobs_as_any_node_does};
use crate::harness::{Campus, Lab, Node, Scheduler, eventually, give, number};

/// Jobs are looked at as they come, and not every three seconds.
pub(super) const PROMPT: &str = "SchedulerParameters=batch_sched_delay=0";

fn coupled(lab: &Lab, campus: &Campus, scheduler: &Scheduler, before: &[&str]) -> (Node, Node) {
    let keeper = campus.node(lab, "keeper").started("--cores 0");
    let coupler = scheduler.login_node(lab.node("coupler"), &keeper, before);
    (keeper, coupler)
}

fn keeps_the_accounts_keys_from_a_job(keeper: &Node, coupler: &Node) {
    let peek =
        format!("! ls {0}/pools && ! ls {0}/agent.sock && ! ls /run", coupler.state.display());
    keeper.sord("run").script(&peek).says(0, "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn slurm_runs_jobs_for_an_ordinary_user_and_promises_by_its_start_estimates() {
    let lab = Lab::new().open_to_other_users();
    let campus = Campus::new(&lab);
    let slurm = campus.slurm(&lab, PROMPT);
    let as_nobody = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"];
    let (keeper, mut coupler) = coupled(&lab, &campus, &slurm, &as_nobody);
    give(&coupler.state, 65_534);
    coupler.start("--cluster slurm");
    keeper.await_neighbours(1);
    let odds = || {
        number(
            &keeper.sord("bid --json --runtime 1s --deadline 10m").json()["bids"][0],
            "confidence",
        )
    };
    let unproven = odds();
    runs_jobs_as_any_node_does(&lab, &keeper);
    keeps_the_accounts_keys_from_a_job(&keeper, &coupler);
    eventually("its work is billed", || billed(&keeper, "root") > 0.0);
    eventually("Slurm's queue is empty", || slurm.ask("squeue -h").is_empty());
    eventually("starts that came on time have made it surer", || odds() > unproven);

    // Slurm itself would take this deadline.
    slurm.ask("sbatch --exclusive --time=30 --output=/dev/null --wrap=sleep${IFS}600");
    eventually("it knows of the wait", || {
        String::from_utf8_lossy(&keeper.sord("bid --runtime 1s --deadline 10m").output().stdout)
            .contains("Slurm expects it to start in")
    });
    let bid = &keeper.sord("bid --json --runtime 1s --deadline 10h").json()["bids"][0];
    assert!(number(bid, "finish_p50") > 1700.0, "{bid}");
    let queued = keeper.sord("submit -- true").text();
    eventually("it is in Slurm's queue", || slurm.ask("squeue -h -t PENDING").contains("sord-"));
    assert_eq!(keeper.job(&queued)["state"], "queued");
    keeper.sord(&format!("cancel {queued}")).says(0, "");
    eventually("it has left the queue", || slurm.ask("squeue -h -t PENDING").is_empty());
}

#[test]
#[ignore = "needs root and Slurm"]
fn no_job_is_submitted_twice_or_awaited_for_ever() {
    let lab = Lab::new();
    let campus = Campus::new(&lab);
    let slurm = campus.slurm(&lab, PROMPT);
    // It queues each job, and then says that it could not. The first listing fails too.
    let calls = lab.work("calls").display().to_string();
    lab.write_program(
        "bin/sbatch",
        "#!/bin/sh\n/usr/bin/sbatch \"$@\" || exit\ncase $* in *--test-only*) ;; *) exit 1 ;; esac",
    );
    lab.write_program("bin/squeue", &format!("#!/bin/sh\necho >> {calls}\n[ $(wc -l < {calls}) -gt 1 ] && exec /usr/bin/squeue \"$@\""));
    let path = format!("PATH={}:/usr/bin:/bin", lab.work("bin").display());
    let (keeper, mut coupler) = coupled(&lab, &campus, &slurm, &["env", &path]);
    let flags = format!("--cluster slurm --share {}", lab.work("").display());
    coupler.start(&flags);
    keeper.await_neighbours(1);

    let began = std::time::Instant::now();
    let blocker =
        slurm.ask("sbatch --parsable --exclusive --output=/dev/null --wrap=sleep${IFS}600");
    let wait = format!("echo ran; until [ -e {} ]; do sleep 0.1; done", lab.work("go").display());
    let [kept, killed] =
        [&*wait, "sleep 600"].map(|script| keeper.sord("submit").script(script).text());
    eventually("Slurm has both", || slurm.ask("squeue -h -t PENDING").lines().count() == 2);
    coupler.stop(Signal::KILL);
    coupler.agent_command("").says(1, "start it with --cluster");
    coupler.start(&flags);
    eventually("the queue has been listed", || {
        fs::read_to_string(&calls).is_ok_and(|calls| calls.len() >= 2)
    });
    let name = slurm
        .ask("squeue -h -o %j")
        .lines()
        .find(|name| name.contains(&killed))
        .unwrap()
        .to_owned();
    slurm.ask(&format!("scancel --name={name}"));
    slurm.ask(&format!("scancel {blocker}"));
    keeper.await_state(&kept, "running");
    coupler.stop(Signal::KILL);
    lab.write("go", "");
    coupler.start(&flags);

    keeper.sord(&format!("wait {kept}")).says(0, "");
    assert_eq!(keeper.sord(&format!("logs {kept}")).text(), "ran");
    keeper.sord(&format!("wait {killed}")).says(125, "Slurm has it as CANCELLED");
    assert_eq!(slurm.ask("squeue -h -t all").matches("sord-").count(), 2);
    assert!(lab.read("calls").len() as u64 <= began.elapsed().as_secs() / 5 + 3);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_cluster_whose_machines_cannot_confine_hands_a_strangers_job_back_and_takes_no_more() {
    let lab = Lab::new();
    let campus = Campus::new(&lab);
    let slurm = campus.slurm(&lab, PROMPT);
    // The login node can confine jobs, and what Slurm starts may make no namespace.
    let (keeper, coupler) = coupled(&lab, &campus, &slurm, &[]);
    let coupler = coupler.wary().started("--cluster slurm");
    let script = coupler.state.join("cluster/job.sh");
    let hobbled = "exec setpriv --bounding-set -sys_admin";
    fs::write(&script, fs::read_to_string(&script).unwrap().replace("exec", hobbled)).unwrap();
    keeper.await_neighbours(1);

    let job = keeper.sord("submit -- printenv SORD_NODE").text();
    eventually("the coupler declines", || {
        let bids = keeper.sord("bid").output().stdout;
        String::from_utf8_lossy(&bids).contains("a machine of its cluster could not confine")
    });
    coupler.sord("run -- true").says(0, "");
    assert_eq!(keeper.job(&job)["state"], "queued");
    let _worker = campus.node(&lab, "worker").joined(&keeper.sord("invite").text()).started("");
    keeper.sord(&format!("wait {job}")).says(0, "");
    assert_eq!(keeper.sord(&format!("logs {job}")).text(), "worker");
}

#[test]
#[ignore = "needs root and HTCondor"]
fn htcondor_runs_only_jobs_that_ask_for_no_promise() {
    let lab = Lab::new().open_to_other_users();
    let campus = Campus::new(&lab);
    let htcondor = campus.htcondor(&lab);
    let (keeper, coupler) = coupled(&lab, &campus, &htcondor, &[]);
    let coupler = coupler.started("--cluster htcondor");
    keeper.await_neighbours(1);
    keeper.sord("run --runtime 1s --deadline 1h -- true").says(125, "HTCondor makes no plans");
    runs_jobs_as_any_node_does(&lab, &keeper);
    keeps_the_accounts_keys_from_a_job(&keeper, &coupler);

    let job = keeper.sord("submit -- sleep 600").text();
    keeper.await_state(&job, "running");
    htcondor.ask("condor_hold -all");
    keeper.sord(&format!("wait {job}")).says(125, "HTCondor has it as held");
    eventually("its queue is empty", || htcondor.ask("condor_q -af ClusterId").is_empty());
}

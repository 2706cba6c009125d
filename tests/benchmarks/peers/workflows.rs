//! What a workflow costs for each step, and to be taken.

use std::env;

use crate::{
    harness::Lab,
    measure::{Target, in_turn, row, time},
    rivals::command,
};

pub(crate) fn chain() {
    const STEPS: u32 = 200;
    let lab = Lab::alone();
    let (a, _b) = lab.pair("");
    let [mut tasks, mut with_files, mut rules] = [const { String::new() }; 3];
    for step in (0..STEPS).rev() {
        tasks += &format!("[tasks.t{step}]\ncommand = ['true']\n");
        with_files +=
            &format!("[tasks.t{step}]\ncommand = ['touch', 'f{step}']\noutputs = ['f{step}']\n");
        rules += &format!("rule t{step}:\n  output: touch('s{step}')\n");
        if let Some(earlier) = step.checked_sub(1) {
            tasks += &format!("after = ['t{earlier}']\n");
            with_files += &format!("after = ['t{earlier}']\n");
            rules += &format!("  input: 's{earlier}'\n");
        }
        rules += "  shell: 'true'\n";
    }
    lab.write("chain.toml", tasks);
    lab.write("files.toml", with_files);
    lab.write("Snakefile", rules);
    let mut passing = a.sord("run files.toml").command;
    let (mut sord, mut snakemake) = (a.sord("run chain.toml").command, command("env"));
    snakemake.arg(env::var_os("SNAKEMAKE").unwrap_or("snakemake".into()));
    snakemake
        .args(["--cores", "2", "--forceall"])
        .current_dir(lab.work(""))
        .env("HOME", lab.work(""));
    let [ours, passing, theirs] = in_turn(
        (5, 1),
        [&mut || time(&mut sord), &mut || time(&mut passing), &mut || time(&mut snakemake)],
    )
    .map(|seconds| seconds * 1e3 / f64::from(STEPS));
    row(
        "a step in a chain of 200 true",
        "ms",
        ours,
        ("Snakemake, locally", theirs),
        Target::AtMost(0.5),
    );
    row("the same", "ms", ours, ("its goal", 3.0), Target::AtMost(1.0));
    row(
        "a step that passes a file on",
        "ms",
        passing,
        ("Snakemake, locally", theirs),
        Target::AtMost(0.5),
    );
}

/// Each task has a command of its own, and follows two of the thousand before it.
pub(crate) fn large_graph() {
    const WIDTH: u32 = 1000;
    let lab = Lab::alone();
    let (a, _b) = lab.pair("");
    let task = |task: u32| {
        let after =
            task.checked_sub(WIDTH).map_or_default(|above| format!("'t{above}', 't{}'", above / 2));
        format!("[tasks.t{task}]\ncommand = ['sleep', '100.{task}']\nafter = [{after}]\n")
    };
    lab.write("graph.toml", (0..100_000).map(task).collect::<String>());
    for (name, flags) in
        [("100,000 tasks are accepted", ""), ("with a deadline", "--runtime 100s --deadline 3000d")]
    {
        let mut submit = a.sord(&format!("submit {flags} graph.toml")).command;
        let mut submit_and_cancel = || {
            let seconds = time(&mut submit);
            for job in a
                .sord("jobs --all --json")
                .json()
                .as_array()
                .unwrap()
                .iter()
                .filter(|job| job["state"] != "cancelled")
            {
                let id = job["id"].as_str().unwrap();
                a.sord("cancel").arg(id).exits(0);
                a.await_state(id, "cancelled");
            }
            seconds
        };
        let [ours] = in_turn((5, 1), [&mut submit_and_cancel]);
        row(name, "s", ours, ("its goal", 2.0), Target::AtMost(1.0));
    }
}

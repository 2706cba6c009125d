//! Workflows on real agents: their files, their errors, and what is redone after a fault.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Api, Lab, Node, eventually, noise};

const WORDS: &str = r#"
deadline = "10m"

[tasks.split]
command = ["split", "-n", "l/2", "-d", "words.txt", "part"]
inputs = ["words.txt"]
outputs = ["part00", "part01"]
require = ["site=paris"]

[tasks.count]
command = ["sh", "-c", "wc -l part00 part01 > total"]
after = ["split"]
outputs = ["total"]
require = ["site=lyon"]
"#;

/// A keeper that runs nothing, and a node for each of these flags.
fn pool<const N: usize>(lab: &Lab, workers: [(&str, &str); N]) -> (Node, [Node; N]) {
    let keeper = lab.found("keeper", "--cores 0");
    let workers = workers.map(|(name, flags)| lab.join(&keeper, name, flags));
    keeper.await_neighbours(N);
    (keeper, workers)
}

fn two_sites(lab: &Lab) -> (Node, [Node; 2]) {
    pool(lab, [("p", "--label site=paris"), ("l", "--label site=lyon")])
}

/// A task that runs a script, with these further lines.
fn task(name: &str, script: &str, lines: &str) -> String {
    format!("[tasks.{name}]\ncommand = ['sh', '-c', '{script}']\n{}\n", lines.replace("; ", "\n"))
}

fn submit(lab: &Lab, keeper: &Node, tasks: &[String]) -> String {
    lab.write("flow.toml", tasks.concat());
    keeper.sord("submit flow.toml").text()
}

/// One field of the task of this name.
fn of_task(keeper: &Node, id: &str, name: &str, field: &str) -> Value {
    let tasks = keeper.sord("tasks --json").arg(id).json();
    tasks.as_array().unwrap().iter().find(|task| task["name"] == name).unwrap()[field].clone()
}

fn await_task(keeper: &Node, id: &str, name: &str, state: &str) {
    eventually(&format!("{name} is {state}"), || of_task(keeper, id, name, "state") == state);
}

/// A folder in which tasks can count their runs and wait for a test, and the flag that shares it.
fn notes(lab: &Lab) -> (String, String) {
    fs::create_dir(lab.path("notes")).unwrap();
    crate::harness::set_mode(&lab.path("notes"), 0o777);
    let folder = lab.path("notes").display().to_string();
    (format!("--share {folder}:rw"), folder)
}

fn bytes_sent(node: &Node) -> f64 {
    let metrics = Api::of(node).get("/metrics");
    let line =
        metrics.lines().find_map(|it| it.strip_prefix("sord_workflow_files_sent_bytes_total "));
    line.unwrap().parse().unwrap()
}

#[test]
fn a_workflow_is_quoted_run_drawn_and_fetched() {
    let lab = Lab::new();
    let (keeper, _workers) = two_sites(&lab);
    lab.write("words.toml", WORDS);
    lab.write("words.txt", "one\ntwo\nsix\nten\n");

    let quote = keeper.sord("bid --json --runtime 10s words.toml").json();
    let [split, count] = [0, 1].map(|place| &quote["mapping"][place]);
    assert!(split["nodes"] == json!(["p"]) && count["nodes"] == json!(["l"]), "{quote}");
    assert!(
        split["due"].as_f64() < count["due"].as_f64()
            && quote["bids"][0]["confidence"].as_f64() > Some(0.9)
    );
    let copies = quote["copies"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["from"].as_str(), it["to"].as_str()));
    assert!(copies.eq([(None, Some("p")), (Some("p"), Some("l"))]), "{quote}");
    keeper.sord("submit --runtime 10m words.toml").says(1, "would finish the workflow in about");
    assert_eq!(keeper.sord("jobs --json").json(), json!([]));

    let id = keeper.sord("submit words.toml").text();
    keeper.sord("wait").arg(&id).exits(0);
    keeper.sord("fetch").arg(&id).exits(0);
    assert!(lab.read("total").ends_with("4 total\n") && !lab.work("part00").exists());
    let job = keeper.job(&id);
    assert!(job["workflow"]["succeeded"] == 2 && job["deadline_met"] == true, "{job}");
    assert!(keeper.sord("show --graph=dot").arg(&id).text().contains("->"));
    let drawing = keeper.sord("show --graph").arg(&id).text();
    assert!(drawing.contains("split") && drawing.contains("count"), "{drawing}");
    eventually("it is accounted as one job", || keeper.sord("usage --json").json()[0]["jobs"] == 1);
}

#[test]
fn a_task_that_is_cancelled_keeps_its_output_and_files() {
    let lab = Lab::new();
    let (keeper, _workers) = pool(&lab, [("w", "")]);
    let tasks = [
        task("train", "echo so far | tee loss; sleep 600", ""),
        task("plot", "true", "after = ['train']"),
    ];
    let id = submit(&lab, &keeper, &tasks);
    let logs = || keeper.sord("logs --task train").arg(&id).text();
    eventually("it has begun", || logs() == "so far");
    keeper.sord("cancel").arg(&id).exits(0);
    keeper.await_state(&id, "cancelled");
    keeper.sord("fetch --task train").arg(&id).exits(0);
    assert_eq!([logs(), lab.read("loss")], ["so far", "so far\n"]);
    assert_eq!(of_task(&keeper, &id, "train", "node"), "w");
}

#[test]
fn a_flawed_file_is_refused_with_its_line() {
    let lab = Lab::new();
    let keeper = lab.found("keeper", "");
    let flaws = [
        ("after = ['b']", "line 3: task `a`: it follows itself: a after b after a"),
        ("after = ['bb']", "line 3: task `a`: `after`: there is no task `bb`; the nearest is `b`"),
        ("inputs = ['gone']", "line 3: task `a`: input `gone`: No such file"),
        ("inputs = ['made']", "`b` makes it, so name that in `after`"),
        ("cores = 'many'", "line 3: task `a`: `cores`"),
        ("retrys = 1", "line 3: task `a`: `retrys`"),
    ];
    for (line, words) in flaws {
        lab.write(
            "flow.toml",
            [task("a", "true", line), task("b", "true", "after = ['a']; outputs = ['made']")]
                .concat(),
        );
        keeper.sord("submit flow.toml").says(2, words);
    }
    assert_eq!(keeper.sord("jobs --json").json(), json!([]));
}

#[test]
fn a_missing_output_fails_its_task_and_resume_runs_only_what_is_left() {
    let lab = Lab::new();
    let (share, notes) = notes(&lab);
    let (keeper, _workers) = pool(&lab, [("w", &share)]);
    let id = submit(
        &lab,
        &keeper,
        &[
            task("first", &format!("echo >> {notes}/runs; echo 1 > one"), "outputs = ['one']"),
            task(
                "second",
                &format!("! test -e {notes}/mended || cp one two"),
                "after = ['first']; outputs = ['two']",
            ),
            task(
                "third",
                "cat two two > three; echo done",
                "after = ['second']; outputs = ['three']",
            ),
        ],
    );
    let failure = String::from_utf8(keeper.sord("wait").arg(&id).exits(1).stderr).unwrap();
    assert!(failure.contains("task `second`") && failure.contains("two"), "{failure}");

    fs::write(lab.path("notes/mended"), "").unwrap();
    keeper.sord("resume").arg(&id).exits(0);
    keeper.sord("wait").arg(&id).exits(0);
    keeper.sord("fetch").arg(&id).exits(0);
    assert_eq!((lab.read("three"), lab.read("../notes/runs")), ("1\n1\n".into(), "\n".into()));
    assert_eq!(keeper.sord("logs --task third").arg(&id).text(), "done");
}

#[test]
fn an_output_that_is_left_of_an_earlier_run_does_not_pass_for_a_new_one() {
    let lab = Lab::new();
    let keeper = lab.found("keeper", "");
    lab.write("data/result", "stale");
    lab.write("data/settings", "fresh");
    let id =
        submit(&lab, &keeper, &[task("idle", "true", "inputs = ['.']; outputs = ['data/result']")]);
    keeper.sord("wait").arg(id).says(1, "did not make its output `data/result`");

    let skipping = [
        task("a", "true", "outputs = ['data/result']"),
        task("b", "true", "after = ['a']"),
        task("c", "cat data/*", "after = ['b']; inputs = ['data']"),
    ];
    lab.write("flow.toml", skipping.concat());
    keeper.sord("submit flow.toml").says(2, "`data/result` is here, and `a` makes it too");

    let remade = [
        task("a", "printf stale > data/result", "inputs = ['data']"),
        task("b", "cat data/*", "after = ['a']"),
    ];
    lab.write("flow.toml", remade.concat());
    assert_eq!(keeper.sord("run flow.toml").text(), "stale");

    let tasks = [
        task("a", "mkdir data; echo new > data/result", "outputs = ['data']"),
        task("b", "cat data/*", "after = ['a']; inputs = ['data/result', 'data/settings']"),
    ];
    lab.write("flow.toml", tasks.concat());
    assert_eq!(keeper.sord("run flow.toml").text(), "new\nfresh");
}

#[test]
fn a_result_that_waits_keeps_its_graph_when_inputs_are_cleared() {
    let lab = Lab::new();
    let mut keeper = lab.found("keeper", "");
    lab.write("input", "text");
    let id = submit(
        &lab,
        &keeper,
        &[("a", "out"), ("b", "out"), ("c", "own")]
            .map(|(name, file)| task(name, &format!("cat input > {file}"), "inputs = ['input']")),
    );
    keeper.sord("wait").arg(&id).exits(0);
    keeper.stop(Signal::TERM);
    let cached = || {
        std::process::Command::new("find")
            .arg(lab.path("keeper/pools"))
            .args(["-path", "*/files/*", "-type", "f"])
            .output()
            .unwrap()
            .stdout
    };
    let before = String::from_utf8(cached()).unwrap();
    before.lines().for_each(|file| {
        fs::File::open(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap()
    });
    keeper.start("");
    eventually("something is cleared", || {
        let left = String::from_utf8(cached()).unwrap();
        before.lines().any(|file| !left.contains(file))
    });
    keeper.sord("fetch").arg(&id).exits(0);
    assert_eq!(["a/out", "b/out", "own"].map(|file| lab.read(file)), ["text"; 3]);
}

#[test]
fn outputs_go_straight_to_each_node_once() {
    const SIZE: usize = 4 << 20;
    let lab = Lab::new();
    let http = |site| format!("--label site={site} --cores 2 --http 127.0.0.1:0");
    let keeper = lab.found("keeper", "--cores 0 --http 127.0.0.1:0");
    let [maker, user] = ["paris", "lyon"].map(|site| lab.join(&keeper, site, &http(site)));
    keeper.await_neighbours(2);
    lab.write("seed", noise(SIZE));
    let lines = "inputs = ['seed']; outputs = ['data']; require = ['site=paris']";
    let mut tasks = vec![task("make", "tr a-y b-z < seed > data", lines)];
    let check = format!("test $(wc -c < data) = {SIZE}");
    tasks
        .extend((0..6).map(|n| {
            task(&format!("use{n}"), &check, "after = ['make']; require = ['site=lyon']")
        }));
    keeper.sord("wait").arg(submit(&lab, &keeper, &tasks)).exits(0);
    let copies = [&keeper, &maker, &user].map(|node| (bytes_sent(node) / SIZE as f64).round());
    assert_eq!(copies, [0.0, 1.0, 0.0]);
}

#[test]
fn nothing_is_copied_in_a_shared_folder() {
    let lab = Lab::new();
    let flags = |site| {
        format!("--label site={site} --http 127.0.0.1:0 --share {}:rw", lab.path("work").display())
    };
    let (keeper, [maker, _user]) = pool(&lab, [("p", &flags("paris")), ("l", &flags("lyon"))]);
    lab.write("words.toml", WORDS);
    lab.write("words.txt", "one\ntwo\n");
    assert_eq!(keeper.sord("bid --json words.toml").json()["copies"], Value::Null);
    keeper.sord("wait").arg(keeper.sord("submit words.toml").text()).exits(0);
    assert!(lab.read("total").ends_with("2 total\n") && bytes_sent(&maker) == 0.0);
}

#[test]
fn it_outlives_its_keepers_restart_and_redoes_only_what_a_dead_node_had() {
    let lab = Lab::new();
    let (share, notes) = notes(&lab);
    let flags = |site| format!("--label site={site} {share}");
    let (mut keeper, [_paris, mut lyon @ ..]) =
        pool(&lab, [("p", &flags("paris")), ("l0", &flags("lyon")), ("l1", &flags("lyon"))]);
    let counted = |name: &str, script: &str, lines: &str| {
        task(
            name,
            &format!("echo {name} >> {notes}/runs; {script}"),
            &format!("{lines}; retries = 1"),
        )
    };
    let id = submit(
        &lab,
        &keeper,
        &[
            counted("kept", "echo a > a", "outputs = ['a']; require = ['site=paris']"),
            counted(
                "lost",
                "echo b | cat a - > b",
                "after = ['kept']; outputs = ['b']; require = ['site=lyon']",
            ),
            counted(
                "gate",
                &format!("until test -e {notes}/go; do sleep 0.05; done"),
                "after = ['kept']; require = ['site=paris']",
            ),
            counted(
                "last",
                "cat a b > c",
                "after = ['kept', 'lost', 'gate']; outputs = ['c']; require = ['site=paris']",
            ),
        ],
    );
    await_task(&keeper, &id, "lost", "succeeded");
    await_task(&keeper, &id, "gate", "running");
    lyon[usize::from(of_task(&keeper, &id, "lost", "node") == "l1")].stop(Signal::KILL);
    keeper.stop(Signal::KILL);
    fs::write(lab.path("notes/go"), "").unwrap();
    keeper.start("--cores 0");

    keeper.sord("wait").arg(&id).exits(0);
    keeper.sord("fetch").arg(&id).exits(0);
    assert_eq!(lab.read("c"), "a\na\nb\n");
    let runs = lab.read("../notes/runs");
    assert_eq!(
        ["kept", "lost", "gate", "last"].map(|name| runs.matches(name).count()),
        [1, 2, 1, 1]
    );
}

#[test]
fn tasks_are_added_to_a_running_workflow_through_the_api() {
    let lab = Lab::new();
    let (share, notes) = notes(&lab);
    let keeper = lab.found("keeper", &format!("--cores 2 --http 127.0.0.1:0 {share}"));
    let id = submit(
        &lab,
        &keeper,
        &[
            task("first", "echo 21 > n", "outputs = ['n']"),
            task(
                "gate",
                &format!("until test -e {notes}/go; do sleep 0.05; done"),
                "after = ['first']",
            ),
        ],
    );
    await_task(&keeper, &id, "gate", "running");
    let (api, route) = (Api::of(&keeper), format!("/v1/jobs/{id}/tasks"));
    let double = |after| json!([{"name": "double", "after": [after], "outputs": ["m"], "command": ["sh", "-c", "expr $(cat n) '*' 2 > m"]}]);
    let error = api.post(&route, &double("frist"))["error"].to_string();
    assert!(error.contains("frist"), "{error}");
    assert_eq!(api.post(&route, &double("first"))["workflow"]["tasks"], "0-2");
    await_task(&keeper, &id, "double", "succeeded");
    fs::write(lab.path("notes/go"), "").unwrap();
    keeper.sord("wait").arg(&id).exits(0);
    keeper.sord("fetch").arg(&id).exits(0);
    assert_eq!(lab.read("m"), "42\n");
}

/// Each task runs the same script, and follows the one before it.
fn chain(length: u32, script: &str, lines: impl Fn(u32) -> String) -> Vec<String> {
    let after = |step: u32| {
        step.checked_sub(1).map_or_default(|earlier| format!("after = ['t{earlier}']; "))
    };
    (0..length)
        .map(|step| task(&format!("t{step}"), script, &(after(step) + &lines(step))))
        .collect()
}

#[test]
fn short_tasks_in_a_chain_share_a_job_and_keep_their_own_results() {
    let lab = Lab::new();
    let (share, notes) = notes(&lab);
    let (keeper, _workers) = pool(&lab, [("w", &share)]);
    let script = format!(
        "echo $SORD_TASK_NAME $(ls); echo >> $HOME/shared; cat $HOME/shared >> {notes}/$SORD_TASK_NAME; \
         case $SORD_TASK_NAME in t10) touch made;; t20) test -e {notes}/mended || exit 9;; \
         t25) until test -e {notes}/go; do sleep 0.05; done;; esac"
    );
    let id = submit(&lab, &keeper, &chain(30, &script, |_| String::new()));
    keeper.sord("wait").arg(&id).says(9, "task `t20`");
    assert_eq!(keeper.job(&id)["workflow"]["succeeded"], 20);

    fs::write(lab.path("notes/mended"), "").unwrap();
    keeper.sord("resume").arg(&id).exits(0);
    await_task(&keeper, &id, "t25", "running");
    eventually("its output is live", || keeper.sord("logs --task t25").arg(&id).text() == "t25");
    fs::write(lab.path("notes/go"), "").unwrap();
    keeper.sord("wait").arg(&id).exits(0);
    let line = |step| if step == 11 { "t11 made".into() } else { format!("t{step}") };
    assert_eq!(
        keeper.sord("logs").arg(&id).text(),
        (0..30).map(line).collect::<Vec<_>>().join("\n")
    );
    assert_eq!(keeper.sord("logs --task t7").arg(&id).text(), "t7");
    assert!(
        (1..20).any(|step| lab.read(&format!("../notes/t{step}")).len() > 1),
        "no job was shared"
    );
}

#[test]
fn each_task_of_a_chain_in_a_shared_folder_has_its_output_checked() {
    let lab = Lab::new();
    let (keeper, _workers) =
        pool(&lab, [("w", &format!("--share {}:rw", lab.path("work").display()))]);
    let script = "test $SORD_TASK_NAME = t6 || echo >> $SORD_TASK_NAME";
    let id = submit(&lab, &keeper, &chain(9, script, |step| format!("outputs = ['t{step}']")));
    keeper
        .sord("wait")
        .arg(&id)
        .says(1, "task `t6` exited with code 0, but did not make its output `t6`");
    assert!(lab.read("t5") == "\n" && !lab.work("t7").exists());
}

#[test]
fn a_laptop_hands_its_workflow_over_and_gets_the_results() {
    let lab = Lab::new();
    let (member, workers) = two_sites(&lab);
    let mut laptop = lab.client(&member, "laptop");
    laptop.await_pool(&["keeper", "l", "laptop", "p"]);
    workers[1].sord("drain").exits(0);
    lab.write("words.toml", WORDS.replace("deadline", "# deadline"));
    lab.write("words.txt", "one\ntwo\nsix\n");
    let job = laptop.sord("submit --json words.toml").json();
    laptop.stop(Signal::KILL);
    workers[1].sord("undrain").exits(0);
    let (id, steward) = (job["id"].as_str().unwrap(), &job["steward"]);
    let steward =
        ["p", "l"].iter().position(|name| steward == name).map_or(&member, |it| &workers[it]);
    steward.await_state(id, "succeeded");
    laptop.start("");
    laptop.sord("wait").arg(id).exits(0);
    laptop.sord("fetch").arg(id).exits(0);
    assert!(lab.read("total").ends_with("3 total\n"));
}

#[test]
#[ignore = "needs xz"]
fn the_example_of_a_multi_threaded_sweep_runs() {
    let lab = Lab::new();
    let (keeper, _workers) = pool(&lab, [("w0", "--cores 2"), ("w1", "--cores 2")]);
    lab.take_example("sweep");
    let id = keeper.sord("submit sweep.toml").text();
    keeper.sord("wait").arg(&id).exits(0);
    keeper.sord("fetch").arg(&id).exits(0);
    let report = lab.read("report.txt");
    assert_eq!(report.lines().count(), 6);
    let (preset, size) = report.lines().next().unwrap().split_once(' ').unwrap();
    let here = format!("seq 400000 | xz -{preset} --threads=2 --block-size=512KiB");
    let packed = std::process::Command::new("sh").args(["-c", &here]).output().unwrap().stdout;
    assert_eq!(packed.len().to_string(), size);
}

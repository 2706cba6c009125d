//! `sord sim`, which needs no agent.

use crate::harness::{Lab, number};

/// Three users, each of whose jobs take about the same time.
fn log() -> String {
    let line = |job: u32| {
        let (user, runtime) = (job % 3, 60 * (1 + job % 3) + job % 7);
        format!("{job} {} 0 {runtime} 1 -1 -1 1 3600 -1 1 {user} 1 -1 1 -1 -1 -1\n", job * 100)
    };
    (1..=600).map(line).collect()
}

#[test]
fn predictions_are_a_row_for_each_job_and_close_in_on_its_time() {
    let lab = Lab::new();
    lab.write("log.swf", log());
    let csv = lab.node("none").sord("sim predict log.swf").text();
    let rows: Vec<&str> = csv.lines().collect();
    assert_eq!((rows[0], rows.len()), ("job,estimate,bound", 601));
    let last: Vec<f64> = rows[600].split(',').map(|cell| cell.parse().unwrap()).collect();
    assert!(last[0] == 600.0 && (58.0..68.0).contains(&last[1]) && last[2] < 75.0, "{last:?}");
}

#[test]
fn an_alert_starts_with_its_rows_timestamp_and_a_bad_row_is_named() {
    let lab = Lab::new();
    let row = |minute: u32| format!("2014-02-14 14:{minute:02}:00,{}\n", 5 + minute / 50 * 40);
    let series = format!("timestamp,value\n{}", (0..60).map(row).collect::<String>());
    lab.write("good.csv", &series);
    lab.write("bad.csv", series + "2014-02-14 15:00:00,high\n");
    let node = lab.node("none");
    let alerts = node.sord("sim watch good.csv").text();
    assert_eq!(alerts, "2014-02-14 14:50:00 the value is 45; expected 5 to 5");
    node.sord("sim watch bad.csv").says(1, "bad.csv: line 62: the value `high` is not a number");
}

#[test]
fn the_same_seed_gives_the_same_pool() {
    let lab = Lab::new();
    lab.write("log.swf", log());
    let node = lab.node("none");
    let run = |seed| node.sord("sim pool --json --log log.swf --nodes 4 --seed").arg(seed).json();
    let report = run("1");
    assert!(number(&report, "jobs") == 600.0 && report["calibration"][0]["jobs"].is_u64());
    assert!(report == run("1") && report != run("2"));
    assert!(node.sord("sim overlay --nodes 30").text().contains("mended in"));
}

#[test]
fn a_damaged_log_and_senseless_options_are_named() {
    let lab = Lab::new();
    lab.write("good.swf", log());
    lab.write("bad.swf", log().replace("\n17 1700 0", "\n17 1700 x"));
    let node = lab.node("none");
    assert_eq!(node.sord("sim predict bad.swf").says(1, "bad.swf: line 17: the wait time"), "");
    node.sord("sim predict absent.swf").says(1, "No such file");
    node.sord("sim pool --log good.swf --nodes 0").says(2, "nodes must be from 1");
}

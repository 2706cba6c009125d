//! The real Prometheus, with the files in `deploy`, on a pool of several hosts.

use std::{
    fs,
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Lab, Lan, eventually};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

/// On the host of one agent.
struct Prometheus(Child, u32);

impl Prometheus {
    /// With the shipped configuration, but a scrape every second.
    fn start(lab: &Lab, host: u32) -> Self {
        let config = fs::read_to_string(Path::new(DEPLOY).join("prometheus.yml")).unwrap();
        lab.write("prometheus.yml", config.replace("15s", "1s"));
        fs::copy(Path::new(DEPLOY).join("alerts.yml"), lab.work("alerts.yml")).unwrap();
        let mut command = on(host, "prometheus");
        command.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:9090",
        ]);
        Self(command.current_dir(lab.work("")).stderr(Stdio::null()).spawn().unwrap(), host)
    }

    /// Nothing while it is starting.
    fn query(&self, query: &str) -> Vec<Value> {
        let mut curl = on(self.1, "curl");
        curl.args([
            "--silent",
            "--noproxy",
            "*",
            "http://127.0.0.1:9090/api/v1/query",
            "--data-urlencode",
        ]);
        let output = curl.arg(format!("query={query}")).output().unwrap();
        let Ok(answer) = serde_json::from_slice::<Value>(&output.stdout) else { return Vec::new() };
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"].as_array().unwrap().clone()
    }

    fn instances(&self, query: &str) -> Vec<String> {
        let found = self.query(query).into_iter();
        let mut names: Vec<String> =
            found.map(|series| series["metric"]["instance"].as_str().unwrap().into()).collect();
        names.sort();
        names
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn on(host: u32, program: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.args(["--net", "--target", &host.to_string(), program]);
    command
}

fn dashboard_queries() -> Vec<String> {
    let text = fs::read_to_string(Path::new(DEPLOY).join("grafana.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array());
    let fill = |query: &str| {
        query.replace("$node", ".*").replace("$__rate_interval", "1m").replace("$__range", "1h")
    };
    targets.flatten().map(|target| fill(target["expr"].as_str().unwrap())).collect()
}

#[test]
#[ignore = "needs root, iproute2, curl and Prometheus"]
fn prometheus_finds_every_node_through_one_and_answers_every_query_of_the_dashboard() {
    let (lab, mut lan) = (Lab::new(), Lan::new());
    let [first, second, third] = [lan.host(), lan.host(), lan.host()];
    let a = lab.node("a").on_host(first).started("");
    let token = a.sord("invite").text();
    let b = lab.node("b").on_host(second).joined(&token).started("");
    let mut c = lab.node("c").on_host(third).joined(&token).started("--label site=paris");
    b.await_pool(&["a", "b", "c"]);

    let prometheus = Prometheus::start(&lab, second);
    eventually("all are scraped", || prometheus.instances("up == 1") == ["a", "b", "c"]);
    a.sord("bid").exits(0);
    c.sord("run --runtime 1s --deadline 1h -- true").exits(0);
    eventually("c's job shows", || {
        prometheus.instances(r#"sord_deadlines_total{label_site="paris"} == 1"#) == ["c"]
    });

    let queries = dashboard_queries();
    assert!(queries.len() > 20);
    // Not every machine has a GPU, nor a kernel that counts pressure.
    let has_pressure = fs::read("/proc/pressure/cpu").is_ok();
    let may_be_empty =
        |query: &str| query.contains("gpu") || (query.contains("pressure") && !has_pressure);
    for query in queries {
        eventually(&query, || !prometheus.query(&query).is_empty() || may_be_empty(&query));
    }

    c.stop(Signal::TERM);
    eventually("c is down", || {
        prometheus.instances(r#"ALERTS{alertname="SordNodeDown"}"#) == ["c"]
    });
}

#[test]
#[ignore = "needs Prometheus's promtool"]
fn the_alert_rules_pass_their_cases() {
    let mut promtool = Command::new("promtool");
    assert!(
        promtool
            .args(["test", "rules", "alerts.test.yml"])
            .current_dir(DEPLOY)
            .status()
            .unwrap()
            .success()
    );
}

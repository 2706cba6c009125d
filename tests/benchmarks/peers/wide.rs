//! Every other command and route, in a small pool and in one with ten times as much of everything.

use std::{fs, thread, time::Instant};

use serde_json::json;

use crate::{
    bids::{SETTLING, pool},
    harness::{Api, Lab, Node, eventually},
    measure::{Target, in_turn, row, time},
};

/// In capitals are the jobs and the node that [`Scene`] names.
const COMMANDS: [&str; 30] = [
    "status",
    "nodes",
    "profile n2",
    "doctor --json",
    "jobs",
    "jobs --json",
    "jobs --all",
    "show FILES",
    "wait FILES",
    "logs LOG",
    "fetch FILES fetched",
    "show ARRAY",
    "tasks ARRAY",
    "logs ARRAY --task 77",
    "submit --require node=n2 -- true",
    "cancel LOG",
    "bid --array 1-1000 --runtime 1s --deadline 1h",
    "apps",
    "alerts",
    "usage",
    "audit",
    "policy",
    "invite",
    "token list",
    "undrain",
    "ui",
    "agreement FILES",
    "tasks FLOW",
    "show FLOW --graph=dot",
    "logs FLOW --task t77",
];
const ROUTES: [&str; 10] = [
    "/healthz",
    "/metrics",
    "/sd",
    "/openapi.json",
    "/v1/records",
    "/v1/jobs/FILES/files",
    "/",
    "/v1/overlay",
    "/v1/nodes/PLANNED/plan",
    "/v1/jobs/LIVE/partials",
];

/// A pool with a past. The first node is the one that is asked.
struct Scene {
    nodes: Vec<Node>,
    jobs: [(&'static str, String); 6],
    lab: Lab,
}

pub(crate) fn run() {
    let [small, large] = [1, 10].map(|scale| Scene::new(scale).time_all());
    let names = COMMANDS
        .iter()
        .map(|line| format!("sord {line}"))
        .chain(ROUTES.map(|path| format!("GET {path}")));
    for (name, (small, large)) in names.zip(small.into_iter().zip(large)) {
        row(&format!("{name:.44}"), "ms", large, ("at a tenth of the size", small), Target::None);
    }
}

impl Scene {
    fn new(scale: u16) -> Self {
        let lab = Lab::alone();
        let nodes = pool(&lab, 4 * scale);
        thread::sleep(SETTLING / 2);
        let (keeper, api, scale) = (&nodes[0], Api::of(&nodes[0]), usize::from(scale));
        let finished = |flags: &str, script: &str| {
            let id = keeper.sord(&format!("submit {flags}")).script(script).text();
            keeper.sord("wait").arg(&id).exits(0);
            id
        };
        (0..300 * scale).for_each(|_| _ = keeper.sord("run -- true").exits(0));
        let tasks = (0..100 * scale)
            .map(|task| json!({ "name": format!("t{task}"), "command": ["echo", "done"] }));
        let flow = api.post("/v1/jobs", &json!({ "tasks": Vec::from_iter(tasks) }))["id"]
            .as_str()
            .unwrap()
            .to_owned();
        keeper.sord("wait").arg(&flow).exits(0);
        let writing =
            format!("for n in $(seq {}); do echo $n > $n; done; echo all; sleep 600", 1000 * scale);
        let live = keeper.sord("submit --require node=n4").script(&writing).text();
        eventually("it has written", || keeper.sord("logs").arg(&live).text() == "all");
        let jobs = [
            (
                "FILES",
                finished("", &format!("for n in $(seq {}); do echo $n > $n; done", 1000 * scale)),
            ),
            ("LOG", finished("", &format!("head -c {}M /dev/zero", 10 * scale))),
            ("ARRAY", finished(&format!("--array 1-{}", 1000 * scale), "echo $SORD_TASK")),
            ("FLOW", flow),
            ("LIVE", live),
            ("PLANNED", nodes[2].status("node_id")),
        ];
        let promise =
            json!({ "command": ["sleep", "600"], "runtime": 600, "deadline": 1e7, "node": "n3" });
        (0..20 * scale).for_each(|_| _ = api.post("/v1/jobs", &promise));
        nodes[1].sord("drain").exits(0);
        (0..100 * scale)
            .for_each(|_| _ = api.post("/v1/jobs", &json!({ "command": ["true"], "node": "n2" })));
        Self { nodes, jobs, lab }
    }

    /// Each one's median, in milliseconds.
    fn time_all(&self) -> Vec<f64> {
        let api = Api::of(&self.nodes[0]);
        let median = |measure: &mut dyn FnMut() -> f64| in_turn((7, 1), [measure])[0] * 1e3;
        let of_command = |line| {
            let mut command = self.nodes[0].sord(&self.with_ids(line)).command;
            median(&mut || {
                let _ = fs::remove_dir_all(self.lab.work("fetched"));
                time(&mut command)
            })
        };
        let of_route = |path| {
            median(&mut || {
                let start = Instant::now();
                api.get(&self.with_ids(path));
                start.elapsed().as_secs_f64()
            })
        };
        COMMANDS.map(of_command).into_iter().chain(ROUTES.map(of_route)).collect()
    }

    fn with_ids(&self, text: &str) -> String {
        self.jobs.iter().fold(text.into(), |text, (name, id)| text.replace(name, id))
    }
}

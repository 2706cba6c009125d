//! Recorded workflows in WfFormat, from the folder that `WORKFLOWS` names, against a list schedule.
//!
//! Tasks sleep and then write their outputs, so a pool can have more cores than the machine.

use std::{collections::BTreeMap, env, fs};

use serde_json::Value;

use crate::{
    harness::{Lab, noise, number},
    measure::{Target, in_turn, row, time},
};

const NODES: usize = 4;
const CORES_EACH: usize = 2;
const TIME_SCALE: f64 = 0.2;
const SIZE_SCALE: f64 = 0.01;

struct Task {
    seconds: f64,
    parents: Vec<usize>,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

struct Recording {
    tasks: Vec<Task>,
    sizes: BTreeMap<String, usize>,
}

pub(crate) fn run() {
    let folder = env::var_os("WORKFLOWS").expect("WORKFLOWS names a folder of WfFormat files");
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    for file in files {
        let recording =
            Recording::from(&serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap());
        let name = file.file_stem().unwrap().to_str().unwrap().split('-').next().unwrap();
        for (is_declared, how) in [(true, "with run times"), (false, "without")] {
            let [ours] = in_turn((3, 1), [&mut || recording.replay(is_declared)]);
            let ideal = ("a list schedule", recording.list_schedule());
            row(&format!("{name}, {how}"), "s", ours, ideal, Target::AtMost(1.15));
        }
    }
}

impl From<&Value> for Recording {
    fn from(document: &Value) -> Self {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let name = |value: &Value| value.as_str().unwrap().replace('/', "_");
        let (specification, execution) =
            (&document["workflow"]["specification"], &document["workflow"]["execution"]);
        let (tasks, runs) = (list(&specification["tasks"]), list(&execution["tasks"]));
        let place =
            |among: &[Value], id: &Value| among.iter().position(|it| it["id"] == *id).unwrap();
        let task = |task: &Value| Task {
            seconds: number(&runs[place(&runs, &task["id"])], "runtimeInSeconds") * TIME_SCALE,
            parents: list(&task["parents"]).iter().map(|id| place(&tasks, id)).collect(),
            inputs: list(&task["inputFiles"]).iter().map(name).collect(),
            outputs: list(&task["outputFiles"]).iter().map(name).collect(),
        };
        let size =
            |file: &Value| (name(&file["id"]), (number(file, "sizeInBytes") * SIZE_SCALE) as usize);
        Self {
            tasks: tasks.iter().map(task).collect(),
            sizes: list(&specification["files"]).iter().map(size).collect(),
        }
    }
}

impl Recording {
    /// The seconds of `sord run`, in a new pool that has no history and none of the files.
    fn replay(&self, is_declared: bool) -> f64 {
        let lab = Lab::alone();
        let keeper = lab.found("keeper", "--cores 0");
        let join = |node| lab.join(&keeper, &format!("w{node}"), &format!("--cores {CORES_EACH}"));
        let _workers: [_; NODES] = std::array::from_fn(join);
        keeper.await_neighbours(NODES);
        let is_made = |file: &String| self.tasks.iter().any(|task| task.outputs.contains(file));
        for (file, size) in self.sizes.iter().filter(|(file, _)| !is_made(file)) {
            lab.write(file, [file.as_bytes(), &noise(*size)].concat());
        }
        let tasks = (0..self.tasks.len()).map(|place| self.table(place, is_declared));
        lab.write("replay.toml", tasks.collect::<String>());
        time(&mut keeper.sord("run replay.toml").command)
    }

    /// Its outputs are written while it sleeps, since that was a part of its recorded time.
    fn table(&self, place: usize, is_declared: bool) -> String {
        let Task { seconds, parents, inputs, outputs } = &self.tasks[place];
        let write = |file: &String| format!("head -c {} /dev/urandom > {file}; ", self.sizes[file]);
        let script =
            format!("sleep {seconds:.4} & {}wait", outputs.iter().map(write).collect::<String>());
        let makes_an_input =
            |other: &usize| self.tasks[*other].outputs.iter().any(|file| inputs.contains(file));
        let earlier =
            (0..self.tasks.len()).filter(|other| parents.contains(other) || makes_an_input(other));
        let after: Vec<String> = earlier.map(|other| format!("t{other}")).collect();
        let runtime = if is_declared {
            format!("runtime = '{:.3}s'", seconds.max(0.001))
        } else {
            String::new()
        };
        format!(
            "[tasks.t{place}]\ncommand = ['sh', '-c', {script:?}]\nafter = {after:?}\n\
             inputs = {inputs:?}\noutputs = {outputs:?}\n{runtime}\n"
        )
    }

    /// Whenever a core is free, it gets the ready task with the longest path behind it. Copies take no time.
    fn list_schedule(&self) -> f64 {
        let mut levels = vec![0.0_f64; self.tasks.len()];
        for _ in 0..self.tasks.len() {
            for (place, task) in self.tasks.iter().enumerate() {
                levels[place] = levels[place].max(task.seconds);
                for &parent in &task.parents {
                    levels[parent] = levels[parent].max(self.tasks[parent].seconds + levels[place]);
                }
            }
        }
        let (mut now, mut ends) = (0.0, vec![None::<f64>; self.tasks.len()]);
        loop {
            let running = || ends.iter().flatten().copied().filter(|end| *end > now);
            let is_ready = |place: &usize| {
                let mut parents = self.tasks[*place].parents.iter();
                ends[*place].is_none()
                    && parents.all(|parent| ends[*parent].is_some_and(|end| end <= now))
            };
            let next =
                (0..ends.len()).filter(is_ready).max_by(|a, b| levels[*a].total_cmp(&levels[*b]));
            match (
                next.filter(|_| running().count() < NODES * CORES_EACH),
                running().min_by(f64::total_cmp),
            ) {
                (Some(place), _) => ends[place] = Some(now + self.tasks[place].seconds),
                (None, Some(end)) => now = end,
                (None, None) => return now,
            }
        }
    }
}

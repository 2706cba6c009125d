//! `sord demo`: a tour of a real pool, by the commands that a user would type.

mod pool;

use std::{
    fs,
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use sord_daemon::schema::{Job, Profile};
use sord_profiles::{Marks, Text};

use self::pool::Pool;
use crate::{
    console::{Console, span},
    exit::{Exit, output_error},
    job::view::command_line,
};

struct Tour {
    pool: Pool,
    console: Console,
    interrupted: Arc<AtomicBool>,
}

pub(crate) fn run(nodes: u32, console: Console) -> Result<Exit> {
    let interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let mut tour = Tour { pool: Pool::found()?, console, interrupted };
    tour.form_the_pool(nodes)?;
    tour.ask_for_bids()?;
    tour.run_with_files()?;
    tour.pass_a_slack_job()?;
    tour.ask_the_impossible()?;
    tour.sum_up()
}

impl Tour {
    /// The offers add up to no more than the machine has, where it has enough to go round.
    fn form_the_pool(&mut self, nodes: u32) -> Result<()> {
        self.say(&format!(
            "# A pool of {nodes} real agents, on this machine's loopback. The first only submits.\n\
             # It has measured itself and founded the pool, and the others join with its invitation.\n\
             $ sord invite > token\n"
        ))?;
        fs::write(
            self.pool.path("token"),
            self.pool.sord(Pool::FOUNDER)?.arg("invite").output()?.stdout,
        )?;
        let spare = thread::available_parallelism()?.get() as f64 - 1.0;
        let each = (spare / f64::from(nodes - 2).max(1.0)).clamp(0.1, 2.0);
        for number in 1..nodes {
            let (cores, site) = if number == 1 { (1.0, "site=paris") } else { (each, "site=oslo") };
            let (name, cores) =
                (format!("lab-{number}"), ((cores * 10.0).floor() / 10.0).to_string());
            self.say(&format!(
                "$ sord agent --join-file token --name {name} --cores {cores} --label {site} &\n"
            ))?;
            self.pool.join(&name, &["--cores", &cores, "--label", site])?;
        }
        self.sord("nodes").map(drop)
    }

    fn ask_for_bids(&self) -> Result<()> {
        self.say("\n# Who can finish a minute's work within five minutes?\n")?;
        self.sord("bid --runtime 1m --deadline 5m").map(drop)
    }

    fn run_with_files(&self) -> Result<()> {
        let numbers = (0..200_000_u64).map(|n| format!("{}\n", n * 7919 % 200_003));
        fs::write(self.pool.path("work/numbers.txt"), numbers.collect::<String>())?;
        self.say("\n# Take the best bid. The file that the command names goes along, and the result comes back.\n")?;
        self.sord("run --runtime 1s --deadline 30s -- sort -n numbers.txt -o sorted.txt")?;
        let sorted = fs::read_to_string(self.pool.path("work/sorted.txt"))?;
        self.say(&format!("# sorted.txt is here, with {} lines.\n", sorted.lines().count()))
    }

    fn pass_a_slack_job(&self) -> Result<()> {
        fs::write(self.pool.path("work/burn.sh"), include_str!("burn.sh"))?;
        let client = self.pool.client(Pool::FOUNDER);
        let speed = Marks(client.get::<Profile>("profile")?.marks).speed();
        let job = |name: &str, seconds: f64, deadline: &str| {
            format!(
                "--name {name} --require node=lab-1 --runtime {} --deadline {deadline} -- sh burn.sh {seconds}",
                span(seconds * speed)
            )
        };
        self.say("\n# Fill lab-1's one core with a job whose deadline is far off.\n")?;
        let slack = self.sord(&format!("submit {}", job("slack", 5.0, "5m")))?;
        client.get::<Job>(&format!("jobs/{}?wait=5&state=queued", slack.trim()))?;
        self.say(
            "\n# lab-1 is at 100% CPU, but bids come from its plan, not from its load. With equal\n\
             # shares this job would take 8s and be late; lab-1 takes it, and lets it go first.\n",
        )?;
        self.sord(&format!("run {}", job("urgent", 4.0, "7s")))?;
        self.sord(&format!("wait {}", slack.trim())).map(drop)
    }

    fn ask_the_impossible(&self) -> Result<()> {
        self.say("\n# What cannot be done is refused at once, with each node's reason.\n")?;
        self.sord("run --require site=paris --runtime 1h --deadline 10m -- true").map(drop)
    }

    fn sum_up(&self) -> Result<Exit> {
        self.say("\n")?;
        self.sord("jobs")?;
        self.say("\n# Each run was measured, so the next one like it needs no --runtime.\n")?;
        self.sord("apps")?;
        let jobs: Vec<Job> = self.pool.client(Pool::FOUNDER).get("jobs")?;
        let met =
            jobs.iter().filter(|job| job.deadline_met == Some(true) && job.exit_code == Some(0));
        let (met, all) = (met.count(), jobs.len());
        self.say(&format!(
            "\n# {met} of {all} jobs met their deadlines. This pool is now deleted; `sord agent` founds your own.\n"
        ))?;
        self.console.print(&jobs, String::new)?;
        Ok(if met == all { Exit::DONE } else { Exit::FAILED })
    }

    /// Shows a command and all that it prints, and gives its standard output.
    fn sord(&self, line: &str) -> Result<String> {
        let words: Vec<Text> = line.split(' ').map(Text::from).collect();
        self.say(&format!("$ sord {}\n", command_line(&words)))?;
        let output = self.pool.sord(Pool::FOUNDER)?.args(line.split(' ')).output()?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        self.say(&(stdout.clone() + &String::from_utf8_lossy(&output.stderr)))?;
        Ok(stdout)
    }

    fn say(&self, text: &str) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "the demo was interrupted");
        let said = match self.console.json {
            true => io::stderr().write_all(text.as_bytes()),
            false => io::stdout().write_all(text.as_bytes()),
        };
        said.map_err(output_error)
    }
}

//! Workflows: their order, their copies, their odds, and what is redone after a fault.

use std::{collections::BTreeSet, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use sord_profiles::Bytes;
use sord_protocol::{
    Ask, Graph, Instalment, JobId, JobState, Needs, Refusal, Reply, Request, Step, Tally, Task,
    TaskRole, Terms,
};

use crate::harness::{Pool, Setup, Submission, job, millis, secs};

/// Tasks, each with those that it follows. Every one leaves a file of this size.
fn graph(
    pool: &mut Pool,
    size: Bytes,
    tasks: impl IntoIterator<Item = (Submission, Vec<u32>)>,
) -> Arc<Graph> {
    let (mut all, mut truths) = (Instalment::default(), Vec::new());
    for (place, (Submission { mut spec, runtime, .. }, after)) in tasks.into_iter().enumerate() {
        let declared =
            spec.needs.estimate.take().map(|it| secs(1).mul_f64(it.runtime.quantile(0.5)));
        let outputs = Vec::from_iter((!spec.needs.is_service()).then(|| "out".into()));
        spec.task = Task::default();
        all.steps.push(Step {
            name: format!("t{place}").into(),
            after,
            terms: place,
            outputs,
            runtime: declared,
            ..Step::default()
        });
        all.terms.push(Terms { spec, deadline: None });
        truths.push((runtime, size));
    }
    pool.script(&mut all, truths);
    Arc::new(Graph::of([all]).unwrap())
}

fn chain(length: u32, task: &Submission) -> Vec<(Submission, Vec<u32>)> {
    (0..length).map(|place| (task.clone(), place.checked_sub(1).into_iter().collect())).collect()
}

/// One task, so many that follow it, and one that follows those.
fn diamond(width: u32, task: &Submission) -> Vec<(Submission, Vec<u32>)> {
    let after =
        [vec![]].into_iter().chain(vec![vec![0]; width as usize]).chain([(1..=width).collect()]);
    after.map(|after| (task.clone(), after)).collect()
}

fn deploy(
    pool: &mut Pool,
    keeper: usize,
    whole: Submission,
    graph: Arc<Graph>,
) -> Result<JobId, Refusal> {
    let mut spec = whole.spec;
    spec.needs.estimate = None;
    let request = pool.deploy(keeper, spec, whole.deadline, graph);
    pool.decision(request)
}

fn start(pool: &mut Pool, tasks: Vec<(Submission, Vec<u32>)>) -> JobId {
    let graph = graph(pool, Bytes::mib(1), tasks);
    deploy(pool, 0, job(0), graph).unwrap()
}

fn quote(
    pool: &mut Pool,
    Submission { spec, deadline, .. }: Submission,
    graph: Arc<Graph>,
) -> Tally {
    let ask = Ask {
        user: spec.user,
        needs: spec.needs,
        deadline,
        confidence: spec.confidence,
        time_limit: None,
    };
    let Reply::Bids(tally) = pool.call(0, Request::Quote(ask.into(), graph)) else { panic!() };
    tally
}

fn service() -> Submission {
    let mut service = job(100_000);
    (service.spec.needs.role, service.spec.needs.cores) = (Some(TaskRole::Service), Needs::SLIVER);
    service
}

fn pool_of(workers: usize, cores: u32) -> Pool {
    Pool::of([Setup::keeper()].into_iter().chain(vec![Setup::cores(cores); workers]))
}

/// How often each of the first so many commands has started.
fn runs(pool: &Pool, tasks: usize) -> Vec<usize> {
    (0..tasks)
        .map(|task| pool.starts.iter().filter(|start| start.command == task).count())
        .collect()
}

fn host_of(pool: &Pool, task: usize) -> usize {
    pool.starts.iter().rfind(|start| start.command == task).unwrap().host
}

#[test]
fn files_go_once_to_each_node_that_needs_them_and_never_through_the_keeper() {
    let mut pool = pool_of(3, 4);
    let id = start(&mut pool, diamond(12, &job(10)));
    pool.wait_for(id, JobState::Succeeded, secs(31));
    let first = pool.transfers[0];
    let copies: Vec<_> = pool.transfers.iter().filter(|it| it.list == first.list).collect();
    assert_eq!((copies.len(), first.from), (2, host_of(&pool, 0)));
    assert!(pool.transfers.iter().all(|it| it.from != 0 && it.to != 0));
    assert_eq!(runs(&pool, 14), [1; 14]);
    pool.run_until(secs(5), Pool::holds_nothing);
}

#[test]
fn a_task_waits_for_the_node_that_has_its_files_if_a_copy_would_take_longer() {
    for (size, copies) in [(Bytes::gib(4), 0), (Bytes::mib(1), 2)] {
        let mut pool = pool_of(2, 1);
        let graph = graph(&mut pool, size, diamond(2, &job(5)));
        let id = deploy(&mut pool, 0, job(0), graph).unwrap();
        pool.wait_for(id, JobState::Succeeded, secs(21));
        assert_eq!(pool.transfers.len(), copies);
    }
}

#[test]
fn the_longest_path_goes_first() {
    let mut pool = pool_of(2, 1);
    let tasks = [vec![(job(10), vec![]); 4], vec![(job(1), vec![]), (job(39), vec![4])]].concat();
    let id = start(&mut pool, tasks);
    pool.wait_for(id, JobState::Succeeded, secs(41));
}

#[test]
fn a_quote_shows_the_mapping_and_copies_and_runs_nothing() {
    let mut pool =
        Pool::of([Setup::keeper(), Setup::cores(1).at("paris"), Setup::cores(1).at("lyon")]);
    let tasks =
        [(job(10).requiring("site=paris"), vec![]), (job(30).requiring("site=lyon"), vec![0])];
    let graph = graph(&mut pool, Bytes::mib(1), tasks);
    let schedule = quote(&mut pool, job(0).within(200), graph).schedule.unwrap();
    let places: Vec<_> = schedule
        .tasks
        .iter()
        .map(|it| (it.nodes[0].to_string(), it.due.unwrap().as_secs_f64().round()))
        .collect();
    assert_eq!(places, [("n1".into(), 50.0), ("n2".into(), 200.0)]);
    let [copy] = &schedule.copies[..] else { panic!("{schedule:?}") };
    assert_eq!((&*copy.task, copy.to.to_string()), ("t0", "n2".into()));
    assert!(pool.starts.is_empty() && pool.holds_nothing());
}

#[test]
fn a_workflow_that_cannot_be_done_is_refused_before_any_task_runs() {
    let mut pool = pool_of(2, 1);
    let late = graph(&mut pool, Bytes::ZERO, chain(5, &job(10)));
    let unmatched =
        graph(&mut pool, Bytes::ZERO, [(job(1), vec![]), (job(1).requiring("site=mars"), vec![0])]);
    for (graph, words) in [(late, "would finish the workflow in about 5"), (unmatched, "task `t1`")]
    {
        let Err(Refusal::NoBid(tally)) = deploy(&mut pool, 0, job(0).within(45), graph) else {
            panic!()
        };
        assert!(tally.reasons().contains(words), "{}", tally.reasons());
    }
    pool.run_for(secs(5));
    assert!(pool.starts.is_empty() && pool.holds_nothing());
}

#[test]
fn the_odds_of_whole_workflows_hold_up() {
    const WORKFLOWS: u32 = 120;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut pool, mut stated, mut met) = (pool_of(3, 2).unlogged(), 0.0, 0.0);
    for _ in 0..WORKFLOWS {
        // Run times are as uncertain as declared ones are taken to be, and half of that is common to all tasks.
        let mut luck = || {
            let chance: f64 = rng.random();
            (chance / (1.0 - chance)).powf(0.15 / 2_f64.sqrt())
        };
        let (common, own): (f64, Vec<f64>) = (luck(), (0..12).map(|_| luck()).collect());
        let tasks = (0..rng.random_range(1..12)).map(|task| {
            let seconds = rng.random_range(5..30);
            let length = secs(seconds).mul_f64(common * own[task as usize]);
            (
                job(seconds).really_taking_exactly(length),
                (0..task).filter(|_| rng.random_ratio(1, 4)).collect(),
            )
        });
        let graph = graph(&mut pool, Bytes::mib(1), tasks);
        let bid = quote(&mut pool, job(0), graph.clone()).answers[0].verdict.clone().unwrap();
        let deadline = bid.finish.unwrap().p50.mul_f64(rng.random_range(0.9..1.5));
        let id =
            deploy(&mut pool, 0, job(0).on_any_odds().within(deadline.as_secs()), graph).unwrap();
        pool.wait_for(id, JobState::Succeeded, secs(2000));
        stated += pool.job(id).promise().unwrap().0.get() / f64::from(WORKFLOWS);
        met += f64::from(pool.job(id).deadline_met().unwrap()) / f64::from(WORKFLOWS);
        pool.run_for(secs(1));
    }
    assert!((-0.06..0.1).contains(&(met - stated)), "stated {stated}, met {met}");
}

#[test]
fn when_a_node_dies_only_what_it_alone_had_is_made_again() {
    let sites = ["paris", "lyon", "lyon", "nice"].map(|site| Setup::cores(1).at(site));
    let mut pool = Pool::of([Setup::keeper()].into_iter().chain(sites));
    let at = |site: &str, seconds| {
        job(seconds).requiring(&format!("site={site}")).retried(1).lost_after(10)
    };
    let tasks = vec![
        (at("paris", 1), vec![]),
        (at("lyon", 1), vec![0]),
        (at("nice", 20), vec![]),
        (at("paris", 1), vec![1, 2]),
    ];
    let id = start(&mut pool, tasks);
    pool.run_for(secs(10));
    let maker = host_of(&pool, 1);
    pool.power_off(maker);
    pool.wait_for(id, JobState::Succeeded, secs(60));
    assert_eq!(runs(&pool, 4), [1, 2, 1, 1]);
}

#[test]
fn with_no_retries_lost_files_end_the_workflow_until_it_is_resumed() {
    let mut pool = Pool::of([
        Setup::keeper(),
        Setup::cores(1).at("lyon"),
        Setup::cores(1).at("lyon"),
        Setup::cores(1).at("nice"),
    ]);
    let at = |site: &str, seconds| job(seconds).requiring(&format!("site={site}")).lost_after(10);
    let id = start(
        &mut pool,
        vec![(at("lyon", 1), vec![]), (at("nice", 20), vec![]), (at("nice", 1), vec![0, 1])],
    );
    pool.run_for(secs(10));
    let maker = host_of(&pool, 0);
    pool.power_off(maker);
    pool.wait_for(id, JobState::Lost, secs(60));
    let why = pool.job(id).detail(pool.now()).unwrap();
    assert!(why.contains("the files of task `t0` were lost"), "{why}");
    assert_eq!(runs(&pool, 3), [1, 1, 0]);
    resume(&mut pool, id);
    assert_eq!(runs(&pool, 3), [2, 1, 1]);
}

#[track_caller]
fn resume(pool: &mut Pool, id: JobId) {
    pool.run_for(secs(1));
    let ended = Box::new(pool.job(id).clone());
    assert!(matches!(pool.call(0, Request::Rerun(ended)), Reply::Submitted(same) if same == id));
    pool.wait_for(id, JobState::Succeeded, secs(30));
}

#[test]
fn a_failure_holds_up_only_its_followers_and_resuming_runs_only_those() {
    let mut pool = pool_of(2, 2);
    pool.failing_commands = [2].into();
    let id = start(&mut pool, diamond(3, &job(2)));
    pool.wait_for(id, JobState::Failed, secs(10));
    assert_eq!(runs(&pool, 5), [1, 1, 1, 1, 0]);
    pool.failing_commands.clear();
    resume(&mut pool, id);
    assert_eq!(runs(&pool, 5), [1, 1, 2, 1, 1]);
}

#[test]
fn no_task_is_lost_or_repeated_when_agents_restart() {
    let mut pool = pool_of(3, 2);
    let id = start(&mut pool, diamond(100, &job(1).taking(millis(700))));
    for round in 0..40 {
        pool.run_for(millis(403 + round));
        pool.restart(round as usize % 4);
    }
    pool.wait_for(id, JobState::Succeeded, secs(100));
    assert_eq!(runs(&pool, 102), [1; 102]);
}

#[test]
fn a_service_lives_from_before_its_first_user_until_after_its_last() {
    let mut pool = pool_of(2, 1);
    let id = start(
        &mut pool,
        vec![(service(), vec![]), (job(5), vec![0]), (job(5), vec![0, 1]), (job(20), vec![2])],
    );
    pool.wait_for(id, JobState::Succeeded, secs(31));
    let [service, first, last, other] = &pool.starts[..] else { panic!("{:?}", pool.starts) };
    let [stopped, used, ended] = [service, last, other].map(|start| start.end.as_ref().unwrap().0);
    assert!(service.at < first.at && used < stopped && stopped < ended);
}

#[test]
fn a_task_that_can_never_reach_its_service_is_given_up() {
    let mut pool =
        Pool::of([Setup::keeper(), Setup::cores(1).at("paris"), Setup::cores(1).at("lyon")]);
    pool.walls = [(2, 1)].into();
    let id = start(
        &mut pool,
        vec![
            (service().requiring("site=paris"), vec![]),
            (job(5).requiring("site=lyon").lost_after(10), vec![0]),
        ],
    );
    pool.wait_for(id, JobState::Lost, secs(15));
    let why = pool.job(id).detail(pool.now()).unwrap();
    assert!(why.contains("no node that can run task `t1` could reach its service"), "{why}");
    pool.run_until(secs(5), Pool::holds_nothing);
}

#[test]
fn a_workflow_goes_on_while_its_laptop_is_closed() {
    let mut pool = Pool::of([Setup::cores(2), Setup::cores(2), Setup::client()]);
    let graph = graph(&mut pool, Bytes::mib(1), chain(5, &job(10)));
    let id = deploy(&mut pool, 2, job(0), graph).unwrap();
    pool.run_for(secs(5));
    pool.crash(2);
    pool.run_for(secs(60));
    assert_eq!(runs(&pool, 5), [1; 5]);
    pool.start(2);
    pool.run_until(secs(30), |pool| pool.hosts[2].disk.jobs[&id].state() == JobState::Succeeded);
}

#[test]
fn cancelling_stops_what_runs_and_starts_no_more() {
    let mut pool = pool_of(2, 2);
    let id = start(&mut pool, diamond(20, &job(10)));
    pool.run_for(secs(15));
    pool.cancel(0, id);
    pool.wait_for(id, JobState::Cancelled, secs(2));
    pool.run_until(secs(5), Pool::holds_nothing);
    assert_eq!(pool.starts.iter().map(|start| start.command).collect::<BTreeSet<_>>().len(), 5);
}

//! Bringing an agent up, part by part.

use std::collections::BTreeMap;
use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use sord_accounting::Location;
use sord_host::{Hardware, HostMetrics, MarksCache, Offer, Root, Scanner, Sensor, login_name};
use sord_profiles::{ComputerProfile, Cores, Enforcement, NodeName, benchmark::Scores};
use sord_protocol::{
    Config, Contract, Digest, Node, Outbox, Policy, Remit, Route, Stored, Tuning, User, index_keys,
};
use sord_runner::{Cluster, Coupler, Runner, Site};
use sord_trust::{Application, Certificate, NodeId, Notice, Role, Token, Trust};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{broadcast, watch},
    time::{Instant, sleep},
};

use crate::{
    AuthorityKey, Error, GatewaySettings, Retention, StateFolder,
    accounts::Accounts,
    agent::Agent,
    api::{self, Readiness},
    attempts,
    beyond::{Beyond, Other, keep_surveying},
    checkpoints::{self, Checkpoints},
    clock::{Clock, moment_now},
    driver::Driver,
    enrol::{Seeds, enrol},
    error::Context,
    gateway,
    handle::{Handle, blocking},
    metrics::Metrics,
    net::{Claim, Credentials, Gate, Network},
    results::Results,
    sensing::Senses,
    state::{Identity, Membership, PoolFolder, random},
    store::{Shelf, Store},
    transfer::{Gauges, Traffic},
    watches::keep_watching,
    windows, workflows,
};

#[derive(Debug, Clone)]
pub struct Settings {
    pub state: PathBuf,
    pub name: NodeName,
    pub listen: SocketAddr,
    /// Each as `host:port`.
    pub peers: Vec<String>,
    pub http: Option<SocketAddr>,
    pub offer: Offer,
    /// Used unless the node is in that pool already.
    pub invitation: Option<Token>,
    pub unconfined: bool,
    pub landlock: bool,
    /// Programs that checkpoint jobs, by the names that jobs ask for.
    pub checkpointers: BTreeMap<String, PathBuf>,
    pub retention: Retention,
    /// Whether it aggregates, if the pool's policy allows. The founder does so unasked.
    pub aggregator: bool,
    /// Where, if not in the state folder.
    pub database: Option<Location>,
    pub brokerage: Option<Brokerage>,
}

/// What an agent stands for, beside its machine.
#[derive(Debug, Clone)]
pub enum Brokerage {
    /// In its machine's place.
    Coupler(Cluster),
    Gateway(GatewaySettings),
}

/// Runs an agent until it is told to stop. The calling binary must hand
/// [`sord_runner::SUBCOMMAND`] to [`sord_runner::supervise`].
pub fn run(settings: Settings) -> Result<(), Error> {
    let state = StateFolder::lock(&settings.state)?;
    raise_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Each transfer holds one, and the store must find one however many peers stall theirs.
        .max_blocking_threads(4096)
        .build()
        .to("start the event loop")?;
    let result = runtime.block_on(begin(settings, &state));
    // A transfer may be waiting on a peer, and nothing that it holds is worth waiting for.
    runtime.shutdown_timeout(Duration::from_millis(200));
    for folder in [state.path(), &StateFolder::of_parent(state.path())] {
        let _ = fs::remove_file(StateFolder::socket(folder));
    }
    result
}

async fn begin(mut settings: Settings, state: &StateFolder) -> Result<(), Error> {
    if let Some(token) = settings.invitation.take() {
        state.join(&token, false)?;
    }
    match settings.brokerage.take() {
        None => serve(settings, state, None).await,
        Some(Brokerage::Gateway(own)) => gateway::run(settings, own, state).await,
        Some(Brokerage::Coupler(cluster)) => {
            let id = NodeId::of(&state.pool_or_found()?.1.key).to_string();
            let coupler = Coupler::new(cluster, &state.path().join("cluster"), &id)
                .to("couple to the cluster")?;
            (settings.offer.cores, settings.offer.memory) = (Some(Cores::ZERO), None);
            serve(
                settings,
                state,
                Some((Beyond::Cluster(coupler.into()), watch::Sender::new(Other::Starting))),
            )
            .await
        }
    }
}

/// Runs one node. A gateway's other one is told through the sender when it is ready.
pub(crate) async fn serve(
    mut settings: Settings,
    state: &StateFolder,
    beyond: Option<(Beyond, watch::Sender<Other>)>,
) -> Result<(), Error> {
    let (beyond, herald) = beyond.unzip();
    let stop = stop_signal().to("handle signals")?;
    tokio::pin!(stop);
    let port = claim_port(state, settings.listen)?;
    settings.listen = port.address;
    let (readiness, ready) =
        watch::channel(Readiness::Starting("it is measuring the machine".into()));
    settings.http = api::listen(state, settings.http, ready).await?;

    let (pool, mut identity) = state.pool_or_found()?;
    let (store, mut stored) = Store::open(&pool.store())?;
    let remit = match &beyond {
        Some(beyond) => Some(beyond.remit().await),
        None => None,
    };
    must_reach_all(&stored, remit.as_ref())?;
    let is_shown = !matches!(remit, Some(Remit::Domain(_)));
    let accounts = accounts(&settings, &pool, &identity, &store)?;
    stored.limits = Arc::new(accounts.board.borrow().limits(moment_now()));
    let gate = Arc::new(gate(&pool, &identity, &store)?);
    let mut network = Network::listen(&identity.key, gate.clone(), port)
        .map_err(|error| Error::Listen { address: settings.listen, flag: "--listen", error })?;
    let seeds = Seeds { addresses: identity.seeds.clone(), hosts: settings.peers.clone() };
    let (runner, mut senses) = measure(&settings, state, (&pool, &identity), is_shown).await?;

    let explain = |why| _ = readiness.send_replace(Readiness::Starting(why));
    let certificate = tokio::select! {
        certificate = enrol(&mut network, &gate, &seeds, explain) => certificate?,
        () = &mut stop => return Ok(()),
    };
    if let Membership::Invited(_) = identity.membership {
        identity.membership = Membership::Admitted(certificate.clone());
        identity.save(&pool.identity())?;
        tracing::info!(pool = %format_args!("{:.8}", pool.id), role = %certificate.standing().role, "joined");
    }
    let held: Vec<_> =
        stored.contracts.iter().map(|contract| contract.agreement.order.attempt).collect();
    runner.discard_all_but(&held).at(&pool.attempts())?;

    let (clock, mut outbox) = (Clock::open(&state.path().join("clock")), Outbox::default());
    let node = Node::new(
        clock.now(),
        Config { remit, ..config(&settings, &identity, &certificate, (&mut senses, clock)) },
        stored,
        &mut outbox,
    );
    network.serve_as(certificate.standing().role, index_keys(&node.profile().facts));
    let host = is_shown.then(|| {
        HostMetrics::new(Root::default(), state.path().into(), &senses.profile.facts.gpus)
    });
    let (handle, commands) = Handle::new();
    let agent = Arc::new(Agent {
        node: handle,
        certificate,
        listen: settings.listen,
        http: settings.http,
        clock,
        results: Results(pool.clone()),
        checkpoints: Checkpoints(pool.clone()),
        claims: Default::default(),
        loans: crate::loans::Loans(pool.clone()),
        traffic: Traffic::new(settings.offer.bandwidth),
        pool,
        gate,
        peers: Default::default(),
        disk: Default::default(),
        store: Arc::new(store),
        runner,
        beyond,
        accounts,
        relay: Default::default(),
        owner: owner(),
        metrics: Metrics::new(host).expect("the metrics' names are valid"),
        gauges: Gauges::default(),
        programs: Default::default(),
        meter: Default::default(),
        latest_census: Default::default(),
        spot_load: is_shown.then(Default::default),
        rules: Default::default(),
        watches: Default::default(),
        lately_closed: Default::default(),
        changes: broadcast::channel(1024).0,
    });
    tokio::spawn(announce(agent.clone(), !seeds.is_empty(), readiness, herald));
    tokio::spawn(senses.run(agent.clone()));
    tokio::spawn(seeds.keep_knocking(agent.node.clone()));
    tokio::spawn(keep_watching(agent.clone()));
    attempts::stand_by(&agent);
    match agent.beyond.clone() {
        Some(Beyond::Cluster(coupler)) => _ = tokio::spawn(keep_surveying(agent.clone(), coupler)),
        Some(Beyond::Pool(crossing)) => {
            _ = tokio::spawn(gateway::keep_lending(agent.clone(), crossing.gateway))
        }
        None => {}
    }
    if !settings.offer.windows.is_empty() {
        tokio::spawn(windows::keep_up(agent.clone(), settings.offer.windows));
    }
    Accounts::start(&agent);
    tokio::spawn(keep_clearing(agent.clone(), settings.retention));

    let result = Driver::new(agent.clone(), node, outbox, network).run(commands, stop).await;
    if let Err(Error::Revoked) = result {
        Identity { membership: Membership::Revoked, ..identity }.save(&agent.pool.identity())?;
        agent.runner.discard_all_but(&[]).at(&agent.pool.attempts())?;
    }
    result
}

/// A flag that was forgotten must not cost the jobs that it reaches.
fn must_reach_all(stored: &Stored, remit: Option<&Remit>) -> Result<(), Error> {
    let open = stored.contracts.iter().filter(|contract| contract.outcome().is_none());
    open.map(Contract::route).try_for_each(|route| match (route, remit) {
        (Route::Cluster, Some(Remit::Cluster(_)))
        | (Route::Parent, Some(Remit::Parent(_)))
        | (Route::Domain, Some(Remit::Domain(_)))
        | (Route::Here, _) => Ok(()),
        (Route::Cluster, _) => Err(Error::Unfinished("on a cluster", "--cluster")),
        _ => Err(Error::Unfinished("in another pool", "--gateway")),
    })
}

fn claim_port(state: &StateFolder, wanted: SocketAddr) -> Result<Claim, Error> {
    let file = state.path().join("port");
    let last = fs::read_to_string(&file).ok().and_then(|port| port.trim().parse().ok());
    let claimed = Claim::new(wanted, last).map_err(|error| Error::Listen {
        address: wanted,
        flag: "--listen",
        error,
    })?;
    // It is only a preference for next time.
    let _ = fs::write(&file, format!("{}\n", claimed.address.port()));
    Ok(claimed)
}

fn gate(pool: &PoolFolder, identity: &Identity, store: &Store) -> Result<Gate, Error> {
    let credentials = match &identity.membership {
        Membership::Invited(token) => {
            Credentials::Application(Application::new(token, NodeId::of(&identity.key)))
        }
        Membership::Admitted(certificate) => Credentials::Certificate(certificate.clone()),
        Membership::Revoked => return Err(Error::Revoked),
    };
    let mut trust = Trust::new(pool.id);
    let notices = store
        .all::<Notice>(Shelf::Notices)
        .map_err(|error| Error::Store { path: pool.store(), error })?;
    notices.iter().for_each(|notice| _ = trust.learn(notice));
    let authority = AuthorityKey::load(&pool.authority())?.map(|authority| authority.0);
    Ok(Gate::new(identity.key.clone(), authority, trust, credentials))
}

fn accounts(
    settings: &Settings,
    pool: &PoolFolder,
    identity: &Identity,
    store: &Store,
) -> Result<Accounts, Error> {
    let ledger = store.open_ledger(pool.id, identity.key.clone(), settings.name.clone())?;
    let books = settings.database.clone().unwrap_or(Location::Sqlite(pool.books()));
    Ok(Accounts::open(store, ledger, (books, pool.id), settings.aggregator)?)
}

fn owner() -> User {
    User(login_name(rustix::process::geteuid().as_raw()))
}

/// Takes the computer profile, and tries out the confinement. A machine that is not shown is not measured.
async fn measure(
    settings: &Settings,
    state: &StateFolder,
    (pool, identity): (&PoolFolder, &Identity),
    is_shown: bool,
) -> Result<(Runner, Senses), Error> {
    let Settings { name, mut offer, landlock, checkpointers, .. } = settings.clone();
    if identity.role() == Some(Role::Client) {
        offer.cores = Some(Cores::ZERO);
    }
    let (state, attempts, id) =
        (state.path().to_owned(), pool.attempts(), NodeId::of(&identity.key));
    blocking(move || {
        let root = Root::default();
        let hardware = Hardware::detect(&root).to("read the machine")?;
        let marks = MarksCache::new(state.clone(), root.clone(), hardware.clone());
        let scores = if is_shown {
            marks.load().unwrap_or_else(|| marks.measure())
        } else {
            Scores::reference(1)
        };
        let mut facts =
            hardware.facts((name, id.to_string()), &offer, scores, Enforcement::default());
        let sensor = Sensor::new(root.clone(), &hardware, state.clone());

        let (program, weights) = ("/proc/self/exe".into(), hardware.is_all_offered(&offer));
        let site = Site {
            state,
            attempts,
            program,
            facts: facts.clone(),
            weights,
            landlock,
            checkpointers,
        };
        let runner = Runner::probe(site).to("try out the confinement")?;
        facts.enforcement = runner.enforcement().clone();
        facts.checkpointers = runner.checkpointers().names();
        for (name, why) in &runner.checkpointers().broken {
            tracing::warn!("jobs cannot be checkpointed by {name} here: {why}");
        }
        let mut scanner = is_shown.then(|| Scanner::new(root));
        let profile = Arc::new(ComputerProfile {
            facts,
            inventory: scanner.as_mut().and_then(Scanner::scan).unwrap_or_default(),
        });
        Ok((runner, Senses { sensor, scanner, marks, profile }))
    })
    .await
}

fn config(
    settings: &Settings,
    identity: &Identity,
    certificate: &Certificate,
    (senses, clock): (&mut Senses, Clock),
) -> Config {
    let facts = &senses.profile.facts;
    if let Some(why) =
        facts.enforcement.unconfined.as_ref().filter(|_| facts.cores.offered > Cores::ZERO)
    {
        match settings.unconfined {
            true => tracing::warn!("jobs run unconfined here, since {why}"),
            false => tracing::warn!(
                "this node runs only its owner's jobs, since {why}; --unconfined takes anyone's"
            ),
        }
    }

    Config {
        key: identity.key.clone(),
        certificate: certificate.clone(),
        profile: senses.profile.clone(),
        volatile: senses.sensor.read(Duration::ZERO),
        policy: Policy { owner: owner(), unconfined: settings.unconfined },
        tuning: Tuning::default(),
        closures: windows::closures(&settings.offer.windows, clock),
        remit: None,
        seed: random(),
    }
}

/// The agent is ready once its first links are made, so that its first answer is not that of a pool
/// of one. It does not wait long for nodes that are gone.
async fn announce(
    agent: Arc<Agent>,
    has_seeds: bool,
    readiness: watch::Sender<Readiness>,
    herald: Option<watch::Sender<Other>>,
) {
    let started = Instant::now();
    loop {
        sleep(Duration::from_millis(5)).await;
        let (linked, linking) =
            agent.node.inspect(|node| (!node.neighbours().is_empty(), node.is_linking())).await;
        let patience = Duration::from_millis(if linked { 100 } else { 1000 });
        if (!linking && (linked || !has_seeds)) || started.elapsed() > patience {
            break;
        }
    }
    let facts = agent.node.inspect(|node| node.profile().facts.clone()).await;
    tracing::info!(
        node = %facts.node,
        listen = %agent.listen,
        cores = %facts.cores.offered,
        memory = %facts.memory.offered,
        marks = %facts.benchmark.one_core,
        "ready"
    );
    herald.inspect(|herald| _ = herald.send_replace(Other::Up(agent.clone())));
    readiness.send_replace(Readiness::Ready(agent));
}

async fn keep_clearing(agent: Arc<Agent>, retention: Retention) {
    loop {
        let mut in_use = checkpoints::clear(&agent, retention.age).await;
        in_use.extend(agent.node.inspect(manifests_in_use).await);
        let agent = agent.clone();
        let clear = move || {
            let in_use =
                [in_use, agent.loans.outstanding()?, workflows::graphs_of_results(&agent)?];
            agent.results.clear(retention, in_use.concat(), SystemTime::now())
        };
        if let Err(error) = blocking(clear).await {
            tracing::warn!(%error, "cannot clear old files");
        }
        sleep(Duration::from_secs(600)).await;
    }
}

fn manifests_in_use(node: &Node) -> Vec<(User, Digest)> {
    let kept = node.jobs().map(|job| (&job.spec.user, job.spec.task.inputs));
    let running = node.contracts().flat_map(|contract| {
        let outputs = contract.outcome().and_then(|outcome| outcome.outputs);
        [(&contract.user, contract.agreement.order.spec.task.inputs), (&contract.user, outputs)]
    });
    kept.chain(running).filter_map(|(user, manifest)| Some((user.clone(), manifest?))).collect()
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping; running jobs go on, and the next agent takes them over");
    })
}

/// Each job and each follower holds a few descriptors, and the usual soft limit is 1024.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(65_536);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: current.map(|now| now.max(wanted)), maximum },
    );
}

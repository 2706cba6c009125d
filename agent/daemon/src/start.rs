//! Bringing a node up, part by part.

use std::{fs, net::SocketAddr, sync::Arc, time::Duration};

use sord_accounting::Location;
use sord_host::{HostMetrics, Root, login_name};
use sord_profiles::Cores;
use sord_protocol::{
    Config, Contract, Node, Outbox, Policy, Remit, Route, Stored, Tuning, User, index_keys,
};
use sord_trust::{Application, Certificate, NodeId, Notice, Trust};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{broadcast, watch},
    time::{Instant, sleep},
};

use crate::{
    AuthorityKey, Error, Settings, StateFolder,
    accounts::Accounts,
    agent::Agent,
    agent::beyond::{Beyond, Other, keep_surveying},
    api::{self, Readiness},
    attempts, bookkeeping,
    checkpoints::Checkpoints,
    clearing::keep_clearing,
    clock::{Clock, moment_now},
    driver::Driver,
    enrol::{Seeds, enrol},
    error::Context,
    handle::Handle,
    lending::keep_lending,
    metrics::Metrics,
    net::{Claim, Credentials, Gate, Network},
    random::random,
    results::Results,
    sensing::keep_watching,
    sensing::{Senses, measure},
    state::{Identity, Membership, PoolFolder},
    store::{Shelf, Store},
    traffic::{Gauges, Traffic},
    windows,
};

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
    // A call now waits for the agent, so a service manager may let its callers go on.
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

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
            _ = tokio::spawn(keep_lending(agent.clone(), crossing.gateway))
        }
        None => {}
    }
    if !settings.offer.windows.is_empty() {
        tokio::spawn(windows::keep_up(agent.clone(), settings.offer.windows));
    }
    bookkeeping::start(&agent);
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

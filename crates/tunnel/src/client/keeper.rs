//! Keeps a pool filled.
//!
//! A load balancer hides how many replicas there are. So each address is dialled several times,
//! and again now and then, and a session is kept if its replica does not have its share yet.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use farside_model::backoff::Backoff;
use futures::StreamExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::dial::{Dialed, Dialer, server_name};
use super::pool::{Member, Pool, unanswered};
use super::{ClientConfig, addresses};
use crate::session::{GIVE_UP, SILENCE, draining};
use crate::tls::verify_server;
use crate::{Reason, Refusal};

/// How often an address is dialled in case it has a new replica behind it.
const LOOK_AGAIN: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Also how long an unanswered dial holds up the next: a healed path is found this soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
const MAX_SESSIONS: usize = 128;

struct Keeper {
    pool: Arc<Pool>,
    config: ClientConfig,
    threads: usize,
    addresses: BTreeMap<SocketAddr, Schedule>,
    dials: JoinSet<(SocketAddr, Result<Dialed, Refusal>)>,
    /// Dropping these ends the sessions.
    sessions: JoinSet<()>,
    was_connected: Option<Result<(), Reason>>,
}

struct Schedule {
    next: Instant,
    backoff: Backoff,
    /// Successful dials still to make before the address is left alone.
    wanted: usize,
}

pub async fn keep(pool: Arc<Pool>, mut configs: watch::Receiver<ClientConfig>) {
    let config = configs.borrow_and_update().clone();
    let mut resolved = addresses::follow(&config.addresses);
    let threads = tokio::runtime::Handle::current().metrics().num_workers();
    let mut keeper = Keeper {
        pool: pool.clone(),
        config,
        threads: threads.min(16),
        addresses: BTreeMap::new(),
        dials: JoinSet::new(),
        sessions: JoinSet::new(),
        was_connected: None,
    };
    while !pool.state().finishing {
        let next = keeper.review(Instant::now());
        tokio::select! {
            () = sleep_until(next) => {}
            () = pool.changed.notified() => {}
            Some(_) = keeper.sessions.join_next() => {}
            Some(Ok((address, dialed))) = keeper.dials.join_next() => keeper.dialed(address, dialed),
            Some(found) = resolved.next() => keeper.resolved(found),
            Ok(()) = configs.changed() => {
                let config = configs.borrow_and_update().clone();
                if config.addresses != keeper.config.addresses {
                    resolved = addresses::follow(&config.addresses);
                }
                keeper.reconfigure(config);
            }
        }
    }
    pool.state().usable().for_each(|member| member.handle.retire(draining()));
    pool.close();
    drop(keeper.dials);
    while keeper.sessions.join_next().await.is_some() {}
}

impl Keeper {
    /// Does what is due, and says when to look again.
    fn review(&mut self, now: Instant) -> Instant {
        let mut state = self.pool.state();
        // A session at an address that is no longer listed serves until there is a better one.
        let is_listed = |member: &Member| self.addresses.contains_key(&member.address);
        if state.usable().any(is_listed) {
            state.usable().filter(|m| !is_listed(m)).for_each(|m| m.handle.retire(draining()));
        }
        let lost = state.forget_retired(now);
        let patience = state.patience.filter(|until| now < *until);
        let waiting =
            if patience.is_none() { std::mem::take(&mut state.waiting) } else { Vec::new() };
        let connected = if state.sessions.is_empty() { Err(state.problem.clone()) } else { Ok(()) };
        drop(state);

        waiting.into_iter().for_each(|open| self.pool.dispatch(open));
        if patience.is_none() {
            self.log(connected);
        }
        for address in lost {
            self.explore(address, now);
        }
        for (&address, schedule) in self.addresses.iter_mut().filter(|(_, s)| s.next <= now) {
            schedule.next = now + LONGEST_PAUSE;
            let dialer = Dialer {
                config: self.config.clone(),
                replica: self.pool.replica.clone(),
                opener: Some(self.pool.clone()),
                account: self.pool.account.clone(),
                give_up: GIVE_UP,
            };
            self.dials.spawn(async move { (address, dialer.dial(address).await) });
        }
        let dials = self.addresses.values().map(|schedule| schedule.next);
        dials.chain(patience).min().unwrap_or(now + LOOK_AGAIN)
    }

    fn dialed(&mut self, address: SocketAddr, dialed: Result<Dialed, Refusal>) {
        let now = Instant::now();
        let joined = dialed.map(|dialed| self.join(address, dialed));
        let mut state = self.pool.state();
        let Some(schedule) = self.addresses.get_mut(&address) else { return };
        match joined {
            Ok(is_new_replica) => {
                schedule.backoff.reset();
                schedule.wanted = schedule.wanted.saturating_sub(1);
                schedule.next = if schedule.wanted > 0 { now } else { now + LOOK_AGAIN };
                drop(state);
                if is_new_replica {
                    self.explore(address, now);
                }
            }
            Err(why) => {
                tracing::debug!(peer = self.config.peer, "{why}");
                // A dial that timed out must not put off the next one.
                schedule.next = schedule.next.min(now + schedule.backoff.current());
                schedule.backoff.lengthen();
                let hides_more = state.problem.reason.is_an_answer() && !why.reason.is_an_answer();
                if self.addresses.len() == 1 || !hides_more {
                    state.problem = why;
                }
            }
        }
    }

    /// Runs a new session, and says whether it is the first to its replica.
    fn join(&mut self, address: SocketAddr, dialed: Dialed) -> bool {
        let Dialed { driver, replica, chain } = dialed;
        let member = Member { handle: driver.handle().clone(), address, replica, chain };
        // Two tunnels at least, so that one lost packet does not hold up every connection.
        let per_replica = self.threads.max(if driver.can_resume() { 1 } else { 2 });
        self.sessions.spawn(driver.run());
        let is_trusted = self.trusts(&member);
        let mut state = self.pool.state();
        let listed = || state.usable().filter(|other| self.addresses.contains_key(&other.address));
        let siblings = listed().filter(|other| other.replica == member.replica).count();
        if !is_trusted || siblings >= per_replica || listed().count() >= MAX_SESSIONS {
            member.handle.retire(draining());
            return false;
        }
        state.sessions.push(member);
        state.patience = None;
        siblings == 0
    }

    fn resolved(&mut self, found: Result<BTreeSet<SocketAddr>, Refusal>) {
        let found = found.unwrap_or_else(|why| {
            self.pool.state().problem = why;
            BTreeSet::new()
        });
        self.addresses.retain(|address, _| found.contains(address));
        // What went wrong at the former addresses says nothing about these.
        if self.addresses.is_empty() && !found.is_empty() {
            self.pool.state().problem = unanswered();
        }
        self.pool.state().addresses = found.iter().copied().collect();
        let (next, wanted) = (Instant::now(), self.dials_to_explore());
        for address in found {
            self.addresses.entry(address).or_insert(Schedule { next, backoff: BACKOFF, wanted });
        }
    }

    fn reconfigure(&mut self, config: ClientConfig) {
        self.config = config;
        let now = Instant::now();
        let mut state = self.pool.state();
        state.config = self.config.clone();
        for member in state.usable().filter(|member| !self.trusts(member)) {
            member.handle.retire(draining());
        }
        // The change may be the cure, so connections wait for the outcome again.
        if state.patience.is_some() {
            state.patience = Some(now + SILENCE);
            self.addresses.values_mut().for_each(|schedule| schedule.next = now);
        }
    }

    fn explore(&mut self, address: SocketAddr, now: Instant) {
        let wanted = self.dials_to_explore();
        if let Some(schedule) = self.addresses.get_mut(&address) {
            schedule.wanted = wanted;
            schedule.next = schedule.next.min(now + schedule.backoff.current());
        }
    }

    /// A random balancer hides a second replica from this many dials less than once in 200 times.
    fn dials_to_explore(&self) -> usize {
        2 * self.threads.max(2) + 4
    }

    fn trusts(&self, member: &Member) -> bool {
        server_name(&self.config.peer)
            .is_ok_and(|name| verify_server(&member.chain, &self.config.roots, &name).is_ok())
    }

    fn log(&mut self, connected: Result<(), Refusal>) {
        let now = Some(connected.as_ref().map(drop).map_err(|why| why.reason));
        if std::mem::replace(&mut self.was_connected, now) == now {
            return;
        }
        let peer = &self.config.peer;
        match connected {
            Ok(()) => tracing::info!(peer, "connected"),
            Err(why) => {
                let remedy = farside_model::Reason::from(why.reason).remedy();
                tracing::warn!(peer, reason = why.reason.as_str(), "no tunnel: {why}; {remedy}");
            }
        }
    }
}

//! The tunnels to one peer, and the connections that wait for one.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustls_pki_types::CertificateDer;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Connected;
use crate::flow::Account;
use crate::mux::{Open, Opener};
use crate::tunnel::{Handle, SILENCE};
use crate::{Reason, Refusal, Target};

/// Enough to get past every replica of a gateway that is being rolled.
const MAX_TRIES: u8 = 8;

pub struct Pool {
    pub account: Arc<Account>,
    /// Wakes the keeper.
    pub changed: Notify,
    state: Mutex<State>,
}

pub struct State {
    /// Those that took new streams when the keeper last looked.
    pub tunnels: Vec<Member>,
    /// Why there is no tunnel, or was none last time.
    pub problem: Refusal,
    /// While there is no tunnel, connections wait for one until this time.
    pub patience: Option<Instant>,
    pub waiting: Vec<Open>,
    /// The keeper is to let the tunnels run out.
    pub finishing: bool,
    closed: bool,
    turn: usize,
}

pub struct Member {
    pub handle: Arc<Handle>,
    pub address: SocketAddr,
    pub replica: String,
    pub chain: Vec<CertificateDer<'static>>,
}

impl Pool {
    pub fn new(account: Arc<Account>) -> Self {
        let state = State {
            tunnels: Vec::new(),
            problem: Refusal::new(Reason::Unreachable, "the peer's gateway has not answered yet"),
            patience: None,
            waiting: Vec::new(),
            finishing: false,
            closed: false,
            turn: 0,
        };
        Self { account, changed: Notify::new(), state: Mutex::new(state) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Gives a connection to the tunnel with the fewest, or has it wait, or refuses it.
    pub fn dispatch(&self, mut open: Open) {
        let mut state = self.state();
        state.turn = state.turn.wrapping_add(1);
        while let Some(member) = state.least_busy() {
            match member.handle.submit(open) {
                None => return,
                Some(back) => open = back,
            }
        }
        if !state.closed && state.patience.is_none_or(|until| Instant::now() < until) {
            state.waiting.push(open);
            return self.changed.notify_one();
        }
        let why = state.problem.clone();
        drop(state);
        open.fail(why);
    }

    pub fn status(&self) -> Result<Connected, Refusal> {
        let state = self.state();
        let member = state.usable().next().ok_or_else(|| state.problem.clone())?;
        let round_trip = *member.handle.round_trip.borrow();
        Ok(Connected { tunnels: state.usable().count(), address: member.address, round_trip })
    }

    pub fn close(&self) {
        let mut state = self.state();
        state.closed = true;
        state.problem = Refusal::new(Reason::Unreachable, "the link was removed");
        state.tunnels.clear();
        let (waiting, why) = (std::mem::take(&mut state.waiting), state.problem.clone());
        drop(state);
        waiting.into_iter().for_each(|open| open.fail(why.clone()));
    }

    /// Offers a connection again once its caller is known.
    fn retry_with_caller(self: Arc<Self>, mut open: Open, why: Refusal) {
        let Ok(Target::Connect(mut to)) = Target::decode(&open.request.encoded) else {
            return open.fail(why);
        };
        let search = to.caller.is_none().then(|| open.connection.observer.find_caller());
        let Some(search) = search.flatten() else { return open.fail(why) };
        tokio::spawn(async move {
            to.caller = search.await;
            match to.caller.is_some().then(|| Target::Connect(to).encode()) {
                Some(Ok(target)) => {
                    open.request.encoded = target;
                    self.dispatch(open);
                }
                _ => open.fail(why),
            }
        });
    }
}

impl Opener for Pool {
    fn take_back(self: Arc<Self>, mut open: Open, why: Refusal) {
        open.request.tries += 1;
        match why.reason {
            _ if open.request.tries >= MAX_TRIES => open.fail(why),
            Reason::Draining | Reason::Silent | Reason::Unreachable => self.dispatch(open),
            Reason::UnknownCaller => self.retry_with_caller(open, why),
            _ => open.fail(why),
        }
    }

    fn retired(&self) {
        self.changed.notify_one();
    }
}

impl State {
    pub fn usable(&self) -> impl Iterator<Item = &Member> {
        self.tunnels.iter().filter(|member| !member.handle.is_retired())
    }

    /// Forgets the tunnels that have retired, and returns their addresses.
    pub fn forget_retired(&mut self, now: Instant) -> Vec<SocketAddr> {
        let retired: Vec<_> = self.tunnels.extract_if(.., |m| m.handle.is_retired()).collect();
        if !self.tunnels.is_empty() {
            self.patience = None;
        } else if self.patience.is_none() {
            let last = retired.last().and_then(|member| member.handle.why_retired());
            // Silence has used up the time that a connection may wait.
            let was_silent = last.as_ref().is_some_and(|why| why.reason == Reason::Silent);
            self.patience = Some(if was_silent { now } else { now + SILENCE });
            self.problem = last.unwrap_or_else(|| self.problem.clone());
        }
        retired.into_iter().map(|member| member.address).collect()
    }

    fn least_busy(&self) -> Option<&Member> {
        let (before, after) = self.tunnels.split_at(self.turn % self.tunnels.len().max(1));
        let usable = after.iter().chain(before).filter(|member| !member.handle.is_retired());
        usable.min_by_key(|member| member.handle.streams())
    }
}

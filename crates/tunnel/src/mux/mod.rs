//! The streams of one tunnel: frames in to sockets (`receive`), sockets out to frames (`send`).

#[cfg(any(test, feature = "fuzzing"))]
mod exercise;
mod open;
mod receive;
mod send;
mod stream;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

#[cfg(feature = "fuzzing")]
pub use exercise::exercise_streams;
use futures::future::BoxFuture;
pub(crate) use open::Open;
use stream::{State, Stream};
use tokio::time::Instant;

use crate::flow::{Account, INITIAL_WINDOW};
use crate::tunnel::{Handle, draining};
use crate::wire::{Kind, Queue};
use crate::{Accepted, Ending, Refusal, Target};

/// Ticks without traffic after which a stream gives back the credit that it has earned.
const IDLE_TICKS: u8 = 4;

/// Only the client opens streams.
pub(crate) enum Role {
    Client(Arc<dyn Opener>),
    Server(Box<dyn Acceptor>),
}

pub(crate) trait Opener: Send + Sync {
    /// Takes back an open that no pod has seen a byte of.
    fn take_back(self: Arc<Self>, open: Open, why: Refusal);

    /// The tunnel takes no more opens.
    fn retired(&self);
}

pub(crate) trait Acceptor: Send {
    fn accept(&self, target: Result<Target, Refusal>) -> Result<Admitted, Refusal>;
}

pub(crate) struct Admitted {
    pub dial: BoxFuture<'static, Result<Accepted, Refusal>>,
    /// The peer's streams are counted by the clones of this.
    pub ticket: Arc<()>,
}

pub(crate) struct Mux {
    /// Every frame but fresh DATA goes through here.
    pub queue: Queue,
    /// The start of the current turn.
    pub now: Instant,
    pub round_trip: Duration,
    streams: HashMap<u32, Box<Stream>>,
    /// Streams to read: those that last had a little to say, and those that had a lot.
    quiet: VecDeque<u32>,
    bulk: VecDeque<u32>,
    last_id: u32,
    role: Role,
    account: Arc<Account>,
    handle: Arc<Handle>,
    expires: SystemTime,
    reported_retired: bool,
}

impl Mux {
    pub fn new(
        role: Role,
        account: Arc<Account>,
        handle: Arc<Handle>,
        expires: SystemTime,
    ) -> Self {
        Self {
            queue: Queue::default(),
            now: Instant::now(),
            round_trip: Duration::ZERO,
            streams: HashMap::new(),
            quiet: VecDeque::new(),
            bulk: VecDeque::new(),
            last_id: 0,
            role,
            account,
            handle,
            expires,
            reported_retired: false,
        }
    }

    pub fn len(&self) -> usize {
        self.streams.len()
    }

    pub fn is_server(&self) -> bool {
        matches!(self.role, Role::Server(_))
    }

    /// Sends an OPEN, and behind it the bytes that an earlier try had read.
    pub fn open(&mut self, open: Open) {
        if self.last_id == u32::MAX {
            self.handle.retire(draining());
        }
        if !self.takes_streams() {
            return self.hand_back(open, self.handle.why_retired().unwrap_or_else(draining));
        }
        self.last_id += 1;
        let (id, Open { connection, request }) = (self.last_id, open);
        self.queue.push(Kind::Open, id, &request.encoded);
        for part in request.early.parts() {
            self.queue.push(Kind::Data, id, &part);
        }
        let early = request.early.len();
        let mut stream = self.new_stream(id, State::Connected(connection));
        stream.credit -= early;
        stream.request = Some(request);
        stream.fresh = true;
        self.streams.insert(id, stream);
        self.wake(id);
    }

    /// Looks over every stream for what no event reports.
    pub fn tick(&mut self) {
        self.takes_streams();
        let mut ended = Vec::new();
        for (&id, stream) in &mut self.streams {
            let State::Connected(connection) = &mut stream.state else { continue };
            connection.settle();
            if connection.observer.is_withdrawn() {
                ended.push((id, Ending::Withdrawn));
            } else if stream.must_reset() {
                ended.push((id, Ending::Reset));
            }
            stream.idle_ticks = stream.idle_ticks.saturating_add(1);
            stream.mute_ticks = stream.mute_ticks.saturating_add(1);
            if stream.mute_ticks > IDLE_TICKS && stream.credit > INITIAL_WINDOW {
                self.queue.push_amount(Kind::Return, id, stream.credit - INITIAL_WINDOW);
                stream.credit = INITIAL_WINDOW;
            }
            if stream.idle_ticks > IDLE_TICKS && stream.backlog.is_empty() {
                stream.window.rest();
            }
        }
        for (id, ending) in ended {
            self.reset(id, ending);
        }
        if self.streams.capacity() > 64.max(8 * self.streams.len()) {
            self.streams.shrink_to_fit();
        }
    }

    /// The peer is silent, so the opens that it has not answered should stop waiting.
    pub fn give_up_opens(&mut self, why: &Refusal) {
        if self.is_server() {
            return;
        }
        self.handle.retire(why.clone());
        self.report_retired();
        let unanswered = self.streams.extract_if(|_, stream| stream.request.is_some());
        for (id, stream) in unanswered.collect::<Vec<_>>() {
            self.queue.push(Kind::Reset, id, &[]);
            self.abandon(*stream, why);
        }
    }

    /// A catalog never ends by itself, and its reader loses nothing by starting over elsewhere.
    pub fn end_catalogs(&mut self) {
        let catalogs = self.streams.iter().filter(|(_, stream)| stream.is_catalog);
        for id in catalogs.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.reset(id, Ending::TunnelLost);
        }
    }

    /// The tunnel is gone; `unsent` never reached it.
    pub fn close(&mut self, unsent: impl Iterator<Item = Open>) {
        let why = self.handle.why_retired().unwrap_or_else(draining);
        self.report_retired();
        for open in unsent {
            self.hand_back(open, why.clone());
        }
        for stream in std::mem::take(&mut self.streams).into_values() {
            self.abandon(*stream, &why);
        }
    }

    /// An unanswered open is tried again only if it carried no data: a pod may have acted on that.
    fn abandon(&self, stream: Stream, why: &Refusal) {
        match stream.into_open() {
            Some(open) if open.request.early.is_empty() => self.hand_back(open, why.clone()),
            Some(open) => open.fail(why.clone()),
            None => {}
        }
    }

    fn hand_back(&self, open: Open, why: Refusal) {
        if let Role::Client(opener) = &self.role {
            opener.clone().take_back(open, why);
        }
    }

    fn takes_streams(&mut self) -> bool {
        if !self.handle.is_retired() && SystemTime::now() >= self.expires {
            self.handle.retire(draining());
        }
        self.report_retired();
        !self.handle.is_retired()
    }

    fn report_retired(&mut self) {
        if let Role::Client(opener) = &self.role
            && self.handle.is_retired()
            && !std::mem::replace(&mut self.reported_retired, true)
        {
            opener.retired();
        }
    }

    fn new_stream(&self, id: u32, state: State) -> Box<Stream> {
        Box::new(Stream::new(state, self.handle.stream_waker(id), &self.account, self.now))
    }

    /// Ends a stream here, and tells the other side.
    fn reset(&mut self, id: u32, ending: Ending) {
        self.queue.push(Kind::Reset, id, &[]);
        self.remove(id, ending);
    }

    fn remove(&mut self, id: u32, ending: Ending) {
        if let Some(State::Connected(connection)) = self.streams.remove(&id).map(|s| s.state) {
            connection.end(ending);
        }
    }
}

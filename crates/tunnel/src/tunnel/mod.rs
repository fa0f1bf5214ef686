//! One tunnel's task.
//!
//! Each turn reads the tunnel's socket once, serves the streams that were woken, and writes once.
//! So the busier a tunnel is, the more each system call carries.

mod handle;
mod liveness;
mod pace;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

pub(crate) use handle::Handle;
use handle::Mail;
use liveness::Liveness;
pub(crate) use liveness::{GIVE_UP, SILENCE};
use pace::Pace;
use prost::Message;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use crate::flow::{Account, Unsent};
use crate::mux::{Mux, Role};
use crate::tls::Keys;
use crate::wire::{Frame, Frames, Greeting, Inbox, Kind, Outbox};
use crate::{Reason, Refusal, linux};

/// How often streams are looked over.
const TICK: Duration = Duration::from_millis(500);

pub(crate) struct Tunnel {
    socket: TcpStream,
    keys: Keys,
    inbox: Inbox,
    outbox: Outbox,
    unsent: Unsent,
    pace: Pace,
    mux: Mux,
    handle: Arc<Handle>,
    mail: Mail,
    liveness: Liveness,
    timer: Pin<Box<Sleep>>,
    /// The name in the server's HELLO.
    replica: Option<String>,
    sent_go_away: bool,
    received_go_away: bool,
}

pub(crate) struct Setup {
    pub socket: TcpStream,
    pub keys: Keys,
    /// Of the other side's certificate.
    pub expires: SystemTime,
    pub role: Role,
    pub account: Arc<Account>,
    pub give_up_after: Duration,
}

enum Turn {
    Again,
    Rest,
    Finished,
}

impl Tunnel {
    pub fn new(setup: Setup) -> Self {
        let (handle, now) = (Arc::<Handle>::default(), Instant::now());
        Self {
            socket: setup.socket,
            keys: setup.keys,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            unsent: Unsent::new(setup.account.clone()),
            pace: Pace::new(),
            mux: Mux::new(setup.role, setup.account, handle.clone(), setup.expires),
            handle,
            mail: Mail::default(),
            liveness: Liveness::new(now, setup.give_up_after),
            timer: Box::pin(tokio::time::sleep_until(now)),
            replica: None,
            sent_go_away: false,
            received_go_away: false,
        }
    }

    pub fn handle(&self) -> &Arc<Handle> {
        &self.handle
    }

    /// The server's first word.
    pub fn greet(&mut self, replica: &str) {
        self.mux.queue.push(Kind::Hello, 0, &Greeting { name: replica.to_owned() }.encode_to_vec());
    }

    /// Waits for that word. Only it tells a TLS 1.3 client that its certificate was accepted.
    pub async fn greeted(&mut self) -> Result<String, Refusal> {
        self.run_until(|tunnel| tunnel.replica.is_some()).await?;
        self.replica.clone().ok_or_else(|| Refusal::protocol("no HELLO"))
    }

    pub async fn run(mut self) {
        match self.run_until(|_| false).await {
            Ok(()) if self.outbox.is_flushed() => {
                let _ = self.socket.try_write(&self.keys.close_notify().unwrap_or_default());
            }
            Ok(()) => {}
            Err(why) => {
                tracing::debug!(streams = self.mux.len(), "a tunnel ended: {why}");
                self.handle.retire(why);
            }
        }
    }

    async fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Refusal> {
        loop {
            let turn = poll_fn(|cx| {
                let turn = self.turn(cx)?;
                let resting = self.handle.sleep(cx.waker(), self.mux.len());
                match turn {
                    Turn::Finished => Poll::Ready(Ok(true)),
                    _ if is_done(self) => Poll::Ready(Ok(true)),
                    Turn::Rest if resting => Poll::Pending,
                    _ => Poll::Ready(Ok::<_, Refusal>(false)),
                }
            });
            // A turn is bounded by its batches; tokio's own count of operations would cut it short.
            if tokio::task::unconstrained(turn).await? {
                return Ok(());
            }
            // Unlike waking ourselves, this lets the reactor report other sockets first.
            tokio::task::yield_now().await;
        }
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> Result<Turn, Refusal> {
        self.mux.now = Instant::now();
        let more_to_read = self.receive(cx)?;
        while self.timer.as_mut().poll(cx).is_ready() {
            self.tick()?;
        }
        // Read before the mail is collected: no open is submitted once this is set.
        let retired = self.handle.is_retired();
        self.read_mail()?;
        if retired && self.wind_down() {
            return Ok(Turn::Finished);
        }
        let more_to_write = self.send(cx)?;
        if !self.unsent.set(self.outbox.footprint() + self.mux.queue.len()) {
            return Err(Refusal::new(Reason::Overloaded, "the peer does not read its tunnel"));
        }
        Ok(if more_to_read || more_to_write || self.can_wind_down() {
            Turn::Again
        } else {
            Turn::Rest
        })
    }

    fn receive(&mut self, cx: &mut Context<'_>) -> Result<bool, Refusal> {
        let Poll::Ready(more) = self.inbox.poll_fill(cx, &self.socket)? else { return Ok(false) };
        self.liveness.heard(self.mux.now);
        let opened = self.inbox.open(&mut self.keys);
        let mut own = Vec::new();
        self.mux.receive(self.inbox.plaintexts().flat_map(Frames), |frame| match frame.kind {
            // At once, so that the refusals behind it are not retried on this same tunnel.
            Kind::GoAway => {
                self.received_go_away = true;
                self.handle.retire(draining());
            }
            _ => own.push((frame.kind, frame.payload.to_vec())),
        })?;
        self.inbox.clear();
        for (kind, payload) in &own {
            self.answer(Frame { kind: *kind, stream: 0, payload });
        }
        opened.map(|()| more)
    }

    fn answer(&mut self, frame: Frame<'_>) {
        match frame.kind {
            Kind::Hello => {
                self.replica = Some(Greeting::decode(frame.payload).unwrap_or_default().name);
            }
            Kind::Ping => self.mux.queue.push(Kind::Pong, 0, frame.payload),
            _ => {
                if let Some(sample) = self.liveness.pong(frame.payload, self.mux.now) {
                    self.mux.round_trip = self.liveness.path_round_trip();
                    self.handle.round_trip.send_replace(sample);
                }
            }
        }
    }

    fn tick(&mut self) -> Result<(), Refusal> {
        let now = self.mux.now;
        let late = now - self.timer.deadline();
        if late > TICK {
            self.liveness.excuse(late, now);
        }
        if let Some(silence) = self.liveness.check(now)? {
            self.mux.give_up_opens(&silence);
        }
        if let Some(ping) = self.liveness.ping(now) {
            self.mux.queue.push(Kind::Ping, 0, &ping);
        }
        self.mux.tick();
        let next = self.liveness.next_check(now).min(now + TICK);
        self.timer.as_mut().reset(next.max(Instant::now() + Duration::from_millis(1)));
        Ok(())
    }

    fn read_mail(&mut self) -> Result<(), Refusal> {
        self.handle.collect(&mut self.mail);
        if self.mail.aborted {
            return Err(Refusal::new(Reason::Unreachable, "the tunnel was closed on this side"));
        }
        for open in self.mail.opens.drain(..) {
            self.mux.open(open);
        }
        for stream in self.mail.woken.drain(..) {
            self.mux.wake(stream);
        }
        Ok(())
    }

    /// The server says GOAWAY as soon as it retires, and the client once it has no streams left.
    /// The server then closes when it has none either: by then nothing can be lost in flight.
    fn wind_down(&mut self) -> bool {
        let is_server = self.mux.is_server();
        if !self.sent_go_away && (is_server || self.mux.len() == 0) {
            self.sent_go_away = true;
            self.mux.queue.push(Kind::GoAway, 0, &[]);
            self.mux.end_catalogs();
        }
        is_server && self.received_go_away && self.mux.len() == 0
    }

    fn can_wind_down(&self) -> bool {
        let is_due = !self.sent_go_away || self.mux.is_server() && self.received_go_away;
        is_due && self.mux.len() == 0 && self.handle.is_retired()
    }

    /// Says whether there is more that could be sent at once.
    fn send(&mut self, cx: &mut Context<'_>) -> Result<bool, Refusal> {
        if !self.flush(cx)? {
            return Ok(false);
        }
        self.mux.fill(&mut self.outbox, self.pace.batch);
        self.pace.begin(self.outbox.len(), self.mux.now);
        self.outbox.seal(&mut self.keys)?;
        Ok(self.flush(cx)? && self.mux.has_more_to_send())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<bool, Refusal> {
        let is_flushed = self.outbox.poll_flush(cx, &mut self.socket)?.is_ready();
        if is_flushed && let Some(batch) = self.pace.end(self.mux.now) {
            linux::limit_unsent(&self.socket, batch);
        }
        Ok(is_flushed)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.handle.retire(draining());
        let mut last = Mail::default();
        self.handle.collect(&mut last);
        self.mux.close(self.mail.opens.drain(..).chain(last.opens));
    }
}

pub(crate) fn draining() -> Refusal {
    Refusal::new(Reason::Draining, "the tunnel is closing, and takes no new streams")
}

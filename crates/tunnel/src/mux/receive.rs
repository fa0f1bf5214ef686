//! From frames to sockets.

use std::io::IoSlice;
use std::task::{Context, Poll};

use prost::Message;

use super::stream::State;
use super::{Mux, Role};
use crate::connection::Connection;
use crate::refusal::printable;
use crate::tunnel::draining;
use crate::wire::{Frame, Greeting, Kind};
use crate::{Accepted, Ending, Local, Refusal, Target};

/// More credit than any window, and little enough for a RETURN to count it.
const MAX_CREDIT: usize = 1 << 30;

impl Mux {
    /// Acts on frames, and passes those that concern the tunnel itself to `for_tunnel`.
    pub fn receive<'a>(
        &mut self,
        frames: impl Iterator<Item = Result<Frame<'a>, Refusal>>,
        mut for_tunnel: impl FnMut(Frame<'a>),
    ) -> Result<(), Refusal> {
        // Consecutive DATA of one stream makes one write.
        let (mut run, mut run_of) = (Vec::new(), 0);
        for frame in frames {
            let frame = frame?;
            if !run.is_empty() && (frame.kind != Kind::Data || frame.stream != run_of) {
                self.deliver(run_of, &mut run, (frame.kind, frame.stream) == (Kind::End, run_of))?;
                run.clear();
            }
            match frame.kind {
                Kind::Data if frame.payload.is_empty() => {}
                Kind::Data => {
                    run_of = frame.stream;
                    run.push(IoSlice::new(frame.payload));
                }
                Kind::Hello | Kind::Ping | Kind::Pong | Kind::GoAway => {
                    for_tunnel(frame);
                    self.report_retired();
                }
                Kind::Open => self.admit(frame)?,
                _ => self.control(frame)?,
            }
        }
        if run.is_empty() { Ok(()) } else { self.deliver(run_of, &mut run, false) }
    }

    /// Something has happened to a stream's socket, or to its dial.
    pub fn wake(&mut self, id: u32) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if let State::Dialing { dial, is_probe } = &mut stream.state {
            let is_probe = *is_probe;
            return match dial.as_mut().poll(&mut Context::from_waker(&stream.waker)) {
                Poll::Pending => {}
                Poll::Ready(Ok(accepted)) => self.connect(id, accepted, is_probe),
                Poll::Ready(Err(refusal)) => {
                    self.queue.push(Kind::Refuse, id, &refusal.encode());
                    self.streams.remove(&id);
                }
            };
        }
        if !stream.backlog.is_empty() || stream.received_end && !stream.shut_down {
            let written = stream.write_backlog();
            self.after_write(id, written.is_ok());
        }
        self.schedule(id);
    }

    fn admit(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        let (id, takes_streams) = (frame.stream, self.takes_streams());
        let Role::Server(acceptor) = &self.role else {
            return Err(Refusal::protocol("the server opened a stream"));
        };
        if id <= self.last_id {
            return Err(Refusal::protocol("a stream number was used again"));
        }
        self.last_id = id;
        let target = Target::decode(frame.payload);
        let is_probe = matches!(target, Ok(Target::Probe(_)));
        let is_catalog = matches!(target, Ok(Target::Catalog));
        match if takes_streams { acceptor.accept(target) } else { Err(draining()) } {
            Ok(admitted) => {
                let mut stream =
                    self.new_stream(id, State::Dialing { dial: admitted.dial, is_probe });
                (stream.ticket, stream.is_catalog) = (Some(admitted.ticket), is_catalog);
                self.streams.insert(id, stream);
                self.wake(id);
            }
            Err(refusal) => self.queue.push(Kind::Refuse, id, &refusal.encode()),
        }
        Ok(())
    }

    fn connect(&mut self, id: u32, accepted: Accepted, is_probe: bool) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let Accepted { mut local, observer, detail } = accepted;
        if is_probe {
            local = Local::Pipe(tokio::io::duplex(1).0);
        }
        let mut connection = Connection::new(local, observer);
        connection.observer.opened();
        stream.state = State::Connected(connection);
        let name = if is_probe { printable(&detail) } else { String::new() };
        self.queue.push(Kind::Accept, id, &Greeting { name }.encode_to_vec());
        self.wake(id);
    }

    /// Frames for a stream that has ended here may still be on their way, and mean nothing.
    fn control(&mut self, frame: Frame<'_>) -> Result<(), Refusal> {
        let id = frame.stream;
        let Some(stream) = self.streams.get_mut(&id) else { return Ok(()) };
        match (frame.kind, stream.request.is_some()) {
            (Kind::Accept, true) => {
                if let Some(answer) = stream.request.take().and_then(|request| request.answer) {
                    let name = Greeting::decode(frame.payload).unwrap_or_default().name;
                    let _ = answer.send(Ok(printable(&name)));
                }
                if let State::Connected(connection) = &mut stream.state {
                    connection.observer.opened();
                }
                self.schedule(id);
            }
            (Kind::Refuse, true) => {
                if let Some(open) = self.streams.remove(&id).and_then(|stream| stream.into_open()) {
                    self.hand_back(open, Refusal::decode(frame.payload));
                }
            }
            (Kind::Reset, _) if stream.received_end && !stream.broken => {
                (stream.reset_is_due, stream.sent_end) = (true, true);
                if matches!(stream.state, State::Dialing { .. }) || stream.must_reset() {
                    self.remove(id, Ending::Reset);
                }
            }
            (Kind::Reset, _) => self.remove(id, Ending::Reset),
            (Kind::End, false) => {
                stream.received_end = true;
                self.after_write(id, true);
            }
            (Kind::Credit, false) => {
                stream.credit = stream.credit.saturating_add(frame.amount()?);
                if stream.credit > MAX_CREDIT {
                    return Err(Refusal::protocol("too much credit"));
                }
                self.schedule(id);
            }
            (Kind::Return, false) => {
                let taken = stream.window.take_back(frame.amount()?, stream.backlog.len());
                taken.map_err(|_| Refusal::protocol("more credit returned than given"))?;
                self.after_write(id, true);
            }
            (kind, _) => return Err(Refusal::protocol(format_args!("a misplaced {kind:?} frame"))),
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        id: u32,
        mut parts: &mut [IoSlice<'_>],
        is_last: bool,
    ) -> Result<(), Refusal> {
        let Some(stream) = self.streams.get_mut(&id) else { return Ok(()) };
        if stream.received_end || stream.request.is_some() {
            return Err(Refusal::protocol("a misplaced Data frame"));
        }
        let bytes = parts.iter().map(|part| part.len()).sum();
        stream.window.receive(bytes).map_err(|_| Refusal::protocol("data without credit"))?;
        stream.idle_ticks = 0;
        if stream.broken {
            return Ok(());
        }
        let written = stream.write(&mut parts, is_last).is_ok();
        if written && parts.iter().any(|part| stream.backlog.push(part).is_err()) {
            self.reset(id, Ending::OverBudget);
        } else {
            self.after_write(id, written);
        }
        Ok(())
    }

    /// Passes on what the reader's progress means: credit, the end of the stream, or its failure.
    fn after_write(&mut self, id: u32, succeeded: bool) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if !succeeded {
            stream.broken = true;
            stream.backlog.consume(stream.backlog.len());
            return if stream.sent_end { self.reset(id, Ending::Reset) } else { self.schedule(id) };
        }
        let delivered_all = stream.has_delivered_all();
        let State::Connected(connection) = &mut stream.state else { return };
        if delivered_all && stream.sent_end && !stream.reset_is_due {
            self.remove(id, Ending::Closed);
        } else if delivered_all && !stream.shut_down {
            stream.shut_down = true;
            connection.shut_down(&mut Context::from_waker(&stream.waker));
        } else if !stream.received_end
            && let Some(credit) =
                stream.window.grant(stream.backlog.len(), self.round_trip, self.now)
        {
            connection.limit_unsent(stream.window.size());
            self.queue.push_amount(Kind::Credit, id, credit);
        }
    }
}

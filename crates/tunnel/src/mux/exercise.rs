//! Plays arbitrary bytes to a tunnel's streams, for the fuzzer and for a property test.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::{Acceptor, Admitted, Mux, Open, Opener, Role};
use crate::connection::Connection;
use crate::tunnel::Handle;
use crate::wire::{BATCH, Frames, Outbox};
use crate::{Accepted, Budget, Ending, Local, Observer, Refusal, Target};

/// Small, so that short inputs fill them.
const PIPE: usize = 64;
const BUDGET: usize = 1024;

/// The far ends of the streams' pipes.
#[derive(Clone, Default)]
struct Applications(Arc<Mutex<Vec<DuplexStream>>>, Arc<Mutex<usize>>);

struct Counter(Arc<Mutex<usize>>);

/// Reads `script` as steps: a byte that says what the applications do, a length, and a record.
///
/// # Panics
///
/// If a peer that sent those records could pass the budget, or leak memory or a connection.
pub fn exercise_streams(script: &[u8]) {
    let Some((side, mut script)) = script.split_first() else { return };
    let (budget, applications) = (Budget::new(BUDGET), Applications::default());
    let (account, handle) = (budget.account("peer"), Arc::<Handle>::default());
    let role = match side % 2 {
        0 => Role::Server(Box::new(applications.clone())),
        _ => Role::Client(Arc::new(applications.clone())),
    };
    let expires = SystemTime::now() + Duration::from_secs(86_400);
    let mut mux = Mux::new(role, account.clone(), handle.clone(), expires);

    while let Some((&[action, len], rest)) = script.split_first_chunk() {
        let record;
        (record, script) = rest.split_at(rest.len().min(len.into()));
        match action % 8 {
            0 if !mux.is_server() => {
                let (local, observer) = applications.start();
                mux.open(Open::new(Connection::new(local, observer), Vec::new(), &account));
            }
            1 => mux.tick(),
            _ => applications.act(action % 8, usize::from(action / 8)),
        }
        if mux.receive(Frames(record), drop).is_err() {
            break;
        }
        let mut mail = Default::default();
        handle.collect(&mut mail);
        mail.woken.into_iter().for_each(|stream| mux.wake(stream));
        mux.fill(&mut Outbox::default(), BATCH);
        assert!(budget.buffered() <= BUDGET / 2);
    }
    mux.close(std::iter::empty());
    assert_eq!((budget.buffered(), account.reserved()), (0, 0));
    assert_eq!(*applications.1.lock(), applications.0.lock().len(), "each connection ends once");
}

impl Applications {
    fn start(&self) -> (Local, Box<dyn Observer>) {
        let (ours, theirs) = tokio::io::duplex(PIPE);
        self.0.lock().push(ours);
        (Local::Pipe(theirs), Box::new(Counter(self.1.clone())))
    }

    fn act(&self, action: u8, which: usize) {
        let (mut pipes, cx) = (self.0.lock(), &mut Context::from_waker(Waker::noop()));
        let which = which % pipes.len().max(1);
        let Some(pipe) = pipes.get_mut(which) else { return };
        match action {
            2 | 3 => drop(pipe.read(&mut [0; PIPE]).boxed().poll_unpin(cx)),
            4 => drop(pipe.write(&[0; PIPE]).boxed().poll_unpin(cx)),
            5 => drop(pipe.shutdown().boxed().poll_unpin(cx)),
            6 => *pipe = tokio::io::duplex(1).0,
            _ => {}
        }
    }
}

impl Acceptor for Applications {
    fn accept(&self, target: Result<Target, Refusal>) -> Result<Admitted, Refusal> {
        let (local, observer) = target.map(|_| self.start())?;
        let accepted = Accepted { local, observer, detail: String::new() };
        Ok(Admitted { dial: async { Ok(accepted) }.boxed(), ticket: Arc::default() })
    }
}

impl Opener for Applications {
    fn take_back(self: Arc<Self>, open: Open, why: Refusal) {
        open.fail(why);
    }

    fn retired(&self) {}
}

impl Observer for Counter {
    fn ended(&mut self, _: &Ending) {
        *self.0.lock() += 1;
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::wire::Kind::*;

    /// Well formed, and mostly in a sensible order, so that a script gets somewhere.
    fn step() -> impl Strategy<Value = Vec<u8>> {
        let frame = prop_oneof![
            8 => Just((Ping, vec![])),
            1 => prop::sample::select(vec![Accept, Refuse, End, Reset]).prop_map(|kind| (kind, vec![])),
            8 => (0..240usize).prop_map(|len| (Data, vec![0; len])),
            2 => (prop::sample::select(vec![Credit, Return]), 0..40_000u32)
                .prop_map(|(kind, amount)| (kind, amount.to_be_bytes().to_vec())),
        ];
        (any::<u8>(), frame, 1..5u32).prop_map(|(action, (kind, payload), stream)| {
            let len = 8 + payload.len() as u8;
            [&[action, len], &kind.header(stream, payload.len())[..], &payload].concat()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_order_of_frames_leaks_or_passes_the_budget(side in 0..2u8, steps in vec(step(), 0..60)) {
            let start = (1..4).flat_map(|stream| match side {
                0 => [&[0, 10], &Open.header(stream, 2)[..], b"\x08\x03"].concat(),
                _ => [&[0, 8], &Accept.header(stream, 0)[..]].concat(),
            });
            let script: Vec<_> = [side].into_iter().chain(start).chain(steps.concat()).collect();
            super::exercise_streams(&script);
        }
    }
}

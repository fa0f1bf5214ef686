//! Whose turn it is on the lab.
//!
//! Unlike a read-write lock, this lets sharers pass those who wait to be alone. There are only so
//! many tests, so nobody starves, and all sharers overlap in one batch.

use parking_lot::{Condvar, Mutex};

/// More would only slow each other down on a small machine.
const MOST_SHARERS: usize = 8;

static STATE: Mutex<State> = Mutex::new(State { sharing: 0, waiting_to_share: 0, alone: false });
static CHANGED: Condvar = Condvar::new();

struct State {
    sharing: usize,
    waiting_to_share: usize,
    alone: bool,
}

pub struct Turn {
    pub alone: bool,
}

impl Turn {
    pub fn shared() -> Self {
        let mut state = STATE.lock();
        state.waiting_to_share += 1;
        CHANGED.wait_while(&mut state, |state| state.alone || state.sharing == MOST_SHARERS);
        state.waiting_to_share -= 1;
        state.sharing += 1;
        Self { alone: false }
    }

    pub fn alone() -> Self {
        let mut state = STATE.lock();
        CHANGED.wait_while(&mut state, |s| s.alone || s.sharing + s.waiting_to_share > 0);
        state.alone = true;
        Self { alone: true }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        if self.alone {
            state.alone = false;
        } else {
            state.sharing -= 1;
        }
        CHANGED.notify_all();
    }
}

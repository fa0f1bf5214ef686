//! Large buffers, lent out per thread, so that a tunnel at rest holds none.

use std::cell::RefCell;

/// A batch, and room for the control frames and bulk data that may be added to a full one.
pub const SIZE: usize = super::BATCH * 3 / 2;
/// One is enough unless tunnels are waiting for room in their sockets.
const KEPT: usize = 4;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

pub fn borrow(buffer: &mut Vec<u8>) {
    if buffer.is_empty() {
        *buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; SIZE]);
    }
}

pub fn give_back(buffer: &mut Vec<u8>) {
    let buffer = std::mem::take(buffer);
    SPARE.with_borrow_mut(|spare| {
        if !buffer.is_empty() && spare.len() < KEPT {
            spare.push(buffer);
        }
    });
}

//! What a session does by the clock, and what a resumption must show.

use std::time::Duration;

use super::BUDGET;
use super::world::{Call, DIALLER, LISTENER, World};
use crate::session::{Health, LaneId, Urgency};
use crate::wire::Greeting;
use crate::{Ending, Reason};

const SECOND: Duration = Duration::from_secs(1);

fn established() -> (World, Call) {
    let mut world = World::new(1, BUDGET);
    let call = world.call(DIALLER);
    call.sockets.iter().for_each(|socket| socket.0.borrow_mut().appetite = usize::MAX);
    exchange(&mut world, &call, 1);
    (world, call)
}

/// How long it takes for `len` more bytes to pass each way.
fn exchange(world: &mut World, call: &Call, len: usize) -> Duration {
    let read = || call.sockets.each_ref().map(|socket| socket.0.borrow().read.len());
    let goal = read().map(|so_far| so_far + len);
    call.sockets.iter().for_each(|socket| socket.0.borrow_mut().written.extend(vec![0; len]));
    world.run_until(|_| read() == goal)
}

fn endings(call: &Call) -> [Option<Ending>; 2] {
    call.sockets.each_ref().map(|socket| socket.0.borrow().ending.clone())
}

fn lanes(world: &World) -> Vec<LaneId> {
    world.sessions.iter().flat_map(|session| session.streams.values().map(|s| s.lane)).collect()
}

#[test]
fn forgotten_tunnels_are_replaced_within_five_seconds_even_behind_a_proxy() {
    for is_delivering in [false, true] {
        let (mut world, call) = established();
        world.is_delivering = is_delivering;
        world.tunnels.0.iter_mut().flatten().for_each(|tunnel| tunnel.is_forgotten = true);
        assert!(exchange(&mut world, &call, 10) < 4 * SECOND);
        assert_eq!(world.sessions[DIALLER].why_retired(), None);
    }
}

#[test]
fn a_session_waits_for_its_time_and_no_longer() {
    let (mut world, call) = established();
    world.is_partitioned = true;
    world.run_for(298 * SECOND);
    world.is_partitioned = false;
    assert!(exchange(&mut world, &call, 10) < SECOND);

    world.is_partitioned = true;
    world.run_for(301 * SECOND);
    assert_eq!(endings(&call), [Some(Ending::TunnelLost), Some(Ending::TunnelLost)]);
}

#[test]
fn a_session_with_nothing_to_lose_is_soon_given_up() {
    let mut world = World::new(1, BUDGET);
    world.is_partitioned = true;
    let time = world.run_until(|world| world.sessions.iter().all(|s| s.why_over().is_some()));
    assert!(time < 20 * SECOND);
}

#[test]
fn a_peer_whose_kernel_answers_is_taken_for_starved_and_not_for_dead() {
    for (is_delivering, patience) in [(false, 3), (true, 10)] {
        let (mut world, _) = established();
        (world.is_partitioned, world.is_delivering) = (true, is_delivering);
        let unanswered = world.call(DIALLER);
        world.run_for((patience - 1) * SECOND);
        assert_eq!(world.sessions[DIALLER].health(), Health::Doubtful);
        assert_eq!(endings(&unanswered)[DIALLER], None);
        world.run_for(2 * SECOND);
        let ending = &endings(&unanswered)[DIALLER];
        assert!(matches!(ending, Some(Ending::Refused(why)) if why.reason == Reason::Silent));
    }
}

#[test]
fn a_withdrawal_ends_a_connection_while_its_session_waits() {
    let (mut world, call) = established();
    world.is_partitioned = true;
    world.cut(LaneId::Main, true);
    call.sockets[LISTENER].0.borrow_mut().is_withdrawn = true;
    world.run_for(SECOND);
    assert_eq!(endings(&call), [None, Some(Ending::Withdrawn)]);
    world.is_partitioned = false;
    world.run_for(SECOND);
    assert_eq!(endings(&call)[DIALLER], Some(Ending::Reset));
}

#[test]
fn a_resumption_that_is_replayed_or_names_a_byte_that_is_not_kept_changes_nothing() {
    let (mut world, call) = established();
    world.cut(LaneId::Main, true);
    exchange(&mut world, &call, 10);
    world.run_for(SECOND);
    let (attempt, received) =
        (world.sessions[DIALLER].attempts, world.sessions[DIALLER].lanes[LaneId::Main].received);
    for (attempt, received) in
        [(0, received), (attempt - 1, received), (attempt, 0), (attempt, received + 1)]
    {
        let hello = Greeting { attempt, received, ..Greeting::default() };
        assert!(world.sessions[LISTENER].welcome(&hello, false).is_err(), "{hello:?}");
    }
    exchange(&mut world, &call, 10);
    assert_eq!(world.resumptions, 1);
}

#[test]
fn a_transfer_moves_to_the_bulk_lane_and_back_and_returns_its_credit() {
    let (mut world, call) = established();
    exchange(&mut world, &call, 30_000);
    assert_eq!(lanes(&world), [LaneId::Main; 2]);
    exchange(&mut world, &call, 2 << 20);
    assert_eq!(lanes(&world), [LaneId::Bulk; 2]);
    for _ in 0..30 {
        exchange(&mut world, &call, 100);
        world.run_for(SECOND / 10);
    }
    assert_eq!(lanes(&world), [LaneId::Main; 2]);
    let most = crate::session::log::SMALLEST;
    assert!(world.budgets.iter().all(|budget| budget.account("peer").reserved() < most));
}

#[test]
fn a_session_does_without_a_bulk_lane_that_held_nothing_when_it_broke() {
    let (mut world, call) = established();
    exchange(&mut world, &call, 1 << 20);
    world.run_for(SECOND);
    assert_eq!(lanes(&world), [LaneId::Bulk; 2]);
    world.barred = Some(LaneId::Bulk);
    world.cut(LaneId::Bulk, true);
    exchange(&mut world, &call, 1 << 20);
    world.run_for(400 * SECOND);
    exchange(&mut world, &call, 1 << 20);
}

#[test]
fn a_path_that_has_become_much_longer_gets_a_new_bulk_tunnel_but_not_again_at_once() {
    let (mut world, _) = established();
    world.run_for(2 * SECOND);
    let (now, session) = (world.now + SECOND, &mut world.sessions[DIALLER]);
    let lengthen = |session: &mut crate::session::Session<_>, by: Duration| {
        let ping = session.round_trip.ping(now - by);
        for _ in 0..3 {
            session.round_trip.pong(&ping, now);
        }
        session.need(LaneId::Bulk).map(|need| need.urgency)
    };
    assert_eq!(lengthen(session, SECOND / 50), None);
    assert_eq!(lengthen(session, SECOND / 5), Some(Urgency::Soon));
    world.step();
    world.run_until(|world| world.resumptions == 1);
    world.run_for(2 * SECOND);
    assert_eq!(lengthen(&mut world.sessions[DIALLER], 2 * SECOND), None);
}

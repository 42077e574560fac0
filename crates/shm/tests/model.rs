//! Every interleaving, and every ordering that the memory model allows, of small cases.
//! Run with `RUSTFLAGS="--cfg loom"`.
#![cfg(loom)]

use std::sync::Arc;

use loom::sync::atomic::Ordering::{Relaxed, SeqCst};
use loom::sync::atomic::{AtomicBool, fence};
use loom::thread::{spawn, yield_now};
use softhca_shm::*;

fn model(case: impl Fn() + Send + Sync + 'static) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound = Some(3);
    checker.check(case);
}

fn owner(number: u16) -> Owner {
    Owner::new(number).unwrap()
}

struct Queue {
    cursors: RingCursors,
    slots: Vec<Slot<Record<u16>>>,
    limit: u32,
}

impl Queue {
    fn new(slots: usize, limit: u32) -> Arc<Self> {
        Arc::new(Self {
            cursors: RingCursors::default(),
            slots: (0..slots).map(|_| Slot::default()).collect(),
            limit,
        })
    }

    fn ring(&self) -> Ring<'_, Record<u16>> {
        Ring::new(&self.cursors, Wheel::new(&self.slots).unwrap(), self.limit)
    }

    /// The value's tens are its producer.
    fn push(&self, value: u16) -> Result<(), Full> {
        loop {
            let claim = self.ring().claim(owner(value / 10))?;
            claim.entry().set(value);
            if claim.publish() {
                return Ok(());
            }
        }
    }

    fn pop(&self) -> Option<u16> {
        let value = self.ring().front()?.get();
        self.ring().pop();
        Some(value)
    }

    fn drain(&self) -> Vec<u16> {
        std::iter::from_fn(|| self.pop()).collect()
    }
}

#[test]
fn racing_producers_deliver_each_entry_once_and_in_their_own_order() {
    model(|| {
        let queue = Queue::new(8, 4);
        let producers = [vec![10, 11], vec![20]].map(|values| {
            let queue = queue.clone();
            spawn(move || values.into_iter().for_each(|value| queue.push(value).unwrap()))
        });
        let mut seen: Vec<u16> = queue.pop().into_iter().collect();
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        seen.extend(queue.drain());
        assert_eq!(seen.len(), 3);
        seen.retain(|value| *value != 20);
        assert_eq!(seen, [10, 11]);
    });
}

#[test]
fn a_slot_is_reused_only_after_it_was_read() {
    model(|| {
        let queue = Queue::new(2, 2);
        let producer = spawn({
            let queue = queue.clone();
            move || (10..14).filter(|value| queue.push(*value).is_ok()).collect::<Vec<_>>()
        });
        let mut seen: Vec<u16> = [queue.pop(), queue.pop()].into_iter().flatten().collect();
        let pushed = producer.join().unwrap();
        seen.extend(queue.drain());
        assert!(seen == pushed && pushed.len() >= 2);
    });
}

#[test]
fn exactly_one_of_two_producers_gets_the_last_place() {
    model(|| {
        let queue = Queue::new(4, 1);
        let other = spawn({
            let queue = queue.clone();
            move || queue.push(20)
        });
        assert_ne!(queue.push(10), other.join().unwrap());
        assert_eq!(queue.drain().len(), 1);
    });
}

#[test]
fn a_straggler_that_is_lapped_tears_nothing() {
    model(|| {
        let queue = Queue::new(4, 3);
        let straggler = spawn({
            let queue = queue.clone();
            move || queue.push(10).unwrap()
        });
        let mut seen = Vec::new();
        for value in 20..25 {
            queue.push(value).unwrap();
            seen.extend(queue.drain());
            assert!(seen.contains(&value));
        }
        straggler.join().unwrap();
        seen.extend(queue.drain());
        seen.sort();
        assert_eq!(seen, [10, 20, 21, 22, 23, 24]);
    });
}

#[test]
fn an_eviction_and_a_publication_never_both_win() {
    model(|| {
        let queue = Queue::new(4, 2);
        let claim = queue.ring().claim(owner(1)).unwrap();
        let evictor = spawn({
            let queue = queue.clone();
            move || (queue.ring().evict(owner(1)), queue.ring().unread().count()).1
        });
        claim.entry().set(10);
        let published = usize::from(claim.publish());
        assert_eq!((evictor.join().unwrap(), queue.drain().len()), (published, published));
    });
}

#[test]
fn closing_gaps_keeps_the_order_beside_a_producer() {
    model(|| {
        let queue = Queue::new(4, 3);
        [10, 11].into_iter().for_each(|value| queue.push(value).unwrap());
        let producer = spawn({
            let queue = queue.clone();
            move || queue.push(20).unwrap()
        });
        queue.ring().unread().nth(1).unwrap().discard();
        queue.ring().close_gaps(|to, from| to.set(from.get()));
        producer.join().unwrap();
        queue.push(12).unwrap();
        assert_eq!(queue.drain(), [10, 20, 12]);
    });
}

#[test]
fn a_dead_producers_slot_comes_back() {
    model(|| {
        let queue = Queue::new(2, 2);
        let _never_published = queue.ring().claim(owner(1));
        queue.push(20).unwrap();
        let undertaker = spawn({
            let queue = queue.clone();
            move || queue.ring().reclaim(owner(1))
        });
        assert_eq!(queue.drain(), [20]);
        undertaker.join().unwrap();
        assert_eq!([21, 22].map(|value| queue.push(value)), [Ok(()), Ok(())]);
        assert_eq!(queue.drain(), [21, 22]);
    });
}

#[derive(Default)]
struct Offers {
    cursors: PoolCursors,
    slots: [PoolSlot; 2],
    values: [Record<u32>; 2],
}

impl Offers {
    fn pool(&self) -> Pool<'_> {
        Pool::new(&self.cursors, Wheel::new(&self.slots).unwrap())
    }

    fn offer(&self, value: u32) -> bool {
        let fill = |position: u32| {
            self.values[position as usize % 2].set(value);
            Some(())
        };
        self.pool().offer(fill).is_some()
    }

    /// Takes an offer, reads it and gives its slot back.
    fn take(&self, taker: u32, intend: impl FnMut(u32) -> Result<(), ()>) -> Option<u32> {
        let position = self.pool().take(taker, intend).ok()??;
        let value = self.values[position as usize % 2].get();
        self.pool().release(position);
        Some(value)
    }
}

#[test]
fn each_offer_goes_to_one_taker() {
    model(|| {
        let offers = Arc::new(Offers::default());
        offers.offer(0);
        let takers = [1, 2].map(|taker| {
            let offers = offers.clone();
            spawn(move || offers.take(taker, |_| Ok(())))
        });
        let count = 1 + (1..3).take_while(|value| offers.offer(*value)).count() as u32;
        let mut taken: Vec<u32> =
            takers.into_iter().filter_map(|taker| taker.join().unwrap()).collect();
        assert!(!taken.is_empty());
        taken.extend(std::iter::from_fn(|| offers.take(3, |_| Ok(()))));
        taken.sort();
        assert!(taken.into_iter().eq(0..count));
    });
}

#[test]
fn a_revoked_taker_takes_nothing_after_the_fence() {
    model(|| {
        let (offers, is_revoked) = (Arc::new(Offers::default()), Arc::new(AtomicBool::new(false)));
        offers.offer(0);
        let taker = spawn({
            let (offers, is_revoked) = (offers.clone(), is_revoked.clone());
            move || {
                offers.pool().take(1, |_| if is_revoked.load(SeqCst) { Err(()) } else { Ok(()) })
            }
        });
        is_revoked.store(true, SeqCst);
        offers.pool().fence();
        let is_held = offers.pool().is_held(0, 1);
        assert_eq!(taker.join().unwrap() == Ok(Some(0)), is_held);
    });
}

#[derive(Default)]
struct Parcels {
    cursors: LaneCursors,
    lines: [Record<u16>; 2],
}

impl Parcels {
    fn lane(&self) -> Lane<'_> {
        Lane::new(&self.cursors, 2)
    }

    fn write(&self, value: u16) -> bool {
        let (turn, me) = (self.lane().writer(), owner(value / 10));
        let Ok(at) = turn.take(me) else { return false };
        let has_room = self.lane().has_room_to(at.plus(1));
        if has_room {
            self.lines[at.line_in(2)].set(value);
        }
        turn.end(me, at, at.plus(has_room.into())) && has_room
    }

    fn read(&self, me: Owner) -> Option<u16> {
        let at = self.lane().reader().take(me).ok()?;
        let value =
            at.is_before(self.lane().writer().position()).then(|| self.lines[at.line_in(2)].get());
        assert!(self.lane().reader().end(me, at, at.plus(value.is_some().into())));
        value
    }
}

#[test]
fn a_lane_gives_each_record_to_one_reader_before_its_room_is_reused() {
    model(|| {
        let parcels = Arc::new(Parcels::default());
        assert!(parcels.write(10) && parcels.write(11));
        let writer = spawn({
            let parcels = parcels.clone();
            move || (parcels.write(12), parcels.read(owner(1)))
        });
        let mut seen: Vec<u16> = parcels.read(owner(9)).into_iter().collect();
        parcels.lane().free_read();
        let (has_written, helped) = writer.join().unwrap();
        seen.extend(helped.into_iter().chain(std::iter::from_fn(|| parcels.read(owner(9)))));
        seen.sort();
        assert!(seen.into_iter().eq(10..12 + u16::from(has_written)));
    });
}

#[test]
fn a_turn_that_is_taken_away_moves_nothing() {
    model(|| {
        let turn = Arc::new(Turn::default());
        let at = turn.take(owner(1)).unwrap();
        let daemon = spawn({
            let turn = turn.clone();
            move || (turn.take_away(owner(1)), turn.position()).1
        });
        let has_moved = turn.end(owner(1), at, at.plus(1));
        assert_eq!(daemon.join().unwrap(), at.plus(has_moved.into()));
        assert!(turn.take(owner(2)).is_ok());
    });
}

#[test]
fn a_visitor_either_sees_a_withdrawal_or_is_waited_for() {
    model(|| {
        let shared =
            Arc::new((Section::default(), AtomicBool::new(false), Record::<u8>::default()));
        let visitor = spawn({
            let shared = shared.clone();
            move || {
                let (section, is_withdrawn, memory) = &*shared;
                section.enter(1, 2, 3);
                if !is_withdrawn.load(Relaxed) {
                    memory.set(1);
                }
                section.leave();
            }
        });
        let (section, is_withdrawn, memory) = &*shared;
        is_withdrawn.store(true, Relaxed);
        fence(SeqCst);
        while section.visit().is_some() {
            yield_now();
        }
        memory.set(2);
        visitor.join().unwrap();
    });
}

#[test]
fn a_lone_thread_and_an_invited_guest_exclude_each_other() {
    model(|| {
        let shared = Arc::new((Lock::default(), Record::<u8>::default()));
        let guest = spawn({
            let shared = shared.clone();
            move || {
                if let Some(mut guard) = shared.0.try_lock_as_guest() {
                    shared.1.set(1);
                    guard.invite(false);
                }
            }
        });
        for is_inviting in [true, false, true] {
            if let Some(mut guard) = shared.0.try_lock(true) {
                shared.1.set(2);
                guard.invite(is_inviting);
            }
        }
        guest.join().unwrap();
    });
}

//! Slots that one poster offers in order, many takers race for, and that come back in any order.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::sync::{Acquire, AtomicU32, Relaxed, Release};
use crate::{Line, Wheel, Word};

const FREE: u32 = 0;
/// Marks an offered slot. The bits below it count fences.
const OFFERED: u32 = 1 << 31;

#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Tag {
    position: u32,
    /// `FREE`, `OFFERED`, or the taker's number.
    holder: u32,
}

#[cfg_attr(not(loom), derive(FromBytes))]
#[derive(Default)]
#[repr(transparent)]
pub struct PoolSlot(Word<Tag>);

#[cfg_attr(not(loom), derive(FromBytes))]
#[derive(Default)]
#[repr(C)]
pub struct PoolCursors {
    offered: Line<AtomicU32>,
    /// Every position before this one is taken or was skipped.
    taken_hint: Line<AtomicU32>,
}

#[derive(Clone, Copy)]
pub struct Pool<'a> {
    cursors: &'a PoolCursors,
    slots: Wheel<'a, PoolSlot>,
}

impl<'a> Pool<'a> {
    #[inline(always)]
    pub fn new(cursors: &'a PoolCursors, slots: Wheel<'a, PoolSlot>) -> Self {
        Self { cursors, slots }
    }

    #[inline(always)]
    fn tag(&self, position: u32) -> &'a Word<Tag> {
        &self.slots.at(position).0
    }

    /// For the poster: has `fill` prepare the next free position, and offers it.
    #[inline(always)]
    pub fn offer(&self, fill: impl FnOnce(u32) -> Option<()>) -> Option<()> {
        let next = self.cursors.offered.load(Relaxed);
        let mut positions =
            (0..self.slots.slots().len() as u32).map(|ahead| next.wrapping_add(ahead));
        let position = positions.find(|&position| self.tag(position).load().holder == FREE)?;
        fill(position)?;
        self.tag(position).store(Tag { position, holder: OFFERED });
        self.cursors.offered.store(position.wrapping_add(1), Release);
        Some(())
    }

    /// Takes the oldest offer for `taker`, a number from 1 to 2³¹ - 1. Before each attempt,
    /// `intend` can note the position where a survivor will find it, or call the attempt off.
    #[inline(always)]
    pub fn take<E>(
        &self,
        taker: u32,
        mut intend: impl FnMut(u32) -> Result<(), E>,
    ) -> Result<Option<u32>, E> {
        let hint = self.cursors.taken_hint.load(Acquire);
        let mut position = hint;
        // The poster's line is read only when a slot is not on offer.
        let mut offered = hint;
        loop {
            let tag = self.tag(position).load();
            if tag.position == position && tag.holder & OFFERED != 0 {
                intend(position)?;
                if self.tag(position).replace(tag, Tag { position, holder: taker }) {
                    let next = position.wrapping_add(1);
                    let _ = self.cursors.taken_hint.compare_exchange(hint, next, Release, Relaxed);
                    return Ok(Some(position));
                }
            } else if (offered.wrapping_sub(position) as i32) > 0
                || tag.position == position && tag.holder != FREE
            {
                position = position.wrapping_add(1);
            } else {
                offered = self.cursors.offered.load(Acquire);
                if offered.wrapping_sub(position) as i32 <= 0 {
                    return Ok(None);
                }
            }
        }
    }

    #[inline(always)]
    pub fn is_held(&self, position: u32, taker: u32) -> bool {
        self.tag(position).load() == Tag { position, holder: taker }
    }

    /// Whether at least `count` offers, one or more, follow `position`.
    pub fn has_offers_after(&self, position: u32, count: u32) -> bool {
        let last = position.wrapping_add(count);
        self.tag(last).load().position == last
            || self.cursors.offered.load(Acquire).wrapping_sub(last) as i32 > 0
    }

    #[inline(always)]
    pub fn release(&self, position: u32) {
        self.tag(position).store(Tag { position, holder: FREE });
    }

    /// Sends every taker that is past `intend` back to it.
    pub fn fence(&self) {
        let first = self.cursors.taken_hint.load(Acquire);
        let count = self.cursors.offered.load(Acquire).wrapping_sub(first).wrapping_add(1);
        for ahead in 0..count.min(self.slots.slots().len() as u32) {
            self.tag(first.wrapping_add(ahead)).update(|tag| {
                (tag.holder & OFFERED != 0)
                    .then(|| Tag { holder: tag.holder.wrapping_add(1) | OFFERED, ..tag })
            });
        }
    }
}

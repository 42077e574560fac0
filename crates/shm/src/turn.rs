//! Exclusive claims that name their owner.

use std::num::NonZeroU16;

use crate::sync::{Acquire, AtomicU64, Relaxed, SeqCst, fence_after_rmw};

/// The thread behind a claim.
pub type Owner = NonZeroU16;

/// A position in an endless stream, in cache lines. It wraps, so order is by distance.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
)]
#[repr(transparent)]
pub struct Mark(u64);

/// A mark leaves this many low bits free, for a turn's owner.
const OWNER_BITS: u32 = u16::BITS;

impl Mark {
    #[inline(always)]
    pub fn plus(self, lines: usize) -> Self {
        Self(self.0.wrapping_add((lines as u64) << OWNER_BITS))
    }

    #[inline(always)]
    pub fn lines_after(self, earlier: Self) -> i64 {
        self.0.wrapping_sub(earlier.0) as i64 >> OWNER_BITS
    }

    #[inline(always)]
    pub fn is_before(self, other: Self) -> bool {
        other.lines_after(self) > 0
    }

    /// The line that this mark falls on in a ring of `lines`, a power of two.
    #[inline(always)]
    pub fn line_in(self, lines: usize) -> usize {
        (self.0 >> OWNER_BITS) as usize & (lines - 1)
    }
}

/// A position and the right to move it, in one word: an owner whose turn was taken away cannot
/// move the position when it wakes.
#[cfg_attr(not(loom), derive(zerocopy::FromBytes))]
#[derive(Default)]
#[repr(transparent)]
pub struct Turn(AtomicU64);

impl Turn {
    #[inline(always)]
    fn split(word: u64) -> (Mark, Option<Owner>) {
        (Mark(word >> OWNER_BITS << OWNER_BITS), Owner::new(word as u16))
    }

    #[inline(always)]
    pub fn position(&self) -> Mark {
        Self::split(self.0.load(Acquire)).0
    }

    /// Takes the turn and returns its position, or says who has it.
    #[inline(always)]
    pub fn take(&self, owner: Owner) -> Result<Mark, Owner> {
        let mut word = self.0.load(Relaxed);
        loop {
            let (position, holder) = Self::split(word);
            if let Some(holder) = holder {
                return Err(holder);
            }
            match self.0.compare_exchange(word, word | u64::from(owner.get()), SeqCst, Relaxed) {
                Ok(_) => {
                    fence_after_rmw();
                    return Ok(position);
                }
                Err(changed) => word = changed,
            }
        }
    }

    /// Ends a turn taken at `from`, leaving the position at `to`. False if it was taken away.
    #[inline(always)]
    pub fn end(&self, owner: Owner, from: Mark, to: Mark) -> bool {
        self.0.compare_exchange(from.0 | u64::from(owner.get()), to.0, SeqCst, Relaxed).is_ok()
    }

    /// Ends the turn of `owner`, if it has it, where it began.
    pub fn take_away(&self, owner: Owner) {
        let position = self.position();
        self.end(owner, position, position);
    }
}

//! A lock among one process's threads, which a guest from outside may take when invited.

use crate::sync::{Acquire, AtomicU32, Relaxed, Release, SeqCst, fence_after_rmw};

const HELD: u32 = 1;
const INVITED: u32 = 2;

/// It is never waited for here: the caller decides what to do about the holder.
#[cfg_attr(not(loom), derive(zerocopy::FromBytes))]
#[derive(Default)]
#[repr(transparent)]
pub struct Lock(AtomicU32);

#[must_use]
pub struct LockGuard<'a> {
    lock: &'a Lock,
    /// What the lock's word becomes. As wide as a register, so that moving the guard stalls nothing.
    released: usize,
}

impl Lock {
    /// A thread that `is_alone` in its process has only a guest to fear, and so needs no locked
    /// instruction while none is invited. Otherwise taking the lock is a full fence.
    #[inline(always)]
    pub fn try_lock(&self, is_alone: bool) -> Option<LockGuard<'_>> {
        let word = self.0.load(Acquire);
        if is_alone && word == 0 {
            self.0.store(HELD, Relaxed);
            return Some(LockGuard { lock: self, released: 0 });
        }
        self.take(word & INVITED)
    }

    pub fn is_held(&self) -> bool {
        self.0.load(Acquire) & HELD != 0
    }

    pub fn is_inviting(&self) -> bool {
        self.0.load(Acquire) & INVITED != 0
    }

    pub fn try_lock_as_guest(&self) -> Option<LockGuard<'_>> {
        self.take(INVITED)
    }

    #[inline(always)]
    fn take(&self, released: u32) -> Option<LockGuard<'_>> {
        self.0.compare_exchange(released, released | HELD, SeqCst, Relaxed).ok()?;
        fence_after_rmw();
        Some(LockGuard { lock: self, released: released as usize })
    }
}

impl LockGuard<'_> {
    /// Takes effect when the lock is released.
    #[inline(always)]
    pub fn invite(&mut self, is_invited: bool) {
        self.released = if is_invited { INVITED as usize } else { 0 };
    }
}

impl Drop for LockGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.0.store(self.released as u32, Release);
    }
}

//! How a thread announces that it is touching someone's memory, and how that right is withdrawn.
//!
//! The thread enters, *then* checks keys and states. Whoever withdraws one changes it, *then*
//! waits for the visits that were open. A visitor that is stopped is revoked in place of waiting.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Word;
use crate::sync::{
    Acquire, AtomicU32, AtomicU64, Relaxed, Release, SeqCst, fence, fence_after_rmw,
};

// Negative as an iovec's length, so the kernel refuses a call whose list holds it.
const REVOKED: u64 = 1 << 63;
const SETTLING: u64 = REVOKED | 1;
const SETTLED: u64 = REVOKED | 2;

const IOVECS: usize = if cfg!(loom) { 1 } else { 32 };

/// One stay in a section.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Visit {
    /// The object that is being worked on.
    pub object: u32,
    /// Whose memory is being touched. Zero outside a visit.
    pub host: u16,
    serial: u16,
}

#[cfg_attr(not(loom), derive(FromBytes))]
#[derive(Default)]
#[repr(C)]
pub struct Section {
    visit: Word<Visit>,
    /// On whose behalf: that memory is touched too.
    principal: AtomicU32,
    /// Set during a copy that would carry on after a revocation.
    is_unrevocable: AtomicU32,
    /// Non-zero once the visit is revoked.
    guard: AtomicU64,
    /// The local side of a copying system call: addresses and lengths.
    iovecs: [[AtomicU64; 2]; IOVECS],
}

impl Section {
    #[inline(always)]
    pub fn enter(&self, principal: u16, host: u16, object: u32) {
        if self.is_revoked() {
            self.clear_revocation();
        }
        self.principal.store(principal.into(), Release);
        self.visit.swap(Visit { object, host, serial: self.visit.load().serial.wrapping_add(1) });
        fence_after_rmw();
    }

    #[cold]
    fn clear_revocation(&self) {
        self.leave();
        // Claims made now could be mistaken for the old ones that are being taken away.
        while self
            .guard
            .fetch_update(SeqCst, SeqCst, |guard| (guard != SETTLING).then_some(0))
            .is_err()
        {
            #[cfg(loom)]
            loom::thread::yield_now();
            #[cfg(not(loom))]
            rustix::thread::sched_yield();
        }
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.visit.store(Visit { object: 0, host: 0, ..self.visit.load() });
    }

    #[inline(always)]
    pub fn is_revoked(&self) -> bool {
        self.guard.load(Acquire) != 0
    }

    /// The address of a word that is non-zero once the visit is revoked.
    #[inline(always)]
    pub fn guard_address(&self) -> usize {
        std::ptr::from_ref(&self.guard).expose_provenance()
    }

    /// Lays out the local side of a copying system call where a revocation can spoil it, however
    /// long the thread is stopped before it makes the call. Returns the list's address and length.
    #[inline(always)]
    pub fn list_iovecs(&self, runs: impl Iterator<Item = [u64; 2]>) -> Option<(usize, usize)> {
        let list = |(iovec, run): (&[AtomicU64; 2], [u64; 2])| {
            iovec[0].store(run[0], Relaxed);
            iovec[1].store(run[1], Relaxed);
        };
        let count = self.iovecs.iter().zip(runs).map(list).count();
        std::sync::atomic::compiler_fence(SeqCst);
        (!self.is_revoked()).then(|| (self.iovecs.as_ptr().expose_provenance(), count))
    }

    /// Runs a copy that tests the guard only once, so that nobody settles the visit meanwhile.
    pub fn unrevocably<R>(&self, copy: impl FnOnce() -> R) -> R {
        self.is_unrevocable.swap(1, SeqCst);
        fence_after_rmw();
        let result = copy();
        self.is_unrevocable.store(0, Release);
        result
    }

    /// The open visit and its principal, revoked or not. Fence after withdrawing and before this.
    #[inline]
    pub fn visit(&self) -> Option<(Visit, u16)> {
        let visit = self.visit.load();
        (visit.host != 0).then(|| (visit, self.principal.load(Acquire) as u16))
    }

    /// Whether the open visit can no longer touch a program's memory or publish anything.
    pub fn is_settled(&self) -> bool {
        self.guard.load(Acquire) == SETTLED
    }

    /// Revokes the open visit and, if its thread `is_stopped`, has its claims taken away.
    /// Only one thread may ever call this.
    pub fn settle(&self, is_stopped: impl Fn() -> bool, take_claims: impl FnOnce(Visit, u16)) {
        if self.visit().is_none() || self.is_settled() || !is_stopped() {
            return;
        }
        self.guard.swap(REVOKED, SeqCst);
        fence(SeqCst);
        // Once it has been seen stopped, any list that it writes later is followed by a look at the guard.
        if !is_stopped() {
            return;
        }
        self.iovecs[0][1].swap(REVOKED, SeqCst);
        if is_stopped()
            && self.is_unrevocable.load(Acquire) == 0
            && self.guard.compare_exchange(REVOKED, SETTLING, SeqCst, Relaxed).is_ok()
        {
            if let Some((visit, principal)) = self.visit() {
                take_claims(visit, principal);
            }
            self.guard.store(SETTLED, Release);
        }
    }

    /// Clears what a dead thread left.
    pub fn reset(&self) {
        self.leave();
        self.is_unrevocable.store(0, Release);
        self.guard.store(0, Release);
    }
}

//! What the adapter needs from the thread that runs it.

use softhca_shm::{Lock, LockGuard};

use crate::{
    Attention, Cause, ChannelId, Copier, CopierId, CopyError, Fabric, Memory, Notice, Order,
    Recall, Ways,
};

/// A time on a monotonic clock that the whole fabric shares, or a duration.
pub type Nanos = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A program may be waiting for the daemon's work.
    Now,
    /// The daemon's next tick is soon enough.
    Soon,
}

pub trait Host {
    fn fabric(&self) -> &'static Fabric;
    fn copier_id(&self) -> CopierId;
    fn copier(&self) -> &'static Copier;
    /// The ways of moving bytes that this thread may use.
    fn ways(&self) -> Ways;
    /// Whether this is the only thread that its process has ever had.
    fn is_alone(&self) -> bool;
    fn now(&self) -> Nanos;
    fn recall(&self) -> &Recall;

    /// Copies `length` bytes, unless the copier's visit is revoked first.
    fn copy(&self, to: Memory, from: Memory, length: u32, order: Order) -> Result<(), CopyError>;
    /// Whether [`Self::copy`] reaches these bytes without a system call.
    fn is_near(&self, memory: Memory, length: u32) -> bool;

    /// Puts a notice in a channel. False if it could not.
    fn notify(&self, channel: ChannelId, notice: Notice) -> bool;
    fn wake_daemon(&self);
    fn yield_now(&self);
    /// Lets others run, having `waited` for `blocker` so long. False if waiting is of no use.
    fn pause(&self, waited: Nanos, blocker: Option<CopierId>) -> bool;

    /// Notes why a request failed, and passes on how.
    #[cold]
    #[inline(never)]
    fn because<T>(&self, cause: Cause, outcome: T) -> T {
        self.recall().cause.set(cause);
        outcome
    }

    /// Has the daemon look at something.
    fn ask_daemon(&self, about: Attention, urgency: Urgency) {
        let fabric = self.fabric();
        if fabric.add_attention(about) && (urgency == Urgency::Now || !fabric.is_daemon_ticking()) {
            self.wake_daemon();
        }
    }
}

/// A thread that has kept others waiting for this long may be stopped.
const SUSPICIOUS: Nanos = 100_000;

/// A bounded wait for another thread.
pub(crate) struct Patience {
    since: Option<Nanos>,
    limit: Nanos,
}

impl Patience {
    #[inline(always)]
    pub fn up_to(limit: Nanos) -> Self {
        Self { since: None, limit }
    }

    #[inline(always)]
    pub fn endless() -> Self {
        Self::up_to(Nanos::MAX)
    }

    pub fn restart(&mut self) {
        self.since = None;
    }

    /// Waits a moment. False once patience has run out.
    #[cold]
    pub fn wait(&mut self, host: &impl Host, blocker: Option<CopierId>) -> bool {
        let now = host.now();
        let waited = now.saturating_sub(*self.since.get_or_insert(now));
        let goes_on = waited < self.limit && host.pause(waited, blocker);
        if let Some(blocker) = blocker.filter(|_| waited >= SUSPICIOUS || !goes_on) {
            host.ask_daemon(Attention::Suspect(blocker), Urgency::Soon);
        }
        goes_on
    }
}

/// Takes a lock that only this process's threads and the daemon use. `None` if the daemon died
/// holding it.
#[inline(always)]
pub fn lock<'a>(host: &impl Host, lock: &'a Lock) -> Option<LockGuard<'a>> {
    lock.try_lock(host.is_alone()).or_else(|| wait_for_lock(host, lock, host.is_alone()))
}

#[cold]
pub(crate) fn wait_for_lock<'a>(
    host: &impl Host,
    lock: &'a Lock,
    is_alone: bool,
) -> Option<LockGuard<'a>> {
    let mut patience = Patience::endless();
    loop {
        if let Some(guard) = lock.try_lock(is_alone) {
            return Some(guard);
        }
        if !patience.wait(host, None) {
            return None;
        }
    }
}

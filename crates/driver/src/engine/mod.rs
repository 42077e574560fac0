//! The adapter's [`Host`]: one thread, with every way of reaching registered memory.

pub mod bus_errors;
mod distant;
mod glibc;
mod guarded;
mod windows;

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use rustix::time::{ClockId, clock_gettime};
use softhca_adapter::{
    Backing, ChannelId, Copier, CopierId, CopyError, Extent, Fabric, Host, Memory, Nanos, Notice,
    Order, ProcessId, Recall, Refusal, Way, Ways, WindowId, limits, refusal,
};
use strum::IntoEnumIterator;

pub use self::distant::memory_file_offset;
use self::distant::{Contact, Direction, DistantCopy};
use self::guarded::GuardedCopy;
use self::windows::{View, Windows};
use crate::Descriptor;
use crate::protocol::WindowPlace;

/// Narrows the ways of reaching memory, to a list with commas.
pub const WAYS_VARIABLE: &str = "SOFTHCA_WAYS";

/// The most that goes through this process at once when neither side is its own.
const RELAY_BYTES: u32 = 256 << 10;

pub fn ways_from_environment() -> Result<Ways, Refusal> {
    let list = std::env::var(WAYS_VARIABLE).unwrap_or_default().to_lowercase();
    let mut names = list.split([',', ' ']).filter(|name| !name.is_empty()).peekable();
    if names.peek().is_none() {
        return Ok(Way::iter().collect());
    }
    let known = || Way::iter().map(<&str>::from).collect::<Vec<_>>().join(", ");
    names
        .map(|name| {
            name.parse::<Way>().map_err(|_| {
                refusal!(EINVAL, "{WAYS_VARIABLE} names {name:?}; the ways are {}", known())
            })
        })
        .collect()
}

#[inline(always)]
pub fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Essential,
    /// Not if another file would have to be closed for it.
    IfCheap,
}

/// What differs between a program and the daemon.
pub trait Services {
    fn memory_file(&self, process: ProcessId, need: Need) -> Result<Arc<Descriptor>, CopyError>;
    /// The program has closed our descriptor for it.
    fn forget_memory_file(&self, _: ProcessId) {}
    fn window_file(&self, window: WindowId) -> Option<(OwnedFd, WindowPlace)>;
    fn notify(&self, channel: ChannelId, notice: Notice) -> bool;
    fn wake_daemon(&self);
    fn pause(&self, waited: Nanos, blocker: Option<CopierId>) -> bool;
}

/// What a process's threads share.
pub struct Reach<S> {
    pub fabric: &'static Fabric,
    pub process: ProcessId,
    pub services: S,
    ways: Ways,
    copy: GuardedCopy,
    windows: Windows,
    is_single_threaded: &'static AtomicU8,
}

impl<S> Reach<S> {
    pub fn new(fabric: &'static Fabric, process: ProcessId, ways: Ways, services: S) -> Self {
        Self {
            fabric,
            process,
            services,
            ways,
            copy: GuardedCopy::new(),
            windows: Windows::default(),
            is_single_threaded: glibc::single_threaded_flag(),
        }
    }

    #[inline(always)]
    pub fn is_alone(&self) -> bool {
        self.is_single_threaded.load(Relaxed) != 0
    }

    /// Unmaps the files that their owners have stopped registering.
    pub fn release_windows(&self) {
        self.windows.prune(self.fabric, self.process);
    }
}

/// What a thread has learned. It needs no destructor, so it lasts as long as the thread does.
pub struct Memo {
    contacts: [Cell<Contact>; 16],
    catches_bus_errors: Cell<Option<bool>>,
    last_window: Cell<Option<View>>,
    recall: Recall,
}

impl Memo {
    /// For a thread that moves to another attachment, as in a forked child.
    pub fn forget(&self) {
        self.last_window.set(None);
        self.recall.forget();
    }

    pub const fn new() -> Self {
        Self {
            contacts: [const { Cell::new(Contact::NONE) }; 16],
            catches_bus_errors: Cell::new(None),
            last_window: Cell::new(None),
            recall: Recall::blank(),
        }
    }
}

impl Default for Memo {
    fn default() -> Self {
        Self::new()
    }
}

pub struct Engine<'a, S> {
    pub reach: &'a Reach<S>,
    pub memo: &'a Memo,
    pub copier_id: CopierId,
    pub copier: &'static Copier,
}

/// Bytes at an address in this process.
#[derive(Clone, Copy)]
struct Run {
    address: u64,
    length: u32,
}

type Runs = ArrayVec<Run, { limits::SGES }>;

/// The parts of `runs` between two offsets.
fn between(runs: &[Run], mut start: u32, end: u32) -> impl Iterator<Item = Run> {
    let mut left = end - start;
    runs.iter().filter_map(move |run| {
        let skipped = start.min(run.length);
        let length = left.min(run.length - skipped);
        (start, left) = (start - skipped, left - length);
        (length != 0).then_some(Run { address: run.address + u64::from(skipped), length })
    })
}

/// Where the part of a copy that must land last begins: the final aligned word of its destination.
#[inline(always)]
fn last_part(order: Order, length: u32, end_address: impl FnOnce() -> u64) -> u32 {
    match order {
        Order::Any => length,
        Order::LastWordLast => length.saturating_sub(end_address().wrapping_sub(1) as u32 % 8 + 1),
    }
}

impl<S: Services> Engine<'_, S> {
    #[inline(always)]
    fn is_own(&self, process: ProcessId, extent: Extent) -> bool {
        extent.backing() == Backing::ADAPTER
            || process == self.reach.process && extent.backing() != Backing::PROTECTED
    }

    /// Whether a copy may use a mapped file, which can shrink under it.
    #[inline]
    fn may_map(&self) -> bool {
        self.reach.ways.has(Way::Mapping)
            && self.memo.catches_bus_errors.get().unwrap_or_else(|| {
                let catches = bus_errors::catch();
                self.memo.catches_bus_errors.set(Some(catches));
                catches
            })
    }

    /// Where `extent` is in this process, if that is known without looking anything up.
    #[inline(always)]
    fn at_hand(&self, process: ProcessId, extent: Extent) -> Option<u64> {
        if self.is_own(process, extent) {
            return Some(extent.address());
        }
        let view = self.memo.last_window.get().filter(|view| {
            Backing::of_window(view.id) == extent.backing() && self.fabric().is_window_open(view.id)
        })?;
        view.run(extent).map(|run| run.address)
    }

    /// Finds `memory` in this process, mapping its file if need be. That holds until the visit ends.
    fn locate(&self, memory: Memory, length: u32, runs: &mut Runs) -> Option<()> {
        for piece in memory.pieces(length) {
            if self.at_hand(memory.process, piece).is_none() {
                let window = piece.backing().window().filter(|_| self.may_map())?;
                self.memo.last_window.set(self.reach.windows.view(self, window));
            }
            runs.push(Run {
                address: self.at_hand(memory.process, piece)?,
                length: piece.length(),
            });
        }
        Some(())
    }

    #[inline(always)]
    fn count_if_mapped(&self, [to, from]: [Memory; 2], length: u32) {
        let is_other = |memory: Memory| {
            memory.process != self.reach.process && memory.process != ProcessId::NONE
        };
        if is_other(to) || is_other(from) {
            self.copier.count(Way::Mapping, length);
        }
    }

    #[inline(never)]
    fn copy_distant_list(&self, copy: DistantCopy) -> Result<(), CopyError> {
        self.copy_distant(copy)
    }

    /// Returns mispredict after a system call, so the commonest distant copy gets there in one call.
    #[inline(never)]
    fn copy_elsewhere(
        &self,
        to: Memory,
        from: Memory,
        length: u32,
        order: Order,
    ) -> Result<(), CopyError> {
        let (direction, own, distant) = if self.is_private_to_other(to, length) {
            (Direction::Write, from, to)
        } else {
            (Direction::Read, to, from)
        };
        let own = own
            .single(length)
            .filter(|_| self.is_private_to_other(distant, length))
            .and_then(|extent| self.at_hand(own.process, extent));
        let (Some(address), Some(destination)) = (own, to.single(length)) else {
            return self.copy_lists(to, from, length, order);
        };
        let split = last_part(order, length, || destination.address() + u64::from(length));
        self.copy_distant(DistantCopy {
            direction,
            own: &[Run { address, length }],
            distant,
            length,
            split,
        })
    }

    #[inline(always)]
    fn is_private_to_other(&self, memory: Memory, length: u32) -> bool {
        memory.process != self.reach.process
            && memory.single(length).is_some_and(|extent| extent.backing() == Backing::PRIVATE)
    }

    #[inline(never)]
    fn copy_lists(
        &self,
        to: Memory,
        from: Memory,
        length: u32,
        order: Order,
    ) -> Result<(), CopyError> {
        let split = last_part(order, length, || {
            to.pieces(length).last().map_or(0, |last| last.address() + u64::from(last.length()))
        });
        let (mut to_runs, mut from_runs) = (Runs::new(), Runs::new());
        match (self.locate(to, length, &mut to_runs), self.locate(from, length, &mut from_runs)) {
            (Some(()), Some(())) => {
                self.count_if_mapped([to, from], length);
                self.copy_runs(&to_runs, &from_runs, 0, split)?;
                self.copy_runs(&to_runs, &from_runs, split, length)
            }
            (None, Some(())) => self.copy_distant_list(DistantCopy {
                direction: Direction::Write,
                own: &from_runs,
                distant: to,
                length,
                split,
            }),
            (Some(()), None) => self.copy_distant_list(DistantCopy {
                direction: Direction::Read,
                own: &to_runs,
                distant: from,
                length,
                split,
            }),
            (None, None) => self.relay(to, from, length, order),
        }
    }

    #[inline(always)]
    fn copy_run(&self, to: u64, from: u64, length: u32, split: u32) -> Result<(), CopyError> {
        let section = &self.copier.section;
        if split != 0 && split != length {
            self.reach.copy.run(section, to, from, split)?;
            return self.reach.copy.run(
                section,
                to + u64::from(split),
                from + u64::from(split),
                length - split,
            );
        }
        self.reach.copy.run(section, to, from, length)
    }

    fn copy_runs(
        &self,
        to: &[Run],
        from: &[Run],
        mut start: u32,
        end: u32,
    ) -> Result<(), CopyError> {
        for mut destination in between(to, start, end) {
            for source in between(from, start, start + destination.length) {
                self.reach.copy.run(
                    &self.copier.section,
                    destination.address,
                    source.address,
                    source.length,
                )?;
                destination.address += u64::from(source.length);
            }
            start += destination.length;
        }
        Ok(())
    }

    /// Copies between two other processes, through a buffer in this one.
    fn relay(&self, to: Memory, from: Memory, length: u32, order: Order) -> Result<(), CopyError> {
        let mut bytes = Vec::new();
        let buffer_length = length.min(RELAY_BYTES);
        bytes.try_reserve_exact(buffer_length as usize).map_err(|_| CopyError::Interrupted)?;
        bytes.resize(buffer_length as usize, 0);
        let extent = Extent::of_bytes(&mut bytes);
        let (buffer, mut offset) = (Memory::of_adapter(&extent), 0);
        while offset < length {
            let rest = length - offset;
            // Halving the last two steps keeps the last word in one piece.
            let step = if rest <= RELAY_BYTES { rest } else { RELAY_BYTES.min(rest / 2) };
            self.copy_lists(buffer, from.after(offset), step, Order::Any)?;
            self.copy_lists(
                to.after(offset),
                buffer,
                step,
                if step == rest { order } else { Order::Any },
            )?;
            offset += step;
        }
        Ok(())
    }
}

impl<S: Services> Host for Engine<'_, S> {
    #[inline(always)]
    fn fabric(&self) -> &'static Fabric {
        self.reach.fabric
    }

    #[inline(always)]
    fn copier_id(&self) -> CopierId {
        self.copier_id
    }

    #[inline(always)]
    fn copier(&self) -> &'static Copier {
        self.copier
    }

    #[inline(always)]
    fn ways(&self) -> Ways {
        self.reach.ways
    }

    #[inline(always)]
    fn is_alone(&self) -> bool {
        self.reach.is_alone()
    }

    #[inline(always)]
    fn now(&self) -> Nanos {
        now()
    }

    #[inline(always)]
    fn recall(&self) -> &Recall {
        &self.memo.recall
    }

    #[inline(always)]
    fn copy(&self, to: Memory, from: Memory, length: u32, order: Order) -> Result<(), CopyError> {
        if let (Some(destination), Some(source)) = (to.single(length), from.single(length))
            && let (Some(destination), Some(source)) =
                (self.at_hand(to.process, destination), self.at_hand(from.process, source))
        {
            self.count_if_mapped([to, from], length);
            return self.copy_run(
                destination,
                source,
                length,
                last_part(order, length, || destination + u64::from(length)),
            );
        }
        self.copy_elsewhere(to, from, length, order)
    }

    #[inline(always)]
    fn is_near(&self, memory: Memory, length: u32) -> bool {
        match memory.single(length) {
            Some(extent) if extent.backing() == Backing::PRIVATE => {
                memory.process == self.reach.process
            }
            _ => self.locate(memory, length, &mut Runs::new()).is_some(),
        }
    }

    fn notify(&self, channel: ChannelId, notice: Notice) -> bool {
        self.reach.services.notify(channel, notice)
    }

    fn yield_now(&self) {
        rustix::thread::sched_yield();
    }

    fn wake_daemon(&self) {
        self.reach.services.wake_daemon();
    }

    fn pause(&self, waited: Nanos, blocker: Option<CopierId>) -> bool {
        self.reach.services.pause(waited, blocker)
    }
}

//! The adapter's [`Host`]: one thread, with every way of reaching registered memory.

pub mod bus_errors;
mod distant;
mod guarded;
mod windows;

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use arrayvec::ArrayVec;
use rustix::time::{ClockId, clock_gettime};
use softhca_adapter::{
    Backing, Cause, ChannelId, Copier, CopierId, CopyError, Extent, Fabric, Host, Memory, Nanos,
    Notice, Order, ProcessId, Refusal, Way, Ways, WindowId, limits, refusal,
};
use strum::IntoEnumIterator;

use self::distant::{Contact, Direction};
use self::windows::Windows;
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

/// What differs between a program and the daemon.
pub trait Services {
    fn memory_file(&self, process: ProcessId) -> Result<Arc<Descriptor>, CopyError>;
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
    windows: Windows,
}

impl<S> Reach<S> {
    pub fn new(fabric: &'static Fabric, process: ProcessId, ways: Ways, services: S) -> Self {
        Self { fabric, process, services, ways, windows: Windows::default() }
    }

    /// Unmaps the files that their owners have stopped registering.
    pub fn release_windows(&self) {
        self.windows.prune(self.fabric);
    }
}

/// What a thread has learned. It needs no destructor, so it lasts as long as the thread does.
pub struct Memo {
    contacts: [Cell<Contact>; 16],
    catches_bus_errors: Cell<Option<bool>>,
    cause: Cell<Cause>,
}

impl Memo {
    pub const fn new() -> Self {
        Self {
            contacts: [const { Cell::new(Contact::NONE) }; 16],
            catches_bus_errors: Cell::new(None),
            cause: Cell::new(Cause::NoReceive),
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

    /// Finds `memory` in this process, mapping its file if need be, and keeps it so during `then`.
    #[inline(always)]
    fn locate<R>(&self, memory: Memory, length: u32, then: impl FnOnce(Option<&[Run]>) -> R) -> R {
        let (mut runs, pieces) = (Runs::new(), memory.pieces(length));
        if pieces.clone().all(|piece| self.is_own(memory.process, piece)) {
            runs.extend(
                pieces.map(|piece| Run { address: piece.address(), length: piece.length() }),
            );
            return then(Some(&runs));
        }
        if !(pieces.clone().all(|piece| piece.backing().window().is_some()) && self.may_map()) {
            return then(None);
        }
        let pin = self.reach.windows.translate(
            self.reach.fabric,
            &self.reach.services,
            pieces,
            &mut runs,
        );
        then(pin.as_ref().map(|_| &runs[..]))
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
        let is_own =
            |memory: Memory| memory.pieces(length).all(|piece| self.is_own(memory.process, piece));
        // One side at least must be at hand without a pin, as two pins could deadlock.
        let (own, other, direction) = match (is_own(from), is_own(to)) {
            (true, _) => (from, to, Direction::Write),
            (false, true) => (to, from, Direction::Read),
            (false, false) => return self.relay(to, from, length, order),
        };
        let mut own_runs = Runs::new();
        own_runs.extend(
            own.pieces(length)
                .map(|piece| Run { address: piece.address(), length: piece.length() }),
        );
        self.locate(other, length, |other_runs| {
            let Some(other_runs) = other_runs else {
                return self.copy_distant(direction, &own_runs, other, length, split);
            };
            if other.process != self.reach.process && other.process != ProcessId::NONE {
                self.copier.count(Way::Mapping, length);
            }
            let (to, from) = if direction == Direction::Write {
                (other_runs, &own_runs[..])
            } else {
                (&own_runs[..], other_runs)
            };
            if let ([to], [from]) = (to, from) {
                return self.copy_run(to.address, from.address, length, split);
            }
            self.copy_runs(to, from, 0, split)?;
            self.copy_runs(to, from, split, length)
        })
    }

    #[inline(always)]
    fn copy_run(&self, to: u64, from: u64, length: u32, split: u32) -> Result<(), CopyError> {
        let section = &self.copier.section;
        if split != 0 && split != length {
            guarded::copy(section, to, from, split)?;
            return guarded::copy(
                section,
                to + u64::from(split),
                from + u64::from(split),
                length - split,
            );
        }
        guarded::copy(section, to, from, length)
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
                guarded::copy(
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
    fn now(&self) -> Nanos {
        now()
    }

    #[inline(always)]
    fn cause(&self) -> &Cell<Cause> {
        &self.memo.cause
    }

    #[inline(always)]
    fn copy(&self, to: Memory, from: Memory, length: u32, order: Order) -> Result<(), CopyError> {
        if let (Some(destination), Some(source)) = (to.single(length), from.single(length))
            && self.is_own(to.process, destination)
            && self.is_own(from.process, source)
        {
            let split = last_part(order, length, || destination.address() + u64::from(length));
            return self.copy_run(destination.address(), source.address(), length, split);
        }
        self.copy_lists(to, from, length, order)
    }

    #[inline(always)]
    fn is_near(&self, memory: Memory, length: u32) -> bool {
        match memory.single(length) {
            Some(extent) if extent.backing() == Backing::PRIVATE => {
                memory.process == self.reach.process
            }
            _ => self.locate(memory, length, |runs| runs.is_some()),
        }
    }

    fn notify(&self, channel: ChannelId, notice: Notice) -> bool {
        self.reach.services.notify(channel, notice)
    }

    fn wake_daemon(&self) {
        self.reach.services.wake_daemon();
    }

    fn pause(&self, waited: Nanos, blocker: Option<CopierId>) -> bool {
        self.reach.services.pause(waited, blocker)
    }
}

//! Choosing how to copy between two lists of extents, by whose memory each is.

use arrayvec::ArrayVec;
use softhca_adapter::{Backing, CopyError, Extent, Host, Memory, Order, ProcessId, Way, limits};

use super::distant::{Direction, DistantCopy};
use super::{Engine, Services, bus_errors};

/// The most that goes through this process at once when neither side is its own.
const RELAY_BYTES: u32 = 256 << 10;

/// Bytes at an address in this process.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub address: u64,
    pub length: u32,
}

type Runs = ArrayVec<Run, { limits::SGES }>;

/// The parts of `runs` between two offsets.
pub(super) fn between(runs: &[Run], mut start: u32, end: u32) -> impl Iterator<Item = Run> {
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
    pub(super) fn copy_by_best_way(
        &self,
        to: Memory,
        from: Memory,
        length: u32,
        order: Order,
    ) -> Result<(), CopyError> {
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
    pub(super) fn is_mapped_here(&self, memory: Memory, length: u32) -> bool {
        match memory.single(length) {
            Some(extent) if extent.backing() == Backing::PRIVATE => {
                memory.process == self.reach.process
            }
            _ => self.locate(memory, length, &mut Runs::new()).is_some(),
        }
    }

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

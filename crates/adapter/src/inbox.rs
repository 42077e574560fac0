//! A CQ's ring of payloads on their way into its program's memory. The sender copies in and the
//! polling receiver copies out, so two cores work at once and neither makes a system call.
//!
//! Each parcel names its destination, so anyone can place it when the receiver does not.

use std::sync::atomic::AtomicU32;

use softhca_shm::{Lane, LaneCursors, Line, Mark, Record, Span, Turn, Word};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::host::Patience;
use crate::memory::Extents;
use crate::{Backing, CopyError, Extent, Host, Memory, Nanos, ObjectId, Order, ProcessId};

const LINE: usize = 64;
const LINES: usize = (1 << 20) / LINE;
pub(crate) const PARCEL_BYTES: u32 = 64 << 10;
const HEADER_BYTES: usize = 4096;
/// A parcel that starts near the end runs on past it, so none is ever split.
const RING_BYTES: usize = (LINES + 2) * LINE + PARCEL_BYTES as usize;
pub const INBOX_BYTES: usize = HEADER_BYTES + RING_BYTES;

/// From this size on, a payload is aligned like its destination, which copies faster.
const ALIGNED_FROM: u32 = 1024;
const FETCH_LINES: usize = 72;
/// How long a sender waits for a receiver that is making no room.
const ROOM_PATIENCE: Nanos = 200_000;
/// How long a sender waits for another thread's turn.
pub(crate) const TURN_PATIENCE: Nanos = 200_000;

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Header {
    cursors: LaneCursors,
    /// The receiver places up to here without waiting for a completion entry.
    offered: Line<Word<Mark>>,
    pub senders: Line<Senders>,
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Senders {
    /// One line past where the receiver stood when a sender last gave up on it.
    given_up_at: Word<Mark>,
    /// How many more writes skip the inbox, since the receiver left one waiting.
    pub writes_to_skip: AtomicU32,
    /// Set while the daemon sweeps the inbox.
    pub is_swept: AtomicU32,
    /// Where the parcels ended at its last sweep.
    pub swept_to: Word<Mark>,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Parcel {
    address: u64,
    length: u32,
    backing: Backing,
    qp: ObjectId,
    /// Where the payload starts, from the start of this header.
    start: u16,
    ends_write: u16,
}

impl Parcel {
    #[inline(always)]
    fn lines(&self) -> usize {
        (usize::from(self.start) + self.length as usize).div_ceil(LINE)
    }
}

pub(crate) enum AppendError {
    /// The receiver is not taking parcels, or another sender is in the way.
    Unavailable,
    Copy(CopyError),
}

/// Someone else is placing parcels, or our visit was revoked.
pub(crate) struct Blocked;

#[derive(Clone, Copy)]
pub(crate) struct Inbox {
    pub header: &'static Header,
    ring: Span<'static>,
    process: ProcessId,
}

impl Inbox {
    #[inline(always)]
    pub fn new(span: Span<'static>, process: ProcessId) -> Option<Self> {
        Some(Self { header: span.at(0)?, ring: span.part(HEADER_BYTES, RING_BYTES)?, process })
    }

    #[inline(always)]
    pub fn lane(&self) -> Lane<'static> {
        Lane::new(&self.header.cursors, LINES)
    }

    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.lane().freed().is_before(self.lane().writer().position())
    }

    #[inline(always)]
    pub fn offered(&self) -> Mark {
        self.header.offered.load()
    }

    #[inline(always)]
    pub fn offer(&self, end: Mark) {
        self.header.offered.store(end);
    }

    /// Adds a parcel of at most [`PARCEL_BYTES`], and returns where it ends.
    #[inline(always)]
    pub fn append(
        &self,
        host: &impl Host,
        qp: ObjectId,
        destination: Extent,
        source: Memory,
        order: Order,
    ) -> Result<Mark, AppendError> {
        let (address, length) = (destination.address(), destination.length());
        let start = if length < ALIGNED_FROM {
            size_of::<Parcel>()
        } else {
            LINE + address as usize % LINE
        };
        let mut parcel = Parcel {
            address,
            length,
            backing: destination.backing(),
            qp,
            start: start as u16,
            ends_write: (order == Order::LastWordLast).into(),
        };
        let turn = self.lane().writer();
        let from =
            take_turn(host, turn, TURN_PATIENCE, || false).ok_or(AppendError::Unavailable)?;
        let end = from.plus(parcel.lines());
        let written = if self.lane().has_room_to(end) || self.await_room(host, end) {
            self.write(host, from, &mut parcel, source).map_err(AppendError::Copy)
        } else {
            Err(AppendError::Unavailable)
        };
        let is_ended = turn.end(host.copier_id(), from, if written.is_ok() { end } else { from });
        written?;
        self.fetch_after(end, parcel.lines(), true);
        if is_ended { Ok(end) } else { Err(AppendError::Copy(CopyError::Interrupted)) }
    }

    /// Starts fetching the lines that small parcels after `mark` will take, `lines` at a time. The
    /// other side touched them last, and the processor's own prefetching needs longer runs.
    #[inline(always)]
    pub fn fetch_after(&self, mark: Mark, lines: usize, is_to_write: bool) {
        if lines <= FETCH_LINES
            && let Some(span) =
                self.ring.part(mark.plus(FETCH_LINES - lines).line_in(LINES) * LINE, lines * LINE)
        {
            span.prefetch(is_to_write);
        }
    }

    /// Even the header goes through the host's copy, so that a revoked sender writes nothing.
    #[inline(always)]
    fn write(
        &self,
        host: &impl Host,
        at: Mark,
        parcel: &mut Parcel,
        source: Memory,
    ) -> Result<(), CopyError> {
        let length = parcel.length;
        let payload = self.payload(at, parcel).ok_or(CopyError::Interrupted)?;
        let place = self
            .ring
            .part(at.line_in(LINES) * LINE, size_of::<Parcel>())
            .ok_or(CopyError::Interrupted)?;
        let (place, header) = (Extent::of_span(place), Extent::of_bytes(parcel.as_mut_bytes()));
        host.copy(
            Memory::of_adapter(&place),
            Memory::of_adapter(&header),
            header.length(),
            Order::Any,
        )?;
        host.copy(Memory::of_adapter(&payload), source, length, Order::Any)
    }

    #[inline(always)]
    fn payload(&self, at: Mark, parcel: &Parcel) -> Option<Extent<'static>> {
        let offset = at.line_in(LINES) * LINE + usize::from(parcel.start);
        self.ring.part(offset, parcel.length as usize).map(Extent::of_span)
    }

    #[cold]
    fn await_room(&self, host: &impl Host, end: Mark) -> bool {
        let (lane, given_up_at) = (self.lane(), &self.header.senders.given_up_at);
        let (mut patience, mut freed) = (Patience::up_to(ROOM_PATIENCE), lane.freed());
        while !lane.has_room_to(end) {
            if lane.freed() != freed {
                freed = lane.freed();
                patience.restart();
            } else if given_up_at.load() == freed.plus(1) || !patience.wait(host, None) {
                given_up_at.store(freed.plus(1));
                return false;
            }
        }
        true
    }

    /// Waits for the receiver to place everything up to `end`, for as long as it keeps at it.
    pub fn await_placement(&self, host: &impl Host, end: Mark, idle_limit: Nanos) -> bool {
        let (mut patience, mut freed) = (Patience::up_to(idle_limit), self.lane().freed());
        while freed.is_before(end) {
            if self.lane().freed() != freed {
                freed = self.lane().freed();
                patience.restart();
            } else if !patience.wait(host, None) {
                return false;
            }
        }
        true
    }

    /// Places every parcel up to `end`. The caller is visiting the inbox's process.
    #[inline]
    pub fn drain(&self, host: &impl Host, end: Mark, patience: Nanos) -> Result<(), Blocked> {
        while self.place_some(host, end, patience)? {}
        Ok(())
    }

    /// Places the next few parcels. False if none was left before `end`.
    #[inline(always)]
    pub fn place_some(
        &self,
        host: &impl Host,
        end: Mark,
        patience: Nanos,
    ) -> Result<bool, Blocked> {
        let turn = self.lane().reader();
        let is_done = || !turn.position().is_before(end);
        if is_done() {
            return Ok(false);
        }
        let Some(from) = take_turn(host, turn, patience, is_done) else {
            return if is_done() { Ok(false) } else { Err(Blocked) };
        };
        let to = match self.place_batch(host, from, end, usize::MAX) {
            Err((CopyError::DestinationFault, _)) => self.place_one_or_lose_it(host, from, end),
            placed => placed.ok(),
        };
        let is_ended = turn.end(host.copier_id(), from, to.unwrap_or(from));
        if is_ended && to.is_some() { Ok(true) } else { Err(Blocked) }
    }

    /// One copy, and so at most one system call, for up to `most` parcels. Returns where they end.
    #[inline(always)]
    fn place_batch(
        &self,
        host: &impl Host,
        from: Mark,
        end: Mark,
        most: usize,
    ) -> Result<Mark, (CopyError, Mark)> {
        let (mut destinations, mut payloads) = (Extents::new(), Extents::new());
        let (mut at, mut length, mut order) = (from, 0, Order::Any);
        while at.is_before(end)
            && length < PARCEL_BYTES
            && payloads.len() < most.min(payloads.capacity())
            && order == Order::Any
        {
            let Some((parcel, payload)) = self.parcel(at) else {
                return Err((CopyError::Interrupted, at));
            };
            destinations.push(Extent::new(parcel.address, parcel.length, parcel.backing));
            payloads.push(payload);
            length += payload.length();
            at = at.plus(parcel.lines());
            order = if parcel.ends_write != 0 { Order::LastWordLast } else { Order::Any };
        }
        let (to, from) =
            (Memory::new(self.process, &destinations), Memory::new(ProcessId::NONE, &payloads));
        match host.copy(to, from, length, order) {
            // A dead program needs its data no more.
            Ok(()) | Err(CopyError::ProcessGone) => Ok(at),
            Err(error) => Err((error, at)),
        }
    }

    #[inline(always)]
    fn parcel(&self, at: Mark) -> Option<(Parcel, Extent<'static>)> {
        let parcel = self.ring.at::<Record<Parcel>>(at.line_in(LINES) * LINE)?.get();
        Some((parcel, self.payload(at, &parcel).filter(|_| parcel.start != 0)?))
    }

    #[cold]
    fn place_one_or_lose_it(&self, host: &impl Host, from: Mark, end: Mark) -> Option<Mark> {
        match self.place_batch(host, from, end, 1) {
            Err((CopyError::DestinationFault, to)) => {
                if let Some(qp) = host.fabric().qp(self.parcel(from)?.0.qp) {
                    qp.lose_payload(host);
                }
                Some(to)
            }
            placed => placed.ok(),
        }
    }
}

/// Takes a turn for a visit that has not been revoked, unless the wait `is_needless` or too long.
#[inline(always)]
pub(crate) fn take_turn(
    host: &impl Host,
    turn: &Turn,
    patience: Nanos,
    is_needless: impl Fn() -> bool,
) -> Option<Mark> {
    let mut patience = Patience::up_to(patience);
    loop {
        match turn.take(host.copier_id()) {
            Ok(position) if host.copier().section.is_revoked() => {
                turn.end(host.copier_id(), position, position);
                return None;
            }
            Ok(position) => return Some(position),
            Err(holder) if patience.wait(host, Some(holder)) && !is_needless() => {}
            Err(_) => return None,
        }
    }
}

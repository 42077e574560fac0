//! Receive work requests: their slots, and a QP's own queue of them.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use softhca_shm::{Lock, Record, Span};
use zerocopy::FromBytes;

use crate::refusal::Refusal;
use crate::{Host, Qp, QpSpec, QpState, Sge, lock, refusal, require};

/// Both sides fetch this many slots ahead, as the other side touched them last.
const FETCH_AHEAD: u32 = 8;

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    /// One more than the slot's position, stored last. Senders need not read the poster's cursor.
    stamp: AtomicU32,
    entry_count: Record<u32>,
    id: Record<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Receive {
    pub position: u32,
    header: &'static Header,
    pub entries: &'static [Record<Sge>],
}

impl Receive {
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.header.id.get()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ReceiveSlots {
    span: Span<'static>,
    count: u32,
    sges: u32,
}

impl ReceiveSlots {
    /// Spare slots keep the poster off the lines that senders are about to read.
    #[inline(always)]
    pub fn count_for(depth: u32) -> u32 {
        if depth == 0 { 0 } else { (depth + 3 * FETCH_AHEAD).next_power_of_two() }
    }

    #[inline(always)]
    fn stride(sges: u32) -> usize {
        size_of::<Header>() + sges as usize * size_of::<Sge>()
    }

    #[inline(always)]
    pub fn bytes(depth: u32, sges: u32) -> usize {
        Self::count_for(depth) as usize * Self::stride(sges)
    }

    #[inline(always)]
    pub fn bytes_of_qp(spec: &QpSpec) -> usize {
        Self::bytes(spec.receive_depth, spec.receive_sges)
    }

    #[inline(always)]
    pub fn new(span: Span<'static>, depth: u32, sges: u32) -> Option<Self> {
        Some(Self {
            span: span.part(0, Self::bytes(depth, sges))?,
            count: Self::count_for(depth),
            sges,
        })
    }

    #[inline(always)]
    fn offset(&self, position: u32) -> usize {
        (position & self.count.wrapping_sub(1)) as usize * Self::stride(self.sges)
    }

    #[inline(always)]
    fn header(&self, position: u32) -> Option<&'static Header> {
        self.span.at(self.offset(position))
    }

    /// The receive at `position`, if it has been posted.
    #[inline(always)]
    pub fn get(&self, position: u32) -> Option<Receive> {
        let header = self
            .header(position)
            .filter(|header| header.stamp.load(Acquire) == position.wrapping_add(1))?;
        let count = header.entry_count.get().min(self.sges);
        let entries =
            self.span.slice(self.offset(position) + size_of::<Header>(), count as usize)?;
        Some(Receive { position, header, entries })
    }

    /// For a sender that has just taken `position`.
    #[inline(always)]
    pub fn prepare_to_take(&self, position: u32) {
        if let Some(header) = self.header(position.wrapping_add(FETCH_AHEAD)) {
            header.id.prefetch_to_read();
        }
    }

    #[inline(always)]
    pub fn check(&self, entries: &[Sge]) -> Result<(), Refusal> {
        let (count, most) = (entries.len(), self.sges);
        require!(
            count <= most as usize,
            EINVAL,
            "the receive has {count} entries, and the queue allows {most}"
        );
        Ok(())
    }

    #[inline(always)]
    pub fn put(&self, position: u32, id: u64, entries: &[Sge]) -> Option<()> {
        let header = self.header(position)?;
        let slots: &[Record<Sge>] =
            self.span.slice(self.offset(position) + size_of::<Header>(), entries.len())?;
        slots.iter().zip(entries).for_each(|(slot, entry)| slot.set(*entry));
        header.id.set(id);
        header.entry_count.set(entries.len() as u32);
        header.stamp.store(position.wrapping_add(1), Release);
        self.header(position.wrapping_add(FETCH_AHEAD))?.id.prefetch_to_write();
        Some(())
    }
}

/// The side of a receive queue that its program writes.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Poster {
    pub lock: Lock,
    pub posted: AtomicU32,
}

impl Poster {
    /// A slot is free again only once its completion has been polled.
    #[inline(always)]
    pub fn post(
        &self,
        depth: u32,
        retired: u32,
        put: impl FnOnce(u32) -> Option<()>,
    ) -> Result<(), Refusal> {
        let posted = self.posted.load(Relaxed);
        if posted.wrapping_sub(retired) >= depth || put(posted).is_none() {
            return Err(refusal!(
                ENOMEM,
                "all {depth} receive slots are posted or wait to be polled"
            ));
        }
        self.posted.store(posted.wrapping_add(1), Release);
        Ok(())
    }
}

pub(crate) fn daemon_gone() -> Refusal {
    refusal!(EIO, "the fabric's daemon is gone")
}

impl Qp {
    /// Posts receives until one is refused. `needs_flush` is set if the QP has failed.
    #[inline(always)]
    pub fn post_receives<'a>(
        &self,
        host: &impl Host,
        receives: impl Iterator<Item = (u64, &'a [Sge])>,
        needs_flush: &mut bool,
    ) -> Result<(), Refusal> {
        let poster = &self.context.poster;
        // A flush takes this lock too, so either it sees our receives or we see the failure.
        let _guard = lock(host, &poster.lock).ok_or_else(daemon_gone)?;
        let (state, spec) = (self.state(), self.spec());
        require!(
            spec.srq == crate::ObjectId::NONE,
            EINVAL,
            "QP {} takes its receives from an SRQ",
            self.id
        );
        require!(
            state != QpState::Reset,
            EINVAL,
            "QP {} is in RESET; receives can be posted from INIT on",
            self.id
        );
        *needs_flush = state == QpState::Error;
        for (id, entries) in receives {
            self.receives.check(entries)?;
            let retired = self.context.retired.receives.load(Acquire);
            poster.post(spec.receive_depth, retired, |position| {
                self.receives.put(position, id, entries)
            })?;
        }
        Ok(())
    }
}

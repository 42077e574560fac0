//! Send work requests: their slots, and the checks that posting them makes.

use std::sync::atomic::Ordering::Acquire;

use softhca_abi::*;
use softhca_shm::{LockGuard, Record, Span};
use strum::FromRepr;
use zerocopy::FromBytes;

use crate::receive_queue::daemon_gone;
use crate::{
    Access, DomainId, Host, Outcome, Qp, QpSpec, QpState, Refusal, Route, Sge, Transport, lock,
    refusal, require,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(u8)]
pub enum Opcode {
    Write = IBV_WR_RDMA_WRITE as u8,
    WriteWithImmediate = IBV_WR_RDMA_WRITE_WITH_IMM as u8,
    Send = IBV_WR_SEND as u8,
    SendWithImmediate = IBV_WR_SEND_WITH_IMM as u8,
    Read = IBV_WR_RDMA_READ as u8,
    CompareAndSwap = IBV_WR_ATOMIC_CMP_AND_SWP as u8,
    FetchAndAdd = IBV_WR_ATOMIC_FETCH_AND_ADD as u8,
}

impl Opcode {
    #[inline(always)]
    pub(crate) fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendWithImmediate)
    }

    #[inline(always)]
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareAndSwap | Self::FetchAndAdd)
    }

    /// Whether data comes back.
    #[inline(always)]
    pub(crate) fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    #[inline(always)]
    pub(crate) fn has_immediate(self) -> bool {
        matches!(self, Self::WriteWithImmediate | Self::SendWithImmediate)
    }

    /// The right that the responder's QP and key must grant.
    #[inline(always)]
    pub(crate) fn remote_access(self) -> Access {
        match self {
            Self::Send | Self::SendWithImmediate => Access::empty(),
            Self::Write | Self::WriteWithImmediate => Access::REMOTE_WRITE,
            Self::Read => Access::REMOTE_READ,
            Self::CompareAndSwap | Self::FetchAndAdd => Access::REMOTE_ATOMIC,
        }
    }

    #[inline(always)]
    pub(crate) fn completion(self) -> ibv_wc_opcode {
        match self {
            Self::Send | Self::SendWithImmediate => IBV_WC_SEND,
            Self::Write | Self::WriteWithImmediate => IBV_WC_RDMA_WRITE,
            Self::Read => IBV_WC_RDMA_READ,
            Self::CompareAndSwap => IBV_WC_COMP_SWAP,
            Self::FetchAndAdd => IBV_WC_FETCH_ADD,
        }
    }

    #[inline(always)]
    pub fn is_offered_by(self, transport: Transport) -> bool {
        match transport {
            Transport::Rc => true,
            Transport::Uc => !self.fetches(),
            Transport::Ud => self.is_send(),
        }
    }
}

bitflags::bitflags! {
    /// A fence needs no flag: every request is complete before the next one starts.
    #[derive(Clone, Copy)]
    pub struct SendFlags: u8 {
        const SIGNALED = IBV_SEND_SIGNALED as u8;
        const SOLICITED = IBV_SEND_SOLICITED as u8;
    }
}

/// What a work request asks of the responder.
#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub struct Operation {
    pub remote_address: u64,
    pub compare_or_add: u64,
    pub swap: u64,
    pub remote_key: u32,
    /// In network byte order, as verbs have it.
    pub immediate: u32,
}

/// Where a datagram goes. Its address handle is copied, as hardware copies it.
#[derive(Clone, Copy, FromBytes)]
#[repr(C, align(16))]
pub struct Destination {
    pub route: Route,
    pub domain: DomainId,
    pub qp: u32,
    pub qkey: u32,
}

#[derive(FromBytes)]
#[repr(C, align(16))]
pub(crate) struct Header {
    pub id: Record<u64>,
    pub length: Record<u64>,
    pub operation: Record<Operation>,
    opcode: Record<u8>,
    flags: Record<u8>,
    /// `INLINE` for data in place of entries.
    entry_count: Record<u8>,
    has_destination: Record<u8>,
}

const INLINE: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Send {
    pub header: &'static Header,
    /// The destination, if the QP has them, and then the entries or inline data.
    rest: Span<'static>,
    payload_offset: usize,
}

pub(crate) enum Payload {
    Inline(Span<'static>),
    Entries(&'static [Record<Sge>]),
}

impl Send {
    #[inline(always)]
    pub fn opcode(&self) -> Opcode {
        Opcode::from_repr(self.header.opcode.get()).unwrap_or(Opcode::Send)
    }

    #[inline(always)]
    pub fn flags(&self) -> SendFlags {
        SendFlags::from_bits_retain(self.header.flags.get())
    }

    #[inline(always)]
    pub fn destination(&self) -> Option<&'static Record<Destination>> {
        self.rest.part(0, self.payload_offset)?.at(0)
    }

    #[inline(always)]
    pub fn payload(&self) -> Payload {
        match self.header.entry_count.get() {
            INLINE => self
                .rest
                .part(self.payload_offset, self.header.length.get() as usize)
                .map(Payload::Inline),
            count => self.rest.slice(self.payload_offset, count.into()).map(Payload::Entries),
        }
        .unwrap_or(Payload::Entries(&[]))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SendSlots {
    span: Span<'static>,
    mask: u32,
    stride: u32,
    payload_offset: u32,
}

impl SendSlots {
    #[inline(always)]
    fn payload_offset(spec: &QpSpec) -> usize {
        if spec.transport() == Transport::Ud { size_of::<Destination>() } else { 0 }
    }

    #[inline(always)]
    fn stride(spec: &QpSpec) -> usize {
        let payload = (spec.send_sges as usize * size_of::<Sge>()).max(spec.inline_bytes as usize);
        size_of::<Header>()
            + Self::payload_offset(spec)
            + payload.next_multiple_of(align_of::<Header>())
    }

    #[inline(always)]
    pub fn bytes(spec: &QpSpec) -> usize {
        spec.send_depth.next_power_of_two() as usize * Self::stride(spec)
    }

    #[inline(always)]
    pub fn new(queues: Span<'static>, offset: usize, spec: &QpSpec) -> Option<Self> {
        Some(Self {
            span: queues.part(offset, Self::bytes(spec))?,
            mask: spec.send_depth.next_power_of_two() - 1,
            stride: Self::stride(spec) as u32,
            payload_offset: Self::payload_offset(spec) as u32,
        })
    }

    #[inline(always)]
    pub fn get(&self, position: u32) -> Option<Send> {
        let (offset, stride) =
            ((position & self.mask) as usize * self.stride as usize, self.stride as usize);
        Some(Send {
            header: self.span.at(offset)?,
            rest: self.span.part(offset + size_of::<Header>(), stride - size_of::<Header>())?,
            payload_offset: self.payload_offset as usize,
        })
    }
}

/// Work requests being written to a send queue. The adapter sees none until [`Self::commit`].
pub struct SendBatch {
    _guard: LockGuard<'static>,
    /// The position after the last request that is whole.
    end: u32,
    /// The request that is being written, at `end`.
    open: Option<Send>,
}

impl SendBatch {
    #[inline(always)]
    pub fn begin(host: &impl Host, qp: &Qp) -> Result<Self, Refusal> {
        let sender = &qp.context.sender;
        let guard = lock(host, &sender.lock).ok_or_else(daemon_gone)?;
        Ok(Self { _guard: guard, end: sender.posted.get(), open: None })
    }

    /// Starts a request with no data. A slot is free again only once its completion, or a later
    /// one, has been polled.
    #[inline(always)]
    pub fn open(
        &mut self,
        qp: &Qp,
        id: u64,
        opcode: Opcode,
        flags: SendFlags,
        operation: Operation,
    ) -> Result<(), Refusal> {
        self.close(qp)?;
        let state = qp.state();
        require!(
            !matches!(state, QpState::Reset | QpState::Init | QpState::Rtr),
            EINVAL,
            "QP {} is in {state}; sends can be posted from RTS on",
            qp.id
        );
        let spec = qp.spec();
        require!(
            opcode.is_offered_by(spec.transport()),
            EINVAL,
            "{:?} QPs have no {opcode:?}",
            spec.transport()
        );
        let has_room =
            self.end.wrapping_sub(qp.context.retired.sends.load(Acquire)) < spec.send_depth;
        let Some(send) = qp.sends.get(self.end).filter(|_| has_room) else {
            return Err(refusal!(
                ENOMEM,
                "all {} send slots are in use until a completion is polled",
                spec.send_depth
            ));
        };
        let flags = if spec.signals_all != 0 { flags | SendFlags::SIGNALED } else { flags };
        let header = send.header;
        header.id.set(id);
        header.length.set(0);
        header.operation.set(operation);
        header.opcode.set(opcode as u8);
        header.flags.set(flags.bits());
        header.entry_count.set(0);
        header.has_destination.set(0);
        self.open = Some(send);
        Ok(())
    }

    #[inline(always)]
    fn current(&self) -> Result<&Send, Refusal> {
        self.open
            .as_ref()
            .ok_or_else(|| refusal!(EINVAL, "data or an address was set before any operation"))
    }

    #[inline(always)]
    pub fn set_entries(&mut self, qp: &Qp, entries: &[Sge]) -> Result<(), Refusal> {
        let (send, count, most) = (self.current()?, entries.len(), qp.spec().send_sges);
        let Some(slots) = send
            .rest
            .slice::<Record<Sge>>(send.payload_offset, count)
            .filter(|_| count <= most as usize)
        else {
            return Err(refusal!(
                ENOMEM,
                "the request has {count} entries, and the QP allows {most}"
            ));
        };
        let mut length = 0;
        for (slot, entry) in slots.iter().zip(entries) {
            slot.set(*entry);
            length += u64::from(entry.length);
        }
        send.header.length.set(length);
        send.header.entry_count.set(count as u8);
        Ok(())
    }

    /// Copies the data now. `pieces` yields each one's length, and its bytes once those fit.
    #[inline(always)]
    pub fn set_inline<'a, B: FnOnce() -> &'a [u8]>(
        &mut self,
        qp: &Qp,
        pieces: impl Iterator<Item = (usize, B)>,
    ) -> Result<(), Refusal> {
        let (send, most) = (self.current()?, qp.spec().inline_bytes as usize);
        require!(!send.opcode().fetches(), EINVAL, "{:?} cannot have inline data", send.opcode());
        let mut length = 0;
        for (piece_length, bytes) in pieces.filter(|(length, _)| *length != 0) {
            require!(
                piece_length <= most - length,
                ENOMEM,
                "the inline data exceeds the QP's {most} bytes"
            );
            send.rest.write(send.payload_offset + length, bytes());
            length += piece_length;
        }
        send.header.length.set(length as u64);
        send.header.entry_count.set(INLINE);
        Ok(())
    }

    #[inline(always)]
    pub fn set_destination(&mut self, destination: Destination) -> Result<(), Refusal> {
        let send = self.current()?;
        send.destination()
            .ok_or_else(|| refusal!(EINVAL, "only UD requests have an address"))?
            .set(destination);
        send.header.has_destination.set(1);
        Ok(())
    }

    /// Makes the open request part of the batch.
    #[inline(always)]
    pub fn close(&mut self, qp: &Qp) -> Result<(), Refusal> {
        if let Some(send) = self.open.take() {
            let is_addressed = send.payload_offset == 0 || send.header.has_destination.get() != 0;
            require!(is_addressed, EINVAL, "a request on UD QP {} has no address handle", qp.id);
            self.end = self.end.wrapping_add(1);
        }
        Ok(())
    }

    /// Hands the closed requests to the adapter and runs it.
    #[inline(always)]
    pub fn commit(self, host: &impl Host, qp: &Qp) -> Outcome {
        qp.context.sender.posted.set(self.end);
        qp.run_locked(host)
    }
}

//! What an object is created from, and how it is laid down in shared memory.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use softhca_abi::*;
use softhca_shm::{Block, Record};
use strum::FromRepr;
use zerocopy::FromBytes;

use crate::cq::{self, CqContext};
use crate::fabric::ObjectEntry;
use crate::qp::QpContext;
use crate::receive_queue::ReceiveSlots;
use crate::send_queue::SendSlots;
use crate::srq::{self, SrqContext};
use crate::{
    AdapterId, ChannelId, Fabric, Kind, ObjectId, Opcode, ProcessId, Refusal, limits, require,
};

/// A protection domain's number, within its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, Serialize, Deserialize)]
#[repr(transparent)]
pub struct DomainId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(u8)]
pub enum Transport {
    Rc = IBV_QPT_RC as u8,
    Uc = IBV_QPT_UC as u8,
    Ud = IBV_QPT_UD as u8,
}

#[derive(Clone, Copy, Debug, FromBytes, Serialize, Deserialize)]
#[repr(C)]
pub struct QpSpec {
    pub domain: DomainId,
    pub send_cq: ObjectId,
    pub receive_cq: ObjectId,
    pub srq: ObjectId,
    pub events: ChannelId,
    pub send_depth: u32,
    pub receive_depth: u32,
    pub send_sges: u32,
    pub receive_sges: u32,
    pub inline_bytes: u32,
    pub adapter: AdapterId,
    pub transport: u8,
    pub signals_all: u8,
}

impl QpSpec {
    #[inline(always)]
    pub fn transport(&self) -> Transport {
        Transport::from_repr(self.transport).unwrap_or(Transport::Rc)
    }

    /// ConnectX cannot give a send queue all of its advertised limits at once. Its requests are
    /// smaller if the program names the `operations` that it will use.
    pub fn check_send_queue(&self, operations: Option<u64>) -> Result<(), Refusal> {
        let has = |wanted: fn(Opcode) -> bool| {
            (0..u64::BITS as u8)
                .filter(|bit| operations.unwrap_or(0) >> bit & 1 != 0)
                .filter_map(Opcode::from_repr)
                .any(wanted)
        };
        let header: u64 = match self.transport() {
            Transport::Ud => 64,
            _ if operations.is_none() => 192,
            _ if has(Opcode::is_atomic) => 48,
            _ if has(|opcode| !opcode.is_send()) => 32,
            _ => 16,
        };
        let payload = (16 * u64::from(self.send_sges)).max(4 + u64::from(self.inline_bytes));
        let (request, depth) = ((header + payload).next_multiple_of(64), self.send_depth);
        require!(
            request.saturating_mul(depth.into()) <= limits::SEND_QUEUE_BYTES,
            EINVAL,
            "{depth} requests of {request} bytes do not fit in a send queue; lower max_send_wr, max_send_sge or max_inline_data"
        );
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, FromBytes, Serialize, Deserialize)]
#[repr(C)]
pub struct CqSpec {
    pub depth: u32,
    pub events: ChannelId,
    pub channel: ChannelId,
}

#[derive(Clone, Copy, Debug, FromBytes, Serialize, Deserialize)]
#[repr(C)]
pub struct SrqSpec {
    pub domain: DomainId,
    pub events: ChannelId,
    pub depth: u32,
    pub sges: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Spec {
    Qp(QpSpec),
    Cq(CqSpec),
    Srq(SrqSpec),
}

/// The start of every context: what never changes.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Fixed<S> {
    /// Unlike its number and its block, this is never reused.
    pub serial: Record<u64>,
    pub spec: Record<S>,
    pub queues: Record<Block>,
}

impl Spec {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Qp(_) => Kind::Qp,
            Self::Cq(_) => Kind::Cq,
            Self::Srq(_) => Kind::Srq,
        }
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let within = |name: &str, asked: u32, least: u32, most: u32| {
            require!(
                (least..=most).contains(&asked),
                EINVAL,
                "{name} is {asked}, outside {least} to {most}"
            );
            Ok(())
        };
        let most_sges = limits::SGES as u32;
        match self {
            Self::Qp(spec) => {
                within("max_send_wr", spec.send_depth, 0, limits::QUEUE_DEPTH)?;
                within("max_recv_wr", spec.receive_depth, 0, limits::QUEUE_DEPTH)?;
                within("max_send_sge", spec.send_sges, 0, most_sges)?;
                within("max_recv_sge", spec.receive_sges, 0, most_sges)?;
                within("max_inline_data", spec.inline_bytes, 0, limits::INLINE_BYTES)
            }
            Self::Cq(spec) => within("cqe", spec.depth, 1, limits::CQ_DEPTH),
            Self::Srq(spec) => {
                within("max_wr", spec.depth, 1, limits::SRQ_DEPTH)?;
                within("max_sge", spec.sges, 0, most_sges)
            }
        }
    }

    /// The sizes of the object's context and of its queues. They lie apart, so that an idle
    /// object's queues take no memory.
    pub fn sizes(&self) -> [usize; 2] {
        match self {
            Self::Qp(spec) => {
                [size_of::<QpContext>(), ReceiveSlots::bytes_of_qp(spec) + SendSlots::bytes(spec)]
            }
            Self::Cq(spec) => [size_of::<CqContext>(), cq::queue_bytes(spec)],
            Self::Srq(spec) => [size_of::<SrqContext>(), srq::queue_bytes(spec)],
        }
    }

    /// The channels in which the object's events can be waiting.
    pub fn channels(&self) -> [ChannelId; 2] {
        match self {
            Self::Qp(spec) => [spec.events, ChannelId::NONE],
            Self::Cq(spec) => [spec.events, spec.channel],
            Self::Srq(spec) => [spec.events, ChannelId::NONE],
        }
    }
}

impl Fabric {
    /// Creates an object in zeroed blocks of its [`Spec::sizes`].
    pub fn publish(
        &self,
        id: ObjectId,
        process: ProcessId,
        spec: Spec,
        [context, queues]: [Block; 2],
    ) -> Option<()> {
        match spec {
            Spec::Qp(spec) => self.write_fixed(context, spec, queues),
            Spec::Cq(spec) => self.write_fixed(context, spec, queues),
            Spec::Srq(spec) => self.write_fixed(context, spec, queues),
        }?;
        self.set_entry(id, ObjectEntry { context, process, kind: spec.kind() as u16 });
        Some(())
    }

    fn write_fixed<S: FromBytes + Copy + 'static>(
        &self,
        context: Block,
        spec: S,
        queues: Block,
    ) -> Option<()> {
        let fixed: &Fixed<S> = self.heap.span(context)?.at(0)?;
        // Scattered, so that whatever later fills the block is unlikely to match.
        fixed.serial.set(
            (self.root.objects_created.fetch_add(1, Relaxed) + 1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15),
        );
        fixed.spec.set(spec);
        fixed.queues.set(queues);
        Some(())
    }
}

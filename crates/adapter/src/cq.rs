//! Completion queues, from the side of those who complete work: entries, overrun and events.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use softhca_abi::*;
use softhca_shm::{
    Block, Claim, Full, Line, Lock, Mark, Record, Ring, RingCursors, Slot, Span, Wheel, Word,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::inbox::Inbox;
use crate::spec::Fixed;
use crate::{
    Attention, Cause, CopierId, CqSpec, Event, Extent, Fabric, Host, Kind, Notice, ObjectId,
    ProcessId, Urgency,
};

/// The most payload that fits in an entry, as on ConnectX.
pub(crate) const ENTRY_PAYLOAD_BYTES: usize = 32;

pub(crate) type Words = [u64; ENTRY_PAYLOAD_BYTES / 8];
/// Read word by word: a wider load would have to wait for a narrower store to finish.
pub(crate) type SharedWords = [Record<u64>; ENTRY_PAYLOAD_BYTES / 8];

#[inline(always)]
pub(crate) fn read_words(words: &SharedWords) -> Words {
    [words[0].get(), words[1].get(), words[2].get(), words[3].get()]
}

#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub(crate) struct Entry {
    pub qp: ObjectId,
    /// The work request's position in its queue.
    pub position: u32,
    pub length: u32,
    pub immediate: u32,
    pub source_qp: u32,
    pub opcode: u8,
    pub flags: u8,
    pub status: u8,
    pub reason: u8,
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Content {
    pub entry: Record<Entry>,
    /// The message itself, or where it ends in the inbox.
    pub payload: SharedWords,
}

const _: () = assert!(size_of::<Slot<Content>>() == 64);

impl Entry {
    /// The low flags are those of `ibv_wc`.
    pub const VERBS_FLAGS: u8 = 0x0f;
    pub const SOLICITED: u8 = 0x10;
    pub const PAYLOAD_HERE: u8 = 0x20;
    pub const PAYLOAD_IN_INBOX: u8 = 0x40;

    #[inline(always)]
    pub fn is_receive(&self) -> bool {
        u32::from(self.opcode) & IBV_WC_RECV != 0
    }

    #[inline(always)]
    fn is_solicited(&self) -> bool {
        self.status != 0 || self.flags & Self::SOLICITED != 0
    }
}

impl Content {
    pub fn copy_from(&self, other: &Self) {
        self.entry.set(other.entry.get());
        self.payload.iter().zip(&other.payload).for_each(|(word, other)| word.set(other.get()));
    }

    #[inline(always)]
    pub fn payload_bytes(&self) -> Extent<'_> {
        Extent::of_span(Span::of(&self.payload[..]))
    }

    #[inline(always)]
    pub fn inbox_end(&self) -> Mark {
        zerocopy::transmute!(self.payload[0].get())
    }
}

const UNARMED: u16 = 0;
const ARMED_FOR_SOLICITED: u16 = 1;
const ARMED: u16 = 2;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Arming {
    mode: u16,
    /// Who has disarmed the CQ and not yet written to its channel.
    notifier: u16,
    /// Events that the daemon has to deliver.
    owed: u32,
}

const OVERRUN: u32 = 1;
const OVERRUN_REPORTED: u32 = 2;
const WANTS_INBOX: u32 = 4;

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct CqContext {
    fixed: Fixed<CqSpec>,
    inbox: AtomicU32,
    flags: AtomicU32,
    arming: Word<Arming>,
    cursors: RingCursors,
    /// Set while a thread polls and finds nothing, and so has time to place writes.
    pub is_polled: Line<AtomicU32>,
    pub poller: Line<Poller>,
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Poller {
    pub lock: Lock,
    pub empty_polls: AtomicU32,
}

pub(crate) fn queue_bytes(spec: &CqSpec) -> usize {
    Ring::<Content>::slots_for(spec.depth) * size_of::<Slot<Content>>()
}

#[derive(Clone, Copy)]
pub struct Cq {
    pub id: ObjectId,
    pub(crate) process: ProcessId,
    pub(crate) context: &'static CqContext,
    pub(crate) ring: Ring<'static, Content>,
}

#[derive(Clone, Copy)]
pub(crate) enum PushError {
    Overrun,
    Revoked,
}

impl Fabric {
    #[inline(always)]
    pub fn cq(&self, id: ObjectId) -> Option<Cq> {
        let (context, process) = self.context::<CqContext>(id, Kind::Cq)?;
        let depth = context.fixed.spec.get().depth;
        let slots = self
            .heap
            .span(context.fixed.queues.get())?
            .slice(0, Ring::<Content>::slots_for(depth))?;
        Some(Cq {
            id,
            process,
            context,
            ring: Ring::new(&context.cursors, Wheel::new(slots)?, depth),
        })
    }
}

impl Cq {
    pub fn spec(&self) -> CqSpec {
        self.context.fixed.spec.get()
    }

    pub(crate) fn overrun_cause(&self) -> Cause {
        Cause::CqOverrun { cq: self.id.0, depth: self.spec().depth }
    }

    /// Adds an entry for the work queue's own program, or for the daemon.
    #[inline(always)]
    pub(crate) fn push(&self, host: &impl Host, entry: Entry) -> Result<(), PushError> {
        self.push_unless(host, entry, Words::default(), || false)
    }

    /// `is_revoked` is asked once the slot is claimed. A consumer may be spinning on that slot, so
    /// everything else is ready beforehand.
    #[inline(always)]
    pub(crate) fn push_unless(
        &self,
        host: &impl Host,
        entry: Entry,
        payload: Words,
        is_revoked: impl Fn() -> bool,
    ) -> Result<(), PushError> {
        if self.context.flags.load(Acquire) & OVERRUN != 0 {
            return Err(PushError::Overrun);
        }
        loop {
            let Ok(claim) = self.ring.claim(host.copier_id()).or_else(|_| self.claim_last(host))
            else {
                if is_revoked() {
                    return Err(PushError::Revoked);
                }
                self.raise(host, OVERRUN);
                return Err(PushError::Overrun);
            };
            if is_revoked() {
                claim.cancel();
                return Err(PushError::Revoked);
            }
            claim.entry().entry.set(entry);
            let [first, second, third, fourth] = &claim.entry().payload;
            first.set(payload[0]);
            second.set(payload[1]);
            third.set(payload[2]);
            fourth.set(payload[3]);
            if claim.publish() {
                break;
            }
        }
        self.ring.prepare_to_stream();
        let arming = self.context.arming.load();
        if arming.mode != UNARMED || arming.notifier != 0 {
            self.announce(host, entry.is_solicited());
        }
        Ok(())
    }

    /// Before an overrun is declared. A poller frees a request's slot before its entry's, and
    /// another thread may have reused it already.
    #[cold]
    fn claim_last(&self, host: &impl Host) -> Result<Claim<'static, Content>, Full> {
        self.ring.stretched(self.context.poller.lock.is_held().into()).claim(host.copier_id())
    }

    fn raise(&self, host: &impl Host, flag: u32) {
        if self.context.flags.load(Acquire) & flag == 0 {
            self.context.flags.fetch_or(flag, SeqCst);
            host.ask_daemon(Attention::Object(self.id), Urgency::Now);
        }
    }

    /// Asks for one event, on the next entry. Entries that are already there raise none.
    pub fn arm(&self, solicited_only: bool) {
        let mode = if solicited_only { ARMED_FOR_SOLICITED } else { ARMED };
        if self.spec().channel != crate::ChannelId::NONE {
            self.context
                .arming
                .update(|arming| Some(Arming { mode: mode.max(arming.mode), ..arming }));
            fence(SeqCst);
        }
    }

    #[inline(never)]
    fn announce(&self, host: &impl Host, is_solicited: bool) {
        let (word, me) = (&self.context.arming, host.copier_id().get());
        let least = if is_solicited { ARMED_FOR_SOLICITED } else { ARMED };
        if word
            .update(|arming| {
                (arming.mode >= least).then_some(Arming { mode: UNARMED, notifier: me, ..arming })
            })
            .is_none()
        {
            // Our entry is covered by an event that someone else has yet to deliver.
            if let Some(notifier) = CopierId::new(word.load().notifier) {
                host.ask_daemon(Attention::Suspect(notifier), Urgency::Soon);
            }
            return;
        }
        let is_delivered =
            host.notify(self.spec().channel, Notice::new(self.id, Event::Completion));
        word.update(|arming| {
            let notifier = if arming.notifier == me { 0 } else { arming.notifier };
            Some(Arming { notifier, owed: arming.owed + u32::from(!is_delivered), ..arming })
        });
        if !is_delivered {
            host.ask_daemon(Attention::Object(self.id), Urgency::Now);
        }
    }

    /// Takes over the event that a stopped or dead `copier` may not have delivered.
    pub(crate) fn adopt_event(&self, host: &impl Host, copier: CopierId) {
        self.context.arming.update(|arming| {
            (arming.notifier == copier.get()).then_some(Arming {
                notifier: 0,
                owed: arming.owed + 1,
                ..arming
            })
        });
        host.ask_daemon(Attention::Object(self.id), Urgency::Now);
    }

    /// Raises the event for an entry whose pusher may not have got that far.
    pub(crate) fn announce_again(&self, host: &impl Host, entry: &Entry) {
        self.announce(host, entry.is_solicited());
    }

    /// For the daemon: delivers the events that are due.
    pub fn deliver_events(&self, host: &impl Host) {
        let spec = self.spec();
        let taken = self
            .context
            .arming
            .update(|arming| (arming.owed != 0).then_some(Arming { owed: 0, ..arming }));
        for _ in 0..taken.map_or(0, |arming| arming.owed) {
            host.notify(spec.channel, Notice::new(self.id, Event::Completion));
        }
        if self.context.flags.load(Acquire) & (OVERRUN | OVERRUN_REPORTED) == OVERRUN {
            self.context.flags.fetch_or(OVERRUN_REPORTED, SeqCst);
            host.notify(spec.events, Notice::new(self.id, Event::CqError));
        }
    }

    #[inline(always)]
    pub(crate) fn inbox(&self, fabric: &Fabric) -> Option<Inbox> {
        let block: Block = zerocopy::transmute!(self.context.inbox.load(Acquire));
        if block == Block::NONE { None } else { Inbox::new(fabric.heap.span(block)?, self.process) }
    }

    /// Most CQs never need an inbox, so the daemon adds one on request.
    pub(crate) fn ask_for_inbox(&self, host: &impl Host) {
        self.raise(host, WANTS_INBOX);
    }

    pub fn wants_inbox(&self) -> bool {
        self.context.flags.load(Acquire) & WANTS_INBOX != 0 && self.context.inbox.load(Acquire) == 0
    }

    /// `block` is zeroed and holds [`INBOX_BYTES`](crate::INBOX_BYTES).
    pub fn give_inbox(&self, block: Block) {
        self.context.inbox.store(zerocopy::transmute!(block), Release);
    }
}

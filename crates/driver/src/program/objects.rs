//! Domains, address handles and queues. Dropping one destroys it; `check_unused` says if that is
//! allowed.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use softhca_abi::{ibv_ah_attr, ibv_qp_attr, ibv_qp_cap, ibv_wc};
use softhca_adapter::{
    AdapterId, ChannelId, Cq, CqSpec, Destination, DomainId, ObjectId, Qp, QpSpec, Refusal, Route,
    SendBatch, Sge, Spec, Srq, SrqSpec, Transport, limits, refusal, require,
};

use super::backlog::Runner;
use super::{Attachment, Channel};
use crate::locked;
use crate::protocol::Request;

/// Counts the objects that depend on one.
#[derive(Default)]
pub(super) struct Holds(Arc<()>);

pub(super) struct Hold {
    _count: Arc<()>,
}

impl Holds {
    pub fn add(&self) -> Hold {
        Hold { _count: self.0.clone() }
    }

    pub fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// An object's place in the fabric.
pub(super) struct Number {
    attachment: &'static Attachment,
    id: ObjectId,
}

impl Number {
    /// Creates the object and maps it with `view`.
    fn create<V>(
        attachment: &'static Attachment,
        spec: Spec,
        view: impl FnOnce(ObjectId) -> Option<V>,
    ) -> Result<(Self, V), Refusal> {
        spec.check()?;
        let number =
            Self { attachment, id: attachment.link().call(&Request::Create(spec), &[])?.0 };
        let view = view(number.id).ok_or_else(|| {
            refusal!(ENOMEM, "no address space or descriptor is left to map the queue")
        })?;
        Ok((number, view))
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        if !self.attachment.is_inherited() {
            let _ = self.attachment.link().call::<()>(&Request::Destroy(self.id), &[]);
        }
    }
}

/// A protection domain is only a number, so a forked child can use its parent's.
pub struct Domain {
    pub adapter: AdapterId,
    pub id: DomainId,
    pub(super) holds: Holds,
}

static DOMAIN_COUNT: AtomicU32 = AtomicU32::new(0);

impl Domain {
    pub fn new(adapter: AdapterId) -> Result<Self, Refusal> {
        static LAST_ID: AtomicU32 = AtomicU32::new(0);
        let counted = DOMAIN_COUNT
            .fetch_update(Relaxed, Relaxed, |count| (count < limits::DOMAINS).then_some(count + 1));
        require!(counted.is_ok(), ENOMEM, "the process has {} domains already", limits::DOMAINS);
        Ok(Self {
            adapter,
            id: DomainId(LAST_ID.fetch_add(1, Relaxed).wrapping_add(1)),
            holds: Holds::default(),
        })
    }

    pub fn check_unused(&self) -> Result<(), Refusal> {
        require!(
            self.holds.count() == 0,
            EBUSY,
            "{} regions, queues and address handles are still in the domain",
            self.holds.count()
        );
        Ok(())
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        DOMAIN_COUNT.fetch_sub(1, Relaxed);
    }
}

pub struct AddressHandle {
    route: Route,
    domain: DomainId,
    _hold: Hold,
}

impl AddressHandle {
    pub fn new(
        attachment: &Attachment,
        domain: &Domain,
        vector: &ibv_ah_attr,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            route: attachment.fabric().route(domain.adapter, vector)?,
            domain: domain.id,
            _hold: domain.holds.add(),
        })
    }

    #[inline(always)]
    pub fn destination(&self, qp: u32, qkey: u32) -> Destination {
        Destination { route: self.route, domain: self.domain, qp, qkey }
    }
}

pub struct CompletionQueue {
    pub cq: Cq,
    number: Number,
    holds: Holds,
    _channel: Option<Hold>,
}

impl CompletionQueue {
    pub fn new(
        attachment: &'static Attachment,
        depth: u32,
        events: &Channel,
        channel: Option<&Channel>,
    ) -> Result<Self, Refusal> {
        let channel_id = channel.map_or(Ok(ChannelId::NONE), |channel| channel.id(attachment))?;
        let spec = CqSpec { depth, events: events.id(attachment)?, channel: channel_id };
        let (number, cq) =
            Number::create(attachment, Spec::Cq(spec), |id| attachment.fabric().cq(id))?;
        locked(&attachment.cqs).insert(cq.id, cq);
        Ok(Self { cq, number, holds: Holds::default(), _channel: channel.map(Channel::hold) })
    }

    /// Hands over up to `most` completions, and returns how many.
    #[inline(always)]
    pub fn poll(&self, most: usize, each: impl FnMut(usize, ibv_wc)) -> Result<usize, Refusal> {
        let attachment = self.number.attachment;
        attachment.drive(
            #[inline(always)]
            |host| {
                if attachment.backlog.has_work() {
                    attachment.backlog.work(host);
                }
                self.cq.poll(host, most, each)
            },
        )
    }

    pub fn arm(&self, solicited_only: bool) -> Result<(), Refusal> {
        self.number.attachment.drive(|_| self.cq.arm(solicited_only))
    }

    pub fn check_unused(&self) -> Result<(), Refusal> {
        require!(
            self.holds.count() == 0,
            EBUSY,
            "{} work queues still complete into CQ {}",
            self.holds.count(),
            self.cq.id
        );
        Ok(())
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        if !self.number.attachment.is_inherited() {
            locked(&self.number.attachment.cqs).remove(&self.cq.id);
        }
    }
}

pub struct SharedReceiveQueue {
    pub srq: Srq,
    number: Number,
    holds: Holds,
    _domain: Hold,
}

impl SharedReceiveQueue {
    pub fn new(
        attachment: &'static Attachment,
        domain: &Domain,
        events: &Channel,
        depth: u32,
        sges: u32,
    ) -> Result<Self, Refusal> {
        let spec =
            SrqSpec { domain: domain.id, events: events.id(attachment)?, depth, sges: sges.max(1) };
        let (number, srq) =
            Number::create(attachment, Spec::Srq(spec), |id| attachment.fabric().srq(id))?;
        Ok(Self { srq, number, holds: Holds::default(), _domain: domain.holds.add() })
    }

    #[inline(always)]
    pub fn post<'a>(
        &self,
        receives: impl Iterator<Item = (u64, &'a [Sge])>,
    ) -> Result<(), Refusal> {
        self.number.attachment.drive(|host| self.srq.post_receives(host, receives))?
    }

    pub fn arm(&self, limit: u32) -> Result<(), Refusal> {
        self.number.attachment.drive(|_| self.srq.arm(limit))?
    }

    pub fn check_unused(&self) -> Result<(), Refusal> {
        require!(
            self.holds.count() == 0,
            EBUSY,
            "{} QPs still take receives from SRQ {}",
            self.holds.count(),
            self.srq.id
        );
        Ok(())
    }
}

pub struct QueuePair {
    pub qp: Qp,
    attachment: &'static Attachment,
    runner: Arc<Runner>,
    _holds: [Option<Hold>; 4],
}

/// What a QP is made of.
pub struct QueuePairParts<'a> {
    pub domain: &'a Domain,
    pub events: &'a Channel,
    pub send_cq: &'a CompletionQueue,
    pub receive_cq: &'a CompletionQueue,
    pub srq: Option<&'a SharedReceiveQueue>,
    pub transport: Transport,
    pub capacity: ibv_qp_cap,
    pub signals_all: bool,
    /// The flags of those that `ibv_wr_*` will build.
    pub operations: Option<u64>,
}

impl QueuePair {
    /// Grants the capacities that were asked for and no more, since some hardware does.
    pub fn new(attachment: &'static Attachment, parts: QueuePairParts) -> Result<Self, Refusal> {
        let QueuePairParts {
            domain,
            events,
            send_cq,
            receive_cq,
            srq,
            transport,
            capacity,
            signals_all,
            operations,
        } = parts;
        let mut numbers =
            [Some(&send_cq.number), Some(&receive_cq.number), srq.map(|srq| &srq.number)]
                .into_iter()
                .flatten();
        require!(
            numbers.all(|number| std::ptr::eq(number.attachment, attachment)),
            EPERM,
            "a CQ or the SRQ belongs to the parent process"
        );
        let spec = QpSpec {
            domain: domain.id,
            send_cq: send_cq.cq.id,
            receive_cq: receive_cq.cq.id,
            srq: srq.map_or(ObjectId::NONE, |srq| srq.srq.id),
            events: events.id(attachment)?,
            send_depth: capacity.max_send_wr,
            receive_depth: if srq.is_some() { 0 } else { capacity.max_recv_wr },
            send_sges: capacity.max_send_sge.max(1),
            receive_sges: if srq.is_some() { 0 } else { capacity.max_recv_sge.max(1) },
            inline_bytes: capacity.max_inline_data,
            adapter: domain.adapter,
            transport: transport as u8,
            signals_all: signals_all.into(),
        };
        spec.check_send_queue(operations)?;
        let (number, qp) =
            Number::create(attachment, Spec::Qp(spec), |id| attachment.fabric().qp(id))?;
        let holds = [
            Some(&domain.holds),
            Some(&send_cq.holds),
            Some(&receive_cq.holds),
            srq.map(|srq| &srq.holds),
        ];
        Ok(Self {
            qp,
            attachment,
            runner: Arc::new(Runner::new(qp, number)),
            _holds: holds.map(|holds| holds.map(Holds::add)),
        })
    }

    pub fn modify(&self, attributes: &ibv_qp_attr, mask: u32) -> Result<(), Refusal> {
        self.attachment.drive(|host| {
            let outcome = self.qp.modify(host, attributes, mask)?;
            self.attachment.backlog.follow_up(host, &self.runner, outcome);
            Ok(())
        })?
    }

    pub fn query(&self) -> Result<ibv_qp_attr, Refusal> {
        self.attachment.drive(|_| self.qp.query())
    }

    #[inline(always)]
    pub fn begin_sends(&self) -> Result<SendBatch, Refusal> {
        let batch = if self.attachment.is_inherited() {
            None
        } else {
            SendBatch::try_begin(&self.qp, self.attachment.reach.is_alone())
        };
        batch.map_or_else(|| self.wait_to_begin(), Ok)
    }

    #[cold]
    fn wait_to_begin(&self) -> Result<SendBatch, Refusal> {
        self.attachment.drive(|host| SendBatch::begin(host, &self.qp))?
    }

    #[inline(always)]
    pub fn commit_sends(&self, batch: SendBatch) -> Result<(), Refusal> {
        self.attachment.drive(
            #[inline(always)]
            |host| {
                self.attachment.backlog.follow_up(host, &self.runner, batch.commit(host, &self.qp))
            },
        )
    }

    #[inline(always)]
    pub fn post_receives<'a>(
        &self,
        receives: impl Iterator<Item = (u64, &'a [Sge])>,
    ) -> Result<(), Refusal> {
        self.attachment.drive(|host| {
            let mut needs_flush = false;
            let posted = self.qp.post_receives(host, receives, &mut needs_flush);
            if needs_flush {
                self.attachment.backlog.follow_up(host, &self.runner, self.qp.run(host));
            }
            posted
        })?
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.attachment.withdraw(|host| {
            self.qp.reset(host);
            self.attachment.backlog.remove(&self.runner);
            self.attachment.reach.release_windows();
        });
    }
}

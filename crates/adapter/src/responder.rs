//! The responder: `begin` checks a request and takes a receive, `place` (in `placement.rs`) moves
//! its data in any number of steps, and `finish` completes it.

use std::sync::atomic::Ordering::Relaxed;

use softhca_abi::*;

use crate::cq::{Entry, PushError, Pusher};
use crate::host::Patience;
use crate::inbox::TURN_PATIENCE;
use crate::memory::Extents;
use crate::receive_queue::Receive;
use crate::region::{KeyError, KeyUse, Purpose};
use crate::{
    Access, Cause, Cq, Event, Fault, Host, Nanos, ObjectId, Opcode, Operation, Qp, QpState, Reason,
    ResponderReason, Route, Sge, Srq, Transport,
};

/// Where a request comes from and is sent to: the headers that every packet of it would carry.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    pub transport: Transport,
    pub source: ObjectId,
    pub route: Route,
    pub pkey: u16,
    pub qkey: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub source: ObjectId,
    pub opcode: Opcode,
    pub operation: Operation,
    /// With a datagram's GRH.
    pub length: u32,
    pub psn: u32,
    pub next_psn: u32,
    pub mtu_bytes: u32,
    pub is_solicited: bool,
}

/// Why a request did not succeed this time.
#[derive(Clone, Copy)]
pub(crate) enum Setback {
    /// No answer comes.
    Silence(Cause),
    /// No receive is posted; try again after this long.
    NotReady(Nanos),
    /// The requester fails.
    Failure(Fault),
    /// Another thread is in the way. Hardware has no such thing, so it costs no retry.
    Blocked,
    /// Part of the message has been placed, and the turn's budget is spent.
    Unfinished,
}

/// A request between `begin` and `finish`.
pub(crate) struct Arrival {
    pub entry: Entry,
    /// Whether `entry.position` is a receive that this request has taken.
    has_receive: bool,
}

pub(crate) struct Responder {
    pub qp: Qp,
    pub cq: Cq,
    srq: Option<Srq>,
    transport: Transport,
    pub incarnation: u16,
}

impl Responder {
    /// Finds QP `id`, which the caller is visiting. It stays as found until the visit ends.
    #[inline(always)]
    pub fn find(host: &impl Host, id: ObjectId) -> Result<Self, Setback> {
        let fabric = host.fabric();
        let Some(qp) = fabric.qp(id) else { return Err(missing(host, id)) };
        let (spec, status) = (qp.spec(), qp.status());
        if !status.state().receives() {
            return Err(Setback::Silence(Cause::PeerNotReceiving {
                qp: id.0,
                state: status.state(),
            }));
        }
        let cq = fabric.cq(spec.receive_cq).ok_or(Setback::Blocked)?;
        let srq = if spec.srq == ObjectId::NONE {
            None
        } else {
            Some(fabric.srq(spec.srq).ok_or(Setback::Blocked)?)
        };
        Ok(Self { qp, cq, srq, transport: spec.transport(), incarnation: status.incarnation })
    }

    /// Whether packets on `path` reach this QP, and its answers find their way back.
    #[inline(always)]
    pub fn admit(&self, host: &impl Host, path: &Path) -> Result<(), Cause> {
        let (qp, own, route) = (self.qp.id.0, self.qp.attributes(), &path.route);
        if path.transport != self.transport {
            return Err(Cause::PeerOfOtherTransport { qp });
        }
        let port = || host.fabric().find_port(self.qp.spec().adapter, own.port_number.into());
        let is_addressed = match self.transport {
            Transport::Ud => port().is_some_and(|port| {
                port.find_gid(route.destination, route.gid_type.into()).is_some()
            }),
            _ => {
                own.route.source == route.destination
                    && own.route.destination == route.source
                    && own.route.gid_type == route.gid_type
            }
        };
        if !is_addressed {
            return Err(Cause::WrongAddress { qp, gid: route.destination });
        }
        // The top bit is full membership, which one of the two must have.
        if (path.pkey ^ own.pkey) & 0x7fff != 0 || (path.pkey | own.pkey) & 0x8000 == 0 {
            port().map(|port| port.bad_pkeys.fetch_add(1, Relaxed));
            return Err(Cause::WrongPkey { sent: path.pkey, expected: own.pkey });
        }
        match self.transport {
            Transport::Ud if path.qkey != own.qkey => {
                port().map(|port| port.bad_qkeys.fetch_add(1, Relaxed));
                Err(Cause::WrongQkey { sent: path.qkey, expected: own.qkey })
            }
            Transport::Rc | Transport::Uc if own.peer != path.source.0 => {
                Err(Cause::PeerConnectedElsewhere { qp, its_peer: own.peer })
            }
            _ => Ok(()),
        }
    }

    /// Checks the request, and fills `extents` with the memory that it names or is to fill.
    /// Beginning again after a setback finds the same receive.
    #[inline(always)]
    pub fn begin(
        &self,
        host: &impl Host,
        request: &Request,
        extents: &mut Extents,
    ) -> Result<Arrival, Setback> {
        self.check_sequence(host, request)?;
        let (opcode, own) = (request.opcode, self.qp.attributes());
        let mut arrival = Arrival::of(self, request);
        let smaller_mtu = request.mtu_bytes.min(own.mtu_bytes());
        if request.mtu_bytes != own.mtu_bytes() && request.length > smaller_mtu {
            let cause =
                Cause::MtuMismatch { requester: request.mtu_bytes, responder: own.mtu_bytes() };
            return Err(match opcode {
                Opcode::Read => Setback::requester(crate::RequesterReason::ReadRespLength, cause),
                _ => self.reject(host, &arrival, ResponderReason::OpcodeError, cause),
            });
        }
        if opcode.is_send() {
            let receive = self.take_receive(host, &mut arrival)?;
            self.resolve_receive(host, &arrival, receive, extents)?;
            return Ok(arrival);
        }
        // Only a write's last packet has the immediate data that takes a receive.
        let is_one_packet = request.length <= smaller_mtu;
        if opcode.has_immediate() && is_one_packet {
            self.take_receive(host, &mut arrival)?;
        }
        self.resolve_remote(host, &arrival, request, extents)?;
        if opcode.has_immediate() && !is_one_packet {
            self.take_receive(host, &mut arrival)?;
        }
        Ok(arrival)
    }

    #[inline(always)]
    fn check_sequence(&self, host: &impl Host, request: &Request) -> Result<(), Setback> {
        let status = self.qp.status();
        if !status.state().receives() || status.incarnation != self.incarnation {
            return Err(Setback::Silence(Cause::PeerNotReceiving {
                qp: self.qp.id.0,
                state: status.state(),
            }));
        }
        let expected = self.qp.context.receiver.cursor.load().sequence();
        match self.transport {
            Transport::Ud => return self.take_turn(host),
            Transport::Rc if expected != request.psn => {
                return Err(Setback::Silence(Cause::WrongPsn { sent: request.psn, expected }));
            }
            // UC starts afresh with each message.
            Transport::Rc | Transport::Uc => {}
        }
        if status.state() == QpState::Rtr && status.events_raised & Event::Established.bit() == 0 {
            self.qp.raise_once(host, self.incarnation, Event::Established);
        }
        Ok(())
    }

    /// A UD QP's many senders go one at a time, so its receives complete in the order posted.
    fn take_turn(&self, host: &impl Host) -> Result<(), Setback> {
        let (word, me) = (&self.qp.context.receiver.cursor, u32::from(host.copier_id().get()));
        let mut patience = Patience::up_to(TURN_PATIENCE);
        while word
            .update(|cursor| {
                (cursor.sequence() == 0 && cursor.is_of(self.incarnation))
                    .then(|| cursor.with_sequence(me))
            })
            .is_none()
        {
            if !patience.wait(host, crate::CopierId::new(word.load().sequence() as u16)) {
                return Err(Setback::Blocked);
            }
        }
        if host.copier().section.is_revoked() { Err(Setback::Blocked) } else { Ok(()) }
    }

    /// After a setback: lets the next sender at a UD QP.
    pub fn abandon(&self, host: &impl Host) {
        if self.transport == Transport::Ud {
            self.advance(host, |cursor| cursor.with_sequence(0));
        }
    }

    /// Changes the cursor, unless the QP has been reset or our turn taken away.
    #[inline(always)]
    fn advance(
        &self,
        host: &impl Host,
        change: impl Fn(crate::qp::Cursor) -> crate::qp::Cursor,
    ) -> bool {
        let changed = self.qp.context.receiver.cursor.update(|cursor| {
            let is_our_turn = self.transport != Transport::Ud
                || cursor.sequence() == host.copier_id().get().into();
            (is_our_turn && cursor.is_of(self.incarnation)).then(|| change(cursor))
        });
        changed.is_some()
    }

    #[inline(always)]
    fn take_receive(&self, host: &impl Host, arrival: &mut Arrival) -> Result<Receive, Setback> {
        let cursor = self.qp.context.receiver.cursor.load();
        let receive = match &self.srq {
            None => self.qp.receives.get(cursor.receive),
            Some(srq) => self.take_shared_receive(host, srq, cursor.held())?,
        };
        let Some(receive) = receive else {
            return Err(match self.transport {
                Transport::Rc => Setback::NotReady(self.qp.attributes().rnr_wait()),
                Transport::Uc | Transport::Ud => Setback::Silence(Cause::NoReceive),
            });
        };
        (arrival.entry.position, arrival.has_receive) = (receive.position, true);
        Ok(receive)
    }

    #[inline]
    fn take_shared_receive(
        &self,
        host: &impl Host,
        srq: &Srq,
        held: Option<u32>,
    ) -> Result<Option<Receive>, Setback> {
        let taker = self.qp.id.0;
        if let Some(held) = held.filter(|held| srq.pool.is_held(*held, taker)) {
            return Ok(srq.receives.get(held));
        }
        let taken = srq.pool.take(taker, |position| {
            let is_noted = self.advance(host, |cursor| cursor.holding(position));
            if is_noted && !host.copier().section.is_revoked() {
                Ok(())
            } else {
                Err(Setback::Blocked)
            }
        })?;
        Ok(taken.and_then(|position| {
            srq.check_limit(host, position);
            srq.receives.get(position)
        }))
    }

    #[inline(always)]
    fn resolve_receive(
        &self,
        host: &impl Host,
        arrival: &Arrival,
        receive: Receive,
        extents: &mut Extents,
    ) -> Result<(), Setback> {
        let domain = self.srq.as_ref().map_or(self.qp.spec().domain, |srq| srq.spec().domain);
        let user = KeyUse { process: self.qp.process, domain, purpose: Purpose::Receive };
        let length = arrival.entry.length;
        let (reason, cause) =
            match host.fabric().resolve_list(user, receive.entries, length, extents) {
                Ok(0) => return Ok(()),
                Ok(excess) => (
                    ResponderReason::ExceedsWqe,
                    Cause::ReceiveTooShort { length, capacity: length - excess },
                ),
                Err(KeyError::Paused) => return Err(Setback::Blocked),
                Err(KeyError::Refused(cause @ Cause::MemoryGone { .. })) => {
                    (ResponderReason::RxPciError, cause)
                }
                Err(KeyError::Refused(cause)) => (ResponderReason::MemoryError, cause),
            };
        Err(self.reject(host, arrival, reason, cause))
    }

    #[inline(always)]
    fn resolve_remote(
        &self,
        host: &impl Host,
        arrival: &Arrival,
        request: &Request,
        extents: &mut Extents,
    ) -> Result<(), Setback> {
        let (opcode, own, address) =
            (request.opcode, self.qp.attributes(), request.operation.remote_address);
        let needed = opcode.remote_access();
        let (reason, cause) = if !Access::from_bits_retain(own.access).contains(needed) {
            (
                ResponderReason::UnsupportedOpcode,
                Cause::QpLacksAccess { needed: needed.bits(), granted: own.access },
            )
        } else if opcode.fetches() && own.max_incoming_reads == 0 {
            (ResponderReason::IrrqOflow, Cause::NoReadsAllowed)
        } else if opcode.is_atomic() && address % 8 != 0 {
            (ResponderReason::UnalignAtomic, Cause::UnalignedAtomic { address })
        } else if request.length == 0 {
            // With no data there is no key check, and programs rely on that for keepalives.
            return Ok(());
        } else {
            let user = KeyUse {
                process: self.qp.process,
                domain: self.qp.spec().domain,
                purpose: Purpose::Remote(needed),
            };
            match host.fabric().resolve(
                user,
                Sge { address, length: request.length, key: request.operation.remote_key },
            ) {
                Ok(extent) => {
                    extents.push(extent);
                    return Ok(());
                }
                Err(KeyError::Paused) => return Err(Setback::Blocked),
                Err(KeyError::Refused(cause)) => (remote_key_reason(opcode, cause), cause),
            }
        };
        Err(self.reject(host, arrival, reason, cause))
    }

    /// Completes the request's receive, if it took one, and expects the next request.
    #[inline(always)]
    pub fn finish(
        &self,
        host: &impl Host,
        arrival: &Arrival,
        request: &Request,
    ) -> Result<(), Setback> {
        let (position, has_receive) = (arrival.entry.position, arrival.has_receive);
        if has_receive {
            self.complete(host, &arrival.entry)?;
            self.srq
                .as_ref()
                .map_or(&self.qp.receives, |srq| &srq.receives)
                .prepare_to_take(position);
        }
        let sequence = if self.transport == Transport::Ud { 0 } else { request.next_psn };
        self.advance(host, |cursor| {
            if has_receive { cursor.past(position) } else { cursor }.with_sequence(sequence)
        });
        Ok(())
    }

    #[inline(always)]
    fn complete(&self, host: &impl Host, entry: &Entry) -> Result<(), Setback> {
        self.cq.push(host, entry, Pusher::Visitor).map_err(|error| match error {
            PushError::Revoked => Setback::Blocked,
            PushError::Overrun => self.overrun(host),
        })
    }

    #[cold]
    fn overrun(&self, host: &impl Host) -> Setback {
        let fault = Fault {
            reason: Reason::Responder(ResponderReason::CmpError),
            cause: self.cq.overrun_cause(),
        };
        self.qp.fail(host, self.incarnation, QpState::Error, fault, Some(Event::QpFatal));
        Setback::Silence(fault.cause)
    }

    /// Does to this QP what hardware does for `reason`, and returns what the requester sees.
    #[cold]
    pub fn reject(
        &self,
        host: &impl Host,
        arrival: &Arrival,
        reason: ResponderReason,
        cause: Cause,
    ) -> Setback {
        let is_reliable = self.transport == Transport::Rc;
        let fails_qp = is_reliable
            || reason.is_own_fault()
            || self.transport == Transport::Ud && self.srq.is_none();
        if fails_qp {
            let event = (!arrival.has_receive).then(|| reason.event());
            self.qp.fail(
                host,
                self.incarnation,
                QpState::Error,
                Fault { reason: Reason::Responder(reason), cause },
                event,
            );
        }
        // A dropped message leaves its receive for the next one, unless that came from an SRQ.
        if arrival.has_receive && (fails_qp || self.srq.is_some()) {
            let (status, position) = (reason.receive_status() as u8, arrival.entry.position);
            let entry =
                Entry { status, reason: reason as u8, length: 0, flags: 0, ..arrival.entry };
            let is_drained = self.drain_parcels(host).is_ok();
            if is_drained && self.complete(host, &entry).is_ok() {
                self.advance(host, |cursor| cursor.past(position));
            }
        }
        match reason.nak().filter(|_| is_reliable) {
            Some(nak) => Setback::requester(nak, cause),
            None => Setback::Silence(cause),
        }
    }
}

impl Arrival {
    #[inline(always)]
    fn of(responder: &Responder, request: &Request) -> Self {
        let (opcode, is_datagram) = (request.opcode, responder.transport == Transport::Ud);
        let flag = |is_set: bool, flag: u32| if is_set { flag as u8 } else { 0 };
        let entry = Entry {
            qp: responder.qp.id,
            length: request.length,
            immediate: if opcode.has_immediate() { request.operation.immediate } else { 0 },
            source_qp: if is_datagram { request.source.0 } else { 0 },
            opcode: if opcode.is_send() { IBV_WC_RECV } else { IBV_WC_RECV_RDMA_WITH_IMM } as u8,
            flags: flag(opcode.has_immediate(), IBV_WC_WITH_IMM)
                | flag(is_datagram, IBV_WC_GRH)
                | flag(request.is_solicited, Entry::SOLICITED.into()),
            ..Entry::default()
        };
        Self { entry, has_receive: false }
    }
}

impl Setback {
    pub fn requester(reason: crate::RequesterReason, cause: Cause) -> Self {
        Self::Failure(Fault { reason: Reason::Requester(reason), cause })
    }
}

#[cold]
fn missing(host: &impl Host, id: ObjectId) -> Setback {
    let entry = host.fabric().entry(id);
    match host.fabric().kind_of(id) {
        // It is there, but this process has no room to map it.
        Some(crate::Kind::Qp) => Setback::Blocked,
        None if entry.process != crate::ProcessId::NONE => {
            Setback::Silence(Cause::PeerExited { qp: id.0 })
        }
        _ => Setback::Silence(Cause::NoSuchQp { qp: id.0 }),
    }
}

/// A read's faults are found as its response is sent; all others as the request arrives.
#[cold]
fn remote_key_reason(opcode: Opcode, cause: Cause) -> ResponderReason {
    use ResponderReason::*;
    let (receiving, transmitting) = match cause {
        Cause::UnknownKey { .. } => (RxInvalidRKey, TxInvalidRKey),
        Cause::KeyOfOtherDomain { .. } => (RxDomainError, TxDomainError),
        Cause::KeyLacksAccess { .. } => (RxNoPermission, TxNoPermission),
        Cause::OutsideRegion { .. } => (RxRangeError, TxRangeError),
        _ => (RxPciError, TxPciError),
    };
    if opcode == Opcode::Read { transmitting } else { receiving }
}

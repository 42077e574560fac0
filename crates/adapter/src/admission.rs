//! The responder's checks of where a request comes from and what memory it may touch.

use std::sync::atomic::Ordering::Relaxed;

use crate::memory::Extents;
use crate::receive_queue::Receive;
use crate::region::{KeyError, KeyUse, Purpose};
use crate::request::{Path, Request, Setback};
use crate::responder::{Arrival, Responder};
use crate::{Access, Cause, Host, Opcode, ResponderReason, Sge, Transport};

impl Responder {
    /// Whether packets on `path` reach this QP, and its answers find their way back.
    #[inline(always)]
    pub fn admit(&self, host: &impl Host, path: &Path) -> Result<(), Setback> {
        let (qp, own, route) = (self.qp.id.0, self.qp.attributes(), &path.route);
        if path.transport != self.transport {
            return Err(host.because(Cause::PeerOfOtherTransport { qp }, Setback::Silence));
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
            return Err(
                host.because(Cause::WrongAddress { qp, gid: route.destination }, Setback::Silence)
            );
        }
        // The top bit is full membership, which one of the two must have.
        if (path.pkey ^ own.pkey) & 0x7fff != 0 || (path.pkey | own.pkey) & 0x8000 == 0 {
            port().map(|port| port.bad_pkeys.fetch_add(1, Relaxed));
            return Err(host.because(
                Cause::WrongPkey { sent: path.pkey, expected: own.pkey },
                Setback::Silence,
            ));
        }
        match self.transport {
            Transport::Ud if path.qkey != own.qkey => {
                port().map(|port| port.bad_qkeys.fetch_add(1, Relaxed));
                Err(host.because(
                    Cause::WrongQkey { sent: path.qkey, expected: own.qkey },
                    Setback::Silence,
                ))
            }
            Transport::Rc | Transport::Uc if own.peer != path.source.0 => Err(host.because(
                Cause::PeerConnectedElsewhere { qp, its_peer: own.peer },
                Setback::Silence,
            )),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub fn resolve_receive(
        &self,
        host: &impl Host,
        arrival: Arrival,
        receive: Receive,
        length: u32,
        extents: &mut Extents,
    ) -> Result<(), Setback> {
        let user = KeyUse {
            process: self.qp.process,
            domain: self.receive_domain,
            purpose: Purpose::Receive,
        };
        let reason = match user.resolve_list(host, receive.entries, length, extents) {
            Ok(0) => return Ok(()),
            Ok(excess) => host.because(
                Cause::ReceiveTooShort { length, capacity: length - excess },
                ResponderReason::ExceedsWqe,
            ),
            Err(KeyError::Paused) => return Err(Setback::Blocked),
            Err(KeyError::Gone) => ResponderReason::RxPciError,
            Err(_) => ResponderReason::MemoryError,
        };
        Err(self.reject(host, arrival, reason))
    }

    #[inline(always)]
    pub fn resolve_remote(
        &self,
        host: &impl Host,
        arrival: Arrival,
        request: &Request,
        extents: &mut Extents,
    ) -> Result<(), Setback> {
        use ResponderReason::*;
        let (opcode, own, address) =
            (request.opcode, self.qp.attributes(), request.operation.remote_address);
        let needed = opcode.remote_access();
        let reason = if !Access::from_bits_retain(own.access).contains(needed) {
            host.because(
                Cause::QpLacksAccess { needed: needed.bits(), granted: own.access },
                UnsupportedOpcode,
            )
        } else if opcode.fetches() && own.max_incoming_reads == 0 {
            host.because(Cause::NoReadsAllowed, IrrqOflow)
        } else if opcode.is_atomic() && address % 8 != 0 {
            host.because(Cause::UnalignedAtomic { address }, UnalignAtomic)
        } else if request.length == 0 {
            // With no data there is no key check, and programs rely on that for keepalives.
            return Ok(());
        } else {
            let user = KeyUse {
                process: self.qp.process,
                domain: self.qp.spec().domain,
                purpose: Purpose::Remote(needed),
            };
            // A read's faults are found as its response is sent; all others as the request arrives.
            let (receiving, transmitting) = match user.resolve(
                host,
                Sge { address, length: request.length, key: request.operation.remote_key },
            ) {
                Ok(extent) => {
                    extents.push(extent);
                    return Ok(());
                }
                Err(KeyError::Paused) => return Err(Setback::Blocked),
                Err(KeyError::Unknown) => (RxInvalidRKey, TxInvalidRKey),
                Err(KeyError::OtherDomain) => (RxDomainError, TxDomainError),
                Err(KeyError::NoAccess) => (RxNoPermission, TxNoPermission),
                Err(KeyError::OutOfRange) => (RxRangeError, TxRangeError),
                Err(KeyError::Gone) => (RxPciError, TxPciError),
            };
            if opcode == Opcode::Read { transmitting } else { receiving }
        };
        Err(self.reject(host, arrival, reason))
    }
}

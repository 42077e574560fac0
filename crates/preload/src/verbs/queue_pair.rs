//! Creating, changing and querying queue pairs.

use std::ffi::c_int;
use std::ptr;

use softhca_abi::*;
use softhca_adapter::{Opcode, Refusal, Transport, refusal, require};
use softhca_driver::program::{QueuePair, QueuePairParts};

use super::context::Context;
use super::objects::{adopt, member, object};
use super::work_requests::{self, Builder};
use crate::boundary::{control, create, zero_or_errno};
use crate::library::attachment;

pub struct Queues {
    pub pair: QueuePair,
    pub builder: Builder,
    is_extended: bool,
}

/// # Safety
/// The pointers are null or live.
unsafe fn make(
    context: &'static Context,
    pd: *mut ibv_pd,
    wanted: &mut ibv_qp_init_attr,
    operations: Option<u64>,
) -> Result<*mut ibv_qp, Refusal> {
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *wanted;
    let transport = u8::try_from(qp_type).ok().and_then(Transport::from_repr);
    let transport =
        transport.ok_or_else(|| refusal!(EOPNOTSUPP, "QP type {qp_type} is not offered"))?;
    // Each operation's flag is the bit at its opcode.
    let is_offered =
        |bit: u8| Opcode::from_repr(bit).is_some_and(|opcode| opcode.is_offered_by(transport));
    let refused = (0..u64::BITS as u8)
        .find(|bit| operations.unwrap_or(0) >> bit & 1 != 0 && !is_offered(*bit));
    require!(
        refused.is_none(),
        EOPNOTSUPP,
        "send_ops_flags asks for an operation that {transport:?} does not offer"
    );
    // SAFETY: the caller's promise.
    let parts = unsafe {
        QueuePairParts {
            domain: member(context, pd, "the domain")?,
            events: &context.events,
            send_cq: &member(context, send_cq, "send_cq")?.queue,
            receive_cq: &member(context, recv_cq, "recv_cq")?.queue,
            srq: (!srq.is_null()).then(|| member(context, srq, "the SRQ")).transpose()?,
            transport,
            capacity: cap,
            signals_all: sq_sig_all != 0,
            operations,
        }
    };
    let pair = QueuePair::new(attachment()?, parts)?;
    wanted.cap = pair.qp.query().cap;
    let qp_num = pair.qp.id.0;
    let qp_base = ibv_qp {
        context: context.public(),
        qp_context,
        pd,
        send_cq,
        recv_cq,
        srq,
        handle: qp_num,
        qp_num,
        qp_type,
        ..Default::default()
    };
    let queues = Queues { pair, builder: Builder::default(), is_extended: operations.is_some() };
    Ok(adopt(context, ibv_qp_ex { qp_base, ..work_requests::functions() }, queues))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_qp(
    pd: *mut ibv_pd,
    wanted: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: the program passes a live domain and its wishes.
    create(|| unsafe { make(object(pd).context, pd, &mut *wanted, None) })
}

pub unsafe extern "C" fn create_extended(
    context: *mut ibv_context,
    wanted: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    const KNOWN: u32 =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    // SAFETY: the program passes an open context and its wishes, which start like the plain ones.
    // The later fields exist only if the mask says so.
    create(|| unsafe {
        let mask = (*wanted).comp_mask;
        require!(
            mask & !KNOWN == 0,
            EOPNOTSUPP,
            "comp_mask {mask:#x} asks for what is not offered"
        );
        require!(
            mask & IBV_QP_INIT_ATTR_CREATE_FLAGS == 0 || (*wanted).create_flags == 0,
            EOPNOTSUPP,
            "no create flag is offered"
        );
        let pd = if mask & IBV_QP_INIT_ATTR_PD != 0 { (*wanted).pd } else { ptr::null_mut() };
        let operations =
            (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0).then(|| (*wanted).send_ops_flags);
        make(Context::of(context), pd, &mut *wanted.cast(), operations)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex {
    // SAFETY: the program passes a live QP.
    if unsafe { object(qp) }.ours.is_extended { qp.cast() } else { ptr::null_mut() }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_modify_qp(
    qp: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    mask: c_int,
) -> c_int {
    // SAFETY: the program passes a live QP and its attributes.
    zero_or_errno(control(|| unsafe {
        object(qp).ours.pair.modify(&*attributes, mask as u32)?;
        if mask as u32 & IBV_QP_STATE != 0 {
            (*qp).state = (*attributes).qp_state;
        }
        Ok(())
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    place: *mut ibv_qp_attr,
    mask: c_int,
    created: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: the program passes a live QP and two places.
    zero_or_errno(control(|| unsafe {
        let pair = &object(qp).ours.pair;
        let attributes = pair.query()?;
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *qp;
        place.write(attributes);
        let sq_sig_all = pair.qp.spec().signals_all.into();
        created.write(ibv_qp_init_attr {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap: attributes.cap,
            qp_type,
            sq_sig_all,
        });
        if mask as u32 & IBV_QP_STATE != 0 {
            (*qp).state = attributes.qp_state;
        }
        Ok(())
    }))
}

/// No: a receive's data may reach its buffer only when its completion is polled, and only a
/// write's last word is ordered.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_qp_data_in_order() -> c_int {
    0
}

//! Shared receive queues.

use std::ffi::c_int;

use softhca_abi::*;
use softhca_adapter::require;
use softhca_driver::program::SharedReceiveQueue;

use super::objects::{adopt, object};
use crate::boundary::{control, create, zero_or_errno};
use crate::library::attachment;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_srq(
    pd: *mut ibv_pd,
    wanted: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    create(|| {
        // SAFETY: the program passes a live domain and its wishes.
        let (domain, wanted) = unsafe { (object(pd), &mut *wanted) };
        let (context, capacity) = (domain.context, &mut wanted.attr);
        let queue = SharedReceiveQueue::new(
            attachment()?,
            &domain.ours,
            &context.events,
            capacity.max_wr,
            capacity.max_sge,
        )?;
        capacity.max_sge = queue.srq.spec().sges;
        let public = ibv_srq {
            context: context.public(),
            srq_context: wanted.srq_context,
            pd,
            handle: queue.srq.id.0,
            ..Default::default()
        };
        Ok(adopt(context, public, queue))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_modify_srq(
    srq: *mut ibv_srq,
    attributes: *mut ibv_srq_attr,
    mask: c_int,
) -> c_int {
    zero_or_errno(control(|| {
        require!(mask as u32 & !IBV_SRQ_LIMIT == 0, EOPNOTSUPP, "only an SRQ's limit can change");
        // SAFETY: the program passes a live SRQ and its attributes.
        if mask == 0 { Ok(()) } else { unsafe { object(srq).ours.arm((*attributes).srq_limit) } }
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_srq(srq: *mut ibv_srq, place: *mut ibv_srq_attr) -> c_int {
    // SAFETY: the program passes a live SRQ and a place for its attributes.
    unsafe {
        let srq = &object(srq).ours.srq;
        place.write(ibv_srq_attr {
            max_wr: srq.spec().depth,
            max_sge: srq.spec().sges,
            srq_limit: srq.limit(),
        });
    }
    0
}

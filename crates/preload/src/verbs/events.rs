//! Completion events and asynchronous events.
//!
//! Programs cancel threads that wait here, which unwinds through these functions. So the wait
//! itself stays outside the boundary, in frames that have nothing to drop.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::Ordering::SeqCst;

use softhca_abi::*;
use softhca_adapter::{Event, Notice, ObjectId};
use softhca_driver::program::Channel;

use super::context::Context;
use super::objects::{Handle, Verb, object};
use crate::boundary::{Returned, fast, or_minus_one};
use crate::sanitizers::{self, ADAPTER};

unsafe extern "C-unwind" {
    fn read(descriptor: c_int, buffer: *mut c_void, length: usize) -> isize;
}

/// The next event about an object that still exists. `None` once the daemon is gone.
fn wait(context: &Context, channel: &Channel) -> Returned<Option<(Handle, Event)>> {
    loop {
        let mut notice = Notice::default();
        // SAFETY: any bytes are a valid notice.
        match unsafe { read(channel.descriptor(), (&raw mut notice).cast(), size_of::<Notice>()) } {
            0 => return Ok(None),
            // SAFETY: this is the calling thread's own errno.
            -1 => return Err(unsafe { *libc::__errno_location() }),
            _ => {}
        }
        if let Some(fetched) = fast(|| {
            Ok(notice
                .event()
                .and_then(|event| Some((context.residents.fetch_event(notice.object)?, event))))
        })? {
            sanitizers::acquire(ADAPTER);
            return Ok(Some(fetched));
        }
    }
}

/// # Safety
/// `pointer` is live.
unsafe fn acknowledge<V: Verb>(pointer: *mut V, count: c_uint) {
    sanitizers::release(ADAPTER);
    let _ = fast(|| {
        // SAFETY: the caller's promise.
        let found = unsafe { object(pointer) };
        found
            .context
            .residents
            .acknowledge(V::number(&found.ours).unwrap_or(ObjectId::NONE), count);
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    // SAFETY: the program passes a live channel.
    let channel = unsafe { object(channel) };
    let _ = fast(|| {
        channel.ours.work_until_readable();
        Ok(())
    });
    or_minus_one(wait(channel.context, &channel.ours).and_then(|event| {
        let Some((Handle::Cq(notified), _)) = event else { return Err(libc::EIO) };
        // SAFETY: the program passes two places, and the CQ lives until the event is acknowledged.
        unsafe { (*cq, *cq_context) = (notified, (*notified).cq_context) };
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint) {
    // SAFETY: the program passes a live CQ.
    unsafe { acknowledge(cq, count) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ibv_get_async_event(
    context: *mut ibv_context,
    place: *mut ibv_async_event,
) -> c_int {
    // SAFETY: the program passes an open context.
    let context = unsafe { Context::of(context) };
    or_minus_one(wait(context, &context.events).and_then(|fetched| {
        let mut event = ibv_async_event {
            event_type: fetched.map_or(IBV_EVENT_DEVICE_FATAL, |(_, event)| event_type(event)),
            ..Default::default()
        };
        match fetched {
            Some((Handle::Qp(qp), _)) => event.element.qp = qp,
            Some((Handle::Cq(cq), _)) => event.element.cq = cq,
            Some((Handle::Srq(srq), _)) => event.element.srq = srq,
            None if !context.has_reported_fatal.swap(true, SeqCst) => {}
            _ => return Err(libc::EIO),
        }
        // SAFETY: the program passes a place for the event.
        unsafe { place.write(event) };
        Ok(0)
    }))
}

fn event_type(event: Event) -> ibv_event_type {
    match event {
        Event::Established => IBV_EVENT_COMM_EST,
        Event::SqDrained => IBV_EVENT_SQ_DRAINED,
        Event::QpRequestError => IBV_EVENT_QP_REQ_ERR,
        Event::QpAccessError => IBV_EVENT_QP_ACCESS_ERR,
        Event::QpFatal => IBV_EVENT_QP_FATAL,
        Event::LastWqeReached => IBV_EVENT_QP_LAST_WQE_REACHED,
        Event::CqError | Event::Completion => IBV_EVENT_CQ_ERR,
        Event::SrqLimitReached => IBV_EVENT_SRQ_LIMIT_REACHED,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_ack_async_event(event: *mut ibv_async_event) {
    // SAFETY: the program passes an event that it fetched, whose type says what it is about.
    unsafe {
        let ibv_async_event { element, event_type } = *event;
        match event_type {
            IBV_EVENT_CQ_ERR => acknowledge(element.cq, 1),
            IBV_EVENT_SRQ_ERR | IBV_EVENT_SRQ_LIMIT_REACHED => acknowledge(element.srq, 1),
            IBV_EVENT_QP_FATAL..=IBV_EVENT_PATH_MIG_ERR | IBV_EVENT_QP_LAST_WQE_REACHED => {
                acknowledge(element.qp, 1)
            }
            _ => {}
        }
    }
}

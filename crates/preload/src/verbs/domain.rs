//! Protection domains, and the regions and address handles in them.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use softhca_abi::*;
use softhca_adapter::require;
use softhca_driver::program::{AddressHandle, Domain, MemoryRegion};

use super::context::Context;
use super::objects::{adopt, object};
use super::port::port;
use crate::boundary::{control, create, or_minus_one};
use crate::library::attachment;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    create(|| {
        // SAFETY: the program passes an open context.
        let owner = unsafe { Context::of(context) };
        let domain = Domain::new(owner.device.id)?;
        Ok(adopt(owner, ibv_pd { context, handle: domain.id.0 }, domain))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut ibv_mr {
    create(|| {
        // SAFETY: the program passes a live domain.
        let domain = unsafe { object(pd) };
        let region = MemoryRegion::new(
            attachment()?,
            &domain.ours,
            addr.expose_provenance() as u64,
            length as u64,
            iova,
            access,
        )?;
        let (context, keys) = (domain.context.public(), region.keys);
        Ok(adopt(
            domain.context,
            ibv_mr {
                context,
                pd,
                addr,
                length,
                handle: keys.slot(),
                lkey: keys.local,
                rkey: keys.remote,
            },
            region,
        ))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut ibv_mr {
    // SAFETY: the same contract.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, iova, access as c_uint) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    // SAFETY: the same contract.
    unsafe { ibv_reg_mr_iova(pd, addr, length, addr.addr() as u64, access) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_ah(pd: *mut ibv_pd, vector: *mut ibv_ah_attr) -> *mut ibv_ah {
    create(|| {
        // SAFETY: the program passes a live domain and an address vector.
        let (domain, vector) = unsafe { (object(pd), &*vector) };
        let handle = AddressHandle::new(attachment()?, &domain.ours, vector)?;
        Ok(adopt(
            domain.context,
            ibv_ah { context: domain.context.public(), pd, handle: 0 },
            handle,
        ))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_init_ah_from_wc(
    context: *mut ibv_context,
    port_num: u8,
    wc: *mut ibv_wc,
    header: *mut ibv_grh,
    vector: *mut ibv_ah_attr,
) -> c_int {
    or_minus_one(control(|| {
        // SAFETY: the program passes an open context, a completion, its 40-byte header, and a place.
        unsafe {
            let ibv_wc { slid: dlid, sl, dlid_path_bits: src_path_bits, wc_flags, .. } = *wc;
            require!(
                wc_flags & IBV_WC_GRH != 0,
                EINVAL,
                "the completion has no GRH, and the port is Ethernet"
            );
            let grh = port(context, port_num.into())?.reply_route(&*header.cast())?;
            vector.write(ibv_ah_attr {
                grh,
                dlid,
                sl,
                src_path_bits,
                static_rate: 0,
                is_global: 1,
                port_num,
            });
        }
        Ok(0)
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: *mut ibv_pd,
    wc: *mut ibv_wc,
    header: *mut ibv_grh,
    port_num: u8,
) -> *mut ibv_ah {
    let mut vector = ibv_ah_attr::default();
    // SAFETY: the contracts of the two calls.
    unsafe {
        if ibv_init_ah_from_wc((*pd).context, port_num, wc, header, &mut vector) == 0 {
            ibv_create_ah(pd, &mut vector)
        } else {
            ptr::null_mut()
        }
    }
}

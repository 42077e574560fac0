//! Conversions between the kernel's structs and the library's, which librdmacm imports.

use softhca_abi::*;

/// Copies the named fields, whose types differ only in width or sign.
macro_rules! copy {
    ($to:expr, $from:expr; $($field:ident),+) => { $($to.$field = $from.$field as _;)+ };
}

macro_rules! copy_path {
    ($to:expr, $from:expr) => {
        copy!($to, $from; dlid, slid, raw_traffic, flow_label, hop_limit, traffic_class, reversible, numb_path, pkey, sl, mtu_selector,
            mtu, rate_selector, rate, packet_life_time_selector, packet_life_time, preference)
    };
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_copy_ah_attr_from_kern(to: &mut ibv_ah_attr, from: &ib_uverbs_ah_attr) {
    to.grh.dgid.raw = from.grh.dgid;
    copy!(to.grh, from.grh; flow_label, sgid_index, hop_limit, traffic_class);
    copy!(to, from; dlid, sl, src_path_bits, static_rate, is_global, port_num);
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_copy_qp_attr_from_kern(to: &mut ibv_qp_attr, from: &ib_uverbs_qp_attr) {
    ibv_copy_ah_attr_from_kern(&mut to.ah_attr, &from.ah_attr);
    ibv_copy_ah_attr_from_kern(&mut to.alt_ah_attr, &from.alt_ah_attr);
    copy!(to.cap, from; max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data);
    copy!(to, from; cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, pkey_index,
        alt_pkey_index, en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout,
        retry_cnt, rnr_retry, alt_port_num, alt_timeout);
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_copy_path_rec_from_kern(to: &mut ibv_sa_path_rec, from: &ib_user_path_rec) {
    (to.dgid.raw, to.sgid.raw) = (from.dgid, from.sgid);
    copy_path!(to, from);
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_copy_path_rec_to_kern(to: &mut ib_user_path_rec, from: &ibv_sa_path_rec) {
    (to.dgid, to.sgid) = (from.dgid.bytes(), from.sgid.bytes());
    copy_path!(to, from);
}

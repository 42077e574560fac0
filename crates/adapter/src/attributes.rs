//! The attributes that `ibv_modify_qp` sets, and what their codes mean.

use softhca_abi::*;
use zerocopy::FromBytes;

use crate::transitions::Mask;
use crate::{Access, AdapterId, Fabric, Nanos, Refusal, Route, limits, refusal, require};

pub(crate) const PSN_MASK: u32 = 0xff_ffff;
pub(crate) const RETRY_FOR_EVER: u8 = 7;

/// How long a requester waits for a responder with this `min_rnr_timer` and no receive.
pub(crate) fn rnr_wait(timer: u8) -> Nanos {
    // In steps of 10 µs: 1, 2, 3, 4, 6, 8, 12, 16 and so on, with code 0 as the longest.
    let code = if timer.is_multiple_of(32) { 32 } else { timer % 32 };
    let steps = if code == 1 { 1 } else { (2 + u64::from(code % 2)) << (code / 2 - 1) };
    steps * 10_000
}

#[derive(Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub(crate) struct Attributes {
    pub route: Route,
    pub peer: u32,
    pub qkey: u32,
    pub access: u32,
    pub pkey: u16,
    pub pkey_index: u16,
    pub port_number: u8,
    pub mtu: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub rnr_timer: u8,
    pub max_reads: u8,
    pub max_incoming_reads: u8,
    pub reports_drained: u8,
}

impl Attributes {
    #[inline(always)]
    pub fn mtu_bytes(&self) -> u32 {
        1 << self.mtu_bits()
    }

    #[inline(always)]
    pub fn mtu_bits(&self) -> u32 {
        7 + u32::from(self.mtu & 7)
    }

    /// The packet sequence numbers that a message uses up.
    #[inline(always)]
    pub fn packets(&self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.mtu_bits()) + 1
    }

    /// How long a requester waits for an acknowledgement. `None` is for ever.
    pub fn ack_timeout(&self) -> Option<Nanos> {
        (self.timeout != 0).then(|| 4096 << (self.timeout & 31))
    }

    /// These attributes with the changes in `mask`, if every new value is allowed.
    pub fn changed(
        mut self,
        fabric: &Fabric,
        adapter: AdapterId,
        new: &ibv_qp_attr,
        mask: Mask,
    ) -> Result<Self, Refusal> {
        let at_most = |name: &str, value: u8, most: u8| {
            require!(value <= most, EINVAL, "{name} is {value}, above {most}");
            Ok(value)
        };
        for bit in mask {
            match bit {
                Mask::PORT => self.port_number = new.port_num,
                Mask::PKEY_INDEX => self.pkey_index = new.pkey_index,
                Mask::QKEY => self.qkey = new.qkey,
                Mask::AV => self.route = fabric.route(adapter, &new.ah_attr)?,
                Mask::EN_SQD_ASYNC_NOTIFY => self.reports_drained = new.en_sqd_async_notify,
                Mask::TIMEOUT => self.timeout = at_most("timeout", new.timeout, 31)?,
                Mask::RETRY_CNT => self.retry_count = at_most("retry_cnt", new.retry_cnt, 7)?,
                Mask::RNR_RETRY => {
                    self.rnr_retry = at_most("rnr_retry", new.rnr_retry, RETRY_FOR_EVER)?
                }
                Mask::MIN_RNR_TIMER => {
                    self.rnr_timer = at_most("min_rnr_timer", new.min_rnr_timer, 31)?
                }
                Mask::MAX_QP_RD_ATOMIC => {
                    self.max_reads =
                        at_most("max_rd_atomic", new.max_rd_atomic, limits::READS_IN_FLIGHT)?
                }
                Mask::MAX_DEST_RD_ATOMIC => {
                    self.max_incoming_reads = at_most(
                        "max_dest_rd_atomic",
                        new.max_dest_rd_atomic,
                        limits::READS_IN_FLIGHT,
                    )?;
                }
                Mask::ACCESS_FLAGS => self.access = new.qp_access_flags & Access::all().bits(),
                Mask::DEST_QPN => {
                    require!(
                        new.dest_qp_num <= PSN_MASK,
                        EINVAL,
                        "dest_qp_num {:#x} has more than 24 bits",
                        new.dest_qp_num
                    );
                    self.peer = new.dest_qp_num;
                }
                Mask::PATH_MTU => {
                    let mtu = new.path_mtu;
                    require!(
                        (IBV_MTU_256..=IBV_MTU_4096).contains(&mtu),
                        EINVAL,
                        "path_mtu {mtu} is no enum ibv_mtu"
                    );
                    self.mtu = mtu as u8;
                }
                Mask::PATH_MIG_STATE if new.path_mig_state == IBV_MIG_MIGRATED => {}
                Mask::PATH_MIG_STATE | Mask::ALT_PATH | Mask::RATE_LIMIT => {
                    return Err(refusal!(EOPNOTSUPP, "{bit} is not offered"));
                }
                _ => {}
            }
        }
        if mask.intersects(Mask::PORT | Mask::PKEY_INDEX | Mask::AV) {
            let (number, index) = (self.port_number, self.pkey_index);
            let pkey = fabric.port(adapter, number.into())?.pkey(index.into());
            self.pkey =
                pkey.ok_or_else(|| refusal!(EINVAL, "pkey_index {index} is past the table"))?;
            let routed = self.route.port_number;
            require!(
                routed == 0 || routed == number,
                EINVAL,
                "the QP is on port {number}, and its path on port {routed}"
            );
        }
        Ok(self)
    }

    pub fn describe(&self) -> ibv_qp_attr {
        ibv_qp_attr {
            path_mtu: self.mtu.into(),
            qkey: self.qkey,
            dest_qp_num: self.peer,
            qp_access_flags: self.access,
            ah_attr: self.route.attributes(),
            pkey_index: self.pkey_index,
            en_sqd_async_notify: self.reports_drained,
            max_rd_atomic: self.max_reads,
            max_dest_rd_atomic: self.max_incoming_reads,
            min_rnr_timer: self.rnr_timer,
            port_num: self.port_number,
            timeout: self.timeout,
            retry_cnt: self.retry_count,
            rnr_retry: self.rnr_retry,
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_timer_codes_give_the_specified_waits() {
        let micros = |timer| rnr_wait(timer) / 1000;
        assert_eq!(
            [0, 1, 2, 3, 4, 5, 12, 13, 14, 31].map(micros),
            [655_360, 10, 20, 30, 40, 60, 640, 960, 1280, 491_520]
        );
    }

    #[test]
    fn a_message_takes_at_least_one_packet() {
        let attributes = Attributes { mtu: IBV_MTU_1024 as u8, ..Default::default() };
        assert_eq!(
            [0, 1, 1024, 1025, 1 << 31].map(|length| attributes.packets(length)),
            [1, 1, 1, 2, 1 << 21]
        );
    }
}

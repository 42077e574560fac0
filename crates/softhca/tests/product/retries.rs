//! Retry counts and their timing. Only lower bounds are asserted: a busy machine can be late.

use std::thread::sleep;
use std::time::{Duration, Instant};

use softhca_client::*;

use crate::support::*;

/// For `timeout` 12 and `min_rnr_timer` 22.
const ACK_TIMEOUT: Duration = Duration::from_nanos(4096 << 12);
const RNR_WAIT: Duration = Duration::from_micros(20_480);

scenarios! {
    fn finite_rnr_retries_wait_out_the_responders_timer() {
        for retries in [0, 1, 3] {
            let (a, b) = pair_with(Shape::RC, |attributes| attributes.rnr_retry = retries, |attributes| attributes.min_rnr_timer = 22);
            let started = Instant::now();
            a.qp.post(Work::send(&[]));
            let at_once = a.sent.poll();
            assert_eq!(at_once.is_some(), retries == 0);
            let completion = at_once.unwrap_or_else(|| a.sent.wait());
            assert_eq!((completion.status, completion.vendor_err), (IBV_WC_RNR_RETRY_EXC_ERR, 0x03));
            assert!(started.elapsed() >= RNR_WAIT * retries.into());
            assert_eq!(b.qp.state(), IBV_QPS_RTS);
        }
    }

    fn a_receive_posted_in_time_is_found_at_the_next_try() {
        let (a, b) = pair_with(Shape::RC, |attributes| attributes.rnr_retry = 1, |attributes| attributes.min_rnr_timer = 0);
        let started = Instant::now();
        a.qp.post(Work::send(&[]));
        b.receive(0, &[]);
        a.sent.succeed();
        assert!(started.elapsed() >= Duration::from_micros(655_360));
    }

    fn endless_rnr_retries_go_on_while_the_sender_sleeps() {
        let peer = Peer::fork(|line| {
            let a = End::new(Shape::RC, Buffer::private(MIB));
            a.meet(line);
            a.buffer.fill(7);
            a.qp.post(Work::send(&a.entry(0, MIB)));
            line.meet();
            line.meet();
            a.sent.succeed();
        });
        let b = End::new(Shape::RC, Buffer::private(MIB));
        b.meet(&peer.line);
        peer.line.meet();
        sleep(3 * MOMENT);
        b.receive(0, &b.entry(0, MIB));
        assert_eq!(b.received.succeed().byte_len as usize, MIB);
        assert!(b.buffer.is_all(7));
        peer.line.meet();
        peer.join();
    }

    fn retry_exceeded_takes_every_timeout_and_records_its_true_cause() {
        type Spoiler = fn(&mut ibv_qp_attr);
        let cases: [(Spoiler, Spoiler, &str); 5] = [
            (|a| a.sq_psn = 5, |_| {}, "wrong_psn"),
            (|a| a.dest_qp_num = 0x7_0000, |_| {}, "no_such_qp"),
            (|_| {}, |b| b.dest_qp_num = 0x7_0000, "peer_connected_elsewhere"),
            (|a| a.ah_attr.grh.dgid = ibv_gid { raw: std::net::Ipv4Addr::new(127, 0, 0, 9).to_ipv6_mapped().octets() }, |_| {}, "wrong_address"),
            (|a| a.ah_attr.grh.sgid_index = 2, |_| {}, "wrong_address"),
        ];
        for (spoil_first, spoil_second, cause) in cases {
            let (a, b) = pair_with(Shape::RC, |attributes| { (attributes.timeout, attributes.retry_cnt) = (12, 2); spoil_first(attributes) }, spoil_second);
            let started = Instant::now();
            b.receive(0, &[]);
            a.qp.post(Work::send(&[]));
            assert_eq!(verdict(a.sent), (IBV_WC_RETRY_EXC_ERR, 0x02));
            assert!(started.elapsed() >= 3 * ACK_TIMEOUT);
            assert!(cause_of(a.qp)[cause].is_object(), "{cause}");
            assert!(b.received.poll().is_none() && b.qp.state() == IBV_QPS_RTS);
        }
    }

    fn a_peer_that_is_ready_late_is_reached_only_by_a_retry() {
        for (retries, status) in [(0, IBV_WC_RETRY_EXC_ERR), (1, IBV_WC_SUCCESS)] {
            let (a, b) = ends(Shape::RC);
            a.connect_with(b.qp.number(), |attributes| (attributes.timeout, attributes.retry_cnt) = (17, retries));
            let started = Instant::now();
            a.qp.post(Work::write(&[], Remote::default()));
            b.connect(a.qp.number());
            assert_eq!(a.sent.wait().status, status);
            assert!(started.elapsed() >= 32 * ACK_TIMEOUT);
        }
    }

    fn a_timeout_of_zero_waits_for_ever() {
        let (a, b) = ends(Shape::RC);
        a.connect_with(b.qp.number(), |attributes| attributes.timeout = 0);
        a.qp.post(Work::write(&[], Remote::default()));
        b.connect(a.qp.number());
        assert_quiet(a.sent);
        a.qp.try_move_to(IBV_QPS_ERR).unwrap();
        assert_eq!(a.sent.wait().status, IBV_WC_WR_FLUSH_ERR);
    }

    fn a_sleeping_requester_is_woken_by_its_timeout() {
        let (a, b) = pair_with(Shape { has_channel: true, ..Shape::RC }, impatient, |_| {});
        warm_up(&a, &b);
        b.qp.try_move_to(IBV_QPS_ERR).unwrap();
        a.sent.arm(true);
        a.qp.post(Work::write(&a.entry(0, 8), b.region.remote()));
        assert!(a.channel.unwrap().has_event(LONG));
        assert_eq!(a.sent.poll().unwrap().status, IBV_WC_RETRY_EXC_ERR);
        assert_eq!(cause_of(a.qp)["peer_not_receiving"]["state"], "ERR");
    }
}

//! Key, range, access and domain checks: each failure, as both sides see it.

use libc::{EFAULT, EINVAL};
use softhca_client::*;

use crate::support::*;

const LOCAL: u32 = IBV_ACCESS_LOCAL_WRITE;
const ONE_SIDED: [ibv_wr_opcode; 3] =
    [IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_READ];

/// Posts an unsignalled request, and checks that it fails both QPs and changes nothing.
#[track_caller]
fn assert_rejected(
    a: &End,
    b: &End,
    work: Work,
    status: ibv_wc_status,
    event: ibv_event_type,
    responder_reason: &str,
) {
    a.buffer.fill(1);
    b.receive(9, &[]);
    a.qp.try_post_list(&[
        Work { id: 1, flags: 0, compare_or_add: 1, ..work },
        Work { id: 2, ..Work::send(&[]) },
    ])
    .unwrap();
    assert_eq!(
        [next(a.sent), next(a.sent), next(b.received)],
        [(1, status), (2, IBV_WC_WR_FLUSH_ERR), (9, IBV_WC_WR_FLUSH_ERR)]
    );
    assert_eq!(
        (a.qp.state(), b.qp.state(), b.adapter.event()),
        (IBV_QPS_ERR, IBV_QPS_ERR, (event, b.qp.0.addr()))
    );
    assert!(a.buffer.is_all(1) && b.buffer.is_all(0));
    assert!(softhca(&["status"]).contains(&format!(
        "QP {} is in ERR: requester NO_ERROR, responder {responder_reason}:",
        b.qp.number()
    )));
}

fn warm_pair() -> (End, End) {
    let (a, b) = pair(Shape::RC);
    warm_up(&a, &b);
    (a, b)
}

scenarios! {
    fn a_bad_remote_key_is_a_remote_access_error() {
        type Spoiler = fn(&End) -> Remote;
        let cases: [(Spoiler, &str); 8] = [
            (|b| Remote { key: b.region.remote().key + 1, ..b.region.remote() }, "INVALID_R_KEY"),
            (|b| Remote { key: b.region.entry(0, 0).lkey, ..b.region.remote() }, "INVALID_R_KEY"),
            (|b| (b.region.remote(), b.region.destroy()).0, "INVALID_R_KEY"),
            (|b| b.adapter.domain().register(b.buffer).remote(), "DOMAIN_ERROR"),
            (|b| b.domain.try_register(b.buffer, LOCAL).unwrap().remote(), "NO_PERMISSION"),
            (|b| b.domain.register(b.buffer.part(0, 15)).remote().at(8), "RANGE_ERROR"),
            (|b| Remote { address: b.buffer.address as u64 - 8, ..b.region.remote() }, "RANGE_ERROR"),
            (|b| Remote { address: u64::MAX - 7, ..b.region.remote() }, "RANGE_ERROR"),
        ];
        for opcode in ONE_SIDED {
            for (spoil, reason) in cases {
                let (a, b) = warm_pair();
                let reason = format!("{}_{reason}", if opcode == IBV_WR_RDMA_READ { "TX" } else { "RX" });
                assert_rejected(&a, &b, Work::new(opcode, &a.entry(0, 8), spoil(&b)), IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR, &reason);
            }
        }
    }

    fn the_responders_qp_must_allow_the_operation() {
        for opcode in ONE_SIDED {
            let (a, b) = warm_pair();
            b.qp.try_modify((ibv_qp_attr::default(), IBV_QP_ACCESS_FLAGS)).unwrap();
            let entry = a.entry(0, 8);
            assert_rejected(&a, &b, Work::new(opcode, &entry, b.region.remote()), IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR, "UNSUPPORTED_OPCODE");
        }
        let (a, b) = pair_with(Shape::RC, |_| {}, |attributes| attributes.max_dest_rd_atomic = 0);
        warm_up(&a, &b);
        assert_rejected(&a, &b, Work::read(&a.entry(0, 8), b.region.remote()), IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR, "IRRQ_OFLOW");
        let (a, b) = warm_pair();
        assert_rejected(&a, &b, Work::add(&a.entry(0, 8), b.region.remote().at(4), 1), IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR, "UNALIGN_ATOMIC");
    }

    fn path_mtus_must_agree_once_a_message_is_long() {
        let unequal = || pair_with(Shape::RC, |_| {}, |attributes| attributes.path_mtu = IBV_MTU_1024);
        let (a, b) = unequal();
        a.qp.post(Work::write(&a.entry(0, 1024), b.region.remote()));
        a.sent.succeed();
        assert_rejected(&a, &b, Work::write(&a.entry(0, 1025), b.region.remote()), IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR, "OPCODE_ERROR");
        let (a, b) = unequal();
        a.qp.post(Work::read(&a.entry(0, 1025), b.region.remote()));
        assert_eq!(verdict(a.sent), (IBV_WC_BAD_RESP_ERR, 0x0a));
    }

    fn a_bad_local_entry_fails_the_requester_alone() {
        type Spoiler = fn(&End) -> ibv_sge;
        let spoilers: [Spoiler; 4] = [
            |a| ibv_sge { lkey: a.region.remote().key, ..a.region.entry(0, 8) },
            |a| a.adapter.domain().register(a.buffer).entry(0, 8),
            |a| a.region.entry(a.buffer.length - 7, 8),
            |a| (a.region.entry(0, 8), a.region.destroy()).0,
        ];
        let read_only: Spoiler = |a| a.domain.try_register(a.buffer, 0).unwrap().entry(0, 8);
        for (opcode, reason) in [(IBV_WR_SEND, 0x09), (IBV_WR_RDMA_WRITE, 0x09), (IBV_WR_RDMA_READ, 0x08), (IBV_WR_ATOMIC_FETCH_AND_ADD, 0x08)] {
            for spoil in spoilers.into_iter().chain((reason == 0x08).then_some(read_only)) {
                let (a, b) = warm_pair();
                b.receive(0, &b.entry(0, 8));
                a.qp.post(Work::new(opcode, &[spoil(&a)], b.region.remote()));
                assert_eq!((verdict(a.sent), a.qp.state(), b.qp.state()), ((IBV_WC_LOC_PROT_ERR, reason), IBV_QPS_ERR, IBV_QPS_RTS));
            }
        }
    }

    fn a_malformed_request_fails_when_its_turn_comes() {
        let (a, b) = warm_pair();
        a.qp.post(Work::add(&a.entry(0, 4), b.region.remote(), 1));
        assert_eq!(verdict(a.sent), (IBV_WC_LOC_LEN_ERR, 0x11));
        let (a, _) = warm_pair();
        a.qp.post(Work::send(&[a.region.entry(0, 1 << 31), a.region.entry(0, 1)]));
        assert_eq!(verdict(a.sent), (IBV_WC_LOC_LEN_ERR, 0x11));
        let (a, b) = pair_with(Shape::RC, |attributes| attributes.max_rd_atomic = 0, |_| {});
        warm_up(&a, &b);
        a.qp.post(Work::read(&a.entry(0, 8), b.region.remote()));
        assert_eq!(verdict(a.sent), (IBV_WC_LOC_QP_OP_ERR, 0x17));
    }

    fn a_bad_receive_fails_both_sides() {
        for length in [8, 1024] {
            let (a, b) = warm_pair();
            b.receive(0, &b.entry(0, length - 1));
            a.qp.post(Work::send(&a.entry(0, length)));
            assert_eq!([verdict(a.sent), verdict(b.received)], [(IBV_WC_REM_INV_REQ_ERR, 0x04), (IBV_WC_LOC_LEN_ERR, RESPONDER | 0x03)]);
            assert_eq!(cause_of(b.qp)["receive_too_short"]["capacity"], length - 1);
            assert!(!b.adapter.has_event(MOMENT));

            let (a, b) = warm_pair();
            b.receive(0, &[b.domain.try_register(b.buffer, 0).unwrap().entry(0, length)]);
            a.qp.post(Work::send(&a.entry(0, length)));
            assert_eq!([verdict(a.sent), verdict(b.received)], [(IBV_WC_REM_OP_ERR, 0x06), (IBV_WC_LOC_PROT_ERR, RESPONDER | 0x12)]);
        }
    }

    fn a_refused_write_with_immediate_fails_its_receive() {
        let (a, b) = warm_pair();
        b.receive(0, &[]);
        a.qp.post(Work::new(IBV_WR_RDMA_WRITE_WITH_IMM, &a.entry(0, 8), Remote::default()));
        assert_eq!([verdict(a.sent), verdict(b.received)], [(IBV_WC_REM_ACCESS_ERR, 0x05), (IBV_WC_LOC_ACCESS_ERR, RESPONDER | 0x06)]);
    }

    fn uc_drops_what_rc_would_reject() {
        let (a, b) = pair(Shape::UC);
        a.qp.post(Work::send(&a.entry(0, 8)));
        b.receive(5, &b.entry(0, 8));
        a.qp.post(Work::write(&a.entry(0, 8), Remote::default()));
        a.qp.post(Work::send(&a.entry(0, 9)));
        a.qp.post(Work::send(&a.entry(0, 7)));
        (0..4).for_each(|_| _ = a.sent.succeed());
        let completion = b.received.succeed();
        assert_eq!((completion.wr_id, completion.byte_len, b.qp.state()), (5, 7, IBV_QPS_RTS));
    }

    fn a_region_is_named_by_its_iova() {
        let (a, b) = warm_pair();
        let (iova, part) = (0x7000_0010, b.buffer.part(16, 64));
        assert_eq!(b.domain.try_register_at(part, iova + 1, ALL_ACCESS), Err(EINVAL));
        let region = b.domain.try_register_at(part, iova, ALL_ACCESS).unwrap();
        a.buffer.fill(3);
        b.receive(0, &[ibv_sge { addr: iova + 8, ..region.entry(0, 8) }]);
        a.qp.post(Work::write(&a.entry(0, 8), Remote { address: iova, ..region.remote() }));
        a.qp.post(Work::send(&a.entry(0, 8)));
        b.received.succeed();
        assert!(part.part(0, 16).is_all(3) && part.part(16, 48).is_all(0));
        a.qp.post(Work::write(&a.entry(0, 8), region.remote()));
        assert_eq!([(); 3].map(|()| a.sent.wait().status), [0, 0, IBV_WC_REM_ACCESS_ERR]);
    }

    fn only_memory_that_hardware_could_pin_can_be_registered() {
        static CONSTANT: [u8; 64] = [1; 64];
        let (domain, buffer) = (Adapter::open().domain(), Buffer::private(3 * PAGE));
        let constant = Buffer::at(CONSTANT.as_ptr().cast_mut(), 64);
        assert_eq!(domain.try_register(buffer, IBV_ACCESS_REMOTE_WRITE), Err(EINVAL));
        assert_eq!(domain.try_register(buffer.part(0, 0), LOCAL), Err(EINVAL));
        assert_eq!(domain.try_register(constant, LOCAL), Err(EFAULT));
        assert!(domain.try_register(constant, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING).is_ok());
        c_call!(munmap(buffer.part(PAGE, PAGE).pointer(), PAGE));
        assert_eq!(domain.try_register(buffer, LOCAL), Err(EFAULT));
        let file = tempfile::tempfile().unwrap();
        let mapped = Buffer::of_file(&file, 2 * PAGE);
        file.set_len(PAGE as u64).unwrap();
        assert_eq!(domain.try_register(mapped, LOCAL), Err(EFAULT));
    }
}

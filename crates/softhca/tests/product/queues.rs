//! Queue depths, overruns, lists, inline data and shared receive queues.

use libc::{EINVAL, ENOMEM};
use softhca_client::*;

use crate::support::*;

scenarios! {
    fn unsignalled_sends_fill_the_queue_for_good() {
        let (a, b) = pair(Shape::RC.deep(16));
        let entry = a.entry(0, 8);
        let write = Work { flags: 0, ..Work::write(&entry, b.region.remote()) };
        assert_eq!(a.qp.try_post_list(&[write; 17]), Err((16, ENOMEM)));
        assert_quiet(a.sent);
        assert_eq!((a.qp.try_post(write), a.qp.state()), (Err(ENOMEM), IBV_QPS_RTS));
    }

    fn a_slot_is_free_only_once_its_completion_is_polled() {
        let (a, b) = pair(Shape::RC.deep(4));
        (0..4).for_each(|id| b.receive(id, &[]));
        (0..4).for_each(|id| a.qp.post(Work { id, flags: if id == 2 { IBV_SEND_SIGNALED } else { 0 }, ..Work::send(&[]) }));
        assert_eq!((a.qp.try_post(Work::send(&[])), b.qp.try_receive(4, &[])), (Err(ENOMEM), Err(ENOMEM)));
        assert_eq!((a.sent.succeed().wr_id, b.received.succeed().wr_id), (2, 0));
        assert_eq!(a.qp.try_post_list(&[Work::send(&[]); 4]), Err((3, ENOMEM)));
        assert_eq!((b.qp.try_receive(4, &[]), b.qp.try_receive(5, &[])), (Ok(()), Err(ENOMEM)));
    }

    fn a_list_is_posted_up_to_its_bad_request_and_a_batch_not_at_all() {
        let (a, b) = pair(Shape::UC);
        let (entry, too_many) = (a.entry(0, 8), [a.region.entry(0, 1); 31]);
        let write = Work::write(&entry, b.region.remote());
        assert_eq!(a.qp.try_build(&[write, Work::write(&too_many, write.remote)], true), Err(ENOMEM));
        assert_eq!(a.qp.try_build(&[write, write], false), Ok(()));
        assert_quiet(a.sent);
        assert_eq!(a.qp.try_post_list(&[Work { id: 7, ..write }, Work::read(&entry, write.remote), write]), Err((1, EINVAL)));
        assert_eq!(a.sent.succeed().wr_id, 7);
        assert_quiet(a.sent);
        assert_eq!(b.qp.try_receive(0, &too_many), Err(EINVAL));
    }

    fn inline_data_needs_no_key_and_is_taken_at_once() {
        let (a, b) = pair(Shape::RC);
        let unregistered = Buffer::heap(257);
        let inline = |length| [ibv_sge { addr: unregistered.address as u64, length, lkey: 0 }];
        let flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
        assert_eq!(a.qp.try_post(Work { flags, ..Work::send(&inline(257)) }), Err(ENOMEM));
        unregistered.fill(5);
        a.qp.post(Work { flags, ..Work::send(&inline(256)) });
        unregistered.fill(6);
        b.receive(0, &b.entry(0, 256));
        a.sent.succeed();
        b.received.succeed();
        assert!(b.buffer.part(0, 256).is_all(5));
    }

    fn a_full_cq_is_fine_and_one_more_overruns_it() {
        let (a, b) = pair_with(Shape { cq_depth: 4, ..Shape::RC }, impatient, |_| {});
        warm_up(&a, &b);
        (0..5).for_each(|id| b.receive(id, &b.entry(0, 8)));
        (0..4).for_each(|_| a.qp.post(Work { flags: 0, ..Work::send(&a.entry(0, 8)) }));
        assert!(!b.adapter.has_event(MOMENT));
        a.qp.post(Work::send(&a.entry(0, 8)));
        assert_eq!(a.sent.wait().status, IBV_WC_RETRY_EXC_ERR);
        let mut events = [b.adapter.event(), b.adapter.event()];
        events.sort();
        assert_eq!(events, [(IBV_EVENT_CQ_ERR, b.received.0.addr()), (IBV_EVENT_QP_FATAL, b.qp.0.addr())]);
        assert_eq!((b.qp.state(), &cause_of(b.qp)["cq_overrun"]["depth"]), (IBV_QPS_ERR, &4.into()));
    }

    fn send_completions_overrun_their_cq_too() {
        let (a, b) = pair(Shape { cq_depth: 4, ..Shape::RC });
        (0..5).for_each(|_| a.qp.post(Work::write(&a.entry(0, 8), b.region.remote())));
        assert_eq!(a.qp.state(), IBV_QPS_ERR);
        assert!([a.adapter.event(), a.adapter.event()].contains(&(IBV_EVENT_CQ_ERR, a.sent.0.addr())));
    }

    fn a_destroyed_qps_completions_leave_its_cq() {
        let (a, b) = pair(Shape { cq_depth: 4, ..Shape::RC });
        a.qp.post(Work { id: 1, ..Work::write(&[], b.region.remote()) });
        for round in 0..40 {
            let other = a.sibling();
            other.connect(other.qp.number());
            (0..2).for_each(|_| other.qp.post(Work::write(&[], b.region.remote())));
            (round == 20).then(|| a.qp.post(Work { id: 2, ..Work::write(&[], b.region.remote()) }));
            other.qp.destroy();
        }
        assert_eq!([a.sent.succeed().wr_id, a.sent.succeed().wr_id], [1, 2]);
        assert_quiet(a.sent);
        assert!(!a.adapter.has_event(MOMENT));
    }

    fn zero_length_operations_check_no_key() {
        let (a, b) = pair(Shape::RC);
        let nowhere = [ibv_sge { addr: 0, length: 0, lkey: 0 }];
        for opcode in [IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM] {
            for entries in [&nowhere[..], &[]] {
                let takes_receive = [IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM].contains(&opcode);
                takes_receive.then(|| b.receive(0, &nowhere));
                a.qp.post(Work::new(opcode, entries, Remote::default()));
                a.sent.succeed();
                assert_eq!(if takes_receive { b.received.succeed().byte_len } else { 0 }, 0);
            }
        }
    }

    fn a_fenced_write_sends_what_the_read_before_it_fetched() {
        let (a, b) = pair(Shape::RC);
        b.buffer.set(0, &pattern(1, 5000));
        let (entry, remote) = (a.entry(0, 5000), b.region.remote());
        let fenced = Work { flags: IBV_SEND_FENCE | IBV_SEND_SIGNALED, ..Work::write(&entry, remote.at(8192)) };
        a.qp.try_post_list(&[Work { flags: 0, ..Work::read(&entry, remote) }, fenced]).unwrap();
        assert_eq!(a.sent.succeed().opcode, IBV_WC_RDMA_WRITE);
        assert_eq!(b.buffer.part(8192, 5000).bytes(), pattern(1, 5000));
    }

    fn an_srq_serves_several_qps_and_warns_once_below_its_limit() {
        let (a, b) = pair(Shape { has_srq: true, ..Shape::RC.deep(8) });
        let (srq, c, d) = (b.srq.unwrap(), a.sibling(), b.sibling());
        c.connect(d.qp.number());
        d.connect(c.qp.number());
        (0..8).for_each(|id| b.receive(id, &b.entry(0, 8)));
        assert_eq!((srq.try_receive(8, &[]), b.qp.try_receive(8, &[]), srq.try_arm(9)), (Err(ENOMEM), Err(EINVAL), Err(EINVAL)));
        srq.try_arm(4).unwrap();
        for id in 0..8 {
            let (sender, receiver) = [(&a, &b), (&c, &d)][id as usize % 2];
            sender.qp.post(Work::send(&a.entry(0, 8)));
            let completion = b.received.succeed();
            assert_eq!((completion.wr_id, completion.qp_num), (id, receiver.qp.number()));
            if id == 4 {
                assert_eq!(b.adapter.event(), (IBV_EVENT_SRQ_LIMIT_REACHED, srq.0.addr()));
            }
            assert_eq!((b.adapter.has_event(MOMENT), srq.limit()), (false, if id < 4 { 4 } else { 0 }));
        }
    }

    fn a_failed_qp_leaves_its_srq_alone_and_says_so() {
        let (_a, b) = pair(Shape { has_srq: true, ..Shape::RC });
        b.receive(1, &[]);
        b.qp.try_move_to(IBV_QPS_ERR).unwrap();
        assert_eq!(b.adapter.event(), (IBV_EVENT_QP_LAST_WQE_REACHED, b.qp.0.addr()));
        assert_quiet(b.received);
        let other = b.sibling();
        other.connect(other.qp.number());
        other.qp.post(Work::send(&[]));
        assert_eq!(b.received.succeed().wr_id, 1);
    }

    fn threads_share_one_qp_and_its_cqs() {
        const EACH: u64 = 20_000;
        let (a, b) = pair(Shape { cq_depth: 64, ..Shape::RC.deep(64) });
        (0..64).for_each(|slot| b.receive(slot, &b.entry(slot as usize * 8, 8)));
        let total = std::sync::atomic::AtomicU64::new(0);
        let seen = std::sync::Mutex::new(Vec::new());
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let (total, seen) = (&total, &seen);
                scope.spawn(move || {
                    let mut immediates = (thread * EACH..(thread + 1) * EACH).peekable();
                    while total.load(std::sync::atomic::Ordering::SeqCst) < 4 * EACH {
                        let entry = a.entry(0, 8);
                        let send = |immediate: &u64| Work { immediate: *immediate as u32, ..Work::new(IBV_WR_SEND_WITH_IMM, &entry, Remote::default()) };
                        immediates.next_if(|immediate| if thread % 2 == 0 { a.qp.try_post(send(immediate)) } else { a.qp.try_build(&[send(immediate)], true) }.is_ok());
                        assert!(a.sent.poll().is_none_or(|completion| completion.status == IBV_WC_SUCCESS));
                        if let Some(completion) = b.received.poll() {
                            seen.lock().unwrap().push(completion.immediate());
                            b.receive(completion.wr_id, &b.entry(completion.wr_id as usize * 8, 8));
                            total.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
                        }
                    }
                });
            }
        });
        let mut seen = seen.into_inner().unwrap();
        seen.sort();
        assert!(seen.into_iter().eq(0..4 * EACH as u32));
    }

    fn a_cq_as_deep_as_its_queue_never_overruns() {
        const WRITES: usize = 300_000;
        let (a, b) = pair(Shape { cq_depth: 2, ..Shape::RC.deep(2) });
        std::thread::scope(|scope| {
            scope.spawn(|| (0..WRITES).for_each(|_| _ = a.sent.succeed()));
            for _ in 0..WRITES {
                while a.qp.try_post(Work::write(&[], b.region.remote())) == Err(ENOMEM) && !a.adapter.has_event(std::time::Duration::ZERO) {}
            }
        });
    }

    fn completions_hold_what_connectx_fills_in_and_no_more() {
        let fields = |wc: ibv_wc| (wc.opcode, wc.byte_len, wc.wc_flags, wc.src_qp);
        let (a, b) = pair(Shape::RC);
        for _ in 0..2 {
            b.receive(0, &b.entry(0, 8));
            a.qp.post(Work::new(IBV_WR_SEND_WITH_IMM, &a.entry(0, 8), Remote::default()));
            assert_eq!(fields(a.sent.succeed()), (IBV_WC_SEND, 0, IBV_WC_WITH_IMM, 0));
            assert_eq!(fields(b.received.succeed()), (IBV_WC_RECV, 8, IBV_WC_WITH_IMM, a.qp.number()));
            a.qp.post(Work::read(&a.entry(0, 8), b.region.remote()));
            assert_eq!(fields(a.sent.succeed()), (IBV_WC_RDMA_READ, 8, 0, 0));
        }
        b.receive(0, &b.entry(0, 8));
        a.qp.post(Work::read(&a.entry(0, 8), Remote::default()));
        assert_eq!([a.sent.wait(), b.received.wait()].map(fields), [(0, 0, 0, 0); 2]);
    }

    fn a_send_queue_cannot_have_every_limit_at_once() {
        let end = End::new(Shape::RC, Buffer::private(PAGE));
        let create = |max_send_wr, max_send_sge, max_inline_data| {
            let capacity = ibv_qp_cap { max_send_wr, max_send_sge, max_inline_data, ..end.shape.capacity };
            end.domain.try_qp(IBV_QPT_RC, [end.sent; 2], None, capacity).map(Qp::destroy)
        };
        assert_eq!([create(32_768, 1, 12), create(16_384, 5, 0), create(3640, 30, 0)], [Ok(()); 3]);
        assert_eq!([create(32_768, 1, 13), create(16_384, 6, 0), create(3641, 30, 0)], [Err(EINVAL); 3]);
    }
}

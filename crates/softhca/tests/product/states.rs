//! The QP state machine, and the order in which objects may be destroyed.

use libc::{EBUSY, EINVAL, EOPNOTSUPP};
use softhca_client::*;

use crate::support::*;

scenarios! {
    fn each_move_needs_exactly_its_attributes() {
        for shape in [Shape::RC, Shape::UC, Shape::UD] {
            let (end, _) = ends(shape);
            let connection = Connection::new(end.adapter, shape.transport, 77);
            for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
                let (attributes, mask) = connection.step(state);
                for bit in (1..21).map(|bit| 1 << bit).filter(|bit| mask & bit != 0) {
                    assert_eq!(end.qp.try_modify((attributes, mask & !bit)), Err(EINVAL), "{state} without {bit:#x}");
                }
                let surplus = if state == IBV_QPS_RTS { IBV_QP_RQ_PSN } else { IBV_QP_SQ_PSN };
                for bit in [surplus, IBV_QP_CAP] {
                    assert_eq!(end.qp.try_modify((attributes, mask | bit)), Err(EINVAL), "{state} with {bit:#x}");
                }
                assert_eq!(end.qp.state(), state - 1);
                end.qp.try_modify((attributes, mask)).unwrap();
            }
        }
    }

    fn states_cannot_be_skipped() {
        let (end, _) = ends(Shape::RC);
        let connection = Connection::new(end.adapter, IBV_QPT_RC, 77);
        assert_eq!(end.qp.try_modify(connection.step(IBV_QPS_RTR)), Err(EINVAL));
        assert_eq!(end.qp.try_move_to(IBV_QPS_ERR), Err(EINVAL));
        assert_eq!(end.qp.try_move_to(99), Err(EINVAL));
        end.qp.try_modify(connection.step(IBV_QPS_INIT)).unwrap();
        assert_eq!(end.qp.try_modify(connection.step(IBV_QPS_RTS)), Err(EINVAL));
        end.qp.try_move_to(IBV_QPS_ERR).unwrap();
        assert_eq!(end.qp.try_modify(connection.step(IBV_QPS_INIT)), Err(EINVAL));
        end.qp.try_move_to(IBV_QPS_RESET).unwrap();
        connection.make(end.qp);
    }

    fn a_bad_value_is_refused_and_changes_nothing() {
        let (end, _) = ends(Shape::RC);
        let connection = Connection::new(end.adapter, IBV_QPT_RC, 77);
        end.qp.try_modify(connection.step(IBV_QPS_INIT)).unwrap();
        let spoilers: [fn(&mut ibv_qp_attr); 7] = [
            |attributes| attributes.ah_attr.is_global = 0,
            |attributes| attributes.ah_attr.port_num = 2,
            |attributes| attributes.ah_attr.grh.sgid_index = 1,
            |attributes| attributes.path_mtu = 4096,
            |attributes| attributes.dest_qp_num = 1 << 24,
            |attributes| attributes.max_dest_rd_atomic = 17,
            |attributes| attributes.min_rnr_timer = 32,
        ];
        for spoil in spoilers {
            let (mut attributes, mask) = connection.step(IBV_QPS_RTR);
            spoil(&mut attributes);
            assert_eq!(end.qp.try_modify((attributes, mask)), Err(EINVAL));
            let now = end.qp.query();
            assert_eq!((now.qp_state, now.dest_qp_num, now.rq_psn), (IBV_QPS_INIT, 0, 0));
        }
        let (attributes, mask) = connection.step(IBV_QPS_RTR);
        assert_eq!(end.qp.try_modify((attributes, mask | IBV_QP_ALT_PATH)), Err(EOPNOTSUPP));
    }

    fn work_can_be_posted_only_in_the_right_states() {
        let (end, _) = ends(Shape::RC);
        let connection = Connection::new(end.adapter, IBV_QPT_RC, 77);
        assert_eq!(end.qp.try_receive(0, &[]), Err(EINVAL));
        for state in [IBV_QPS_INIT, IBV_QPS_RTR] {
            end.qp.try_modify(connection.step(state)).unwrap();
            assert_eq!(end.qp.try_receive(0, &[]), Ok(()));
            assert_eq!(end.qp.try_post(Work::send(&[])), Err(EINVAL));
            assert_eq!(end.qp.try_build(&[Work::send(&[])], true), Err(EINVAL));
        }
    }

    fn the_error_state_flushes_everything_in_order() {
        let (a, _b) = pair(Shape::RC);
        for id in 0..6 {
            if id == 3 {
                a.qp.try_move_to(IBV_QPS_ERR).unwrap();
            }
            a.qp.post(Work { id, flags: 0, ..Work::send(&[]) });
            a.receive(10 + id, &[]);
        }
        for id in 0..6 {
            assert_eq!((next(a.sent), next(a.received)), ((id, IBV_WC_WR_FLUSH_ERR), (10 + id, IBV_WC_WR_FLUSH_ERR)));
        }
        assert_quiet(a.sent);
        assert_quiet(a.received);
    }

    fn reset_discards_work_and_completions_and_the_qp_works_again() {
        let (a, b) = pair(Shape::RC);
        for _ in 0..200 {
            warm_up(&a, &b);
            b.receive(1, &b.entry(0, 8));
            a.receive(2, &[]);
            (0..2).for_each(|_| a.qp.post(Work::send(&a.entry(0, 8))));
            for (end, peer) in [(&a, &b), (&b, &a)] {
                end.qp.try_move_to(IBV_QPS_RESET).unwrap();
                assert!(end.sent.poll().is_none() && end.received.poll().is_none());
                end.connect(peer.qp.number());
            }
        }
    }

    fn sq_drain_holds_new_sends_until_rts() {
        let (a, b) = pair(Shape::RC);
        warm_up(&a, &b);
        let drain = ibv_qp_attr { qp_state: IBV_QPS_SQD, en_sqd_async_notify: 1, ..Default::default() };
        a.qp.try_modify((drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY)).unwrap();
        assert_eq!(a.adapter.event(), (IBV_EVENT_SQ_DRAINED, a.qp.0.addr()));
        a.qp.post(Work::write(&a.entry(0, 8), b.region.remote()));
        assert_quiet(a.sent);
        a.qp.try_move_to(IBV_QPS_RTS).unwrap();
        a.sent.succeed();
    }

    fn an_object_in_use_cannot_be_destroyed() {
        let (end, _) = ends(Shape { has_srq: true, has_channel: true, ..Shape::UD });
        let (srq, channel, ah) = (end.srq.unwrap(), end.channel.unwrap(), end.domain.try_ah(end.adapter.route(0)).unwrap());
        assert_eq!([end.sent.try_destroy(), end.received.try_destroy(), srq.try_destroy(), channel.try_destroy()], [Err(EBUSY); 4]);
        let in_domain: [&dyn Fn(); 4] = [&|| end.qp.destroy(), &|| srq.destroy(), &|| end.region.destroy(), &|| ah.destroy()];
        for destroy in in_domain {
            assert_eq!(end.domain.try_destroy(), Err(EBUSY));
            destroy();
        }
        end.domain.destroy();
        end.sent.destroy();
        assert_eq!(channel.try_destroy(), Err(EBUSY));
        end.received.destroy();
        channel.destroy();
    }

    fn closing_the_adapter_destroys_what_is_left_in_it() {
        let (a, b) = pair_with(Shape::RC, impatient, |_| {});
        let remote = b.region.remote();
        warm_up(&a, &b);
        b.adapter.destroy();
        a.buffer.fill(1);
        a.qp.post(Work::write(&a.entry(0, 8), remote));
        assert_eq!(a.sent.wait().status, IBV_WC_RETRY_EXC_ERR);
        assert!(b.buffer.is_all(0));
        let process = &status()["processes"][0];
        assert_eq!([&process["qps"], &process["cqs"], &process["regions"]], [1, 2, 1]);
    }

    fn objects_of_two_contexts_do_not_mix() {
        let (a, b) = ends(Shape::RC);
        assert_eq!(a.domain.try_qp(IBV_QPT_RC, [a.sent, b.received], None, a.shape.capacity), Err(EINVAL));
    }

    fn sends_held_in_sq_drain_are_flushed_when_the_peer_fails_the_qp() {
        let (a, b) = pair(Shape::RC);
        a.qp.try_move_to(IBV_QPS_SQD).unwrap();
        a.qp.post(Work { id: 7, ..Work::send(&[]) });
        b.qp.post(Work::write(&b.entry(0, 8), Remote::default()));
        assert_eq!(next(a.sent), (7, IBV_WC_WR_FLUSH_ERR));
    }

    fn no_number_of_modifications_goes_unnoticed() {
        for count in [1, 256, 65_536] {
            let (a, b) = pair(Shape::RC);
            warm_up(&a, &b);
            let no_access = ibv_qp_attr { qp_state: IBV_QPS_RTS, ..Default::default() };
            (0..count).for_each(|_| b.qp.try_modify((no_access, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS)).unwrap());
            a.qp.post(Work::write(&a.entry(0, 8), b.region.remote()));
            assert_eq!(a.sent.wait().status, IBV_WC_REM_INV_REQ_ERR);
        }
    }
}

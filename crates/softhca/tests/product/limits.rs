//! How much fits, and what happens past that.

use libc::{EINVAL, EMFILE, ENOMEM};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use softhca_client::*;

use crate::deaths::daemons_holdings;
use crate::support::*;

fn limit(resource: Resource, current: Option<u64>) {
    setrlimit(
        resource,
        Rlimit { current: current.or(getrlimit(resource).maximum), ..getrlimit(resource) },
    )
    .unwrap();
}

/// Makes objects until that fails, and returns them with the errno.
fn exhaust<T>(most: usize, mut make: impl FnMut() -> Tried<T>) -> (Vec<T>, i32) {
    let mut made = Vec::with_capacity(most + 1);
    loop {
        match make() {
            Ok(object) => made.push(object),
            Err(errno) => return (made, errno),
        }
        assert!(made.len() <= most);
    }
}

scenarios! {
    fn every_advertised_qp_can_exist_and_idle_ones_cost_little() {
        let (end, _) = ends(Shape::RC.deep(256));
        let (most, (_, before)) = (end.adapter.limits().max_qp as usize, daemons_holdings());
        assert!(most >= 65_536);
        let (qps, errno) = exhaust(most, || end.domain.try_qp(IBV_QPT_RC, [end.sent, end.received], None, end.shape.capacity));
        assert_eq!((qps.len() + 2, errno), (most, ENOMEM));
        qps.iter().for_each(|qp| End { qp: *qp, ..end }.connect(qp.number()));
        assert!(daemons_holdings().1 - before < most as u64, "an idle QP takes a kibibyte or more");
        for qp in qps.iter().step_by(97) {
            warm_up(&End { qp: *qp, ..end }, &End { qp: *qp, ..end });
        }
        qps[0].destroy();
        end.sibling();
    }

    fn every_advertised_region_can_exist() {
        let (a, b) = pair(Shape::RC);
        let most = a.adapter.limits().max_mr as usize;
        assert!(most >= 262_144);
        let mut offsets = (0..b.buffer.length).step_by(8).cycle();
        let (regions, errno) = exhaust(most, || b.domain.try_register(b.buffer.part(offsets.next().unwrap(), 8), ALL_ACCESS));
        assert_eq!((regions.len() + 2, errno), (most, ENOMEM));
        for region in regions.iter().step_by(101) {
            a.qp.post(Work::add(&a.entry(0, 8), region.remote(), 1));
            a.sent.succeed();
        }
        regions.into_iter().for_each(Region::destroy);
    }

    fn a_region_of_sixteen_gibibytes_works_end_to_end() {
        const LENGTH: usize = 16 << 30;
        let peer = Peer::fork(|line| {
            let b = End::new(Shape::RC, Buffer::private(LENGTH));
            b.meet(line);
            line.meet();
            assert_eq!([0, 5 << 30, LENGTH - 8].map(|offset| b.buffer.word(offset)), [1; 3]);
        });
        let a = End::new(Shape::RC, Buffer::private(PAGE));
        let remote = a.meet(&peer.line).remote;
        for offset in [0, 5 << 30, LENGTH - 8] {
            a.qp.post(Work::add(&a.entry(0, 8), remote.at(offset), 1));
            a.sent.succeed();
        }
        peer.line.meet();
        peer.join();
    }

    fn a_thousand_and_twenty_four_processes_talk_to_one() {
        limit(Resource::Nofile, None);
        let hub = End::new(Shape::RC, Buffer::private(PAGE));
        let spoke = |line: &Line| {
            let end = End::new(Shape { has_channel: true, ..Shape::RC }, Buffer::private(PAGE));
            end.received.arm(false);
            end.meet(line);
            end.receive(0, &end.entry(0, 100));
            end.channel.unwrap().try_event().unwrap();
            assert!(end.received.succeed().byte_len == 100 && end.buffer.part(0, 100).is_all(8));
        };
        let spokes: Vec<(Peer, End)> = (0..1024).map(|_| (Peer::fork(spoke), hub.sibling())).inspect(|(peer, end)| _ = end.meet(&peer.line)).collect();
        assert_eq!(status()["processes"].as_array().unwrap().len(), 1025);
        hub.buffer.fill(8);
        for (peer, end) in spokes {
            end.qp.post(Work::send(&hub.entry(0, 100)));
            hub.sent.succeed();
            peer.join();
        }
    }

    fn sizes_past_the_advertised_ones_are_invalid() {
        let (end, _) = ends(Shape::RC);
        let limits = end.adapter.limits();
        let qp = |capacity| end.domain.try_qp(IBV_QPT_RC, [end.sent, end.received], None, capacity).map(Qp::destroy);
        let (depth, sges) = (limits.max_qp_wr as u32, limits.max_sge as u32);
        let most = ibv_qp_cap { max_send_wr: 1, max_recv_wr: depth, max_send_sge: sges, max_recv_sge: sges, max_inline_data: 828 };
        assert_eq!(qp(most), Ok(()));
        let excesses = [
            ibv_qp_cap { max_send_wr: depth + 1, max_send_sge: 1, max_inline_data: 0, ..most },
            ibv_qp_cap { max_recv_wr: depth + 1, ..most },
            ibv_qp_cap { max_send_sge: sges + 1, ..most },
            ibv_qp_cap { max_recv_sge: sges + 1, ..most },
            ibv_qp_cap { max_inline_data: 829, ..most },
        ];
        assert_eq!(excesses.map(qp), [Err(EINVAL); 5]);
        let (cqe, srq_depth) = (limits.max_cqe as u32, limits.max_srq_wr as u32);
        assert_eq!([0, cqe, cqe + 1].map(|depth| end.adapter.try_cq(depth, None).err()), [Some(EINVAL), None, Some(EINVAL)]);
        assert_eq!([0, srq_depth, srq_depth + 1].map(|depth| end.domain.try_srq(depth, 1).err()), [Some(EINVAL), None, Some(EINVAL)]);
    }

    fn with_no_descriptors_calls_fail_and_traffic_goes_on() in EVERY_WAY {
        let peer = Peer::fork(|line| {
            let b = End::new(Shape { has_channel: true, ..Shape::RC }, memory(PAGE));
            b.received.arm(false);
            b.meet(line);
            b.receive(0, &b.entry(0, 100));
            b.channel.unwrap().try_event().unwrap();
            b.received.succeed();
            line.meet();
        });
        let a = End::new(Shape::RC, Buffer::private(PAGE));
        a.meet(&peer.line);
        limit(Resource::Nofile, Some(40));
        assert_eq!(exhaust(40, || a.adapter.try_channel()).1, EMFILE);
        let (_files, _) = exhaust(40, || std::fs::File::open("/dev/null").map_err(|_| EMFILE));
        assert_eq!(Adapter::try_open(), Err(EMFILE));
        a.qp.post(Work::send(&a.entry(0, 100)));
        a.sent.succeed();
        peer.line.meet();
        peer.join();
    }

    fn with_no_memory_calls_fail_and_traffic_goes_on() {
        let (a, b) = pair(Shape::RC.deep(1));
        let mut blocks = Vec::with_capacity(1 << 20);
        let pages: u64 = std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
        limit(Resource::As, Some(pages * PAGE as u64 + 8 * MIB as u64));
        let deepest = a.adapter.try_cq(a.adapter.limits().max_cqe as u32, None);
        for size in [4096, 256, 16] {
            blocks.extend(std::iter::repeat_with(|| c_call!(malloc(size))).take_while(|block| !block.is_null()));
        }
        let refused = [deepest.err(), a.adapter.try_cq(1, None).err(), a.domain.try_register(a.buffer, 0).err()];
        warm_up(&a, &b);
        let overfull = [a.qp.try_post(Work::send(&[])), a.qp.try_post(Work::send(&[]))];
        b.adapter.destroy();
        limit(Resource::As, None);
        assert_eq!((refused, overfull), ([Some(ENOMEM); 3], [Ok(()), Err(ENOMEM)]));
    }

    fn threads_that_poll_as_they_end_use_up_nothing() {
        extern "C" fn poll(cq: *mut libc::c_void) {
            assert!(Cq(cq.cast()).poll().is_none());
        }
        let (end, mut key) = (End::new(Shape::RC, Buffer::private(PAGE)), 0);
        c_call!(pthread_key_create(&mut key, Some(poll)));
        for _ in 0..17_000 {
            let cq = end.sent;
            let set_key = move || (cq.poll().is_none(), c_call!(pthread_setspecific(key, { cq }.0.cast())));
            assert_eq!(std::thread::spawn(set_key).join().unwrap(), (true, 0));
        }
    }
}

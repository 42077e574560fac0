//! Completion channels and asynchronous events.

use std::time::Duration;

use rustix::event::epoll;
use softhca_client::*;

use crate::support::*;

const WITH_CHANNEL: Shape = Shape { has_channel: true, ..Shape::RC };

fn deliver(a: &End, b: &End, flags: u32) {
    b.receive(0, &b.entry(0, 8));
    a.qp.post(Work { flags, ..Work::send(&a.entry(0, 8)) });
}

scenarios! {
    fn arming_asks_for_one_event_on_the_next_completion() {
        let (a, b) = pair(WITH_CHANNEL);
        let channel = b.channel.unwrap();
        deliver(&a, &b, 0);
        b.received.arm(false);
        assert!(!channel.has_event(MOMENT));
        deliver(&a, &b, 0);
        deliver(&a, &b, 0);
        assert_eq!(channel.try_event(), Ok(b.received));
        assert!(!channel.has_event(MOMENT));
    }

    fn a_solicited_event_needs_the_flag_or_an_error() {
        let (a, b) = pair(WITH_CHANNEL);
        let channel = b.channel.unwrap();
        b.received.arm(true);
        deliver(&a, &b, 0);
        assert!(!channel.has_event(MOMENT));
        deliver(&a, &b, IBV_SEND_SOLICITED);
        assert_eq!(channel.try_event(), Ok(b.received));
        b.received.arm(true);
        b.receive(0, &[]);
        b.qp.try_move_to(IBV_QPS_ERR).unwrap();
        assert_eq!(channel.try_event(), Ok(b.received));
    }

    fn the_descriptor_works_in_epoll_and_without_blocking() {
        const MESSAGES: u64 = 5000;
        let peer = Peer::fork(|line| {
            let a = End::new(Shape::RC, Buffer::private(PAGE));
            a.meet(line);
            for _ in 0..MESSAGES {
                a.qp.post(Work::send(&a.entry(0, 100)));
                a.sent.succeed();
            }
        });
        let b = End::new(WITH_CHANNEL, Buffer::private(PAGE));
        let (channel, watcher) = (b.channel.unwrap(), epoll::create(epoll::CreateFlags::empty()).unwrap());
        rustix::io::ioctl_fionbio(channel.descriptor(), true).unwrap();
        assert_eq!(channel.try_event(), Err(libc::EAGAIN));
        epoll::add(&watcher, channel.descriptor(), epoll::EventData::new_u64(0), epoll::EventFlags::IN | epoll::EventFlags::ET).unwrap();
        b.received.arm(false);
        b.meet(&peer.line);
        (0..4).for_each(|_| b.receive(0, &b.entry(0, 100)));
        let mut count = 0;
        while count < MESSAGES {
            let mut ready = Vec::with_capacity(1);
            assert_eq!(epoll::wait(&watcher, rustix::buffer::spare_capacity(&mut ready), Some(&LONG.try_into().unwrap())), Ok(1));
            channel.try_event().unwrap().arm(false);
            while b.received.poll().is_some() {
                b.receive(0, &b.entry(0, 100));
                count += 1;
            }
        }
        peer.join();
    }

    fn a_destroy_waits_for_fetched_events_and_withdraws_the_rest() {
        let (a, b) = pair(WITH_CHANNEL);
        let channel = b.channel.unwrap();
        for _ in 0..2 {
            b.received.arm(false);
            deliver(&a, &b, 0);
        }
        let cq = channel.try_event().unwrap();
        b.qp.destroy();
        let destroyer = std::thread::spawn(move || cq.destroy());
        std::thread::sleep(MOMENT);
        assert!(!destroyer.is_finished());
        cq.acknowledge(1);
        destroyer.join().unwrap();
        assert!(!channel.has_event(Duration::ZERO));
    }

    fn the_first_message_to_a_qp_in_rtr_is_an_event() {
        let (a, b) = ends(Shape::RC);
        a.connect(b.qp.number());
        let connection = Connection::new(b.adapter, IBV_QPT_RC, a.qp.number());
        [IBV_QPS_INIT, IBV_QPS_RTR].into_iter().for_each(|state| b.qp.try_modify(connection.step(state)).unwrap());
        warm_up(&a, &b);
        assert_eq!(b.adapter.event(), (IBV_EVENT_COMM_EST, b.qp.0.addr()));
        assert!(!b.adapter.has_event(MOMENT));
    }

    fn more_events_than_a_pipe_holds_all_arrive() {
        let (end, _) = ends(Shape { has_srq: true, ..Shape::UD.deep(1) });
        let failed = |_| {
            let sibling = end.sibling();
            sibling.connect(0);
            sibling.qp.try_move_to(IBV_QPS_ERR).unwrap();
            sibling.qp.0.addr()
        };
        let mut waiting: std::collections::HashSet<usize> = (0..10_000).map(failed).collect();
        while !waiting.is_empty() {
            assert!(waiting.remove(&end.adapter.event().1));
        }
    }

    fn down_flushes_and_reports_a_fatal_device() {
        let (a, b) = pair(Shape::RC);
        warm_up(&a, &b);
        b.receive(3, &[]);
        softhca(&["down"]);
        assert_eq!((b.adapter.event().0, next(b.received)), (IBV_EVENT_DEVICE_FATAL, (3, IBV_WC_WR_FLUSH_ERR)));
        a.qp.post(Work { id: 4, ..Work::send(&a.entry(0, 8)) });
        assert_eq!((next(a.sent), a.adapter.try_cq(1, None)), ((4, IBV_WC_WR_FLUSH_ERR), Err(libc::ENODEV)));
        a.adapter.destroy();
    }
}

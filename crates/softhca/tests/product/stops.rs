//! Either side may be stopped at any instruction, as by a debugger.

use std::thread::sleep;
use std::time::Duration;

use softhca_client::*;

use crate::crowd::{Crowd, SHARING};
use crate::support::*;

const LARGE: usize = 200_000;

pub fn random_pause(round: u64) {
    sleep(Duration::from_micros(fastrand::Rng::with_seed(round).u64(0..600)));
}

/// Posts and completes the request over and over until it is told to stop.
fn pester(a: &End, line: &Line, work: Work) {
    loop {
        for _ in 0..20 {
            a.qp.post(work);
            while a.sent.poll().is_none() {
                if line.has_news() {
                    return;
                }
            }
        }
        if line.has_news() {
            return;
        }
    }
}

scenarios! {
    /// The responder polls all the time, so it is often stopped in the middle of placing data.
    fn a_stopped_responder_still_receives_and_serves() in EVERY_WAY {
        const ROUNDS: u64 = 150;
        let peer = Peer::fork(|line| {
            let b = End::new(Shape::RC.deep(256), memory(257 * LARGE));
            b.meet(line);
            let slot = |id: u64| (1 + id as usize % 256) * LARGE;
            (0..256).for_each(|id| b.receive(id, &b.entry(slot(id), LARGE)));
            for id in 0..ROUNDS * 16 {
                let completion = b.received.succeed();
                assert_eq!(completion.wr_id, id);
                assert!(b.buffer.part(slot(id), completion.byte_len as usize).is_all((id / 16) as u8), "message {id}");
                b.receive(id + 256, &b.entry(slot(id), LARGE));
            }
            line.meet();
            assert_eq!(b.buffer.word(0), ROUNDS);
        });
        let a = End::new(Shape::RC, memory(3 * LARGE));
        let (counter, scratch) = (a.meet(&peer.line).remote, LARGE - 8);
        for round in 0..ROUNDS {
            a.buffer.fill(round as u8);
            let run = |work: Work| (a.qp.post(work), a.sent.succeed());
            let send = |length: usize| run(Work::send(&a.entry(0, length)));
            std::thread::scope(|scope| {
                scope.spawn(|| (random_pause(round), peer.stop()));
                for length in [LARGE, 8, 500, LARGE].repeat(2) {
                    send(length);
                    run(Work::write(&a.entry(LARGE + 1, scratch - 1), counter.at(8)));
                }
            });
            [8, 500, LARGE, LARGE].repeat(2).into_iter().for_each(|length| _ = send(length));
            a.buffer.part(LARGE, LARGE).fill(!round as u8);
            run(Work::write(&a.entry(LARGE, scratch), counter.at(8)));
            run(Work::add(&a.entry(0, 8), counter, 1));
            assert_eq!(a.buffer.word(0), round);
            // Whatever it was copying when it stopped must not land on top of the later write.
            for _ in 0..2 {
                run(Work::read(&a.entry(2 * LARGE, scratch), counter.at(8)));
                assert!(a.buffer.part(2 * LARGE, scratch).is_all(!round as u8), "round {round}");
                peer.resume();
                sleep(Duration::from_micros(300));
            }
        }
        peer.line.meet();
        peer.join();
    }

    fn a_stopped_requester_holds_up_no_withdrawal_and_writes_nothing_after_it() in EVERY_WAY {
        const ROUNDS: u64 = 150;
        let peer = Peer::fork(|line| {
            let first = End::new(Shape::RC, memory(LARGE));
            first.buffer.fill(1);
            for round in 0..ROUNDS {
                let a = first.sibling();
                let (remote, large, small) = (a.meet_with(line, impatient).remote, a.entry(8, LARGE - 8), a.entry(0, 8));
                let works = [Work::write(&large, remote), Work::send(&large), Work::write(&small, remote), Work::add(&small, remote, 1), Work::send(&small)];
                pester(&a, line, works[round as usize % 5]);
                a.qp.destroy();
                line.meet();
            }
        });
        let first = End::new(Shape { cq_depth: 4096, ..Shape::RC.deep(4096) }, memory(LARGE));
        for round in 0..ROUNDS {
            let b = End { region: first.domain.register(first.buffer), ..first.sibling() };
            b.meet(&peer.line);
            (0..4096).for_each(|id| b.receive(id, &b.entry(0, LARGE)));
            random_pause(round);
            peer.stop();
            if round % 2 == 0 {
                b.region.destroy();
            } else {
                b.qp.try_move_to(IBV_QPS_ERR).unwrap();
                (0..4096).for_each(|id| assert_eq!(b.received.wait().wr_id, id));
            }
            b.buffer.fill(0);
            peer.resume();
            sleep(Duration::from_millis(1));
            peer.line.meet();
            assert!(round % 2 == 0 || b.received.poll().is_none(), "round {round}");
            b.qp.destroy();
            assert!(b.buffer.is_all(0), "round {round}");
        }
        peer.join();
    }

    fn a_stopped_requester_holds_up_no_other() in SHARING {
        let mut crowd = Crowd::new();
        let pest = crowd.add_pest();
        for round in 0..300 {
            crowd.serve_for(round);
            pest.peer.stop();
            crowd.check_that_a_bystander_gets_through();
            pest.peer.resume();
        }
        crowd.remove(pest);
        crowd.check_that_every_receive_is_there();
    }
}

//! Any process may die at any instruction.

use std::os::unix::fs::MetadataExt;

use softhca_client::*;

use crate::crowd::{Crowd, SHARING};
use crate::stops::random_pause;
use crate::support::*;

/// The daemon's descriptors, and the resident kibibytes of the fabric's shared memory.
pub fn daemons_holdings() -> (usize, u64) {
    let files: Vec<_> = std::fs::read_dir(format!("/proc/{}/fd", status()["pid"]))
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    let heap = files
        .iter()
        .find(|file| {
            file.read_link().is_ok_and(|target| target.starts_with("/memfd:softhca (deleted)"))
        })
        .unwrap();
    (files.len(), heap.metadata().unwrap().blocks() / 2)
}

scenarios! {
    /// 250 kills in each of three variants.
    fn killed_senders_leave_no_torn_lost_or_doubled_receive() in SHARING {
        let mut crowd = Crowd::new();
        let (descriptors, _) = daemons_holdings();
        for round in 0..250 {
            let pest = crowd.add_pest();
            crowd.serve_for(round);
            crowd.remove(pest);
            crowd.check_that_a_bystander_gets_through();
        }
        crowd.check_that_every_receive_is_there();
        eventually(|| status()["processes"].as_array().unwrap().len() == 1 && daemons_holdings().0 <= descriptors + 1);
        assert!(daemons_holdings().1 < 8 << 10);
    }

    /// 60 kills in each of five variants.
    fn a_killed_responder_is_retry_exceeded_and_then_flushes() in EVERY_WAY {
        const LENGTH: usize = 100_000;
        let first = End::new(Shape::RC, memory(2 * LENGTH));
        for round in 0..60 {
            let peer = Peer::fork(|line| {
                let b = End::new(Shape::RC, memory(2 * LENGTH + 8));
                b.buffer.fill(0x77);
                b.meet(line);
                (0..64).for_each(|_| b.receive(0, &b.entry(LENGTH + 8, LENGTH)));
                loop {
                    b.received.succeed();
                    b.receive(0, &b.entry(LENGTH + 8, LENGTH));
                }
            });
            let a = first.sibling();
            let remote = a.meet_with(&peer.line, impatient).remote;
            let (large, small, fetched) = (a.entry(0, LENGTH), a.entry(0, 8), a.entry(LENGTH, LENGTH));
            let works = [Work::send(&large), Work::send(&small), Work::write(&large, remote.at(LENGTH + 8)), Work::add(&small, remote.at(LENGTH), 1), Work::read(&fetched, remote)];
            let statuses = std::thread::scope(|scope| {
                scope.spawn(|| (random_pause(round), peer.kill()));
                loop {
                    a.buffer.fill(0);
                    a.qp.try_post_list(&works).unwrap();
                    let statuses = works.map(|_| a.sent.wait().status);
                    if statuses != [IBV_WC_SUCCESS; 5] {
                        break statuses;
                    }
                    assert!(a.buffer.part(LENGTH, LENGTH).is_all(0x77));
                }
            });
            let mut failures = statuses.into_iter().skip_while(|status| *status == IBV_WC_SUCCESS);
            assert_eq!(failures.next(), Some(IBV_WC_RETRY_EXC_ERR), "round {round}");
            assert!(failures.all(|status| status == IBV_WC_WR_FLUSH_ERR));
            assert!(cause_of(a.qp)["peer_exited"].is_object(), "{}", cause_of(a.qp));
            a.qp.destroy();
        }
    }

    fn a_killed_daemon_is_a_fatal_event_and_the_next_program_starts_clean() {
        let (a, _b) = pair(Shape::RC);
        c_call!(kill(status()["pid"].as_i64().unwrap() as i32, libc::SIGKILL));
        assert_eq!(a.adapter.event().0, IBV_EVENT_DEVICE_FATAL);
        a.adapter.destroy();
        Peer::fork(|_| {
            let (a, b) = pair(Shape::RC);
            warm_up(&a, &b);
        })
        .join();
    }
}

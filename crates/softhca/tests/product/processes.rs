//! What programs do to their own process: fork, exec, and close descriptors that are not theirs.

use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;

use softhca_client::*;

use crate::support::*;

scenarios! {
    fn a_forked_child_has_its_own_memory_and_cannot_hurt_the_parents_queues() {
        let (a, b) = pair(Shape::RC);
        warm_up(&a, &b);
        let child = Peer::fork(|line| {
            line.meet();
            assert!(b.buffer.is_all(0));
            assert_eq!(a.qp.try_post(Work::send(&[])), Err(libc::EPERM));
            c_call!(munmap(b.buffer.pointer(), b.buffer.length));
            [a.adapter, b.adapter].into_iter().for_each(Adapter::destroy);
        });
        a.buffer.fill(2);
        let write = || (a.qp.post(Work::write(&a.entry(0, PAGE), b.region.remote())), a.sent.succeed());
        write();
        child.line.meet();
        child.join();
        write();
        assert!(b.buffer.part(0, PAGE).is_all(2));
        warm_up(&a, &b);
    }

    fn a_child_can_make_new_objects_in_its_parents_context() {
        let (a, _) = ends(Shape::RC);
        let child = Peer::fork(|line| {
            let (cq, region) = (a.adapter.cq(8), a.domain.register(a.buffer));
            let b = End { sent: cq, received: cq, region, ..a }.sibling();
            b.meet(line);
            b.receive(0, &b.entry(0, 100));
            cq.succeed();
            assert!(b.buffer.part(0, 100).is_all(6));
        });
        a.meet(&child.line);
        a.buffer.fill(6);
        a.qp.post(Work::send(&a.entry(0, 100)));
        a.sent.succeed();
        child.join();
    }

    fn an_exec_ends_a_programs_queues_even_if_its_child_lives_on() {
        let peer = Peer::fork(|line| {
            End::new(Shape::RC, Buffer::private(PAGE)).meet(line);
            let _child = Peer::fork(|_| std::thread::sleep(LONG));
            line.meet();
            panic!("{}", std::process::Command::new("sleep").arg("100").exec());
        });
        let a = End::new(Shape::RC, Buffer::private(PAGE));
        let card = a.meet_with(&peer.line, impatient);
        peer.line.meet();
        let write = || (a.qp.post(Work::write(&a.entry(0, PAGE), card.remote)), a.sent.wait().status).1;
        assert_eq!(std::iter::repeat_with(write).find(|status| *status != IBV_WC_SUCCESS), Some(IBV_WC_RETRY_EXC_ERR));
        eventually(|| status()["processes"].as_array().unwrap().len() == 1);
        peer.kill();
    }

    fn descriptors_that_the_program_replaces_are_left_alone() in EVERY_WAY {
        let peer = Peer::fork(|line| {
            let b = End::new(Shape { has_channel: true, ..Shape::RC }, memory(PAGE));
            b.meet(line);
            for _ in 0..200 {
                b.received.arm(false);
                b.receive(0, &b.entry(0, 100));
                b.channel.unwrap().try_event().unwrap();
                b.received.succeed();
            }
            line.meet();
        });
        let file = tempfile::tempfile().unwrap();
        let a = End::new(Shape::RC, Buffer::private(PAGE));
        let card = a.meet(&peer.line);
        for round in 0..200 {
            if round == 100 {
                (file.as_raw_fd() + 1..64).for_each(|number| _ = c_call!(dup2(file.as_raw_fd(), number)));
            }
            a.qp.try_post_list(&[Work { flags: 0, ..Work::write(&a.entry(0, 8), card.remote) }, Work::send(&a.entry(0, 100))]).unwrap();
            a.sent.succeed();
        }
        a.adapter.cq(1).destroy();
        a.domain.register(a.buffer).destroy();
        assert_eq!(file.metadata().unwrap().len(), 0);
        assert!((file.as_raw_fd() + 1..64).all(|number| c_call!(fcntl(number, libc::F_GETFD)) == 0));
        peer.line.meet();
        peer.join();
    }

    fn mapping_a_peers_file_drops_nobodys_lock() {
        let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        let lock = || rustix::fs::fcntl_lock(file.as_file(), rustix::fs::FlockOperation::NonBlockingLockExclusive);
        lock().unwrap();
        let a = End::new(Shape::RC, Buffer::of_file(file.as_file(), PAGE));
        let peer = Peer::fork(|line| {
            End::new(Shape::RC, a.buffer).meet(line);
            line.meet();
            assert_eq!(lock(), Err(rustix::io::Errno::AGAIN));
        });
        let card = a.meet(&peer.line);
        a.qp.post(Work::write(&a.entry(0, 8), card.remote.at(8)));
        a.sent.succeed();
        a.region.destroy();
        peer.line.meet();
        peer.join();
    }

    fn the_library_starts_no_thread() {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        let (a, b) = pair(Shape { has_channel: true, ..Shape::RC });
        warm_up(&a, &b);
        assert_eq!(threads(), before);
    }
}

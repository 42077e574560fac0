//! Registered memory that goes away, and memory that is withdrawn during traffic.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_READ, PROT_WRITE};
use softhca_client::*;

use crate::support::*;

const PAGES: usize = 4 * PAGE;
/// Always gets a mapping of its own from `malloc`.
const HUGE: usize = 40 * MIB;

/// The heap that `brk` moves.
const MAIN_HEAP: &[&str] = &["MALLOC_ARENA_MAX=1"];
/// That, and a thread's own, which tests get by default.
const BOTH_HEAPS: &[&str] = &[MAIN_HEAP[0], ""];

/// Maps fresh pages over `buffer` where no hook sees it.
fn map_unseen(buffer: Buffer) {
    let (start, end) =
        (buffer.address & !(PAGE - 1), (buffer.address + buffer.length).next_multiple_of(PAGE));
    c_call!(syscall(
        libc::SYS_mmap,
        start,
        end - start,
        PROT_READ | PROT_WRITE,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
        -1,
        0
    ));
}

/// Blocks of 16 MiB at the top of the heap, above a gap for the small blocks that would pin it.
fn top_blocks<const N: usize>() -> [Buffer; N] {
    c_call!(mallopt(libc::M_MMAP_THRESHOLD, 32 * MIB as i32));
    c_call!(mallopt(libc::M_TRIM_THRESHOLD, MIB as i32));
    let [gap, _fence] = [MIB; 2].map(Buffer::heap).map(std::hint::black_box);
    let blocks = [16 * MIB; N].map(Buffer::heap);
    c_call!(free(gap.pointer()));
    blocks
}

/// Ways to get memory, each with a way to lose it.
type Loss = (&'static str, fn() -> Buffer, fn(Buffer));
const LOSSES: [Loss; 11] = [
    ("munmap", || Buffer::private(PAGES), |buffer| _ = c_call!(munmap(buffer.pointer(), PAGES))),
    (
        "munmap of a file",
        || Buffer::shared(PAGES),
        |buffer| _ = c_call!(munmap(buffer.pointer(), PAGES)),
    ),
    (
        "MAP_FIXED",
        || Buffer::private(PAGES),
        |buffer| {
            c_call!(mmap(
                buffer.pointer(),
                PAGES,
                PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                -1,
                0
            ));
        },
    ),
    (
        "mremap away",
        || Buffer::private(PAGES),
        |buffer| {
            c_call!(mremap(
                buffer.pointer(),
                PAGES,
                PAGES,
                libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
                Buffer::private(PAGES).address
            ));
        },
    ),
    (
        "mremap onto",
        || Buffer::private(PAGES),
        |buffer| {
            c_call!(mremap(
                Buffer::private(PAGES).pointer(),
                PAGES,
                PAGES,
                libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
                buffer.address
            ));
        },
    ),
    (
        "MADV_DONTNEED",
        || Buffer::private(PAGES),
        |buffer| _ = c_call!(madvise(buffer.pointer(), PAGES, libc::MADV_DONTNEED)),
    ),
    (
        "shmdt",
        || {
            let id = c_call!(shmget(libc::IPC_PRIVATE, PAGES, 0o600));
            let buffer = Buffer::at(c_call!(shmat(id, std::ptr::null(), 0)), PAGES);
            c_call!(shmctl(id, libc::IPC_RMID, std::ptr::null_mut()));
            buffer
        },
        |buffer| _ = c_call!(shmdt(buffer.pointer())),
    ),
    ("free", || Buffer::heap(HUGE).part(0, PAGES), |buffer| c_call!(free(buffer.pointer()))),
    (
        "realloc that moves",
        || Buffer::heap(HUGE).part(0, PAGES),
        |buffer| {
            assert_ne!(c_call!(realloc(buffer.pointer(), 100 * HUGE)), buffer.pointer());
        },
    ),
    (
        "realloc that shrinks",
        || Buffer::heap(HUGE).part(MIB, PAGES),
        |buffer| {
            c_call!(realloc(buffer.pointer::<libc::c_void>().wrapping_byte_sub(MIB), 100));
        },
    ),
    (
        "free that trims the heap",
        || top_blocks::<1>()[0].part(8 * MIB, PAGES),
        |buffer| {
            c_call!(free(buffer.pointer::<libc::c_void>().wrapping_byte_sub(8 * MIB)));
            c_call!(malloc_trim(0));
            assert!(c_call!(sbrk(0)).addr() < buffer.address);
        },
    ),
];

/// Registers memory, loses it, and leaves other memory at its address.
fn lose(end: &End, (_, get, lose): Loss) -> (Region, Buffer) {
    let buffer = get();
    let region = end.domain.register(buffer);
    lose(buffer);
    map_unseen(buffer);
    buffer.fill(0xbb);
    (region, buffer)
}

/// Shared memory whose file the test can shrink.
fn shrinkable(length: usize) -> (std::fs::File, Buffer) {
    let file = rustix::fs::memfd_create("buffer", rustix::fs::MemfdFlags::CLOEXEC).unwrap().into();
    let buffer = Buffer::of_file(&file, length);
    (file, buffer)
}

scenarios! {
    fn a_peer_never_reaches_what_is_mapped_there_next() in MAIN_HEAP {
        for loss in LOSSES {
            for opcode in [IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND] {
                let peer = Peer::fork(|line| {
                    let b = End::new(Shape::RC, Buffer::private(PAGE));
                    b.meet(line);
                    let (region, buffer) = lose(&b, loss);
                    b.receive(0, &[region.entry(0, 8)]);
                    line.say(&region.remote());
                    line.meet();
                    let expected = if opcode == IBV_WR_SEND { (IBV_WC_LOC_PROT_ERR, RESPONDER | 0x1c) } else { (IBV_WC_WR_FLUSH_ERR, 0) };
                    assert_eq!(verdict(b.received), expected);
                    assert!(buffer.is_all(0xbb) && cause_of(b.qp)["memory_gone"].is_object());
                    region.destroy();
                });
                let a = End::new(Shape::RC, Buffer::private(PAGE));
                a.meet(&peer.line);
                a.qp.post(Work { compare_or_add: 1, ..Work::new(opcode, &a.entry(0, 8), peer.line.hear()) });
                assert_eq!(a.sent.wait().status, IBV_WC_REM_OP_ERR, "{}", loss.0);
                assert!(a.buffer.is_all(0));
                peer.line.meet();
                peer.join();
            }
        }
    }

    fn nor_does_the_program_itself() in MAIN_HEAP {
        for loss in LOSSES {
            for (opcode, reason) in [(IBV_WR_RDMA_WRITE, 0x18), (IBV_WR_RDMA_READ, 0x19)] {
                Peer::fork(|_| {
                    let (a, b) = pair(Shape::RC);
                    warm_up(&a, &b);
                    let (region, buffer) = lose(&a, loss);
                    a.qp.post(Work::new(opcode, &[region.entry(0, 8)], b.region.remote()));
                    assert_eq!(verdict(a.sent), (IBV_WC_LOC_PROT_ERR, reason), "{}", loss.0);
                    assert!(buffer.is_all(0xbb) && b.buffer.is_all(0));
                })
                .join();
            }
        }
    }

    fn a_trim_by_a_later_free_is_seen_too() in BOTH_HEAPS {
        let (a, b) = pair(Shape::RC);
        let [lower, upper] = top_blocks();
        let region = b.domain.register(lower.part(8 * MIB, PAGE));
        let (entry, remote) = (a.entry(0, 8), region.remote());
        // The block stays mapped, and UCX goes on using such a region.
        c_call!(free(lower.pointer()));
        a.qp.post(Work::write(&entry, remote));
        a.sent.succeed();
        c_call!(free(upper.pointer()));
        assert_eq!(Buffer::heap(16 * MIB).address, lower.address);
        a.qp.post(Work::write(&entry, remote));
        assert_eq!(a.sent.wait().status, IBV_WC_REM_OP_ERR);
    }

    fn what_is_left_of_a_region_still_works() {
        let (a, b) = pair(Shape::RC);
        let remote = b.region.remote();
        assert_eq!(c_call!(mremap(b.buffer.pointer(), b.buffer.length, 2 * PAGE, 0)), b.buffer.pointer());
        assert_eq!(c_call!(munmap(b.buffer.part(1, 1).pointer(), PAGE)), -1);
        a.qp.post(Work::write(&a.entry(0, 2 * PAGE), remote));
        a.qp.post(Work::write(&a.entry(0, 2 * PAGE + 1), remote));
        assert_eq!([a.sent.wait().status, a.sent.wait().status], [IBV_WC_SUCCESS, IBV_WC_REM_OP_ERR]);
    }

    fn protection_does_not_stop_the_adapter() {
        let (a, b) = pair(Shape::RC);
        warm_up(&a, &b);
        a.buffer.fill(4);
        let protect = |protection| [a.buffer, b.buffer].map(|buffer| c_call!(mprotect(buffer.pointer(), buffer.length, protection)));
        protect(libc::PROT_NONE);
        b.receive(0, &b.entry(5000, 8));
        a.qp.post(Work::write(&a.entry(0, 5000), b.region.remote()));
        a.qp.post(Work::send(&a.entry(0, 8)));
        b.received.succeed();
        protect(PROT_READ);
        assert!(b.buffer.part(0, 5008).is_all(4));
    }

    fn a_file_that_shrinks_is_an_error_and_other_bus_errors_are_the_programs() {
        static CAUGHT: AtomicU32 = AtomicU32::new(0);
        extern "C" fn count(_: i32) {
            CAUGHT.fetch_add(1, SeqCst);
        }
        let peer = Peer::fork(|line| {
            let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
            End::new(Shape::RC, Buffer::of_file(file.as_file(), MIB)).meet(line);
            line.meet();
            file.as_file().set_len(0).unwrap();
            (0..2).for_each(|_| line.meet());
        });
        let a = End::new(Shape::RC, Buffer::private(MIB));
        let card = a.meet(&peer.line);
        a.qp.post(Work::write(&a.entry(0, MIB), card.remote));
        a.sent.succeed();
        assert_eq!(bytes_by("mapping"), MIB as u64);
        c_call!(signal(libc::SIGBUS, count as *const () as usize));
        (0..2).for_each(|_| peer.line.meet());
        a.qp.post(Work::write(&a.entry(0, MIB), card.remote));
        assert_eq!((a.sent.wait().status, CAUGHT.load(SeqCst)), (IBV_WC_REM_OP_ERR, 0));
        c_call!(raise(libc::SIGBUS));
        assert_eq!(CAUGHT.load(SeqCst), 1);
        peer.line.meet();
        peer.join();

        let crasher = Peer::fork(|_| {
            c_call!(signal(libc::SIGBUS, libc::SIG_DFL));
            let file = tempfile::tempfile().unwrap();
            let buffer = Buffer::of_file(&file, PAGE);
            file.set_len(0).unwrap();
            buffer.word(0);
        });
        assert_eq!(crasher.end().terminating_signal(), Some(libc::SIGBUS));
    }

    fn what_has_arrived_lands_before_deregistration_and_never_after() {
        for length in [8, 1000] {
            let b = End::new(Shape::RC, Buffer::private(PAGE));
            let peer = Peer::fork(|line| {
                let a = End::new(Shape::RC, Buffer::private(PAGE));
                a.meet(line);
                a.buffer.fill(9);
                for _ in 0..20 {
                    a.qp.post(Work::send(&a.entry(0, length)));
                    a.sent.succeed();
                    line.meet();
                }
            });
            b.meet(&peer.line);
            for _ in 0..20 {
                let region = b.domain.register(b.buffer);
                b.receive(0, &[region.entry(0, PAGE)]);
                peer.line.hear::<()>();
                region.destroy();
                assert!(b.buffer.part(0, length).is_all(9));
                b.buffer.fill(0);
                assert_eq!(b.received.succeed().byte_len as usize, length);
                assert!(b.buffer.is_all(0));
                peer.line.say(&());
            }
            peer.join();
        }
    }

    /// A peer writes or sends without pause while the target withdraws, in each way that it can.
    fn nothing_touches_memory_once_it_is_withdrawn() in EVERY_WAY {
        const ROUNDS: u64 = 120;
        let length = |round: u64| [8, 3000, 300_000][round as usize % 3];
        let is_send = |round: u64| round.is_multiple_of(2);
        let peer = Peer::fork(|line| {
            let first = End::new(Shape::RC, memory(MIB));
            first.buffer.fill(1);
            for round in 0..ROUNDS {
                let a = first.sibling();
                let card = a.meet_with(line, impatient);
                let (opcode, entry) = (if is_send(round) { IBV_WR_SEND } else { IBV_WR_RDMA_WRITE }, a.entry(0, length(round)));
                while a.qp.try_post(Work::new(opcode, &entry, card.remote)).map(|()| a.sent.wait().status) == Ok(IBV_WC_SUCCESS) {}
                line.meet();
            }
        });
        let first = End::new(Shape::RC, memory(MIB));
        for round in 0..ROUNDS {
            let b = End { region: first.domain.register(first.buffer), ..first.sibling() };
            b.meet(&peer.line);
            let entry = b.entry(0, MIB);
            (0..64).for_each(|_| b.receive(0, &entry));
            for _ in 0..fastrand::Rng::with_seed(round).u32(0..3000) {
                b.received.poll().inspect(|_| b.receive(0, &entry));
            }
            match round / 6 % 4 {
                0 => b.region.destroy(),
                1 => b.qp.destroy(),
                2 => b.qp.try_move_to(IBV_QPS_RESET).unwrap(),
                _ => {
                    b.qp.try_move_to(IBV_QPS_ERR).unwrap();
                    (0..64).for_each(|_| _ = b.received.wait());
                }
            }
            b.buffer.fill(0);
            while !peer.line.has_news() {
                b.received.poll().filter(|completion| completion.status == IBV_WC_SUCCESS && round / 6 % 4 == 0).inspect(|_| b.receive(0, &entry));
            }
            peer.line.meet();
            (round / 6 % 4 != 1).then(|| b.qp.destroy());
            assert!(b.buffer.is_all(0), "round {round}");
        }
        peer.join();
    }

    fn a_threads_stack_goes_with_the_thread() {
        let (a, b) = pair(Shape::RC);
        let (region, buffer) = std::thread::spawn(move || {
            let mut bytes = [0u8; PAGES];
            let buffer = Buffer::at(bytes.as_mut_ptr(), PAGES);
            (b.domain.register(buffer), buffer)
        })
        .join()
        .unwrap();
        map_unseen(buffer);
        a.buffer.fill(1);
        a.qp.post(Work::write(&a.entry(0, 8), region.remote()));
        assert_eq!((a.sent.wait().status, buffer.is_all(0)), (IBV_WC_REM_OP_ERR, true));
    }

    fn an_abandoned_sends_data_never_lands_after_a_completion() {
        const LENGTH: usize = 16 * PAGE;
        let receiver = Peer::fork(|line| {
            let b = End::new(Shape::UC, Buffer::private(LENGTH));
            b.meet(line);
            (0..2).for_each(|id| b.receive(id, &b.entry(0, LENGTH)));
            line.meet();
            b.received.succeed();
            line.meet();
            line.meet();
            assert_eq!(b.received.succeed().byte_len, 8);
            assert!(b.buffer.part(0, 8).is_all(2));
            b.buffer.fill(3);
            assert_quiet(b.received);
            assert!(b.buffer.is_all(3));
        });
        let (file, buffer) = shrinkable(LENGTH);
        let a = End::new(Shape::UC, buffer);
        a.meet(&receiver.line);
        receiver.line.meet();
        buffer.fill(1);
        a.qp.post(Work::send(&a.entry(0, 1000)));
        a.sent.succeed();
        receiver.line.meet();
        std::thread::sleep(MOMENT);
        file.set_len(LENGTH as u64 / 2).unwrap();
        a.qp.post(Work::send(&a.entry(0, LENGTH)));
        assert_eq!(a.sent.wait().status, IBV_WC_LOC_PROT_ERR);
        a.qp.try_move_to(IBV_QPS_RTS).unwrap();
        buffer.part(0, 8).fill(2);
        a.qp.post(Work::send(&a.entry(0, 8)));
        a.sent.succeed();
        receiver.line.meet();
        receiver.join();
    }

    fn a_payload_lost_at_a_reset_does_not_fail_the_next_connection() {
        let (a, b) = pair(Shape::RC);
        let (file, buffer) = shrinkable(PAGE);
        b.receive(0, &[b.domain.register(buffer).entry(0, 8)]);
        a.qp.post(Work::send(&a.entry(0, 8)));
        a.sent.succeed();
        file.set_len(0).unwrap();
        for (end, peer) in [(a, b), (b, a)] {
            end.qp.try_move_to(IBV_QPS_RESET).unwrap();
            end.connect(peer.qp.number());
        }
        a.qp.post(Work::write(&a.entry(0, 8), b.region.remote()));
        a.sent.succeed();
    }
}

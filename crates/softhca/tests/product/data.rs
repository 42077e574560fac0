//! Every byte arrives, and no other changes: for each way of reaching each kind of memory.

use std::ops::Range;
use std::sync::atomic::AtomicU8;

use fastrand::Rng;
use softhca_client::*;

use crate::support::*;

const BYTES: usize = 3 * MIB / 2;
const ROUNDS: u64 = 400;

const WAYS_AND_MEMORY: &[&str] = &[
    "MEMORY=heap EXPECT=entry,ring,process-vm,mem-file",
    "MEMORY=stack EXPECT=entry,ring,process-vm",
    "MEMORY=static EXPECT=entry,ring,process-vm",
    "MEMORY=disk-file EXPECT=entry,ring,process-vm",
    "MEMORY=memfd EXPECT=entry,mapping",
    "MEMORY=shm-file EXPECT=entry,mapping",
    "MEMORY=memfd EXPECT=entry,mapping GLIBC_TUNABLES=glibc.pthread.rseq=0",
    "MEMORY=heap EXPECT=process-vm SOFTHCA_WAYS=process-vm",
    "MEMORY=stack EXPECT=mem-file SOFTHCA_WAYS=mem-file",
    "MEMORY=memfd EXPECT=mapping SOFTHCA_WAYS=mapping",
    "MEMORY=heap EXPECT=ring,mem-file SOFTHCA_WAYS=ring,mem-file SRQ=1",
    "MEMORY=heap EXPECT=entry,ring,mem-file DENY_PROCESS_VM=1",
    "MEMORY=heap EXPECT=entry,ring UC=1",
];

/// Calls `then` with memory of the kind that the variant names.
fn with_memory(then: impl FnOnce(Buffer)) {
    static STATIC: [AtomicU8; BYTES] = [const { AtomicU8::new(0) }; BYTES];
    let mut stack = [0u8; BYTES];
    let kind = std::env::var("MEMORY").unwrap();
    let file =
        tempfile::NamedTempFile::new_in(if kind == "shm-file" { "/dev/shm" } else { "." }).unwrap();
    then(match kind.as_str() {
        "heap" => Buffer::heap(BYTES + 3).part(3, BYTES),
        "stack" => Buffer::at(stack.as_mut_ptr(), BYTES),
        "static" => Buffer::at(STATIC.as_ptr().cast_mut(), BYTES),
        "memfd" => Buffer::shared(BYTES),
        _ => Buffer::of_file(file.as_file(), BYTES),
    });
}

/// As a container's default filter may.
fn deny_process_vm() {
    let step = |code: u32, jt: u8, k: u32| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let is = libc::BPF_JMP | libc::BPF_JEQ;
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        step(is, 2, libc::SYS_process_vm_readv as u32),
        step(is, 1, libc::SYS_process_vm_writev as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    rustix::thread::set_no_new_privs(true).unwrap();
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    assert_eq!(c_call!(prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program)), 0);
}

/// Disjoint ranges of `total` bytes in all, in any order, some of them empty.
fn scatter(random: &mut Rng, total: usize) -> Vec<Range<usize>> {
    let count = if random.bool() { 1 } else { random.usize(1..=30) };
    let mut cuts: Vec<usize> =
        (1..count).map(|_| random.usize(0..=total)).chain([0, total]).collect();
    cuts.sort();
    let mut end = 0;
    let mut place = |cut: &[usize]| {
        let start = end + random.usize(0..=(BYTES - total) / count);
        end = start + cut[1] - cut[0];
        start..end
    };
    let mut ranges: Vec<Range<usize>> = cuts.windows(2).map(&mut place).collect();
    random.shuffle(&mut ranges);
    ranges
}

/// One operation, which both sides derive from its seed.
struct Round {
    opcode: ibv_wr_opcode,
    length: usize,
    requester: Vec<Range<usize>>,
    responder: Vec<Range<usize>>,
    is_inline: bool,
    is_built: bool,
    /// Whether the responder polls while the request runs, or only afterwards.
    is_polling: bool,
}

impl Round {
    fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let opcode = random.u32(
            IBV_WR_RDMA_WRITE..=if is_set("UC") { IBV_WR_SEND_WITH_IMM } else { IBV_WR_RDMA_READ },
        );
        let scale = random.u32(0..=20);
        let length = random.usize(0..=(5 << scale) / 4);
        let start = random.usize(0..=BYTES - length);
        let is_send = matches!(opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM);
        let capacity = length + random.usize(0..100);
        Self {
            opcode,
            length,
            requester: scatter(random, length),
            responder: if is_send {
                scatter(random, capacity)
            } else {
                std::iter::once(start..start + length).collect()
            },
            is_inline: length <= 256 && opcode != IBV_WR_RDMA_READ && random.bool(),
            is_built: random.bool(),
            is_polling: random.bool(),
        }
    }

    /// Gives the source side its data, or tells the destination's model what to expect.
    fn prepare(&self, seed: u64, end: &End, is_requester: bool, model: &mut [u8]) -> Vec<ibv_sge> {
        let ranges = if is_requester { &self.requester } else { &self.responder };
        let data = pattern(seed, self.length);
        let mut rest = &data[..];
        for range in ranges {
            let piece = rest.split_off(..range.len().min(rest.len())).unwrap();
            model[range.start..][..piece.len()].copy_from_slice(piece);
            if is_requester != (self.opcode == IBV_WR_RDMA_READ) {
                end.buffer.set(range.start, piece);
            }
        }
        ranges.iter().map(|range| end.region.entry(range.start, range.len())).collect()
    }
}

fn exchange(line: &Line, is_requester: bool, buffer: Buffer) {
    let end = End::new(
        Shape { has_srq: is_set("SRQ"), ..if is_set("UC") { Shape::UC } else { Shape::RC } },
        buffer,
    );
    let (card, mut model) = (end.meet(line), buffer.bytes());
    for seed in 0..ROUNDS {
        let round = Round::new(seed);
        let entries = round.prepare(seed, &end, is_requester, &mut model);
        let takes_receive = !matches!(round.opcode, IBV_WR_RDMA_WRITE | IBV_WR_RDMA_READ);
        if !is_requester && takes_receive {
            end.receive(seed, &entries);
        }
        line.meet();
        if is_requester {
            let flags = IBV_SEND_SIGNALED | if round.is_inline { IBV_SEND_INLINE } else { 0 };
            let work = Work {
                id: seed,
                flags,
                immediate: seed as u32,
                ..Work::new(round.opcode, &entries, card.remote.at(round.responder[0].start))
            };
            if round.is_built { end.qp.try_build(&[work], true) } else { end.qp.try_post(work) }
                .unwrap();
            assert_eq!(end.sent.succeed().wr_id, seed);
            line.say(&());
        } else {
            let mut early = None;
            while round.is_polling && !line.has_news() {
                early = (0..100).fold(early, |early, _| early.or_else(|| end.received.poll()));
            }
            line.hear::<()>();
            if takes_receive {
                let completion = early.unwrap_or_else(|| end.received.wait());
                let immediate =
                    (completion.wc_flags & IBV_WC_WITH_IMM != 0).then(|| completion.immediate());
                let expected = (
                    IBV_WC_SUCCESS,
                    seed,
                    round.length,
                    (round.opcode != IBV_WR_SEND).then_some(seed as u32),
                );
                assert_eq!(
                    (completion.status, completion.wr_id, completion.byte_len as usize, immediate),
                    expected
                );
            }
        }
        assert!(buffer.inspect(|bytes| bytes == model), "round {seed}");
    }
    line.meet();
}

scenarios! {
    fn random_operations_move_exactly_their_bytes() in WAYS_AND_MEMORY {
        is_set("DENY_PROCESS_VM").then(deny_process_vm);
        let peer = Peer::fork(|line| with_memory(|buffer| exchange(line, false, buffer)));
        with_memory(|buffer| exchange(&peer.line, true, buffer));
        peer.join();
        for way in std::env::var("EXPECT").unwrap().split(',') {
            assert!(bytes_by(way) > 0, "nothing went by {way}");
        }
    }

    fn random_operations_between_threads_do_too() {
        let (one, other) = Line::pair();
        std::thread::scope(|scope| {
            scope.spawn(|| exchange(&other, false, Buffer::heap(BYTES)));
            exchange(&one, true, Buffer::heap(BYTES));
        });
    }

    /// The receiver polls in fits, so that messages pass every way, and share one buffer.
    fn a_stream_of_sends_lands_in_order() in EVERY_WAY {
        const MESSAGES: u64 = 6000;
        const SLOT: usize = 160 << 10;
        let length = |seed: u64| Rng::with_seed(seed).usize(0..=SLOT >> (seed % 16));
        let peer = Peer::fork(|line| {
            let a = End::new(Shape::RC, memory(SLOT + MESSAGES as usize));
            a.meet(line);
            a.buffer.set(0, &pattern(1, a.buffer.length));
            for seed in 0..MESSAGES {
                a.qp.post(Work::send(&a.entry(seed as usize, length(seed))));
                (seed >= 32).then(|| a.sent.succeed());
            }
            (0..32).for_each(|_| _ = a.sent.succeed());
        });
        let (b, source) = (End::new(Shape::RC, memory(64 * SLOT)), pattern(1, SLOT + MESSAGES as usize));
        b.meet(&peer.line);
        let slot = |seed: u64| seed as usize % 64 * SLOT;
        (0..64).for_each(|seed| b.receive(seed, &b.entry(slot(seed), SLOT)));
        for seed in 0..MESSAGES {
            (seed % 500 == 0).then(|| std::thread::sleep(MOMENT / 4));
            let completion = b.received.succeed();
            assert_eq!((completion.wr_id, completion.byte_len as usize), (seed, length(seed)));
            assert!(b.buffer.part(slot(seed), length(seed)).inspect(|bytes| bytes == &source[seed as usize..][..length(seed)]), "message {seed}");
            b.receive(seed + 64, &b.entry(slot(seed), SLOT));
        }
        peer.join();
    }

    fn a_write_or_read_never_overtakes_a_send() {
        let peer = Peer::fork(|line| {
            let b = End::new(Shape::RC, Buffer::private(PAGE));
            b.meet(line);
            for round in 1..50 {
                b.receive(0, &b.entry(0, 1000));
                line.meet();
                line.meet();
                assert!(b.buffer.part(0, 1000).is_all(round));
                b.received.succeed();
            }
        });
        let a = End::new(Shape::RC, Buffer::private(PAGE));
        let card = a.meet(&peer.line);
        for round in 1..50 {
            a.buffer.fill(round);
            peer.line.meet();
            a.qp.post(Work { flags: 0, ..Work::send(&a.entry(0, 1000)) });
            a.qp.post(Work::new([IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE][usize::from(round % 2)], &a.entry(2000, 8), card.remote.at(0)));
            a.sent.succeed();
            assert!(a.buffer.is_all(round));
            peer.line.meet();
        }
        peer.join();
        assert!(bytes_by("ring") > 0);
    }

    fn a_writes_last_word_lands_last() in EVERY_WAY {
        let length = |round: u64| 8 << (round % 18);
        let peer = Peer::fork(|line| {
            let b = End::new(Shape::RC, memory(MIB));
            b.meet(line);
            for round in 1..=1000 {
                let (byte, written) = (round as u8 | 1, b.buffer.part(0, length(round)));
                written.fill(0);
                line.meet();
                while written.word(written.length - 8) == 0 {
                    // Half the time the target polls, so that it places the write itself.
                    (round % 36 < 18).then(|| b.received.poll());
                }
                assert!(written.is_all(byte), "round {round}");
                line.meet();
            }
        });
        let a = End::new(Shape::RC, memory(MIB));
        let card = a.meet(&peer.line);
        for round in 1..=1000 {
            a.buffer.fill(round as u8 | 1);
            peer.line.meet();
            a.qp.post(Work::write(&a.entry(0, length(round)), card.remote));
            a.sent.succeed();
            peer.line.meet();
        }
        peer.join();
    }

    /// Half of the adders reach the word through their own mapping of it, and half by system call.
    fn atomics_are_atomic_among_processes_and_ways() {
        const EACH: u64 = 10_000;
        let b = End::new(Shape::RC, Buffer::shared(PAGE));
        let unshared = b.domain.register(Buffer::private(PAGE));
        let add = |line: &Line| {
            let a = End::new(Shape::RC, Buffer::private(PAGE));
            let (shared, unshared): (Remote, Remote) = (a.meet(line).remote, line.hear());
            let mut guess = 0;
            for _ in 0..EACH {
                a.qp.post(Work::add(&a.entry(0, 8), shared, 3));
                a.sent.succeed();
                loop {
                    a.qp.post(Work { opcode: IBV_WR_ATOMIC_CMP_AND_SWP, swap: guess + 1, ..Work::add(&a.entry(0, 8), unshared, guess) });
                    assert_eq!(a.sent.succeed().opcode, IBV_WC_COMP_SWAP);
                    if std::mem::replace(&mut guess, a.buffer.word(0)) == a.buffer.word(0) {
                        break;
                    }
                }
            }
        };
        let peers = [false, true, false, true].map(|blocks_bus_errors| {
            let peer = Peer::fork(|line| {
                // A thread that could not survive a file's shrinking does not map it.
                blocks_bus_errors.then(|| c_call!(syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &(1u64 << (libc::SIGBUS - 1)), 0, 8)));
                add(line);
            });
            b.sibling().meet(&peer.line);
            peer
        });
        peers.iter().for_each(|peer| peer.line.say(&unshared.remote()));
        peers.into_iter().for_each(Peer::join);
        assert_eq!((b.buffer.word(0), Buffer { address: unshared.remote().address as usize, length: 8 }.word(0)), (12 * EACH, 4 * EACH));
        // Two of the four map the file, but the daemon, which does not, may take over a blocked request.
        assert!((EACH * 16..=2 * EACH * 16).contains(&bytes_by("mapping")));
    }

    fn a_message_of_two_gibibytes_finishes_while_its_sender_sleeps() {
        const LENGTH: usize = 1 << 31;
        let marks = |buffer: Buffer| (0..LENGTH).step_by(MIB - 8).chain([LENGTH - 8]).map(move |offset| buffer.part(offset, 8));
        let peer = Peer::fork(|line| {
            let b = End::new(Shape::RC, Buffer::private(LENGTH));
            b.meet(line);
            b.receive(0, &b.entry(0, LENGTH));
            assert_eq!(b.received.poll_within(6 * LONG).unwrap().byte_len as usize, LENGTH);
            assert!(marks(b.buffer).zip(1..).all(|(mark, count)| mark.word(0) == count));
            line.meet();
        });
        let a = End::new(Shape::RC, Buffer::private(LENGTH));
        marks(a.buffer).zip(1u64..).for_each(|(mark, count)| mark.set(0, &count.to_ne_bytes()));
        a.meet(&peer.line);
        a.qp.post(Work::send(&a.entry(0, LENGTH)));
        peer.line.meet();
        a.sent.succeed();
        peer.join();
    }

    fn sends_land_while_their_receiver_does_not_poll() {
        const LENGTH: usize = 5000;
        let receiver = Peer::fork(|line| {
            let b = End::new(Shape::RC, Buffer::private(LENGTH));
            b.meet(line);
            (0..4).for_each(|id| b.receive(id, &b.entry(0, LENGTH)));
            for byte in 1..=4 {
                eventually(|| b.buffer.is_all(byte));
                line.meet();
            }
        });
        let a = End::new(Shape::RC, Buffer::private(LENGTH));
        a.meet(&receiver.line);
        for byte in 1..=4 {
            a.buffer.fill(byte);
            a.qp.post(Work::send(&a.entry(0, LENGTH)));
            a.sent.succeed();
            receiver.line.meet();
            std::thread::sleep(MOMENT);
        }
        receiver.join();
        assert_ne!(bytes_by("ring"), 0);
    }
}

//! What this machine does with no adapter at all.
#![allow(unsafe_code)]

use std::hint::{black_box, spin_loop};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::scope;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};
use softhca_client::{Buffer, Peer};

const DURATION: Duration = Duration::from_millis(300);

/// Latencies are in µs and bandwidths in GB/s.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Limit {
    CacheLine,
    /// One way between two threads that sleep.
    Wakeup,
    ProcessVmLatency,
    ProcessVmBandwidth {
        bytes: usize,
    },
    Memcpy {
        bytes: usize,
        footprint: usize,
    },
    /// Over loopback, to a thread that reads every byte.
    Tcp {
        bytes: usize,
    },
}

/// The first two that this process may use.
pub fn two_cpus() -> [usize; 2] {
    static CPUS: LazyLock<[usize; 2]> = LazyLock::new(|| {
        let allowed = sched_getaffinity(None).expect("sched_getaffinity");
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu));
        [(); 2].map(|()| cpus.next().expect("the benchmark needs two CPUs"))
    });
    *CPUS
}

pub fn pin(side: usize) {
    let mut only = CpuSet::new();
    only.set(two_cpus()[side]);
    sched_setaffinity(None, &only).expect("sched_setaffinity");
}

/// Seconds for each call of `step`, which is given its count, after a warm-up.
pub fn time(step: impl FnMut(usize)) -> f64 {
    time_for(DURATION, step)
}

fn time_for(duration: Duration, mut step: impl FnMut(usize)) -> f64 {
    let mut count = 0;
    let mut run = |duration: Duration| {
        let (started, first) = (Instant::now(), count);
        while started.elapsed() < duration {
            (count..count + 32).for_each(&mut step);
            count += 32;
        }
        started.elapsed().as_secs_f64() / (count - first) as f64
    };
    run(duration / 3);
    run(duration)
}

pub fn gigabytes_per_second(bytes: usize, seconds: f64) -> f64 {
    bytes as f64 / seconds / 1e9
}

pub fn read_every_byte(bytes: &[u8]) {
    let (words, rest) = bytes.as_chunks();
    black_box((
        words.iter().fold(0, |sum, word| u64::from_ne_bytes(*word).wrapping_add(sum)),
        rest.iter().fold(0u8, |sum, byte| sum ^ byte),
    ));
}

pub fn touched(buffer: Buffer) -> Buffer {
    buffer.fill(1);
    buffer
}

impl Limit {
    pub fn run(self) -> f64 {
        pin(1);
        match self {
            Self::CacheLine => cache_line() * 1e6,
            Self::Wakeup => wakeup() * 1e6,
            Self::ProcessVmLatency => process_vm(8) * 1e6,
            Self::ProcessVmBandwidth { bytes } => gigabytes_per_second(bytes, process_vm(bytes)),
            Self::Memcpy { bytes, footprint } => {
                let [from, to] = [(); 2].map(|()| touched(Buffer::private(footprint)));
                let copy = |count: usize| {
                    from.part(count * bytes % footprint, bytes)
                        .inspect(|source| to.set(count * bytes % footprint, source))
                };
                gigabytes_per_second(bytes, time(copy))
            }
            Self::Tcp { bytes } => gigabytes_per_second(bytes, tcp(bytes)),
        }
    }
}

fn cache_line() -> f64 {
    #[derive(Default)]
    #[repr(align(256))]
    struct Line(AtomicU64);
    let (ping, pong) = <(Line, Line)>::default();
    let await_count = |line: &Line, count: u64| {
        std::iter::repeat_with(|| line.0.load(Acquire))
            .inspect(|_| spin_loop())
            .find(|seen| *seen >= count)
    };
    scope(|scope| {
        scope.spawn(|| {
            pin(0);
            (1..)
                .take_while(|count| await_count(&ping, *count) != Some(u64::MAX))
                .for_each(|count| pong.0.store(count, Release));
        });
        let round_trip = time_for(DURATION / 30, |count| {
            ping.0.store(count as u64 + 1, Release);
            await_count(&pong, count as u64 + 1);
        });
        ping.0.store(u64::MAX, Release);
        round_trip / 2.0
    })
}

fn wakeup() -> f64 {
    let (mut near, mut far) = UnixStream::pair().expect("socketpair");
    scope(|scope| {
        scope.spawn(move || {
            pin(0);
            while far.read_exact(&mut [0]).and_then(|()| far.write_all(&[0])).is_ok() {}
        });
        time(move |_| {
            near.write_all(&[0]).and_then(|()| near.read_exact(&mut [0])).expect("the echo")
        }) / 2.0
    })
}

fn process_vm(bytes: usize) -> f64 {
    let buffer = Buffer::private(bytes);
    let target = Peer::fork(|line| {
        touched(buffer);
        line.say(&std::process::id());
        line.meet();
    });
    let (pid, iovec) = (
        target.line.hear::<u32>() as i32,
        libc::iovec { iov_base: touched(buffer).pointer(), iov_len: bytes },
    );
    let seconds = time(|_| {
        // SAFETY: the buffer is mapped, at the same address, in both processes.
        assert_eq!(unsafe { libc::process_vm_writev(pid, &iovec, 1, &iovec, 1, 0) }, bytes as isize)
    });
    target.line.meet();
    target.join();
    seconds
}

fn tcp(bytes: usize) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").expect("bind");
    let mut sender = listener.local_addr().and_then(TcpStream::connect).expect("connect");
    let ((mut receiver, _), message) = (listener.accept().expect("accept"), vec![1; bytes]);
    sender.set_nodelay(true).expect("TCP_NODELAY");
    scope(|scope| {
        scope.spawn(move || {
            pin(0);
            let mut message = vec![0; bytes];
            while receiver.read_exact(&mut message).is_ok() {
                read_every_byte(&message);
            }
        });
        time(move |_| sender.write_all(&message).expect("the receiver"))
    })
}

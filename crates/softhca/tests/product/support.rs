//! Shared by the scenarios.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use softhca_client::*;

pub const MOMENT: Duration = Duration::from_millis(30);
pub const LONG: Duration = Duration::from_secs(20);
pub const PAGE: usize = 4096;
pub const MIB: usize = 1 << 20;

/// In `vendor_err`, marks a responder's reason.
pub const RESPONDER: u32 = 0x100;

/// Each way of reaching memory, first among those that are left. `SHARED` asks for a memfd.
pub const EVERY_WAY: &[&str] = &[
    "",
    "SHARED=1",
    "SOFTHCA_WAYS=process-vm",
    "SOFTHCA_WAYS=mem-file",
    "SOFTHCA_WAYS=ring,mem-file",
];

pub fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some()
}

/// Memory of the kind that the variant asks for.
pub fn memory(length: usize) -> Buffer {
    if is_set("SHARED") { Buffer::shared(length) } else { Buffer::private(length) }
}

pub fn ends(shape: Shape) -> (End, End) {
    (End::new(shape, Buffer::private(16 * PAGE)), End::new(shape, Buffer::private(16 * PAGE)))
}

/// Two connected ends in this process.
pub fn pair_with(
    shape: Shape,
    adjust_first: impl FnOnce(&mut ibv_qp_attr),
    adjust_second: impl FnOnce(&mut ibv_qp_attr),
) -> (End, End) {
    let (a, b) = ends(shape);
    a.connect_with(b.qp.number(), adjust_first);
    b.connect_with(a.qp.number(), adjust_second);
    (a, b)
}

pub fn pair(shape: Shape) -> (End, End) {
    pair_with(shape, |_| {}, |_| {})
}

/// Gives up on a silent peer after about 8 ms.
pub fn impatient(attributes: &mut ibv_qp_attr) {
    (attributes.timeout, attributes.retry_cnt) = (10, 1);
}

/// Sends a few messages, so that what follows meets a connection that is up to speed.
pub fn warm_up(a: &End, b: &End) {
    for _ in 0..3 {
        b.receive(0, &b.entry(0, 8));
        a.qp.post(Work::send(&a.entry(0, 8)));
        a.sent.succeed();
        b.received.succeed();
    }
}

/// The next completion's status and reason.
#[track_caller]
pub fn verdict(cq: Cq) -> (ibv_wc_status, u32) {
    let completion = cq.wait();
    (completion.status, completion.vendor_err)
}

/// The next completion's request and status.
#[track_caller]
pub fn next(cq: Cq) -> (u64, ibv_wc_status) {
    let completion = cq.wait();
    (completion.wr_id, completion.status)
}

#[track_caller]
pub fn assert_quiet(cq: Cq) {
    assert_eq!(
        cq.poll_within(MOMENT).map(|completion| (completion.wr_id, completion.status)),
        None
    );
}

#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < LONG, "it never came to pass");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn softhca(arguments: &[&str]) -> String {
    crate::fabric::succeed(
        Command::new(std::env::var_os("SOFTHCA_EXECUTABLE").unwrap()).args(arguments),
    )
}

pub fn status() -> Value {
    serde_json::from_str(&softhca(&["status", "--json"])).unwrap()
}

pub fn bytes_by(way: &str) -> u64 {
    status()["bytes"][way].as_u64().unwrap()
}

/// The cause on record for a failed QP.
pub fn cause_of(qp: Qp) -> Value {
    let status = status();
    let mut failed = status["processes"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|process| process["failed_qps"].as_array().unwrap());
    failed.find(|failed| failed["qp"] == qp.number()).expect("the QP has not failed")["cause"]
        .clone()
}

/// Makes a libc call whose arguments the test vouches for.
macro_rules! c_call {
    ($($call:tt)+) => {{
        #[allow(unsafe_code)]
        // SAFETY: the test passes memory and descriptors of its own.
        unsafe { libc::$($call)+ }
    }};
}
pub(crate) use c_call;

//! Starting stock programs that meet over TCP.

use std::net::TcpListener;
use std::process::Child;
use std::time::{Duration, Instant};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .and_then(|listener| listener.local_addr())
        .expect("a free port")
        .port()
}

/// Waits until `server` listens, without connecting: it would take that for its client.
pub fn await_listener(server: &mut Child, port: u16) -> bool {
    const LISTENING: &str = "0A";
    let (started, suffix) = (Instant::now(), format!(":{port:04X}"));
    let is_ours = |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, LISTENING, ..] if local.ends_with(&suffix));
    while started.elapsed() < Duration::from_secs(20) && matches!(server.try_wait(), Ok(None)) {
        if ["/proc/net/tcp", "/proc/net/tcp6"]
            .iter()
            .any(|table| std::fs::read_to_string(table).is_ok_and(|text| text.lines().any(is_ours)))
        {
            return true;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    false
}

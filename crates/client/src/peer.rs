//! A second process, and a line to talk to it.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, kill_process, set_parent_process_death_signal, waitpid,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Line(UnixStream);

impl Line {
    pub fn pair() -> (Self, Self) {
        let (one, other) = UnixStream::pair().expect("socketpair");
        (Self(one), Self(other))
    }

    pub fn say(&self, value: &impl Serialize) {
        let bytes = postcard::to_stdvec(value).expect("a value that can be sent");
        (&self.0)
            .write_all(&[&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat())
            .expect("the other side has gone");
    }

    #[track_caller]
    pub fn hear<T: DeserializeOwned>(&self) -> T {
        let mut length = [0; 4];
        (&self.0).read_exact(&mut length).expect("the other side has gone");
        let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
        (&self.0).read_exact(&mut bytes).expect("the other side has gone");
        postcard::from_bytes(&bytes).expect("a value of the expected type")
    }

    /// Whether the other side has said something that has not been heard.
    pub fn has_news(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0).is_ok_and(|bytes| bytes != 0)
    }

    /// Returns once both sides have called this.
    #[track_caller]
    pub fn meet(&self) {
        self.say(&());
        self.hear::<()>();
    }
}

/// A forked child, which dies with its parent.
pub struct Peer {
    pub line: Line,
    pid: Pid,
}

impl Peer {
    pub fn fork(body: impl FnOnce(&Line)) -> Self {
        let (line, childs_line) = Line::pair();
        // SAFETY: the child uses nothing that another thread could hold, and never returns.
        unsafe {
            if let Some(pid) = Pid::from_raw(libc::fork()) {
                return Self { line, pid };
            }
            drop(line);
            set_parent_process_death_signal(Some(Signal::KILL)).expect("prctl");
            libc::_exit(catch_unwind(AssertUnwindSafe(|| body(&childs_line))).is_err().into())
        }
    }

    fn signal(&self, signal: Signal) {
        kill_process(self.pid, signal).expect("kill");
    }

    fn wait(&self, options: WaitOptions) -> WaitStatus {
        waitpid(Some(self.pid), options).expect("waitpid").expect("a status").1
    }

    /// Returns once it has stopped.
    #[track_caller]
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        assert!(self.wait(WaitOptions::UNTRACED).stopped(), "the peer ended");
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn kill(self) {
        self.signal(Signal::KILL);
        assert_eq!(
            self.end().terminating_signal(),
            Some(libc::SIGKILL),
            "the peer ended by itself"
        );
    }

    pub fn end(self) -> WaitStatus {
        self.wait(WaitOptions::empty())
    }

    /// Waits for it to end well.
    #[track_caller]
    pub fn join(self) {
        assert_eq!(self.end().exit_status(), Some(0), "the peer failed");
    }
}

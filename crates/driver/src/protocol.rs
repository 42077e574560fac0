//! What is said to the daemon, over a socket that keeps message boundaries and carries descriptors.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use softhca_adapter::{
    ChannelId, ObjectId, ProcessId, ProcessInfo, Refusal, Spec, WindowId, refusal,
};

use crate::Doing;

const MESSAGE_BYTES: usize = 1024;
const MOST_FILES: usize = 3;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    // These two keep their places and forms, so that any build can find and stop any other.
    Down,
    /// Answered with the name of the daemon's build.
    Build,

    /// Answered with a file that holds the report, as JSON.
    Status,
    /// Keeps the daemon until `Down`.
    Stay,
    /// Keeps the daemon while the process behind the attached pidfd lives.
    Hold,
    /// Comes with the process's `/proc` directory, its `mem` file and, if it can get one, a pidfd.
    Attach(ProcessInfo),
    /// From a process whose program closed its socket.
    Resume {
        process: ProcessId,
        token: u64,
    },
    /// Has no answer.
    Wake,
    /// Comes with the writing end of the channel's pipe.
    OpenChannel,
    CloseChannel(ChannelId),
    Create(Spec),
    Destroy(ObjectId),
    /// Answered with the first of a run of key slots.
    LeaseSlots,
    /// Comes with an `O_PATH` descriptor of the file.
    OpenWindow(WindowPlace),
    CloseWindow(WindowId),
    FetchHeap,
    FetchChannel(ChannelId),
    FetchMemory(ProcessId),
    FetchWindow(WindowId),
}

/// Where a process has mapped which part of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WindowPlace {
    pub address: u64,
    pub length: u64,
    pub offset: u64,
}

/// On success, the answer that the request's documentation names.
pub type Reply<T> = std::result::Result<T, (i32, String)>;

pub fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    files: &[BorrowedFd],
    flags: SendFlags,
) -> Result<()> {
    let mut bytes = [0; MESSAGE_BYTES];
    let bytes = postcard::to_slice(message, &mut bytes).map_err(|_| Errno::MSGSIZE)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(Errno::MSGSIZE);
    }
    retry_on_intr(|| {
        net::sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, flags | SendFlags::NOSIGNAL)
    })
    .map(drop)
}

/// Descriptors that did not fit in the receiver's table are missing from the list.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> Result<(T, Vec<OwnedFd>)> {
    let mut bytes = [0; MESSAGE_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    match received.bytes {
        0 => Err(Errno::CONNRESET),
        length => Ok((postcard::from_bytes(&bytes[..length]).map_err(|_| Errno::PROTO)?, files)),
    }
}

/// An answer, and the descriptor that came with it if there was room for one.
pub type Answer<T> = (T, Option<OwnedFd>);

pub fn call<T: DeserializeOwned>(
    socket: impl AsFd,
    request: &Request,
    files: &[BorrowedFd],
) -> std::result::Result<Answer<T>, Refusal> {
    let exchanged = send(&socket, request, files, SendFlags::empty())
        .and_then(|()| receive::<Reply<T>>(&socket));
    if matches!(exchanged, Err(Errno::PIPE | Errno::CONNRESET)) {
        return Err(refusal!(ENODEV, "the fabric's daemon is gone"));
    }
    let (reply, mut files) = exchanged.doing("talk to the daemon")?;
    reply
        .map(|answer| (answer, files.pop()))
        .map_err(|(errno, rule)| Refusal::new(errno, format_args!("{rule}")))
}

/// The descriptor that an answer or request should have come with.
pub fn enclosed(file: Option<OwnedFd>) -> std::result::Result<OwnedFd, Refusal> {
    file.ok_or_else(|| refusal!(EMFILE, "no file descriptor is free; raise `ulimit -n`"))
}

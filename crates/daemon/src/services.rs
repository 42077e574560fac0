//! What the engine needs when it is the daemon that runs the adapter.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use softhca_adapter::{ChannelId, CopierId, CopyError, Nanos, Notice, ProcessId, WindowId};
use softhca_driver::Descriptor;
use softhca_driver::engine::{Need, Services};
use softhca_driver::protocol::WindowPlace;

use crate::channels::Channels;

/// The daemon serves everyone, so it comes back later in place of waiting.
const LONGEST_WAIT: Nanos = 5_000;

#[derive(Default)]
pub struct DaemonServices {
    pub channels: RefCell<Channels>,
    pub memories: RefCell<HashMap<ProcessId, Arc<Descriptor>>>,
    /// The daemon has asked itself for something that cannot wait.
    pub is_woken: Cell<bool>,
}

impl Services for DaemonServices {
    fn memory_file(&self, process: ProcessId, _: Need) -> Result<Arc<Descriptor>, CopyError> {
        self.memories.borrow().get(&process).cloned().ok_or(CopyError::ProcessGone)
    }

    fn window_file(&self, _: WindowId) -> Option<(OwnedFd, WindowPlace)> {
        None
    }

    fn notify(&self, channel: ChannelId, notice: Notice) -> bool {
        self.channels.borrow_mut().post(channel, notice);
        true
    }

    fn wake_daemon(&self) {
        self.is_woken.set(true);
    }

    fn pause(&self, waited: Nanos, _: Option<CopierId>) -> bool {
        std::hint::spin_loop();
        waited < LONGEST_WAIT
    }
}

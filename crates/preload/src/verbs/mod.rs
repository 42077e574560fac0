//! The libibverbs ABI.

mod completion;
mod context;
mod device;
mod domain;
mod events;
mod kernel_formats;
mod names;
mod objects;
mod polling;
mod port;
mod post;
mod queue_pair;
mod srq;
mod unsupported;
mod work_requests;

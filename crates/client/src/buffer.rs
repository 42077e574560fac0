//! Memory that an adapter may change at any time.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsFd;
use std::ptr;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{self, MapFlags, ProtFlags};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Bytes that follow from `seed`.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub address: usize,
    pub length: usize,
}

impl Buffer {
    pub fn at<T>(start: *mut T, length: usize) -> Self {
        assert!(!start.is_null() && start.addr() != usize::MAX, "no memory");
        Self { address: start.expose_provenance(), length }
    }

    pub fn private(length: usize) -> Self {
        // SAFETY: the kernel picks a free address.
        Self::at(
            unsafe {
                mm::mmap_anonymous(
                    ptr::null_mut(),
                    length,
                    READ_WRITE,
                    MapFlags::PRIVATE | MapFlags::NORESERVE,
                )
            }
            .expect("mmap"),
            length,
        )
    }

    pub fn heap(length: usize) -> Self {
        // SAFETY: any size may be asked for.
        Self::at(unsafe { libc::calloc(1, length) }, length)
    }

    /// Sizes the file and maps it shared.
    pub fn of_file(file: &File, length: usize) -> Self {
        file.set_len(length as u64).expect("ftruncate");
        // SAFETY: the kernel picks a free address.
        Self::at(
            unsafe {
                mm::mmap(ptr::null_mut(), length, READ_WRITE, MapFlags::SHARED, file.as_fd(), 0)
            }
            .expect("mmap"),
            length,
        )
    }

    /// In a memfd that stays open.
    pub fn shared(length: usize) -> Self {
        Self::of_file(
            Box::leak(Box::new(
                memfd_create("buffer", MemfdFlags::CLOEXEC).expect("memfd_create").into(),
            )),
            length,
        )
    }

    pub fn pointer<T>(self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn part(self, offset: usize, length: usize) -> Self {
        assert!(offset + length <= self.length);
        Self { address: self.address + offset, length }
    }

    /// Looks at the bytes, which nothing may be changing.
    pub fn inspect<R>(self, look: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: the buffer is mapped.
        look(unsafe {
            std::slice::from_raw_parts(std::hint::black_box(self.pointer()), self.length)
        })
    }

    pub fn bytes(self) -> Vec<u8> {
        self.inspect(<[u8]>::to_vec)
    }

    pub fn is_all(self, byte: u8) -> bool {
        self.inspect(|bytes| {
            bytes
                .first()
                .is_none_or(|first| *first == byte && bytes[1..] == bytes[..bytes.len() - 1])
        })
    }

    pub fn set(self, offset: usize, bytes: &[u8]) {
        // SAFETY: the part is mapped.
        unsafe {
            self.part(offset, bytes.len()).pointer::<u8>().copy_from(bytes.as_ptr(), bytes.len())
        }
    }

    pub fn fill(self, byte: u8) {
        // SAFETY: the buffer is mapped.
        unsafe { self.pointer::<u8>().write_bytes(byte, self.length) }
    }

    /// Reads an aligned word afresh.
    pub fn word(self, offset: usize) -> u64 {
        // SAFETY: the part is mapped.
        unsafe { self.part(offset, 8).pointer::<u64>().read_volatile() }
    }
}

//! Large copies to and from a process with `process_vm_readv` and `process_vm_writev`.
//!
//! `/proc/PID/mem` looks up each page alone, and copies it twice. These calls do neither, but they
//! name the process by its pid, which may by now belong to another program. So each call first
//! copies a byte of the *marker*: a page that the shim maps at a random address, and that no child
//! inherits. The kernel uses one address space for the whole call, and stops at the first fault.

use std::io::{IoSlice, IoSliceMut};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

/// Fewer bytes are not worth the marker's page.
const MIN_BYTES: usize = 8192;

pub(super) struct DirectAccess {
    pid: Pid,
    /// The marker's address. It is 0 if there is none, or if the calls are not allowed.
    marker: AtomicU64,
}

impl DirectAccess {
    pub(super) fn new(pid: u32) -> Self {
        Self {
            pid: Pid::from_raw(pid as i32),
            marker: AtomicU64::new(0),
        }
    }

    pub(super) fn set_marker(&self, address: u64) {
        self.marker.store(address, Ordering::Relaxed);
    }

    /// Returns whether every byte was copied. Unlike a NIC, this obeys the pages' protections.
    pub(super) fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.copy(address, into.len(), |remote| {
            let local = [&mut [0][..], into];
            process_vm_readv(self.pid, &mut local.map(IoSliceMut::new), remote)
        })
    }

    /// Like [`Self::read`].
    pub(super) fn write(&self, address: u64, from: &[u8]) -> bool {
        self.copy(address, from.len(), |remote| {
            process_vm_writev(self.pid, &[&[0], from].map(IoSlice::new), remote)
        })
    }

    fn copy(
        &self,
        address: u64,
        len: usize,
        call: impl FnOnce(&[RemoteIoVec]) -> nix::Result<usize>,
    ) -> bool {
        let marker = self.marker.load(Ordering::Relaxed);
        if marker == 0 || len < MIN_BYTES {
            return false;
        }
        let part = |(base, len)| RemoteIoVec {
            base: base as usize,
            len,
        };
        let copied = call(&[(marker, 1), (address, len)].map(part));
        // Yama, for example, refuses the calls, and logs each refusal.
        if copied.is_err_and(|errno| errno != Errno::ENOMEM) {
            self.set_marker(0);
        }
        copied == Ok(1 + len)
    }
}

#[cfg(test)]
mod tests {
    use memmap2::MmapMut;

    use super::*;

    #[test]
    fn nothing_is_copied_unless_the_process_has_the_marker() {
        let [marker, memory] = [1, MIN_BYTES].map(|len| MmapMut::map_anon(len).unwrap());
        let (access, address) = (
            DirectAccess::new(std::process::id()),
            memory.as_ptr() as u64,
        );
        access.set_marker(marker.as_ptr() as u64);
        let mut read = [0; MIN_BYTES];
        assert!(access.write(address, &[1; MIN_BYTES]) && access.read(address, &mut read));
        assert_eq!(read, [1; MIN_BYTES]);

        // No process has its first page.
        access.set_marker(1);
        assert!(!access.write(address, &[2; MIN_BYTES]));
        assert_eq!(memory[..], [1; MIN_BYTES]);
    }
}

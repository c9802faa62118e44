//! A shim's connection: its requests, and the process that they come from.

use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use rockfall_fault::Owner;
use rustc_hash::FxHashMap;

use super::descriptors::receive_with_fds;
use super::{FdToken, ShimRequest};
use crate::process::VerbsProcess;
use crate::protocol::{self, DOORBELLS_PER_ANSWER, INTRODUCE, MAX_COMMAND, WAKE};

/// The processes that have connections or regions, by the identity that their shim has sent.
#[derive(Default)]
pub(super) struct ProcessTable(FxHashMap<(Owner, u64), Weak<VerbsProcess>>);

pub(super) struct ShimConnection {
    pub(super) socket: OwnedFd,
    pid: u32,
    process: Option<Arc<VerbsProcess>>,
}

impl ShimConnection {
    pub(super) fn new(socket: OwnedFd, pid: u32) -> Self {
        Self {
            socket,
            pid,
            process: None,
        }
    }

    /// The next request that needs a reply. After any error but `EAGAIN` and `EINTR`, close the
    /// connection.
    pub(super) fn receive(
        &mut self,
        token: FdToken,
        owner: Owner,
        processes: &mut ProcessTable,
    ) -> Result<ShimRequest, Errno> {
        for _ in 0..DOORBELLS_PER_ANSWER {
            let (mut header, mut command) = ([[0; 4]; 4], [0; MAX_COMMAND]);
            let parts = [header.as_flattened_mut(), &mut command];
            let (len, fds) = receive_with_fds(&self.socket, &mut parts.map(IoSliceMut::new))?;
            let len = len.checked_sub(size_of_val(&header)).ok_or(Errno::EPIPE)?;
            let [operation, fd, inode @ ..] = header;
            let header = protocol::RequestHeader {
                operation: u32::from_ne_bytes(operation),
                fd: i32::from_ne_bytes(fd),
                inode: zerocopy::transmute!(inode),
            };
            let mut fds = fds.into_iter();
            if self.process.is_none() {
                let (memory, map) = fds.next().zip(fds.next()).ok_or(Errno::EPROTO)?;
                self.process = processes.find_or_add((owner, header.inode), self.pid, memory, map);
            }
            let process = self.process.clone().ok_or(Errno::EPROTO)?;
            if let (INTRODUCE, Ok(marker)) = (header.operation, command[..len].try_into()) {
                process.set_marker(u64::from_ne_bytes(marker));
            }
            if !matches!(header.operation, WAKE | INTRODUCE) {
                return Ok(ShimRequest {
                    token,
                    owner,
                    process,
                    header,
                    command: command[..len].to_vec(),
                    passed_fd: fds.next(),
                });
            }
        }
        Err(Errno::EAGAIN)
    }
}

impl ProcessTable {
    pub(super) fn pids(&self, owner: Owner) -> Vec<u32> {
        let own = self.0.iter().filter(|((its, _), _)| *its == owner);
        own.filter_map(|(_, process)| Some(process.upgrade()?.id))
            .collect()
    }

    fn find_or_add(
        &mut self,
        key: (Owner, u64),
        pid: u32,
        memory: OwnedFd,
        map: OwnedFd,
    ) -> Option<Arc<VerbsProcess>> {
        if let Some(known) = self.0.get(&key).and_then(Weak::upgrade) {
            known.renew_map(map);
            return Some(known);
        }
        self.0.retain(|_, process| process.strong_count() > 0);
        let process = Arc::new(VerbsProcess::new(pid, memory, map)?);
        self.0.insert(key, Arc::downgrade(&process));
        Some(process)
    }
}

//! Requests for a send queue.

use std::net::IpAddr;

use rockfall_device::Device;
use rockfall_device::verbs::{Destination, SendFlags, SendWr, Sge, WrOperation};
use rockfall_wire::Qkey;

use super::error::MapError;
use super::queue_pair::checked_qpn;
use super::{Error, RemoteAddr, Result, Slice};

/// A request for [`QueuePair::post_send`](crate::QueuePair::post_send). It reports its success
/// unless it is made [`unsignalled`](Self::unsignalled).
#[derive(Clone, Debug)]
#[must_use]
pub struct Work {
    operation: WrOperation,
    sges: Vec<Sge>,
    immediate: Option<u32>,
    flags: SendFlags,
    /// The address, QPN and Q_Key of a datagram.
    destination: Option<(IpAddr, u32, u32)>,
}

impl Work {
    fn new(operation: WrOperation, slices: &[Slice]) -> Self {
        Self {
            operation,
            sges: slices.iter().map(|slice| slice.0).collect(),
            immediate: None,
            flags: SendFlags::SIGNALED,
            destination: None,
        }
    }

    /// Sends the slices into the peer's next receive.
    pub fn send(from: &[Slice]) -> Self {
        Self::new(WrOperation::Send, from)
    }

    /// Writes the slices into the peer's memory.
    pub fn write(from: &[Slice], to: RemoteAddr) -> Self {
        Self::new(WrOperation::Write(to.to_remote()), from)
    }

    /// Reads the peer's memory into the slices.
    pub fn read(into: &[Slice], from: RemoteAddr) -> Self {
        Self::new(WrOperation::Read(from.to_remote()), into)
    }

    /// Replaces 8 aligned bytes of the peer's if they hold `compare`. `old` gets what they held.
    pub fn compare_swap(old: Slice, at: RemoteAddr, compare: u64, swap: u64) -> Self {
        let remote = at.to_remote();
        Self::new(
            WrOperation::CompareSwap {
                remote,
                compare,
                swap,
            },
            &[old],
        )
    }

    /// Adds to 8 aligned bytes of the peer's. `old` gets what they held.
    pub fn fetch_add(old: Slice, at: RemoteAddr, add: u64) -> Self {
        let remote = at.to_remote();
        Self::new(WrOperation::FetchAdd { remote, add }, &[old])
    }

    /// Gives a send or a write immediate data.
    pub fn immediate(self, data: u32) -> Self {
        Self {
            immediate: Some(data),
            ..self
        }
    }

    /// Reports only failure.
    pub fn unsignalled(self) -> Self {
        Self {
            flags: self.flags - SendFlags::SIGNALED,
            ..self
        }
    }

    /// Waits for earlier reads and atomics to complete.
    pub fn fenced(self) -> Self {
        Self {
            flags: self.flags | SendFlags::FENCE,
            ..self
        }
    }

    /// Addresses a datagram.
    pub fn to(self, ip: IpAddr, qpn: u32, qkey: u32) -> Self {
        Self {
            destination: Some((ip, qpn, qkey)),
            ..self
        }
    }

    pub(super) fn request(&self, id: u64, device: &Device) -> Result<SendWr<'_>> {
        let operation = match (self.operation, self.immediate) {
            (operation, None) => operation,
            (WrOperation::Send, Some(data)) => WrOperation::SendWithImm(data),
            (WrOperation::Write(remote), Some(data)) => WrOperation::WriteWithImm(remote, data),
            _ => {
                return Err(Error::refused(
                    "only a send or a write can have immediate data",
                ));
            }
        };
        let request = SendWr::new(id, operation, &self.sges).flags(self.flags);
        let Some((ip, qpn, qkey)) = self.destination else {
            return Ok(request);
        };
        Ok(request.to(Destination {
            path: device.path_to(ip).map_error()?,
            qpn: checked_qpn(qpn)?,
            qkey: Qkey(qkey),
        }))
    }
}

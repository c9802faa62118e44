//! The protocol of rdma-core's `rping`, in both roles.
//!
//! For each ping the client advertises its text and the server READs it; then the client advertises
//! another buffer and the server WRITEs the text there. After each transfer the server SENDs a
//! go-ahead. Adverts and go-aheads are 16 bytes.

pub(super) mod client;
pub(super) mod server;

use rockfall_device::Device;
use rockfall_device::verbs::{Mr, QpType, Remote, SendWr, VerbsError, Wc, WrOperation};
use rockfall_wire::{Qpn, Rkey};

use super::queues::Queues;

const PORT: u16 = 7174;
/// The largest ping that stock `rping` takes.
const MAX_SIZE: u32 = 65_535;
const MESSAGE_LEN: usize = 16;

/// The message in which the client advertises a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Advert {
    remote: Remote,
    size: u32,
}

impl Advert {
    fn to_bytes(self) -> [u8; MESSAGE_LEN] {
        let (addr, rkey) = (u128::from(self.remote.addr), u128::from(self.remote.rkey.0));
        (addr << 64 | rkey << 32 | u128::from(self.size)).to_be_bytes()
    }

    fn from_bytes(bytes: [u8; MESSAGE_LEN]) -> Self {
        let bits = u128::from_be_bytes(bytes);
        let remote = Remote {
            addr: (bits >> 64) as u64,
            rkey: Rkey((bits >> 32) as u32),
        };
        Self {
            remote,
            size: bits as u32,
        }
    }
}

/// One end's QP, which always has a receive posted for the next message.
#[derive(Clone, Copy)]
struct MessageQp {
    qpn: Qpn,
    inbox: Mr,
}

impl MessageQp {
    /// Lost ACKs can leave a few sends outstanding when the peer has long since answered them.
    const DEPTH: u32 = 4096;

    fn new(device: &mut Device, queues: &mut Queues) -> Result<Self, VerbsError> {
        let inbox = queues.register(device, MESSAGE_LEN)?;
        let qpn = queues.create_qp(device, QpType::Rc, Self::DEPTH)?;
        let channel = Self { qpn, inbox };
        channel.post_receive(device)?;
        Ok(channel)
    }

    fn post_receive(self, device: &mut Device) -> Result<(), VerbsError> {
        let buffer = self.inbox.sge(0, MESSAGE_LEN as u32);
        device.verbs().post_recv(self.qpn, 0, &[buffer])
    }

    /// Reads a completed receive and posts the next. `None` if the message's length is wrong.
    fn receive(self, device: &mut Device, completion: &Wc) -> Result<Option<Advert>, VerbsError> {
        let mut bytes = [0; MESSAGE_LEN];
        device.verbs().read_mr(self.inbox, 0, &mut bytes)?;
        self.post_receive(device)?;
        Ok((completion.byte_len as usize == MESSAGE_LEN).then(|| Advert::from_bytes(bytes)))
    }

    fn send(self, device: &mut Device, message: [u8; MESSAGE_LEN]) -> Result<(), VerbsError> {
        let request = SendWr::inline(0, WrOperation::Send, &message);
        device.verbs().post_send(self.qpn, &request)
    }
}

/// The text of a ping: its number, letters that shift with it, and a NUL.
fn ping_text(number: u64, size: u32) -> Vec<u8> {
    let letters = (b'A'..=b'z').cycle().skip((number % 58) as usize);
    let heading = format!("rdma-ping-{number}: ").into_bytes();
    let body = heading.into_iter().chain(letters).take(size as usize - 1);
    body.chain([0]).collect()
}

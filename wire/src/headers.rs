//! The InfiniBand transport headers as values. `layout` has their bytes.

use crate::{Opcode, Psn, Qkey, Qpn, Rkey, RnrTimer};

/// The base transport header. Its pad count follows from the payload, and its version is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bth {
    /// What the packet is.
    pub opcode: Opcode,
    /// The solicited event bit.
    pub solicited: bool,
    /// The migration state. Hardware sets it and rxe does not.
    pub mig_req: bool,
    /// The partition key.
    pub pkey: u16,
    /// Forward congestion notification.
    pub fecn: bool,
    /// Backward congestion notification, set on a CNP.
    pub becn: bool,
    /// The QP that the packet is for.
    pub dest_qp: Qpn,
    /// Whether the responder must acknowledge this packet.
    pub ack_req: bool,
    /// The sequence number.
    pub psn: Psn,
    /// The reserved bits after BECN, and those after AckReq.
    pub reserved: [u8; 2],
}

impl Bth {
    /// Full membership of the default partition, the only one on RoCE.
    pub const DEFAULT_PKEY: u16 = 0xffff;

    /// A header in the default partition, with no flag set.
    pub const fn new(opcode: Opcode, dest_qp: Qpn, psn: Psn) -> Self {
        Self {
            opcode,
            solicited: false,
            mig_req: false,
            pkey: Self::DEFAULT_PKEY,
            fecn: false,
            becn: false,
            dest_qp,
            ack_req: false,
            psn,
            reserved: [0; 2],
        }
    }

    /// Whether the packet is in the default partition, as a full or a limited member.
    pub const fn in_default_partition(&self) -> bool {
        self.pkey | 0x8000 == Self::DEFAULT_PKEY
    }
}

/// The datagram header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// The Q_Key, which must equal the receiving QP's.
    pub qkey: Qkey,
    /// The sending QP.
    pub src_qp: Qpn,
    /// The reserved byte between the Q_Key and the source QP.
    pub reserved: u8,
}

impl Deth {
    /// The header of a datagram from `src_qp`.
    pub const fn new(qkey: Qkey, src_qp: Qpn) -> Self {
        Self {
            qkey,
            src_qp,
            reserved: 0,
        }
    }
}

/// The FLUSH header, as its 32 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feth(pub u32);

impl Feth {
    /// The header with that placement type and selectivity level.
    pub const fn new(placement: u8, selectivity: u8) -> Self {
        Self(((selectivity & 0x3) << 4 | placement & 0xf) as u32)
    }

    /// Bit 0 asks for global visibility and bit 1 for persistence.
    pub const fn placement(self) -> u8 {
        self.0 as u8 & 0xf
    }

    /// 0 flushes the range in the RETH, and 1 the whole region.
    pub const fn selectivity(self) -> u8 {
        (self.0 >> 4) as u8 & 0x3
    }
}

/// The RDMA header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// Where the access starts.
    pub addr: u64,
    /// The key that allows it.
    pub rkey: Rkey,
    /// The length of the whole message.
    pub len: u32,
}

/// The atomic header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    /// Where the eight bytes are.
    pub addr: u64,
    /// The key that allows the access.
    pub rkey: Rkey,
    /// The value to swap in, or to add.
    pub swap_add: u64,
    /// The value to compare with.
    pub compare: u64,
}

/// Why a responder refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NakCode {
    /// A packet was missed. The NAK's PSN is the one expected.
    PsnSequence = 0,
    /// The request breaks the protocol, or exceeds what was agreed.
    InvalidRequest = 1,
    /// A wrong key, range or permission.
    RemoteAccess = 2,
    /// The request was valid, but an error at the responder prevented its completion.
    RemoteOperational = 3,
}

/// What an AETH says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Syndrome {
    /// Everything up to and including the PSN has arrived.
    Ack {
        /// The five-bit code for the number of posted receives. 31 means that it is not given.
        credits: u8,
    },
    /// No receive was posted; send again after this long.
    Rnr(RnrTimer),
    /// The request was refused.
    Nak(NakCode),
    /// A value with no meaning on RC.
    Reserved(u8),
}

impl Syndrome {
    /// An ACK with no credit information, like all of rxe's.
    pub const ACK: Self = Self::Ack { credits: 0x1f };

    /// Reads the byte.
    pub const fn from_byte(byte: u8) -> Self {
        match byte {
            0x00..=0x1f => Self::Ack { credits: byte },
            0x20..=0x3f => Self::Rnr(RnrTimer::from_code(byte)),
            0x60 => Self::Nak(NakCode::PsnSequence),
            0x61 => Self::Nak(NakCode::InvalidRequest),
            0x62 => Self::Nak(NakCode::RemoteAccess),
            0x63 => Self::Nak(NakCode::RemoteOperational),
            _ => Self::Reserved(byte),
        }
    }

    /// The byte.
    pub const fn byte(self) -> u8 {
        match self {
            Self::Ack { credits } => credits & 0x1f,
            Self::Rnr(timer) => 0x20 | timer.code(),
            Self::Nak(code) => 0x60 | code as u8,
            Self::Reserved(byte) => byte,
        }
    }
}

/// The acknowledgement header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aeth {
    /// ACK, NAK or RNR NAK.
    pub syndrome: Syndrome,
    /// How many messages the responder has completed, in 24 bits.
    pub msn: u32,
}

impl Default for Aeth {
    fn default() -> Self {
        Self {
            syndrome: Syndrome::ACK,
            msn: 0,
        }
    }
}

/// A packet's transport headers.
///
/// After parsing, exactly the headers that the opcode requires are set. Writing follows the opcode
/// too: it omits any other header, and writes the default for a required one that is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    /// On every packet.
    pub bth: Bth,
    /// On UD.
    pub deth: Option<Deth>,
    /// On FLUSH.
    pub feth: Option<Feth>,
    /// On READ, FLUSH, ATOMIC WRITE and the first packet of a WRITE.
    pub reth: Option<Reth>,
    /// On compare-and-swap and fetch-and-add.
    pub atomic_eth: Option<AtomicEth>,
    /// On every response but the Middle of a READ.
    pub aeth: Option<Aeth>,
    /// On an ATOMIC ACK: what the memory held before.
    pub atomic_ack: Option<u64>,
    /// Immediate data, read as a big-endian number.
    pub immediate: Option<u32>,
    /// The key that a SEND invalidates.
    pub invalidate: Option<Rkey>,
}

impl Headers {
    /// A BTH and nothing else.
    pub const fn new(bth: Bth) -> Self {
        Self {
            bth,
            deth: None,
            feth: None,
            reth: None,
            atomic_eth: None,
            aeth: None,
            atomic_ack: None,
            immediate: None,
            invalidate: None,
        }
    }

    /// The headers of a MAD from one QP 1 to another.
    pub const fn mad(psn: Psn) -> Self {
        Self {
            deth: Some(Deth::new(Qkey::GSI, Qpn::GSI)),
            ..Self::new(Bth::new(Opcode::UD_SEND, Qpn::GSI, psn))
        }
    }

    /// The headers of an ACK, a NAK or an RNR NAK.
    pub const fn acknowledge(dest_qp: Qpn, psn: Psn, aeth: Aeth) -> Self {
        Self {
            aeth: Some(aeth),
            ..Self::new(Bth::new(Opcode::ACKNOWLEDGE, dest_qp, psn))
        }
    }

    /// The number of zero bytes that a CNP has in place of a payload.
    pub const CNP_PAYLOAD_LEN: usize = 16;

    /// The headers of a CNP, which tells `dest_qp` to slow down.
    pub const fn cnp(dest_qp: Qpn) -> Self {
        Self::new(Bth {
            becn: true,
            ..Bth::new(Opcode::CNP, dest_qp, Psn::new(0))
        })
    }
}

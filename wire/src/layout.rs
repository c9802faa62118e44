//! The bytes of the transport headers. Each struct is one header exactly as it travels.

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{
    Aeth, AtomicEth, Bth, Deth, Extra, Feth, Headers, Malformed, Opcode, Psn, Qkey, Qpn, Reth,
    Rkey, Syndrome,
};

pub(crate) const BTH_LEN: usize = size_of::<RawBth>();

/// A 32-bit word whose first byte, the tag, is followed by a 24-bit number.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
struct TaggedU24(U32);

impl TaggedU24 {
    fn new(tag: u8, number: u32) -> Self {
        Self(U32::new(u32::from(tag) << 24 | number & 0x00ff_ffff))
    }

    fn tag(&self) -> u8 {
        (self.0.get() >> 24) as u8
    }

    fn number(&self) -> u32 {
        self.0.get() & 0x00ff_ffff
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RawBth {
    opcode: u8,
    /// Solicited, MigReq, two bits of pad count, four of version.
    flags: u8,
    pkey: U16,
    /// Tagged with FECN, BECN and six reserved bits.
    dest_qp: TaggedU24,
    /// Tagged with AckReq and seven reserved bits.
    psn: TaggedU24,
}

impl RawBth {
    fn new(bth: &Bth, pad: usize) -> Self {
        let bit = |set: bool, at: u8| u8::from(set) << at;
        let congestion = bit(bth.fecn, 7) | bit(bth.becn, 6) | bth.reserved[0] & 0x3f;
        Self {
            opcode: bth.opcode.byte(),
            flags: bit(bth.solicited, 7) | bit(bth.mig_req, 6) | (pad as u8) << 4,
            pkey: bth.pkey.into(),
            dest_qp: TaggedU24::new(congestion, bth.dest_qp.get()),
            psn: TaggedU24::new(bit(bth.ack_req, 7) | bth.reserved[1] & 0x7f, bth.psn.get()),
        }
    }

    #[inline(always)]
    fn value(&self, opcode: Opcode) -> Bth {
        Bth {
            opcode,
            solicited: self.flags & 0x80 != 0,
            mig_req: self.flags & 0x40 != 0,
            pkey: self.pkey.get(),
            fecn: self.dest_qp.tag() & 0x80 != 0,
            becn: self.dest_qp.tag() & 0x40 != 0,
            dest_qp: Qpn::new(self.dest_qp.number()),
            ack_req: self.psn.tag() & 0x80 != 0,
            psn: Psn::new(self.psn.number()),
            reserved: [self.dest_qp.tag() & 0x3f, self.psn.tag() & 0x7f],
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawDeth {
    qkey: U32,
    src_qp: TaggedU24,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawReth {
    addr: U64,
    rkey: U32,
    len: U32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawAtomicEth {
    addr: U64,
    rkey: U32,
    swap_add: U64,
    compare: U64,
}

/// Takes a header off the front of `bytes`, if the packet has it.
#[inline(always)]
fn take<Raw: FromBytes, Value>(
    bytes: &mut &[u8],
    present: bool,
    value: impl FnOnce(Raw) -> Value,
) -> Option<Value> {
    if !present {
        return None;
    }
    let (raw, rest) = Raw::read_from_prefix(bytes).ok()?;
    *bytes = rest;
    Some(value(raw))
}

/// Puts a header at the front of `out`, if the packet has it.
fn put<Raw: IntoBytes + Immutable, Value: Default>(
    out: &mut &mut [u8],
    present: bool,
    value: Option<Value>,
    raw: impl FnOnce(Value) -> Raw,
) {
    if present {
        let (front, rest) = std::mem::take(out).split_at_mut(size_of::<Raw>());
        front.copy_from_slice(raw(value.unwrap_or_default()).as_bytes());
        *out = rest;
    }
}

/// How many bytes pad a payload to a multiple of four.
pub(crate) const fn pad_for(payload_len: usize) -> usize {
    payload_len.wrapping_neg() % 4
}

/// Undecoded transport headers, checked to have a known opcode and the length that it requires.
pub(crate) struct RawHeaders<'a> {
    bth: &'a RawBth,
    opcode: Opcode,
    extensions: &'a [u8],
}

impl<'a> RawHeaders<'a> {
    /// Splits what lies between the UDP header and the ICRC into headers and payload.
    #[inline(always)]
    pub(crate) fn split(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let (bth, rest) = RawBth::ref_from_prefix(bytes).map_err(|_| Malformed::Truncated)?;
        if bth.flags & 0x0f != 0 {
            return Err(Malformed::TransportVersion);
        }
        let opcode = Opcode::from_byte(bth.opcode).ok_or(Malformed::UnknownOpcode)?;
        let (extensions, rest) =
            (rest.split_at_checked(extensions_len(opcode))).ok_or(Malformed::Truncated)?;
        let headers = Self {
            bth,
            opcode,
            extensions,
        };
        let pad = usize::from(bth.flags >> 4 & 0x3);
        match rest.len().checked_sub(pad) {
            Some(len) if pad == pad_for(len) => Ok((headers, &rest[..len])),
            _ => Err(Malformed::Padding),
        }
    }

    #[inline(always)]
    pub(crate) fn value(&self) -> Headers {
        let (opcode, bytes) = (self.opcode, &mut &self.extensions[..]);
        let extra = opcode.extra();
        // Fields are evaluated in this order, which is their order on the wire.
        Headers {
            bth: self.bth.value(opcode),
            deth: take(bytes, opcode.has_deth(), |raw: RawDeth| Deth {
                qkey: Qkey(raw.qkey.get()),
                src_qp: Qpn::new(raw.src_qp.number()),
                reserved: raw.src_qp.tag(),
            }),
            feth: take(bytes, opcode.has_feth(), |raw: U32| Feth(raw.get())),
            reth: take(bytes, opcode.has_reth(), |raw: RawReth| Reth {
                addr: raw.addr.get(),
                rkey: Rkey(raw.rkey.get()),
                len: raw.len.get(),
            }),
            atomic_eth: take(bytes, opcode.has_atomic_eth(), |raw: RawAtomicEth| {
                AtomicEth {
                    addr: raw.addr.get(),
                    rkey: Rkey(raw.rkey.get()),
                    swap_add: raw.swap_add.get(),
                    compare: raw.compare.get(),
                }
            }),
            aeth: take(bytes, opcode.has_aeth(), |raw: TaggedU24| Aeth {
                syndrome: Syndrome::from_byte(raw.tag()),
                msn: raw.number(),
            }),
            atomic_ack: take(bytes, opcode.has_atomic_ack(), U64::get),
            immediate: take(bytes, extra == Extra::Immediate, U32::get),
            invalidate: take(bytes, extra == Extra::Invalidate, |raw: U32| {
                Rkey(raw.get())
            }),
        }
    }
}

#[inline(always)]
fn extensions_len(opcode: Opcode) -> usize {
    let size = |present: bool, size: usize| usize::from(present) * size;
    size(opcode.has_deth(), size_of::<RawDeth>())
        + size(opcode.has_feth(), size_of::<U32>())
        + size(opcode.has_reth(), size_of::<RawReth>())
        + size(opcode.has_atomic_eth(), size_of::<RawAtomicEth>())
        + size(opcode.has_aeth(), size_of::<TaggedU24>())
        + size(opcode.has_atomic_ack(), size_of::<U64>())
        + size(opcode.extra() != Extra::None, size_of::<U32>())
}

impl Headers {
    /// How many bytes the headers take.
    #[inline]
    pub fn wire_len(&self) -> usize {
        BTH_LEN + extensions_len(self.bth.opcode)
    }

    /// Fills `out`, which is [`wire_len`](Self::wire_len) long.
    pub(crate) fn write(&self, payload_len: usize, out: &mut [u8]) {
        let opcode = self.bth.opcode;
        let extra = opcode.extra();
        let (bth, mut rest) = out.split_at_mut(BTH_LEN);
        bth.copy_from_slice(RawBth::new(&self.bth, pad_for(payload_len)).as_bytes());
        let out = &mut rest;
        put(out, opcode.has_deth(), self.deth, |deth| RawDeth {
            qkey: deth.qkey.0.into(),
            src_qp: TaggedU24::new(deth.reserved, deth.src_qp.get()),
        });
        put(out, opcode.has_feth(), self.feth, |feth| U32::new(feth.0));
        put(out, opcode.has_reth(), self.reth, |reth| RawReth {
            addr: reth.addr.into(),
            rkey: reth.rkey.0.into(),
            len: reth.len.into(),
        });
        put(out, opcode.has_atomic_eth(), self.atomic_eth, |eth| {
            RawAtomicEth {
                addr: eth.addr.into(),
                rkey: eth.rkey.0.into(),
                swap_add: eth.swap_add.into(),
                compare: eth.compare.into(),
            }
        });
        put(out, opcode.has_aeth(), self.aeth, |aeth| {
            TaggedU24::new(aeth.syndrome.byte(), aeth.msn)
        });
        put(out, opcode.has_atomic_ack(), self.atomic_ack, U64::new);
        put(out, extra == Extra::Immediate, self.immediate, U32::new);
        put(out, extra == Extra::Invalidate, self.invalidate, |rkey| {
            U32::new(rkey.0)
        });
    }
}

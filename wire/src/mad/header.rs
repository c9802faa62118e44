//! The 24-byte header that opens every MAD, and where each class keeps its data. A field is given
//! as its byte, its first bit and its width in bits.

use super::field::values;
use super::{Area, Field, MAD_LEN};

/// The size of the common header, in bytes.
pub const LEN: usize = 24;

/// The version of the MAD format.
pub const BASE_VERSION: Field<u8> = Field::new(0, 0, 8);
/// The management class.
pub const CLASS: Field<Class> = Field::new(1, 0, 8);
/// The version of that class.
pub const CLASS_VERSION: Field<u8> = Field::new(2, 0, 8);
/// The method, with its response bit.
pub const METHOD: Field<Method> = Field::new(3, 0, 8);
/// The outcome, in a response.
pub const STATUS: Field<MadStatus> = Field::new(4, 0, 16);
/// The transaction id, which a response repeats.
pub const TID: Field<u64> = Field::new(8, 0, 64);
/// What the method acts on.
pub const ATTRIBUTE_ID: Field<u16> = Field::new(16, 0, 16);
/// An argument whose meaning the attribute gives.
pub const ATTRIBUTE_MODIFIER: Field<u32> = Field::new(20, 0, 32);
/// The vendor, in a class for which [`Class::has_oui`] holds.
pub const OUI: Field<u32> = Field::new(37, 0, 24);

/// A management class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Class(pub u8);

impl Class {
    /// Communication management.
    pub const CM: Self = Self(0x07);

    /// Whether this is subnet management, which belongs to QP 0 and so does not exist on RoCE.
    pub fn is_subnet_management(self) -> bool {
        matches!(self.0, 0x01 | 0x81)
    }

    /// Whether this is one of the vendor classes 0x30 to 0x4f, whose header names the vendor.
    pub fn has_oui(self) -> bool {
        matches!(self.0, 0x30..=0x4f)
    }

    /// Whether an RMPP header follows the common one.
    pub fn has_rmpp(self) -> bool {
        self.headers_len() > LEN
    }

    /// The bytes of the common, RMPP and class headers, which every RMPP segment repeats.
    pub fn headers(self) -> Area {
        Area::new(0, self.headers_len())
    }

    /// The data that follows the headers.
    pub fn data(self) -> Area {
        Area::new(self.headers_len(), MAD_LEN - self.headers_len())
    }

    fn headers_len(self) -> usize {
        const SUBNET_ADMINISTRATION: u8 = 0x03;
        const DEVICE_MANAGEMENT: u8 = 0x06;
        const DEVICE_ADMINISTRATION: u8 = 0x10;
        const BOOT_INFORMATION: u8 = 0x12;
        match self.0 {
            SUBNET_ADMINISTRATION => 56,
            DEVICE_MANAGEMENT | DEVICE_ADMINISTRATION | BOOT_INFORMATION => 64,
            _ if self.has_oui() => 40,
            _ => LEN,
        }
    }
}

/// A management method. The top bit marks a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Method(pub u8);

impl Method {
    /// Reads an attribute.
    pub const GET: Self = Self(0x01);
    /// Writes an attribute.
    pub const SET: Self = Self(0x02);
    /// Carries a message that has no response.
    pub const SEND: Self = Self(0x03);
    /// Reports an event without a request.
    pub const TRAP: Self = Self(0x05);
    /// Answers a trap.
    pub const TRAP_REPRESS: Self = Self(0x07);
    /// Answers a Get or a Set.
    pub const GET_RESP: Self = Self(0x81);

    const RESPONSE_BIT: u8 = 0x80;

    /// Whether the method answers a request.
    pub fn is_response(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0 || self == Self::TRAP_REPRESS
    }

    /// The method with its response bit flipped, as in what an RMPP receiver sends back.
    pub fn reversed(self) -> Self {
        Self(self.0 ^ Self::RESPONSE_BIT)
    }
}

/// The status of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MadStatus(pub u16);

impl MadStatus {
    /// The request was carried out.
    pub const SUCCESS: Self = Self(0);
    /// Nothing here serves that method for that attribute.
    pub const UNSUPPORTED_METHOD_ATTRIBUTE: Self = Self(0x000c);
}

values!(wraps: Class, Method, MadStatus);

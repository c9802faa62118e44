//! Management datagrams: the common header, RMPP and the connection manager's messages.
//!
//! A [`Mad`] keeps all of its 256 bytes, and values are read and written through named
//! [`Field`]s. So reserved bits survive, and one field can be changed without touching the rest.
//!
//! ```
//! use rockfall_wire::Qpn;
//! use rockfall_wire::mad::{Mad, cm};
//!
//! let sent = cm::Kind::Req.message(7).with(cm::req::LOCAL_QPN, Qpn::new(17));
//! let received = Mad::parse(sent.as_bytes())?;
//! assert_eq!(cm::Kind::of(&received), Some(cm::Kind::Req));
//! assert_eq!(received.get(cm::req::LOCAL_QPN), Qpn::new(17));
//! # Ok::<(), rockfall_wire::mad::MadError>(())
//! ```

pub mod cm;
mod field;
pub mod header;
pub mod rmpp;

use std::fmt;

pub use field::{Area, Field, Value};
pub use header::{Class, MadStatus, Method};

/// The size of every MAD, in bytes.
pub const MAD_LEN: usize = 256;

const BASE_VERSION: u8 = 1;

/// Why bytes are not a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MadError {
    /// The payload has this length.
    #[error("a MAD has {MAD_LEN} bytes, but this one has {0}")]
    Length(usize),
    /// The header has this base version.
    #[error("MAD base version {0} is not the supported version {BASE_VERSION}")]
    BaseVersion(u8),
}

/// Data that does not fit the area it was meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{len} bytes of data do not fit in this message, which has room for {room}")]
pub struct TooLong {
    /// The length of the data, in bytes.
    pub len: usize,
    /// The size of the area, in bytes.
    pub room: usize,
}

/// One management datagram.
#[derive(Clone, PartialEq, Eq)]
pub struct Mad([u8; MAD_LEN]);

impl Mad {
    /// A MAD with this header, and zeros elsewhere.
    pub fn new(class: Class, class_version: u8, method: Method, attribute: u16, tid: u64) -> Self {
        Self([0; MAD_LEN])
            .with(header::BASE_VERSION, BASE_VERSION)
            .with(header::CLASS, class)
            .with(header::CLASS_VERSION, class_version)
            .with(header::METHOD, method)
            .with(header::ATTRIBUTE_ID, attribute)
            .with(header::TID, tid)
    }

    /// Copies the payload of a UD SEND to QP 1. Checks only its length and its base version.
    pub fn parse(payload: &[u8]) -> Result<Self, MadError> {
        let mad = Self(
            payload
                .try_into()
                .map_err(|_| MadError::Length(payload.len()))?,
        );
        match mad.get(header::BASE_VERSION) {
            BASE_VERSION => Ok(mad),
            other => Err(MadError::BaseVersion(other)),
        }
    }

    /// The bytes as they go on the wire.
    pub fn as_bytes(&self) -> &[u8; MAD_LEN] {
        &self.0
    }

    /// Reads a field.
    pub fn get<T: Value>(&self, field: Field<T>) -> T {
        field.read(&self.0)
    }

    /// Writes a field. Bits beyond its width are cut.
    pub fn set<T: Value>(&mut self, field: Field<T>, value: T) {
        field.write(&mut self.0, value);
    }

    /// [`set`](Self::set), for building a message in one expression.
    #[must_use]
    pub fn with<T: Value>(mut self, field: Field<T>, value: T) -> Self {
        self.set(field, value);
        self
    }

    /// Reads an area.
    pub fn area(&self, area: Area) -> &[u8] {
        &self.0[area.range()]
    }

    /// Gives an area to write in.
    pub fn area_mut(&mut self, area: Area) -> &mut [u8] {
        &mut self.0[area.range()]
    }

    /// Fills an area with `data` and then zeros.
    pub fn with_area(mut self, area: Area, data: &[u8]) -> Result<Self, TooLong> {
        let too_long = TooLong {
            len: data.len(),
            room: area.size(),
        };
        let (head, rest) = self
            .area_mut(area)
            .split_at_mut_checked(data.len())
            .ok_or(too_long)?;
        head.copy_from_slice(data);
        rest.fill(0);
        Ok(self)
    }

    /// The management class.
    pub fn class(&self) -> Class {
        self.get(header::CLASS)
    }

    /// The method, with its response bit.
    pub fn method(&self) -> Method {
        self.get(header::METHOD)
    }

    /// The transaction id.
    pub fn tid(&self) -> u64 {
        self.get(header::TID)
    }
}

impl fmt::Debug for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = self
            .0
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |last| last + 1);
        write!(f, "Mad(")?;
        if let Some(kind) = cm::Kind::of(self) {
            write!(f, "{kind:?} ")?;
        }
        self.0[..used]
            .iter()
            .try_for_each(|byte| write!(f, "{byte:02x}"))?;
        write!(f, ")")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_256_bytes_of_base_version_1_parse() {
        assert_eq!(Mad::parse(&[1; 255]), Err(MadError::Length(255)));
        assert_eq!(Mad::parse(&[1; 257]), Err(MadError::Length(257)));
        assert_eq!(Mad::parse(&[2; 256]), Err(MadError::BaseVersion(2)));
        assert_eq!(Mad::parse(&[1; 256]).unwrap().as_bytes(), &[1; 256]);
    }

    #[test]
    fn an_area_takes_what_fits_and_is_padded_with_zeros() {
        let mad = Mad::parse(&[1; 256]).unwrap();
        let area = cm::req::PRIVATE_DATA;
        assert!(mad.clone().with_area(area, &[9; 92]).is_ok());
        assert_eq!(
            mad.clone().with_area(area, &[9; 93]),
            Err(TooLong { len: 93, room: 92 })
        );
        assert_eq!(
            mad.with_area(area, &[9]).unwrap().as_bytes()[163..166],
            [1, 9, 0]
        );
    }
}

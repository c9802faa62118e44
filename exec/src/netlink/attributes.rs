//! Netlink's attributes: a length, a type and a value, padded to four bytes.

use rockfall_abi::netlink::nlattr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A list of attributes, as it is sent.
#[derive(Clone, Default)]
pub(crate) struct Attributes(pub(super) Vec<u8>);

impl Attributes {
    pub(crate) fn with(self, kind: u16, value: impl IntoBytes + Immutable) -> Self {
        self.with_bytes(kind, value.as_bytes())
    }

    pub(super) fn with_text(self, kind: u16, text: &str) -> Self {
        self.with_bytes(kind, &[text.as_bytes(), &[0]].concat())
    }

    /// Adds a nested attribute `kind`, with one `entry` for each item. It must be under 64 KiB.
    pub(super) fn with_table(
        self,
        kind: u16,
        entry: u16,
        entries: impl IntoIterator<Item = Self>,
    ) -> Self {
        let add = |table: Self, next: Self| table.with_bytes(entry, &next.0);
        self.with_bytes(kind, &entries.into_iter().fold(Self::default(), add).0)
    }

    fn with_bytes(mut self, nla_type: u16, value: &[u8]) -> Self {
        let nla_len = (size_of::<nlattr>() + value.len()) as u16;
        self.0
            .extend([nlattr { nla_len, nla_type }.as_bytes(), value].concat());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}

/// The value of the first attribute of this type. The search stops at a malformed attribute.
pub(super) fn find(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let (header, _) = nlattr::read_from_prefix(attributes).ok()?;
        let len = usize::from(header.nla_len);
        let value = attributes.get(size_of::<nlattr>()..len)?;
        if header.nla_type == kind {
            return Some(value);
        }
        attributes = attributes.get(len.next_multiple_of(4)..)?;
    }
}

pub(super) fn find_number(attributes: &[u8], kind: u16) -> Option<u32> {
    u32::read_from_bytes(find(attributes, kind)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_is_found_unless_it_is_cut_short_or_follows_a_malformed_one() {
        let list = Attributes::default().with_text(1, "odd!").with(2, 7_u32).0;
        assert_eq!(find(&list, 1), Some(&b"odd!\0"[..]));
        assert_eq!(
            [find_number(&list, 1), find_number(&list, 2)],
            [None, Some(7)]
        );
        assert!((0..list.len()).all(|len| find(&list[..len], 2).is_none()));
        assert_eq!(find(&[&[0; 4], &list[..]].concat(), 2), None);
    }
}

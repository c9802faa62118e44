//! The keys `private-data` and `offset` of a `set` rule.

use rockfall_wire::mad::{MAD_LEN, Mad, cm};

use super::error::{Problem, RuleError};
use super::keys::RuleKeys;
use super::matcher::narrow;
use super::value;
use crate::kind::{FrameKind, Kinds};

/// Bytes to write into the private data of a CM message.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PrivateData {
    offset: usize,
    bytes: Vec<u8>,
}

impl PrivateData {
    pub(super) const KEY: &str = "private-data";

    /// Parses the keys, and narrows `kinds` to the CM messages that have room for the bytes.
    pub(super) fn take(keys: &mut RuleKeys, kinds: &mut Kinds) -> Result<Option<Self>, RuleError> {
        let Some(bytes) = keys.take(Self::KEY, hex_bytes)? else {
            return match keys.has("offset") {
                true => Err(keys.blame_key("offset", "`offset` needs `private-data`".to_owned())),
                false => Ok(None),
            };
        };
        let offset = keys.take("offset", value::number(0..=MAD_LEN))?;
        let offset = offset.unwrap_or(0);
        let matched = narrow(*kinds, Kinds::CM, Self::KEY);
        let matched = matched.map_err(|problem| keys.blame_key(Self::KEY, problem))?;
        let (end, mut max_room) = (offset + bytes.len(), 0);
        *kinds = Kinds::NONE;
        for message in cm::Kind::ALL {
            let (kind, room) = (
                FrameKind::of_mad(&message.message(0)),
                message.private_data().size(),
            );
            if matched.contains(kind) {
                max_room = max_room.max(room);
                if end <= room {
                    *kinds = kinds.with(Kinds::of(&[kind]));
                }
            }
        }
        if *kinds == Kinds::NONE {
            let problem = format!(
                "this needs {end} bytes of private data, and what the rule matches has at most \
                 {max_room}; lower `offset`, or write fewer bytes"
            );
            return Err(keys.blame_value(Self::KEY, problem));
        }
        Ok(Some(Self { offset, bytes }))
    }

    /// Writes the bytes into a packet's payload, if that is a CM message with enough room.
    pub(crate) fn write(&self, payload: &mut [u8]) -> Option<()> {
        let mut mad = Mad::parse(payload).ok()?;
        let kind = cm::Kind::of(&mad)?;
        let area = mad.area_mut(kind.private_data());
        let target = area.get_mut(self.offset..self.offset + self.bytes.len())?;
        target.copy_from_slice(&self.bytes);
        payload.copy_from_slice(mad.as_bytes());
        Some(())
    }
}

fn hex_bytes(text: &str) -> Result<Vec<u8>, Problem> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair[0])? << 4 | digit(*pair.get(1)?)?) as u8);
    let digits = text.strip_prefix("0x").unwrap_or(text).as_bytes();
    let bytes: Option<Vec<u8>> = digits.chunks(2).map(byte).collect();
    bytes.filter(|it| !it.is_empty()).ok_or_else(|| {
        format!("`{text}` is not bytes in hex; write two digits for each byte, as in `0300`").into()
    })
}

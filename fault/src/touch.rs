//! How a capture says what a rule did to a frame.

/// What a rule did to a frame. The rule's name is the frame's comment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    /// It was changed, and went on as shown.
    Altered,
    /// It was dropped, held or answered.
    Taken,
    /// The rule wrote it, or let it go after holding it.
    Injected,
}

impl Touch {
    /// The pcapng option `epb_verdict`.
    pub const OPTION: u16 = 7;

    /// The value of that option: its kind "hardware", which is free in form, and a word.
    pub const fn value(self) -> &'static [u8] {
        match self {
            Self::Altered => b"\0altered",
            Self::Taken => b"\0taken",
            Self::Injected => b"\0injected",
        }
    }

    /// Reads the option's value.
    pub fn from_value(value: &[u8]) -> Option<Self> {
        let all = [Self::Altered, Self::Taken, Self::Injected];
        all.into_iter().find(|touch| touch.value() == value)
    }
}

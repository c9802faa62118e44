//! How a capture says what a rule did to a frame.

use rockfall_wire::keywords;

keywords! {
    /// What a rule did to a frame. The frame's first comment is the rule's name, and its second this.
    ///
    /// pcapng has `epb_verdict` for the purpose, but Wireshark 4.0 damages a file that has one when
    /// it saves it again.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Touch {
        /// The rule changed the frame. The capture shows the changed frame.
        Altered = "altered",
        /// The rule dropped, held or answered the frame.
        Taken = "taken",
        /// The rule wrote the frame, or released it after holding it.
        Injected = "injected",
    }
}

impl Touch {
    /// Reads the comment.
    pub fn from_word(word: &str) -> Option<Self> {
        let row = Self::NAMED.iter().find(|(name, _)| *name == word);
        row.map(|&(_, touch)| touch)
    }
}

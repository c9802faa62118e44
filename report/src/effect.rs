//! What a rule did to a frame. This follows from the frame's mark in the capture and the rule's
//! action.

use rockfall_fault::Touch;
use rockfall_wire::keywords;

keywords! {
    /// Each effect has the words that come before the rule's name.
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub enum RuleEffect {
        Changed = "changed by",
        Dropped = "dropped by",
        Lost = "lost to",
        Answered = "answered by",
        Held = "held by",
        /// The frame went no further, and the rule's action is not known.
        Taken = "taken by",
        Released = "let go by",
        Copied = "copied by",
        Written = "written by",
    }
}

impl RuleEffect {
    /// `action` is the first word of the rule.
    pub(super) fn of(touch: Touch, action: &str) -> Self {
        match (touch, action) {
            (Touch::Altered, _) => Self::Changed,
            (Touch::Taken, "drop" | "disconnect") => Self::Dropped,
            (Touch::Taken, "link-down" | "flap" | "reboot") => Self::Lost,
            (Touch::Taken, "reject" | "mra" | "rnr" | "nak") => Self::Answered,
            (Touch::Taken, "delay" | "reorder" | "hold" | "throttle" | "raise") => Self::Held,
            (Touch::Taken, _) => Self::Taken,
            (Touch::Injected, "delay" | "reorder" | "hold" | "throttle" | "raise") => {
                Self::Released
            }
            (Touch::Injected, "duplicate" | "replay") => Self::Copied,
            (Touch::Injected, _) => Self::Written,
        }
    }
}

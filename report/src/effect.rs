//! What a rule did to a frame. This follows from the frame's mark in the capture and the rule's
//! action.

use rockfall_fault::Touch;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RuleEffect {
    Changed,
    Dropped,
    Lost,
    Answered,
    Held,
    /// The frame went no further, and the rule's action is not known.
    Taken,
    Released,
    Copied,
    Written,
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

    /// The words that come before the rule's name.
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Changed => "changed by",
            Self::Dropped => "dropped by",
            Self::Lost => "lost to",
            Self::Answered => "answered by",
            Self::Held => "held by",
            Self::Taken => "taken by",
            Self::Released => "let go by",
            Self::Copied => "copied by",
            Self::Written => "written by",
        }
    }
}

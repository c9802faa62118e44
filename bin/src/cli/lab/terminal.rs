//! Puts the user's terminal in raw mode, for a program in a guest.

use std::io::{self, IsTerminal};

use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// While this lives, every key goes to the guest as it is typed, Ctrl-C included.
pub(super) struct RawTerminal(Termios);

impl RawTerminal {
    /// `None` unless both input and output are a terminal.
    pub(super) fn enable() -> Option<Self> {
        let before = tcgetattr(io::stdin())
            .ok()
            .filter(|_| io::stdout().is_terminal())?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw).ok()?;
        Some(Self(before))
    }

    /// The terminal's size, as rows and columns.
    pub(super) fn size(&self) -> (u16, u16) {
        console::Term::stdout().size()
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // A terminal that has gone needs no restoring.
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}

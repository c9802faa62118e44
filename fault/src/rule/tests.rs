//! Rules that parse, and mistakes that do not.

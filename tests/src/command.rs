//! Runs the `rockfall` command.

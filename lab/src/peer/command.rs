//! What to run on a peer.

use std::fmt;

use rockfall_agent::protocol::PeerProgram;

/// A program with its arguments. A string converts by [`Command::shell`], and an array by `new`.
#[derive(Clone, Debug)]
pub struct Command {
    pub(super) program: PeerProgram,
    name: String,
}

impl Command {
    /// A program and its arguments, run without a shell.
    pub fn new(argv: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let argv: Vec<String> = argv.into_iter().map(|a| a.as_ref().into()).collect();
        Self {
            name: argv.join(" "),
            program: PeerProgram {
                argv,
                ..PeerProgram::default()
            },
        }
    }

    /// A line for `sh`. A plain list of words is started directly, so that signals and waits apply
    /// to the program and not to a parent shell.
    pub fn shell(line: &str) -> Self {
        let name = line.to_owned();
        let command = match is_plain(line) {
            true => Self::new(line.split_whitespace()),
            false => Self::new(["sh", "-c", line]),
        };
        Self { name, ..command }
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.program.env.insert(name.into(), value.into());
        self
    }

    /// Runs it on a terminal of this size, which makes C programs flush each line as they print
    /// it. All output then arrives as standard output, with `\r\n` line ends.
    pub fn terminal(mut self, rows: u16, columns: u16) -> Self {
        self.program.terminal = Some((rows, columns));
        self
    }

    /// Keeps the terminal from sending SIGHUP to the program's children when the program exits.
    pub fn no_hangup(mut self) -> Self {
        self.program.no_hangup = true;
        self
    }
}

/// Whether the line is only a program and its arguments: no shell syntax, and none of `BUILT_IN`.
fn is_plain(line: &str) -> bool {
    const BUILT_IN: [&str; 14] = [
        ".", ":", "cd", "command", "eval", "exec", "exit", "export", "read", "set", "trap", "type",
        "ulimit", "wait",
    ];
    let is_ordinary = |c: char| c.is_ascii_alphanumeric() || " _-+./:,=@%".contains(c);
    let is_program = |word: &str| !word.contains('=') && !BUILT_IN.contains(&word);
    line.chars().all(is_ordinary) && line.split_whitespace().next().is_some_and(is_program)
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl From<&str> for Command {
    fn from(line: &str) -> Self {
        Self::shell(line)
    }
}

impl From<&String> for Command {
    fn from(line: &String) -> Self {
        Self::shell(line)
    }
}

impl From<String> for Command {
    fn from(line: String) -> Self {
        Self::shell(&line)
    }
}

impl<T: AsRef<str>, const N: usize> From<[T; N]> for Command {
    fn from(argv: [T; N]) -> Self {
        Self::new(argv)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_needs_a_shell_gets_one() {
        let argv = |line| Command::shell(line).program.argv;
        assert_eq!(argv("rping -c  -a ::1"), ["rping", "-c", "-a", "::1"]);
        for line in ["a | b", "A=1 b", "exit 3", "a 'b c'", "a\nb", "a *", ""] {
            assert_eq!(argv(line), ["sh", "-c", line]);
        }
    }
}

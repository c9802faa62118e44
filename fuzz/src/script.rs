//! An input as a list of steps. A separator divides the steps, so a mutation of one step does not
//! shift the others.

const SEPARATOR: &[u8] = b"\n--";

/// Keeps an input quick to run.
const MAX_STEPS: usize = 200;

/// The first `MAX_STEPS` steps of an input. Even an empty input has one step.
pub(crate) fn steps(input: &[u8]) -> impl Iterator<Item = Step<'_>> {
    let mut rest = Some(input);
    let steps = std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes
            .windows(SEPARATOR.len())
            .position(|window| window == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(Step(&bytes[..end.unwrap_or(bytes.len())]))
    });
    steps.take(MAX_STEPS)
}

/// The input that has these steps.
pub(crate) fn join(steps: &[Vec<u8>]) -> Vec<u8> {
    steps.join(SEPARATOR)
}

/// The fields of one step. Those that are missing are zero.
pub(crate) struct Step<'a>(&'a [u8]);

impl<'a> Step<'a> {
    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub(crate) fn word(&mut self) -> u16 {
        u16::from_be_bytes([self.byte(), self.byte()])
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    /// The next byte, modulo `len`. Zero if `len` is zero.
    pub(crate) fn index(&mut self, len: usize) -> usize {
        usize::from(self.byte()) % len.max(1)
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    pub(crate) fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }
}

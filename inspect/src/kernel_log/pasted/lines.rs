//! Splits bytes into lines of bounded length, with any line ending. A byte-order mark selects
//! UTF-16.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::bytes::Regex;

/// The kernel's lines are shorter. A longer line has lost its line breaks, and is read in pieces.
pub(super) const MAX_LINE: usize = 4096;

/// Where to cut a long line (at the empty group), best first: before a JSON record, an escaped line
/// end or a timestamp, and else after a stack frame or a word.
static CUTS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    let cuts = [
        r#"()\{ ?""#,
        r"()\\n",
        r"()\[ *[0-9]+\.[0-9]{6}\]",
        r"/0x[0-9a-f]+ ()",
        r" ()",
    ];
    cuts.map(|cut| Regex::new(cut).expect("it is valid"))
});

/// Calls `visit` with each line and its number. A line ends at LF, CR or both. NULs are dropped: a
/// crash or a log rotation leaves runs of them, and this also makes ASCII in UTF-16 readable.
pub(super) fn for_each(input: impl Read, mut visit: impl FnMut(usize, &str)) -> io::Result<()> {
    let decoder = DecodeReaderBytesBuilder::new().strip_bom(true).build(input);
    let mut input = BufReader::new(decoder);
    let (mut line, mut number, mut after_cr) = (Vec::new(), 1, false);
    let result = loop {
        let bytes = match input.fill_buf() {
            Ok([]) => break Ok(()),
            Ok(bytes) => bytes,
            Err(error) => break Err(error),
        };
        for &byte in bytes {
            match byte {
                0 => {}
                b'\n' | b'\r' if after_cr && line.is_empty() => after_cr = byte == b'\r',
                b'\n' | b'\r' => {
                    visit(number, &String::from_utf8_lossy(&line));
                    line.clear();
                    (number, after_cr) = (number + 1, byte == b'\r');
                }
                _ if line.len() < MAX_LINE => line.push(byte),
                _ => {
                    let cut = cut_position(&line);
                    visit(number, &String::from_utf8_lossy(&line[..cut]));
                    line.drain(..cut);
                    line.push(byte);
                }
            }
        }
        let consumed = bytes.len();
        input.consume(consumed);
    };
    visit(number, &String::from_utf8_lossy(&line));
    result
}

/// Where to cut a long line. Never in its first quarter, so that the total work stays linear.
fn cut_position(line: &[u8]) -> usize {
    let from = line.len() / 4;
    let last = |cut: &Regex| Some(cut.captures_iter(&line[from..]).last()?.get(1)?.start());
    CUTS.iter()
        .find_map(last)
        .map_or(line.len(), |it| from + it)
}

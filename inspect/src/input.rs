//! Opens a file that may be gzipped, and tells from its content what kind it is.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::capture;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const UTF16_MARKS: [[u8; 2]; 2] = [[0xff, 0xfe], [0xfe, 0xff]];
const HEAD_LEN: u64 = 1024;

/// What a file holds, once it is decompressed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// pcap or pcapng.
    Capture,
    /// Text, which may be a kernel log.
    Text,
    /// Something else, in words: `a file of type zip`.
    Other(String),
}

/// A file's kind, and its content from the start. It is read once, so it may be a pipe, and
/// `-` is standard input.
pub fn open(path: &Path) -> io::Result<(Kind, Box<dyn Read>)> {
    let (mut head, mut content) = match path == Path::new("-") {
        true => peek(Box::new(io::stdin()))?,
        false => peek(Box::new(File::open(path)?))?,
    };
    if head.starts_with(&GZIP) {
        (head, content) = peek(Box::new(MultiGzDecoder::new(content)))?;
    }
    Ok((kind(&head), content))
}

fn peek(mut content: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    let result = content.by_ref().take(HEAD_LEN).read_to_end(&mut head);
    // A stream that breaks off later does so again for whoever reads on.
    if head.is_empty() {
        result?;
    }
    Ok((head.clone(), Box::new(Cursor::new(head).chain(content))))
}

fn kind(head: &[u8]) -> Kind {
    let is_utf16 = UTF16_MARKS.iter().any(|mark| head.starts_with(mark));
    let is_binary = |byte: &u8| matches!(byte, 0..=6 | 14..=26 | 28..=31);
    if capture::is_capture(head) {
        Kind::Capture
    } else if head.is_empty() {
        Kind::Other("empty".to_owned())
    } else if is_utf16 || head.iter().filter(|byte| is_binary(byte)).count() * 50 < head.len() {
        Kind::Text
    } else {
        let known = infer::get(head).map(|it| format!("a file of type {}", it.extension()));
        Kind::Other(known.unwrap_or_else(|| "binary data of an unknown type".to_owned()))
    }
}

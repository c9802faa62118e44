//! Opens a file that may be gzipped, and tells from its content what kind it is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::capture;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const UTF16_MARKS: [[u8; 2]; 2] = [[0xff, 0xfe], [0xfe, 0xff]];
const HEAD_LEN: u64 = 1024;
/// A log that was truncated while open for writing begins with as many NULs as it had bytes.
const MAX_NULS: u64 = 4 << 30;

/// What a file holds, once it is decompressed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// pcap or pcapng.
    Capture,
    /// Text, which may be a kernel log.
    Text,
    /// Something else, in words: `a file of type zip`.
    Other(String),
}

/// A file's kind, and its content from the start. It is read once, so it may be a pipe, and
/// `-` is standard input.
pub fn open(path: &Path) -> io::Result<(InputKind, Box<dyn Read>)> {
    let (mut head, mut content) = match path == Path::new("-") {
        true => peek(Box::new(io::stdin()))?,
        false => peek(Box::new(File::open(path)?))?,
    };
    if head.starts_with(&GZIP) {
        (head, content) = peek(Box::new(MultiGzDecoder::new(content)))?;
    }
    match kind(&head) {
        Some(kind) => Ok((kind, content)),
        None if head.contains(&0) => Ok(text_among_nuls(content)),
        None => Ok((unknown_binary(), content)),
    }
}

/// Classifies a file by its first bytes that are not NUL, and drops the NULs among them.
fn text_among_nuls(content: Box<dyn Read>) -> (InputKind, Box<dyn Read>) {
    const NULS: [u8; 8192] = [0; 8192];
    let mut content = BufReader::with_capacity(NULS.len(), content);
    let (mut head, mut read) = (Vec::<u8>::new(), 0);
    while head.len() < HEAD_LEN as usize
        && read < MAX_NULS
        && let Ok(bytes @ [_, ..]) = content.fill_buf()
    {
        if !NULS.starts_with(bytes) {
            head.extend(bytes.iter().filter(|&&byte| byte != 0));
        }
        let len = bytes.len();
        content.consume(len);
        read += len as u64;
    }
    let is_mostly_ascii = head.iter().filter(|byte| !byte.is_ascii()).count() * 4 < head.len();
    let kind = match is_text(&head) && is_mostly_ascii {
        true => InputKind::Text,
        false => unknown_binary(),
    };
    (kind, Box::new(Cursor::new(head).chain(content)))
}

fn peek(mut content: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    let result = content.by_ref().take(HEAD_LEN).read_to_end(&mut head);
    // An error after the first byte is ignored here, since the next read gives it again.
    if head.is_empty() {
        result?;
    }
    Ok((head.clone(), Box::new(Cursor::new(head).chain(content))))
}

fn kind(head: &[u8]) -> Option<InputKind> {
    let is_utf16 = UTF16_MARKS.iter().any(|mark| head.starts_with(mark));
    if capture::is_capture(head) {
        Some(InputKind::Capture)
    } else if head.is_empty() {
        Some(InputKind::Other("empty".to_owned()))
    } else if is_utf16 || is_text(head) {
        Some(InputKind::Text)
    } else {
        infer::get(head).map(|it| InputKind::Other(format!("a file of type {}", it.extension())))
    }
}

fn is_text(head: &[u8]) -> bool {
    let is_control = |byte: &u8| matches!(byte, 0..=6 | 14..=26 | 28..=31);
    head.iter().filter(|byte| is_control(byte)).count() * 50 < head.len()
}

fn unknown_binary() -> InputKind {
    InputKind::Other("binary data of an unknown type".to_owned())
}

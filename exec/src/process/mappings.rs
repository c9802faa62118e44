//! A process's mappings, from its `/proc/self/maps`.
//!
//! From Linux 6.11 the file answers a query for one address, whatever the number of mappings. Before
//! that, all of its text is read.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Vma {
    pub(super) range: Range<u64>,
    is_readable: bool,
    is_writable: bool,
    pub(super) is_shared: bool,
}

pub(super) struct VmaReader<'a> {
    file: &'a File,
    /// All mappings, sorted by address. Read only if the kernel lacks `PROCMAP_QUERY`.
    listed: Option<Vec<Vma>>,
}

impl<'a> VmaReader<'a> {
    pub(super) fn new(file: &'a File) -> Self {
        Self { file, listed: None }
    }

    /// Whether one mapping can be looked up without reading all of them.
    pub(super) fn can_query(&self) -> bool {
        query(self.file, 0) != Err(Errno::ENOTTY)
    }

    /// The mapping that holds the address, or else the next above it.
    pub(super) fn next_from(&mut self, address: u64) -> Option<Vma> {
        if self.listed.is_none() {
            match query(self.file, address) {
                Err(Errno::ENOTTY) => self.listed = Some(parse(&read_text(self.file))),
                answer => return answer.ok(),
            }
        }
        let listed = self.listed.as_ref()?;
        let index = listed.partition_point(|mapping| mapping.range.end <= address);
        listed.get(index).cloned()
    }

    /// Whether the whole range is mapped and readable, and also writable if `is_written`.
    pub(super) fn cover(&mut self, mut range: Range<u64>, is_written: bool) -> bool {
        while !range.is_empty() {
            let usable = self.next_from(range.start).filter(|it| {
                it.range.start <= range.start && it.is_readable && (it.is_writable || !is_written)
            });
            match usable {
                Some(mapping) => range.start = mapping.range.end,
                None => return false,
            }
        }
        true
    }
}

/// `struct procmap_query`.
#[repr(C)]
#[derive(Default)]
struct ProcmapQuery {
    size: u64,
    query_flags: u64,
    query_addr: u64,
    vma_start: u64,
    vma_end: u64,
    vma_flags: u64,
    /// Zeros here ask for no name and no build id.
    rest: [u64; 7],
}

#[allow(unsafe_code)]
fn query(file: &File, address: u64) -> Result<Vma, Errno> {
    const COVERING_OR_NEXT: u64 = 0x10;
    let mut query = ProcmapQuery {
        size: size_of::<ProcmapQuery>() as u64,
        query_flags: COVERING_OR_NEXT,
        query_addr: address,
        ..ProcmapQuery::default()
    };
    let request = nix::request_code_readwrite!(b'f', 17, size_of::<ProcmapQuery>());
    // SAFETY: PROCMAP_QUERY writes only within the structure, which names no other buffer.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut query) })?;
    let has = |bit: u32| query.vma_flags & (1 << bit) != 0;
    Ok(Vma {
        range: query.vma_start..query.vma_end,
        is_readable: has(0),
        is_writable: has(1),
        is_shared: has(3),
    })
}

fn read_text(file: &File) -> String {
    let (mut text, mut page) = (Vec::new(), [0; 4096]);
    while let Ok(len @ 1..) = file.read_at(&mut page, text.len() as u64) {
        text.extend_from_slice(&page[..len]);
    }
    String::from_utf8_lossy(&text).into_owned()
}

fn parse(text: &str) -> Vec<Vma> {
    let mapping = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (from, to) = range.split_once('-')?;
        let [from, to] = [from, to].map(|address| u64::from_str_radix(address, 16).ok());
        let &[read, write, _, sharing] = rest.as_bytes().first_chunk()?;
        Some(Vma {
            range: from?..to?,
            is_readable: read == b'r',
            is_writable: write == b'w',
            is_shared: sharing == b's',
        })
    };
    text.lines().filter_map(mapping).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_may_span_mappings_but_no_gap_and_no_missing_right() {
        let text = "1000-2000 rw-p 0\n2000-3000 rw-s 0\n3000-4000 r--p 0\n5000-6000 rw-p 0\n";
        let (file, listed) = (&File::open("/dev/null").unwrap(), Some(parse(text)));
        let mut map = VmaReader { file, listed };
        assert!(map.cover(0x1800..0x3000, true));
        assert!(!map.cover(0x1800..0x3001, true));
        assert!(map.cover(0x1800..0x4000, false));
        assert!(!map.cover(0x3800..0x5001, false));
        assert!(!map.cover(0xfff..0x1001, false));
    }

    #[test]
    fn parsing_the_text_and_querying_give_the_same_mapping() {
        let file = &File::open("/proc/self/maps").unwrap();
        let code = parse as *const () as u64;
        let listed = Some(parse(&read_text(file)));
        let from_text = VmaReader { file, listed }.next_from(code).unwrap();
        assert!(from_text.range.contains(&code) && !from_text.is_writable);
        assert_eq!(VmaReader::new(file).next_from(code), Some(from_text));
    }
}

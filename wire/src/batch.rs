//! A run of frames in one buffer that is used again and again, so that no frame is allocated.

use std::ops::Range;

/// Frames on their way to a link, in order.
#[derive(Debug)]
pub struct Batch {
    /// Only grows, so that a frame's room need not be zeroed first.
    bytes: Vec<u8>,
    frames: Vec<Range<usize>>,
    capacity: usize,
}

impl Batch {
    /// An empty batch that is full at that many frames.
    pub fn new(capacity: usize) -> Self {
        Self {
            bytes: Vec::new(),
            frames: Vec::with_capacity(capacity),
            capacity,
        }
    }

    /// How many frames it holds.
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether it is not yet full. A producer that can wait stops when it is.
    pub fn has_room(&self) -> bool {
        self.frames.len() < self.capacity
    }

    /// Adds a frame of that length and returns it, holding old bytes, for the caller to fill.
    pub fn reserve(&mut self, len: usize) -> &mut [u8] {
        let start = self.frames.last().map_or(0, |last| last.end);
        if self.bytes.len() < start + len {
            self.bytes.resize(start + len, 0);
        }
        self.frames.push(start..start + len);
        &mut self.bytes[start..start + len]
    }

    /// Adds a copy of a frame.
    pub fn push(&mut self, frame: &[u8]) {
        self.reserve(frame.len()).copy_from_slice(frame);
    }

    /// Takes the last frame back.
    pub fn pop(&mut self) {
        self.frames.pop();
    }

    /// The frame at `index`.
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.frames.get(index)?.clone()])
    }

    /// The frame at `index`, to change.
    pub fn get_mut(&mut self, index: usize) -> Option<&mut [u8]> {
        Some(&mut self.bytes[self.frames.get(index)?.clone()])
    }

    /// The frames, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.frames.iter().map(|range| &self.bytes[range.clone()])
    }

    /// Forgets the frames and keeps the buffer.
    pub fn clear(&mut self) {
        self.frames.clear();
    }
}

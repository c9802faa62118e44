//! A batch of frames in one reused buffer, so that no frame needs an allocation.

use std::ops::Range;

const CACHE_LINE_BYTES: usize = 64;

/// Frames on their way to a link, in order.
#[derive(Debug)]
pub struct Batch {
    /// Never shrinks, so that the space for a frame need not be zeroed first.
    bytes: Vec<u8>,
    /// The offset in `bytes` from which the space is free.
    used: usize,
    frames: Vec<Range<usize>>,
    capacity: usize,
}

impl Batch {
    /// An empty batch. `capacity` is in frames, and only [`has_room`](Self::has_room) checks it.
    pub fn new(capacity: usize) -> Self {
        Self {
            bytes: Vec::new(),
            used: 0,
            frames: Vec::with_capacity(capacity),
            capacity,
        }
    }

    /// Sets the number of frames at which the batch is full.
    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    /// How many frames the batch holds.
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// Whether the batch holds no frame.
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether the batch is not yet full. A producer that can wait stops when it is.
    pub fn has_room(&self) -> bool {
        self.frames.len() < self.capacity
    }

    /// Adds a frame of `len` bytes, and returns it for the caller to fill. It is not zeroed.
    pub fn reserve(&mut self, len: usize) -> &mut [u8] {
        self.reserve_around(len, 0)
    }

    /// Like `reserve`, but aligns the byte at offset `payload` to a cache line, for faster copying.
    #[inline]
    pub fn reserve_around(&mut self, len: usize, payload: usize) -> &mut [u8] {
        if self.bytes.len() < self.used + CACHE_LINE_BYTES + len {
            self.bytes.resize(self.used + CACHE_LINE_BYTES + len, 0);
        }
        let address = self.bytes.as_ptr().addr() + self.used + payload;
        let start = self.used + address.wrapping_neg() % CACHE_LINE_BYTES;
        let range = start..start + len;
        self.used = range.end;
        self.frames.push(range.clone());
        &mut self.bytes[range]
    }

    /// Adds a copy of a frame.
    pub fn push(&mut self, frame: &[u8]) {
        self.reserve(frame.len()).copy_from_slice(frame);
    }

    /// Adds a copy of a frame before the one at `index`.
    ///
    /// # Panics
    /// If `index` is beyond the length.
    pub fn insert(&mut self, index: usize, frame: &[u8]) {
        self.push(frame);
        self.frames[index..].rotate_right(1);
    }

    /// Takes out the frame at `index`.
    ///
    /// # Panics
    /// If there is none.
    pub fn remove(&mut self, index: usize) {
        let removed = self.frames.remove(index);
        if self.frames.is_empty() {
            self.used = 0;
        } else if removed.end == self.used {
            self.used = removed.start;
        }
    }

    /// Removes the last frame.
    pub fn pop(&mut self) {
        if let Some(last) = self.len().checked_sub(1) {
            self.remove(last);
        }
    }

    /// The frame at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        Some(&self.bytes[self.frames.get(index)?.clone()])
    }

    /// The frame at `index`, to change.
    #[inline]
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
        self.used = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_keep_their_bytes_as_others_come_and_go() {
        let mut batch = Batch::new(4);
        batch.push(b"one");
        batch.push(b"three");
        batch.insert(1, b"two");
        batch.pop();
        batch.push(b"fourth");
        batch.remove(0);
        batch.push(b"fifth");
        let frames: Vec<_> = batch.iter().collect();
        assert_eq!(frames, [&b"two"[..], b"fourth", b"fifth"]);
    }
}

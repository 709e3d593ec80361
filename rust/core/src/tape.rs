//! A vector whose clones share one buffer, so that keeping every past prompt costs nothing.
//!
//! A written item never changes or moves. Of all the clones that end where the buffer's items end, the first to
//! append claims the space that follows; any other copies itself to a new buffer first.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

struct Buffer<T> {
    cells: Box<[UnsafeCell<MaybeUninit<T>>]>,
    /// How many cells are written, or are being written by the one tape that claimed them.
    claimed: AtomicUsize,
}

// SAFETY: a cell is written once, by the tape that claimed it, and is only read through tapes made after that.
unsafe impl<T: Send + Sync> Sync for Buffer<T> {}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        for cell in &mut self.cells[..*self.claimed.get_mut()] {
            // SAFETY: every claimed cell was written, since nothing between a claim and its write can unwind.
            unsafe { cell.get_mut().assume_init_drop() }
        }
    }
}

pub struct Tape<T> {
    buffer: Option<Arc<Buffer<T>>>,
    len: usize,
}

impl<T: Clone> Tape<T> {
    pub fn push(&mut self, item: T) {
        // SAFETY: the item is moved, and not dropped here.
        unsafe { self.take_from(std::slice::from_ref(&*ManuallyDrop::new(item))) }
    }

    pub fn append(&mut self, mut items: Vec<T>) {
        // SAFETY: the items are moved, and forgotten by the vector at once.
        unsafe {
            self.take_from(&items);
            items.set_len(0);
        }
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Moves the bits of `items` to the end. Unless they are `Copy`, the caller must not drop them afterwards.
    unsafe fn take_from(&mut self, items: &[T]) {
        if items.is_empty() {
            return;
        }
        let end = self.len + items.len();
        let claim = |buffer: &Arc<Buffer<T>>| {
            end <= buffer.cells.len()
                && buffer.claimed.compare_exchange(self.len, end, Ordering::AcqRel, Ordering::Acquire).is_ok()
        };
        if !self.buffer.as_ref().is_some_and(claim) {
            // Grows by an eighth rather than doubling: a server holds several tapes for each of many sessions.
            let room = end + end / 8 + 4;
            let mut cells = self.cells(room);
            cells.resize_with(room, || UnsafeCell::new(MaybeUninit::uninit()));
            self.buffer = Some(Arc::new(Buffer { cells: cells.into(), claimed: AtomicUsize::new(end) }));
        }
        if let Some(buffer) = &self.buffer {
            let target = UnsafeCell::raw_get(buffer.cells[self.len..end].as_ptr()).cast::<T>();
            // SAFETY: this tape alone has claimed these cells, and no tape reaches them yet.
            unsafe { target.copy_from_nonoverlapping(items.as_ptr(), items.len()) }
        }
        self.len = end;
    }

    /// The items for a new buffer of `room` cells: moved if no other tape has them, and otherwise cloned.
    fn cells(&mut self, room: usize) -> Vec<UnsafeCell<MaybeUninit<T>>> {
        if let Some(own) = self.buffer.as_mut().and_then(Arc::get_mut)
            && *own.claimed.get_mut() == self.len
        {
            *own.claimed.get_mut() = 0;
            let mut cells = std::mem::take(&mut own.cells).into_vec();
            cells.reserve_exact(room - cells.len());
            return cells;
        }
        let mut cells = Vec::with_capacity(room);
        cells.extend(self.iter().map(|item| UnsafeCell::new(MaybeUninit::new(item.clone()))));
        cells
    }
}

impl<T: Copy + PartialEq> Tape<T> {
    /// Replaces everything from `start` on. The buffer stays shared if `items` begins with what was there.
    pub fn rewrite(&mut self, start: usize, items: &[T]) {
        let same = common_prefix(&self[start..], items);
        self.truncate(start + same);
        // SAFETY: the items are `Copy`.
        unsafe { self.take_from(&items[same..]) }
    }
}

/// How many leading items two slices share. Immediate for two views of one buffer.
pub fn common_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    const BLOCK: usize = 256;
    let len = a.len().min(b.len());
    if a.as_ptr() == b.as_ptr() || a[..len] == b[..len] {
        return len;
    }
    let blocks = a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK)).take_while(|(a, b)| a == b).count() * BLOCK;
    blocks + a[blocks..].iter().zip(&b[blocks..]).take_while(|(a, b)| a == b).count()
}

impl<T> Deref for Tape<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.buffer {
            // SAFETY: the first `len` cells were written before this tape reached them, and are never written again.
            Some(buffer) => unsafe { std::slice::from_raw_parts(buffer.cells.as_ptr().cast(), self.len) },
            None => &[],
        }
    }
}

impl<T> Clone for Tape<T> {
    fn clone(&self) -> Self {
        Self { buffer: self.buffer.clone(), len: self.len }
    }
}

impl<T> Default for Tape<T> {
    fn default() -> Self {
        Self { buffer: None, len: 0 }
    }
}

impl<T: Clone> FromIterator<T> for Tape<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut tape = Self::default();
        tape.append(items.into_iter().collect());
        tape
    }
}

impl<T: Serialize> Serialize for Tape<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, T: Deserialize<'de> + Clone> Deserialize<'de> for Tape<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_that_diverge_keep_their_own_items() {
        let mut first: Tape<u32> = [1, 2].into_iter().collect();
        let (before, mut second) = (first.clone(), first.clone());
        first.push(3);
        second.push(4);
        assert_eq!((&*before, &*first, &*second), (&[1, 2][..], &[1, 2, 3][..], &[1, 2, 4][..]));
        assert_eq!(before.as_ptr(), first.as_ptr());
    }

    #[test]
    fn a_rewrite_leaves_earlier_clones_alone() {
        let mut tape: Tape<u32> = [1, 2, 3].into_iter().collect();
        let before = tape.clone();
        tape.rewrite(1, &[2, 9, 9]);
        assert_eq!((&*before, &*tape), (&[1, 2, 3][..], &[1, 2, 9, 9][..]));
    }

    #[test]
    fn every_item_is_dropped_once() {
        let item = Arc::new(());
        let mut tape = Tape::default();
        for len in 0..100 {
            tape.push(item.clone());
            tape.truncate(len - len / 7 + 1);
        }
        drop(tape);
        assert_eq!(Arc::strong_count(&item), 1);
    }
}

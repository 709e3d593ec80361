//! An append-only vector whose clones share one allocation.
//!
//! Each prompt extends the one before it. Sharing the buffer lets a turn append its new tokens without copying the
//! history, while earlier prompts keep reading their own shorter length.
//!
//! An item that has been written never changes or moves while another clone can see it. When several clones end where
//! the buffer's items end, the first to append claims the space that follows, and the others copy themselves first.
//!
//! This crate has all the `unsafe` code under `ctxmode-core`. It has no dependencies, so `make miri` checks it quickly.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

struct Buffer<T> {
    cells: Box<[UnsafeCell<MaybeUninit<T>>]>,
    /// How many cells are written, or are being written by the one vector that claimed them.
    claimed: AtomicUsize,
}

// SAFETY: a cell is written once, by the vector that claimed it, and is only read through vectors made after that.
unsafe impl<T: Send + Sync> Sync for Buffer<T> {}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        for cell in &mut self.cells[..*self.claimed.get_mut()] {
            // SAFETY: every claimed cell was written, since nothing between a claim and its write can unwind.
            unsafe { cell.get_mut().assume_init_drop() }
        }
    }
}

/// A vector that is cheap to clone, and reads as a slice.
pub struct SharedVec<T> {
    buffer: Option<Arc<Buffer<T>>>,
    len: usize,
}

impl<T: Clone> SharedVec<T> {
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

    /// Shortens this clone only. Its next append copies it.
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
            // Grows by an eighth rather than doubling: a server holds several vectors for each of many sessions.
            let room = end + end / 8 + 4;
            let mut cells = self.cells(room);
            cells.resize_with(room, || UnsafeCell::new(MaybeUninit::uninit()));
            self.buffer = Some(Arc::new(Buffer { cells: cells.into(), claimed: AtomicUsize::new(end) }));
        }
        if let Some(buffer) = &self.buffer {
            let target = UnsafeCell::raw_get(buffer.cells[self.len..end].as_ptr()).cast::<T>();
            // SAFETY: this vector alone has claimed these cells, and no vector reaches them yet.
            unsafe { target.copy_from_nonoverlapping(items.as_ptr(), items.len()) }
        }
        self.len = end;
    }

    /// The items for a new buffer of `room` cells: moved if no other vector has them, and otherwise cloned.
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
        // If a clone panics, those before it are leaked, which is safe.
        cells.extend(self.iter().map(|item| UnsafeCell::new(MaybeUninit::new(item.clone()))));
        cells
    }
}

impl<T: Copy + PartialEq> SharedVec<T> {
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

impl<T> Deref for SharedVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.buffer {
            // SAFETY: the first `len` cells were written before this vector reached them, and are never written again.
            Some(buffer) => unsafe { std::slice::from_raw_parts(buffer.cells.as_ptr().cast(), self.len) },
            None => &[],
        }
    }
}

impl<T> Clone for SharedVec<T> {
    fn clone(&self) -> Self {
        Self { buffer: self.buffer.clone(), len: self.len }
    }
}

impl<T> Default for SharedVec<T> {
    fn default() -> Self {
        Self { buffer: None, len: 0 }
    }
}

impl<T: Clone> FromIterator<T> for SharedVec<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut vector = Self::default();
        vector.append(items.into_iter().collect());
        vector
    }
}

#[cfg(test)]
mod tests;

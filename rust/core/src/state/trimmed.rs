//! A list whose first items may be only in the log.
//!
//! A checkpoint leaves out the evicted messages and the slot changes that the prompt has told of. Asking for one of
//! those is [`Error::NeedsHistory`], upon which the caller replays the whole log and tries again.

use std::ops::Range;

use shared_vec::SharedVec;

use crate::error::{Error, Result};

#[derive(Clone)]
pub struct TrimmedList<T> {
    /// How many items come before `items`.
    skipped: u32,
    items: SharedVec<T>,
}

impl<T> Default for TrimmedList<T> {
    fn default() -> Self {
        Self { skipped: 0, items: SharedVec::default() }
    }
}

impl<T: Clone> TrimmedList<T> {
    pub fn new(skipped: u32, items: Vec<T>) -> Self {
        Self { skipped, items: items.into_iter().collect() }
    }

    pub fn skipped(&self) -> u32 {
        self.skipped
    }

    pub fn at_hand(&self) -> &[T] {
        &self.items
    }

    pub fn len(&self) -> usize {
        self.skipped as usize + self.items.len()
    }

    pub fn push(&mut self, item: T) {
        self.items.push(item);
    }

    pub fn truncate(&mut self, len: usize) {
        self.items.truncate(len.saturating_sub(self.skipped as usize));
    }

    pub fn range(&self, range: Range<usize>) -> Result<&[T]> {
        if range.is_empty() {
            return Ok(&[]);
        }
        let start = range.start.checked_sub(self.skipped as usize).ok_or(Error::NeedsHistory)?;
        let items = self.items.get(start..range.end - self.skipped as usize);
        items.ok_or_else(|| Error::Log("a stored record refers to something that the log does not have".into()))
    }

    pub fn since(&self, start: usize) -> Result<&[T]> {
        self.range(start..self.len())
    }

    pub fn get(&self, index: usize) -> Result<&T> {
        self.range(index..index.saturating_add(1))?.first().ok_or(Error::NeedsHistory)
    }

    /// This list with only the items from `start` on at hand.
    pub fn trimmed_to(&self, start: usize) -> Result<Self> {
        let items: SharedVec<T> = self.since(start)?.iter().cloned().collect();
        Ok(Self { skipped: (self.len() - items.len()) as u32, items })
    }
}

impl<T: Clone> FromIterator<T> for TrimmedList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self { skipped: 0, items: items.into_iter().collect() }
    }
}

//! A list of which a checkpoint keeps only the end.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::tape::Tape;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound(deserialize = "T: Deserialize<'de> + Clone"))]
pub struct Trail<T> {
    /// How many items before these are only in the log.
    skipped: u32,
    items: Tape<T>,
}

impl<T> Default for Trail<T> {
    fn default() -> Self {
        Self { skipped: 0, items: Tape::default() }
    }
}

impl<T: Clone> Trail<T> {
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

    /// This trail with only the items from `start` on at hand.
    pub fn end(&self, start: usize) -> Result<Self> {
        let items: Tape<T> = self.since(start)?.iter().cloned().collect();
        Ok(Self { skipped: (self.len() - items.len()) as u32, items })
    }
}

impl<T: Clone> FromIterator<T> for Trail<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self { skipped: 0, items: items.into_iter().collect() }
    }
}

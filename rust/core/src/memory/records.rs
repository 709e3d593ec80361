//! Stores a log's records in memory. They are appended on every turn but seldom read, so full pages are compressed.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use zstd::bulk::Compressor;

use crate::error::{Error, Result};

const PAGE: usize = 4 << 10;
/// A page that is larger than this holds one large record. Compressing it would slow the turn, so it is left as it is.
const MOST_COMPRESSED: usize = 64 << 10;
const LENGTH: usize = size_of::<usize>();

thread_local! {
    /// Kept for each thread, because making a compressor costs about as much as compressing a page.
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
}

#[derive(Default)]
pub struct Records {
    /// A page never changes, so logs that were forked share theirs.
    pages: Vec<Arc<Page>>,
    /// The page being filled: records end to end, each preceded by its length.
    open: Vec<u8>,
    /// The number of the first record in `open`. `next` is the number that the next record will get.
    opened: usize,
    next: usize,
}

struct Page {
    numbers: Range<usize>,
    bytes: Box<[u8]>,
    /// Its size before compression.
    size: usize,
    is_compressed: bool,
}

impl Records {
    pub fn len(&self) -> usize {
        self.next
    }

    /// What a record adds to the size of a page.
    pub fn size_of(record: &[u8]) -> usize {
        LENGTH + record.len()
    }

    /// The size of its pages that another log has too.
    pub fn shared_size(&self) -> usize {
        self.pages.iter().filter(|page| Arc::strong_count(page) > 1).map(|page| page.size).sum()
    }

    pub fn push(&mut self, record: &[u8]) {
        if self.open.len() + Self::size_of(record) > PAGE && !self.open.is_empty() {
            self.close_page();
        }
        let needed = self.open.len() + Self::size_of(record);
        self.open.reserve_exact(needed.next_multiple_of(PAGE / 4) - self.open.len());
        self.open.extend(record.len().to_ne_bytes());
        self.open.extend(record);
        self.next += 1;
        if needed > PAGE {
            self.close_page();
        }
    }

    fn close_page(&mut self) {
        let open = std::mem::take(&mut self.open);
        let compress = || COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(&open).ok());
        let packed = (open.len() <= MOST_COMPRESSED).then(compress).flatten();
        let (numbers, size, is_compressed) = (self.opened..self.next, open.len(), packed.is_some());
        self.pages.push(Page { numbers, bytes: packed.unwrap_or(open).into(), size, is_compressed }.into());
        self.opened = self.next;
    }

    /// Its first `len` records, and their size. At most one page is copied.
    pub fn first(&self, len: usize) -> Result<(Self, usize)> {
        let pages = self.pages[..self.pages.partition_point(|page| page.numbers.end <= len)].to_vec();
        let (opened, size) =
            (pages.last().map_or(0, |page| page.numbers.end), pages.iter().map(|page| page.size).sum::<usize>());
        let mut first = Self { pages, open: Vec::new(), opened, next: opened };
        self.read(opened..len, |record| first.push(record))?;
        let size = size + first.open.len();
        Ok((first, size))
    }

    /// Passes each record that has one of these numbers to `take`.
    pub fn read(&self, numbers: Range<usize>, mut take: impl FnMut(&[u8])) -> Result<()> {
        let mut read = |first: usize, bytes: &[u8]| {
            (first..numbers.end)
                .zip(records(bytes))
                .filter(|(number, _)| *number >= numbers.start)
                .for_each(|(_, record)| take(record));
        };
        let later = &self.pages[self.pages.partition_point(|page| page.numbers.end <= numbers.start)..];
        for page in later.iter().take_while(|page| page.numbers.start < numbers.end) {
            let unpacked = page.is_compressed.then(|| zstd::bulk::decompress(&page.bytes, page.size)).transpose();
            let unpacked = unpacked.map_err(|error| Error::Log(error.to_string()))?;
            read(page.numbers.start, unpacked.as_deref().unwrap_or(&page.bytes));
        }
        read(self.opened, &self.open);
        Ok(())
    }
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let record;
        (record, bytes) = rest.split_at(usize::from_ne_bytes(*length));
        Some(record)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_come_back_from_any_place() {
        let sizes = [0, 10, PAGE, 0, 1500, 1500, 1500, MOST_COMPRESSED + 1, 3, 0];
        let records: Vec<_> = (0..).zip(sizes).map(|(byte, size)| vec![byte; size]).collect();
        let mut kept = Records::default();
        records.iter().for_each(|record| kept.push(record));
        for start in 0..=records.len() {
            let mut read = Vec::new();
            assert_eq!(kept.read(start..usize::MAX, |record| read.push(record.to_vec())), Ok(()));
            assert_eq!(read, records[start..]);

            let (first, size) = kept.first(start).unwrap();
            read.clear();
            assert_eq!(first.read(0..usize::MAX, |record| read.push(record.to_vec())), Ok(()));
            assert_eq!(read, records[..start]);
            assert_eq!(size, read.iter().map(|record| Records::size_of(record)).sum::<usize>());
        }
    }
}

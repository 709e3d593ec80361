//! Stores a log's records in memory. They are appended on every turn but seldom read, so full pages are compressed.

use std::cell::RefCell;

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
    pages: Vec<Page>,
    /// The page being filled: records end to end, each preceded by its length.
    open: Vec<u8>,
    /// The number of the first record in `open`. `next` is the number that the next record will get.
    opened: usize,
    next: usize,
}

struct Page {
    first: usize,
    bytes: Box<[u8]>,
    /// Its size before compression, if it is compressed.
    size: Option<usize>,
}

impl Records {
    pub fn len(&self) -> usize {
        self.next
    }

    pub fn push(&mut self, record: &[u8]) {
        if self.open.len() + LENGTH + record.len() > PAGE && !self.open.is_empty() {
            let open = std::mem::take(&mut self.open);
            let compress = || COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(&open).ok());
            let packed = (open.len() <= MOST_COMPRESSED).then(compress).flatten();
            let size = packed.is_some().then_some(open.len());
            self.pages.push(Page { first: self.opened, bytes: packed.unwrap_or(open).into(), size });
            self.opened = self.next;
        }
        let needed = self.open.len() + LENGTH + record.len();
        self.open.reserve_exact(needed.next_multiple_of(PAGE / 4) - self.open.len());
        self.open.extend(record.len().to_ne_bytes());
        self.open.extend(record);
        self.next += 1;
    }

    /// Passes each record from number `start` on to `take`.
    pub fn read(&self, start: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
        let mut read =
            |first: usize, bytes: &[u8]| records(bytes).skip(start.saturating_sub(first)).for_each(&mut take);
        if start < self.opened {
            for page in &self.pages[self.pages.partition_point(|page| page.first <= start) - 1..] {
                let unpacked = page.size.map(|size| zstd::bulk::decompress(&page.bytes, size)).transpose();
                read(
                    page.first,
                    unpacked.map_err(|error| Error::Log(error.to_string()))?.as_deref().unwrap_or(&page.bytes),
                );
            }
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
            assert_eq!(kept.read(start, |record| read.push(record.to_vec())), Ok(()));
            assert_eq!(read, records[start..]);
        }
    }
}

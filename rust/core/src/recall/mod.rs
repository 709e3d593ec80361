//! Finds the evicted messages that a new one asks about.
//!
//! Ranking is BM25, with a share of each score passed to the neighbours, because an answer seldom repeats the words of
//! its question. A search reads a bounded number of postings, however long the session is.

mod index;
mod intent;
mod quote;
mod search;

pub use index::Index;
pub use quote::{answers, is_covered, quote};

//! Finds the passages that a new message asks about, among the messages that the prompt no longer shows.
//!
//! A long message is indexed as several passages, so that one long reply cannot use up the room. Ranking is BM25, with
//! a share of each score passed to the neighbours, because an answer seldom repeats the words of its question. A search
//! reads a bounded number of postings, however long the session is.

mod index;
mod query;
mod quote;
mod search;

pub use index::Index;
pub use query::{Intent, Query};
pub use quote::{Quotation, quote};
pub use search::Scope;

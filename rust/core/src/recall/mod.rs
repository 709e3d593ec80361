//! Finds the evicted messages that a new one asks about.
//!
//! Ranking is BM25, with a share of each score passed to the neighbours, because an answer seldom repeats the words of
//! its question. A search reads a bounded number of postings, however long the session is.

mod intent;
mod quote;
mod search;
mod terms;

use rustc_hash::FxHashMap;

use crate::text::Passage;
pub use quote::quote;
use search::Search;
use terms::terms;

const END: u32 = u32::MAX;

#[derive(Clone, Debug, Default)]
pub struct Index {
    chains: FxHashMap<u32, Chain>,
    /// All terms share one list, newest last: a list for each would cost more than the postings of most.
    postings: Vec<Posting>,
    messages: Vec<Message>,
    total_length: u64,
}

#[derive(Clone, Copy, Debug)]
struct Chain {
    newest: u32,
    messages: u32,
}

#[derive(Clone, Copy, Debug)]
struct Posting {
    /// The message, above two bits for how often it has the term.
    packed: u32,
    older: u32,
}

impl Posting {
    fn message(self) -> usize {
        (self.packed >> 2) as usize
    }

    fn frequency(self) -> f32 {
        ((self.packed & 3) + 1) as f32
    }
}

#[derive(Clone, Copy, Debug)]
struct Message {
    length: u16,
    asks: bool,
}

impl Index {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// Adds the next message.
    pub fn push(&mut self, passage: &Passage) {
        let message = self.messages.len();
        let mut length = 0u16;
        terms(&passage.text, |term| {
            length = length.saturating_add(1);
            let chain = self.chains.entry(term.key).or_insert(Chain { newest: END, messages: 0 });
            match self.postings.get_mut(chain.newest as usize).filter(|posting| posting.message() == message) {
                Some(posting) => posting.packed += u32::from(posting.packed & 3 < 3),
                None => {
                    self.postings.push(Posting { packed: (message as u32) << 2, older: chain.newest });
                    *chain = Chain { newest: self.postings.len() as u32 - 1, messages: chain.messages + 1 };
                }
            }
        });
        self.total_length += u64::from(length);
        let asks = passage.text.trim_end().ends_with(['?', '？']);
        self.messages.push(Message { length, asks });
    }

    /// At most `most` of the messages below `evicted`, best first, or none if the query does not call for any.
    ///
    /// The query is a message that has not been pushed yet. `similar` is empty, or an embedder's similarity to the
    /// query for each message, with NaN where it has none.
    pub fn search(&self, query: &str, evicted: usize, similar: &[f32], most: usize) -> Vec<usize> {
        let evicted = evicted.min(self.len());
        if evicted == 0 {
            return Vec::new();
        }
        let mut hits = Search::new(self, query, evicted, similar).hits();
        hits.truncate(most);
        hits
    }

    /// A term's postings, newest first.
    fn postings(&self, chain: Chain) -> impl Iterator<Item = Posting> {
        let at = |position: u32| self.postings.get(position as usize).copied();
        std::iter::successors(at(chain.newest), move |posting| at(posting.older))
    }
}

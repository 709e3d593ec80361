//! Which messages have which terms, in six bytes a posting: a server holds one index for each of many sessions.
//!
//! Postings lie in a few sorted runs of consecutive messages, oldest and largest first. A new message is a run of its
//! own, and a run is merged into the one before when it nears that one's size.

use std::sync::Arc;

use super::search::Search;
use crate::text::{Cues, Passage, Speaker, is_question, terms, words};

/// Each run is this many times the size of the next, or is too small for that to matter.
const GROWTH: usize = 8;
const SMALL: usize = 64;
/// A message of no more terms has no room for a subject beside a retraction.
const TERSE: u16 = 3;
/// As many messages as a posting can tell apart.
const RUN_MESSAGES: usize = 1 << 14;

#[derive(Clone, Default)]
pub struct Index {
    runs: Vec<Run>,
    pub(super) messages: Vec<Message>,
    pub(super) total_length: u64,
}

#[derive(Clone)]
struct Run {
    first: usize,
    /// By key, and then by message.
    postings: Arc<[Packed]>,
}

#[derive(Clone, Copy)]
#[repr(C, packed(2))]
struct Packed {
    key: u32,
    /// The message's place in its run, above two bits for how often it has the term.
    place: u16,
}

pub(super) struct Posting {
    pub message: usize,
    pub frequency: f32,
}

#[derive(Clone, Copy)]
pub(super) struct Message {
    pub length: u16,
    pub asks: bool,
    /// Whether it only takes something back: "scratch that".
    pub retracts: bool,
}

impl Run {
    fn of(&self, key: u32) -> &[Packed] {
        let rest = &self.postings[self.postings.partition_point(|posting| posting.key < key)..];
        // Most terms have few postings, so the end is looked for near the start.
        let mut near = 1;
        while rest.get(near - 1).is_some_and(|posting| posting.key == key) {
            near *= 2;
        }
        &rest[..rest[..near.min(rest.len())].partition_point(|posting| posting.key == key)]
    }
}

impl Index {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// Adds the next message.
    pub fn push(&mut self, passage: &Passage) {
        let mut postings = Vec::with_capacity(2 * SMALL);
        terms(&passage.text, |term| postings.push(Packed { key: term.key, place: 0 }));
        let length = u16::try_from(postings.len()).unwrap_or(u16::MAX);
        postings.sort_unstable_by_key(|posting| posting.key);
        postings.dedup_by(|next, first| {
            let is_same = next.key == first.key;
            first.place += u16::from(is_same && first.place < 3);
            is_same
        });
        let (message, mut first) = (self.len(), self.len());
        while let Some(run) = self.runs.pop_if(|run| {
            run.postings.len() <= SMALL.max(postings.len() * GROWTH) && message - run.first < RUN_MESSAGES
        }) {
            postings = merged(&run.postings, &postings, ((first - run.first) << 2) as u16);
            first = run.first;
        }
        self.runs.push(Run { first, postings: postings.into() });
        self.total_length += u64::from(length);
        let asks = is_question(passage.text.trim_end());
        let is_terse = passage.speaker == Speaker::User && length <= TERSE && passage.text.len() <= SMALL;
        let retracts = is_terse && words(&passage.text).any(|word| word.cues.has(Cues::RETRACTION));
        self.messages.push(Message { length, asks, retracts });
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

    /// How many messages have a term, and the newest of them.
    pub(super) fn holders(&self, key: u32) -> Option<(u32, usize)> {
        self.runs.iter().fold(None, |older, run| {
            let own = run.of(key);
            let count = older.map_or(0, |(count, _)| count) + own.len() as u32;
            own.last().map(|last| (count, run.first + usize::from(last.place >> 2))).or(older)
        })
    }

    /// A term's postings, newest first.
    pub(super) fn postings(&self, key: u32) -> impl Iterator<Item = Posting> {
        self.runs.iter().rev().flat_map(move |run| {
            run.of(key).iter().rev().map(|&Packed { place, .. }| Posting {
                message: run.first + usize::from(place >> 2),
                frequency: f32::from((place & 3) + 1),
            })
        })
    }
}

/// `shift` makes the places of `newer` count from the start of `older`.
fn merged(mut older: &[Packed], newer: &[Packed], shift: u16) -> Vec<Packed> {
    let mut all = Vec::with_capacity(older.len() + newer.len());
    for &Packed { key, place } in newer {
        let before;
        (before, older) = older.split_at(older.iter().take_while(|posting| posting.key <= key).count());
        all.extend_from_slice(before);
        all.push(Packed { key, place: place + shift });
    }
    all.extend_from_slice(older);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_is_found_in_every_message_that_has_it_past_the_size_of_a_run() {
        let (mut index, len) = (Index::default(), 2 * RUN_MESSAGES + 5);
        for number in 0..len {
            let text = if number % 7 == 0 { "parcel parcel depot" } else { "depot" };
            index.push(&Passage { index: number, turn: 0, speaker: Speaker::User, name: None, text: text.into() });
        }
        let mut key = 0;
        terms("parcel", |term| key = term.key);
        let expected: Vec<_> = (0..len).step_by(7).rev().map(|message| (message, 2.0)).collect();
        assert_eq!(index.holders(key), Some((expected.len() as u32, expected[0].0)));
        assert_eq!(index.postings(key).map(|found| (found.message, found.frequency)).collect::<Vec<_>>(), expected);
    }
}

//! Scores the evicted messages against one query, and decides whether any is worth a note.
//!
//! The less a query calls for the past, the better a message has to match and the fewer are returned.

use rustc_hash::FxHashMap;

use super::index::{Index, Posting};
use super::intent::{Intent, excerpt};
use crate::text::terms;

/// A search reads the rarest terms of a query, and the newest postings of each.
const MOST_TERMS: usize = 12;
const MOST_POSTINGS: usize = 128;
/// A term in more messages than this is no reason to interrupt a turn that asks nothing of the past.
const RARE: u32 = 4;
/// The most words with content in a query that only looks something up.
const LOOKUP: usize = 2;
/// BM25's saturation and its correction for length.
const K1: f32 = 1.2;
const B: f32 = 0.4;
/// The share of a message's score that goes to each neighbour, by distance.
const SHARES: [(isize, f32); 7] = [(-4, 0.15), (-3, 0.15), (-2, 0.3), (-1, 0.35), (2, 0.35), (3, 0.15), (4, 0.15)];

pub(super) struct Search<'a> {
    index: &'a Index,
    evicted: usize,
    similar: &'a [f32],
    intent: Intent,
    /// The query's terms that some message has, heaviest first.
    known: Vec<Known>,
    /// The weight of all its terms.
    total: f32,
    /// The weight of those that are whole words with content.
    subject: f32,
}

struct Known {
    key: u32,
    holders: u32,
    weight: f32,
    /// Whether only evicted messages have it.
    is_gone: bool,
    /// Whether it is a word with content, and not a piece of one.
    is_whole: bool,
}

#[derive(Clone, Copy)]
struct Match {
    message: usize,
    score: f32,
    /// The weight of the query's terms that the message has.
    shared: f32,
}

impl<'a> Search<'a> {
    pub fn new(index: &'a Index, query: &str, evicted: usize, similar: &'a [f32]) -> Self {
        let query = excerpt(query);
        let intent = Intent::of(query, index.messages.last().is_some_and(|last| last.asks));
        let mut all = Vec::with_capacity(32);
        terms(query, |term| all.push(term));
        all.sort_unstable_by(|a, b| a.key.cmp(&b.key).then(b.weight.total_cmp(&a.weight)));
        all.dedup_by_key(|term| term.key);
        let (mut known, mut total, mut subject) = (Vec::with_capacity(all.len()), 0.0, 0.0);
        for term in all {
            let found = index.holders(term.key);
            let holders = found.map_or(1, |(holders, _)| holders);
            let weight = term.weight * ((index.len() as f32 + 1.0) / (holders as f32 + 0.5)).ln();
            let is_whole = term.weight >= 1.0;
            total += weight;
            subject += if is_whole { weight } else { 0.0 };
            if let Some((_, newest)) = found {
                known.push(Known { key: term.key, holders, weight, is_gone: newest < evicted, is_whole });
            }
        }
        known.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        known.truncate(MOST_TERMS);
        Self { index, evicted, similar, intent, known, total, subject }
    }

    pub fn hits(&self) -> Vec<usize> {
        match self.intent {
            Intent::Past => self.thorough(0.1),
            Intent::Named => self.thorough(0.15),
            Intent::Question => self.brief(0.3, u32::MAX, 2),
            Intent::Passing => self.brief(0.5, RARE, 1),
        }
    }

    /// Every match with its neighbours, if the best has at least `share` of the query.
    fn thorough(&self, share: f32) -> Vec<usize> {
        let matches = self.matches(self.known.iter());
        let has_subject = self.known.iter().any(|term| term.is_whole);
        let needed = self.total * if has_subject { share } else { 0.5 };
        if !matches.iter().any(|found| found.shared >= needed) && self.nearest().is_none() {
            return Vec::new();
        }
        let mut scores = FxHashMap::<usize, f32>::default();
        scores.reserve(matches.len() * 4);
        let top = matches.iter().map(|found| found.score).fold(0.0, f32::max);
        // A word or two that one message has in full are looked up, and the talk around them is noise.
        let whole = || self.known.iter().filter(|term| term.is_whole);
        let is_lookup = self.intent == Intent::Past
            && (1..=LOOKUP).contains(&whole().count())
            && matches.iter().any(|found| found.shared >= self.subject * 0.7);
        for &Match { message, score, .. } in matches.iter().filter(|found| !is_lookup || found.score >= top * 0.3) {
            *scores.entry(message).or_default() += score;
            let next = (1, if self.index.messages[message].asks { 0.7 } else { 0.35 });
            for (distance, share) in SHARES.into_iter().chain([next]).filter(|_| score >= top * 0.3) {
                let near = message.checked_add_signed(distance).filter(|&near| near < self.evicted);
                if let Some(near) = near.filter(|&near| self.adds(near, distance, is_lookup)) {
                    *scores.entry(near).or_default() += score * share;
                }
            }
        }
        for (message, above) in self.deviations().take(self.evicted).enumerate().filter(|&(_, above)| above > 0.5) {
            *scores.entry(message).or_default() += top.max(1.0) * 0.15 * (above - 0.5);
        }
        let mut ranked: Vec<_> = scores.into_iter().collect();
        ranked.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
        ranked.into_iter().map(|(message, _)| message).collect()
    }

    /// Whether the message `near`, at `distance` from a match, is worth quoting with it.
    fn adds(&self, near: usize, distance: isize, is_lookup: bool) -> bool {
        let messages = &self.index.messages;
        let answers = near > 0 && messages[near - 1].asks;
        match distance {
            1 | 2 if messages[near].retracts => true,
            1 => answers || messages[near].length > 0,
            -1 if messages[near].asks => true,
            _ => !is_lookup && messages[near].length > 0,
        }
    }

    /// The `most` best messages that have `share` of the query in terms that left the window, with their answers.
    fn brief(&self, share: f32, most_holders: u32, most: usize) -> Vec<usize> {
        let gone = self.known.iter().filter(|term| term.is_gone && term.holders <= most_holders);
        let needed = self.total * share;
        let may_match =
            gone.clone().any(|term| term.is_whole) && gone.clone().map(|term| term.weight).sum::<f32>() >= needed;
        let mut matches = if may_match { self.matches(gone) } else { Vec::new() };
        matches.retain(|found| found.shared >= needed);
        matches.sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then(b.message.cmp(&a.message)));
        let nearest = self.nearest().filter(|_| self.intent == Intent::Question);
        let mut hits = Vec::new();
        for message in matches.iter().take(most).map(|found| found.message).chain(nearest) {
            let answer = (self.index.messages[message].asks && message + 1 < self.evicted).then_some(message + 1);
            let retraction = (message + 1..self.evicted).take(2).find(|&later| self.index.messages[later].retracts);
            for hit in [message].into_iter().chain(answer).chain(retraction) {
                if !hits.contains(&hit) {
                    hits.push(hit);
                }
            }
        }
        hits
    }

    /// The evicted messages that have any of `terms`, in order.
    fn matches<'t>(&self, terms: impl Iterator<Item = &'t Known>) -> Vec<Match> {
        let average = (self.index.total_length as f32 / self.index.len() as f32).max(1.0);
        let mut matches = Vec::new();
        for term in terms {
            let evicted = self.index.postings(term.key).skip_while(|posting| posting.message >= self.evicted);
            matches.extend(evicted.take(MOST_POSTINGS).map(|Posting { message, frequency }| {
                let length = f32::from(self.index.messages[message].length) / average;
                let score = term.weight * frequency * (K1 + 1.0) / (frequency + K1 * (1.0 - B + B * length));
                Match { message, score, shared: term.weight }
            }));
        }
        matches.sort_by_key(|found| found.message);
        matches.dedup_by(|next, first| {
            let is_same = next.message == first.message;
            if is_same {
                first.score += next.score;
                first.shared += next.shared;
            }
            is_same
        });
        matches
    }

    /// Each similarity in standard deviations above their mean, which compares across embedders as cosines do not.
    fn deviations(&self) -> impl Iterator<Item = f32> {
        let known = self.similar.iter().filter(|value| value.is_finite());
        let size = known.clone().count() as f32;
        let mean = known.clone().sum::<f32>() / size;
        let spread = (known.map(|value| (value - mean).powi(2)).sum::<f32>() / size).sqrt();
        let deviation = move |value: &f32| (value - mean) / spread;
        self.similar.iter().map(deviation).map(|above| if above.is_finite() { above } else { 0.0 })
    }

    /// The message most like the query, if it is evicted and far ahead of the usual.
    fn nearest(&self) -> Option<usize> {
        let (message, above) = self.deviations().enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
        (message < self.evicted && above > 3.0).then_some(message)
    }
}

//! Scores the passages that the prompt no longer shows against one query, and decides which are worth their tokens.
//!
//! The less a query calls for the past, the better a passage has to match and the fewer are returned.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::index::{Index, Posting};
use super::query::{Intent, Query};
use crate::text::Speaker;

/// A search reads the rarest terms of a query, and the newest postings of each.
const MOST_TERMS: usize = 32;
const MOST_POSTINGS: usize = 256;
/// A term in more passages than this is no reason to interrupt a turn that asks nothing of the past.
const RARE: u32 = 4;
/// The most words with content in a query that only looks something up.
const LOOKUP: usize = 2;
/// An answer of no more bytes, such as "No.", means nothing apart from its question.
const SHORT_ANSWER: usize = 32;
/// BM25's saturation and its correction for length.
const K1: f32 = 1.2;
const B: f32 = 0.4;
/// The share of a passage's score that goes to each neighbour, by distance.
const SHARES: [(isize, f32); 7] = [(-4, 0.15), (-3, 0.15), (-2, 0.3), (-1, 0.35), (2, 0.35), (3, 0.15), (4, 0.15)];
/// The share of a long message's best score that goes to its other passages, and from a reply to the requests around it.
const MESSAGE_SHARES: [(i32, f32); 3] = [(0, 0.3), (-1, 0.4), (1, 0.2)];
/// Only a match with this share of the best score passes any of it on.
const STRONG: f32 = 0.1;

/// Some bytes of one message's text.
#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    pub message: usize,
    pub span: Range<usize>,
}

/// Where to search.
pub struct Scope<'a> {
    /// Whether the prompt no longer shows a message.
    pub is_gone: &'a dyn Fn(usize) -> bool,
    /// Empty, or an embedder's similarity to the query for each message, with NaN where it has none.
    pub similar: &'a [f32],
    /// Whether there is room for all that bears on the query, and not just for its best match or two.
    pub is_wide: bool,
}

struct Search<'a> {
    index: &'a Index,
    scope: &'a Scope<'a>,
    intent: Intent,
    /// Whose long messages are worth most.
    favoured: Speaker,
    /// The query's terms that some passage has, heaviest first.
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
    /// Whether the newest passage that has it is gone from the prompt.
    is_gone: bool,
    /// Whether it is a word with content, and not a piece of one.
    is_whole: bool,
}

#[derive(Clone, Copy)]
struct Match {
    piece: usize,
    score: f32,
    /// The weight of the query's terms that the passage has, and how many of them are whole words.
    shared: f32,
    words: usize,
}

impl Index {
    /// At most `most` groups of passages, best first, or none if the query does not call for any. The passages of a
    /// group must be quoted together, as a question with its bare "no". The query is not in the index yet.
    pub fn search(&self, query: &Query, scope: &Scope, most: usize) -> Vec<Vec<Hit>> {
        let search = Search::new(self, query, scope);
        let pieces = match query.intent {
            Intent::Past => search.thorough(0.1),
            Intent::Named => search.thorough(0.15),
            Intent::Question if scope.is_wide => search.thorough(0.15),
            Intent::Question => search.brief(0.3, u32::MAX, 2),
            Intent::Passing => search.brief(0.5, RARE, 1),
            Intent::Step => search.for_step(),
        };
        pieces.into_iter().take(most).map(|piece| search.group(piece)).collect()
    }
}

impl<'a> Search<'a> {
    fn new(index: &'a Index, query: &Query, scope: &'a Scope) -> Self {
        let (mut known, mut total, mut subject) = (Vec::with_capacity(query.terms.len()), 0.0, 0.0);
        for term in &query.terms {
            let found = index.holders(term.key);
            let holders = found.map_or(1, |(holders, _)| holders);
            let weight = term.weight * ((index.pieces.len() as f32 + 1.0) / (holders as f32 + 0.5)).ln();
            let is_whole = term.weight >= 1.0;
            total += weight;
            subject += if is_whole { weight } else { 0.0 };
            if let Some((_, newest)) = found {
                let is_gone = (scope.is_gone)(index.pieces[newest].message as usize);
                known.push(Known { key: term.key, holders, weight, is_gone, is_whole });
            }
        }
        known.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        known.truncate(MOST_TERMS);
        Self {
            index,
            scope,
            intent: query.intent,
            favoured: if query.is_about_reply { Speaker::Assistant } else { Speaker::User },
            known,
            total,
            subject,
        }
    }

    fn is_gone(&self, piece: usize) -> bool {
        self.index.pieces.get(piece).is_some_and(|piece| (self.scope.is_gone)(piece.message as usize))
    }

    /// Every match with its neighbours, by worth for its size, if the best has at least `share` of the query.
    fn thorough(&self, share: f32) -> Vec<usize> {
        let (matches, pieces) = (self.matches(self.known.iter()), &self.index.pieces);
        let has_subject = self.known.iter().any(|term| term.is_whole);
        let needed = self.total * if has_subject { share } else { 0.5 };
        if !matches.iter().any(|found| found.shared >= needed) && self.nearest().is_none() {
            return Vec::new();
        }
        let mut scores = FxHashMap::<usize, f32>::default();
        scores.reserve(matches.len() * 4);
        let top = matches.iter().map(|found| found.score).fold(0.0, f32::max);
        // A word or two that one passage has in full are looked up, and the talk around them is noise.
        let whole = self.known.iter().filter(|term| term.is_whole).count();
        let is_lookup = self.intent == Intent::Past
            && (1..=LOOKUP).contains(&whole)
            && matches.iter().any(|found| found.shared >= self.subject * 0.7);
        for &Match { piece, score, .. } in matches.iter().filter(|found| !is_lookup || found.score >= top * 0.3) {
            *scores.entry(piece).or_default() += score;
            let next = (1, if pieces[piece].asks { 0.7 } else { 0.35 });
            let is_short = pieces[piece].siblings == 1;
            for (distance, share) in SHARES.into_iter().chain([next]).filter(|_| is_short && score >= top * STRONG) {
                let near = piece.checked_add_signed(distance).filter(|&near| self.is_gone(near));
                let is_turn = |&near: &usize| pieces[near].siblings == 1 || distance == 1;
                if let Some(near) = near.filter(is_turn).filter(|&near| self.adds(near, distance, is_lookup)) {
                    *scores.entry(near).or_default() += score * share;
                }
            }
        }
        // The best passage of a long message speaks for the rest of a user's message, and for the requests around a reply.
        for of_message in matches.chunk_by(|a, b| pieces[a.piece].message == pieces[b.piece].message) {
            let (piece, best) =
                (&pieces[of_message[0].piece], of_message.iter().map(|found| found.score).fold(0.0, f32::max));
            let shares = match piece.speaker {
                _ if is_lookup || best < top * STRONG || piece.siblings == 1 => &[][..],
                Speaker::User => &MESSAGE_SHARES[..1],
                _ => &MESSAGE_SHARES,
            };
            for &(distance, share) in shares {
                let near = self.pieces_of(piece.message.wrapping_add_signed(distance)).take(16);
                for near in near.filter(|&near| {
                    [Speaker::User, self.favoured].contains(&pieces[near].speaker) && self.is_gone(near)
                }) {
                    *scores.entry(near).or_default() += best * share;
                }
            }
        }
        for (message, above) in self.deviations().enumerate().filter(|&(_, above)| above > 0.5) {
            if let Some(first) = self.pieces_of(message as u32).next().filter(|&first| self.is_gone(first)) {
                *scores.entry(first).or_default() += top.max(1.0) * 0.15 * (above - 0.5);
            }
        }
        let worth = |(place, score): (usize, f32)| {
            let piece = &pieces[place];
            // A long reply says each thing at length, and mostly what the model could say again.
            let diluted = if [Speaker::User, self.favoured].contains(&piece.speaker) {
                1.0
            } else {
                f32::from(piece.siblings).powf(0.75)
            };
            (place, score / (piece.span().len() as f32 + 60.0).sqrt() / diluted)
        };
        let mut ranked: Vec<_> = scores.into_iter().map(worth).collect();
        ranked.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0)));
        ranked.into_iter().map(|(piece, _)| piece).collect()
    }

    /// Whether the passage `near`, at `distance` from a match, is worth quoting with it.
    fn adds(&self, near: usize, distance: isize, is_lookup: bool) -> bool {
        let pieces = &self.index.pieces;
        match distance {
            1 => pieces[near - 1].asks || pieces[near].length > 0,
            -1 if pieces[near].asks => true,
            _ => !is_lookup && pieces[near].length > 0,
        }
    }

    /// The `most` best passages that have `share` of the query in terms that left the prompt, with their answers.
    fn brief(&self, share: f32, most_holders: u32, most: usize) -> Vec<usize> {
        let gone = self.known.iter().filter(|term| term.is_gone && term.holders <= most_holders);
        let needed = self.total * share;
        let may_match =
            gone.clone().any(|term| term.is_whole) && gone.clone().map(|term| term.weight).sum::<f32>() >= needed;
        let mut matches = if may_match { self.matches(gone) } else { Vec::new() };
        matches.retain(|found| found.shared >= needed);
        let nearest = self.nearest().filter(|_| self.intent == Intent::Question);
        let answer = |piece: usize| Some(piece + 1).filter(|&next| self.index.pieces[piece].asks && self.is_gone(next));
        best(matches, most).chain(nearest).flat_map(|piece| [Some(piece), answer(piece)]).flatten().collect()
    }

    /// The passages that have several of a step's rare terms, at least one of which the prompt has lost altogether.
    fn for_step(&self) -> Vec<usize> {
        let rare = self.known.iter().filter(|term| term.is_whole && term.holders <= 2 * RARE);
        let lost = self.matches(rare.clone().filter(|term| term.is_gone));
        let mut matches = if lost.is_empty() { Vec::new() } else { self.matches(rare) };
        matches
            .retain(|found| found.words >= 2 && lost.binary_search_by_key(&found.piece, |other| other.piece).is_ok());
        // The ledger already tells of the agent's own steps.
        matches.retain(|found| self.index.pieces[found.piece].speaker != Speaker::Assistant);
        best(matches, 1).collect()
    }

    /// A passage with the short answer or the question that it cannot be understood without, and with its retraction.
    fn group(&self, piece: usize) -> Vec<Hit> {
        let pieces = &self.index.pieces;
        let is_answer = |answer: usize| {
            answer > 0 && self.is_gone(answer) && pieces[answer - 1].asks && pieces[answer].span().end <= SHORT_ANSWER
        };
        let question = is_answer(piece).then(|| piece - 1);
        let answer = Some(piece + 1).filter(|&next| is_answer(next));
        let (message, own) = (pieces[piece].message, piece + 1..pieces.len());
        let mut later = own.take(64).take_while(|&later| pieces[later].message <= message + 2);
        let retraction =
            later.find(|&later| pieces[later].retracts && self.is_gone(later)).filter(|&later| Some(later) != answer);
        let all = [question, Some(piece), answer, retraction].into_iter().flatten();
        all.map(|piece| Hit { message: pieces[piece].message as usize, span: pieces[piece].span() }).collect()
    }

    fn pieces_of(&self, message: u32) -> Range<usize> {
        let start = self.index.pieces.partition_point(|piece| piece.message < message);
        start..start + self.index.pieces[start..].partition_point(|piece| piece.message == message)
    }

    /// The passages that are gone and have any of `terms`, in order.
    fn matches<'t>(&self, terms: impl Iterator<Item = &'t Known>) -> Vec<Match> {
        let average = (self.index.total_length as f32 / self.index.pieces.len() as f32).max(1.0);
        let mut matches = Vec::new();
        for term in terms {
            let gone = self.index.postings(term.key).filter(|posting| self.is_gone(posting.piece));
            matches.extend(gone.take(MOST_POSTINGS).map(|Posting { piece, frequency }| {
                let length = f32::from(self.index.pieces[piece].length) / average;
                let score = term.weight * frequency * (K1 + 1.0) / (frequency + K1 * (1.0 - B + B * length));
                Match { piece, score, shared: term.weight, words: usize::from(term.is_whole) }
            }));
        }
        matches.sort_by_key(|found| found.piece);
        matches.dedup_by(|next, first| {
            let is_same = next.piece == first.piece;
            if is_same {
                (first.score, first.shared) = (first.score + next.score, first.shared + next.shared);
                first.words += next.words;
            }
            is_same
        });
        matches
    }

    /// Each message's similarity in standard deviations above the mean. That compares across embedders, as cosines do not.
    fn deviations(&self) -> impl Iterator<Item = f32> {
        let known = self.scope.similar.iter().filter(|value| value.is_finite());
        let size = known.clone().count() as f32;
        let mean = known.clone().sum::<f32>() / size;
        let spread = (known.map(|value| (value - mean).powi(2)).sum::<f32>() / size).sqrt();
        let deviation = move |value: &f32| (value - mean) / spread;
        self.scope.similar.iter().map(deviation).map(|above| if above.is_finite() { above } else { 0.0 })
    }

    /// The first passage of the message most like the query, if that is gone and far ahead of the usual.
    fn nearest(&self) -> Option<usize> {
        let (message, above) = self.deviations().enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
        self.pieces_of(message as u32).next().filter(|&first| above > 3.0 && self.is_gone(first))
    }
}

fn best(mut matches: Vec<Match>, most: usize) -> impl Iterator<Item = usize> {
    matches.sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then(b.piece.cmp(&a.piece)));
    matches.into_iter().take(most).map(|found| found.piece)
}

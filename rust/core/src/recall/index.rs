//! Which passages have which terms, in six bytes for each, since a server holds an index for each of many sessions.
//!
//! A *posting* says that one passage has one term. Postings lie in a few sorted runs of consecutive passages, oldest
//! and largest first. A new passage is a run of its own, and a run is merged into the one before when it nears that
//! one's size. So adding is cheap, and a search looks into few runs.

use std::ops::Range;
use std::sync::Arc;

use shared_vec::SharedVec;

use crate::text::{Cues, Passage, Speaker, is_question, terms, words};
use crate::work::Work;

/// Each run is this many times the size of the next, or is too small for that to matter.
const GROWTH: usize = 8;
const SMALL: usize = 64;
/// A message of no more terms has no room for a subject beside a retraction.
const TERSE: u16 = 3;
/// As many passages as a posting can tell apart.
const RUN_PASSAGES: usize = 1 << 14;
/// A passage has at most this many bytes, and at least half as many unless it ends its message.
const PASSAGE_BYTES: usize = 640;

#[derive(Clone, Default)]
pub struct Index {
    runs: Vec<Run>,
    /// Every message has at least one.
    pub(super) pieces: SharedVec<Piece>,
    pub(super) total_length: u64,
}

#[derive(Clone)]
struct Run {
    first: usize,
    /// By key, and then by passage.
    postings: Arc<[Packed]>,
}

#[derive(Clone, Copy)]
#[repr(C, packed(2))]
struct Packed {
    key: u32,
    /// The passage's place in its run, above two bits for how often it has the term.
    place: u16,
}

pub(super) struct Posting {
    pub piece: usize,
    pub frequency: f32,
}

/// One passage of a message.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub message: u32,
    start: u32,
    bytes: u16,
    /// How many terms it has.
    pub length: u16,
    /// How many passages its message has, up to 255.
    pub siblings: u8,
    pub speaker: Speaker,
    /// Whether its message ends with it, and in a question.
    pub asks: bool,
    /// Whether it only takes something back: "scratch that".
    pub retracts: bool,
    /// Whether it opens a user's message in which no word ties it to the reply before.
    pub changes_subject: bool,
    /// Whether the user says something of themselves in it, other than in a question or a request.
    pub is_about_user: bool,
}

impl Piece {
    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.bytes)
    }
}

/// Cuts a text at the most natural breaks that give passages of the right size.
fn spans(text: &str) -> Vec<Range<usize>> {
    const BREAKS: [&[&str]; 5] =
        [&["\n\n"], &["\n"], &[". ", "? ", "! ", "。", "？", "！"], &["},", ", ", "，"], &[" "]];
    let (mut spans, mut start) = (Vec::new(), 0);
    while text.len() - start > PASSAGE_BYTES {
        let [from, to] = [PASSAGE_BYTES / 2, PASSAGE_BYTES].map(|bytes| text.floor_char_boundary(start + bytes));
        let last = |marks: &&[&str]| {
            marks.iter().filter_map(|mark| Some(from + text[from..to].rfind(mark)? + mark.len())).max()
        };
        let end = BREAKS.iter().find_map(last).unwrap_or(to);
        spans.push(start..end);
        start = end;
    }
    spans.push(start..text.len());
    spans
}

/// The words with which a message carries on from the one before.
fn ties() -> Cues {
    Cues::POINTER | Cues::ASSENT | Cues::NEGATION | Cues::CHANGE | Cues::RETRACTION | Cues::OTHER | Cues::CONTRAST
}

/// The cues of a user's passage, and whether one of its sentences is a statement in the first person.
fn read(text: &str) -> (Cues, bool) {
    let (mut all, mut is_about_user) = (Cues::NONE, false);
    for sentence in text.split_inclusive(['.', '!', '?', '。', '！', '？', '\n']) {
        let (mut cues, mut is_order) = (Cues::NONE, false);
        for (place, word) in words(sentence).enumerate() {
            cues |= word.cues;
            is_order |= word.cues.has(Cues::REQUEST) || place == 1 && word.text == "me";
        }
        is_about_user |= cues.has(Cues::SPEAKER | Cues::MINE) && !is_order && !is_question(sentence);
        all |= cues;
    }
    (all, is_about_user)
}

impl Run {
    fn of(&self, key: u32) -> &[Packed] {
        // Keys are hashes and so evenly spread. A search that starts near its goal reads far less memory.
        let (all, mut reach) = (&*self.postings, 16);
        let guess = ((u64::from(key) * all.len() as u64) >> 32) as usize;
        let is_before = |place: usize| all.get(place).is_some_and(|posting| posting.key < key);
        while guess.checked_sub(reach).is_some_and(|place| !is_before(place)) || is_before(guess + reach) {
            reach *= 4;
        }
        let (start, end) = (guess.saturating_sub(reach), all.len().min(guess + reach));
        let rest = &all[start + all[start..end].partition_point(|posting| posting.key < key)..];
        // Most terms have few postings, so the end is looked for near the start.
        let mut near = 1;
        while rest.get(near - 1).is_some_and(|posting| posting.key == key) {
            near *= 2;
        }
        &rest[..rest[..near.min(rest.len())].partition_point(|posting| posting.key == key)]
    }
}

impl Index {
    /// How many messages it has.
    pub fn len(&self) -> usize {
        self.pieces.last().map_or(0, |piece| piece.message as usize + 1)
    }

    /// Adds the next message.
    pub fn push(&mut self, passage: &Passage) {
        let (message, spans, speaker) = (self.len() as u32, spans(&passage.text), passage.speaker);
        Work::count(|work| work.indexed_bytes += passage.text.len());
        let siblings = u8::try_from(spans.len()).unwrap_or(u8::MAX);
        for span in spans {
            let text = &passage.text[span.clone()];
            // A question often names the speaker, whose own words do not.
            let length = self.post([text, passage.name.unwrap_or_default()]);
            let asks = span.end == passage.text.len() && is_question(text.trim_end());
            let is_terse = speaker == Speaker::User && length <= TERSE && passage.text.len() <= SMALL;
            let (cues, is_about_user) = if speaker == Speaker::User { read(text) } else { (Cues::NONE, false) };
            let retracts = is_terse && cues.has(Cues::RETRACTION);
            // People who talk to each other by name keep to a subject for longer than one who consults an assistant.
            let is_unasked = span.start == 0 && self.pieces.last().is_some_and(|last| !last.asks);
            let changes_subject = speaker == Speaker::User && passage.name.is_none() && is_unasked && !cues.has(ties());
            let (start, bytes) = (span.start as u32, span.len() as u16);
            self.pieces.push(Piece {
                message,
                start,
                bytes,
                length,
                siblings,
                speaker,
                asks,
                retracts,
                changes_subject,
                is_about_user,
            });
            self.total_length += u64::from(length);
        }
    }

    /// Keeps only the first `messages`.
    pub fn truncate(&mut self, messages: usize) {
        if messages >= self.len() {
            return;
        }
        let kept = self.pieces.partition_point(|piece| (piece.message as usize) < messages);
        self.total_length -= self.pieces[kept..].iter().map(|piece| u64::from(piece.length)).sum::<u64>();
        self.pieces.truncate(kept);
        let is_between_runs = self.runs.iter().any(|run| run.first == kept);
        self.runs.retain(|run| run.first < kept);
        if let Some(Run { first, postings }) = self.runs.last_mut().filter(|_| !is_between_runs) {
            *postings = postings.iter().copied().filter(|one| *first + usize::from(one.place >> 2) < kept).collect();
        }
    }

    /// Adds the postings of the next passage, and returns how many terms it has.
    fn post(&mut self, texts: [&str; 2]) -> u16 {
        let mut postings = Vec::with_capacity(2 * SMALL);
        texts.iter().for_each(|text| terms(text, |term| postings.push(Packed { key: term.key, place: 0 })));
        let length = u16::try_from(postings.len()).unwrap_or(u16::MAX);
        postings.sort_unstable_by_key(|posting| posting.key);
        postings.dedup_by(|next, first| {
            let is_same = next.key == first.key;
            first.place += u16::from(is_same && first.place < 3);
            is_same
        });
        let (piece, mut first) = (self.pieces.len(), self.pieces.len());
        while let Some(run) = self
            .runs
            .pop_if(|run| run.postings.len() <= SMALL.max(postings.len() * GROWTH) && piece - run.first < RUN_PASSAGES)
        {
            postings = merged(&run.postings, &postings, ((first - run.first) << 2) as u16);
            first = run.first;
        }
        self.runs.push(Run { first, postings: postings.into() });
        length
    }

    /// How many passages have a term, and the newest of them.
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
                piece: run.first + usize::from(place >> 2),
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
    fn the_passages_of_any_text_are_all_of_it_in_order_and_of_bounded_size() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let parts = ["word", " ", "。", "\n", "中文", ". ", "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"];
            let known = rng.usize(1..=parts.len());
            let text: String = (0..rng.usize(..2000)).map(|_| parts[rng.usize(..known)]).collect();
            let spans = spans(&text);
            assert_eq!(spans.iter().map(|span| &text[span.clone()]).collect::<String>(), text);
            assert!(spans.iter().all(|span| span.len() <= PASSAGE_BYTES));
        }
    }

    #[test]
    fn an_index_that_was_cut_back_equals_one_that_never_had_the_rest() {
        let mut rng = fastrand::Rng::with_seed(0);
        let names = ["parcel", "depot", "invoice", "courier", "label", "refund"];
        let push = |index: &mut Index, text: &str| {
            index.push(&Passage { index: index.len(), turn: 0, speaker: Speaker::User, name: None, text: text.into() });
        };
        let contents = |index: &Index| {
            let mut found = Vec::new();
            terms(&names.join(" "), |term| {
                found.extend(index.postings(term.key).map(|posting| (term.key, posting.piece, posting.frequency)));
            });
            (
                found,
                index.total_length,
                index.pieces.iter().map(|piece| (piece.message, piece.span())).collect::<Vec<_>>(),
            )
        };
        let (mut index, mut texts) = (Index::default(), Vec::new());
        for _ in 0..60 {
            for _ in 0..rng.usize(..20) {
                let length = [0, 3, 12, 200][rng.usize(..4)];
                texts.push((0..length).map(|_| names[rng.usize(..names.len())]).collect::<Vec<_>>().join(" "));
                push(&mut index, &texts[texts.len() - 1]);
            }
            texts.truncate(texts.len().saturating_sub(rng.usize(..15)));
            index.truncate(texts.len());
            let mut fresh = Index::default();
            texts.iter().for_each(|text| push(&mut fresh, text));
            assert_eq!(contents(&index), contents(&fresh));
        }
    }

    #[test]
    fn a_term_is_found_in_every_message_that_has_it_past_the_size_of_a_run() {
        let (mut index, len) = (Index::default(), 2 * RUN_PASSAGES + 5);
        for number in 0..len {
            let text = if number % 7 == 0 { "parcel parcel depot" } else { "depot" };
            index.push(&Passage { index: number, turn: 0, speaker: Speaker::User, name: None, text: text.into() });
        }
        let mut key = 0;
        terms("parcel", |term| key = term.key);
        let expected: Vec<_> = (0..len).step_by(7).rev().map(|message| (message, 2.0)).collect();
        assert_eq!(index.holders(key), Some((expected.len() as u32, expected[0].0)));
        assert_eq!(index.postings(key).map(|found| (found.piece, found.frequency)).collect::<Vec<_>>(), expected);
    }
}

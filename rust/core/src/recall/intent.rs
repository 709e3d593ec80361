//! Judges how much a message calls for the past.
//!
//! A note is paid for on every later turn and brings the next compaction nearer, so most turns must get none.

use crate::text::{Cues, WordKind, words};

/// Only this many bytes at each end of a long message are read: a question stands before or after what is pasted.
const LONGEST: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Intent {
    /// Asks what was said or done, or is a word or two as typed into a search box.
    Past,
    /// Asks about someone or something by name, and needs no context to be understood.
    Named,
    /// Asks something else that the past may answer.
    Question,
    /// A statement, a request, or a question about the matter at hand.
    Passing,
}

pub(super) fn excerpt(query: &str) -> &str {
    if query.len() <= LONGEST || query[..query.floor_char_boundary(LONGEST)].contains(['?', '？']) {
        &query[..query.floor_char_boundary(LONGEST)]
    } else {
        &query[query.ceil_char_boundary(query.len() - LONGEST)..]
    }
}

impl Intent {
    /// `is_reply` says that the message before was a question, which a bare word would be answering.
    pub fn of(query: &str, is_reply: bool) -> Self {
        let (mut cues, mut names, mut converses, mut length, mut end) = (Cues::NONE, false, false, 0, 0);
        for word in words(query) {
            let opens_sentence = end == 0 || query[end..word.start].contains(['.', '?', '!']);
            let is_capitalized = word.kind == WordKind::Capitalized && !opens_sentence;
            names |= (is_capitalized || word.text.ends_with("'s")) && !word.cues.has(Cues::FILLER);
            converses |= ["you", "i", "i'm", "me"].iter().any(|pronoun| word.text.eq_ignore_ascii_case(pronoun));
            converses |= end == 0 && word.cues.has(Cues::ASSENT | Cues::NEGATION);
            cues |= word.cues;
            length += if word.kind == WordKind::Unspaced { 1 } else { 2 };
            end = word.end();
        }
        let asks = cues.has(Cues::QUESTION) || query.contains(['?', '？']);
        let is_keywords = length <= 6 && !cues.has(Cues::FILLER);
        let looks_back =
            cues.has(Cues::PAST_TENSE) || (cues.has(Cues::MINE) && !cues.has(Cues::POINTER | Cues::REQUEST));
        if cues.has(Cues::EARLIER) || (asks && looks_back) || (is_keywords && !is_reply) {
            Self::Past
        } else if asks && names && !converses {
            Self::Named
        } else if is_keywords || (asks && !cues.has(Cues::POINTER | Cues::REQUEST)) {
            Self::Question
        } else {
            Self::Passing
        }
    }
}

//! Reads a new message as a search: its terms, and how much it calls for the past.
//!
//! Recalled text is paid for in tokens and in cache, so most turns must get none. Only a real question gets much.

use crate::text::{Cues, Term, WordKind, terms, words};

/// This many bytes are read at each end of a long message. What lies between is pasted material.
const LONGEST: usize = 1500;
/// A question after a statement of more bytes than this is about that statement, and not about the past.
const LEAD_IN: usize = 60;
/// The verbs with which an English question opens when it has no question word.
const AUXILIARIES: [&str; 17] = [
    "am", "are", "can", "could", "did", "do", "does", "had", "has", "have", "is", "may", "should", "was", "were",
    "will", "would",
];

/// Phrases that ask about the assistant's own earlier words. The list is model-written.
const YOU_SAID: [&str; 24] = [
    "did you",
    "you said",
    "you told",
    "you gave",
    "you wrote",
    "you suggested",
    "you recommended",
    "you mentioned",
    "you listed",
    "you explained",
    "you provided",
    "your answer",
    "your suggestion",
    "你说",
    "你之前",
    "你刚才",
    "你推荐",
    "你给",
    "hast du",
    "haben sie",
    "dijiste",
    "recomendaste",
    "tu as",
    "教えてくれた",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// Asks what was said or done, or is a word or two as typed into a search box.
    Past,
    /// Asks about someone or something by name, and needs no context to be understood.
    Named,
    /// Is some other question and little else, which the past may answer.
    Question,
    /// A statement, a request, or a question about the matter at hand.
    Passing,
    /// An agent's step, which may name something that an earlier result had.
    Step,
}

pub struct Query {
    pub intent: Intent,
    /// Whether it asks what the assistant said, as in "What did you recommend?"
    pub(super) is_about_reply: bool,
    /// Each term once, in the order of the keys.
    pub(super) terms: Vec<Term>,
}

impl Query {
    /// `is_reply` says that the message before was a question, which a bare word would be answering.
    pub fn of_user(text: &str, is_reply: bool) -> Self {
        let [head, tail] = ends(text);
        Self::new(&[head, tail], intent(if tail.contains(['?', '？']) { tail } else { head }, is_reply))
    }

    /// `parts` are the agent's reasoning, its command and the result.
    pub fn of_step(parts: &[&str]) -> Self {
        Self::new(&parts.iter().flat_map(|part| ends(part)).collect::<Vec<_>>(), Intent::Step)
    }

    fn new(parts: &[&str], intent: Intent) -> Self {
        let mut all = Vec::with_capacity(32);
        parts.iter().for_each(|part| terms(part, |term| all.push(term)));
        all.sort_unstable_by(|a, b| a.key.cmp(&b.key).then(b.weight.total_cmp(&a.weight)));
        all.dedup_by_key(|term| term.key);
        Self {
            intent,
            is_about_reply: intent == Intent::Past && parts.iter().any(|part| is_about_reply(part)),
            terms: all,
        }
    }

    /// The weight that the query gives a term, or 0.
    pub(super) fn weight(&self, key: u32) -> f32 {
        self.terms.binary_search_by_key(&key, |term| term.key).map_or(0.0, |place| self.terms[place].weight)
    }
}

fn is_about_reply(text: &str) -> bool {
    let lower = text.to_lowercase();
    let is_word =
        |&(at, found): &(usize, &str)| !found.is_ascii() || !lower[at + found.len()..].starts_with(char::is_alphabetic);
    YOU_SAID.iter().any(|phrase| lower.match_indices(phrase).any(|found| is_word(&found)))
}

fn ends(text: &str) -> [&str; 2] {
    let head = text.floor_char_boundary(LONGEST);
    [&text[..head], &text[text.ceil_char_boundary(text.len().saturating_sub(LONGEST).max(head))..]]
}

fn intent(text: &str, is_reply: bool) -> Intent {
    let (mut cues, mut names, mut converses, mut length, mut end) = (Cues::NONE, false, false, 0, 0);
    let mut opens_with_question = text.trim_start().starts_with('¿');
    for word in words(text) {
        let is_one_of = |list: &[&str]| list.iter().any(|listed| word.text.eq_ignore_ascii_case(listed));
        let opens_sentence = end == 0 || text[end..word.start].contains(['.', '?', '!']);
        let is_capitalized = word.kind == WordKind::Capitalized && !opens_sentence;
        names |= (is_capitalized || word.text.ends_with("'s")) && !word.cues.has(Cues::FILLER);
        converses |= is_one_of(&["you", "your", "i", "i'm", "me"]);
        if end == 0 {
            converses |= word.cues.has(Cues::ASSENT | Cues::NEGATION);
            opens_with_question |= word.cues.has(Cues::QUESTION) || is_one_of(&AUXILIARIES);
        }
        cues |= word.cues;
        length += if word.kind == WordKind::Unspaced { 1 } else { 2 };
        end = word.end();
    }
    let mark = text.find(['?', '？', '؟']);
    let lead_in =
        text[..mark.unwrap_or(text.len())].trim_end_matches(['.', '。']).rfind([',', '.', '!', '，', '。', '！', '\n']);
    let asks = mark.is_some() || cues.has(Cues::QUESTION);
    let only_asks = asks && (opens_with_question || lead_in.is_none_or(|bytes| bytes <= LEAD_IN));
    let is_keywords = (1..=6).contains(&length) && !cues.has(Cues::FILLER);
    let looks_back = cues.has(Cues::PAST_TENSE) || (cues.has(Cues::MINE) && !cues.has(Cues::POINTER | Cues::REQUEST));
    let recalls = cues.has(Cues::EARLIER) && (asks || text.len() <= 3 * LEAD_IN);
    if recalls || (only_asks && looks_back) || (is_keywords && !is_reply) {
        Intent::Past
    } else if only_asks && names && !converses {
        Intent::Named
    } else if is_keywords || only_asks {
        Intent::Question
    } else {
        Intent::Passing
    }
}

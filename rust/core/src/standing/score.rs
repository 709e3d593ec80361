//! Scores the sentences of a user's message by how likely each is to hold for good.
//!
//! A clause starts at a neutral score, and each class of cue in it adds or takes away a fixed weight. A sentence scores
//! as its best clause, adjusted a little for what its other clauses do and for great length. A sentence with no cues,
//! as in a language that has no list, is doubtful unless it is a question or part of a long message.

use std::ops::Range;

use super::cues::*;
use super::pasted::hide_pasted;
use crate::text::{self, Word, clauses, cues_of, is_question, takes_back};

/// A sentence that scores less is not a statement.
pub const DOUBTFUL: i32 = 15;
/// A sentence that scores this much or more is very likely a statement.
pub const CONFIDENT: i32 = 50;

const NEUTRAL: i32 = 20;
/// The weights of the cues that speak for a statement, and of those that speak against one.
const FOR: [(Cues, i32); 8] =
    [(SELF, 30), (MINE, 12), (STATE, 12), (TASTE, 25), (LASTING, 25), (RULE, 30), (KIN, 12), (CONDITION, 30)];
const AGAINST: [(Cues, i32); 8] =
    [(ERRAND, 12), (POLITE, 15), (PASSING, 25), (PAST, 12), (SPECIFIC, 12), (TALK, 35), (ASK, 55), (QUOTING, 10)];
/// What an errand loses besides when it is for one thing or one time.
const ONE_OFF: i32 = 23;
/// A denial is more often a constraint than an affirmation is.
const NEGATION: i32 = 12;
/// A sentence that ends in a colon only introduces what follows.
const LEAD_IN: i32 = 25;
/// A message that neither asks nor responds was sent only to be known.
const UNPROMPTED: i32 = 18;
/// The bytes that a sentence or a message may have before it counts as long.
const LONG_SENTENCE: usize = 180;
pub const LONG_MESSAGE: usize = 360;
/// No cues could make up for more bytes than this, so such a sentence is not read.
const LONGEST_SENTENCE: usize = 600;
const LONGEST_GREETING: usize = 16;

pub struct Sentence {
    /// Its bytes in the message.
    pub range: Range<usize>,
    pub score: i32,
    pub cues: Cues,
    pub is_negative: bool,
    /// Whether it is only a word or two such as "Hello there!", which a quotation can leave out unmarked.
    pub is_greeting: bool,
}

/// The user's own sentences in a message. `is_answer` says that it is a short reply to the assistant's question.
pub fn scored(message: &str, is_answer: bool) -> Vec<Sentence> {
    let own = hide_pasted(message);
    let (mut found, mut list) = (Vec::new(), Vec::new());
    for parts in clauses(&own, &mut list).chunk_by(|_, next| next.continues) {
        let (first, last) = (&parts[0], &parts[parts.len() - 1]);
        let (range, words) = (first.span.start..last.span.end, &list[first.words.start..last.words.end]);
        if range.len() > LONGEST_SENTENCE || message.get(range.clone()).is_none() {
            continue;
        }
        let is_negative = cues_of(words).has(text::Cues::NEGATION);
        let whole = clause_cues(&own, words);
        let lead_in = if all(&whole) & QUOTING != 0 { document_lead_in(message, &own, range.end, words) } else { None };
        let opens_document = lead_in.is_some();
        let (score, cues) = score(&own[range.clone()], lead_in.unwrap_or(whole), is_negative);
        let cues = if cues & ASK == 0 && takes_back(&own, words) { cues | RETRACT } else { cues };
        // "No, thanks" means nothing without what it refuses, so it is left to the summary, which quotes both.
        let is_reply = first.dismisses
            && (first.tied || is_answer && found.is_empty())
            && !first.cues.has(text::Cues::SPEAKER | text::Cues::MINE | text::Cues::RULE);
        let is_empty = cues & !(TALK | SPECIFIC) == 0 && !is_negative && !parts.iter().any(|part| part.names(&list));
        found.push(Sentence {
            is_greeting: is_empty && range.len() <= LONGEST_GREETING,
            range,
            score: if is_reply { -NEUTRAL } else { score },
            cues: if opens_document { cues | ERRAND | INSTANCE } else { cues },
            is_negative,
        });
        if opens_document {
            break;
        }
    }
    // In a long request, most of what users say of themselves is background for that request alone.
    let asks = found.iter().any(|sentence| sentence.cues & (ASK | POLITE | TALK) != 0 || is_one_off(sentence.cues));
    let context = if asks { 0 } else { UNPROMPTED } - excess(message.len(), LONG_MESSAGE, 20).min(15);
    for sentence in &mut found {
        // A line with no cue in a long message is more likely part of a listing than a statement.
        let is_filler = message.len() > LONG_MESSAGE && weight(sentence.cues, &FOR) == 0;
        sentence.score = if is_filler { 0 } else { sentence.score + context };
    }
    found
}

/// The cues of a lead-in such as "Translate this:", if the sentence that ends at `end` has one and no quotation marks
/// or fence show where the document stops. The rest of the message is then left unread.
fn document_lead_in(message: &str, own: &str, end: usize, words: &[Word]) -> Option<Vec<Cues>> {
    let colon = words.iter().position(|word| own[word.end()..].trim_start_matches(' ').starts_with([':', '：']));
    let lead_in = clause_cues(own, colon.map_or(words, |at| &words[..=at]));
    let cues = all(&lead_in);
    let after = message.get(colon.map_or(end, |at| words[at].end())..)?.trim_start_matches([':', '：', ' ']);
    let is_set_off = colon.is_some() || (after.starts_with(['\n', '\r']) && cues & (ERRAND | POLITE | ASK) != 0);
    // A slash follows the colon of an address.
    let is_delimited = after.trim_start().starts_with(['`', '"', '“', '「', '/']);
    (is_set_off && !is_delimited && cues & (QUOTING | LASTING | RULE) == QUOTING).then_some(lead_in)
}

/// The score of a sentence whose clauses have these cues, and all of its cues.
fn score(sentence: &str, mut clauses: Vec<Cues>, is_negative: bool) -> (i32, Cues) {
    if is_question(sentence) {
        // A question may follow a statement, as in "I'm vegan, what can I cook?". It starts at its first question word.
        let first =
            clauses.iter().position(|cues| cues & (ASK | POLITE) != 0).unwrap_or(clauses.len().saturating_sub(1));
        for cues in &mut clauses[first..] {
            *cues =
                if *cues & POLITE != 0 && *cues & (LASTING | RULE) != 0 { *cues & !ASK | RULE } else { *cues | ASK };
        }
    }
    let cues = all(&clauses);
    let best = clauses.iter().filter(|&&clause| weight(clause, &FOR) > 0).map(|&clause| {
        let elsewhere = cues & !clause;
        // An errand with no end is a rule: "Could you always put the conclusion first?"
        let against = if clause & LASTING != 0 { clause & !(ERRAND | POLITE) } else { clause };
        let own = weight(clause, &FOR) - penalty(against);
        own + (weight(elsewhere & !(SELF | MINE), &FOR) - penalty(elsewhere & !(ASK | POLITE))) / 4
    });
    let mut score = NEUTRAL + best.max().unwrap_or(-penalty(cues));
    if sentence.ends_with([':', '：']) {
        score -= LEAD_IN;
    }
    if score >= NEUTRAL && is_negative {
        score += NEGATION;
    }
    (if clauses.is_empty() { -NEUTRAL } else { score - excess(sentence.len(), LONG_SENTENCE, 4) }, cues)
}

fn all(clauses: &[Cues]) -> Cues {
    clauses.iter().fold(0, |all, cues| all | cues)
}

fn is_one_off(cues: Cues) -> bool {
    cues & ERRAND != 0 && cues & (INSTANCE | SPECIFIC | PASSING | QUOTING) != 0
}

fn penalty(cues: Cues) -> i32 {
    weight(cues, &AGAINST) + if is_one_off(cues) { ONE_OFF } else { 0 }
}

fn weight(cues: Cues, weights: &[(Cues, i32)]) -> i32 {
    weights.iter().filter(|(class, _)| cues & class != 0).map(|(_, weight)| weight).sum()
}

/// One point for every `step` bytes beyond `allowed`.
fn excess(length: usize, allowed: usize, step: usize) -> i32 {
    (length.saturating_sub(allowed) / step).min(1000) as i32
}

//! Ties a bare "yes", "no" or "scratch that" to what it is about, in the messages before it.
//!
//! The reply says nothing alone, and without it a declined offer would read as open and a withdrawn request as
//! standing.

use super::Kept;
use crate::text::{Clause, Cues, Passage, Speaker, Word, clauses, is_question, words};

/// An assistant's message of more bytes is not quoted only to connect a retraction with its request.
const SHORT: usize = 160;
/// Words of a question that only closes the exchange: "Will that be all?"
const CLOSERS: [&str; 11] =
    ["anything", "more", "further", "all", "help", "assist", "assistance", "or", "还有", "还是", "什么"];
const PROPOSALS: [&str; 7] = ["shall", "should", "like", "want", "can", "may", "need"];
/// Words that agree when they are the whole answer.
const AGREEMENTS: [&str; 9] = ["please", "要", "需要", "可以", "好", "行", "对", "是", "麻烦"];

/// Whether a message is nothing but such a reply.
pub fn is_bare_reply(passage: &Passage) -> bool {
    let mut list = Vec::new();
    passage.speaker == Speaker::User
        && passage.text.len() <= SHORT / 2
        && opening(&clauses(&passage.text, &mut list), &list).is_some()
}

/// Where in `earlier` the subject of `reply` starts, and how many of the reply's `own` clauses answer it.
pub(super) fn subject(
    earlier: &[Kept<&str>],
    reply: &Passage,
    own: &[Clause],
    list: &[Word],
) -> Option<(usize, usize)> {
    if reply.speaker != Speaker::User {
        return None;
    }
    let length = opening(own, list)?;
    let answer = &own[length - 1];
    let start_of =
        |index: usize| earlier.len() - earlier.iter().rev().take_while(|c| c.index + index >= reply.index).count();
    let (said, round) = (start_of(1), start_of(2));
    let has_content = |&at: &usize| words(earlier[at].text).any(|word| !word.is_plain());
    let question = (said..earlier.len()).rev().take(2).find(|&at| is_question(earlier[at].text));
    let offer = question.filter(|&at| is_offer(earlier[at].text));
    let cues = own[..length].iter().fold(Cues::NONE, |cues, clause| cues | clause.cues);
    let start = match offer {
        // A yes to "Is that for Friday?" adds nothing to the question, which is kept as a confirmed fact.
        Some(at) if !answer.dismisses && !proposes(earlier[at].text) => return None,
        // "Would you like it?" offers what the clause before it names.
        Some(at) => (said..=at).rev().take(if answer.dismisses { 2 } else { 1 }).find(has_content)?,
        None if answer.dismisses && cues.has(Cues::RETRACTION | Cues::CHANGE) => {
            let is_short = earlier[said..].iter().map(|clause| clause.text.len()).sum::<usize>() <= SHORT;
            let request = (round..said)
                .rev()
                .take(3)
                .filter(|&at| is_short && earlier[at].speaker == Speaker::User)
                .find(has_content);
            request.or_else(|| (said..earlier.len()).rev().take(3).find(has_content))?
        }
        None => return None,
    };
    Some((start, length))
}

/// How many clauses a message's opening "yes" or "no" has.
fn opening(own: &[Clause], list: &[Word]) -> Option<usize> {
    let first = own.first()?;
    let idle = own.iter().take(2).take_while(|clause| !clause.dismisses && !clause.names(list)).count();
    if own.get(idle).is_some_and(|clause| clause.dismisses) {
        return Some(idle + 1);
    }
    // "Yes, but only on Friday" is no plain yes.
    let word = &list[first.words.start];
    let agrees = word.cues.has(Cues::ASSENT) || AGREEMENTS.iter().any(|one| word.text.eq_ignore_ascii_case(one));
    (agrees && own.iter().all(|clause| !clause.has_content && !clause.asks && !clause.cues.has(Cues::NEGATION)))
        .then_some(1)
}

fn is_offer(question: &str) -> bool {
    words(question).all(|word| {
        let is_open = word.cues.has(Cues::QUESTION) && word.text.is_ascii();
        !is_open && !word.cues.has(Cues::OTHER) && !CLOSERS.iter().any(|closer| word.text.eq_ignore_ascii_case(closer))
    }) && !words(question).last().is_some_and(|word| word.cues.has(Cues::ASSENT))
}

/// Whether a question offers to do something.
fn proposes(question: &str) -> bool {
    !question.is_ascii()
        || words(question).take(4).any(|word| PROPOSALS.iter().any(|one| word.text.eq_ignore_ascii_case(one)))
}

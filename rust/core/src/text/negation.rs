//! Says which words negate, and what they deny.
//!
//! A word negates if the lexicon lists it as a negation in the language of its sentence, unless it is part of a phrase
//! that refuses nothing, such as "no problem" or 特别. The summary, the guard and the extractor all go by this rule.

use std::ops::Range;

use super::lexicon::phrase;
use super::{Cues, Sense, Word, WordKind, cues_of, words};

/// A phrase that holds a negation starts at most this many words before it.
const LONGEST_LEAD: usize = 3;
/// A clause of more words has a subject of its own.
const LONGEST_DISMISSAL: usize = 12;

/// Replaces `list` with the words of `text`, of which only the real negations keep [`Cues::NEGATION`].
pub fn read<'a>(text: &'a str, list: &mut Vec<Word<'a>>) {
    list.clear();
    list.extend(words(text));
    drop_idle_negations(text, list);
}

pub(super) fn drop_idle_negations(text: &str, list: &mut [Word]) {
    use Sense::*;
    for at in 0..list.len() {
        if !list[at].cues.has(Cues::NEGATION) || !list[at].language.has_rules() {
            continue;
        }
        let covering = (at.saturating_sub(LONGEST_LEAD)..=at).find_map(|first| {
            let rest = &text[list[first].start..];
            let (length, senses) = phrase(rest, rest.len())?;
            Some((list[first].start + length, senses)).filter(|&(end, _)| end >= list[at].end())
        });
        let is_idle =
            |senses: &[Sense]| senses.iter().all(|s| matches!(s, Filler | Other | Yes | Good | Want | Request));
        if let Some((end, _)) = covering.filter(|(_, senses)| is_idle(senses)) {
            for word in list[at..].iter_mut().take_while(|word| word.start < end) {
                word.cues = word.cues.without(Cues::NEGATION | Cues::RETRACTION | Cues::CHANGE);
            }
        }
    }
}

/// The positions of the words that a clause denies: those after its negation or, if they say nothing, those before.
pub fn denied(list: &[Word]) -> Range<usize> {
    // In "No, make it four" the word answers the turn before.
    let is_interjection = |at: usize| at == 0 && list.get(1).is_some_and(|next| next.start > list[0].end() + 1);
    let Some(at) = (0..list.len()).find(|&at| list[at].cues.has(Cues::NEGATION) && !is_interjection(at)) else {
        return 0..0;
    };
    let has_content = |words: &[Word]| words.iter().any(|word| !word.is_plain());
    if has_content(&list[at + 1..]) || !has_content(&list[..at]) { at + 1..list.len() } else { 0..at }
}

/// Whether a word is grammar, or only refuses, takes back or changes.
pub fn names_nothing(word: &Word) -> bool {
    word.is_plain() || word.cues.has(Cues::NEGATION | Cues::RETRACTION | Cues::CHANGE)
}

/// Whether the words of a clause refuse or take back something that they do not name.
pub fn dismisses(own: &[Word]) -> bool {
    let cues = if own.len() <= LONGEST_DISMISSAL { cues_of(own) } else { Cues::NONE };
    let (negates, retracts) = (cues.has(Cues::NEGATION), cues.has(Cues::RETRACTION));
    // "Nothing else" closes a list and takes nothing from it.
    if !retracts && (!negates || cues.has(Cues::OTHER)) {
        return false;
    }
    // The size of what it names, in unspaced characters, of which two make about a word.
    let mut size = 0;
    for (at, word) in own.iter().enumerate().filter(|(_, word)| !names_nothing(word)) {
        size += match word.kind {
            _ if word.cues.has(Cues::FIGURE) => return false,
            WordKind::Unspaced => 1,
            WordKind::Lowercase => 2,
            WordKind::Capitalized if at == 0 => 2,
            _ => return false,
        };
    }
    // A verb or a reason may stand beside a pronoun, which Chinese leaves out: "I can't afford it", 别寄了.
    let points = cues.has(Cues::POINTER) || own.last().is_some_and(|word| word.text.ends_with('了'));
    size == 0 && (negates || points || cues.has(Cues::CHANGE)) || size <= 2 && (points || negates && retracts)
}

/// Whether a word asks for more than a yes or a no: "which", but not the particle that closes any Chinese question.
pub fn is_open_question(word: &Word) -> bool {
    word.cues.has(Cues::QUESTION) && !word.cues.has(Cues::PROPOSAL)
}

/// Whether a "no" to this question refuses what it names. A "no" to "Which one?" or "Anything else?" does not.
pub fn is_yes_or_no(question: &str) -> bool {
    !words(question).any(|word| is_open_question(&word) || word.cues.has(Cues::OTHER))
}

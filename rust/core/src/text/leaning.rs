//! Ties a refusal to what it refuses in another clause: "I decided against it", "never book any of these".
//!
//! A needless tie only costs tokens, while a missing one lets a quotation turn a "no" into a "yes".

use super::clauses::{Clause, LONGEST, REACH};
use super::{Cues, Shape, Word, is_line_break};

/// Ties each refusal that names nothing to the sentence that it is about.
pub(super) fn lean_back(all: &mut [Clause], sentences: &[usize], list: &[Word]) {
    for at in 0..all.len() {
        all[at].dismisses = !all[at].asks && dismisses(&list[all[at].words.clone()]);
        if !all[at].dismisses {
            continue;
        }
        let reach = all[at].span.start.saturating_sub(LONGEST / 2);
        let near = (0..at).rev().take_while(|&before| all[before].span.end >= reach).take(6);
        let names = |&before: &usize| all[before].names(list);
        let Some(named) = near.clone().find(names) else { continue };
        // "It is too dear, so no" names nothing either, and is about the sentence before it.
        let points = list[all[named].words.clone()].iter().take(2).any(|word| word.cues.has(Cues::POINTER));
        let named = near.clone().filter(|&before| points && before < named).find(names).unwrap_or(named);
        let sentence = sentences[sentences.partition_point(|&start| start <= named) - 1];
        let first = near.last().map_or(sentence, |farthest| farthest.max(sentence));
        all[first + 1..=at].iter_mut().for_each(|clause| clause.leans = true);
    }
}

/// Whether a word names nothing: it is grammar, or it only refuses, takes back or changes.
pub fn is_cue(word: &Word) -> bool {
    word.is_plain() || word.cues.has(Cues::NEGATION | Cues::RETRACTION | Cues::CHANGE)
}

/// Whether the words of a clause refuse or take back something that they do not name.
pub fn dismisses(own: &[Word]) -> bool {
    let cues = own.iter().fold(Cues::NONE, |cues, word| cues | word.cues);
    let (negates, retracts) = (cues.has(Cues::NEGATION), cues.has(Cues::RETRACTION));
    // "Nothing else" closes a list and takes nothing from it.
    if !retracts && (!negates || cues.has(Cues::OTHER)) || own.len() > REACH {
        return false;
    }
    let mut size = 0;
    for (at, word) in own.iter().enumerate().filter(|(_, word)| !is_cue(word)) {
        size += match word.shape {
            _ if word.cues.has(Cues::FIGURE) => return false,
            Shape::Unspaced => 1,
            Shape::Lower => 2,
            Shape::Capitalized if at == 0 => 2,
            _ => return false,
        };
    }
    // A verb or a reason may stand beside a pronoun, which Chinese leaves out: "I can't afford it", 别寄了.
    let points = cues.has(Cues::POINTER) || own.last().is_some_and(|word| word.text.ends_with('了'));
    size == 0 && (negates || points || cues.has(Cues::CHANGE)) || size <= 2 && (points || negates && retracts)
}

/// Ties a list to the refusal that announces it.
pub(super) fn lean_ahead(all: &mut [Clause], sentences: &[usize], text: &str) {
    let mut listing = false;
    for sentence in sentences.windows(2).filter(|sentence| sentence[0] > 0) {
        let (last, first) = (&all[sentence[0] - 1], &all[sentence[0]]);
        let announces = last.cues.has(Cues::NEGATION)
            && !last.asks
            && (text[last.span.clone()].ends_with([':', '：'])
                || last.cues.has(Cues::AHEAD) && last.words.len() <= REACH);
        let own = &text[first.span.clone()];
        let is_line = text[last.span.end..first.span.start].contains(is_line_break);
        let is_item = own.starts_with(['-', '*', '•'])
            || is_line && (own.starts_with(char::is_numeric) || first.words.len() <= 4);
        listing = announces || listing && is_item;
        all[sentence[0]..sentence[1]].iter_mut().for_each(|clause| clause.leans |= listing);
    }
}

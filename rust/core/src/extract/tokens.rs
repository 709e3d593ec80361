//! Turns a text into senses, by the longest phrase that the lexicon has. A value's own words have no sense.
//!
//! A language without phrases gets its senses from the cues of its words, which is enough to follow a plain refusal.

use std::ops::Range;

use super::mentions::Mention;
use crate::text::Sense::{self, *};
use crate::text::{Cues, Word, is_unspaced, phrase, units, words};

/// Whether the word is grammar, and says nothing about a subject.
pub(super) fn is_function_word(word: &str) -> bool {
    let senses = phrase(word, word.len()).filter(|&(length, _)| length == word.len()).unwrap_or_default().1;
    let noun = matches!(word, "order" | "码" | "号" | "色" | "件" | "张" | "份");
    !noun && matches!(senses, [Filler | It | I | You | Be | Aux | To | From | And | Or | No | Link | All | If | Have])
}

pub(super) fn starts_with_known_word(text: &str) -> bool {
    phrase(text, text.len()).is_some_and(|(_, senses)| senses != [Other])
}

pub(super) fn read(text: &str, mentions: &[Mention]) -> Vec<Sense> {
    let mut senses = Vec::new();
    let mut at = 0;
    let listed: Vec<_> = words(text).filter(|word| word.cues != Cues::NONE).collect();
    for (index, mention) in mentions.iter().enumerate() {
        read_between(text, at..mention.span.start, &listed, &mut senses);
        // "no 43" corrects and "no. 43" numbers; only a quality can follow the "no" of "no onions".
        let number = mention.identifier || text[mention.span.clone()].starts_with(|c: char| c.is_ascii_digit());
        if let Some(last @ No) = senses.last_mut().filter(|_| number) {
            *last = Nope;
        }
        senses.push(Value(index));
        at = mention.span.end;
    }
    read_between(text, at..text.len(), &listed, &mut senses);
    let mut named = false;
    for at in 0..senses.len() {
        let next = senses.get(at + 1).copied();
        senses[at] = match (senses[at], next) {
            (No, Some(Value(_) | Other | Aspect)) => Not,
            (No, _) => Nope,
            (Too, Some(Other | Bad | Past)) => {
                senses[at + 1] = Filler;
                Bad
            }
            (Too, _) => Filler,
            (Aspect, _) if named => Other,
            (Aspect, _) => Filler,
            (sense, _) => sense,
        };
        named = match senses[at] {
            Value(index) => mentions[index].identifier,
            Filler => named,
            _ => false,
        };
    }
    senses.retain(|&sense| sense != Filler);
    senses
}

/// Adds the senses of a span that has no value in it. `listed` has the words of the text that have cues.
fn read_between(text: &str, span: Range<usize>, listed: &[Word], senses: &mut Vec<Sense>) {
    let spaced = |at: usize| {
        let before = text[..at].strip_suffix(' ').map(|before| before.trim_end_matches(' '));
        text[at..].starts_with(is_unspaced) && before.is_some_and(|before| before.ends_with(is_unspaced))
    };
    let mut done = span.start;
    for (at, unit) in units(&text[span.clone()]).map(|(at, unit)| (span.start + at, unit)) {
        if at < done {
            continue;
        }
        if spaced(at) {
            senses.push(Space);
        }
        let word = listed.binary_search_by_key(&at, |word| word.start).ok().map(|found| &listed[found]);
        if let Some(word) = word.filter(|word| !word.language.has_rules()) {
            senses.extend(senses_of(word, senses));
            done = word.end();
            continue;
        }
        let (length, known) = phrase(&text[at..], span.end - at).unwrap_or((unit.len(), &[]));
        let (before, after) = (&text[..at], &text[at + unit.len()..]);
        let inside = before.ends_with(|c: char| c.is_ascii_alphanumeric())
            && after.starts_with(|c: char| c.is_ascii_alphanumeric());
        match (known, unit) {
            // "退不退" asks.
            ([Not], "不") if word.is_some_and(|word| word.cues.has(Cues::QUESTION)) => senses.push(Ask),
            // After a verb, 不了 is "cannot" and not "no, thanks".
            ([Nope], "不") if after.starts_with('了') && senses.last() == Some(&Other) => senses.extend([Not, Other]),
            ([], "-") if inside => {}
            // "never, ever" is one negation.
            ([], ",") if before.ends_with("ever") && after.starts_with(" ever") || before.ends_with("never, ever") => {}
            ([], "." | ":") if inside && after.starts_with(|c: char| c.is_ascii_digit()) => {}
            ([], ".") if before.ends_with('.') || after.starts_with('.') => senses.push(Comma),
            ([], _) if word.is_some_and(|word| word.cues.has(Cues::NEGATION)) => senses.push(Not),
            ([], _) if word.is_some_and(|word| word.cues.has(Cues::PERSON)) => senses.push(They),
            // A run of unknown Han characters is about one word.
            ([], _) if senses.last() == Some(&Other) && unit.starts_with(is_unspaced) => {}
            ([], _) => senses.push(mark(unit)),
            _ => senses.extend(known),
        }
        done = at + length;
    }
    if spaced(span.end) {
        senses.push(Space);
    }
}

/// The senses of a word in a language without phrases, after the senses `before` it.
fn senses_of(word: &Word, before: &[Sense]) -> &'static [Sense] {
    // "Ne ... pas" and "no ... nunca" negate once.
    let clause = before.iter().rev().take(8).take_while(|sense| !matches!(sense, Comma | Stop | Query | Link));
    let is_negated = clause.into_iter().any(|&sense| sense == Not);
    match word.cues {
        // A verb between the value and the negation may be "arrive" as well as "want".
        cues if cues.has(Cues::NEGATION) && matches!(before, [.., Value(_), Other] | [.., Value(_), Other, Other]) => {
            &[Hedge]
        }
        // German sets a comma between a negation and the clause that it denies.
        _ if word.text == "dass" && before.ends_with(&[Not, Comma]) => &[If],
        cues if cues.has(Cues::NEGATION) && !is_negated => &[Not],
        cues if cues.has(Cues::PERSON) => &[They, Want],
        cues if cues.has(Cues::SPEAKER) && !is_negated => &[I],
        cues if cues.has(Cues::CONDITION) => &[If],
        cues if cues.has(Cues::CONTRAST) => &[Link],
        cues if cues.has(Cues::QUESTION) => &[Ask],
        cues if cues.has(Cues::REQUEST) => &[Want],
        cues if cues.has(Cues::FILLER) => &[],
        _ => &[Other],
    }
}

fn mark(word: &str) -> Sense {
    match word {
        "," | "-" | "—" | "–" | "…" | "(" | ")" | "~" => Comma,
        "." | "。" | "!" | ";" | "\n" => Stop,
        "?" => Query,
        _ if word.starts_with(char::is_alphanumeric) => Other,
        _ => Filler,
    }
}

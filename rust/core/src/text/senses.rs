//! Turns a text into senses, which say what each word or phrase does in its sentence.
//!
//! The longest phrase that the lexicon has wins. A word that is in no phrase gets its sense from its cues, which is
//! enough to follow a plain refusal in the languages that have no phrases. A value's own words have no sense.

use std::ops::Range;

use super::Sense::{self, *};
use super::{Cues, Word, is_spelled, is_unspaced, pause, phrase, units};

/// The senses of the bytes in `span`, and the byte at which each starts. `list` has their words, and `values` has the
/// bytes of each value among them, with whether it is an identifier.
pub(super) fn read(
    text: &str,
    span: Range<usize>,
    list: &[Word],
    values: &[(Range<usize>, bool)],
) -> (Vec<Sense>, Vec<usize>) {
    let (mut senses, mut starts) = (Vec::with_capacity(list.len() + 8), Vec::with_capacity(list.len() + 8));
    let mut from = span.start;
    for (index, (value, is_identifier)) in values.iter().enumerate() {
        read_between(text, from..value.start, list, &mut senses, &mut starts);
        // "no 43" corrects and "no. 43" numbers; only a quality can follow the "no" of "no onions".
        if let Some(last @ No) =
            senses.last_mut().filter(|_| *is_identifier || text.as_bytes()[value.start].is_ascii_digit())
        {
            *last = Nope;
        }
        senses.push(Value(index));
        starts.push(value.start);
        from = value.end;
    }
    read_between(text, from..span.end, list, &mut senses, &mut starts);
    let mut kept = 0_usize;
    for at in 0..senses.len() {
        let sense = match (senses[at], senses.get(at + 1)) {
            (No, Some(Value(_) | Other | Aspect)) => Not,
            (No, _) => Nope,
            (Too, Some(Other | Bad | Past)) => {
                senses[at + 1] = Filler;
                Bad
            }
            (Aspect, _) if matches!(senses[..kept], [.., Value(index)] if values[index].1) => Other,
            (Too | Aspect | Filler, _) => continue,
            (sense, _) => sense,
        };
        (senses[kept], starts[kept]) = (sense, starts[at]);
        kept += 1;
    }
    senses.truncate(kept);
    (senses, starts)
}

/// Adds the senses of a span that has no value in it.
fn read_between(text: &str, span: Range<usize>, list: &[Word], senses: &mut Vec<Sense>, starts: &mut Vec<usize>) {
    let spaced = |at: usize| {
        let before = text[..at].strip_suffix(' ').map(|before| before.trim_end_matches(' '));
        text[at..].starts_with(is_unspaced) && before.is_some_and(|before| before.ends_with(is_unspaced))
    };
    let mut words = list[list.partition_point(|word| word.start < span.start)..].iter().peekable();
    let mut done = span.start;
    while let Some((at, unit)) = text.get(done..span.end).and_then(|rest| units(rest).next()) {
        let at = done + at;
        senses.extend(spaced(at).then_some(Space));
        while words.next_if(|word| word.start < at).is_some() {}
        let word = words.next_if(|word| word.start == at).filter(|word| word.cues != Cues::NONE);
        let has = |cues| word.is_some_and(|word| word.cues.has(cues));
        let (length, known) = match word.filter(|word| !word.language.has_rules()) {
            Some(word) => (word.text.len(), senses_of(word, senses)),
            None => phrase(&text[at..], span.end - at).unwrap_or((unit.len(), &[])),
        };
        let (before, after) = (&text[..at], &text[at + unit.len()..]);
        let is_inside =
            |next: fn(char) -> bool| before.ends_with(|c: char| c.is_ascii_alphanumeric()) && after.starts_with(next);
        match (known, unit) {
            // "退不退" asks.
            ([Not], "不") if has(Cues::QUESTION) => senses.push(Ask),
            // After a verb, 不了 is "cannot" and not "no, thanks".
            ([Nope], "不") if after.starts_with('了') && senses.last() == Some(&Other) => senses.extend([Not, Other]),
            ([_, ..], _) => senses.extend(known),
            (_, "-") if is_inside(|c| c.is_ascii_alphanumeric()) => {}
            (_, "." | ":") if is_inside(|c| c.is_ascii_digit()) => {}
            // "never, ever" is one negation.
            (_, ",") if before.ends_with("ever") && after.starts_with(" ever") || before.ends_with("never, ever") => {}
            (_, ".") if before.ends_with('.') || after.starts_with('.') => senses.push(Comma),
            _ if has(Cues::NEGATION) => senses.push(Not),
            _ if has(Cues::RETRACTION) => senses.push(Cancel),
            _ if has(Cues::PERSON) => senses.push(They),
            // A run of unknown Han characters is about one word.
            _ if senses.last() == Some(&Other) && unit.starts_with(is_unspaced) => {}
            _ if unit.starts_with(|c| is_unspaced(c) || is_spelled(c)) => senses.push(Other),
            _ => senses.push(unit.chars().find_map(pause).unwrap_or(Filler)),
        }
        starts.resize(senses.len(), at);
        done = at + length;
    }
    senses.extend(spaced(span.end).then_some(Space));
    starts.resize(senses.len(), span.end);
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
        cues if cues.has(Cues::RETRACTION) => &[Cancel],
        cues if cues.has(Cues::PERSON) => &[They, Want],
        cues if cues.has(Cues::SPEAKER) && !is_negated => &[I],
        cues if cues.has(Cues::CONDITION) => &[If],
        cues if cues.has(Cues::CONTRAST) => &[Link],
        cues if cues.has(Cues::QUESTION) => &[Ask],
        cues if cues.has(Cues::REQUEST) => &[Want],
        cues if cues.has(Cues::FILLER) => &[Filler],
        _ => &[Other],
    }
}

//! Turns a text into senses, by the longest phrase that the vocabularies have. A value's own words have no sense.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::chinese::CHINESE;
use super::english::ENGLISH;
use super::fold::{is_unspaced, words};
use super::mentions::Mention;
use super::sense::Sense::{self, *};
use crate::text::traditional;

/// A trie of phrases, by word.
#[derive(Default)]
struct Phrases {
    senses: &'static [Sense],
    next: FxHashMap<String, Phrases>,
}

static PHRASES: LazyLock<Phrases> = LazyLock::new(|| {
    let mut root = Phrases::default();
    for (senses, phrases) in ENGLISH.iter().chain(CHINESE) {
        for phrase in phrases.split(',').flat_map(expand) {
            root.insert(&phrase, senses);
            if let Some(phrase) = traditional(&phrase) {
                root.insert(&phrase, senses);
            }
            // People leave apostrophes out, but "id", "well" and "were" are words of their own.
            if !phrase.trim().starts_with("we'") && !matches!(phrase.trim(), "i'd" | "'s") {
                root.insert(&phrase.replace('\'', ""), senses);
            }
        }
    }
    root
});

impl Phrases {
    fn insert(&mut self, phrase: &str, senses: &'static [Sense]) {
        words(phrase)
            .filter(|(_, word)| *word != "\n")
            .fold(self, |node, (_, word)| node.next.entry(word.into()).or_default())
            .senses = senses;
    }

    /// The longest phrase that the words start with, and its length. In a phrase, "." is the end of a clause.
    fn longest<'a>(&self, mut words: impl Iterator<Item = &'a str>) -> Option<(usize, &'static [Sense])> {
        let (mut node, mut best) = (self, None);
        for length in 1.. {
            let word = words.next();
            let ends = word.is_none_or(|word| matches!(mark(word), Comma | Stop));
            if let Some(last) = node.next.get(".").filter(|_| ends) {
                return Some((length - 1, last.senses));
            }
            let Some(next) = word.and_then(|word| node.next.get(word)) else { break };
            node = next;
            if !node.senses.is_empty() {
                best = Some((length, node.senses));
            }
        }
        best
    }
}

fn expand(phrase: &str) -> Vec<String> {
    let parts = phrase.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)));
    let Some((head, (options, tail))) = parts else { return vec![phrase.to_owned()] };
    options.split('|').flat_map(|option| expand(&format!("{head}{option}{tail}"))).collect()
}

/// Whether the word is grammar, and says nothing about a subject.
pub(super) fn is_function_word(word: &str) -> bool {
    let senses = PHRASES.next.get(word).map_or(&[][..], |node| node.senses);
    let noun = matches!(word, "order" | "码" | "号" | "色" | "件" | "张" | "份");
    !noun && matches!(senses, [Filler | It | I | You | Be | Aux | To | From | And | Or | No | Link | All | If | Have])
}

pub(super) fn starts_with_known_word(text: &str) -> bool {
    let known = PHRASES.longest(words(text).map(|(_, word)| word));
    known.is_some_and(|(_, senses)| senses != [Other])
}

pub(super) fn read(text: &str, mentions: &[Mention]) -> Vec<Sense> {
    let mut senses = Vec::new();
    let mut at = 0;
    for (index, mention) in mentions.iter().enumerate() {
        read_between(text, at..mention.span.start, &mut senses);
        // "no 43" corrects and "no. 43" numbers; only a quality can follow the "no" of "no onions".
        let number = mention.identifier || text[mention.span.clone()].starts_with(|c: char| c.is_ascii_digit());
        if let Some(last @ No) = senses.last_mut().filter(|_| number) {
            *last = Nope;
        }
        senses.push(Value(index));
        at = mention.span.end;
    }
    read_between(text, at..text.len(), &mut senses);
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

fn read_between(text: &str, span: std::ops::Range<usize>, senses: &mut Vec<Sense>) {
    let words: Vec<_> = words(&text[span.clone()]).map(|(at, word)| (span.start + at, word)).collect();
    let spaced = |at: usize| {
        let before = text[..at].strip_suffix(' ').map(|before| before.trim_end_matches(' '));
        text[at..].starts_with(is_unspaced) && before.is_some_and(|before| before.ends_with(is_unspaced))
    };
    let mut rest = words.as_slice();
    while let Some((&(at, word), others)) = rest.split_first() {
        if spaced(at) {
            senses.push(Space);
        }
        // A value that follows is not the end of the clause.
        let unbroken = others.iter().take_while(|(at, _)| !spaced(*at)).map(|(_, word)| *word);
        let phrase = [word].into_iter().chain(unbroken).chain((span.end < text.len()).then_some("\0"));
        let (length, known) = PHRASES.longest(phrase).unwrap_or((1, &[]));
        let (before, after) = (&text[..at], &text[at + word.len()..]);
        let inside = before.ends_with(|c: char| c.is_ascii_alphanumeric())
            && after.starts_with(|c: char| c.is_ascii_alphanumeric());
        match (known, word) {
            // "退不退" asks.
            ([Not], "不")
                if before.chars().next_back().is_some_and(|c| c != '不' && is_unspaced(c) && after.starts_with(c)) =>
            {
                senses.push(Ask)
            }
            // After a verb, 不了 is "cannot" and not "no, thanks".
            ([Nope], "不") if after.starts_with('了') && senses.last() == Some(&Other) => senses.extend([Not, Other]),
            ([], "-") if inside => {}
            // "never, ever" is one negation.
            ([], ",") if before.ends_with("ever") && after.starts_with(" ever") || before.ends_with("never, ever") => {}
            ([], "." | ":") if inside && after.starts_with(|c: char| c.is_ascii_digit()) => {}
            ([], ".") if before.ends_with('.') || after.starts_with('.') => senses.push(Comma),
            ([], "s") if before.ends_with('\'') => senses.push(Be),
            // A run of unknown Han characters is about one word.
            ([], _) if senses.last() == Some(&Other) && word.starts_with(is_unspaced) => {}
            ([], _) => senses.push(mark(word)),
            _ => senses.extend(known),
        }
        rest = &rest[length.max(1)..];
    }
    if spaced(span.end) {
        senses.push(Space);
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

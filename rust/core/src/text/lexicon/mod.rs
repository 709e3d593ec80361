//! The known words and phrases, for every language and every reader of text.
//!
//! A word has cues in each language that lists it. An English or Chinese phrase has senses, which say more exactly what
//! it does. The lists are model-written and belong to no domain. A word that is in none is taken to carry content.

mod chinese;
mod cues;
mod english;
mod numerals;
mod others;
mod sense;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::chars::{SEED, fold, hash, pair, units};
use super::{Language, pause};
pub use cues::Cues;
pub use numerals::numerals;
pub use sense::Sense;

/// Classes of words, each with its words divided by spaces.
type Words = &'static [(Cues, &'static str)];
/// Senses, each with its phrases divided by commas. In a phrase `(a|b|)` is a choice, and a final `.` means that the
/// clause has to end there.
type Phrases = &'static [(&'static [Sense], &'static str)];

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    /// Its cues in English or Chinese. Those in another language are under a key of their own, to keep entries small.
    cues: Cues,
    /// A bit for each language that lists it.
    pub languages: u8,
    /// Whether a longer word of a script without spaces starts with it.
    is_prefix: bool,
}

#[derive(Default)]
struct Phrase {
    senses: Option<&'static [Sense]>,
    /// The senses that it has at the end of a clause.
    closing: Option<&'static [Sense]>,
    is_prefix: bool,
}

impl Entry {
    #[inline]
    pub fn cues(&self, hash: u64, language: Language) -> Cues {
        if language.has_rules() { self.cues } else { entry(key(hash, language)).map_or(Cues::NONE, |entry| entry.cues) }
    }

    #[inline]
    pub fn is_in(&self, language: Language) -> bool {
        self.languages & language.bit() != 0
    }
}

fn key(hash: u64, language: Language) -> u64 {
    if language.has_rules() { hash } else { pair(hash, language as u64) }
}

static LEXICON: LazyLock<FxHashMap<u64, Entry>> = LazyLock::new(|| {
    let mut lexicon = FxHashMap::<u64, Entry>::default();
    let lists = [
        (Language::English, english::WORDS),
        (Language::English, &[(Cues::NONE, others::ALSO_ENGLISH)]),
        (Language::Chinese, chinese::WORDS),
        (Language::German, others::GERMAN),
        (Language::Spanish, others::SPANISH),
        (Language::French, others::FRENCH),
        (Language::Japanese, others::JAPANESE),
    ];
    for (language, classes) in lists {
        for (cues, word) in classes.iter().flat_map(|(cues, list)| list.split_whitespace().map(move |w| (cues, w))) {
            lexicon.entry(key(hash(word), language)).or_default().cues |= cues.with_implied();
            lexicon.entry(hash(word)).or_default().languages |= language.bit();
            for (_, prefix) in prefixes(word).filter(|&(end, _)| end < word.len()) {
                lexicon.entry(prefix).or_default().is_prefix = true;
            }
        }
    }
    lexicon
});

/// Apart from the words, so that the table that every word is looked up in stays small.
static PHRASES: LazyLock<FxHashMap<u64, Phrase>> = LazyLock::new(|| {
    let mut table = FxHashMap::<u64, Phrase>::default();
    for &(senses, phrases) in english::PHRASES.iter().chain(chinese::PHRASES) {
        for phrase in phrases.split(',').flat_map(expand) {
            let phrase = phrase.split_whitespace().collect::<Vec<_>>().join(" ");
            // People leave apostrophes out, but "id", "well" and "were" are words of their own.
            let is_distinct = phrase.contains('\'') && !phrase.starts_with("we'") && !matches!(&*phrase, "i'd" | "'s");
            for spelling in is_distinct.then(|| phrase.replace('\'', "")).iter().chain([&phrase]) {
                let text = spelling.trim_end_matches([' ', '.']);
                for (end, key) in prefixes(text) {
                    let entry = table.entry(key).or_default();
                    match (end < text.len(), spelling.ends_with('.')) {
                        (true, _) => entry.is_prefix = true,
                        (false, true) => entry.closing = Some(senses),
                        (false, false) => entry.senses = Some(senses),
                    }
                }
            }
        }
    }
    table
});

fn expand(phrase: &str) -> Vec<String> {
    let parts = phrase.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)));
    let Some((head, (options, tail))) = parts else { return vec![phrase.to_owned()] };
    options.split('|').flat_map(|option| expand(&format!("{head}{option}{tail}"))).collect()
}

/// The end and the key of each run of units that opens `text`. A space counts only between two words.
fn prefixes(text: &str) -> impl Iterator<Item = (usize, u64)> {
    units(text).scan((0, SEED), |(end, key), (start, unit)| {
        if start > *end && text[..*end].ends_with(char::is_alphanumeric) && unit.starts_with(char::is_alphanumeric) {
            *key = pair(*key, u64::from(' '));
        }
        (*end, *key) = (start + unit.len(), unit.chars().fold(*key, |key, c| pair(key, u64::from(fold(c)))));
        Some((*end, *key))
    })
}

#[inline]
pub(super) fn entry(hash: u64) -> Option<&'static Entry> {
    LEXICON.get(&hash)
}

/// The length, hash and cues of the word that opens `text` in a script without spaces: the longest that is listed, or
/// else one character.
#[inline]
pub(super) fn unspaced_word(text: &str, language: Language) -> (usize, u64, Cues) {
    let (mut found, mut key) = ((0, SEED, Cues::NONE), SEED);
    for (at, c) in text.char_indices() {
        key = pair(key, u64::from(fold(c)));
        let entry = entry(key);
        if at == 0 || entry.is_some_and(|entry| entry.is_in(language)) {
            found = (at + c.len_utf8(), key, entry.map_or(Cues::NONE, |entry| entry.cues(key, language)));
        }
        if !entry.is_some_and(|entry| entry.is_prefix) {
            break;
        }
    }
    found
}

/// The length and the senses of the longest phrase that opens `text` and ends within its first `limit` bytes.
pub fn phrase(text: &str, limit: usize) -> Option<(usize, &'static [Sense])> {
    let mut best = None;
    for (end, key) in prefixes(&text[..limit]) {
        let Some(entry) = PHRASES.get(&key) else { break };
        let closes = || {
            units(&text[end..])
                .next()
                .is_none_or(|(_, mark)| matches!(mark.chars().find_map(pause), Some(Sense::Comma | Sense::Stop)))
        };
        if let Some(senses) = entry.closing.filter(|_| closes()) {
            return Some((end, senses));
        }
        best = entry.senses.map(|senses| (end, senses)).or(best);
        if !entry.is_prefix {
            break;
        }
    }
    best
}

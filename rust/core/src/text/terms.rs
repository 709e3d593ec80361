//! Turns text into the terms that recall searches by: stems, codes with their parts, and unspaced characters with
//! their pairs.
//!
//! A query is often too short to show its language. So every spelled word gives its English stem, which is the same
//! wherever the word stands, and a German, Spanish or French word gives the stem of its own language as well.

use std::cell::Cell;
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::FxHashMap;

use super::chars::SEED;
use super::{Cues, Language, Word, WordKind, fold, hash, pair, words};

/// Longer words are data, and the stemmer is not linear.
const LONGEST_STEMMED: usize = 32;

/// Forms that no suffix rule reaches. A question has "buy" where its answer has "bought".
const IRREGULAR: &str = "
    ate:eat became:become began:begin bought:buy broke:break broken:break brought:bring built:build came:come
    caught:catch children:child chose:choose chosen:choose drank:drink drew:draw drawn:draw drove:drive driven:drive
    eaten:eat fell:fall felt:feel flew:fly flown:fly fought:fight found:find given:give gone:go grew:grow grown:grow
    heard:hear held:hold kept:keep knew:know known:know led:lead left:leave lent:lend lost:lose made:make men:man
    met:meet paid:pay ran:run rode:ride sang:sing sat:sit saw:see seen:see sent:send slept:sleep sold:sell spent:spend
    spoke:speak spoken:speak stole:steal stolen:steal swam:swim taken:take taught:teach thought:think threw:throw
    took:take went:go women:woman won:win wore:wear worn:wear written:write wrote:write";

static BASE_FORMS: LazyLock<FxHashMap<u64, &str>> = LazyLock::new(|| {
    IRREGULAR
        .split_whitespace()
        .filter_map(|entry| entry.split_once(':'))
        .map(|(form, base)| (hash(form), base))
        .collect()
});

#[derive(Clone, Copy)]
pub struct Term {
    pub key: u32,
    /// 1 for a word, less for a piece of one.
    pub weight: f32,
}

pub fn terms(text: &str, mut each: impl FnMut(Term)) {
    let mut emit = |hash: u64, weight| each(Term { key: (hash >> 32) as u32, weight });
    let mut content = words(text).filter(|word| !word.cues.has(Cues::FILLER)).peekable();
    // The unspaced character that touches the current word.
    let mut before = None;
    while let Some(word) = content.next() {
        let weight = if word.cues.has(Cues::GENERAL) { 0.5 } else { 1.0 };
        match word.kind {
            WordKind::Unspaced => {
                let goes_on = content.peek().is_some_and(|next| next.kind == word.kind && next.start == word.end());
                let is_alone = before.is_none() && !goes_on && word.text.len() <= 4;
                let is_single = word.text.len() <= 3;
                for own in word.text.chars().map(|c| if is_single { word.hash } else { pair(SEED, u64::from(fold(c))) })
                {
                    emit(own, if is_alone { weight } else { 0.4 * weight });
                    if let Some(before) = before.replace(own) {
                        emit(pair(before, own), weight);
                    }
                }
                before = before.filter(|_| goes_on);
            }
            WordKind::Number | WordKind::Identifier => {
                emit(word.hash, if word.kind == WordKind::Identifier { 3.0 } else { 1.0 });
                let parts = word.text.split(['-', '_', '/', '@', '.']);
                parts
                    .filter(|part| part.len() > 2 && part.len() < word.text.len())
                    .for_each(|part| emit(hash(part), 0.5));
            }
            WordKind::Lowercase | WordKind::Capitalized if word.text.len() > LONGEST_STEMMED => emit(word.hash, 1.0),
            WordKind::Lowercase | WordKind::Capitalized => {
                let english = stem(&word, Language::English);
                let own = if word.language == Language::English { english } else { stem(&word, word.language) };
                emit(own, weight);
                if own != english {
                    emit(english, 0.5 * weight);
                }
            }
        }
    }
}

/// The hash of a word's stem.
fn stem(word: &Word, language: Language) -> u64 {
    const PLACES: usize = 2048;
    thread_local! {
        // Stemming costs more than all the rest of indexing, and most words come again.
        static SEEN: Box<[Cell<(u64, u64)>]> = vec![Cell::default(); PLACES].into();
    }
    SEEN.with(|seen| {
        let key = word.hash ^ (language as u64) << 32;
        let place = &seen[(key >> 32) as usize % PLACES];
        if place.get().0 != key {
            let lower: String = word.text.chars().map(fold).collect();
            let (algorithm, base) = match language {
                Language::German => (Algorithm::German, &*lower),
                Language::Spanish => (Algorithm::Spanish, &*lower),
                Language::French => (Algorithm::French, &*lower),
                _ => (Algorithm::English, BASE_FORMS.get(&word.hash).copied().unwrap_or(&lower)),
            };
            place.set((key, hash(&Stemmer::create(algorithm).stem(base))));
        }
        place.get().1
    })
}

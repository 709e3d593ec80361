//! Drops the sentences of a written summary that its sources do not bear out.
//!
//! Only what can be checked by its words is checked: identifiers, numbers, and what a constraint is about. A true
//! sentence that is dropped is a loss too, so any spelling of a number or any form of a word counts as support.

use rustc_hash::FxHashSet;

use crate::text::{
    Cues, Word, WordKind, cues_of, fold, is_line_break, mark_denied, names_nothing, numerals, read, sentences, terms,
    without_label, words,
};

/// What a summary calls the person whose constraints it reports.
const USER: [&str; 10] =
    ["user", "customer", "client", "they", "nutzer", "kunde", "usuario", "utilisateur", "用户", "ユーザー"];

/// `summary` less its invented sentences, and how many those are.
pub(super) fn without_inventions(summary: &str, sources: &[&str]) -> (String, usize) {
    let known = Known::of(sources);
    let (mut kept, mut dropped, mut list) = (Vec::new(), 0, Vec::new());
    for line in summary.split_inclusive(is_line_break) {
        let text = without_label(line);
        let (mut rest, mut from) = (line[..line.len() - text.len()].to_owned(), 0);
        let mut invented = sentences(text);
        let all = invented.len();
        invented.retain(|span| {
            read(&text[span.clone()], &mut list);
            mark_denied(&text[span.clone()], &mut list);
            !known.bears_out(&text[span.clone()], &list)
        });
        for span in &invented {
            rest += &text[from..span.start];
            from = text.len() - text[span.end..].trim_start_matches(' ').len();
        }
        dropped += invented.len();
        kept.extend((invented.is_empty() || invented.len() < all).then(|| rest + &text[from..]));
    }
    (kept.concat().trim().to_owned(), dropped)
}

/// What the sources have.
#[derive(Default)]
struct Known {
    text: String,
    numbers: FxHashSet<u64>,
    terms: FxHashSet<u32>,
    /// By language, how many words show it.
    languages: [usize; 6],
}

impl Known {
    fn of(sources: &[&str]) -> Self {
        let mut known = Self { text: sources.join("\n").chars().map(fold).collect(), ..Self::default() };
        known.numbers.extend(numerals(&known.text));
        for source in sources {
            terms(source, |term| _ = known.terms.insert(term.key));
            for word in words(source) {
                known.languages[word.language as usize] += usize::from(word.cues != Cues::NONE);
                known.numbers.extend(readings(&word).concat());
            }
        }
        // Three in the afternoon is also 15:00.
        let hours: Vec<_> = (0..24).filter(|hour| known.numbers.contains(hour)).collect();
        if ["pm", "p.m", ":00", ":30", "点", "uhr"].iter().any(|mark| known.text.contains(mark)) {
            known.numbers.extend(hours.into_iter().map(|hour| (hour + 12) % 24).chain([0]));
        }
        known
    }

    fn bears_out(&self, sentence: &str, own: &[Word]) -> bool {
        let has_code = |code: &str| self.text.contains(&code.chars().map(fold).collect::<String>());
        let has_number =
            |word: &Word| readings(word).iter().any(|parts| parts.iter().all(|n| self.numbers.contains(n)));
        // "2." and "Step 2:" number the summary's own parts.
        let is_heading = |at: usize| {
            let after = &sentence[own[at].end()..];
            at <= 1
                && own[at].text.len() <= 2
                && (after.is_empty() || after.starts_with([':', ')']) || at == 0 && after.starts_with(". "))
        };
        let is_known = |(at, word): (usize, &Word)| match word.kind {
            WordKind::Identifier if word.text.contains(char::is_alphabetic) => word.text.split('/').all(has_code),
            WordKind::Identifier | WordKind::Number => has_number(word) || is_heading(at),
            _ => true,
        };
        own.iter().enumerate().all(is_known) && self.has_constraint(sentence, own)
    }

    /// Whether the sources have any word of what the sentence says that the user requires or refuses.
    fn has_constraint(&self, sentence: &str, own: &[Word]) -> bool {
        let lower = sentence.to_lowercase();
        let Some(user_end) = USER.iter().find_map(|name| Some(lower.find(name)? + name.len())) else { return true };
        // A summary in another language than its sources shares no words with them.
        let is_translated = |word: &Word| 4 * self.languages[word.language as usize] < self.languages.iter().sum();
        if !cues_of(own).has(Cues::RULE | Cues::NEGATION) || own.iter().all(is_translated) {
            return true;
        }
        let is_rule = cues_of(own).has(Cues::RULE);
        let about: Vec<_> = own.iter().filter(|word| is_rule || word.cues.has(Cues::DENIED)).collect();
        let subjects = about.iter().filter(|word| word.start >= user_end && !names_nothing(word));
        let (mut found, mut all) = (0, 0);
        for word in subjects {
            terms(word.text, |term| (found, all) = (found + usize::from(self.terms.contains(&term.key)), all + 1));
        }
        // Single characters are shared by chance, so Chinese and Japanese need half of theirs.
        all == 0 || found > 0 && (2 * found >= all || about.iter().all(|word| word.kind != WordKind::Unspaced))
    }
}

/// The two ways to read the digits of a word: "1,200.00" is 1, 200 and 0, or it is 1200.
fn readings(word: &Word) -> [Vec<u64>; 2] {
    if !matches!(word.kind, WordKind::Number | WordKind::Identifier) {
        return Default::default();
    }
    let text: String = word.text.chars().map(fold).collect();
    let parts = |text: &str| text.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect();
    [parts(&text), parts(&text.trim_end_matches(".00").replace([',', '.', '-'], ""))]
}

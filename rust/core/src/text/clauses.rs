//! Splits text into the smallest pieces that can be quoted alone without changing their meaning.
//!
//! A negation or a condition stays with the rest of its sentence, a bare "no" with what it follows, and an item with
//! its list. JSON is split into runs of members. No clause holds a line break.

use std::ops::Range;

use super::leaning::{is_cue, lean_ahead, lean_back};
use super::{Cues, Shape, Word, is_line_break, words};

/// Text with no punctuation is cut at about this many bytes.
pub(super) const LONGEST: usize = 320;
/// How many words a negation is taken to reach when such a cut has to be made.
pub(super) const REACH: usize = 12;
const SUBJECTS: [&str; 10] = ["I", "I'm", "I'd", "I'll", "I've", "we", "we'll", "you", "you'll", "please"];

#[derive(Clone, Debug)]
pub struct Clause {
    /// Its bytes in the text.
    pub span: Range<usize>,
    /// Its positions in the list of words.
    pub words: Range<usize>,
    pub cues: Cues,
    /// Whether it ends with a question mark.
    pub asks: bool,
    /// Whether it means something else, or nothing, without the clause before it.
    pub leans: bool,
    /// Whether any word is more than grammar or courtesy.
    pub has_content: bool,
    /// Whether it refuses or takes back something that it does not name.
    pub dismisses: bool,
}

impl Clause {
    /// Whether it has a subject of its own. `list` has the words of its text.
    pub fn names(&self, list: &[Word]) -> bool {
        self.has_content && !self.dismisses && !list[self.words.clone()].iter().all(is_cue)
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Pause {
    Comma,
    Sentence,
    /// A line break, or a cut that keeps a clause short.
    Hard,
}

/// Replaces `list` with the words of `text`, a courtesy such as "no problem" having lost its negation.
pub fn read<'a>(text: &'a str, list: &mut Vec<Word<'a>>) {
    list.clear();
    list.extend(words(text));
    for at in 1..list.len() {
        if list[at].cues.has(Cues::SOFTENER) && list[at].start == list[at - 1].end() + 1 {
            list[at - 1].cues = list[at - 1].cues.without(Cues::NEGATION);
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

/// The clauses of `text`, whose words replace those in `list`.
pub fn clauses<'a>(text: &'a str, list: &mut Vec<Word<'a>>) -> Vec<Clause> {
    read(text, list);
    let mut found: Vec<Clause> = Vec::new();
    let mut before = Pause::Hard;
    // Where each sentence starts in `found`.
    let mut sentences = Vec::new();
    for (mut piece, after) in pieces(text, list) {
        if before > Pause::Comma {
            sentences.push(found.len());
        }
        match found.last_mut() {
            Some(last) if before == Pause::Comma && belongs(last, &piece, list) => {
                if piece.span.end - last.span.start <= LONGEST {
                    last.span.end = piece.span.end;
                    last.words.end = piece.words.end;
                    last.cues |= piece.cues;
                    last.asks = piece.asks;
                    last.has_content |= piece.has_content;
                } else {
                    piece.leans = (last.cues | piece.cues).has(Cues::NEGATION);
                    found.push(piece);
                }
            }
            _ => found.push(piece),
        }
        before = after;
    }
    if found.iter().any(|clause| clause.cues.has(Cues::NEGATION | Cues::RETRACTION)) {
        sentences.push(found.len());
        lean_back(&mut found, &sentences, list);
        lean_ahead(&mut found, &sentences, text);
    }
    found
}

/// Whether `next`, which follows a comma, has to stay with `last`.
fn belongs(last: &Clause, next: &Clause, list: &[Word]) -> bool {
    let governs = last.cues.has(Cues::NEGATION | Cues::CONDITION);
    let qualifies = next.cues.has(Cues::CONDITION) || (next.cues.has(Cues::NEGATION) && last.has_content);
    let is_fragment = list[next.words.clone()].iter().all(|word| word.shape != Shape::Unspaced)
        && next.words.len() <= 3
        && next.has_content;
    governs || qualifies || (last.has_content && is_fragment)
}

/// The runs of words between pauses, each with the pause that ends it.
fn pieces(text: &str, list: &[Word]) -> Vec<(Clause, Pause)> {
    let opening = text.trim_start();
    let is_json = opening.starts_with(['{', '[']) && opening[1..].trim_start().starts_with(['"', '{', '[']);
    let mut found = Vec::new();
    let Some(head) = list.first() else { return found };
    let mut start = head.start - lead(&text[..head.start]);
    let (mut first, mut cues, mut has_content, mut negated_until) = (0, Cues::NONE, false, 0);
    for (at, word) in list.iter().enumerate() {
        cues |= word.cues;
        has_content |= !word.is_plain();
        if word.cues.has(Cues::NEGATION) {
            negated_until = at + REACH;
        }
        let next = list.get(at + 1);
        let gap = &text[word.end()..next.map_or(text.len(), |next| next.start)];
        let length = word.end() - start;
        let pause = match next {
            None => Some(Pause::Hard),
            Some(_) if gap.len() > LONGEST || length > 2 * LONGEST => Some(Pause::Hard),
            Some(next) if length > LONGEST && at >= negated_until && !next.cues.has(Cues::NEGATION) => {
                Some(Pause::Hard)
            }
            Some(next) if gap == " " && has_content && !is_json && opens_clause(next, list.get(at + 2)) => {
                Some(Pause::Comma)
            }
            Some(_) if gap.is_empty() || gap == " " => None,
            Some(_) if gap.contains(is_line_break) => Some(Pause::Hard),
            Some(_) if is_json => (gap.contains(['}', ']'])
                || (length > LONGEST / 2 && gap.contains(", \"") | gap.contains(",\"")))
            .then_some(Pause::Hard),
            Some(next) => pause(word, gap, next, at == first),
        };
        if let Some(pause) = pause {
            let tail = trail(gap);
            let asks = gap[..tail].contains(['?', '？']);
            let (span, words) = (start..word.end() + tail, first..at + 1);
            found.push((Clause { span, words, cues, asks, leans: false, has_content, dismisses: false }, pause));
            start = word.end() + gap.len() - lead(&gap[tail..]);
            (first, cues, has_content) = (at + 1, Cues::NONE, false);
        }
    }
    found
}

/// Whether a conjunction is followed by a new subject, as in "and their address is".
fn opens_clause(conjunction: &Word, next: Option<&Word>) -> bool {
    let is_subject = |word: &Word| word.cues.has(Cues::POINTER) || SUBJECTS.contains(&word.text);
    matches!(conjunction.text, "and" | "but" | "so") && next.is_some_and(is_subject)
}

fn pause(word: &Word, gap: &str, next: &Word, is_alone: bool) -> Option<Pause> {
    let spaced = gap.contains(' ');
    let is_title = word.shape == Shape::Capitalized && word.text.len() <= 3 && word.cues == Cues::NONE;
    let is_list_number = is_alone && word.shape == Shape::Number && word.text.len() <= 2;
    let abbreviates = is_title || is_list_number || (word.text.len() == 1 && word.shape == Shape::Lower);
    if gap.contains(['。', '！', '？', '；', '!', '?', ';'])
        && (spaced || !gap.is_ascii() || next.shape == Shape::Unspaced)
        || (gap.contains('.') && spaced && !abbreviates)
    {
        Some(Pause::Sentence)
    } else if gap.contains('，') || (gap.contains(',') && spaced != (next.shape == Shape::Unspaced)) {
        Some(Pause::Comma)
    } else {
        None
    }
}

/// The length of the marks at the start of a gap that close the clause before it.
fn trail(gap: &str) -> usize {
    let closes = |c: &char| !c.is_whitespace() && !"“‘（《「【([{$¥￥€£#".contains(*c);
    gap.chars().take(6).take_while(closes).map(char::len_utf8).sum()
}

/// The length of the marks at the end of a gap that open the clause after it: a quote, a sign or a bullet.
fn lead(gap: &str) -> usize {
    let bullet = ["- ", "* ", "• "].into_iter().find(|bullet| gap.ends_with(bullet));
    bullet.map_or_else(
        || gap.chars().rev().take(6).take_while(|c| !c.is_whitespace()).map(char::len_utf8).sum(),
        str::len,
    )
}

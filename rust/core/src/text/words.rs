//! Splits text into words, ignoring case and full-width forms.
//!
//! A code such as `ORD-7731` or `10:30` is one word. Scripts without spaces give one word a character, except for the
//! entries of the lexicon, which match longest first so that 不错 is not a negation.

use super::lexicon::{Cues, cues};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Lower,
    Capitalized,
    /// A quantity, a date or a time.
    Number,
    /// A code, an address or a long number: something that cannot be guessed or paraphrased.
    Identifier,
    /// From a script without spaces.
    Unspaced,
}

#[derive(Clone, Copy, Debug)]
pub struct Word<'a> {
    pub text: &'a str,
    /// Its byte offset.
    pub start: usize,
    pub hash: u64,
    pub shape: Shape,
    pub cues: Cues,
}

impl Word<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether it says nothing about the subject.
    pub fn is_plain(&self) -> bool {
        self.cues.has(Cues::FILLER | Cues::GENERAL)
    }
}

pub(super) const SEED: u64 = 0xcbf2_9ce4_8422_2325;

pub(super) fn step(hash: u64, c: char) -> u64 {
    pair(hash, u64::from(c))
}

/// The hash of two things in order.
pub fn pair(first: u64, second: u64) -> u64 {
    (first.rotate_left(23) ^ second).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub fn hash(word: &str) -> u64 {
    word.chars().map(fold).fold(SEED, step)
}

fn narrow(c: char) -> char {
    match c {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        '’' => '\'',
        _ => c,
    }
}

/// The lower-case, half-width form.
pub fn fold(c: char) -> char {
    if c.is_ascii() {
        c.to_ascii_lowercase()
    } else if is_unspaced(c) {
        c
    } else {
        narrow(c).to_lowercase().next().unwrap_or(c)
    }
}

/// Han, kana, Thai and its neighbours, and Hangul, whose particles join the word before them.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9fff}' | '\u{3041}'..='\u{30fa}' | '\u{30fc}' | '\u{ac00}'..='\u{d7a3}'
        | '\u{e01}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17d3}' | '\u{f900}'..='\u{faff}'
        | '\u{20000}'..='\u{323af}')
}

#[inline]
fn is_spelled(c: char) -> bool {
    c.is_ascii_alphanumeric() || (!c.is_ascii() && !is_unspaced(c) && c.is_alphanumeric())
}

pub fn words(text: &str) -> impl Iterator<Item = Word<'_>> {
    Words { text, at: 0, plain_until: 0 }
}

struct Words<'a> {
    text: &'a str,
    at: usize,
    /// The end of a joined run that proved to be no code, so that `a-b-c-…` is not scanned once for each part.
    plain_until: usize,
}

impl<'a> Iterator for Words<'a> {
    type Item = Word<'a>;

    fn next(&mut self) -> Option<Word<'a>> {
        if let Some(word) = self.simple() {
            self.at = word.end();
            return Some(word);
        }
        let (skipped, first) = self.text[self.at..].char_indices().find(|&(_, c)| is_spelled(c) || is_unspaced(c))?;
        let start = self.at + skipped;
        let word = if is_unspaced(first) { self.unspaced(start, first) } else { self.spelled(start, first) };
        self.at = word.end();
        Some(word)
    }
}

impl<'a> Words<'a> {
    /// Most English words, read in one pass: ASCII letters that nothing joins to more.
    fn simple(&self) -> Option<Word<'a>> {
        let bytes = self.text.as_bytes();
        let start = self.at + usize::from(bytes.get(self.at) == Some(&b' '));
        let (mut end, mut hash) = (start, SEED);
        while let Some(letter) = bytes.get(end).filter(|byte| byte.is_ascii_alphabetic()) {
            (end, hash) = (end + 1, pair(hash, u64::from(letter.to_ascii_lowercase())));
        }
        if end == start || !matches!(bytes[end..], [] | [b' ' | b',' | b'?' | b'!', ..] | [b'.'] | [b'.', b' ', ..]) {
            return None;
        }
        let shape = if bytes[start].is_ascii_uppercase() { Shape::Capitalized } else { Shape::Lower };
        Some(Word { text: &self.text[start..end], start, hash, shape, cues: cues(hash) })
    }

    fn unspaced(&self, start: usize, first: char) -> Word<'a> {
        let rest = &self.text[start..];
        let mut found = (first.len_utf8(), step(SEED, first), Cues::NONE);
        let mut hash = SEED;
        for (offset, c) in rest.char_indices() {
            hash = step(hash, c);
            let cues = cues(hash);
            if cues.has(Cues::LISTED) {
                found = (offset + c.len_utf8(), hash, cues);
            }
            if !cues.has(Cues::PREFIX) {
                break;
            }
        }
        let (length, hash, mut cues) = found;
        // 要不要 and 贵不贵 ask; they do not deny.
        if first == '不'
            && self.text[..start].chars().next_back().is_some_and(|c| c != first && rest[3..].starts_with(c))
        {
            cues = Cues::QUESTION | Cues::FILLER;
        }
        Word { text: &rest[..length], start, hash, shape: Shape::Unspaced, cues }
    }

    fn spelled(&mut self, start: usize, first: char) -> Word<'a> {
        let rest = &self.text[start..];
        let mut text = run(rest, |_, c, _| narrow(c) == '\'');
        let mut shape = if first.is_uppercase() { Shape::Capitalized } else { Shape::Lower };
        if start >= self.plain_until {
            let followed = rest[text.len()..].starts_with(|c| c != ' ');
            let joined = if followed { run(rest, joins_code) } else { text };
            match code_shape(joined) {
                Some(code) => (text, shape) = (joined, code),
                None => self.plain_until = start + joined.len(),
            }
        }
        let hash = hash(text);
        Word { text, start, hash, shape, cues: cues(hash) }
    }
}

/// The letters and digits that open `text`, across each single mark that `joins` its two neighbours.
fn run(text: &str, joins: impl Fn(char, char, char) -> bool) -> &str {
    let mut before = ' ';
    for (offset, c) in text.char_indices() {
        if !is_spelled(c) {
            let after = text[offset + c.len_utf8()..].chars().next();
            if !after.is_some_and(|after| is_spelled(after) && joins(before, c, after)) {
                return &text[..offset];
            }
        }
        before = c;
    }
    text
}

fn joins_code(before: char, mark: char, after: char) -> bool {
    matches!(mark, '-' | '_' | '.' | '/' | '@' | '－')
        || (matches!(mark, ':' | ',') && before.is_ascii_digit() && after.is_ascii_digit())
}

fn code_shape(text: &str) -> Option<Shape> {
    if text.bytes().all(|b| b.is_ascii_alphabetic()) {
        return None;
    }
    let (mut digits, mut in_a_row, mut longest, mut letter_first, mut capitals) = (0, 0, 0, false, 0);
    for c in text.chars().map(narrow) {
        in_a_row = if c.is_ascii_digit() { in_a_row + 1 } else { 0 };
        longest = longest.max(in_a_row);
        digits += usize::from(c.is_ascii_digit());
        letter_first |= c.is_alphabetic() && digits == 0;
        capitals += usize::from(c.is_ascii_uppercase());
    }
    let mixed = digits > 0 && (letter_first || capitals > 2) && text.len() > 3;
    if mixed || longest > 4 || digits > 8 || text.contains('@') {
        Some(Shape::Identifier)
    } else {
        (digits > 0).then_some(Shape::Number)
    }
}

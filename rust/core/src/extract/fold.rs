//! Prepares a message for matching the slots' choices and patterns, in any case or width.

use std::borrow::Cow;
use std::ops::Range;

use crate::text::{is_spelled, is_unspaced, narrow};

/// Two foldings of one text. An offset into one is the same place in the other.
pub(super) struct Folded<'a> {
    /// Full-width forms made narrow.
    pub cased: Cow<'a, str>,
    pub lower: String,
}

impl<'a> Folded<'a> {
    pub fn new(text: &'a str) -> Self {
        if text.is_ascii() {
            return Self { cased: text.into(), lower: text.to_ascii_lowercase() };
        }
        let (mut cased, mut lower) = (String::with_capacity(text.len()), String::with_capacity(text.len()));
        for c in text.chars().filter(|c| !matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}')).map(narrow) {
            cased.push(c);
            let small = if is_unspaced(c) { None } else { c.to_lowercase().next() };
            lower.push(small.filter(|small| small.len_utf8() == c.len_utf8()).unwrap_or(c));
        }
        Self { cased: cased.into(), lower }
    }
}

fn is_letter(c: char) -> bool {
    is_spelled(c) || c == '_'
}

/// Whether the span neither starts nor ends inside a word, a number, a date or a time.
pub(super) fn stands_alone(text: &str, span: &Range<usize>) -> bool {
    fn joins(inner: Option<char>, mut outward: impl Iterator<Item = char>, apostrophe: bool) -> bool {
        let (Some(inner), Some(next)) = (inner.filter(|&c| is_letter(c)), outward.next()) else { return false };
        match next {
            '.' | ':' | '/' | '-' => inner.is_ascii_digit() && outward.next().is_some_and(|c| c.is_ascii_digit()),
            '\'' => apostrophe && outward.next().is_some_and(is_letter),
            _ => is_letter(next),
        }
    }
    let (Some(before), Some(inside), Some(after)) =
        (text.get(..span.start), text.get(span.clone()), text.get(span.end..))
    else {
        return false;
    };
    // The "m" of "I'm" is no size, but the "black" of "black's fine" is a colour.
    !joins(inside.chars().next(), before.chars().rev(), true)
        && !joins(inside.chars().next_back(), after.chars(), !after.starts_with("'s"))
}

//! Replaces personal data with a label such as `[phone]`.
//!
//! Order numbers must survive, so a run of digits is redacted only if its format, a checksum or the word before it
//! identifies it. Patterns also match data that is written with full-width characters or JSON escapes.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use regex::Regex;

use super::json::{is_json, pieces};

/// Decides whether a match should be redacted, given the whole text and the match's span.
type Check = fn(&str, &Range<usize>) -> bool;

const BUILT_IN: [(&str, &str, Check); 9] = [
    ("email", r"[A-Za-z0-9][A-Za-z0-9._%+'-]*@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}", |_, _| true),
    // A Chinese resident id, recognised by the birth date in it, and a US social security number.
    ("id", r"\b[1-9]\d{5} ?(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]) ?\d{3}[\dXx]\b", stands_alone),
    ("id", r"\b\d{3}-\d\d-\d{4}\b", stands_alone),
    (
        "id",
        r"(?i:\b(?:ssn|social security|passport)|(?u:身份证|护照))(?u:[^0-9\n]){0,12}?\b(?P<value>[A-Z]{0,2}\d{7,18}[Xx]?)\b",
        stands_alone,
    ),
    ("card", r"\b(?:\d{13,19}|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{4}(?:[ -]\d{4}){3}(?:[ -]\d{3})?)\b", is_card),
    ("card", r"\b\d{4}(?:[ -]\d{4}){3}\b", is_card),
    (
        "card",
        r"(?i:\bcard|(?u:卡号|银行卡|信用卡))(?u:[^0-9\n]){0,12}\b(?P<value>\d{13,19}|\d{4}(?:[ -]\d{4}){3})\b",
        stands_alone,
    ),
    (
        "phone",
        r"(?x) \+\d{1,3}(?:[\ .-]?\(\d{1,4}\))?(?:[\ .-]?\d){7,12}\b
            | \b(?:(?:00)?86[\ -]?)?1[3-9]\d[\ -]?\d{4}[\ -]?\d{4}\b
            | (?:\b1[\ .-])?(?:\(\d{3}\)\ ?|\b\d{3}[\ .-])\d{3}[.-]\d{4}\b | (?:\(\d{3}\)|\b[2-9]\d\d)\ \d{3}\ \d{4}\b
            | (?:\(0\d{2,4}\)\ ?|\b0\d{2,4}[\ -])\d{3,4}[\ -]?\d{3,4}\b",
        stands_alone,
    ),
    (
        "phone",
        r"(?x) (?i: (?:phone|mobile|\bcell|\btel|\bcall\ me|\breach\ me|whatsapp) (?:[\ _]?(?:number|no|is|at|on))*
            | (?u:(?:电话|手机)号?码?[是为]?) ) [\ :=.\x22']{0,4} (?P<value>\d(?:[\ -]?\d){6,11})\b",
        stands_alone,
    ),
];

#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// The label, pattern and check of each rule. If two match the same span, the earlier one's label is used.
    finders: Vec<(String, Regex, Check)>,
}

impl Redactor {
    /// `patterns` are pairs of a label and a regular expression. If an expression has a group named `value`, only that
    /// group is replaced.
    pub fn new(kinds: &[String], patterns: &[(String, String)]) -> Result<Self, String> {
        if let Some(unknown) = kinds.iter().find(|kind| BUILT_IN.iter().all(|(name, ..)| name != kind)) {
            return Err(format!("cannot redact {unknown:?}: the kinds are phone, card, id and email"));
        }
        let custom = patterns.iter().map(|(label, pattern)| (label.as_str(), pattern.clone(), (|_, _| true) as Check));
        let chosen = BUILT_IN.iter().filter(|(name, ..)| kinds.iter().any(|kind| kind == name));
        let mut finders = Vec::new();
        for (label, pattern, check) in custom.chain(chosen.map(|&(name, p, check)| (name, format!("(?-u){p}"), check)))
        {
            if label.is_empty() || !label.chars().all(|c| c.is_alphanumeric() || " _-".contains(c)) {
                return Err(format!("the redaction label {label:?} must be letters, digits, spaces, '_' or '-'"));
            }
            let regex =
                crate::extract::pattern(&pattern).map_err(|fault| format!("the redaction of {label:?} {fault}"))?;
            finders.push((format!("[{label}]"), regex, check));
        }
        Ok(Self { finders })
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.finders.is_empty() {
            return text.into();
        }
        let json = is_json(text);
        let plain = Normalized::new(text, json);
        let mut found: Vec<(Range<usize>, &str)> = Vec::new();
        for (label, regex, check) in self.finders.iter().filter(|(_, regex, _)| regex.is_match(&plain.text)) {
            let spans = regex.captures_iter(&plain.text).filter_map(|all| all.name("value").or(all.get(0)));
            let spans = spans.map(|span| span.range()).filter(|span| !span.is_empty() && check(&plain.text, span));
            found.extend(spans.map(|span| (plain.origin(span.start)..plain.origin(span.end), label.as_str())));
        }
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|(span, _)| (span.start, Reverse(span.end)));
        let mut numbers = pieces(if json { text } else { "" })
            .filter(|(_, piece)| piece.ends_with(|c: char| c.is_ascii_digit()))
            .peekable();
        let (mut out, mut at) = (String::new(), 0);
        for (mut span, label) in found {
            while numbers.next_if(|(start, number)| start + number.len() <= span.start).is_some() {}
            // A match in a JSON number replaces the whole number with a quoted label, so that the JSON stays valid.
            let mut quote = "";
            if let Some((start, number)) = numbers.peek().filter(|(start, _)| *start <= span.start) {
                (span, quote) = (*start..span.end.max(start + number.len()), "\"");
            }
            if span.start >= at {
                out.extend([&text[at..span.start], quote, label, quote]);
            }
            at = at.max(span.end);
        }
        (out + &text[at..]).into()
    }
}

/// The text that patterns run on: full-width characters are narrowed and JSON escapes are decoded.
struct Normalized<'a> {
    text: Cow<'a, str>,
    /// After each character whose length changed, the offset in `text` and the matching offset in the original.
    shifts: Vec<(usize, usize)>,
}

impl<'a> Normalized<'a> {
    fn new(original: &'a str, json: bool) -> Self {
        if original.is_ascii() && !(json && original.contains('\\')) {
            return Self { text: original.into(), shifts: Vec::new() };
        }
        let (mut text, mut shifts, mut at) = (String::with_capacity(original.len()), Vec::new(), 0);
        while let Some(c) = original[at..].chars().next() {
            let (c, length) = match (c, original.as_bytes().get(at + 1)) {
                ('\\', Some(b'u')) if json => {
                    let code = original.get(at + 2..at + 6).and_then(|hex| u32::from_str_radix(hex, 16).ok());
                    (code.and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER), 6)
                }
                ('\\', Some(&escaped)) if json => {
                    (if escaped.is_ascii_alphabetic() { '\n' } else { escaped.into() }, 2)
                }
                _ => (c, c.len_utf8()),
            };
            let c = crate::text::narrow(c);
            text.push(c);
            at += length;
            if c.len_utf8() != length {
                shifts.push((text.len(), at));
            }
        }
        Self { text: text.into(), shifts }
    }

    /// Converts an offset in `text` to one in the original.
    fn origin(&self, at: usize) -> usize {
        let before = &self.shifts[..self.shifts.partition_point(|&(here, _)| here <= at)];
        before.last().map_or(at, |(here, there)| there + (at - here))
    }
}

/// Whether the digits are neither a decimal fraction nor part of a code such as ORD-13800138000.
fn stands_alone(text: &str, span: &Range<usize>) -> bool {
    let (before, after) = (&text.as_bytes()[..span.start], &text.as_bytes()[span.end..]);
    !matches!(before, [.., b'0'..=b'9', b'.'] | [.., b'A'..=b'Z', b'-']) && !matches!(after, [b'.', b'0'..=b'9', ..])
}

fn is_card(text: &str, span: &Range<usize>) -> bool {
    let digits = text[span.clone()].chars().rev().filter_map(|c| c.to_digit(10));
    let luhn: u32 = digits.enumerate().map(|(at, d)| if at % 2 == 1 { d * 2 % 10 + d / 5 } else { d }).sum();
    // No card number starts the way a year or a timestamp does.
    let issued = matches!(text.as_bytes()[span.start..], [b'3'..=b'6', ..] | [b'2', b'2'..=b'7', ..]);
    issued && luhn.is_multiple_of(10) && stands_alone(text, span)
}

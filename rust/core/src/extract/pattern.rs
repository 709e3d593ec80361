//! Compiles an application's regular expressions for narrowed text, as a Python programmer means them.
//!
//! A pattern that needs backtracking sees a long text one window at a time, which keeps the time linear.

use std::ops::Range;

use regex::Regex;

use crate::text::narrow;

/// A backtracking search starts within one step of bytes, and sees a step before it and a step after.
const STEP: usize = 1024;
const MOST_BACKTRACKS: usize = 100_000;

/// A slot's pattern, which matches whole words only.
#[derive(Clone, Debug)]
pub(super) enum Pattern {
    Linear(Regex),
    /// With look-around or back-references.
    Backtracking(Box<fancy_regex::Regex>),
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        // Edges are inside the pattern and not only checked afterwards, so that `1|10` finds "10". The line break ends
        // a verbose pattern's last comment.
        let whole = |edge: &str, body: &str| format!("{edge}(?:{body}(?x)\n){edge}");
        let invalid = |error: &dyn std::fmt::Display| format!("has an invalid pattern: {error}");
        if Regex::new(&translate(source, BOUNDARY)).is_ok() {
            let edged = whole(r"(?-u:\b{start-half}|\b{end-half})", pattern(source)?.as_str());
            return Regex::new(&edged).map(Self::Linear).map_err(|error| invalid(&error));
        }
        let build = |source: &str| {
            fancy_regex::RegexBuilder::new(source).backtrack_limit(MOST_BACKTRACKS).build().map_err(|e| invalid(&e))
        };
        let body = translate(source, &r"(?:(?<=W)(?!W)|(?<!W)(?=W))".replace('W', WORD));
        if build(&body)?.is_match("").unwrap_or(false) {
            return Err(EMPTY.into());
        }
        Ok(Self::Backtracking(build(&whole(&r"(?:(?<!W)|(?!W))".replace('W', WORD), &body))?.into()))
    }

    /// The group named `value` of each match, or else the whole match.
    pub fn values(&self, text: &str) -> Vec<Range<usize>> {
        match self {
            Self::Linear(regex) if !regex.is_match(text) => Vec::new(),
            Self::Linear(regex) => {
                regex.captures_iter(text).filter_map(|all| Some(all.name("value").or(all.get(0))?.range())).collect()
            }
            Self::Backtracking(regex) => backtrack(regex, text),
        }
    }
}

fn backtrack(regex: &fancy_regex::Regex, text: &str) -> Vec<Range<usize>> {
    let (mut values, mut at) = (Vec::new(), 0);
    while at < text.len() {
        let (start, step_end) = (text.ceil_char_boundary(at.saturating_sub(STEP)), text.ceil_char_boundary(at + STEP));
        let window = &text[start..text.ceil_char_boundary(step_end + STEP)];
        // A search that passes the limit finds nothing in this step.
        let found = regex.captures_from_pos(window, at - start).ok().flatten();
        let spans = found.and_then(|all| Some((all.get(0)?.range(), all.name("value").or(all.get(0))?.range())));
        at = match spans.filter(|(whole, _)| start + whole.start < step_end) {
            Some((whole, value)) => {
                values.push(start + value.start..start + value.end);
                text.ceil_char_boundary(start + whole.end.max(whole.start + 1))
            }
            None => step_end,
        };
    }
    values
}

const EMPTY: &str = "has a pattern that matches empty text";
const WORD: &str = "[0-9A-Za-z_]";
/// To a regular expression a Han character is a letter, so its own `\b` would not see the end of "A123的".
const BOUNDARY: &str = r"(?-u:\b)";

/// A pattern that can never give up on a text, as redaction needs.
pub(crate) fn pattern(source: &str) -> Result<Regex, String> {
    match Regex::new(&translate(source, BOUNDARY)) {
        Ok(regex) if regex.is_match("") => Err(EMPTY.into()),
        Ok(regex) => Ok(regex),
        Err(error) => Err(format!("has an invalid pattern (in place of look-around, use (?P<value>...)): {error}")),
    }
}

/// Narrows full-width forms, and rewrites what Python's `re` spells otherwise: `(?a)`, `\Z`, a space in a class.
fn translate(source: &str, boundary: &str) -> String {
    let opening = source.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
    let ascii = opening.filter(|(flags, _)| flags.contains('a') && flags.chars().all(|c| "aimsx".contains(c)));
    let mut out = match ascii.map(|(flags, _)| flags.replace('a', "")) {
        Some(flags) if !flags.is_empty() => format!("(?{flags})"),
        _ => String::new(),
    };
    let (mut chars, mut in_class) = (ascii.map_or(source, |(_, rest)| rest).chars(), false);
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('b') if !chars.as_str().starts_with('{') => out.push_str(boundary),
                Some('Z') => out.push_str(r"\z"),
                Some('w') if ascii.is_some() => out.push_str(WORD),
                Some('W') if ascii.is_some() => out.push_str("[^0-9A-Za-z_]"),
                Some('d') if ascii.is_some() => out.push_str("[0-9]"),
                Some('D') if ascii.is_some() => out.push_str("[^0-9]"),
                escaped => out.extend(['\\'].into_iter().chain(escaped)),
            },
            ' ' if in_class => out.push_str(r"\x20"),
            '#' if in_class => out.push_str(r"\x23"),
            _ if narrow(c) != c => out.push_str(&regex::escape(&narrow(c).to_string())),
            _ => {
                in_class = c == '[' || in_class && c != ']';
                out.push(c);
            }
        }
    }
    out
}

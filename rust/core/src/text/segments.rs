//! Cuts a text into segments: the runs of senses within which a negation or a retraction can apply.
//!
//! A segment ends at every pause and every conjunction, unless that stands inside a list or only interrupts. It may be
//! shorter than a [`super::Clause`], which also has to make sense when it is quoted alone.

use std::ops::Range;

use super::Sense::{self, *};
use super::{Word, narrow};

/// How many senses a list is followed in each direction, which keeps the time linear.
pub const LOOKAHEAD: usize = 48;

#[derive(Debug, Default)]
pub struct Segment {
    pub senses: Vec<Sense>,
    /// The byte at which each sense starts.
    pub(super) starts: Vec<usize>,
    /// It ends in a question mark.
    pub queried: bool,
    pub ends_sentence: bool,
}

/// The kind of pause that a mark makes, if it makes one.
pub fn pause(mark: char) -> Option<Sense> {
    match narrow(mark) {
        ',' | '-' | '—' | '–' | '…' | '(' | ')' | '~' => Some(Comma),
        '.' | '。' | '!' | ';' | '\n' => Some(Stop),
        '?' => Some(Query),
        _ => None,
    }
}

/// The segments of the bytes in `span`. `list` has their words, and `values` has the bytes of each value among them,
/// with whether it is an identifier. `is_list` says whether a joiner has items of one list behind it and ahead of it.
pub fn segments(
    text: &str,
    span: Range<usize>,
    list: &[Word],
    values: &[(Range<usize>, bool)],
    is_list: impl Fn(Sense, &[Sense], &[Sense]) -> bool,
) -> Vec<Segment> {
    let (senses, starts) = super::senses::read(text, span, list, values);
    let (mut found, mut open, mut next) = (Vec::new(), Segment::default(), 0);
    while let Some(&sense) = senses.get(next) {
        let (start, ahead) = (starts[next], &senses[next + 1..senses.len().min(next + LOOKAHEAD)]);
        let behind = &open.senses[open.senses.len().saturating_sub(LOOKAHEAD)..];
        let valued = || behind.iter().any(|sense| matches!(sense, Value(_)));
        next += 1;
        let kept = match sense {
            Comma if aside(behind, ahead).is_some() => {
                let aside = aside(behind, ahead).unwrap_or_default();
                next += aside.len() + 1;
                // In "I would, under no circumstances, want it" the aside is the negation.
                if aside.contains(&Not) && behind.last() == Some(&Aux) { Not } else { continue }
            }
            // "any colour but black"
            But if behind.contains(&All) && !valued() && starts_with_value(ahead) && !judged(ahead) => Except,
            Comma | Space | And | Or if is_list(sense, behind, ahead) => {
                if sense == Or {
                    Or
                } else {
                    And
                }
            }
            // "除了黑色，都不要" and "不要 黑色" are each one segment.
            Comma | Space
                if behind.first() == Some(&Except) && ahead.iter().take(3).any(|s| matches!(s, All | Also)) =>
            {
                continue;
            }
            Space if !valued() && matches!(behind.last(), Some(Want | Become)) && starts_with_value(ahead) => continue,
            // With nothing before it to choose between, 还是 announces a decision.
            Or if !valued() => {
                if starts_with_value(ahead) {
                    Want
                } else {
                    Rethink
                }
            }
            Stop | Query | Link | But | Comma | Space | And | Or => {
                found.extend((!open.senses.is_empty()).then(|| std::mem::take(&mut open)));
                if let Some(last) = found.last_mut() {
                    last.queried |= sense == Query;
                    last.ends_sentence |= matches!(sense, Stop | Query);
                }
                continue;
            }
            _ => sense,
        };
        open.senses.push(kept);
        open.starts.push(start);
    }
    found.extend((!open.senses.is_empty()).then_some(Segment { ends_sentence: true, ..open }));
    found
}

/// The segments of some words of `text`, for a reader that knows no values. Any unknown word may be an item of a list.
pub(super) fn segments_of(text: &str, own: &[Word]) -> Vec<Segment> {
    let span = own.first().zip(own.last()).map_or(0..0, |(first, last)| first.start..last.end());
    let is_list =
        |_, behind: &[Sense], ahead: &[Sense]| matches!((behind, ahead), ([.., Other], [Other | And | Or, ..]));
    segments(text, span, own, &[], is_list)
}

/// The words from here to the next comma, if they only interrupt a clause: "I do not, on any account, want black".
fn aside<'a>(open: &[Sense], ahead: &'a [Sense]) -> Option<&'a [Sense]> {
    let (needs_verb, needs_object) =
        (matches!(open, [.., Aux, Not] | [.., I, Aux | Not]), open.ends_with(&[Aux, Not, Want]));
    let length = ahead.iter().take(8).position(|&sense| sense == Comma).filter(|_| needs_verb || needs_object)?;
    let (aside, rest) = (&ahead[..length], &ahead[length + 1..]);
    let goes_on =
        if needs_verb { matches!(rest.first(), Some(Want | Prefer)) } else { starts_with_value(rest) && !judged(rest) };
    (goes_on && !aside.iter().any(|sense| matches!(sense, Value(_) | Stop | Query | Rethink | Nope))).then_some(aside)
}

fn starts_with_value(senses: &[Sense]) -> bool {
    matches!(senses, [Value(_), ..] | [It | To, Value(_), ..])
}

/// Whether the list that starts here is the subject of a verdict of its own: "red or white is fine".
pub fn judged(senses: &[Sense]) -> bool {
    let mut rest = senses.iter().skip_while(|s| matches!(s, Value(_) | And | Or | It | Be | Aux | All | Not));
    matches!(rest.next(), Some(Good | Bad))
}

//! Finds the values that a message lists together, and gives each list the words that are about it.
//!
//! A comma or a conjunction inside a list does not end a segment. People leave punctuation out, so the words between two
//! lists are divided by what they are.

use super::mentions::Mention;
use crate::text::Sense::{self, *};
use crate::text::{LOOKAHEAD, Segment, judged, segments, words};

/// An answer or a retraction opens its message, so only this many bytes are read for one.
const OPENING: usize = 96;

/// Values that are listed together, and so share a stance.
#[derive(Debug)]
pub(super) struct Group<'a> {
    pub values: Vec<usize>,
    pub alternatives: bool,
    pub before: &'a [Sense],
    pub after: &'a [Sense],
}

/// The first segments of a message, and the byte at which they end.
pub(super) fn opening(text: &str, mentions: &[Mention]) -> (Vec<Segment>, usize) {
    let end = text.floor_char_boundary(OPENING);
    (split(&text[..end], &mentions[..mentions.partition_point(|mention| mention.span.end <= end)]), end)
}

/// The segments of a message, in which `Value(n)` stands for `mentions[n]`.
pub(super) fn split(text: &str, mentions: &[Mention]) -> Vec<Segment> {
    let values: Vec<_> = mentions.iter().map(|mention| (mention.span.clone(), mention.identifier)).collect();
    let list: Vec<_> = words(text).collect();
    segments(text, 0..text.len(), &list, &values, |joiner, behind, ahead| {
        continues_list(joiner, behind, ahead, mentions)
    })
}

fn continues_list(joiner: Sense, behind: &[Sense], ahead: &[Sense], mentions: &[Mention]) -> bool {
    let ([.., Value(last)] | [.., Value(last), Other]) = behind else { return false };
    let ahead = if let (Comma, [And | Or, rest @ ..]) = (joiner, ahead) { rest } else { ahead };
    let ([Value(next), rest @ ..] | [It | To, Value(next), rest @ ..]) = ahead else { return false };
    let governed = behind.iter().any(|sense| matches!(sense, Want | Not | Dislike | Drop | Cancel));
    // "no invoice and black" is two requests.
    let separate = joiner == And && behind.ends_with(&[Not, Value(*last)]) && !mentions[*last].rivals(&mentions[*next]);
    if separate || governed && joiner != Or && judged(rest) {
        return false;
    }
    // A comma alone contrasts ("not 42, 43"), unless the list shows itself: "not black, red or white".
    let listed = behind.ends_with(&[And, Value(*last)])
        || matches!(rest, [And | Or | Comma, Value(_), ..] | [Comma, And | Or, Value(_), ..])
        || !governed && rest.first() == Some(&All);
    matches!(joiner, And | Or) || listed && mentions[*last].rivals(&mentions[*next])
}

pub(super) fn groups<'a>(senses: &'a [Sense], mentions: &[Mention]) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    let mut start = 0;
    for (at, sense) in senses.iter().enumerate() {
        let &Value(value) = sense else { continue };
        let mut before = &senses[start..at];
        start = at + 1;
        if let Some(last) = groups.last_mut() {
            if before.iter().any(|sense| matches!(sense, And | Or)) {
                last.alternatives |= before.contains(&Or);
                last.values.push(value);
                continue;
            }
            let rivals = last.values.last().is_some_and(|&last| mentions[last].rivals(&mentions[value]));
            let listed = senses[start..].iter().take(LOOKAHEAD).find(|s| !matches!(s, Value(_) | I)) == Some(&All);
            if before.is_empty() && (listed || !rivals) {
                last.values.push(value);
                continue;
            }
            (last.after, before) = before.split_at(divide(before, rivals));
        }
        groups.push(Group { values: vec![value], alternatives: false, before, after: &[] });
    }
    if let Some(last) = groups.last_mut() {
        last.after = &senses[start..];
    }
    groups
}

/// How many of the senses between two values are about the first.
fn divide(between: &[Sense], rivals: bool) -> usize {
    let verdict = |sense: &Sense| matches!(sense, Done | Good | Bad | Wrong | Quit | Lacking | Nope | Ask);
    if let Some(at) = between.iter().rposition(verdict) {
        return at + 1;
    }
    // A negated verb with another verb after it is complete: "黑色不要换红色", "black i don't like give me red".
    let negated = between.windows(2).position(|pair| matches!(pair, [Not, Want])).map(|at| at + 2);
    let again =
        |at: &usize| between[*at..].iter().any(|s| matches!(s, I | Prefer) || rivals && matches!(s, Want | Become));
    negated.filter(again).unwrap_or(0)
}

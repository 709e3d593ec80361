//! Cuts a message into clauses, and gives each list of values the words that are about it.
//!
//! People leave punctuation out, so the words between two values are divided by what they are.

use super::mentions::Mention;
use crate::text::Sense::{self, *};

/// How many senses ahead a list is followed.
const LOOKAHEAD: usize = 48;
/// An answer or a retraction opens its message, so only this many bytes are read for one.
const OPENING: usize = 96;

#[derive(Debug, Default)]
pub(super) struct Clause {
    pub senses: Vec<Sense>,
    /// It ends in a question mark.
    pub queried: bool,
    pub ends_sentence: bool,
}

/// Values that are listed together, and so share a stance.
#[derive(Debug)]
pub(super) struct Group<'a> {
    pub values: Vec<usize>,
    pub alternatives: bool,
    pub before: &'a [Sense],
    pub after: &'a [Sense],
}

/// The first clauses of a message, and the byte at which they end.
pub(super) fn opening(text: &str, mentions: &[Mention]) -> (Vec<Clause>, usize) {
    let end = text.floor_char_boundary(OPENING);
    let mentions = &mentions[..mentions.partition_point(|mention| mention.span.end <= end)];
    (split(&super::tokens::read(&text[..end], mentions), mentions), end)
}

pub(super) fn split(senses: &[Sense], mentions: &[Mention]) -> Vec<Clause> {
    let mut clauses: Vec<Clause> = Vec::new();
    let mut open: Vec<Sense> = Vec::new();
    let mut resume = 0;
    for (at, &sense) in senses.iter().enumerate() {
        let ahead = &senses[at + 1..senses.len().min(at + LOOKAHEAD)];
        if at < resume {
            continue;
        }
        if let Some(aside) = aside(&open, ahead).filter(|_| sense == Comma) {
            open.extend((aside.contains(&Not) && open.last() == Some(&Aux)).then_some(Not));
            resume = at + aside.len() + 2;
            continue;
        }
        let behind = &open[open.len().saturating_sub(LOOKAHEAD)..];
        let valued = || behind.iter().any(|sense| matches!(sense, Value(_)));
        let kept = match sense {
            Stop | Query | Link => None,
            // "any colour but black"
            But if behind.contains(&All) && !valued() && starts_with_value(ahead) && !judged(ahead) => Some(Except),
            But => None,
            Comma | Space | And | Or if continues_list(sense, behind, ahead, mentions) => {
                Some(if sense == Or { Or } else { And })
            }
            // "除了黑色，都不要" and "不要 黑色" are each one clause.
            Comma | Space
                if behind.first() == Some(&Except) && ahead.iter().take(3).any(|s| matches!(s, All | Also)) =>
            {
                continue;
            }
            Space if !valued() && matches!(behind.last(), Some(Want | Become)) && starts_with_value(ahead) => continue,
            Or if open.is_empty() || !valued() => Some(Rethink).filter(|_| !starts_with_value(ahead)).or(Some(Want)),
            Comma | Space | And | Or => None,
            _ => Some(sense),
        };
        if let Some(sense) = kept {
            open.push(sense);
            continue;
        }
        if !open.is_empty() {
            clauses.push(Clause { senses: std::mem::take(&mut open), ..Clause::default() });
        }
        if let Some(last) = clauses.last_mut() {
            last.queried |= sense == Query;
            last.ends_sentence |= matches!(sense, Stop | Query);
        }
    }
    if !open.is_empty() {
        clauses.push(Clause { senses: open, queried: false, ends_sentence: true });
    }
    clauses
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
fn judged(senses: &[Sense]) -> bool {
    let mut rest = senses.iter().skip_while(|s| matches!(s, Value(_) | And | Or | It | Be | Aux | All | Not));
    matches!(rest.next(), Some(Good | Bad))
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

impl Clause {
    pub fn groups(&self, mentions: &[Mention]) -> Vec<Group<'_>> {
        let mut groups: Vec<Group> = Vec::new();
        let mut start = 0;
        for (at, sense) in self.senses.iter().enumerate() {
            let &Value(value) = sense else { continue };
            let mut before = &self.senses[start..at];
            start = at + 1;
            if let Some(last) = groups.last_mut() {
                if before.iter().any(|sense| matches!(sense, And | Or)) {
                    last.alternatives |= before.contains(&Or);
                    last.values.push(value);
                    continue;
                }
                let rivals = last.values.last().is_some_and(|&last| mentions[last].rivals(&mentions[value]));
                let listed =
                    self.senses[start..].iter().take(LOOKAHEAD).find(|s| !matches!(s, Value(_) | I)) == Some(&All);
                if before.is_empty() && (listed || !rivals) {
                    last.values.push(value);
                    continue;
                }
                (last.after, before) = before.split_at(divide(before, rivals));
            }
            groups.push(Group { values: vec![value], alternatives: false, before, after: &[] });
        }
        if let Some(last) = groups.last_mut() {
            last.after = &self.senses[start..];
        }
        groups
    }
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

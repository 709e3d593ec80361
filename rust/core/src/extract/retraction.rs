//! Reads a message that takes back the turn before without naming its value: "Actually, not that one", "算了不要了".
//!
//! A bare "no" takes nothing back, because it answers the assistant. Nor does a refusal that could be of
//! something else.

use super::clauses::{self, Clause};
use super::fold::Folded;
use super::mentions::{Finder, Mention, is_identifier};
use super::scope::{Verdict, verdict};
use super::{stance, tokens};
use crate::text::Sense::{self, *};
use crate::text::is_yes_or_no;

/// Those of `recent`, the slots and values that the user's last turn chose, that this message withdraws.
pub(super) fn read<'a>(
    finder: &Finder,
    text: &Folded,
    own: &[Mention],
    asked: Option<&str>,
    recent: &[(usize, &'a str)],
) -> Vec<(usize, &'a str)> {
    let (opening, end) = clauses::opening(&text.lower, own);
    let head = &text.lower[..own.first().map_or(end, |mention| mention.span.start.min(end))];
    let named: Vec<_> = recent.iter().copied().filter(|&(slot, _)| finder.is_named(slot, head)).collect();
    let whole = &opening[..opening.len().saturating_sub(usize::from(end < text.lower.len()))];
    let bare = &whole[..whole.iter().take_while(|clause| is_bare(clause)).count()];
    let rethought =
        bare.iter().flat_map(|clause| &clause.senses).any(|sense| matches!(sense, Rethink | Quit | Drop | Wrong));
    // "Never mind" with more after it may wave anything away: "never mind, I can wait".
    let is_all = bare.len() == opening.len();
    let found = bare.iter().filter_map(|clause| withdrawal(&clause.senses, rethought || !named.is_empty(), is_all));
    let Some(kind) = found.max() else { return Vec::new() };

    let asked = Folded::new(asked.unwrap_or_default());
    let question = asked.lower.split_inclusive(['.', '。', '!', '?']).rfind(|sentence| sentence.ends_with('?'));
    let about_another = || question.is_some_and(is_yes_or_no) || !rethought && brings_news(finder, &asked);
    let meant = match (&named[..], recent) {
        ([_], _) => named,
        _ if finder.names_any(head) => Vec::new(),
        _ if about_another() => Vec::new(),
        (_, [_]) => recent.to_vec(),
        // "Scratch that" is about all of a request, and "not that one" does not say which part.
        _ if kind == Withdrawal::Dropped && !recent.iter().any(|(_, value)| is_identifier(value)) => recent.to_vec(),
        _ => Vec::new(),
    };
    // An order that is unwanted or cancelled is still the order.
    meant.into_iter().filter(|(_, value)| kind == Withdrawal::Denied || !is_identifier(value)).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Withdrawal {
    /// "I don't want it"
    Refused,
    /// "scratch that"
    Dropped,
    /// "that's wrong", "not that one"
    Denied,
}

/// Whether the clause has no subject of its own, and neither asks, doubts nor agrees.
fn is_bare(clause: &Clause) -> bool {
    !stance::asks(clause)
        && !clause.queried
        && !clause.senses.iter().any(|sense| matches!(sense, Value(_) | Other | If | Hedge | Yes))
        && verdict(&clause.senses) != Some(Verdict::Approved)
}

/// `is_all` says that the message goes on to nothing else.
fn withdrawal(senses: &[Sense], rethought: bool, is_all: bool) -> Option<Withdrawal> {
    let has = |sense: Sense| senses.contains(&sense);
    let rest: Vec<Sense> = senses.iter().copied().filter(|&sense| sense != Nope).collect();
    match verdict(&rest) {
        Some(Verdict::Denied) if has(It) && !has(All) || has(Wrong) => Some(Withdrawal::Denied),
        // Alone, 不用了 and "no need" only decline further help.
        Some(Verdict::Refused) if has(It) || rethought => Some(Withdrawal::Refused),
        Some(Verdict::Faulted) if has(It) && rethought => Some(Withdrawal::Refused),
        // "Cancel that" is about what was said, and "I want to cancel it" about the order.
        Some(Verdict::Cancelled) if rethought || !has(I) && !has(Want) => Some(Withdrawal::Dropped),
        Some(Verdict::GivenUp) if is_all => Some(Withdrawal::Dropped),
        None if has(Nope) && rethought && is_all && rest.iter().all(|&sense| sense == Rethink) => {
            Some(Withdrawal::Dropped)
        }
        _ => None,
    }
}

/// Whether the assistant said enough of its own for "that one" to mean something else.
fn brings_news(finder: &Finder, asked: &Folded) -> bool {
    let statements = asked.lower.split_inclusive(['.', '。', '!', '?']).filter(|sentence| !sentence.ends_with('?'));
    let unknown = statements.flat_map(|sentence| tokens::read(sentence, &[])).filter(|&sense| sense == Other).count();
    unknown > 2 + finder.find(asked, None).len()
}

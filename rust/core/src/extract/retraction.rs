//! Decides which values a message takes back when it names none: "Actually, not that one", "算了不要了".
//!
//! A bare "no" takes nothing back, because it answers the assistant. Nor does a refusal that could be of
//! something else.

use super::fold::Folded;
use super::mentions::{Finder, Mention, is_identifier};
use super::{lists, stance};
use crate::text::Sense::*;
use crate::text::{Segment, Verdict, Withdrawal, is_question, is_yes_or_no, sentences, verdict, withdrawal};

/// Those of `recent`, the slots and values that the user's last turn chose, that this message withdraws.
pub(super) fn read<'a>(
    finder: &Finder,
    text: &Folded,
    own: &[Mention],
    asked: Option<&str>,
    recent: &[(usize, &'a str)],
) -> Vec<(usize, &'a str)> {
    let (opening, end) = lists::opening(&text.lower, own);
    let head = &text.lower[..own.first().map_or(end, |mention| mention.span.start.min(end))];
    let named: Vec<_> = recent.iter().copied().filter(|&(slot, _)| finder.is_named(slot, head)).collect();
    let whole = &opening[..opening.len().saturating_sub(usize::from(end < text.lower.len()))];
    let bare = &whole[..whole.iter().take_while(|segment| is_bare(segment)).count()];
    let rethought =
        bare.iter().flat_map(|segment| &segment.senses).any(|sense| matches!(sense, Rethink | Quit | Drop | Wrong));
    // "Never mind" with more after it may wave anything away: "never mind, I can wait".
    let is_all = bare.len() == opening.len();
    let found = bare.iter().filter_map(|segment| withdrawal(&segment.senses, rethought || !named.is_empty(), is_all));
    let Some(kind) = found.max() else { return Vec::new() };

    let asked = asked.unwrap_or_default();
    let (questions, statements): (Vec<_>, Vec<_>) =
        sentences(asked).into_iter().map(|span| &asked[span]).partition(|one| is_question(one));
    // The assistant may have said enough of its own for "that one" to mean something else.
    let brings_news = || {
        let senses = statements.iter().flat_map(|sentence| lists::split(sentence, &[])).flat_map(|one| one.senses);
        senses.filter(|&sense| sense == Other).count() > 2 + finder.find(&Folded::new(asked), None).len()
    };
    let about_another = || questions.last().is_some_and(|last| is_yes_or_no(last)) || !rethought && brings_news();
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

/// Whether the segment has no subject of its own, and neither asks, hedges nor agrees.
fn is_bare(segment: &Segment) -> bool {
    !stance::asks(segment)
        && !segment.queried
        && !segment.senses.iter().any(|sense| matches!(sense, Value(_) | Other | If | Hedge | Yes))
        && verdict(&segment.senses) != Some(Verdict::Approved)
}

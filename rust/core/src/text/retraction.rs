//! Says whether some words take back what was said before.
//!
//! The verdict of a segment decides: "scratch that" and "that's wrong" take something back, and "don't cancel it" does
//! not. A bare "no" only answers, but it too means nothing without what it is about.

use super::Sense::{self, *};
use super::segments::segments_of;
use super::{Cues, Verdict, Word, WordKind, cues_of, names_nothing, verdict};

/// A clause of more words has a subject of its own.
const LONGEST_DISMISSAL: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Withdrawal {
    /// "I don't want it"
    Refused,
    /// "scratch that"
    Dropped,
    /// "that's wrong", "not that one"
    Denied,
}

/// How a segment takes something back, if it does. `rethought` says that the message signals a change of mind, and
/// `is_all` that it goes on to nothing else.
pub fn withdrawal(senses: &[Sense], rethought: bool, is_all: bool) -> Option<Withdrawal> {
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

/// Whether some words of `text` plainly take something back. They need a word of retraction for that.
pub fn takes_back(text: &str, own: &[Word]) -> bool {
    // A verb of dropping that opens its segment may name its object: "Forget my diet".
    let withdraws = |senses: &[Sense]| {
        matches!(senses, [Drop, ..] | [Rethink, Drop, ..]) || withdrawal(senses, true, true).is_some()
    };
    cues_of(own).has(Cues::RETRACTION) && segments_of(text, own).iter().any(|segment| withdraws(&segment.senses))
}

/// Whether the words of a clause of `text` refuse or take back something that they do not name.
pub fn dismisses(text: &str, own: &[Word]) -> bool {
    let cues = if own.len() <= LONGEST_DISMISSAL { cues_of(own) } else { Cues::NONE };
    // "Nothing else" closes a list and takes nothing from it.
    let (negates, retracts) = (cues.has(Cues::NEGATION) && !cues.has(Cues::OTHER), cues.has(Cues::RETRACTION));
    // A verb or a reason may stand beside a pronoun, which Chinese leaves out: "I can't afford it", 别寄了.
    let points = || cues.has(Cues::POINTER) || own.last().is_some_and(|word| word.text.ends_with('了'));
    // The size of what a word names, in unspaced characters, of which two make about a word.
    let size = |(at, word): (usize, &Word)| match word.kind {
        _ if names_nothing(word) => 0,
        _ if word.cues.has(Cues::FIGURE) => 3,
        WordKind::Unspaced => 1,
        WordKind::Lowercase => 2,
        WordKind::Capitalized if at == 0 => 2,
        _ => 3,
    };
    (negates || retracts)
        && own.iter().enumerate().map(size).sum::<usize>() <= if points() || negates && retracts { 2 } else { 0 }
        && (cues.has(Cues::NEGATION) || takes_back(text, own))
}

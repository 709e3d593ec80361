//! Checks a summary that a hook wrote against the turns that it stands for.
//!
//! A sentence that the turns do not bear out is dropped. What the summary lost and must not lose is put back after it,
//! as a quotation, where it reads as the last word. If not all of that fits, the user's decisions come first, and then
//! the newest identifiers.

use super::invented::without_inventions;
use super::render;
use super::repairs::{Loss, Priority, losses};
use crate::text::{Count, Passage, words};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The summary less `dropped` sentences, followed by `repairs` things that had to be put back.
    Accepted { text: String, repairs: usize, dropped: usize },
    /// It has no words, or none in a sentence that the turns bear out.
    Empty,
    /// Over the limit, or so long that a decision that it lost cannot be put back.
    Oversized,
}

/// `background` is what else the summarizer was shown: the task and the earlier summary. `facts` are slot values, each
/// with whether the user rejected it. The summarizer was `asked` for so many tokens, and with its repairs the summary
/// may have half as many again.
pub fn guard(
    summary: &str,
    turns: &[Passage],
    background: &[&str],
    facts: &[(&str, bool)],
    asked: usize,
    count: Count,
) -> Verdict {
    let limit = asked + asked / 2;
    if count(summary.trim()) > limit {
        return Verdict::Oversized;
    }
    let sources = turns.iter().flat_map(|turn| [&*turn.text, turn.name.unwrap_or_default()]);
    let sources: Vec<_> = sources.chain(background.iter().copied()).chain(facts.iter().map(|fact| fact.0)).collect();
    let (summary, dropped) = without_inventions(summary.trim(), &sources);
    let size = count(&summary);
    if words(&summary).next().is_none() {
        return Verdict::Empty;
    }
    let mut lost = losses(&summary, turns, background, facts);
    lost.sort_by_key(|loss| loss.priority);
    let decisions = |lost: &[Loss]| lost.iter().filter(|loss| loss.priority == Priority::Decision).count();
    let needed = decisions(&lost);
    let repaired = |lost: &[Loss]| {
        let mut quotes: Vec<_> = lost.iter().flat_map(|loss| &loss.quotes).collect();
        quotes.sort_by_key(|quote| (quote.index, quote.place));
        if quotes.is_empty() { summary.clone() } else { format!("{summary}\n{}", render(quotes)) }
    };
    if count(&repaired(&lost)) > limit {
        let mut left = limit.saturating_sub(size);
        lost.retain(|loss| {
            let rest = left.checked_sub(count(&render(&loss.quotes)));
            left = rest.unwrap_or(left);
            rest.is_some()
        });
        // Lines counted apart may come to more when joined.
        while count(&repaired(&lost)) > limit && lost.pop().is_some() {}
    }
    // The built-in summary could not hold more than fits either, unless this one's own length is what leaves no room.
    if size > limit || size > asked && decisions(&lost) < needed {
        return Verdict::Oversized;
    }
    Verdict::Accepted { text: repaired(&lost), repairs: lost.len(), dropped }
}

//! Checks a written summary against the turns that it stands for.
//!
//! What it lost is put back as the original clause, after the summary, where it reads as the last word.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Kept, Standing, render};
use crate::text::{Clause, Count, Cues, Passage, Shape, Speaker, Word, clauses, denied, words};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The summary, followed by the `repairs` clauses that had to be put back.
    Accepted {
        text: String,
        repairs: usize,
    },
    Empty,
    /// Over the limit, by itself or with what the user said and it lost.
    Oversized,
}

/// Words that report a refusal in a summary's third person.
const REPORTED_REFUSALS: [&str; 12] =
    ["declin", "reject", "refus", "cancel", "withdr", "dislik", "avoid", "exclu", "instead", "unwant", "取消", "放弃"];

/// `facts` are slot values, each with whether the user rejected it.
pub fn guard(summary: &str, turns: &[Passage], facts: &[(&str, bool)], limit: usize, count: Count) -> Verdict {
    let summary = summary.trim();
    if words(summary).next().is_none() {
        return Verdict::Empty;
    }
    if count(summary) > limit {
        return Verdict::Oversized;
    }
    let mut lost = losses(&Said::new(summary), turns, facts);
    // What only the assistant said is put back if there is room, and is no reason to refuse.
    for _ in 0..2 {
        if lost.is_empty() {
            return Verdict::Accepted { text: summary.to_owned(), repairs: 0 };
        }
        let text = format!("{summary}\n{}", render(&lost));
        if count(&text) <= limit {
            return Verdict::Accepted { text, repairs: lost.len() };
        }
        lost.retain(|clause| clause.speaker == Speaker::User);
    }
    Verdict::Oversized
}

/// The words of a summary, and those of them that stand in a negative clause.
#[derive(Default)]
struct Said {
    anywhere: FxHashSet<u64>,
    negated: FxHashSet<u64>,
}

impl Said {
    fn new(summary: &str) -> Self {
        let (mut said, mut list) = (Self::default(), Vec::new());
        let all = clauses(summary, &mut list);
        for (at, clause) in all.iter().enumerate() {
            let hashes = list[clause.words.clone()].iter().map(|word| word.hash);
            said.anywhere.extend(hashes.clone());
            let text = summary[clause.span.clone()].to_lowercase();
            let reports = REPORTED_REFUSALS.iter().any(|stem| text.contains(stem));
            if reports || is_negative(&all, at) {
                said.negated.extend(hashes);
            }
        }
        said
    }
}

fn is_negative(all: &[Clause], at: usize) -> bool {
    let denies = |clause: &Clause| clause.cues.has(Cues::NEGATION);
    denies(&all[at]) || all[at].leans || all.get(at + 1).is_some_and(|next| next.leans && denies(next))
}

/// The clauses to put back, in order.
fn losses<'a>(said: &Said, turns: &'a [Passage], facts: &[(&str, bool)]) -> Vec<Kept<&'a str>> {
    let mut missing = FxHashMap::<u64, Vec<(Vec<u64>, bool)>>::default();
    for &(value, rejected) in facts {
        let hashes: Vec<_> = words(value).map(|word| word.hash).collect();
        let known = if rejected { &said.negated } else { &said.anywhere };
        if !hashes.iter().all(|hash| known.contains(hash)) {
            missing.entry(hashes[0]).or_default().push((hashes, rejected));
        }
    }
    let (mut restored, mut lost, mut list) = (Said::default(), Vec::new(), Vec::new());
    // Newest first, so that the latest word on a thing is the one put back.
    for passage in turns.iter().rev().filter(|passage| passage.speaker != Speaker::Tool) {
        let Passage { index, turn, speaker, .. } = *passage;
        let all = clauses(&passage.text, &mut list);
        let mut end = all.len();
        for start in (0..all.len()).rev().filter(|&at| at == 0 || !all[at].leans) {
            let unit = &all[start..end];
            let own = &list[all[start].words.start..all[end - 1].words.end];
            end = start;
            let denies = unit.iter().any(|clause| clause.cues.has(Cues::NEGATION) && !clause.asks);
            let is_new = |word: &&Word| !said.anywhere.contains(&word.hash) && !restored.anywhere.contains(&word.hash);
            let has_identifier = own.iter().filter(is_new).any(|word| word.shape == Shape::Identifier);
            let has_negation = denies && speaker == Speaker::User && loses_negation(own, said, &restored);
            // The assistant names values in passing, as in "red, green or gray", and that settles nothing.
            let has_fact = speaker == Speaker::User && takes_fact(own, denies, &mut missing);
            if has_identifier || has_negation || has_fact {
                restored.anywhere.extend(own.iter().map(|word| word.hash));
                restored.negated.extend(own.iter().filter(|_| denies).map(|word| word.hash));
                let standing = Standing::Plain;
                for (offset, clause) in unit.iter().enumerate().rev() {
                    let (place, text) = ((start + offset) as u32, &passage.text[clause.span.clone()]);
                    lost.push(Kept { index, turn, speaker, place, leans: clause.leans, standing, text });
                }
            }
        }
    }
    lost.reverse();
    lost
}

/// Whether the summary denies nothing of what these words deny. A paraphrase need keep only one of their terms.
fn loses_negation(own: &[Word], said: &Said, restored: &Said) -> bool {
    let is_subject = |word: &&Word| !word.is_plain() && !word.cues.has(Cues::NEGATION | Cues::RULE);
    let denied: Vec<_> = own[denied(own)].iter().filter(is_subject).take(4).collect();
    !denied.iter().all(|word| restored.negated.contains(&word.hash))
        && !denied.iter().any(|word| said.negated.contains(&word.hash))
}

/// Whether these words hold a missing fact, which is then no longer missing.
fn takes_fact(own: &[Word], denies: bool, missing: &mut FxHashMap<u64, Vec<(Vec<u64>, bool)>>) -> bool {
    let mut found = false;
    for (at, word) in own.iter().enumerate() {
        if let Some(facts) = missing.get_mut(&word.hash) {
            let before = facts.len();
            facts.retain(|(hashes, rejected)| {
                let is_here = own[at..].iter().map(|word| &word.hash).take(hashes.len()).eq(hashes);
                !is_here || (*rejected && !denies)
            });
            found |= facts.len() < before;
        }
    }
    found
}

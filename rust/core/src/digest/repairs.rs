//! Finds what a written summary lost that has to be put back.
//!
//! That is the user's refusals, constraints and identifiers, the slots' values, and a reference that the assistant gave
//! the user. An agent's steps, tool results, code, and a task that the prompt keeps anyway are never put back.

use rustc_hash::FxHashSet;

use super::{Quote, Reception, quotes, worth};
use crate::text::{
    Cues, Passage, Speaker, Word, WordKind, clauses, cues_of, dismisses, is_question, mark_denied, names_nothing, read,
    without_label, words,
};

/// How many words of a refusal or a constraint are taken for what it is about.
const SUBJECTS: usize = 4;

/// Quotations to put back together.
pub(super) struct Loss<'a> {
    pub priority: Priority,
    pub quotes: Vec<Quote<&'a str>>,
}

/// The order in which losses get room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// A refusal, a constraint or a slot's value.
    Decision,
    UsersIdentifier,
    AssistantsReference,
}

/// The words of a text, those that stand with a negation, and those that stand with any kind of refusal.
#[derive(Default)]
struct Said {
    anywhere: FxHashSet<u64>,
    negated: FxHashSet<u64>,
    refused: FxHashSet<u64>,
}

impl Said {
    fn of(summary: &str) -> Self {
        // Without its label, a quoted "No." is tied to the question before it.
        let summary = summary.lines().map(without_label).collect::<Vec<_>>().join("\n");
        let (mut said, mut list) = (Self::default(), Vec::new());
        for unit in clauses(&summary, &mut list).chunk_by(|_, next| next.tied) {
            let own = &list[unit[0].words.start..unit[unit.len() - 1].words.end];
            said.add(own);
        }
        said
    }

    fn add(&mut self, own: &[Word]) {
        let cues = cues_of(own);
        let is_replaced = cues.has(Cues::CHANGE) && cues.has(Cues::CONTRAST);
        let (is_negated, is_refused) =
            (cues.has(Cues::NEGATION), is_replaced || cues.has(Cues::NEGATION | Cues::RETRACTION));
        self.refused.extend(own.iter().filter(|_| is_refused).map(|word| word.hash));
        self.anywhere.extend(own.iter().map(|word| word.hash));
        self.negated.extend(own.iter().filter(|_| is_negated).map(|word| word.hash));
    }
}

/// What has to be put back, newest first, so that the latest word on a thing is the one that counts.
pub(super) fn losses<'a>(
    summary: &str,
    turns: &'a [Passage],
    background: &[&str],
    facts: &[(&str, bool)],
) -> Vec<Loss<'a>> {
    let (said, mut restored) = (Said::of(summary), Said::default());
    let mut missing: Vec<(Vec<u64>, bool)> =
        facts.iter().map(|&(value, rejected)| (words(value).map(|word| word.hash).collect(), rejected)).collect();
    missing.retain(|(value, rejected)| {
        !value.iter().all(|hash| if *rejected { &said.refused } else { &said.anywhere }.contains(hash))
    });
    let (mut lost, mut list) = (Vec::new(), Vec::new());
    for unit in candidates(turns, background).chunk_by(|_, next| next.tied).rev() {
        // The assistant names values in passing, as in "red, green or gray", so the user's words are kept apart.
        let (mut all, mut users, mut denied) = (Vec::new(), Vec::new(), Vec::new());
        let (mut stated, mut dismissed) = (Cues::NONE, false);
        for quote in unit {
            read(quote.text, &mut list);
            mark_denied(quote.text, &mut list);
            // A negation also governs the lines that are tied to it, such as the items of a refused list.
            let is_governed = stated.has(Cues::NEGATION);
            denied.extend(list.iter().filter(|word| is_governed || word.cues.has(Cues::DENIED)));
            if quote.speaker == Speaker::User && !is_question(quote.text) {
                dismissed |= quote.tied && dismisses(quote.text, &list);
                stated |= cues_of(&list);
            }
            users.extend(list.iter().filter(|_| quote.speaker == Speaker::User));
            all.extend_from_slice(&list);
        }
        let denies = dismissed || stated.has(Cues::NEGATION);
        let before = missing.len();
        missing.retain(|(value, rejected)| *rejected && !denies || !has_run(&users, value));
        let is_new = |word: &Word| {
            word.kind == WordKind::Identifier
                && !said.anywhere.contains(&word.hash)
                && !restored.anywhere.contains(&word.hash)
        };
        let refused = if dismissed { &all } else { &denied };
        // "They cancelled it" reports "I don't want it", but is the opposite of "Don't cancel it".
        let reported = if !dismissed && stated.has(Cues::RETRACTION) { &said.negated } else { &said.refused };
        let priority = if missing.len() < before
            || denies && is_lost(refused, reported, &restored.refused)
            || !denies && stated.has(Cues::RULE) && is_lost(&users, &said.anywhere, &restored.anywhere)
        {
            Priority::Decision
        } else if users.iter().any(is_new) {
            Priority::UsersIdentifier
        } else if all.iter().any(|word| is_new(word) && is_reference(word.text)) {
            Priority::AssistantsReference
        } else {
            continue;
        };
        restored.add(&all);
        lost.push(Loss { priority, quotes: unit.to_vec() });
    }
    lost
}

/// The quotations that may be put back, tied as they would be in the built-in summary.
fn candidates<'a>(turns: &'a [Passage], background: &[&str]) -> Vec<Quote<&'a str>> {
    let (mut all, mut list) = (Vec::new(), Vec::new());
    for (at, passage) in turns.iter().enumerate() {
        let is_wanted = match passage.speaker {
            Speaker::User => !background.iter().any(|text| text.trim() == passage.text.trim()),
            Speaker::Assistant => turns.get(at + 1).is_none_or(|next| next.speaker != Speaker::Tool),
            Speaker::Tool | Speaker::System => false,
        };
        if is_wanted {
            quotes::append(&mut all, turns, at, &mut list);
        }
    }
    all.retain(|quote| quote.reception != Reception::Code);
    all
}

/// Whether a code is of the kind that is issued to a customer, such as TK-90412, and not a path or a name in a program.
fn is_reference(code: &str) -> bool {
    !code.contains(|c: char| c.is_lowercase() || "/._".contains(c)) && !worth::is_phone_number(code)
}

/// Whether the summary has `said` none of what these words are about. A paraphrase need keep only one of them.
fn is_lost(own: &[Word], said: &FxHashSet<u64>, restored: &FxHashSet<u64>) -> bool {
    let subjects = own.iter().filter(|word| !names_nothing(word) && !word.cues.has(Cues::RULE)).take(SUBJECTS);
    !subjects.clone().all(|word| restored.contains(&word.hash))
        && !subjects.clone().any(|word| said.contains(&word.hash))
}

fn has_run(own: &[Word], hashes: &[u64]) -> bool {
    own.windows(hashes.len().max(1)).any(|run| run.iter().map(|word| &word.hash).eq(hashes))
}

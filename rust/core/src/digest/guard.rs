//! Checks a written summary against the turns that it stands for.
//!
//! What it lost is put back as the original clause, after the summary, where it reads as the last word. If not all
//! of it fits, refusals and slot values come first, and then the newest identifiers.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Kept, Reception, render, replies};
use crate::text::{
    Count, Cues, Passage, Speaker, Word, WordKind, clauses, denied, dismisses, is_question, read, words,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The summary, followed by `repairs` things that had to be put back.
    Accepted {
        text: String,
        repairs: usize,
    },
    Empty,
    /// Over the limit, or so long that a refusal or a slot value that it lost cannot be put back.
    Oversized,
}

/// Words that report a refusal in a summary's third person.
const REPORTED_REFUSALS: [&str; 12] =
    ["declin", "reject", "refus", "cancel", "withdr", "dislik", "avoid", "exclu", "instead", "unwant", "取消", "放弃"];

/// `facts` are slot values, each with whether the user rejected it. The summarizer was `asked` for so many
/// tokens, and with its repairs the summary may have half as many again.
pub fn guard(summary: &str, turns: &[Passage], facts: &[(&str, bool)], asked: usize, count: Count) -> Verdict {
    let summary = summary.trim();
    if words(summary).next().is_none() {
        return Verdict::Empty;
    }
    let (size, limit) = (count(summary), asked + asked / 2);
    if size > limit {
        return Verdict::Oversized;
    }
    let mut lost = losses(&Said::new(summary), turns, facts);
    lost.sort_by_key(|loss| loss.need);
    let needed = lost.iter().filter(|loss| loss.need == Need::Decision).count();
    let repaired = |lost: &[Loss]| {
        let mut clauses: Vec<_> = lost.iter().flat_map(|loss| &loss.clauses).collect();
        clauses.sort_by_key(|clause| (clause.index, clause.place));
        if clauses.is_empty() { summary.to_owned() } else { format!("{summary}\n{}", render(clauses)) }
    };
    if count(&repaired(&lost)) > limit {
        let mut left = limit - size;
        lost.retain(|loss| {
            let rest = left.checked_sub(count(&render(&loss.clauses)));
            left = rest.unwrap_or(left);
            rest.is_some()
        });
        // Lines counted apart may come to more when joined.
        while count(&repaired(&lost)) > limit {
            lost.pop();
        }
    }
    // The built-in summary could not hold more than fits either, unless this one's own length is what leaves no room.
    if size > asked && lost.iter().filter(|loss| loss.need == Need::Decision).count() < needed {
        return Verdict::Oversized;
    }
    Verdict::Accepted { text: repaired(&lost), repairs: lost.len() }
}

/// Clauses to put back together.
struct Loss<'a> {
    need: Need,
    clauses: Vec<Kept<&'a str>>,
}

/// The order in which losses get room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// A refusal or a slot's value.
    Decision,
    UsersIdentifier,
    AssistantsIdentifier,
}

/// The words of a summary, and those of them that stand in a negative clause.
#[derive(Default)]
struct Said {
    anywhere: FxHashSet<u64>,
    negated: FxHashSet<u64>,
}

impl Said {
    fn new(summary: &str) -> Self {
        // Without its label, a quoted "No." tied on the question before it.
        let unlabelled = |line| {
            str::strip_prefix(line, '#')
                .and_then(|rest| rest.split_once(": "))
                .filter(|(label, _)| is_label(label))
                .map_or(line, |(_, text)| text)
        };
        let summary = summary.lines().map(unlabelled).collect::<Vec<_>>().join("\n");
        let (mut said, mut list) = (Self::default(), Vec::new());
        let all = clauses(&summary, &mut list);
        for unit in all.chunk_by(|_, next| next.tied) {
            let hashes = list[unit[0].words.start..unit[unit.len() - 1].words.end].iter().map(|word| word.hash);
            said.anywhere.extend(hashes.clone());
            let text = summary[unit[0].span.start..unit[unit.len() - 1].span.end].to_lowercase();
            let reports = REPORTED_REFUSALS.iter().any(|stem| text.contains(stem));
            if reports || unit.iter().any(|clause| clause.dismisses || clause.cues.has(Cues::NEGATION)) {
                said.negated.extend(hashes);
            }
        }
        said
    }
}

fn is_label(text: &str) -> bool {
    matches!(text.trim_start_matches(|c: char| c.is_ascii_digit()), " user" | " assistant")
}

/// What has to be put back, newest first, so that the latest word on a thing is the one that counts.
fn losses<'a>(said: &Said, turns: &'a [Passage], facts: &[(&str, bool)]) -> Vec<Loss<'a>> {
    let mut missing = FxHashMap::<u64, Vec<(Vec<u64>, bool)>>::default();
    for &(value, rejected) in facts {
        let hashes: Vec<_> = words(value).map(|word| word.hash).collect();
        let known = if rejected { &said.negated } else { &said.anywhere };
        if !hashes.iter().all(|hash| known.contains(hash)) {
            missing.entry(hashes[0]).or_default().push((hashes, rejected));
        }
    }
    let (mut restored, mut lost) = (Said::default(), Vec::new());
    let (mut list, mut own) = (Vec::new(), Vec::new());
    for unit in quotable(turns).chunk_by(|_, next| next.tied).rev() {
        let (mut denies, mut dismissed, mut users) = (false, false, Vec::new());
        own.clear();
        for clause in unit {
            read(clause.text, &mut list);
            if clause.speaker == Speaker::User && !is_question(clause.text) {
                dismissed |= clause.tied && dismisses(&list);
                denies |= dismissed || list.iter().any(|word| word.cues.has(Cues::NEGATION));
            }
            // The assistant names values in passing, as in "red, green or gray", and that settles nothing.
            users.extend(list.iter().filter(|_| clause.speaker == Speaker::User));
            own.extend_from_slice(&list);
        }
        let is_new = |word: &Word| !said.anywhere.contains(&word.hash) && !restored.anywhere.contains(&word.hash);
        let is_lost = |word: &Word| word.kind == WordKind::Identifier && is_new(word);
        let refused = if dismissed { &own[..] } else { &own[denied(&own)] };
        let has_fact = takes_fact(&users, denies, &mut missing);
        let need = if has_fact || denies && loses_negation(refused, said, &restored) {
            Need::Decision
        } else if users.iter().any(is_lost) {
            Need::UsersIdentifier
        } else if own.iter().any(is_lost) {
            Need::AssistantsIdentifier
        } else {
            continue;
        };
        restored.anywhere.extend(own.iter().map(|word| word.hash));
        restored.negated.extend(own.iter().filter(|_| denies).map(|word| word.hash));
        lost.push(Loss { need, clauses: unit.to_vec() });
    }
    lost
}

/// The clauses of the user and the assistant, each leaning as it would in the built-in summary.
fn quotable<'a>(turns: &'a [Passage]) -> Vec<Kept<&'a str>> {
    let (mut all, mut list) = (Vec::<Kept<&str>>::new(), Vec::new());
    for passage in turns.iter().filter(|passage| passage.speaker != Speaker::Tool) {
        let Passage { index, turn, speaker, .. } = *passage;
        let own = clauses(&passage.text, &mut list);
        let (start, answering) = replies::subject(&all, passage, &own, &list).unwrap_or((all.len(), 0));
        all.iter_mut().skip(start + 1).for_each(|clause| clause.tied = true);
        all.extend((0..).zip(own).map(|(place, clause)| {
            let (text, tied) = (&passage.text[clause.span], clause.tied || (place as usize) < answering);
            Kept { index, turn, speaker, place, tied, standing: Reception::Plain, text }
        }));
    }
    all
}

/// Whether the summary denies nothing of these refused words. A paraphrase need keep only one of them.
fn loses_negation(refused: &[Word], said: &Said, restored: &Said) -> bool {
    let is_subject = |word: &&Word| !word.is_plain() && !word.cues.has(Cues::NEGATION | Cues::RULE | Cues::RETRACTION);
    let denied: Vec<_> = refused.iter().filter(is_subject).take(4).collect();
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

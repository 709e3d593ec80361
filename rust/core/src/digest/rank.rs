//! Decides which clauses are worth their tokens.
//!
//! A clause is worth the terms that no better clause has already covered, so repeats and greetings are worth nothing.
//! Constraints weigh most, then identifiers and confirmed facts, then requests. A term that the user negates, or takes
//! up again, counts as a new term and outweighs its earlier use.

use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Kept, Reception, replies};
use crate::text::{
    Cues, Passage, Speaker, Word, WordKind, clauses, denied, dismisses, is_question, names_nothing, pair, read, words,
};

/// The estimated tokens of a line's label.
const LABEL: usize = 6;
/// How many words of a constraint are taken for what it is about.
const SUBJECTS: usize = 4;
/// What a bare "no" and a bare "yes" add to the clause that they are about.
const REFUSED: f32 = 90.0;
const AGREED: f32 = 40.0;
/// A word of more bytes is encoded data, which nobody can read.
const LONGEST_WORD: usize = 200;
/// Asks for a yes without a question mark. The first letter is left off to match either case.
const CONFIRM: [&str; 3] = ["onfirm", "erify", "确认"];

/// Clauses that are kept or dropped together.
struct Unit {
    clauses: Range<usize>,
    /// Its positions in `Pool::uses`.
    uses: Range<usize>,
    /// Estimated tokens, without labels.
    cost: usize,
}

/// One occurrence of a term.
struct Use {
    term: usize,
    weight: f32,
    by_user: bool,
}

#[derive(Clone, Copy, Default)]
struct Term {
    negated: bool,
    superseded: bool,
    /// How many units have it, and the last of them counted from 1.
    units: u32,
    last_unit: usize,
}

#[derive(Default)]
pub(super) struct Pool<'a> {
    clauses: Vec<Kept<&'a str>>,
    units: Vec<Unit>,
    uses: Vec<Use>,
    terms: Vec<Term>,
    /// The latest term for each hash.
    ids: FxHashMap<u64, usize>,
    newest_turn: u32,
    /// Whether the last clause added is a constraint.
    listing: bool,
}

pub(super) struct Choice<'a> {
    pub clauses: Vec<&'a Kept<&'a str>>,
    pub estimate: usize,
    /// Whether nothing was left out for lack of room.
    pub is_all: bool,
}

impl<'a> Pool<'a> {
    pub fn new(kept: &'a [Kept<String>], evicted: &'a [Passage]) -> Self {
        let turns = kept.iter().map(|clause| clause.turn).chain(evicted.iter().map(|passage| passage.turn));
        let mut pool = Self { newest_turn: turns.max().unwrap_or(0), ..Self::default() };
        pool.ids.reserve(1024);
        pool.terms.reserve(1024);
        pool.uses.reserve(2048);
        let mut list = Vec::new();
        let mut old = kept.iter().peekable();
        for (at, passage) in evicted.iter().enumerate() {
            // A long tool loop is evicted before the request that began it, so new passages are not always later.
            while let Some(clause) = old.next_if(|clause| clause.index <= passage.index) {
                if clause.index < passage.index {
                    pool.add_kept(clause, &mut list);
                }
            }
            let reply = evicted.get(at + 1).filter(|next| next.speaker == Speaker::User);
            pool.add_passage(passage, reply.map_or(Reception::Plain, |reply| reception(passage, reply)), &mut list);
        }
        old.for_each(|clause| pool.add_kept(clause, &mut list));
        pool.weigh_terms();
        pool
    }

    fn add_kept(&mut self, clause: &'a Kept<String>, list: &mut Vec<Word<'a>>) {
        read(&clause.text, list);
        self.add(clause.with(&clause.text), list);
    }

    fn add_passage(&mut self, passage: &'a Passage, reception: Reception, list: &mut Vec<Word<'a>>) {
        let Passage { index, turn, speaker, .. } = *passage;
        let own = clauses(&passage.text, list);
        let (start, answering) =
            replies::subject(&self.clauses, passage, &own, list).unwrap_or((self.clauses.len(), 0));
        self.join_from(start);
        let mut is_request = false;
        for (place, clause) in (0..).zip(own) {
            is_request |= speaker == Speaker::User && clause.cues.has(Cues::REQUEST);
            let standing = if is_request { Reception::Requested } else { reception };
            let (text, tied) = (&passage.text[clause.span], clause.tied || (place as usize) < answering);
            self.add(Kept { index, turn, speaker, place, tied, standing, text }, &list[clause.words]);
        }
    }

    /// Makes one unit of the clauses from `start` on.
    fn join_from(&mut self, start: usize) {
        self.clauses.iter_mut().skip(start + 1).for_each(|clause| clause.tied = true);
        while let Some(last) = self.units.pop_if(|unit| unit.clauses.start > start) {
            if let Some(unit) = self.units.last_mut() {
                (unit.clauses.end, unit.uses.end) = (last.clauses.end, last.uses.end);
                unit.cost += last.cost;
            }
        }
    }

    /// Weighs the current unit as something that the user said yes or no to.
    fn answered(&mut self, refused: bool, deferred: bool) {
        let clauses = self.units.last().map_or(&[][..], |unit| &self.clauses[unit.clauses.clone()]);
        let subjects = clauses.iter().take(4).flat_map(|clause| words(clause.text)).filter(|word| !names_nothing(word));
        let subjects: Vec<u64> = subjects.take(2 * SUBJECTS).map(|word| pair(word.hash, 0)).collect();
        for &hash in &subjects {
            // A yes that overturns a no must not be forgotten before it.
            let overturns = self.ids.get(&hash).is_some_and(|&id| self.terms[id].negated);
            let weight = if refused && !deferred || overturns && !refused { REFUSED } else { AGREED };
            self.note(hash, weight / subjects.len().max(2) as f32, true, refused);
        }
    }

    fn add(&mut self, clause: Kept<&'a str>, list: &[Word]) {
        let joins = clause.tied && self.clauses.last().is_some_and(|last| last.index + 2 >= clause.index);
        // A written summary may have taken the place of what a reply was about.
        if clause.tied && !joins && dismisses(list) {
            return;
        }
        if !joins {
            let (at, uses) = (self.clauses.len(), self.uses.len());
            self.units.push(Unit { clauses: at..at, uses: uses..uses, cost: 0 });
        }
        let cues = list.iter().fold(Cues::NONE, |cues, word| cues | word.cues);
        let by_user = matches!(clause.speaker, Speaker::User | Speaker::System);
        let asks = is_question(clause.text);
        let denied = if asks { 0..0 } else { denied(list) };
        let binds = by_user && !asks && (!denied.is_empty() || cues.has(Cues::RULE | Cues::LIMIT | Cues::CHANGE));
        // The items of a refused list are constraints too.
        let binds = binds || by_user && joins && self.listing;
        self.listing = binds;
        let factor = if binds { 7.0 } else { self.factor(&clause) };
        // What a constraint is about is as precious as an identifier, however common its words are.
        let mut subjects = if binds { SUBJECTS } else { 0 };
        let has_rule = cues.has(Cues::RULE);
        for (at, word) in list.iter().enumerate() {
            // Most words are grammar, which counts only where it is capitalized or follows a number.
            let is_idle = word.cues.has(Cues::FILLER)
                && !word.cues.has(Cues::FIGURE)
                && matches!(word.kind, WordKind::Lowercase | WordKind::Unspaced);
            if is_idle && (at == 0 || list[at - 1].kind != WordKind::Number) {
                continue;
            }
            let [mut alone, together] = terms(list[..at].last(), word, by_user);
            // At the start of a sentence only the next word shows that a capital marks a name.
            let is_name = |next: &Word| next.text == "is" || next.kind == WordKind::Capitalized && !next.is_plain();
            if at == 0 && word.kind == WordKind::Capitalized && !word.is_plain() && list.get(1).is_some_and(is_name) {
                alone.1 = 3.0;
            }
            let is_subject = has_rule || (denied.contains(&at) && alone.1 > 0.0);
            if is_subject && subjects > 0 && !word.cues.has(Cues::FILLER) && word.text.len() <= LONGEST_WORD {
                alone.1 = alone.1.max(if has_rule { 8.0 } else { 4.0 });
                subjects -= 1;
            } else if denied.contains(&at) && by_user && !word.cues.has(Cues::FILLER) {
                alone.1 = alone.1.max(0.5);
            }
            // A reference or an address is needed later, whoever gave it and however it was taken.
            if clause.speaker != Speaker::Tool
                && word.kind == WordKind::Identifier
                && word.text.contains(char::is_alphabetic)
            {
                alone.1 *= (6.0 / factor).max(1.0);
            }
            for (hash, weight) in [alone, together].into_iter().filter(|&(_, weight)| weight > 0.0) {
                self.note(hash, weight * factor, by_user, denied.contains(&at));
            }
        }
        if joins && by_user {
            let refused = dismisses(list);
            let is_reply = self.clauses.last().is_some_and(|last| last.index != clause.index && is_question(last.text));
            if refused || is_reply && list.iter().all(Word::is_plain) {
                self.answered(refused, cues.has(Cues::DEFERRAL));
            }
        }
        if let Some(unit) = self.units.last_mut() {
            unit.clauses.end += 1;
            unit.uses.end = self.uses.len();
            unit.cost += estimate(clause.text, list);
        }
        self.clauses.push(clause);
    }

    /// How much the kind and the age of a clause multiply its terms. Constraints do not age.
    fn factor(&self, clause: &Kept<&str>) -> f32 {
        let age = (self.newest_turn - clause.turn) as f32;
        let freshness = 0.5 + 0.5 / (1.0 + age / 100.0);
        match clause.speaker {
            Speaker::User if clause.standing == Reception::Requested => 5.5 * freshness,
            Speaker::User | Speaker::System => 3.0 * freshness,
            Speaker::Assistant => match clause.standing {
                Reception::Confirmed => 3.0 * freshness,
                Reception::Accepted => 1.1 * freshness,
                Reception::Declined => 0.5 * freshness,
                Reception::Plain | Reception::Requested => freshness,
            },
            Speaker::Tool => 0.4 * freshness,
        }
    }

    fn note(&mut self, hash: u64, weight: f32, by_user: bool, negated: bool) {
        let fresh = self.terms.len();
        let id = self.ids.entry(hash).or_insert(fresh);
        if let Some(term) = self.terms.get_mut(*id).filter(|term| by_user && term.negated != negated) {
            term.superseded = true;
            *id = fresh;
        }
        let id = *id;
        if id == fresh {
            self.terms.push(Term { negated: negated && by_user, ..Term::default() });
        }
        let term = &mut self.terms[id];
        if term.last_unit != self.units.len() {
            term.last_unit = self.units.len();
            term.units += 1;
            self.uses.push(Use { term: id, weight, by_user });
        }
    }

    /// A term that is everywhere is a turn of phrase.
    fn weigh_terms(&mut self) {
        for one in &mut self.uses {
            let term = self.terms[one.term];
            one.weight *= if term.superseded { 0.5 } else { 1.0 };
            one.weight /= 1.0 + 0.1 * term.units.saturating_sub(2) as f32;
        }
    }

    /// The units that add something, best first, until they would fill `allowance` twice over.
    pub fn ranked(&self, allowance: usize) -> Vec<usize> {
        // Only the user's own words cover the user's: "red or blue?" does not make the answer a repeat.
        let mut covered = vec![[false; 2]; self.terms.len()];
        let density = |unit: &Unit, covered: &[[bool; 2]]| {
            let new = self.uses[unit.uses.clone()].iter().filter(|one| !covered[one.term][usize::from(one.by_user)]);
            let gain = new.fold(0.0, |gain, one| gain + one.weight);
            // Floats that are not negative order as their bits do.
            (gain / (unit.cost + LABEL) as f32).to_bits()
        };
        let affordable = self.units.iter().enumerate().filter(|(_, unit)| unit.cost <= allowance.saturating_mul(2));
        let mut heap: BinaryHeap<_> = affordable.map(|(at, unit)| (density(unit, &covered), at)).collect();
        let (mut ranked, mut spent) = (Vec::new(), 0);
        while let Some((stale, at)) = heap.pop().filter(|&(best, _)| best > 0 && spent / 2 <= allowance) {
            let unit = &self.units[at];
            let current = density(unit, &covered);
            if current < stale {
                heap.push((current, at));
                continue;
            }
            for one in &self.uses[unit.uses.clone()] {
                covered[one.term][0] = true;
                covered[one.term][1] |= one.by_user;
            }
            spent += unit.cost;
            ranked.push(at);
        }
        ranked
    }

    /// The best of `ranked` within `allowance` estimated tokens, in the order of the conversation.
    pub fn choose(&self, ranked: &[usize], allowance: usize) -> Choice<'_> {
        let mut lines = rustc_hash::FxHashSet::default();
        let (mut chosen, mut estimate) = (Vec::new(), 0);
        for &at in ranked {
            let clauses = &self.clauses[self.units[at].clauses.clone()];
            let messages = clauses.chunk_by(|a, b| a.index == b.index);
            let labels: usize = messages.map(|line| if lines.contains(&line[0].index) { 1 } else { LABEL }).sum();
            let cost = self.units[at].cost + labels;
            if estimate + cost <= allowance {
                estimate += cost;
                lines.extend(clauses.iter().map(|clause| clause.index));
                chosen.push(at);
            }
        }
        chosen.sort_unstable();
        let clauses = chosen.iter().flat_map(|&at| &self.clauses[self.units[at].clauses.clone()]).collect();
        Choice { clauses, estimate, is_all: chosen.len() == ranked.len() }
    }
}

/// How the user's `reply` took what the assistant said.
fn reception(said: &Passage, reply: &Passage) -> Reception {
    let gather = |length| words(&reply.text).take(length).fold(Cues::NONE, |cues, word| cues | word.cues);
    let opening = gather(5);
    if said.speaker != Speaker::Assistant {
        Reception::Plain
    } else if opening.has(Cues::NEGATION | Cues::CHANGE) || gather(12).has(Cues::OTHER) && !opening.has(Cues::ASSENT) {
        Reception::Declined
    } else if !opening.has(Cues::ASSENT) {
        Reception::Plain
    } else if said.text.contains(['?', '？']) || CONFIRM.iter().any(|word| said.text.contains(word)) {
        Reception::Confirmed
    } else {
        Reception::Accepted
    }
}

/// The terms that end at `word`, with their weights: the word, and the pair that it makes with the one before.
fn terms(before: Option<&Word>, word: &Word, by_user: bool) -> [(u64, f32); 2] {
    let alone = match word.kind {
        _ if word.text.len() > LONGEST_WORD => 0.0,
        WordKind::Identifier if !by_user && is_phone_number(word.text) => 2.0,
        WordKind::Identifier => 8.0,
        WordKind::Number => 2.5,
        WordKind::Lowercase | WordKind::Capitalized if is_figure(before, word) => 2.5,
        // "May" and "US" are grammar only in lower case.
        WordKind::Capitalized if before.is_some() && word.text.len() > 1 && !word.text.contains(['\'', '’']) => {
            if word.is_plain() {
                0.2
            } else {
                3.0
            }
        }
        _ if word.is_plain() => 0.0,
        WordKind::Unspaced => 0.3,
        WordKind::Capitalized => 1.3,
        WordKind::Lowercase => 0.6,
    };
    let Some(before) = before else { return [(word.hash, alone), (0, 0.0)] };
    let together = match (before.kind, word.kind) {
        (WordKind::Lowercase, WordKind::Number) if before.cues.has(Cues::FIGURE) => 4.0,
        (WordKind::Lowercase, _) if before.cues.has(Cues::GENERAL) && is_figure(Some(before), word) => 1.0,
        (WordKind::Number, WordKind::Number) => 0.0,
        (WordKind::Number, WordKind::Capitalized) => 0.5,
        (WordKind::Number, _) => 2.5,
        (WordKind::Capitalized, WordKind::Number) => 4.0,
        _ if before.is_plain() || word.is_plain() => 0.0,
        (WordKind::Unspaced, WordKind::Unspaced) if before.end() == word.start => 0.5,
        (WordKind::Capitalized, WordKind::Capitalized) => 1.0,
        _ => 0.0,
    };
    [(word.hash, alone), (pair(before.hash, word.hash), together)]
}

/// "Friday" and "three" say as much as digits do, but "good morning" says nothing.
fn is_figure(before: Option<&Word>, word: &Word) -> bool {
    let is_praise = |word: &Word| ["good", "great", "nice", "lovely"].iter().any(|p| word.text.eq_ignore_ascii_case(p));
    word.cues.has(Cues::FIGURE) && !before.is_some_and(is_praise)
}

/// A number that the assistant looked up can be looked up again, unlike a reference that it issued.
fn is_phone_number(code: &str) -> bool {
    code.len() <= 14 && code.contains('-') && code.bytes().all(|b| b.is_ascii_digit() || b == b'-')
}

/// Roughly the tokens of a clause. `Digest::merged` scales the total to the real tokenizer.
fn estimate(text: &str, list: &[Word]) -> usize {
    let (mut quarters, mut spelled) = (0, 0);
    for word in list {
        spelled += word.text.len();
        quarters += match word.kind {
            // A run of small letters, as in an address, is cheaper than digits are.
            WordKind::Number | WordKind::Identifier => {
                4 * word.text.len() + 2 - 2 * word.text.bytes().filter(u8::is_ascii_lowercase).count()
            }
            WordKind::Unspaced => word.text.len(),
            WordKind::Lowercase | WordKind::Capitalized => 4.max(word.text.len() / 2 + 1),
        };
    }
    let marks = text.len().saturating_sub(spelled + list.len().min(memchr::memchr_iter(b' ', text.as_bytes()).count()));
    (quarters + 2 * marks).div_ceil(4)
}

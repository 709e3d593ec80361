//! Turns messages into quotations, and notes what each exchange made of them.
//!
//! A bare "yes", "no" or "scratch that" is tied to what it is about in the messages before it. It says nothing alone,
//! and without it a declined offer would read as open and a withdrawn request as standing.

use super::{Quote, Reception};
use crate::text::{
    Clause, Cues, Passage, Speaker, Word, WordKind, clauses, cues_of, is_open_question, is_question, is_yes_or_no,
    words,
};

/// An assistant's message of more bytes is not quoted only to connect a retraction with its request.
const SHORT: usize = 160;
/// Asks for a yes without a question mark. The first letter is left off to match either case.
const CONFIRM: [&str; 5] = ["onfirm", "erify", "estätig", "确认", "確認"];

/// Adds the clauses of `passages[at]` to `quotes`, and returns them with the position in `quotes` from which earlier
/// ones were tied to them. The words of the passage replace those in `list`.
pub(super) fn append<'a>(
    quotes: &mut Vec<Quote<&'a str>>,
    passages: &'a [Passage],
    at: usize,
    list: &mut Vec<Word<'a>>,
) -> (Vec<Clause>, usize) {
    let Passage { index, turn, speaker, name, ref text } = passages[at];
    let own = clauses(text, list);
    let answer = if speaker == Speaker::User { opening(&own, list) } else { None };
    let subject = answer.and_then(|length| Some((subject(quotes, index, &own[..length])?, length)));
    let (start, answering) = subject.unwrap_or((quotes.len(), 0));
    quotes.iter_mut().skip(start + 1).for_each(|quote| quote.tied = true);

    let before = at.checked_sub(1).map(|before| &passages[before]).filter(|before| before.speaker != speaker);
    let said = before.map_or("", |before| &before.text);
    let reply = passages.get(at + 1).filter(|next| speaker == Speaker::Assistant && next.speaker == Speaker::User);
    let mut reception = match reply.map_or(Reception::Plain, |reply| taken(text, &reply.text)) {
        Reception::Plain | Reception::Accepted if speaker == Speaker::Assistant && is_lookup(said) => Reception::Lookup,
        reception => reception,
    };
    let fences: Vec<_> = memchr::memchr_iter(b'`', text.as_bytes())
        .filter(|&at| text[at..].starts_with("```") && !text[..at].ends_with('`'))
        .collect();
    for (place, clause) in own.iter().enumerate() {
        let is_code = fences.partition_point(|&fence| fence <= clause.span.start) % 2 == 1;
        reception = match speaker {
            Speaker::User if is_trivia(clause, &list[clause.words.clone()], text, said) => Reception::Lookup,
            Speaker::User if clause.cues.has(Cues::REQUEST) => Reception::Requested,
            Speaker::User if reception == Reception::Lookup && clause.has_content => Reception::Plain,
            _ => reception,
        };
        quotes.push(Quote {
            index,
            turn,
            speaker,
            place: place as u32,
            tied: clause.tied || place < answering,
            reception: if is_code { Reception::Code } else { reception },
            text: &text[clause.span.clone()],
            name,
            starts_inside: clause.continues,
            ends_inside: own.get(place + 1).is_some_and(|next| next.continues),
        });
    }
    (own, start)
}

/// Whether a user's message only asks for something that can be looked up again: "What is their address?"
fn is_lookup(message: &str) -> bool {
    if message.len() > SHORT || !is_question(message.trim_end()) {
        return false;
    }
    let mut own = Vec::with_capacity(SHORT / 4);
    own.extend(words(message));
    let cues = cues_of(&own);

    (cues.has(Cues::POINTER) || asks_openly(&own))
        && !cues.has(Cues::OTHER | Cues::MINE)
        && !own.iter().any(is_specific)
}

/// Whether a clause of `text` is a question of general knowledge: "What is the capital of Peru?" It has nothing of the
/// user's own in it, and takes up no name that the assistant has just `said`.
fn is_trivia(clause: &Clause, own: &[Word], text: &str, said: &str) -> bool {
    let is_taken_up = |run: &[Word]| match run[0].kind {
        WordKind::Unspaced => !run.iter().any(Word::is_plain) && said.contains(&text[run[0].start..run[2].end()]),
        _ => run[2].kind == WordKind::Capitalized && said.contains(run[2].text),
    };
    clause.asks
        && !clause.cues.has(Cues::MINE | Cues::SPEAKER | Cues::REQUEST | Cues::OTHER)
        && asks_openly(own)
        && !own.iter().any(is_specific)
        && !own.windows(3).take(SHORT).any(is_taken_up)
}

/// Whether some words ask for information. "How about" proposes something instead.
fn asks_openly(own: &[Word]) -> bool {
    own.iter().any(is_open_question)
        && !own.windows(2).any(|pair| is_open_question(&pair[0]) && pair[1].text == "about")
}

/// Whether a question offers something, and does not only close the exchange: "Will that be all?", "..., right?"
fn is_offer(question: &str) -> bool {
    let own: Vec<_> = words(question).collect();
    is_yes_or_no(question)
        && !cues_of(&own).has(Cues::CLOSING)
        && !own.last().is_some_and(|word| word.cues.has(Cues::ASSENT))
}

fn is_specific(word: &Word) -> bool {
    matches!(word.kind, WordKind::Number | WordKind::Identifier)
}

/// How the user's `reply` took what the assistant `said`.
fn taken(said: &str, reply: &str) -> Reception {
    let mut rest = words(reply).map(|word| word.cues);
    let opening = rest.by_ref().take(5).fold(Cues::NONE, |all, cues| all | cues);
    let mut wants_other = || opening.has(Cues::OTHER) || rest.by_ref().take(7).any(|cues| cues.has(Cues::OTHER));
    if opening.has(Cues::NEGATION | Cues::CHANGE) || !opening.has(Cues::ASSENT) && wants_other() {
        Reception::Declined
    } else if !opening.has(Cues::ASSENT) {
        Reception::Plain
    } else if said.contains(['?', '？']) || CONFIRM.iter().any(|word| said.contains(word)) {
        Reception::Confirmed
    } else {
        Reception::Accepted
    }
}

/// Whether a message is nothing but a "yes", a "no" or a retraction.
pub fn is_bare_reply(passage: &Passage) -> bool {
    let mut list = Vec::new();
    passage.speaker == Speaker::User
        && passage.text.len() <= SHORT / 2
        && opening(&clauses(&passage.text, &mut list), &list).is_some()
}

/// How many clauses a message's opening "yes" or "no" has.
fn opening(own: &[Clause], list: &[Word]) -> Option<usize> {
    let first = list.first()?;
    let idle = own.iter().take(2).take_while(|clause| !clause.dismisses && !clause.names(list)).count();
    if own.get(idle).is_some_and(|clause| clause.dismisses) {
        return Some(idle + 1);
    }
    // "Yes, but only on Friday" is no plain yes.
    let is_plain = |clause: &Clause| !clause.has_content && !clause.asks && !clause.cues.has(Cues::NEGATION);
    let agrees = first.cues.has(Cues::ASSENT | Cues::PROPOSAL | Cues::REQUEST) && own.iter().all(is_plain);
    (agrees || is_unknown_answer(own)).then_some(1)
}

/// Whether a message is a word or two that no list has. It may be a "no" in a language that has no lists.
fn is_unknown_answer(own: &[Clause]) -> bool {
    matches!(own, [only] if only.words.len() <= 3 && only.cues == Cues::NONE && !only.asks)
}

/// Where in `earlier` the subject starts of the `answer` that opens message `index`.
fn subject(earlier: &[Quote<&str>], index: usize, answer: &[Clause]) -> Option<usize> {
    let start_of = |back: usize| earlier.len() - earlier.iter().rev().take_while(|q| q.index + back >= index).count();
    let (said, round) = (start_of(1), start_of(2));
    let refuses = answer.last()?.dismisses;
    let has_content = |&at: &usize| words(earlier[at].text).any(|word| !word.is_plain());
    let question = (said..earlier.len()).rev().take(2).find(|&at| is_question(earlier[at].text));
    let proposes = |at: usize| {
        let text = earlier[at].text;
        is_unknown_answer(answer) || !text.is_ascii() || words(text).take(4).any(|word| word.cues.has(Cues::PROPOSAL))
    };
    let start = match question.filter(|&at| is_offer(earlier[at].text)) {
        // A yes to "Is that for Friday?" adds nothing to the question, which is kept as a confirmed fact.
        Some(at) if !refuses && !proposes(at) => None,
        // "Would you like it?" offers what the clause before it names.
        Some(at) => (said..=at).rev().take(if refuses { 2 } else { 1 }).find(has_content),
        None if refuses && answer.iter().any(|clause| clause.cues.has(Cues::RETRACTION | Cues::CHANGE)) => {
            let is_short = earlier[said..].iter().map(|quote| quote.text.len()).sum::<usize>() <= SHORT;
            let mut requests =
                (round..said).rev().take(3).filter(|&at| is_short && earlier[at].speaker == Speaker::User);
            requests.find(has_content).or_else(|| (said..earlier.len()).rev().take(3).find(has_content))
        }
        None => None,
    }?;
    // The answer is to the whole sentence.
    (start.saturating_sub(4)..=start).rfind(|&at| !earlier[at].starts_inside || !refuses).or(Some(start))
}

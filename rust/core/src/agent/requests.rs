//! Tells a new request from a message that only keeps the agent going.

use crate::text::{Cues, words};

/// The beginnings of words that ask to go on. The list is model-written.
const GO_ON: [&str; 26] = [
    "continu",
    "proceed",
    "resume",
    "go on",
    "go ahead",
    "keep going",
    "keep at",
    "carry on",
    "try again",
    "retry",
    "weiter",
    "fortfahren",
    "sigue",
    "siga",
    "adelante",
    "poursui",
    "prossig",
    "продолж",
    "继续",
    "繼續",
    "接着",
    "再试",
    "続け",
    "続き",
    "進めて",
    "계속",
];
/// In bytes. A message that is no longer than this seldom says a whole task.
const TERSE: usize = 24;
/// A longer message says something of its own, even if it also asks to go on.
const LONGEST_FOLLOW_UP: usize = 400;

fn asks_to_go_on(text: &str) -> bool {
    text.len() <= LONGEST_FOLLOW_UP && {
        let lower = text.to_lowercase();
        GO_ON.iter().any(|word| lower.contains(word))
    }
}

/// Whether a message leaves the request before it in force: "continue", "yes", "also the tests".
pub fn is_follow_up(text: &str) -> bool {
    text.trim().len() <= TERSE || asks_to_go_on(text)
}

/// Whether a message says nothing but "go on" or "thanks".
pub fn is_bare_nudge(text: &str) -> bool {
    let is_idle = || words(text).all(|word| word.is_plain() && !word.cues.has(Cues::NEGATION));
    text.trim().len() <= TERSE && (asks_to_go_on(text) || is_idle())
}

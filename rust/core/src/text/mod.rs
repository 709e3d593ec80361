//! Reads conversation text as words and clauses, for the summary and for recall.
//!
//! Everything here is linear in the text and needs no model. Cue words are known in English and Chinese; any other
//! language is still split into words and clauses.

mod clauses;
mod leaning;
mod lexicon;
mod traditional;
mod words;

use std::borrow::Cow;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

pub use clauses::{Clause, clauses, denied, read};
pub use leaning::{dismisses, is_cue};
pub use lexicon::Cues;
pub use traditional::traditional;
pub use words::{Shape, Word, fold, hash, pair, words};

/// Counts tokens with the model's tokenizer, which costs far more than anything else here.
pub type Count<'a> = &'a dyn Fn(&str) -> usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Speaker {
    #[serde(rename = "u")]
    User,
    #[serde(rename = "a")]
    Assistant,
    #[serde(rename = "t")]
    Tool,
    #[serde(rename = "s")]
    System,
}

/// The readable text of one message.
#[derive(Clone, Debug)]
pub struct Passage<'a> {
    /// The message's position in the session.
    pub index: usize,
    pub turn: u32,
    pub speaker: Speaker,
    pub text: Cow<'a, str>,
}

/// Stands where text was left out of a quotation.
pub const GAP: &str = " … ";

/// Starts a line of quoted text: `#3 user: `.
pub fn open_line(out: &mut String, turn: u32, speaker: Speaker) {
    let role = match speaker {
        Speaker::User => "user",
        Speaker::Assistant => "assistant",
        Speaker::Tool => "tool",
        Speaker::System => "system",
    };
    if !out.is_empty() {
        out.push('\n');
    }
    // Writing to a string cannot fail.
    let _ = write!(out, "#{turn} {role}: ");
}

pub fn is_line_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// Whether a text ends in a question mark.
pub fn is_question(text: &str) -> bool {
    text.ends_with(['?', '？'])
}

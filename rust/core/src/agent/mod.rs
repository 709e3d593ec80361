//! Reads an agent's work: which messages are its steps and their results, and what each step did.
//!
//! Some harnesses give results as tool messages. Others have the model write a command in its reply, and send the
//! output back as a user message, called an *observation* here. Both are read alike, and neither is the user's words.

mod command;
mod ledger;
mod names;
mod observation;
mod outcome;
mod requests;

pub use ledger::{Ledger, Line, Name, Step};
pub use observation::is_observation;
pub use outcome::gist;
pub use requests::{is_bare_nudge, is_follow_up};

use crate::text::is_line_break;

/// `text` on one line and within about `most` bytes, with a mark where it was cut.
fn one_line(text: &str, most: usize) -> String {
    let text = text.trim();
    let head = &text[..text.floor_char_boundary(most)];
    let mut line = head
        .split(|c: char| is_line_break(c) || c.is_whitespace())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    if head.len() < text.len() {
        line.push('…');
    }
    line
}

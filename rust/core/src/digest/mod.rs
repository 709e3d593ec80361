//! The built-in summary: whole clauses of evicted turns, verbatim and in order.
//!
//! Nothing is reworded, so merging again and again cannot drift; it can only forget. The same input always gives the
//! same digest.

mod guard;
mod rank;
mod replies;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::text::{Count, GAP, Passage, Speaker, open_line};
pub use guard::{Verdict, guard};
use rank::Pool;
pub use replies::is_bare_reply;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    kept: Vec<Kept<String>>,
    /// Real tokens per thousand estimated ones at the last merge, or 0. With it one count is usually enough.
    scale: u32,
}

/// A clause and where it came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Kept<T> {
    index: usize,
    turn: u32,
    speaker: Speaker,
    /// Its position among the clauses of its message.
    place: u32,
    /// Whether it is kept only together with the clause before it.
    #[serde(rename = "leans")]
    tied: bool,
    standing: Reception,
    text: T,
}

/// What the rest of the exchange made of a clause, which is no longer to be seen at the next merge.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Reception {
    /// The user said no to it, or asked for something else.
    #[serde(rename = "d")]
    Declined,
    #[serde(rename = "p")]
    Plain,
    /// The user went along with it.
    #[serde(rename = "a")]
    Accepted,
    /// The assistant asked, and the user said yes.
    #[serde(rename = "c")]
    Confirmed,
    /// It is part of what the user asked for.
    #[serde(rename = "r")]
    Requested,
}

impl<T> Kept<T> {
    fn with<U>(&self, text: U) -> Kept<U> {
        let Self { index, turn, speaker, place, tied, standing, .. } = *self;
        Kept { index, turn, speaker, place, tied, standing, text }
    }
}

impl Digest {
    /// The best of this digest and of `evicted` that renders within `limit` tokens.
    pub fn merged(&self, evicted: &[Passage], limit: usize, count: Count) -> Self {
        let pool = Pool::new(&self.kept, evicted);
        let mut scale = if self.scale == 0 { 1000 } else { self.scale as usize };
        let mut allowance = limit.saturating_mul(1000) / scale;
        let ranked = pool.ranked(allowance);
        let mut attempts = 0;
        loop {
            let choice = pool.choose(&ranked, allowance);
            if choice.clauses.is_empty() {
                return Self::default();
            }
            let tokens = count(&render(choice.clauses.iter().copied()));
            scale = (tokens * 1000).div_ceil(choice.estimate).max(1);
            attempts += 1;
            let has_room = attempts == 1 && !choice.is_all && tokens < limit - limit / 16;
            if tokens <= limit && !has_room {
                let kept = choice.clauses.iter().map(|clause| clause.with(clause.text.to_owned())).collect();
                // A little high, because a second count costs more than a few unused tokens.
                return Self { kept, scale: u32::try_from(scale + scale / 64).unwrap_or(0) };
            }
            // The margin grows with each miss, so the loop ends whatever the tokenizer does.
            let fitting = limit.saturating_mul(1000) / scale;
            allowance = fitting.saturating_sub((fitting >> 7) << attempts.min(7));
            if tokens > limit {
                allowance = allowance.min(choice.estimate - 1);
            }
        }
    }

    /// This digest less the clauses of the messages in `range`.
    pub fn without(&self, range: Range<usize>) -> Self {
        let kept = self.kept.iter().filter(|clause| !range.contains(&clause.index)).cloned().collect();
        Self { kept, scale: self.scale }
    }

    /// One line a message.
    pub fn render(&self) -> String {
        render(&self.kept)
    }
}

fn render<'a, T: AsRef<str> + 'a>(clauses: impl IntoIterator<Item = &'a Kept<T>>) -> String {
    let mut out = String::new();
    let mut last: Option<&Kept<T>> = None;
    // A comma that leads to nothing is left off.
    let close = |out: &mut String| out.truncate(out.trim_end_matches([',', '，']).len());
    for clause in clauses {
        if last.is_some_and(|last| (last.index, last.place + 1) != (clause.index, clause.place)) {
            close(&mut out);
        }
        match last {
            Some(last) if last.index == clause.index && last.place + 1 != clause.place => out.push_str(GAP),
            Some(last) if last.index == clause.index => {
                if !out.ends_with(['，', '。', '！', '？', '；']) {
                    out.push(' ');
                }
            }
            _ => open_line(&mut out, clause.turn, clause.speaker, None),
        }
        out.push_str(clause.text.as_ref());
        last = Some(clause);
    }
    close(&mut out);
    out
}

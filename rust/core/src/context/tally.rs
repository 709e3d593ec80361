//! Running totals of what was committed.
//!
//! Counting takes no lock, so it is safe across threads and `fork`, and it encodes each block and note only once.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::served::Layers;
use super::{Context, Draft, Prompt};
use crate::error::Result;
use crate::log::Event;
use crate::message::Role;
use crate::prompt::blocks;
use crate::state::{Cause, State};

const NAMES: [&str; 12] = [
    "messages",
    "rounds",
    "epochs",
    "prompts",
    "prompt_rounds",
    "prompt_tokens",
    "reused_tokens",
    "tokens.system",
    "tokens.slots",
    "tokens.summary",
    "tokens.turns",
    "tokens.notes",
];

/// The totals that change on every turn.
#[derive(Default)]
pub struct Tally([AtomicU64; NAMES.len()]);

/// What one commit did.
#[derive(Clone, Copy, Default)]
pub(super) struct News {
    messages: u32,
    rounds: u32,
    slot_changes: u32,
    compaction: Option<Cause>,
}

/// What a commit did that most do not.
pub struct Notable<'a> {
    pub compaction: Option<Cause>,
    /// For each change to a slot, the pattern of the rule that decided it.
    pub rules: Vec<&'a str>,
}

/// The tokens of an epoch's frozen block, and of its first notes.
#[derive(Clone, Copy)]
struct Sizes {
    slots: usize,
    block: usize,
    notes: usize,
    notes_counted: usize,
}

/// A prompt's sizes, which are counted on demand and from where an earlier prompt of its epoch got to.
pub(super) struct Counted {
    /// Whether a prompt of another epoch came before it.
    opens_epoch: bool,
    earlier: Option<Sizes>,
    own: OnceLock<Sizes>,
}

impl Counted {
    pub(super) fn after(previous: Option<&Prompt>, state: &State) -> Self {
        let extended = previous.filter(|p| p.state.epoch == state.epoch && Arc::ptr_eq(&p.state.window, &state.window));
        Self {
            opens_epoch: previous.is_some_and(|p| p.state.epoch != state.epoch),
            earlier: extended.and_then(|p| p.counted.own.get().copied().or(p.counted.earlier)),
            own: OnceLock::new(),
        }
    }
}

impl Prompt {
    /// Where two layers share a token, it counts for the turns.
    pub fn layers(&self) -> Result<Layers> {
        let (sizes, mut left) = (self.sizes(), self.tokens());
        let mut take = |tokens: usize| {
            let taken = tokens.min(left);
            left -= taken;
            taken
        };
        let (system, slots) = (take(self.view()?.fixed.tokens), take(sizes.slots));
        let (summary, notes) = (take(sizes.block.saturating_sub(slots)), take(sizes.notes));
        Ok(Layers { system, slots, summary, notes, turns: left })
    }

    fn sizes(&self) -> Sizes {
        if let Some(&sizes) = self.counted.own.get() {
            return sizes;
        }
        let (window, notes, count) = (&self.state.window, &self.state.notes, |text: &str| self.engine.count(text));
        let mut sizes = self.counted.earlier.unwrap_or_else(|| Sizes {
            slots: count(&blocks::memory(&window.slots, "")),
            block: count(&blocks::memory(&window.slots, &window.summary)),
            notes: 0,
            notes_counted: 0,
        });
        sizes.notes += notes.iter().skip(sizes.notes_counted).map(|note| count(&note.text)).sum::<usize>();
        sizes.notes_counted = notes.len();
        *self.counted.own.get_or_init(|| sizes)
    }

    /// How many user messages it has verbatim.
    fn rounds(&self) -> usize {
        let state = &self.state;
        let Ok(first) = state.entry(state.start()) else { return 0 };
        let later = state.turn.saturating_sub(first.turn) as usize;
        later + usize::from(first.message.role == Role::User) + usize::from(state.window.pinned.is_some())
    }
}

impl Draft {
    pub(super) fn news(&self) -> News {
        let mut news = News::default();
        for event in &self.events {
            match event {
                Event::Add(message) | Event::AddShortened(message, _) => {
                    news.messages += 1;
                    news.rounds += u32::from(message.role == Role::User);
                }
                Event::Slot(_) => news.slot_changes += 1,
                Event::Compact(cause, _) => news.compaction = Some(*cause),
                _ => {}
            }
        }
        news
    }
}

impl Context {
    fn notable(&self) -> Result<Option<Notable<'_>>> {
        let (News { slot_changes, compaction, .. }, journal) = (self.news, &self.state.journal);
        if slot_changes == 0 && compaction.is_none() {
            return Ok(None);
        }
        let changes = journal.since(journal.len().saturating_sub(slot_changes as usize))?;
        let rules = changes.iter().map(|logged| self.engine.rules.decide(&logged.change.key).pattern.as_str());
        Ok(Some(Notable { compaction, rules: rules.collect() }))
    }
}

impl Tally {
    /// Counts the commit that made `context`.
    pub fn add<'a>(&self, context: &'a Context) -> Result<Option<Notable<'a>>> {
        let mut amounts = [0; NAMES.len()];
        if let Some(prompt) = context.previous.as_ref().filter(|prompt| prompt.position == context.position) {
            let Layers { system, slots, summary, turns, notes } = prompt.layers()?;
            let (rounds, tokens, reused) = (prompt.rounds(), prompt.tokens(), prompt.reused());
            let epochs = usize::from(prompt.counted.opens_epoch);
            amounts = [0, 0, epochs, 1, rounds, tokens, reused, system, slots, summary, turns, notes];
        }
        (amounts[0], amounts[1]) = (context.news.messages as usize, context.news.rounds as usize);
        for (total, amount) in self.0.iter().zip(amounts).filter(|&(_, amount)| amount > 0) {
            total.fetch_add(amount as u64, Ordering::Relaxed);
        }
        context.notable()
    }

    pub fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> {
        NAMES.into_iter().zip(self.0.iter().map(|total| total.load(Ordering::Relaxed)))
    }
}

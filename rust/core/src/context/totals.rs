//! A manager's running totals of what its sessions have committed, and the split of a prompt's tokens by layer.
//!
//! Counting takes no lock, so it is safe across threads and `fork`. Each memory block and each note is encoded only
//! once for it, however many prompts have them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::served::{Layers, Served};
use super::{Context, Prompt};
use crate::message::Role;
use crate::prompt::markers;
use crate::slots::{Change, Rules};
use crate::state::{Cause, Event, State};

/// The totals of messages, and then those of prompts. `docs/observability.md` says what each counts.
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

pub struct Totals {
    named: [AtomicU64; NAMES.len()],
    conflicts: AtomicU64,
    compactions: [AtomicU64; Cause::NAMES.len()],
    /// For each rule, its pattern and how many changes to slots it has decided.
    rule_hits: Vec<(String, AtomicU64)>,
}

/// What one commit did.
#[derive(Clone, Copy, Default)]
pub(super) struct Committed {
    messages: u32,
    rounds: u32,
    slot_changes: u32,
    /// Whether it has a rewind or a reset, which change slots without an event for each.
    pub takes_back: bool,
}

impl Committed {
    pub fn of(events: &[Event]) -> Self {
        let mut committed = Self::default();
        for event in events {
            match event {
                Event::Add(message) | Event::AddShortened(message, _) => {
                    committed.messages += 1;
                    committed.rounds += u32::from(message.role == Role::User);
                }
                Event::AddSampled(sampling) => committed.messages += u32::from(!sampling.continues),
                Event::Slot(_) => committed.slot_changes += 1,
                Event::Rewind(_) | Event::Reset => committed.takes_back = true,
                _ => {}
            }
        }
        committed
    }
}

/// The tokens of an epoch's memory block, and of its first notes.
#[derive(Clone, Copy)]
struct Sizes {
    slots: usize,
    block: usize,
    notes: usize,
    notes_counted: usize,
}

/// A prompt's sizes. They are counted on demand, starting from what an earlier prompt of the epoch has counted.
pub(super) struct LayerSizes {
    /// Whether the prompt before it was of another epoch.
    opens_epoch: bool,
    earlier: Option<Sizes>,
    own: OnceLock<Sizes>,
}

impl LayerSizes {
    pub fn after(previous: Option<&Served>, state: &State) -> Self {
        let extended =
            previous.filter(|p| p.state.rewrites == state.rewrites && Arc::ptr_eq(&p.state.window, &state.window));
        Self {
            opens_epoch: previous.is_some_and(|p| p.state.epoch != state.epoch),
            earlier: extended.and_then(|p| p.sizes.own.get().copied().or(p.sizes.earlier)),
            own: OnceLock::new(),
        }
    }
}

impl Prompt {
    /// `tokens` divided among the layers. Where two layers share a token, it counts for the turns.
    pub fn layers(&self) -> Layers {
        self.served.layers(self.view.preamble.tokens)
    }
}

impl Served {
    fn layers(&self, preamble: usize) -> Layers {
        let (sizes, mut left) = (self.sizes(), self.request.tokens);
        let mut take = |tokens: usize| {
            let taken = tokens.min(left);
            left -= taken;
            taken
        };
        let extras: usize = self.state.extras.iter().map(|extra| extra.tokens).sum();
        let (system, slots) = (take(preamble), take(sizes.slots));
        let (summary, notes) = (take(sizes.block.saturating_sub(slots)), take(sizes.notes + extras));
        Layers { system, slots, summary, notes, turns: left }
    }

    fn sizes(&self) -> Sizes {
        *self.sizes.own.get().unwrap_or_else(|| {
            let (window, notes, count) = (&self.state.window, &self.state.notes, |text: &str| self.engine.count(text));
            let mut sizes = self.sizes.earlier.unwrap_or_else(|| Sizes {
                slots: count(&markers::memory(&window.slots, &[])),
                block: count(&markers::memory(&window.slots, &window.sections)),
                notes: 0,
                notes_counted: 0,
            });
            sizes.notes += notes.iter().skip(sizes.notes_counted).map(|note| count(&note.text)).sum::<usize>();
            sizes.notes_counted = notes.len();
            // Counted outside the cell, so that a `fork` cannot leave it half filled for a child to wait on.
            self.sizes.own.get_or_init(|| sizes)
        })
    }

    /// How many user messages it has word for word.
    fn rounds(&self) -> usize {
        let state = &self.state;
        let Ok(first) = state.entry(state.start()) else { return 0 };
        let whole = state.pinned.iter().chain([first]);
        state.turn.saturating_sub(first.turn) as usize + whole.filter(|entry| entry.message.role == Role::User).count()
    }
}

impl Context {
    /// Adds the commit that made this context to the manager's totals. Call it once the log has the record.
    pub fn count_commit(&self) {
        let (totals, committed) = (&self.engine.totals, self.committed);
        let mut amounts = [0; NAMES.len()];
        if let Some(served) = self.previous.as_ref().filter(|served| served.position == self.position)
            && let Some(view) = served.view.get()
        {
            let Layers { system, slots, summary, turns, notes } = served.layers(view.preamble.tokens);
            let (rounds, tokens, reused) = (served.rounds(), served.request.tokens, served.request.reused);
            let epochs = usize::from(served.sizes.opens_epoch);
            amounts = [0, 0, epochs, 1, rounds, tokens, reused, system, slots, summary, turns, notes];
            served.compaction.iter().for_each(|&cause| add(&totals.compactions[cause as usize], 1));
        }
        (amounts[0], amounts[1]) = (committed.messages as usize, committed.rounds as usize);
        totals.named.iter().zip(amounts).for_each(|(total, amount)| add(total, amount));
        for change in self.committed_slots() {
            add(&totals.rule_hits[self.engine.rules.position(&change.key)].1, 1);
        }
    }

    /// The changes to slots in the commit that made this context.
    pub(super) fn committed_slots(&self) -> impl Iterator<Item = &Change> {
        let newest = self.state.journal.at_hand().iter().rev().take(self.committed.slot_changes as usize);
        newest.map(|logged| &logged.change)
    }
}

fn add(total: &AtomicU64, amount: usize) {
    if amount > 0 {
        total.fetch_add(amount as u64, Ordering::Relaxed);
    }
}

impl Totals {
    pub(crate) fn new(rules: &Rules) -> Self {
        let rule_hits = rules.all().map(|rule| (rule.pattern.clone(), AtomicU64::new(0))).collect();
        Self { named: Default::default(), conflicts: 0.into(), compactions: Default::default(), rule_hits }
    }

    pub(crate) fn count_conflict(&self) {
        add(&self.conflicts, 1);
    }

    /// Every total by its name. One of a cause or a rule is left out while it is 0.
    pub fn read(&self) -> Vec<(String, u64)> {
        let value = |total: &AtomicU64| total.load(Ordering::Relaxed);
        let named = NAMES.into_iter().zip(&self.named).chain([("conflicts", &self.conflicts)]);
        let mut all: Vec<_> = named.map(|(name, total)| (name.to_owned(), value(total))).collect();
        let compactions: Vec<_> = Cause::NAMES.into_iter().zip(self.compactions.iter().map(value)).collect();
        let rule_hits = self.rule_hits.iter().map(|(pattern, hits)| (pattern.as_str(), value(hits))).collect();
        for (group, kinds) in [("compactions", compactions), ("rule_hits", rule_hits)] {
            all.push((group.into(), kinds.iter().map(|(_, total)| total).sum()));
            all.extend(
                kinds.iter().filter(|(_, total)| *total > 0).map(|(kind, total)| (format!("{group}.{kind}"), *total)),
            );
        }
        all
    }

    pub fn reset(&self) {
        let rule_hits = self.rule_hits.iter().map(|(_, hits)| hits);
        for total in self.named.iter().chain(&self.compactions).chain(rule_hits).chain([&self.conflicts]) {
            total.store(0, Ordering::Relaxed);
        }
    }
}

//! Chooses the next window, when the prompt cannot simply grow.
//!
//! The limits follow the size of the turns (`shares`). Estimates choose a window, and the real prompt is then built to
//! check it. Things give way in this order:
//!
//! 1. Old results are masked (`masks`).
//! 2. Old turns leave (`candidates`), and the memory takes what matters of them (`memory`). Some messages stay although
//!    they are old (`pins`).
//! 3. If the newest turns still do not fit, the memory shrinks, then the slots, and at last texts are cut (`squeeze`).
//!
//! Whatever the window, its oldest images give way if it has more than the provider takes (`images`).

mod candidates;
mod guesses;
mod images;
mod masks;
mod memory;
mod pins;
mod shares;
mod squeeze;

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::engine::Engine;
use crate::error::Result;
use crate::message::Role;
use crate::prompt::{Preamble, View};
use crate::settings::{Limits, Strategy};
use crate::state::{Cause, Entry, Event, State, Window};
use candidates::{Boundaries, Candidates};
pub use candidates::{has_too_many_rounds, is_flooded, message_cost};
pub use guesses::{likely_to_fit, turn_bytes, typical_turn};
pub use pins::{Pins, pinned_error};
pub use shares::Occasion;

pub struct Compactor<'a> {
    engine: &'a Engine,
    preamble: &'a Arc<Preamble>,
    state: &'a State,
    /// The limits of the settings, with the low watermark and the memory's share chosen for this conversation.
    limits: Limits,
    pins: Pins,
    /// The tokens of the round's extras, which stay.
    extras: usize,
    /// The estimated tokens of each message that has been counted, whole or masked, and the masks that have been made.
    costs: RefCell<FxHashMap<(usize, bool), usize>>,
    masks: RefCell<FxHashMap<usize, Arc<str>>>,
}

pub struct Outcome {
    pub window: Arc<Window>,
    pub view: View,
}

impl<'a> Compactor<'a> {
    pub fn new(engine: &'a Engine, preamble: &'a Arc<Preamble>, state: &'a State, cause: Cause) -> Result<Self> {
        let is_in_loop = state.present()?.next_back().is_some_and(|(_, entry)| entry.is_result());
        let occasion = Occasion { turn: typical_turn(engine, state)?, is_in_loop, is_cold: cause == Cause::Cold };
        let mut limits = occasion.limits(&engine.settings, preamble.limits);
        if engine.settings.summary_tokens.is_none() {
            limits.summary = state.calibration.scaled(limits.summary, &limits);
        }
        // The extras leave with their round, so the watermark is a share of the room that they leave.
        let extras: usize = state.extras.iter().map(|extra| extra.tokens).sum();
        limits.low = limits.high.min(limits.low + extras * (limits.budget - limits.low) / limits.room.max(1));
        let pins = Pins::choose(engine, state, &limits)?;
        Ok(Self { engine, preamble, state, limits, pins, extras, costs: RefCell::default(), masks: RefCell::default() })
    }

    /// Aims lower by `tokens` than the low watermark, for a compaction that is planned that long before it is due.
    pub fn ahead_by(mut self, tokens: usize) -> Self {
        self.limits.low = self.limits.low.saturating_sub(tokens);
        self
    }

    /// Where the window would start, if compacting a prompt of `tokens` now would buy several turns.
    pub fn worthwhile(&self, tokens: usize) -> Result<Option<usize>> {
        let candidates = self.candidates(&self.slots(self.limits.slots))?;
        let chosen = candidates.within(self, self.limits.low, candidates.floor)?;
        let after = candidates.estimate(self, chosen)?;
        Ok((after <= self.limits.high && after + self.limits.room / 20 <= tokens).then_some(chosen.start))
    }

    pub fn compact(&self, cause: Cause) -> Result<Outcome> {
        let (limits, slots) = (self.limits, self.slots(self.limits.slots));
        if self.engine.settings.strategy == Strategy::Full {
            let slots = if limits.slots > 0 { self.slots(limits.room) } else { slots };
            let (kept, ends_turn) = (self.state.len(), self.ends_turn()?);
            let window = Window { kept, slots, room: limits.room, ends_turn, ..Window::default() };
            return self.checked(self.outcome(window)?, "the messages of the full history");
        }
        let candidates = self.candidates(&slots)?;
        // A window that is chosen anew for another reason than its size keeps what it can.
        let is_for_size =
            matches!(cause, Cause::Watermark | Cause::Budget | Cause::Rounds | Cause::Recall | Cause::Cold);
        let keeps_all = || Ok(candidates.estimate(self, candidates.at(0))? <= limits.high);
        let target =
            if is_for_size || limits.high == limits.budget && !keeps_all()? { limits.low } else { limits.high };
        let mut chosen = candidates.within(self, target, candidates.floor)?;
        let mut accepted = target;
        if let Some(summarized) = candidates.at_summary_end(self, chosen)?.filter(|_| cause != Cause::Recall) {
            (chosen, accepted) = (summarized, target.max(self.middle()));
        }
        let mut excess = 0;
        loop {
            let outcome = self.outcome(self.window(chosen, &slots)?)?;
            let tokens = outcome.view.tokens;
            if tokens <= accepted || chosen.start >= candidates.floor && tokens <= limits.budget {
                let slides = limits.low == limits.high && self.extras == 0;
                return if slides { self.widened(&candidates, chosen, outcome) } else { Ok(outcome) };
            }
            if chosen.start >= candidates.floor {
                return self.squeeze(&candidates, chosen, outcome);
            }
            excess = excess * 2 + outcome.view.excess_over(accepted);
            chosen = candidates.after(self, chosen, excess, candidates.floor)?;
        }
    }

    /// A compaction that leaves `tokens` of the budget free for recall, as far as the newest turns and half of the
    /// memory allow.
    pub fn make_room(mut self, tokens: usize) -> Result<Outcome> {
        let target = self.limits.budget.saturating_sub(tokens);
        self.limits.low = self.limits.low.min(target);
        let outcome = self.compact(Cause::Recall)?;
        let present = self.engine.count(&outcome.window.summary());
        match outcome.view.tokens.saturating_sub(target).min(present / 2) {
            excess if excess > self.limits.room / 50 => self.with_memory(&outcome.window, present - excess),
            _ => Ok(outcome),
        }
    }

    /// With both watermarks in one place the window slides, so it takes back what the estimates evicted needlessly.
    fn widened(&self, candidates: &Candidates, mut chosen: Boundaries, mut outcome: Outcome) -> Result<Outcome> {
        while let Some(wider) = candidates.before(self, chosen, self.limits.low.saturating_sub(outcome.view.tokens))? {
            let tried = self.outcome(self.window(wider, &outcome.window.slots)?)?;
            if tried.view.tokens > self.limits.low {
                break;
            }
            (chosen, outcome) = (wider, tried);
        }
        Ok(outcome)
    }

    fn middle(&self) -> usize {
        self.limits.low.midpoint(self.limits.high)
    }

    /// Whether a message opens a round. Where nothing is masked or remembered, an observation does too.
    fn opens_round(&self, entry: &Entry) -> bool {
        let is_layered =
            self.engine.settings.strategy == Strategy::Layered && self.engine.settings.max_rounds.is_none();
        entry.is_request() || !is_layered && entry.call.is_none() && entry.is_result()
    }

    fn slots(&self, limit: usize) -> String {
        let engine = self.engine;
        if limit == 0 {
            return String::new();
        }
        let text =
            self.state.slots.render(&engine.rules, self.state.turn, limit, &|text| engine.count(&engine.defused(text)));
        engine.defused(&text).into_owned()
    }

    fn window(&self, chosen: Boundaries, slots: &str) -> Result<Window> {
        let pinned = self.pinned(chosen);
        let memory = self.memory(chosen.start, &pinned)?;
        Ok(Window {
            // Nothing evicted is stored as 0, so that it stays true if more system messages come.
            start: if chosen.start > self.state.lead.len() { chosen.start } else { 0 },
            task: self.pins.task.clone(),
            masked: chosen.masked,
            masks: self.masks(chosen, &pinned)?,
            pinned,
            kept: self.state.len(),
            slots: slots.to_owned(),
            sections: self.sections(&memory, chosen.start, self.limits.summary),
            memory,
            room: self.limits.room,
            ends_turn: self.ends_turn()?,
            ..Window::default()
        })
    }

    /// Whether the compaction falls in a tool loop and strips thinking that Claude needs for as long as the loop is open.
    fn ends_turn(&self) -> Result<bool> {
        let (engine, state) = (self.engine, self.state);
        let is_open = |(_, last): (usize, &Entry)| last.message.role == Role::Tool || !last.message.calls().is_empty();
        let was_ended_here = state.window.ends_turn && state.window.kept == state.len();
        Ok(engine.model.signs_reasoning()
            && engine.strips_reasoning()
            && state.present()?.next_back().is_some_and(is_open)
            && (was_ended_here || state.loop_has_reasoning()?))
    }

    /// The messages that stay although they are before the window.
    fn pinned(&self, chosen: Boundaries) -> Vec<usize> {
        let mut pinned: Vec<_> =
            self.pins.all.iter().copied().chain(chosen.request).filter(|&index| index < chosen.start).collect();
        pinned.sort_unstable();
        pinned.dedup();
        pinned
    }

    fn outcome(&self, window: Window) -> Result<Outcome> {
        let window = Window { hidden: self.hidden_images(&window)?, ..window };
        let (window, mut state) = (Arc::new(window), self.state.clone());
        state.apply(&self.engine.rules, &Event::Compact(Cause::Budget, window.clone()), 0)?;
        Ok(Outcome { view: View::anew(self.engine, &state, self.preamble, None)?, window })
    }
}

//! Chooses the next window. Estimates choose it, and the real prompt has the last word.
//!
//! Old tool results give way first, then old turns, the summary, and the slots. Cutting a message is the last resort.

mod candidates;
mod squeeze;
mod summary;

use std::sync::Arc;

use crate::engine::Engine;
use crate::error::Result;
use crate::prompt::{Preamble, View};
use crate::settings::{Limits, Strategy};
use crate::state::Event;
use crate::state::{Cause, State, Window};
use candidates::{Boundaries, Candidates, Costs};

pub struct Compactor<'a> {
    engine: &'a Engine,
    preamble: &'a Arc<Preamble>,
    state: &'a State,
    limits: Limits,
    costs: Costs,
}

pub struct Outcome {
    pub window: Arc<Window>,
    pub view: View,
}

impl<'a> Compactor<'a> {
    pub fn new(engine: &'a Engine, preamble: &'a Arc<Preamble>, state: &'a State) -> Self {
        Self { engine, preamble, state, limits: preamble.limits, costs: Costs::default() }
    }

    /// Where the window would start, if compacting a prompt of `tokens` now would buy several turns.
    pub fn worthwhile(&self, tokens: usize) -> Result<Option<usize>> {
        let plan = self.plan(self.slots(self.limits.slots).as_str())?;
        let shape = plan.within(self, self.limits.low, plan.floor)?;
        let after = plan.estimate(self, shape)?;
        Ok((after <= self.limits.high && after + self.limits.room / 20 <= tokens).then_some(shape.start))
    }

    pub fn compact(&self, cause: Cause) -> Result<Outcome> {
        let (limits, slots) = (self.limits, self.slots(self.limits.slots));
        if self.engine.settings.strategy == Strategy::Full {
            let slots = if limits.slots > 0 { self.slots(limits.room) } else { slots };
            let window = Window { kept: self.state.len(), slots, ..Window::default() };
            return self.checked(self.outcome(window)?, "the messages of the full history");
        }
        let plan = self.plan(&slots)?;
        // A window that is frozen anew for another reason than its size keeps what it can.
        let target =
            if matches!(cause, Cause::Watermark | Cause::Budget | Cause::Rounds) { limits.low } else { limits.high };
        let mut shape = plan.within(self, target, plan.floor)?;
        let mut accepted = target;
        if let Some(summarized) = plan.at_summary_end(self, shape)? {
            (shape, accepted) = (summarized, target.max(self.middle()));
        }
        let mut excess = 0;
        loop {
            let outcome = self.outcome(self.window(shape, &slots)?)?;
            let tokens = outcome.view.tokens;
            if tokens <= accepted || shape.start >= plan.floor && tokens <= limits.budget {
                return if limits.low < limits.high { Ok(outcome) } else { self.widened(&plan, shape, outcome) };
            }
            if shape.start >= plan.floor {
                return self.squeeze(&plan, shape, outcome);
            }
            excess = excess * 2 + tokens - accepted;
            shape = plan.after(self, shape, excess, plan.floor)?;
        }
    }

    /// With both watermarks in one place the window slides, so it takes back what the estimates evicted needlessly.
    fn widened(&self, plan: &Candidates, mut shape: Boundaries, mut outcome: Outcome) -> Result<Outcome> {
        while let Some(wider) = plan.before(self, shape, self.limits.low.saturating_sub(outcome.view.tokens))? {
            let tried = self.outcome(self.window(wider, &outcome.window.slots)?)?;
            if tried.view.tokens > self.limits.low {
                break;
            }
            (shape, outcome) = (wider, tried);
        }
        Ok(outcome)
    }

    fn middle(&self) -> usize {
        self.limits.low.midpoint(self.limits.high)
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

    fn window(&self, shape: Boundaries, slots: &str) -> Result<Window> {
        let Boundaries { start, pinned, masked } = shape;
        let (kept, digest) = (self.state.len(), self.digest(shape)?);
        let summary = self.summary(&digest, start, self.limits.summary);
        // Nothing evicted is stored as 0, so that it stays true if more system messages come.
        let start = if start > self.state.lead.len() { start } else { 0 };
        Ok(Window {
            start,
            pinned: Vec::from_iter(pinned),
            masked,
            kept,
            cap: None,
            slots: slots.to_owned(),
            summary,
            digest,
        })
    }

    fn outcome(&self, window: Window) -> Result<Outcome> {
        let (window, mut state) = (Arc::new(window), self.state.clone());
        state.apply(&Event::Compact(Cause::Budget, window.clone()), 0)?;
        Ok(Outcome { view: View::anew(self.engine, &state, self.preamble, None)?, window })
    }
}

//! What is given up, in order, when the turns that should stay do not fit the budget.

use super::candidates::{Boundaries, Candidates};
use super::{Compactor, Outcome};
use crate::error::{Error, Result};
use crate::message::Role;
use crate::prompt::longest_text;
use crate::state::Window;

impl Compactor<'_> {
    pub(super) fn squeeze(&self, plan: &Candidates, mut shape: Boundaries, mut outcome: Outcome) -> Result<Outcome> {
        let mut excess = 0;
        loop {
            if let Some(fitting) = self.with_less_summary(&outcome)? {
                return Ok(fitting);
            }
            if shape.start >= plan.last {
                break;
            }
            // Once the last two rounds must part, there may as well be room for the next turns.
            excess = excess * 2 + outcome.view.tokens - self.middle();
            shape = plan.after(self, shape, excess, plan.last)?;
            outcome = self.outcome(self.window(shape, &outcome.window.slots)?)?;
            if self.fits(&outcome) {
                return Ok(outcome);
            }
        }
        let whole = Window::clone(&outcome.window);
        let terse = Window { summary: String::new(), ..whole.clone() };
        let bare = Window { slots: String::new(), ..terse.clone() };
        let uncut = self.outcome(bare.clone())?;
        if self.fits(&uncut) {
            let slots = self.slots((self.limits.budget - uncut.view.tokens).saturating_sub(16));
            return Ok(Some(self.outcome(Window { slots, ..bare })?).filter(|fewer| self.fits(fewer)).unwrap_or(uncut));
        }
        // A message that is cut anyway loses a little more rather than the prompt its facts.
        for window in [whole, terse] {
            let outcome = self.with_cut(window)?;
            if self.fits(&outcome) && outcome.window.cap > Some(self.limits.room / 2) {
                return Ok(outcome);
            }
        }
        self.checked(
            self.with_cut(bare)?,
            "the system prompt, the tools and the newest turn, with its text cut but not its media or other fields,",
        )
    }

    pub(super) fn checked(&self, outcome: Outcome, what: &'static str) -> Result<Outcome> {
        let (needed, budget) = (outcome.view.tokens, self.limits.budget);
        if needed <= budget { Ok(outcome) } else { Err(Error::Budget { what, needed, budget }) }
    }

    fn fits(&self, outcome: &Outcome) -> bool {
        outcome.view.tokens <= self.limits.budget
    }

    fn with_less_summary(&self, outcome: &Outcome) -> Result<Option<Outcome>> {
        let window = &outcome.window;
        let (present, excess) = (self.engine.count(&window.summary), outcome.view.tokens - self.limits.budget);
        if present == 0 || excess > present + 32 {
            return Ok(None);
        }
        for limit in [present.saturating_sub(excess + 2), 0] {
            let summary = self.summary(&window.digest, window.start, limit);
            let smaller = self.outcome(Window { summary, ..Window::clone(window) })?;
            if self.fits(&smaller) {
                return Ok(Some(smaller));
            }
        }
        Ok(None)
    }

    /// The window with the loosest cap that fits, or else with the tightest.
    fn with_cut(&self, window: Window) -> Result<Outcome> {
        let state = self.state;
        let capped = |cap| self.outcome(Window { cap: Some(cap), ..window.clone() });
        let mut best = capped(0)?;
        let pinned = window.pinned.iter().map(|&index| state.entry(index)).collect::<Result<Vec<_>>>()?;
        let entries = state.history.since(window.start.max(state.lead.len()))?;
        // A user's own message gets all the room. After any other the next turn should fit without a compaction.
        let is_users = entries.last().is_some_and(|entry| entry.message.role == Role::User);
        let target =
            if is_users || best.view.tokens > self.limits.high { self.limits.budget } else { self.limits.high };
        if best.view.tokens > target {
            return Ok(best);
        }
        let (mut fitting, mut failing) = (0, entries.iter().chain(pinned).map(longest_text).max().unwrap_or(0));
        while failing - fitting > 4 + fitting / 128 {
            // Doubles from a small cap, so that no attempt encodes much more than the budget.
            let cap = fitting.midpoint(failing).min(fitting.max(self.limits.room) * 2 + 4);
            match capped(cap)? {
                outcome if outcome.view.tokens <= target => (fitting, best) = (cap, outcome),
                _ => failing = cap,
            }
        }
        Ok(best)
    }
}

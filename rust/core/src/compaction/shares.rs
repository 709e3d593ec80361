//! How far a compaction goes and how much the memory gets, where the settings leave that to the conversation.
//!
//! Both follow the size of the latest turns. The provider reads the prompt again after each compaction, so long turns
//! call for deep ones. Short turns are dense with values, so quoting the best of many is worth more than a few recent
//! ones. Of long turns a summary can hold little, and the room does more for the window and recall.

use crate::settings::{Limits, Settings};

/// A compaction leaves room for this many turns of a chat or steps of a tool loop, which needs its last results more.
const TURNS_BETWEEN: usize = 12;
const STEPS_BETWEEN: usize = 5;
/// It leaves the prompt at least this share of the room.
const DEEPEST: f64 = 0.45;
/// The tokens of a round up to which turns count as short, and a room that a few of those fill.
const SHORT_TURN: usize = 150;
const SMALL_ROOM: usize = 10 * SHORT_TURN;
/// The least of the room that the memory has, however long the turns are.
const LONG_TURN_PERCENT: usize = 22;

/// The circumstances of a compaction.
pub struct Occasion {
    /// The tokens by which the prompt grows from one request to the next.
    pub turn: usize,
    pub is_in_loop: bool,
    /// Whether the provider's cache has expired, which makes the compaction free.
    pub is_cold: bool,
}

impl Occasion {
    /// `limits`, with the low watermark and the memory's limit chosen unless `settings` has them.
    pub fn limits(&self, settings: &Settings, mut limits: Limits) -> Limits {
        let is_small = limits.room < SMALL_ROOM;
        if settings.high_watermark.or(settings.low_watermark).is_none() {
            let deepest = limits.budget - limits.room + (limits.room as f64 * DEEPEST) as usize;
            let between = if self.is_in_loop { STEPS_BETWEEN } else { TURNS_BETWEEN };
            limits.low = match () {
                () if self.is_cold => deepest,
                // Where a few turns fill the budget, a deeper compaction would only take what little is remembered.
                () if is_small && !self.is_in_loop => limits.low,
                () => limits.budget.saturating_sub(between.saturating_mul(self.turn)).max(deepest).min(limits.low),
            };
        }
        if settings.summary_tokens.is_none() {
            let least = limits.room * LONG_TURN_PERCENT / 100;
            let share = (limits.summary * SHORT_TURN / self.turn.max(1)).max(least).min(limits.summary);
            // A ledger that took most of a small room would leave a tool loop to compact at every step.
            limits.summary = if is_small && self.is_in_loop { share.min(limits.room / 4) } else { share };
        }
        limits
    }
}

//! The settings that decide a prompt's bytes, their defaults and checks, and the token limits that follow from them.
//!
//! `docs/settings.md` says what each does. A log stores them in a form of its own, in `log/`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::extract::SlotSpec;
use crate::message::Json;
use crate::slots::Rule;

/// Where a compaction goes down to by default, unless the turns are so long that the next would follow soon.
const USUAL_LOW_WATERMARK: f64 = 0.75;

/// What happens to old turns when the prompt is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// They leave for a summary, and are recalled when the user asks about them.
    #[default]
    Layered,
    /// They leave, and nothing stands in for them.
    Window,
    /// They stay, and a prompt that is over the budget is an error.
    Full,
}

/// How prompts are made. Start from [`Settings::with_budget`] or the default, and change the fields that you need.
///
/// The *room* is the budget less the system prompt, the tools and the framing of one turn. A limit that is `None` is
/// chosen from the room, and one that is 0 turns its feature off.
///
/// ```
/// use ctxmode_core::{ContextManager, Error, Model, Settings};
///
/// let mut settings = Settings::with_budget(8000);
/// settings.system = Some("You are a support agent.".into());
/// settings.low_watermark = Some(1.5);
/// let refused = ContextManager::new(Model::hosted("gpt-4o")?, settings);
/// assert!(matches!(refused, Err(Error::Settings(cause)) if cause.contains("low_watermark")));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The most tokens that a prompt may have.
    pub budget: usize,
    pub system: Option<String>,
    /// Tool schemas in OpenAI's chat form.
    pub tools: Vec<Json>,
    pub strategy: Strategy,
    /// The share of the room at which a compaction starts. By default the whole budget is used.
    pub high_watermark: Option<f64>,
    /// The share of the room that a compaction goes down to. By default that follows the size of the turns.
    pub low_watermark: Option<f64>,
    /// The seconds for which the provider keeps a prompt cached. A session that returns later than that is compacted
    /// at once, because all of its prompt will be read again anyway.
    pub cache_ttl: Option<f64>,
    /// The most rounds that stay word for word.
    pub max_rounds: Option<u32>,
    /// The limit of all that stands in for old turns: standing statements, the summary and an agent's ledger.
    pub summary_tokens: Option<usize>,
    pub slot_tokens: Option<usize>,
    /// The limit of what is recalled for one turn.
    pub recall_tokens: Option<usize>,
    /// A larger tool result is shortened as it is added.
    pub tool_result_tokens: Option<usize>,
    /// For each tool's name, the fields to keep of its results.
    pub tool_fields: BTreeMap<String, Vec<String>>,
    /// The cost of each image, sound or file, in place of the provider's rule.
    pub media_tokens: Option<usize>,
    /// Whether the model's control strings are broken where a user or a tool wrote them.
    pub defuse: bool,
    /// Whether a compaction drops the reasoning of the turns that it keeps. By default it does for Claude.
    pub strip_reasoning: Option<bool>,
    /// Whether runs of spaces and symbols in users' messages are tidied.
    pub clean: bool,
    /// The kinds of personal data to redact: `phone`, `card`, `id` and `email`.
    pub redact: Vec<String>,
    /// More to redact, each as a label and a regular expression.
    pub redact_patterns: Vec<(String, String)>,
    /// The facts to pick out of users' messages.
    pub slots: Vec<SlotSpec>,
    /// How long each slot is kept. The first rule that matches decides.
    pub rules: Vec<Rule>,
}

impl Default for Settings {
    fn default() -> Self {
        Self::with_budget(4000)
    }
}

/// The token limits for one system prompt and list of tools. The watermarks are sizes of the whole prompt.
#[derive(Clone, Copy, Serialize)]
pub struct Limits {
    pub budget: usize,
    pub room: usize,
    pub high: usize,
    pub low: usize,
    pub summary: usize,
    pub slots: usize,
    pub recall: usize,
    pub result: usize,
}

impl Settings {
    /// The defaults, with this budget.
    pub fn with_budget(budget: usize) -> Self {
        Self {
            budget,
            system: None,
            tools: Vec::new(),
            strategy: Strategy::Layered,
            high_watermark: None,
            low_watermark: None,
            cache_ttl: None,
            max_rounds: None,
            summary_tokens: None,
            slot_tokens: None,
            recall_tokens: None,
            tool_result_tokens: None,
            tool_fields: BTreeMap::new(),
            media_tokens: None,
            defuse: true,
            strip_reasoning: None,
            clean: false,
            redact: Vec::new(),
            redact_patterns: Vec::new(),
            slots: Vec::new(),
            rules: Vec::new(),
        }
    }

    /// Checks the numbers. Patterns and rules are checked as they are compiled.
    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |cause: String| Err(Error::Settings(cause));
        let (high, low) = self.watermarks();
        if !(1..=i32::MAX as usize).contains(&self.budget) {
            return refuse(format!("budget must be from 1 to {}, not {}", i32::MAX, self.budget));
        }
        for (name, share) in [("high_watermark", high), ("low_watermark", low)] {
            if !(share > 0.0 && share <= 1.0) {
                return refuse(format!("{name} must be above 0 and at most 1, not {share}"));
            }
        }
        if low > high {
            return refuse(format!("low_watermark ({low}) must not be above high_watermark ({high})"));
        }
        if self.cache_ttl.is_some_and(|seconds| !(seconds > 0.0 && seconds.is_finite())) {
            return refuse("cache_ttl must be a number of seconds above 0".into());
        }
        if self.max_rounds == Some(0) {
            return refuse("max_rounds must be at least 1".into());
        }
        Ok(())
    }

    /// The high watermark, and the most that the low one is.
    fn watermarks(&self) -> (f64, f64) {
        let low = self.high_watermark.map_or(USUAL_LOW_WATERMARK, |high| (high * 2.0 / 3.0).min(0.5));
        (self.high_watermark.unwrap_or(1.0), self.low_watermark.unwrap_or(low))
    }

    /// The limits when the system prompt, the tools and the framing of one turn take `preamble` tokens.
    pub(crate) fn limits(&self, preamble: usize) -> Limits {
        let room = self.budget.saturating_sub(preamble);
        let mark = |share: f64| preamble + (room as f64 * share) as usize;
        let layered = |tokens: usize| if self.strategy == Strategy::Layered { tokens.min(room) } else { 0 };
        Limits {
            budget: self.budget,
            room,
            high: mark(self.watermarks().0),
            low: mark(self.watermarks().1),
            summary: layered(self.summary_tokens.unwrap_or((room * 62 / 100).min(500 + room / 4))),
            slots: if self.strategy == Strategy::Window { 0 } else { self.slot_tokens.unwrap_or((room / 10).max(48)) },
            recall: layered(self.recall_tokens.unwrap_or(room / 2)),
            result: layered(self.tool_result_tokens.unwrap_or(room / 4)),
        }
    }
}

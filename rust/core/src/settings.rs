//! The settings that decide a prompt's bytes, and the token limits that follow from them.
//!
//! Python checks them and names the defaults. They are stored in each log, so a field added here needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::extract::SlotSpec;
use crate::message::{Fields, Json};
use crate::slots::Rule;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Layered,
    Window,
    Full,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// With `chat_template` and `template_args`, what Python needs to load the model again for a snapshot.
    pub model: String,
    pub chat_template: Option<String>,
    pub template_args: Fields,
    pub budget: usize,
    pub system: Option<String>,
    pub tools: Vec<Json>,
    pub strategy: Strategy,
    pub high_watermark: f64,
    pub low_watermark: f64,
    pub max_rounds: Option<u32>,
    pub summary_tokens: Option<usize>,
    pub slot_tokens: Option<usize>,
    pub recall_tokens: Option<usize>,
    pub tool_result_tokens: Option<usize>,
    pub tool_fields: BTreeMap<String, Vec<String>>,
    pub media_tokens: Option<usize>,
    pub defuse: bool,
    pub strip_reasoning: Option<bool>,
    pub clean: bool,
    pub redact: Vec<String>,
    pub redact_patterns: Vec<(String, String)>,
    pub slots: Vec<SlotSpec>,
    pub rules: Vec<Rule>,
}

/// Token limits for one fixed layer. The watermarks are sizes of the whole prompt.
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
    pub(crate) fn limits(&self, fixed: usize) -> Limits {
        let room = self.budget.saturating_sub(fixed);
        let mark = |share: f64| fixed + (room as f64 * share) as usize;
        let layered = |tokens: usize| if self.strategy == Strategy::Layered { tokens.min(room) } else { 0 };
        Limits {
            budget: self.budget,
            room,
            high: mark(self.high_watermark),
            low: mark(self.low_watermark),
            summary: layered(self.summary_tokens.unwrap_or(room / 5)),
            slots: if self.strategy == Strategy::Window { 0 } else { self.slot_tokens.unwrap_or((room / 10).max(48)) },
            recall: layered(self.recall_tokens.unwrap_or((room / 10).min(300))),
            result: layered(self.tool_result_tokens.unwrap_or(room / 4)),
        }
    }
}
